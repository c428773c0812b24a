"""Definitions that captions share, so that each figure and table can be read alone."""

from collections.abc import Iterable, Sequence

from art_ext.attacks.named import PAPER_DEGREES, PAPER_EPS_LEVELS, PAPER_SIDES_PER_SHIFT
from art_ext.metrics.judges import CVVDP_PIXELS_PER_DEGREE, FLIP_PIXELS_PER_DEGREE
from report.experiments.attacks import COLOUR_BUDGET, SMOOTH_SPACING
from report.wording import NETWORKS, listing

CIFAR10_SIDE, IMAGENET_SIDE = 32, 224

PHOTOS = "ImageNet-class photographs of the NIPS 2017 adversarial competition (Kurakin et al., 2018), at 224 px"
ACCURACY = "An image counts only if it is classified correctly both before and after the attack."
RECONSTRUCTION = "The experiment is reconstructed from their public code, and the numbers are not theirs."
SSIM = "SSIM is the structural similarity index (Wang et al., 2004), so 1 - SSIM is 0 for an unchanged image."
LPIPS = "LPIPS is the learned perceptual image patch similarity (Zhang et al., 2018), a distance, here on VGG features."
AUTHORS_SSIM = "The form of Jordan et al. has a uniform 7 x 7 window and a data range of 2."
JUDGES = (
    "10 - JOD is from ColorVideoVDP (Mantiuk et al., 2024) and FLIP from Andersson et al. (2020). Both model human "
    f"vision, here at {CVVDP_PIXELS_PER_DEGREE:.0f} and {FLIP_PIXELS_PER_DEGREE:.0f} pixels per degree."
)
REDRAWN = "Redrawn by art_ext after the supplement of Jordan et al. (2019)."

_METHODS = {
    "paper": "Jordan et al. stands for art_ext's version of their Adam attack",
    "search": "art_ext's search is its default attack, which stops at its first success",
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
    ours = f" The {listing(NETWORKS[name] for name in retrained)} weights are from art_ext." if retrained else ""
    source = "Otherwise the defended" if retrained else "The defended"
    return (
        f"X-trained means adversarially trained against the threat X.{ours} {source} networks are from Laidlaw and "
        "Feizi (2019)."
    )


def methods(*names: str) -> str:
    return f"Attacks: {'; '.join(_METHODS[name] for name in names)}."


def credit(versions: Iterable[str]) -> str:
    """What a caption needs to stand in someone else's paper."""
    return f"Computed with art_ext {listing(sorted(set(versions)))}, following Jordan et al. (2019)."
