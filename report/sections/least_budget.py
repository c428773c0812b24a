"""The least share of each threat's budget that breaks each image."""

import pandas as pd

from art_ext import plots
from art_ext.evaluation.statistics.intervals import median_interval
from report import captions
from report.evidence import Evidence
from report.exhibits import FigureExhibit, Section, TableExhibit
from report.experiments.plan import COMBINATION, PARTS
from report.wording import NETWORKS, count, digits, estimate, ratio, span

LEAST_SHOWN = 2e-3


def section(evidence: Evidence) -> Section:
    records = evidence.records("least_budget")
    correct = records[records["clean_prediction"] == records["label"]]
    rows = []
    for network, own in correct.groupby("network", sort=False):
        scales = own.pivot(index="image", columns="attack", values="scale")[own["attack"].unique()]
        gain = scales[list(PARTS)].min(axis=1) / scales[COMBINATION]
        rows += [_median(network, threat, "scale", scales[threat]) for threat in scales]
        rows.append(_median(network, COMBINATION, "scale_ratio", gain.dropna()))
    data = pd.DataFrame(rows).groupby(["network", "attack"], sort=False).first()
    legend = (
        f"CIFAR-10 test images {span(records['image'])}, on ResNet-32 networks. A scale of 1 is the whole budget. "
        f"{captions.threats()} {captions.defended(evidence.retrained)} {evidence.credit('least_budget')}"
    )
    return Section([_figure(records, legend), _table(data.reset_index(), legend)], {"medians": data})


def _median(network: object, threat: str, column: str, values: pd.Series) -> dict[str, object]:
    low, high = median_interval(values)
    found = {column: values.median(), f"{column}_low": low, f"{column}_high": high}
    return {"network": network, "attack": threat, "images": len(values), **found}


def _table(data: pd.DataFrame, legend: str) -> TableExhibit:
    def scale(value: float) -> str:
        return "> 1" if value > 1 else digits(value, 2)

    by_network = {NETWORKS[str(name)]: own.set_index("attack") for name, own in data.groupby("network", sort=False)}
    cells = pd.DataFrame(
        {
            name: {
                **{threat: estimate(row, "scale", scale) for threat, row in own.iterrows()},
                "Ratio": estimate(own.loc[COMBINATION], "scale_ratio", ratio),
                "Images": count(own["images"].max()),
            }
            for name, own in by_network.items()
        }
    )
    caption = (
        "The least scale of a threat (rows) that breaks an image, by network (columns): medians over the images that "
        "are right when clean, with 95% intervals. Ratio is the median of each image's scale under the better of δ "
        f"and StAdv over that under δ+StAdv. {legend}"
    )
    return TableExhibit("table-least-budget", caption, cells.rename_axis("Threat").reset_index(), data)


def _figure(records: pd.DataFrame, legend: str) -> FigureExhibit:
    figure = plots.budget_curve(records.assign(model=records["network"].map(NETWORKS)))
    figure.axes[0].set(xscale="log", xlim=(LEAST_SHOWN, 1))
    caption = (
        "Accuracy against the scale of each threat's budget, by network, with 95% Wilson bands. Each step is the least "
        f"scale that art_ext's MinimalAttack found for one image. {legend}"
    )
    alt = (
        "Four line charts of accuracy against the scale of the budget, on a logarithmic axis. Each has a curve per "
        "threat, which falls from the clean accuracy as the scale grows."
    )
    return FigureExhibit(
        "accuracy-against-scale", caption, figure, records[["network", "attack", "image", "scale"]], alt=alt
    )
