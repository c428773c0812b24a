"""The networks that `make train` made: how they learned, what they withstand and what that cost."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from art_ext.attacks.named import PAPER_EPS_LEVELS
from art_ext.evaluation.intervals import wilson_interval
from report import captions
from report.columns import TRAINED_IDS
from report.evidence import Evidence
from report.exhibits import FigureExhibit, Section, TableExhibit
from report.experiments.plan import THREATS
from report.store import COMMITTED
from report.style import GREY, PAGE_WIDTH
from report.training import FORMAT_VERSION
from report.training.assess import CLEAN, DOUBTS, START_CLEAN, START_TRAINED, TRAINED
from report.training.recipes import VALIDATION_IMAGES
from report.wording import NETWORKS, count, estimate, listing, points, span

NAMES = {
    "delta": "paper's δ",
    "stadv_delta": "paper's δ+StAdv",
    "half_budget": "half budget",
    "full_attacked": "full budget",
    "full_trades": "full, TRADES",
}
DOUBTED = "half_budget"
CONSTANT_ACCURACY = 1 / 10
LEGEND = (
    "We trained all five networks: paper's δ and paper's δ+StAdv against those threats by the paper's recipe, half "
    "budget against δ+StAdv with both budgets halved, and the last two against δ+StAdv in full, on attacked images "
    "only or with the TRADES loss."
)


@dataclass(frozen=True, eq=False)
class Run:
    """``history`` runs on through the recipes that came before, and ``kept`` is what ``assess`` returned."""

    recipe: dict[str, Any]
    device: str
    history: pd.DataFrame
    kept: pd.DataFrame
    warm_up: dict[str, Any] | None
    """The recipe that ran before this one, if any."""

    @classmethod
    def read(cls, folder: Path, name: str) -> "Run":
        record = _record(folder, name)
        kept = pd.read_csv(folder / f"{name}.csv", index_col="image")
        after = record["recipe"].get("after")
        warm_up = _record(folder, after)["recipe"] if after else None
        return cls(record["recipe"], record["device"], history(folder, name), kept, warm_up)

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
    own = pd.DataFrame(record["history"]).assign(recipe=name)
    if not record["recipe"].get("after"):
        return own
    earlier = history(folder, record["recipe"]["after"])
    return pd.concat([earlier, own.assign(epoch=own["epoch"] + earlier["epoch"].max())], ignore_index=True)


def read_runs(results: Path) -> tuple[dict[str, Run], list[str]]:
    """Each run from ``results/training`` or else the committed one, and the names of those that fell back."""
    own = results / "training"
    absent = [name for name in NAMES if not (own / f"{name}.json").is_file()]
    for name in NAMES:
        if name not in absent and not (own / f"{name}.csv").is_file():
            raise ValueError(f"{own} has no {name}.csv. Run `make train` for {name} again, with --assess.")
    runs = {name: Run.read(COMMITTED / "training" if name in absent else own, name) for name in NAMES}
    if not set(DOUBTS) <= set(runs[DOUBTED].kept):
        raise ValueError(f"{own / DOUBTED}.csv lacks the further attacks. Run `make train` again, with --doubt.")
    return runs, absent


def section(evidence: Evidence) -> Section:
    runs, absent = read_runs(evidence.folder)
    accuracies = pd.concat({name: run.accuracies() for name, run in runs.items()}, names=["network", "attack"])
    doubted = runs[DOUBTED].kept
    facts = {
        "accuracy": accuracies["accuracy"].unstack(),
        "full": {name: accuracies.loc[name, TRAINED] for name in ("stadv_delta", "full_attacked", "full_trades")},
        "runs": runs,
        "warm_up": runs[DOUBTED].warm_up,
        "committed": [NAMES[name] for name in absent],
        "constant": CONSTANT_ACCURACY,
        "guessing_loss": -math.log(CONSTANT_ACCURACY),
        "after_doubts": doubted[list(DOUBTS)].all(axis=1).mean(),
    }
    exhibits = [_accuracy_table(runs, accuracies), _cost_table(runs), _doubt_table(runs[DOUBTED])]
    return Section([*exhibits, _curves(runs)], facts)


def _record(folder: Path, name: str) -> dict[str, Any]:
    record = json.loads((folder / f"{name}.json").read_bytes())
    if record.get("format_version") != FORMAT_VERSION:
        raise ValueError(f"{folder / name}.json is not of format version {FORMAT_VERSION}. Run `make train` again.")
    return record


def _accuracy_table(runs: dict[str, Run], accuracies: pd.DataFrame) -> TableExhibit:
    labels = {CLEAN: "none", TRAINED: "its own", **{threat: threat for threat in THREATS}}
    rows = [
        {"Threat": label, **{NAMES[name]: estimate(accuracies.loc[name, attack], "accuracy", points) for name in runs}}
        for attack, label in labels.items()
    ]
    rows.append({"Threat": "test images", **{NAMES[name]: span(run.kept.index) for name, run in runs.items()}})
    caption = (
        "Accuracy in per cent of ResNet-32 networks (columns) by threat (rows) under our search, with 95% Wilson "
        f"intervals, out of the CIFAR-10 test images in the last row. {captions.ACCURACY} {LEGEND} A network's own "
        f"threat is the one it was trained against. The named threats are at the full budgets. {captions.threats()}"
    )
    data = accuracies.rename(index=TRAINED_IDS, level="network").reset_index()
    return TableExhibit("table-training-accuracy", caption, pd.DataFrame(rows), data[data["attack"].isin(list(labels))])


def _cost_table(runs: dict[str, Run]) -> TableExhibit:
    shares = {"clean_before": START_CLEAN, "clean": CLEAN, "robust_before": START_TRAINED, "robust": TRAINED}
    data = pd.DataFrame(
        {
            "network": name,
            "start": run.recipe["start"],
            "epochs": run.history["epoch"].max(),
            "minutes": run.minutes,
            "device": run.device,
            **{key: run.kept[column].mean() for key, column in shares.items()},
        }
        for name, run in runs.items()
    )
    cells = pd.DataFrame(
        {
            "Network": data["network"].map(NAMES),
            "Started from": data["start"].map(NETWORKS),
            "Epochs": data["epochs"].map(count),
            "Minutes": data["minutes"].map(count),
            "Clean (%)": data["clean_before"].map(points) + " to " + data["clean"].map(points),
            "Own threat (%)": data["robust_before"].map(points) + " to " + data["robust"].map(points),
        }
    )
    caption = (
        "What training gained and cost: accuracy before and after, on the same test images. Epochs and minutes include "
        f"any warm-up and leave out validation. Device: {', '.join(data['device'].unique())}. Other work may have "
        "shared the machine, so the minutes do not compare recipes. "
        f"{LEGEND} Own threat is the one that a network was trained against, under our search. Accuracy is out of "
        f"{listing(count(len(run.kept)) for run in runs.values())} CIFAR-10 test images, row by row. "
        f"{captions.threats(affine=False)}"
    )
    return TableExhibit("table-training-cost", caption, cells, data.replace({"network": TRAINED_IDS}))


def _doubt_table(run: Run) -> TableExhibit:
    kept, share = run.kept, run.recipe["budget_share"]
    left = kept[[TRAINED, *DOUBTS]].assign(together=kept[list(DOUBTS)].all(axis=1)).sum()
    labels = {TRAINED: "default search", "together": "all of these"}
    labels |= {f"transfer from {name}": f"transfer from the {label} network" for name, label in NETWORKS.items()}
    data = pd.DataFrame({"attack": left.index, "images": len(kept), "survivors": left.to_numpy()})
    cells = pd.DataFrame(
        {
            "Attack": data["attack"].replace(labels),
            "Survivors": data["survivors"].map(count),
            "Accuracy (%)": (data["survivors"] / len(kept)).map(points),
            "Points lost": ((left[TRAINED] - data["survivors"]) / len(kept)).map(points),
        }
    )
    caption = (
        "Other attacks on the survivors of the default search, for the network trained at half the budget, on CIFAR-10 "
        f"test images {span(kept.index)}. Transferred examples are made on the published networks, with no early stop. "
        "A survivor is right when clean and after both attacks, and points lost are against the default search. The "
        f"threat adds at most {share * PAPER_EPS_LEVELS:g}/255 to each pixel and moves it at most "
        f"{share * captions.flow_pixels(captions.CIFAR10_SIDE):g} px per axis. max_iter is the limit on gradient steps."
    )
    return TableExhibit("table-training-doubts", caption, cells, data)


def _curves(runs: dict[str, Run]) -> FigureExhibit:
    figure = Figure(figsize=(PAGE_WIDTH, 2.5), layout="constrained")
    clean, robust = figure.subplots(1, 2, sharex=True)
    tables = []
    for name, run in runs.items():
        # A warm-up at another budget would show another threat's accuracy under this one's name.
        shared = run.warm_up and run.warm_up["budget_share"]
        shown = run.history if shared == run.recipe["budget_share"] else run.history[run.history["recipe"] == name]
        for axes, column in ((clean, "clean_accuracy"), (robust, "robust_accuracy")):
            axes.plot(shown["epoch"], 100 * shown[column], marker=".", label=NAMES[name])
        tables.append(shown[["recipe", "epoch", "loss", "clean_accuracy", "robust_accuracy"]].assign(network=name))
    robust.axhline(100 * CONSTANT_ACCURACY, color=GREY, linestyle=":", label="constant classifier")
    clean.set(xlabel="Epoch", ylabel="Clean accuracy (%)", ylim=(0, 100))
    robust.set(xlabel="Epoch", ylabel="Accuracy under its own threat (%)")
    robust.xaxis.get_major_locator().set_params(integer=True)
    figure.legend(*robust.get_legend_handles_labels(), loc="outside upper center", ncols=len(runs) + 1)
    caption = (
        f"Training curves on the first {VALIDATION_IMAGES} CIFAR-10 test images, which guided the choice of recipes. "
        "The attack here is a short search, so the right panel is optimistic. The two full-budget runs branch from the "
        f"warm-up of the half-budget run. {LEGEND} {captions.threats(affine=False)}"
    )
    ends = listing(f"{points(run.history['robust_accuracy'].iloc[-1])}% for {NAMES[n]}" for n, run in runs.items())
    alt = f"Two line charts by epoch, of clean accuracy and of accuracy under attack. The second ends at {ends}."
    return FigureExhibit(
        "training-curves", caption, figure, pd.concat(tables).replace({"network": TRAINED_IDS}), alt=alt
    )
