"""Threats compared at equal visibility."""

from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from art_ext import plots
from art_ext.evaluation.records import outcomes
from art_ext.evaluation.statistics.intervals import wilson_interval
from art_ext.metrics.table import METRICS
from report import captions
from report.evidence import Evidence, where
from report.exhibits import FigureExhibit, Section, TableExhibit
from report.experiments.plan import CURVES, SCALED_THREATS
from report.style import GREY, PAGE_WIDTH
from report.wording import MISSING, NETWORKS, estimate, listing, points, span

COLUMNS = {"ssim": "ssim", "lpips": "lpips_vgg"}
LABELS = {method: METRICS[column].label for method, column in COLUMNS.items()}
LEVELS = {"ssim": 0.003, "lpips": 0.001}
"""Where the table cuts the curves."""
AXES = {"ssim": (1e-5, 1), "lpips": (1e-6, 1)}
ORDER = tuple(dict.fromkeys((*SCALED_THREATS, *CURVES)))
"""The threats that other panels and figures have come first, so that each keeps its colour."""


def section(evidence: Evidence) -> Section:
    runs = least_visible_runs(evidence)
    minimised = {key: distortion_needed(own, COLUMNS[key[1]]) for key, own in runs.items()}
    levels, legend = _at_levels(minimised), legend_of(evidence)
    facts = {"at": levels.set_index(["network", "minimised", "attack"])["accuracy"].sort_index(), "levels": LEVELS}
    return Section([_curves(runs, minimised, legend), _level_table(levels, legend)], facts)


def least_visible_runs(evidence: Evidence) -> dict[tuple[str, str], pd.DataFrame]:
    """The records by network and minimised metric, of the images that every threat attacked."""
    records = pd.concat([evidence.records("tradeoff"), evidence.records("least_visible")])
    records = records[records["attack"].isin(CURVES)].drop_duplicates(["network", "method", "attack", "image"])
    runs = {key: where(records, network=key[0], method=key[1]) for key in product(NETWORKS, COLUMNS)}
    return {key: _shared_images(own) for key, own in runs.items() if len(own)}


def _shared_images(records: pd.DataFrame) -> pd.DataFrame:
    return records[records.groupby("image")["attack"].transform("size") == records["attack"].nunique()]


def legend_of(evidence: Evidence, further: bool = True) -> str:
    """:param further: Whether threats beyond δ and StAdv are shown."""
    spans = {method: span(own["image"]) for (_, method), own in least_visible_runs(evidence).items()}
    threats = f"{captions.threats()} {captions.further_threats()}" if further else captions.threats(affine=False)
    return (
        f"CIFAR-10 test images {listing(f'{spans[method]} for {LABELS[method]}' for method in spans)}, on ResNet-32 "
        f"networks. {threats} {captions.SSIM} {captions.LPIPS} {captions.defended(evidence.retrained)} "
        f"{evidence.credit('tradeoff', 'least_visible')}"
    )


def distortion_needed(records: pd.DataFrame, column: str) -> pd.DataFrame:
    """By image and threat: the distortion of the success, 0 for an image that was wrong, infinite for a survivor."""
    results = outcomes(records)
    results["needed"] = results[column].where(results["broken"], np.inf).where(results["correct"], 0)
    table = results.pivot(index="image", columns="attack", values="needed")
    return table[[threat for threat in CURVES if threat in table]]


def _at_levels(minimised: dict[tuple[str, str], pd.DataFrame]) -> pd.DataFrame:
    rows = []
    for (network, method), table in minimised.items():
        for threat, kept in (table > LEVELS[method]).items():
            low, high = wilson_interval(kept.sum(), len(kept))
            keys = {"minimised": method, "allowed": LEVELS[method], "attack": threat, "network": network}
            rows.append(
                keys | {"images": len(kept), "accuracy": kept.mean(), "accuracy_low": low, "accuracy_high": high}
            )
    return pd.DataFrame(rows)


def _level_table(levels: pd.DataFrame, legend: str) -> TableExhibit:
    rows = [
        {
            "Allowed": f"{LABELS[method]} {LEVELS[method]}",
            "Threat": threat,
            **{NETWORKS[row["network"]]: estimate(row, "accuracy", points) for _, row in own.iterrows()},
        }
        for method in COLUMNS
        for threat, own in where(levels, minimised=method).groupby("attack", sort=False)
    ]
    caption = (
        "Accuracy in per cent at equal visibility, by threat (rows) and network (columns), with 95% Wilson intervals. "
        "Each attack minimises the named metric, and counts only if it stays within the allowed value. Lower means "
        f"that the threat does more at that visibility. {captions.ACCURACY} {legend}"
    )
    return TableExhibit("table-equal-visibility", caption, pd.DataFrame(rows).fillna(MISSING), levels, labels=2)


def _curves(
    runs: dict[tuple[str, str], pd.DataFrame], minimised: dict[tuple[str, str], pd.DataFrame], legend: str
) -> FigureExhibit:
    figure = Figure(figsize=(PAGE_WIDTH, 6.2), layout="constrained")
    grid = figure.subplots(len(NETWORKS), len(COLUMNS), sharey=True)
    lines: dict[str, Line2D] = {}
    for (network, method), records in runs.items():
        axes = grid[list(NETWORKS).index(network), list(COLUMNS).index(method)]
        plots.accuracy_curve(records.sort_values("attack", key=lambda names: names.map(ORDER.index)), method, ax=axes)
        lines |= {line.get_label(): line for line in axes.get_lines()}
        axes.get_legend().remove()
        axes.axvline(LEVELS[method], color=GREY, linewidth=0.8, zorder=0)
        axes.grid(False)
        axes.set_title(NETWORKS[network], loc="left")
        axes.set(xlim=AXES[method], xlabel=f"Allowed {LABELS[method]}")
        axes.label_outer()
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=len(lines), columnspacing=1.2)
    caption = (
        "Accuracy when an attack counts only up to a given distortion, by network (rows) and metric (columns). Each "
        "attack minimises the metric on its axis, so the curve that falls first belongs to the quieter threat. Bands "
        "are 95% Wilson intervals. The grey vertical lines mark "
        f"{listing(f'{LABELS[method]} = {level}' for method, level in LEVELS.items())}, where art_ext's table of "
        f"accuracy at equal visibility cuts the curves. {legend}"
    )
    alt = (
        "Line charts of accuracy against allowed distortion, for four networks in 1 - SSIM and in LPIPS. Each has a "
        "curve per threat, which starts at the clean accuracy and falls as more distortion is allowed."
    )
    tables = {key: table.stack().rename("distortion_needed") for key, table in minimised.items()}
    data = pd.concat(tables, names=["network", "method"]).reset_index()
    return FigureExhibit("accuracy-against-distortion", caption, figure, data, alt=alt)
