"""What combining δ with a flow buys, in visibility and in budget."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from art_ext import plots
from art_ext.evaluation.intervals import bootstrap_interval, wilson_interval
from art_ext.evaluation.records import outcomes
from art_ext.metrics.table import METRICS
from report import captions
from report.evidence import Evidence, where
from report.exhibits import FigureExhibit, Section, TableExhibit
from report.experiments.plan import COMBINATION, EQUAL_STEPS, FOCUS_NETWORK, PARTS
from report.style import COLUMN_WIDTH, PAGE_WIDTH
from report.wording import NETWORKS, count, estimate, points, span

COLUMNS = {"ssim": "ssim", "lpips": "lpips_vgg"}


def section(evidence: Evidence) -> Section:
    records, budgets = evidence.records("tradeoff"), evidence.records("budgets")
    gains, grid = _gains(records), _grid(budgets)
    facts = {
        "gains": gains.set_index(["network", "minimised"]),
        "steps": EQUAL_STEPS,
        "grid": grid.pivot(index="delta_levels", columns="flow_pixels", values="accuracy"),
    }
    exhibits = [_curves(where(records, network=FOCUS_NETWORK)), _heat_map(grid, span(budgets["image"]))]
    return Section([*exhibits, _table(gains, span(records["image"]), captions.defended(evidence.retrained))], facts)


def quieter_by(records: pd.DataFrame, column: str) -> pd.Series:
    """Per correct image, the better part's distortion over the combination's, a failure counting as infinite.

    An image that resists all three attacks has no ratio and is left out.
    """
    results = outcomes(records)
    results = results[results["correct"]]
    results = results.assign(distortion=results[column].where(results["broken"], np.inf))
    distortion = results.pivot(index="image", columns="attack", values="distortion")
    return (distortion[list(PARTS)].min(axis=1) / distortion[COMBINATION]).dropna()


def _gains(records: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (network, method), own in records.groupby(["network", "method"], sort=False):
        ratios = {metric: quieter_by(own, column) for metric, column in COLUMNS.items()}
        minimised = ratios[str(method)]
        row = {"network": network, "minimised": method, "images": len(minimised), "quieter": (minimised > 1).mean()}
        for metric, values in ratios.items():
            low, high = bootstrap_interval(values)
            row |= {f"{metric}_ratio": values.median(), f"{metric}_ratio_low": low, f"{metric}_ratio_high": high}
        rows.append(row)
    return pd.DataFrame(rows)


def _table(gains: pd.DataFrame, images: str, defended: str) -> TableExhibit:
    labels = {metric: METRICS[column].label for metric, column in COLUMNS.items()}
    rows = [
        {
            "Network": NETWORKS[row["network"]],
            "Minimised": labels[row["minimised"]],
            "Images": count(row["images"]),
            **{
                f"Ratio in {label}": estimate(row, f"{metric}_ratio", "{:.2f}".format)
                for metric, label in labels.items()
            },
            "Quieter (%)": points(row["quieter"]),
        }
        for _, row in gains.iterrows()
    ]
    caption = (
        "How much quieter δ+StAdv is than the better of δ and StAdv: the median, with a 95% bootstrap interval, of "
        "each image's ratio of the better part's distortion to the combination's. Above 1 favours the combination. "
        f"Each attack has {EQUAL_STEPS} gradient steps per image, and a failure counts as infinite. The last column is "
        f"the share of ratios above 1 in the minimised metric. CIFAR-10 test images {images}. Images counts those "
        "that the ResNet-32 gets right and at least one of the three attacks breaks. "
        f"{captions.threats(affine=False)} {captions.SSIM} {captions.LPIPS} {defended}"
    )
    return TableExhibit("table-combination-gain", caption, pd.DataFrame(rows), gains, labels=2)


def _curves(records: pd.DataFrame) -> FigureExhibit:
    figure = Figure(figsize=(PAGE_WIDTH, 2.4), layout="constrained")
    tables = []
    for axes, (method, column) in zip(figure.subplots(1, 2, sharey=True), COLUMNS.items(), strict=True):
        own = where(records, method=method)
        plots.accuracy_curve(own, column, ax=axes)
        axes.set_title(f"minimising {METRICS[column].label}")
        axes.label_outer()
        results = outcomes(own)
        needed = results[column].where(results["broken"], np.inf).where(results["correct"], 0)
        tables.append(results[["method", "attack", "image"]].assign(distortion_needed=needed))
    caption = (
        f"Accuracy of the {NETWORKS[FOCUS_NETWORK]} ResNet-32 when an attack counts only up to a given distortion, on "
        f"CIFAR-10 test images {span(records['image'])}, with 95% Wilson bands. Each attack minimises the metric on "
        f"its axis for {EQUAL_STEPS} gradient steps. {captions.threats(affine=False)} {captions.SSIM} {captions.LPIPS}"
    )
    alt = (
        "Two line charts of accuracy against allowed distortion, in 1 - SSIM and in LPIPS. The curves for δ, StAdv and "
        "δ+StAdv start at the clean accuracy and fall as more distortion is allowed."
    )
    return FigureExhibit("accuracy-against-distortion", caption, figure, pd.concat(tables), alt=alt)


def _grid(records: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (levels, pixels), own in records.groupby(["delta_levels", "flow_pixels"]):
        robust = outcomes(own)["robust"]
        low, high = wilson_interval(robust.sum(), len(robust))
        accuracy = {"accuracy": robust.mean(), "accuracy_low": low, "accuracy_high": high}
        rows.append({"delta_levels": levels, "flow_pixels": pixels, "images": len(own), **accuracy})
    return pd.DataFrame(rows)


def _heat_map(grid: pd.DataFrame, images: str) -> FigureExhibit:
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
        f"Accuracy of the {NETWORKS[FOCUS_NETWORK]} ResNet-32 under our δ+StAdv search, by budget, on CIFAR-10 test "
        f"images {images}. The bottom row is a flow alone, the left column an addition alone, and the top right "
        "corner the paper's budget. δ bounds the change of each pixel's value, and the flow (StAdv) how far each pixel "
        f"moves per axis. {captions.ACCURACY}"
    )
    alt = (
        f"A heat map of accuracy by δ budget and flow budget. It goes from {table.iloc[0, 0]:.1f}% with no budget to "
        f"{table.iloc[-1, 0]:.1f}% at the full δ, {table.iloc[0, -1]:.1f}% at the full flow and "
        f"{table.iloc[-1, -1]:.1f}% at both."
    )
    return FigureExhibit("accuracy-by-budget", caption, figure, grid, alt=alt)
