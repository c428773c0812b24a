"""The paper's protocol, and our version of its optimiser beside the authors' library."""

import pandas as pd

from art_ext.attacks.named import PAPER_DEGREES, PAPER_EPS_LEVELS
from art_ext.steppers.paper import MAX_STEPS, MIN_STEPS
from art_ext.threats import Flow, Stage
from art_ext.threats.flow import grid_unit
from report import captions
from report.evidence import Evidence
from report.exhibits import Section, TableExhibit
from report.store import COMMITTED
from report.wording import NETWORKS, count, digits, span

LIBRARY_CHECK = COMMITTED / "paper_library.csv"


def section(evidence: Evidence) -> Section:
    records = pd.read_csv(LIBRARY_CHECK)
    correct = records[records["clean_correct"]]
    keys = ["network", "threat", "implementation"]
    outcome = correct.groupby(keys, sort=False)["success"].agg(correct="size", broken="sum")
    medians = correct[correct["success"]].groupby(keys)[["dissimilarity", "l2"]].median()
    data = outcome.join(medians).reset_index()
    cells = pd.DataFrame(
        {
            "Network": data["network"].map(NETWORKS),
            "Threat": data["threat"],
            "Implementation": data["implementation"],
            "Correct": data["correct"].map(count),
            "Broken": data["broken"].map(count),
            "Median 1 - SSIM": data["dissimilarity"].map(digits),
            "Median L2": data["l2"].map(digits),
        }
    )
    caption = (
        "Our version of the paper's optimiser (art_ext) beside the authors' library (mister_ed), with the same "
        f"settings and the published ResNet-32 networks, on CIFAR-10 test images {span(records['image'])}. "
        "Correct counts the images that are right when "
        "clean, and Broken those of them that the attack makes wrong. Medians are over the broken images, and L2 is "
        f"for pixels between 0 and 1. {captions.threats(affine=False)} {captions.SSIM} {captions.defended()}"
    )
    facts = {
        "library": data.set_index(keys),
        "levels": PAPER_EPS_LEVELS,
        "degrees": PAPER_DEGREES,
        "pixels": {side: captions.flow_pixels(side) for side in (captions.CIFAR10_SIDE, captions.IMAGENET_SIDE)},
        "grid_unit": grid_unit((3, 224, 224))[0],
        "steps": (MIN_STEPS, MAX_STEPS),
        "rates": (Stage.paper_rate, Flow.paper_rate),
    }
    return Section([TableExhibit("table-paper-library", caption, cells, data, labels=3)], facts)
