"""Our default attack beside AutoAttack, image by image."""

import numpy as np
import pandas as pd

from benchmarks.autoattack import stored
from benchmarks.networks import CASES
from report.columns import BENCHMARK_IDS
from report.evidence import Evidence
from report.exhibits import Section, TableExhibit
from report.wording import count

LABELS = {
    "wong_mnist": ("Wong et al. (2020), MNIST", "L∞ 0.3"),
    "trades_mnist": ("Zhang et al. (2019), MNIST", "L∞ 0.3"),
    "delta": ("δ-trained, CIFAR-10", "L∞ 8/255"),
    "stadv_delta": ("δ+StAdv-trained, CIFAR-10", "L∞ 8/255"),
    "wong_cifar10_l2": ("Wong et al. (2018), CIFAR-10", "L2 36/255"),
    "delta_l2": ("δ-trained, CIFAR-10", "L2 0.5"),
}


def section(evidence: Evidence) -> Section:
    passes = {own["settings"]["network"]: own["passes"] for own in evidence.experiments["strength"].shards.values()}
    data = pd.DataFrame(compared(name, evidence.records("strength", network=name), passes[name]) for name in CASES)

    def pair(ours: str, theirs: str) -> pd.Series:
        return data[ours].map(count) + " / " + data[theirs].map(count)

    ratio = data["autoattack_passes"] / data["passes"]
    cells = pd.DataFrame([LABELS[name] for name in CASES], columns=["Network", "Budget"]).assign(
        **{
            "Images": data["images"].map(count),
            "Survivors": pair("survivors", "autoattack_survivors"),
            "Broken by one alone": pair("only_ours", "only_autoattack"),
            "Passes per image": pair("passes", "autoattack_passes"),
            "Ratio": ratio.map(count),
        }
    )
    caption = (
        "Our default search under an addition (δ) beside the standard AutoAttack (Croce and Hein, 2020), on networks "
        "that others trained. Cells read ours / AutoAttack. Survivors are the test images that are right both before "
        "and after the attack, so fewer is stronger. A pass is one image through the network, and a gradient counts as "
        "two. Ratio is AutoAttack's passes over ours. Budgets are for pixels between 0 and 1. The δ-trained and "
        "δ+StAdv-trained ResNet-32 networks are from Laidlaw and Feizi (2019)."
    )
    facts = {"totals": data.sum(numeric_only=True), "ratio": ratio, "cases": len(data)}
    facts["no_worse"] = int((data["survivors"] <= data["autoattack_survivors"]).sum())
    return Section([TableExhibit("table-autoattack", caption, cells, data, labels=2)], facts)


def compared(name: str, records: pd.DataFrame, passes: int) -> dict[str, object]:
    case, theirs = CASES[name], stored(name)
    ours, other = ~records["success"].to_numpy(), theirs.survived[records["image"] - case.images.start]
    return {
        "network": BENCHMARK_IDS.get(name, name),
        "norm": case.norm,
        "eps": case.eps,
        "images": len(records),
        "survivors": np.sum(ours),
        "autoattack_survivors": np.sum(other),
        "only_ours": np.sum(other & ~ours),
        "only_autoattack": np.sum(ours & ~other),
        "passes": passes / len(records),
        "autoattack_passes": theirs.passes / len(case.images),
    }
