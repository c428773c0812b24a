"""The supplement's claims, each with a measurement and the verdict that follows from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from art_ext.models import NASNET
from report.experiments.contrast import FLOW_PIXELS
from report.experiments.lemmas import ROUNDING
from report.wording import count, distortion, percent

HOLDS, CORRECTED, FAILS = "holds", "holds with a correction", "fails"
# The supplement says "a large fraction" and gives no number.
LARGE_SHARE = 0.25
# Nor does it give one for "imperceivable". This is a median 1 - SSIM.
UNSEEN = 0.01


@dataclass(frozen=True)
class Claim:
    """In plain text.

    :param table: The name of the table that holds the measurement's numbers.
    :param correction: What must change for the claim to hold, where that is the verdict.
    """

    key: str
    table: str
    statement: str
    measurement: str
    verdict: str
    correction: str = ""


def verdict(as_printed: bool, corrected: bool = False) -> str:
    return HOLDS if as_printed else CORRECTED if corrected else FAILS


def claims(facts: Mapping[str, Any], imagenet_model: str) -> list[Claim]:
    """:param facts: The facts of the other sections, by section."""
    return [*on_theory(facts["theory"]), *on_contrast(facts["contrast"]), *on_attacks(facts, imagenet_model)]


def on_theory(found: Mapping[str, Any]) -> list[Claim]:
    witnessed = 0 < found["witnessed"] == found["meets_conditions"]
    return [
        Claim(
            "lemma1",
            "table-lemmas",
            "Lemma 1: a flowed pixel is the bilinear mix of its quadrant.",
            f"On {count(found['images'])} images, the formula and our flow differ by at most "
            f"{found['lemma1_error']:.0e} levels.",
            verdict(found["lemma1_error"] < ROUNDING),
        ),
        Claim(
            "lemma2",
            "table-lemmas",
            "Lemma 2: at a low-contrast pixel, an addition goes further than any flow.",
            f"{count(found['lemma2_violations'])} exceptions among {count(found['low'])} such pixels.",
            verdict(found["lemma2_violations"] == 0),
        ),
        Claim(
            "lemma3",
            "table-lemmas",
            "Lemma 3: at a high-contrast pixel, a flow goes further than any addition.",
            f"{count(found['lemma3_violations'])} exceptions among {count(found['high'])} such pixels.",
            verdict(False, corrected=found["lemma3_violations"] == 0),
            "The flow's limit is ε, where the supplement prints δ.",
        ),
        Claim(
            "theorem1",
            "table-lemmas",
            "Theorem 1: given both kinds of pixel, the combination reaches an image that neither part does.",
            f"Such an image was built for {count(found['witnessed'])} of the {count(found['meets_conditions'])} images "
            f"that qualify at ε = {found['pixels']} px. At ε = {found['tie_pixels']} px, "
            f"where equality can occur, no flow goes beyond δ at {count(found['ties_within_delta'])} of "
            f"{count(found['ties'])} pixels with equality.",
            verdict(witnessed and found["ties_within_delta"] == 0, corrected=witnessed),
            "High contrast must be strictly above δ/ε: the printed ≥ must be >.",
        ),
    ]


def on_contrast(found: Mapping[str, Any]) -> list[Claim]:
    readings = found["readings"]
    least, lacking = readings["least_covered"].min(), readings["lacking_as_printed"]
    return [
        Claim(
            "coverage",
            "table-contrast",
            "A large share of each image's pixels meets one of the two conditions.",
            f"At least {percent(least)} in each of {count(readings['images'].max())} images, under every reading. "
            f"The supplement gives no threshold, and we take {LARGE_SHARE:.0%} as large.",
            verdict(least >= LARGE_SHARE),
        ),
        Claim(
            "both_kinds",
            "table-contrast",
            "Every image has both kinds of pixel (said of a random sample).",
            f"With the printed ≥, {count(lacking.min())} of {count(readings['images'].max())} test images lack a kind "
            f"under the most favourable reading, and {count(lacking.max())} under the least. So do "
            f"{count(found['sample_lacking'])} of our sample of {found['sample_size']}, in the blue channel at "
            f"ε = {FLOW_PIXELS} px.",
            verdict(lacking.max() == 0, corrected=lacking.min() == 0),
            "It holds under the most favourable reading only.",
        ),
    ]


def on_attacks(facts: Mapping[str, Any], imagenet_model: str) -> list[Claim]:
    accuracy, galleries = facts["accuracy"], facts["galleries"]
    cifar10 = galleries["cifar10_broken"].to_numpy()
    imagenet = galleries["imagenet_broken"][galleries["imagenet_threats"]]
    stand_in = "" if imagenet_model == NASNET else " That network stands in for the paper's NASNet-A Mobile."
    return [
        Claim(
            "larger_set",
            "table-combination-reach",
            "The combination finds adversarial images beyond the reach of each part.",
            f"Over the four networks, δ+StAdv breaks {count(accuracy['only_combination'])} images that resist both "
            f"parts, and misses {count(accuracy['only_a_part'])} that a part breaks.",
            verdict(accuracy["only_combination"] > accuracy["only_a_part"]),
        ),
        Claim(
            "cifar10",
            "table-gallery-successes",
            "Figures 4 to 6: each threat has successes against the undefended, δ-trained and δ+StAdv-trained networks.",
            f"The paper's optimiser breaks from {cifar10.min()} to {cifar10.max()} of {galleries['cifar10_samples']} "
            "sample images, by network and threat.",
            verdict(cifar10.min() > 0),
        ),
        Claim(
            "imagenet",
            "table-gallery-successes",
            "Figures 7 and 8: each threat has successes against an undefended ImageNet network.",
            f"The paper's optimiser breaks from {imagenet.min()} to {imagenet.max()} of the "
            f"{galleries['imagenet_correct']} photographs that {imagenet_model} gets right, by threat.{stand_in}",
            verdict(imagenet.min() > 0),
        ),
        on_visibility(facts["distortion"]["imagenet"]["one_minus_ssim_median"]),
    ]


def on_visibility(medians: pd.Series) -> Claim:
    """:param medians: Of 1 - SSIM on ImageNet, by threat and method."""
    by_method = medians.drop("affine", level="attack").unstack()
    paper, least = by_method["paper"], by_method.get("ssim", by_method["search"])
    return Claim(
        "imperceptible",
        "table-distortion-imagenet",
        "Changes that nobody can perceive suffice to fool an undefended ImageNet network.",
        f"No person was asked: we take a median 1 - SSIM under {UNSEEN} as imperceptible. Over the {len(least)} "
        f"threats with a δ or a flow, the least visible attack has {distortion(least.min())} to "
        f"{distortion(least.max())}. The paper's optimiser has {distortion(paper.min())} to {distortion(paper.max())}, "
        f"and is under the threshold for {(paper < UNSEEN).sum()} of them.",
        verdict((paper < UNSEEN).all(), corrected=(least < UNSEEN).all()),
        "The attack must minimise a perceptual metric. At the default settings of the authors' library, it is visible.",
    )
