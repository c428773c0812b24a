"""The paper's protocol, and our version of its optimiser beside the authors' library."""

import pandas as pd

from art_ext.attacks.named import PAPER_DEGREES, PAPER_EPS_LEVELS
from art_ext.steppers.paper import MAX_STEPS, MIN_STEPS, SMOOTHING_REACH
from art_ext.threats import Flow, Stage
from art_ext.threats.flow import grid_unit
from report import captions
from report.evidence import Evidence
from report.exhibits import Section, TableExhibit
from report.experiments.plan import LIBRARY_BATCH
from report.wording import NETWORKS, count, digits, span


def section(evidence: Evidence) -> Section:
    records = evidence.records("library")
    data = pd.DataFrame(
        {"network": network, "attack": threat, **beside_the_library(own)}
        for (network, threat), own in records.groupby(["network", "attack"], sort=False)
    )
    cells = pd.DataFrame(
        {
            "Network": data["network"].map(NETWORKS),
            "Threat": data["attack"],
            "Correct": data["correct"].map(count),
            "Broken": data["broken"].map(count) + " / " + data["library_broken"].map(count),
            "By both": data["images"].map(count),
            "Median 1 - SSIM": data["dissimilarity"].map(digits) + " / " + data["library_dissimilarity"].map(digits),
            "Ratio": (data["dissimilarity"] / data["library_dissimilarity"]).map("{:.2f}".format),
        }
    )
    caption = (
        "art_ext's version of the optimiser of Jordan et al. beside their library, mister_ed, with the same "
        f"settings, on ResNet-32 networks and CIFAR-10 test images {span(records['image'])} in batches of "
        f"{LIBRARY_BATCH}. Cells read art_ext's / the "
        "library's. Correct counts the images that are right when clean, and Broken those of them that the attack "
        "makes wrong. Medians are over the images that both break, and Ratio is the first over the second. "
        f"{captions.threats(affine=False)} {captions.SSIM} {captions.defended(evidence.retrained)} "
        f"{evidence.credit('library')}"
    )
    facts = {
        "library": data,
        "smoothing_steps": round(SMOOTHING_REACH / Stage.paper_rate),
        "levels": PAPER_EPS_LEVELS,
        "degrees": PAPER_DEGREES,
        "pixels": {side: captions.flow_pixels(side) for side in (captions.CIFAR10_SIDE, captions.IMAGENET_SIDE)},
        "grid_unit": grid_unit((3, 224, 224))[0],
        "steps": (MIN_STEPS, MAX_STEPS),
        "rates": (Stage.paper_rate, Flow.paper_rate),
    }
    return Section([TableExhibit("table-paper-library", caption, cells, data, labels=2)], facts)


def beside_the_library(records: pd.DataFrame) -> dict[str, float]:
    correct = records[records["clean_prediction"] == records["label"]]
    broken = correct[correct["success"]].pivot(index="image", columns="method", values="ssim")
    both = 1 - broken.dropna()
    return {
        "correct": correct["image"].nunique(),
        "broken": broken["paper"].count(),
        "library_broken": broken["library"].count(),
        "images": len(both),
        "dissimilarity": both["paper"].median(),
        "library_dissimilarity": both["library"].median(),
    }
