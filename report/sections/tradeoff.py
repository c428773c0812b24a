"""Accuracy by the budgets of an addition and a flow."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from art_ext.evaluation.records import outcomes
from art_ext.evaluation.statistics.intervals import wilson_interval
from report import captions
from report.evidence import Evidence
from report.exhibits import FigureExhibit, Section
from report.experiments.plan import FOCUS_NETWORK
from report.style import COLUMN_WIDTH
from report.wording import NETWORKS, span


def section(evidence: Evidence) -> Section:
    budgets = evidence.records("budgets")
    grid = _grid(budgets)
    facts = {"grid": grid.pivot(index="delta_levels", columns="flow_pixels", values="accuracy")}
    return Section([_heat_map(grid, span(budgets["image"]), evidence.credit("budgets"))], facts)


def _grid(records: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (levels, pixels), own in records.groupby(["delta_levels", "flow_pixels"]):
        robust = outcomes(own)["robust"]
        low, high = wilson_interval(robust.sum(), len(robust))
        accuracy = {"accuracy": robust.mean(), "accuracy_low": low, "accuracy_high": high}
        rows.append({"delta_levels": levels, "flow_pixels": pixels, "images": len(own), **accuracy})
    return pd.DataFrame(rows)


def _heat_map(grid: pd.DataFrame, images: str, credit: str) -> FigureExhibit:
    figure = Figure(figsize=(COLUMN_WIDTH, 2.6), layout="constrained")
    axes = figure.subplots()
    table = 100 * grid.pivot(index="delta_levels", columns="flow_pixels", values="accuracy")
    table = table.rename(index="{:g}".format, columns="{:.3g}".format)
    bar = {"label": "Accuracy (%)"}
    sns.heatmap(table, vmin=0, vmax=100, cmap="cividis", annot=True, fmt=".1f", linewidths=0.5, cbar_kws=bar, ax=axes)
    axes.invert_yaxis()
    axes.set(xlabel="Flow budget (px)", ylabel="δ budget (levels of 255)")
    axes.tick_params(length=0, labelrotation=0)
    caption = (
        f"Accuracy of the {NETWORKS[FOCUS_NETWORK]} ResNet-32 under art_ext's δ+StAdv search, by budget, on CIFAR-10 "
        f"test images {images}. The bottom row is a flow alone, the left column an addition alone, and the top right "
        "corner the budget of Jordan et al. δ bounds the change of each pixel's value, and the flow (StAdv) how far "
        f"each pixel moves per axis. {captions.ACCURACY} {credit}"
    )
    alt = (
        f"A heat map of accuracy by δ budget and flow budget. It goes from {table.iloc[0, 0]:.1f}% with no budget to "
        f"{table.iloc[-1, 0]:.1f}% at the full δ, {table.iloc[0, -1]:.1f}% at the full flow and "
        f"{table.iloc[-1, -1]:.1f}% at both."
    )
    return FigureExhibit("accuracy-by-budget", caption, figure, grid, alt=alt)
