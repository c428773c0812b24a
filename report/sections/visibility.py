"""Threats compared at equal visibility, and whether a combination is quieter than its parts."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import binomtest

from art_ext.evaluation.records import outcomes
from art_ext.evaluation.statistics.intervals import median_interval, wilson_interval
from art_ext.metrics.table import METRICS
from report import captions
from report.evidence import Evidence, where
from report.exhibits import FigureExhibit, Section, TableExhibit
from report.experiments.plan import COMBINATIONS, CURVES
from report.style import PAGE_WIDTH, PALETTE
from report.wording import MISSING, NETWORKS, count, digits, estimate, listing, points, span

COLUMNS = {"ssim": "ssim", "lpips": "lpips_vgg"}
LABELS = {method: METRICS[column].label for method, column in COLUMNS.items()}
LEVELS = {"ssim": 0.003, "lpips": 0.001}
"""Where the table cuts the curves."""
AXES = {"ssim": (1e-5, 0.3), "lpips": (1e-6, 0.3)}
SIGNIFICANCE = 0.05


def section(evidence: Evidence) -> Section:
    records = pd.concat([evidence.records("tradeoff"), evidence.records("least_visible")])
    records = records[records["attack"].isin(CURVES)].drop_duplicates(["network", "method", "attack", "image"])
    needed = {
        (str(network), str(method)): {metric: distortion_needed(own, column) for metric, column in COLUMNS.items()}
        for (network, method), own in records.groupby(["network", "method"])
    }
    needed = {key: needed[key] for network in NETWORKS for method in COLUMNS if (key := (network, method)) in needed}
    minimised = {key: tables[key[1]] for key, tables in needed.items()}
    images = listing(f"{span(where(records, method=method)['image'])} for {LABELS[method]}" for method in COLUMNS)
    legend = (
        f"CIFAR-10 test images {images}, on ResNet-32 networks. {captions.threats()} {captions.further_threats()} "
        f"{captions.SSIM} {captions.LPIPS} {captions.defended(evidence.retrained)}"
    )
    gains, levels = _gains(needed), _at_levels(minimised)
    facts = {
        "gains": gains.set_index(["network", "minimised", "attack"]).sort_index(),
        "at": levels.set_index(["network", "minimised", "attack"])["accuracy"].sort_index(),
        "levels": LEVELS,
        "wins": gains[gains["p"] < SIGNIFICANCE],
        "significance": SIGNIFICANCE,
        "labels": LABELS,
    }
    return Section([_curves(minimised, legend), _level_table(levels, legend), _gain_table(gains, legend)], facts)


def distortion_needed(records: pd.DataFrame, column: str) -> pd.DataFrame:
    """By image and threat: the distortion of the success, 0 for an image that was wrong, infinite for a survivor."""
    results = outcomes(records)
    results["needed"] = results[column].where(results["broken"], np.inf).where(results["correct"], 0)
    table = results.pivot(index="image", columns="attack", values="needed")
    return table[[threat for threat in CURVES if threat in table]]


def quieter_by(needed: pd.DataFrame, combination: str, parts: tuple[str, ...]) -> pd.Series:
    """Per image, the least distortion among `parts` over the combination's.

    An image that was wrong to begin with, or that resists all these attacks, has no ratio and is left out.
    """
    return (needed[list(parts)].min(axis=1) / needed[combination]).dropna()


def beats_each_part(needed: pd.DataFrame, combination: str) -> float:
    """The p-value: the larger of two one-sided sign tests, since the combination must win both."""
    ratios = (quieter_by(needed, combination, (part,)) for part in COMBINATIONS[combination])
    counts = [(int((ratio > 1).sum()), int((ratio != 1).sum())) for ratio in ratios]
    return max(binomtest(wins, total, alternative="greater").pvalue if total else 1.0 for wins, total in counts)


def holm(p: pd.Series) -> pd.Series:
    """P-values corrected for their number (Holm, 1979)."""
    return (p.sort_values() * np.arange(len(p), 0, -1)).cummax().clip(upper=1).reindex(p.index)


def _gains(needed: dict[tuple[str, str], dict[str, pd.DataFrame]]) -> pd.DataFrame:
    rows = []
    for combination, parts in COMBINATIONS.items():
        for (network, method), tables in needed.items():
            if not {combination, *parts} <= set(tables[method]):
                continue
            ratios = {metric: quieter_by(table, combination, parts) for metric, table in tables.items()}
            row = {"attack": combination, "network": network, "minimised": method, "images": len(ratios[method])}
            row |= {"quieter": (ratios[method] > 1).mean(), "p": beats_each_part(tables[method], combination)}
            for metric, values in ratios.items():
                low, high = median_interval(values)
                row |= {f"{metric}_ratio": values.median(), f"{metric}_ratio_low": low, f"{metric}_ratio_high": high}
            rows.append(row)
    gains = pd.DataFrame(rows)
    return gains.assign(p=holm(gains["p"]))


def _gain_table(gains: pd.DataFrame, legend: str) -> TableExhibit:
    def ratio(value: float) -> str:
        return "∞" if np.isinf(value) else f"{value:.2f}"

    rows = [
        {
            "Threat": row["attack"],
            "Network": NETWORKS[row["network"]],
            "Minimised": LABELS[row["minimised"]],
            "Images": count(row["images"]),
            **{f"Ratio in {label}": estimate(row, f"{metric}_ratio", ratio) for metric, label in LABELS.items()},
            "p": "< 0.001" if row["p"] < 0.001 else digits(row["p"], 2),
        }
        for _, row in gains.iterrows()
    ]
    caption = (
        "Is a combination quieter than its parts? A ratio is the median, with a 95% interval, of each "
        "image's distortion under its better part over that under the combination. Above 1 favours the combination, "
        "and a failure counts as infinite. p tests, in the minimised metric, whether the combination beats each part "
        "on most images: the larger of two one-sided sign tests, with Holm's correction over all rows. Images counts "
        f"those that start out right and that any of the three attacks breaks. {legend}"
    )
    return TableExhibit("table-combination-gain", caption, pd.DataFrame(rows), gains, labels=3)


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


def _curves(minimised: dict[tuple[str, str], pd.DataFrame], legend: str) -> FigureExhibit:
    figure = Figure(figsize=(PAGE_WIDTH, 6.4), layout="constrained")
    grid, lines = figure.subplots(len(NETWORKS), len(COLUMNS), sharex="col", sharey=True), {}
    for (network, method), table in minimised.items():
        axes = grid[list(NETWORKS).index(network), list(COLUMNS).index(method)]
        limits = AXES[method]
        for threat in table:
            steps = np.unique(np.clip([*limits, *table[threat]], *limits))
            accuracy = 100 * (table[threat].to_numpy()[:, None] > steps).mean(0)
            part = next((part for part in COMBINATIONS.get(threat, ()) if part != "δ"), threat)
            style = {"color": PALETTE[CURVES.index(part)], "linestyle": "-" if part == threat else "--"}
            (lines[threat],) = axes.step(steps, accuracy, where="post", linewidth=1, **style)
        axes.axvline(LEVELS[method], color="0.8", linewidth=0.6, zorder=0)
        axes.set_title(NETWORKS[network], loc="left")
        axes.set(xscale="log", xlim=limits, ylim=(-2, 102), xlabel=f"Allowed {LABELS[method]}", ylabel="Accuracy (%)")
        axes.label_outer()
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=len(lines), columnspacing=1.2)
    widest = max(np.diff(wilson_interval(len(table) / 2, len(table)))[0] / 2 for table in minimised.values())
    caption = (
        "Accuracy when an attack counts only up to a given distortion, by network (rows) and metric (columns). Each "
        "attack minimises the metric on its axis, so the curve that falls first belongs to the quieter threat. Dashed "
        "curves add δ to the threat of their colour. "
        f"A 95% interval reaches at most {100 * widest:.0f} points to each side. {legend}"
    )
    alt = (
        "Line charts of accuracy against allowed distortion, for four networks in 1 - SSIM and in LPIPS. Each has a "
        "curve per threat, which starts at the clean accuracy and falls as more distortion is allowed."
    )
    tables = {key: table.stack().rename("distortion_needed") for key, table in minimised.items()}
    data = pd.concat(tables, names=["network", "method"]).reset_index()
    return FigureExhibit("accuracy-against-distortion", caption, figure, data, alt=alt)
