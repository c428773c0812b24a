"""The networks that `make train` made: how they learned, what they withstand and what that cost."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from art_ext import __version__
from art_ext.evaluation.statistics.intervals import wilson_interval
from report import captions
from report.columns import TRAINED_IDS
from report.evidence import FIRST_VERSION, Evidence
from report.exhibits import FigureExhibit, Section, TableExhibit
from report.experiments.plan import THREATS
from report.store import COMMITTED
from report.style import GREY, PAGE_WIDTH
from report.training import FORMAT_VERSION
from report.training.assess import CLEAN, DELTA_DOUBTED, DOUBTS, START_CLEAN, START_TRAINED, TRAINED
from report.training.recipes import REPORTED_RECIPES, VALIDATION_IMAGES
from report.wording import MISSING, NETWORKS, count, estimate, listing, points, span

CONSTANT_ACCURACY = 1 / 10


@dataclass(frozen=True, eq=False)
class Run:
    """``history`` runs on through the recipes that came before, and ``kept`` is what ``assess`` returned."""

    recipe: dict[str, Any]
    device: str
    history: pd.DataFrame
    kept: pd.DataFrame
    version: str

    @classmethod
    def read(cls, folder: Path, name: str) -> "Run":
        record = _record(folder, name)
        kept = pd.read_csv(folder / f"{name}.csv", index_col="image")
        version = record.get("versions", {}).get("art_ext", FIRST_VERSION)
        return cls(record["recipe"], record["device"], history(folder, name), kept, version)

    @property
    def threat(self) -> str:
        name, share = "δ+StAdv" if self.recipe["flow"] else "δ", self.recipe["budget_share"]
        return name if share == 1 else f"{name} at {share:.0%} of the budgets"

    @property
    def minutes(self) -> float:
        return self.history["seconds"].sum() / 60

    def accuracies(self) -> pd.DataFrame:
        rows = {
            column: (len(kept), kept.mean(), *wilson_interval(kept.sum(), len(kept)))
            for column, kept in self.kept.items()
        }
        return pd.DataFrame.from_dict(rows, "index", columns=["images", "accuracy", "accuracy_low", "accuracy_high"])


def history(folder: Path, name: str) -> pd.DataFrame:
    """A row per epoch, counted from the published network. Each is measured under its own recipe's threat."""
    record = _record(folder, name)
    own = pd.DataFrame(record["history"]).assign(recipe=name, budget_share=record["recipe"].get("budget_share"))
    if not record["recipe"].get("after"):
        return own
    earlier = history(folder, record["recipe"]["after"])
    return pd.concat([earlier, own.assign(epoch=own["epoch"] + earlier["epoch"].max())], ignore_index=True)


def read_runs(results: Path) -> tuple[dict[str, Run], list[str]]:
    """Each run in ``results/training`` and the committed ones that it lacks, and the names of the latter."""
    own = results / "training"
    absent = [name for name in REPORTED_RECIPES if not (own / f"{name}.json").is_file()]
    for name in REPORTED_RECIPES:
        if name not in absent and not (own / f"{name}.csv").is_file():
            raise ValueError(f"{own} has no {name}.csv. Run `make train` for {name} again, with --assess.")
    names = dict.fromkeys([*REPORTED_RECIPES, *sorted(path.stem for path in own.glob("*.csv"))])
    return {name: Run.read(COMMITTED / "training" if name in absent else own, name) for name in names}, absent


