"""Definitions that captions share, so that each figure and table can be read alone."""

from collections.abc import Sequence

from art_ext.attacks.named import PAPER_DEGREES, PAPER_EPS_LEVELS, PAPER_SIDES_PER_SHIFT
from report.experiments.attacks import COLOUR_BUDGET, SMOOTH_SPACING
from report.wording import NETWORKS, listing

CIFAR10_SIDE, IMAGENET_SIDE = 32, 224

PHOTOS = "ImageNet-class photographs of the NIPS 2017 adversarial competition (Kurakin et al., 2018), at 224 px"
ACCURACY = "An image counts only if it is classified correctly both before and after the attack."
RECONSTRUCTION = "This table reconstructs the experiments from the authors' public code and is not from the paper."
SSIM = "SSIM is the structural similarity index (Wang et al., 2004), so 1 - SSIM is 0 for an unchanged image."
LPIPS = "LPIPS is the learned perceptual image patch similarity (Zhang et al., 2018), a distance, here on VGG features."
AUTHORS_SSIM = "The authors' form has a uniform 7 x 7 window and a data range of 2."

_METHODS = {
    "paper": "the paper's optimiser is our version of the Adam attack of Jordan et al. (2019)",
    "search": "our search is art_ext's default attack, which stops at its first success",
    "least": "the least visible attacks go on to minimise the metric named",
}


def flow_pixels(side: int) -> float:
    """The paper's budget for a flow or a translation."""
    return (side - 1) / PAPER_SIDES_PER_SHIFT


def threats(side: int = CIFAR10_SIDE, affine: bool = True) -> str:
    pixels = flow_pixels(side)
    parts = [
        f"δ adds at most {PAPER_EPS_LEVELS}/255 to each pixel",
        f"StAdv is a flow that moves each pixel at most {pixels} px per axis",
        *[f"affine rotates by at most {PAPER_DEGREES} degrees and shifts by at most {pixels} px per axis"] * affine,
    ]
    return f"Threats: {listing(parts)}; + combines them."


def further_threats() -> str:
    colour = COLOUR_BUDGET
    return (
        f"Smooth is StAdv with one free vector every {SMOOTH_SPACING} px. Colour changes the whole image's hue by at "
        f"most {colour.hue:g} degrees, saturation by {colour.saturation:.0%}, brightness by {colour.brightness:.0%} "
        f"and contrast by {colour.contrast:.0%}."
    )


def defended(retrained: Sequence[str] = ()) -> str:
    """:param retrained: The networks that came from ``make train`` instead."""
    ours = f" We trained the {listing(NETWORKS[name] for name in retrained)} weights ourselves." if retrained else ""
    source = "Otherwise the defended" if retrained else "The defended"
    return (
        f"X-trained means adversarially trained against the threat X.{ours} {source} networks are from Laidlaw and "
        "Feizi (2019), not from the paper."
    )


def methods(*names: str) -> str:
    return f"Attacks: {'; '.join(_METHODS[name] for name in names)}."
