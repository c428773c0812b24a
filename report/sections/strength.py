"""Our default attack beside AutoAttack and a plain reference attack, image by image."""

import numpy as np
import pandas as pd

from art_ext import Affine, Delta, Flow
from art_ext.evaluation.statistics.intervals import wilson_interval
from art_ext.randomness import DRAWS
from art_ext.threats import Stage
from benchmarks import reference
from benchmarks.autoattack import stored
from benchmarks.networks import CASES
from benchmarks.random_defences import FRESH_DRAWS, NOISE
from report.columns import BENCHMARK_IDS
from report.evidence import Evidence
from report.exhibits import Section, TableExhibit
from report.wording import count, estimate, listing, points, span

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
        "art_ext's default search under an addition (δ) beside the standard AutoAttack (Croce and Hein, 2020), on "
        "networks "
        "that others trained. Cells read art_ext / AutoAttack. Survivors are the test images that are right both "
        "before "
        "and after the attack, so fewer is stronger. A pass is one image through the network, and a gradient counts as "
        "two. Ratio is AutoAttack's passes over art_ext's. Budgets are for pixels between 0 and 1. The δ-trained and "
        f"δ+StAdv-trained ResNet-32 networks are from Laidlaw and Feizi (2019). {evidence.credit('strength')}"
    )
    facts = {"totals": data.sum(numeric_only=True), "ratio": ratio, "cases": len(data)}
    facts["no_worse"] = int((data["survivors"] <= data["autoattack_survivors"]).sum())
    plain, random = _reference_table(evidence), _random_table(evidence)
    facts |= {"reference": plain.data, "random": random.data}
    return Section([TableExhibit("table-autoattack", caption, cells, data, labels=2), plain, random], facts)


def _reference_table(evidence: Evidence) -> TableExhibit:
    records = evidence.records("reference")
    data = (
        records.assign(survivors=~records["success"])
        .groupby(["network", "attack"], sort=False)
        .agg(images=("image", "size"), survivors=("survivors", "sum"), only_reference=("reference_success", "sum"))
        .reset_index()
    )
    rows = [
        {
            "Network": LABELS[row["network"]][0],
            "Threat": ", ".join(map(_budget, reference.THREATS[row["network"], row["attack"]].stages)),
            "Survivors": count(row["survivors"]),
            "Then broken": count(row["only_reference"]),
        }
        for _, row in data.iterrows()
    ]
    caption = (
        f"A plain reference attack on the survivors of art_ext's default search, among test images "
        f"{span(records['image'])}. Survivors are right both before and after the search, and the last column counts "
        f"those that the reference then breaks. It takes {reference.STEPS} signed steps with momentum against each of "
        f"the {reference.RIVALS} nearest classes, from zero and from {reference.RANDOM_STARTS} random starts. δ is an "
        "addition to pixels between 0 and 1. A flow moves each pixel, and a smooth one has a free vector only every "
        "few pixels. A pose rotates and shifts the image, and colour changes its hue, saturation, brightness and "
        f"contrast. {evidence.credit('reference')}"
    )
    return TableExhibit("table-reference", caption, pd.DataFrame(rows), data, labels=2)


def _budget(stage: Stage) -> str:
    match stage:
        case Delta():
            return f"δ {stage.eps:.2g}"
        case Flow():
            return f"flow {stage.pixels} px" + f" every {stage.spacing} px" * (stage.spacing != 1)
        case Affine():
            return f"pose {stage.degrees:g}° and {stage.pixels} px"
    return "colour"


def _random_table(evidence: Evidence) -> TableExhibit:
    records, rows = evidence.records("random"), []
    for (network, defence), own in records.groupby(["network", "attack"], sort=False):
        low, high = wilson_interval(own["reported_accuracy"].sum(), len(own))
        rows.append(
            {"network": network, "attack": defence, "images": len(own)}
            | own[["accuracy", "autoattack_accuracy", "reported_accuracy", "autoattack_passes"]].mean().to_dict()
            | {"reported_accuracy_low": low, "reported_accuracy_high": high}
            | {"passes": (2 * own["gradient_passes"] + own["forward_passes"]).mean()}
        )
    data = pd.DataFrame(rows)
    cells = pd.DataFrame(
        {
            "Network": [LABELS[name][0] for name in data["network"]],
            "Defence": data["attack"],
            "Images": data["images"].map(count),
            "Accuracy (%)": data["accuracy"].map(points) + " / " + data["autoattack_accuracy"].map(points),
            "Reported (%)": [estimate(row, "reported_accuracy", points) for _, row in data.iterrows()],
            "Passes per image": data["passes"].map(count) + " / " + data["autoattack_passes"].map(count),
        }
    )
    budgets = listing(f"{LABELS[name][1]} for {LABELS[name][0]}" for name in data["network"].unique())
    caption = (
        "Random defences under an addition (δ). Cells read art_ext / AutoAttack's version for random models (Croce "
        f"and Hein, 2020). Accuracy is the mean over {FRESH_DRAWS} fresh draws, on test images from "
        f"{records['image'].min()} on, so lower is stronger. Reported is what art_ext's evaluate gives from its own "
        f"{DRAWS} draws, with its 95% interval. Noise is Gaussian, with a deviation of {NOISE[1]} for MNIST and "
        f"{NOISE[3]} for CIFAR-10. Resizing shrinks an image by up to an eighth, and puts it anywhere on black. The "
        f"budgets are {budgets}. {evidence.credit('random')}"
    )
    return TableExhibit("table-random-defences", caption, cells, data, labels=2)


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