def section(evidence: Evidence) -> Section:
    runs, absent = read_runs(evidence.folder)
    accuracies = pd.concat({name: run.accuracies() for name, run in runs.items()}, names=["network", "attack"])
    legend = (
        "Each network is named after its recipe in art_ext's make train. Their own threats, which they were trained "
        f"against, are {listing(f'{run.threat} for {name}' for name, run in runs.items())}."
    )
    legend += f" {captions.credit(run.version for run in runs.values())}"
    doubts = _doubts(runs)
    own = doubts[doubts["attack"] == TRAINED].set_index("network")
    lowest = (own["after_all"] / own["images"]).astype(float)
    lowest = lowest.combine_first(accuracies["accuracy"].xs(TRAINED, level="attack"))
    facts = {
        "accuracy": accuracies["accuracy"].unstack(),
        "intervals": {name: wilson_interval(lowest[name] * len(run.kept), len(run.kept)) for name, run in runs.items()},
        "lowest": lowest,
        "older": {name: run.version for name, run in runs.items() if run.version != __version__},
        "runs": runs,
        "committed": absent,
        "constant": CONSTANT_ACCURACY,
        "most_lost": ((doubts["survivors"] - doubts["after_all"]) / doubts["images"]).max(),
    }
    tables = [_accuracy_table(runs, accuracies, legend), _cost_table(runs, legend), _doubt_table(doubts, legend)]
    return Section([*tables, _curves(runs, legend)], facts)


def _record(folder: Path, name: str) -> dict[str, Any]:
    record = json.loads((folder / f"{name}.json").read_bytes())
    if record.get("format_version") != FORMAT_VERSION:
        raise ValueError(f"{folder / name}.json is not of format version {FORMAT_VERSION}. Run `make train` again.")
    return record


def _accuracy_table(runs: dict[str, Run], accuracies: pd.DataFrame, legend: str) -> TableExhibit:
    labels = {CLEAN: "none", TRAINED: "its own", **{threat: threat for threat in THREATS}}
    rows = [
        {"Threat": label, **{name: estimate(accuracies.loc[name, attack], "accuracy", points) for name in runs}}
        for attack, label in labels.items()
    ]
    rows.append({"Threat": "test images", **{name: span(run.kept.index) for name, run in runs.items()}})
    caption = (
        "Accuracy in per cent of ResNet-32 networks (columns) by threat (rows) under art_ext's search, with 95% Wilson "
        f"intervals, out of the CIFAR-10 test images in the last row. {captions.ACCURACY} {legend} "
        f"The named threats are at the full budgets. {captions.threats()}"
    )
    data = accuracies.rename(index=TRAINED_IDS, level="network").reset_index()
    return TableExhibit("table-training-accuracy", caption, pd.DataFrame(rows), data[data["attack"].isin(list(labels))])


def _cost_table(runs: dict[str, Run], legend: str) -> TableExhibit:
    shares = {"clean_before": START_CLEAN, "clean": CLEAN, "robust_before": START_TRAINED, "robust": TRAINED}
    data = pd.DataFrame(
        {
            "network": name,
            "start": run.recipe["start"],
            "epochs": run.history["epoch"].max(),
            **{key: run.recipe.get(key, 0) for key in ("attack_steps", "clean_share", "focus")},
            "minutes": run.minutes,
            "device": run.device,
            **{key: run.kept[column].mean() for key, column in shares.items()},
        }
        for name, run in runs.items()
    )
    cells = pd.DataFrame(
        {
            "Network": data["network"],
            "Start": data["start"].map(NETWORKS),
            "Epochs": data["epochs"].map(count),
            "Steps": data["attack_steps"].map(count),
            "Clean share": data["clean_share"].map("{:g}".format),
            "Focus": data["focus"].map("{:g}".format),
            "Minutes": data["minutes"].map(count),
            "Clean (%)": data["clean_before"].map(points) + " to " + data["clean"].map(points),
            "Own threat (%)": data["robust_before"].map(points) + " to " + data["robust"].map(points),
        }
    )
    caption = (
        "What training gained and cost: accuracy before and after, on the same test images. Epochs and minutes include "
        f"any warm-up and leave out validation. Device: {', '.join(data['device'].unique())}. Other work may have "
        "shared the machine, so the minutes do not compare recipes. "
        f"Steps, Clean share and Focus are the trainer's settings after any warm-up. {legend} Accuracy is out of "
        f"{listing(count(len(run.kept)) for run in runs.values())} CIFAR-10 test images, row by row. "
        f"{captions.threats(affine=False)}"
    )
    return TableExhibit("table-training-cost", caption, cells, data.replace({"network": TRAINED_IDS}))


def _doubts(runs: dict[str, Run]) -> pd.DataFrame:
    rows = []
    for name, run in runs.items():
        kept, keys = run.kept, {"network": name, "images": len(run.kept)}
        if set(DOUBTS) & set(kept):
            further = [column for column in kept if column not in (START_CLEAN, START_TRAINED, DELTA_DOUBTED, *THREATS)]
            left = {"after_longer": DOUBTS[:1], "after_transfer": DOUBTS[1:], "after_all": further}
            tried = {key: list(columns) for key, columns in left.items() if set(columns) <= set(kept)}
            counts = {key: kept[columns].all(axis=1).sum() for key, columns in tried.items()}
            rows.append(keys | {"attack": TRAINED, "survivors": kept[TRAINED].sum(), **counts})
        if DELTA_DOUBTED in kept:
            rows.append(keys | {"attack": "δ", "survivors": kept["δ"].sum(), "after_all": kept[DELTA_DOUBTED].sum()})
    columns = ["network", "attack", "images", "survivors", "after_longer", "after_transfer", "after_all"]
    return pd.DataFrame(rows, columns=columns)


def _doubt_table(data: pd.DataFrame, legend: str) -> TableExhibit:
    titles = {
        "survivors": "Default search",
        "after_longer": "Ten times max_iter",
        "after_transfer": "Transfer",
        "after_all": "All together",
    }
    shares = {
        title: (data[column] / data["images"]).map(points, na_action="ignore").fillna(MISSING)
        for column, title in titles.items()
    }
    labels = {"Network": data["network"], "Threat": data["attack"].replace(TRAINED, "its own")}
    cells = pd.DataFrame({**labels, "Images": data["images"].map(count), **shares})
    caption = (
        "Accuracy in per cent on CIFAR-10 test images after the default search, and after further attacks on its "
        "survivors. A dash means that there is no separate figure. max_iter is the limit on gradient steps. "
        "Transferred examples are made on four published "
        f"networks, with no early stop. {legend} {captions.threats(affine=False)}"
    )
    return TableExhibit("table-training-doubts", caption, cells, data.replace({"network": TRAINED_IDS}), labels=2)


def _curves(runs: dict[str, Run], legend: str) -> FigureExhibit:
    figure = Figure(figsize=(PAGE_WIDTH, 2.5), layout="constrained")
    clean, robust = figure.subplots(1, 2, sharex=True)
    tables = []
    for name, run in runs.items():
        # A warm-up at another budget would show another threat's accuracy under this one's name.
        shown = run.history[run.history["budget_share"] == run.recipe["budget_share"]]
        for axes, column in ((clean, "clean_accuracy"), (robust, "robust_accuracy")):
            axes.plot(shown["epoch"], 100 * shown[column], label=name)
        tables.append(shown[["recipe", "epoch", "loss", "clean_accuracy", "robust_accuracy"]].assign(network=name))
    robust.axhline(100 * CONSTANT_ACCURACY, color=GREY, linestyle=":", label="constant classifier")
    clean.set(xlabel="Epoch", ylabel="Clean accuracy (%)", ylim=(0, 100))
    robust.set(xlabel="Epoch", ylabel="Accuracy under its own threat (%)")
    robust.xaxis.get_major_locator().set_params(integer=True)
    figure.legend(*robust.get_legend_handles_labels(), loc="outside upper center", ncols=len(runs) + 1)
    caption = (
        f"Training curves on the first {VALIDATION_IMAGES} CIFAR-10 test images, which guided the choice of recipes. "
        "The attack here is a short search, so the right panel is optimistic. Epochs include any warm-up. "
        f"{legend} {captions.threats(affine=False)}"
    )
    ends = listing(f"{points(run.history['robust_accuracy'].iloc[-1])}% for {n}" for n, run in runs.items())
    alt = f"Two line charts by epoch, of clean accuracy and of accuracy under attack. The second ends at {ends}."
    return FigureExhibit(
        "training-curves", caption, figure, pd.concat(tables).replace({"network": TRAINED_IDS}), alt=alt
    )
