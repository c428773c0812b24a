"""Charts of the records of an evaluation."""

import itertools
from collections.abc import Mapping
from typing import Any, cast

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from art_ext.evaluation.records import labelled_runs, loosely_bounded, metrics_in, outcomes
from art_ext.evaluation.statistics.intervals import wilson_interval
from art_ext.metrics.table import metric_of
from art_ext.plots.text import plain, text_height, wrapped

LINE_STYLES = ("-", "--", "-.", ":")
LABEL_SIZE, LABEL_WIDTH = 10, 2.2
FENCE_RANGES, FENCE_DECADES = 3, 1
"""A value that is this many interquartile ranges, and powers of ten, beyond the quartiles is an outlier."""


def accuracy_curve(
    records: pd.DataFrame, metric: str = "ssim", *, loose: bool = False, ax: Axes | None = None
) -> Figure:
    """Accuracy when only adversarial images within a given distortion count, with 95% Wilson bands.

    Each curve falls from the clean to the robust accuracy, outliers aside.

    :param loose: Also take a model on which no attack minimised a metric, and mark its curves as upper bounds.
    """
    results, column = _measured(records, metric)
    results["fooled"] = results["correct"] & ~results["robust"]
    attacks = labelled_runs(results)
    bounded = loosely_bounded(results, [column], loose)
    names = [name + " (upper bound)" * (own["model"].iloc[0] in bounded) for name, own in attacks.items()]
    labels = [wrapped(name, LABEL_SIZE, 2 * LABEL_WIDTH) for name in names]
    legend_height = sum(text_height(label, LABEL_SIZE) + 0.05 for label in labels)
    below = ax is None and legend_height > 1.4
    ax = ax or plt.figure(figsize=(5.5, 3.4 + below * legend_height), layout="constrained").add_subplot()
    samples = [own.loc[own["fooled"], column].to_numpy(float) for own in attacks.values()]
    thresholds = _thresholds(samples, column)
    # PSNR falls as distortion grows.
    sign = -1 if metric_of(column).larger_is_quieter else 1
    lines = []
    styles = zip(labels, _colours(len(attacks)), itertools.cycle(LINE_STYLES))
    for own, (label, colour, style) in zip(attacks.values(), styles, strict=True):
        drops = (own["clean_share"] - own["robust_share"]).set_axis(sign * own[column])
        drops = drops[(drops != 0) & drops.index.notna()].sort_index()
        steps = np.unique(np.clip([*drops.index, *sign * thresholds], *np.sort(sign * thresholds)))
        lost = np.append(0, drops.cumsum())[np.searchsorted(drops.index, steps, side="right")]
        right = (own["clean_share"].sum() - lost).clip(0, len(own))
        low, high = 100 * np.array(wilson_interval(right, len(own)))
        ax.fill_between(sign * steps, low, high, step="post", color=colour, alpha=0.1, linewidth=0)
        accuracy = 100 * right / len(own)
        lines += ax.step(sign * steps, accuracy, style, where="post", color=colour, label=label)
    _metric_axis(ax, column, samples, "Least allowed " if sign < 0 else "Allowed ")
    ax.set(xlim=thresholds[::sign], ylim=(-2, 102), ylabel="Accuracy (%)")
    # Naming the lines keeps those whose name starts with an underscore.
    if below:
        ax.figure.legend(lines, labels, fontsize="small", loc="outside lower center")
    else:
        ax.legend(lines, labels, fontsize="small", framealpha=0.7)
    return cast(Figure, ax.figure)


def budget_curve(sweeps: pd.DataFrame | Mapping[str, pd.DataFrame], *, ax: Axes | None = None) -> Figure:
    """Robust accuracy against the scale of the budget, with 95% Wilson bands.

    :param sweeps: One `sweep`, several by name, or the records of a `MinimalAttack`.
    """
    line: dict[str, Any] = {"marker": "o", "markersize": 3}
    band: dict[str, Any] = {"alpha": 0.1, "linewidth": 0}
    if isinstance(sweeps, pd.DataFrame) and "attack" in sweeps:
        sweeps, line, band["step"] = _curves_of(sweeps), {"drawstyle": "steps-post"}, "post"
    tables = {"": sweeps} if isinstance(sweeps, pd.DataFrame) else sweeps
    ax = ax or plt.figure(figsize=(5.5, 3.4), layout="constrained").add_subplot()
    lines = []
    for table, colour, style in zip(tables.values(), _colours(len(tables)), itertools.cycle(LINE_STYLES)):
        ax.fill_between(table["scale"], 100 * table["low"], 100 * table["high"], color=colour, **band)
        lines += ax.plot(table["scale"], 100 * table["robust_accuracy"], style, color=colour, **line)
    ax.set(xlabel="Scale of the budget", ylim=(-2, 102), ylabel="Accuracy (%)")
    if not isinstance(sweeps, pd.DataFrame):
        ax.legend(lines, [wrapped(name, LABEL_SIZE, 2 * LABEL_WIDTH) for name in tables], fontsize="small")
    sns.despine(ax=ax)
    return cast(Figure, ax.figure)


def _curves_of(records: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """For each run that has least scales, a table like that of `sweep`, with a row wherever the accuracy falls."""
    curves = {}
    for name, own in labelled_runs(outcomes(records)).items():
        if "scale" in own and own["scale"].notna().all():
            needed = np.sort(own.loc[own["correct"] & ~own["robust"], "scale"])
            scales = np.unique([0, *needed, 1])
            right = own["correct"].sum() - np.searchsorted(needed, scales, side="right")
            low, high = wilson_interval(right, len(own))
            curves[name] = pd.DataFrame(
                {"scale": scales, "robust_accuracy": right / len(own), "low": low, "high": high}
            )
    if not curves:
        raise ValueError("No attack in these records looked for the least scale. Evaluate a MinimalAttack, or `sweep`.")
    return curves


def distortion(records: pd.DataFrame, metric: str = "ssim", *, ax: Axes | None = None) -> Figure:
    """A box plot of each attack's distortion over the ``n`` images that it broke; whiskers span 5 to 95%."""
    results, column = _measured(records, metric)
    attacks = labelled_runs(results)
    samples = [own.loc[own["broken"], column].dropna().to_numpy(float) for own in attacks.values()]
    labels = [
        wrapped(f"{name} (n = {len(s)})", LABEL_SIZE, LABEL_WIDTH) for name, s in zip(attacks, samples, strict=True)
    ]
    row_height = max(0.4, *(text_height(label, LABEL_SIZE) + 0.1 for label in labels))
    ax = ax or plt.figure(figsize=(5.5, 0.9 + row_height * len(samples)), layout="constrained").add_subplot()
    drawn = ax.boxplot(
        samples,
        tick_labels=labels,
        orientation="horizontal",
        whis=(5, 95),
        widths=0.7,
        patch_artist=True,
        medianprops={"color": "black"},
        flierprops={"markersize": 2},
    )
    for box, colour in zip(drawn["boxes"], _colours(len(samples)), strict=True):
        box.set_facecolor(colour)
    ax.set(xlim=_thresholds(samples, column), ylim=(len(samples) + 0.5, 0.5))
    _metric_axis(ax, column, samples)
    return cast(Figure, ax.figure)


def _measured(records: pd.DataFrame, metric: str) -> tuple[pd.DataFrame, str]:
    results = outcomes(records)
    return results, metrics_in(results, metric)[0]


def _without_outliers(values: np.ndarray, column: str) -> np.ndarray:
    values = values[np.isfinite(values) & (values > 0)]
    if not len(values):
        return values
    # 20 dB are a factor of 10 in the size of a change.
    decades = values / 20 if metric_of(column).larger_is_quieter else np.log10(values)
    # Quartiles that lean inwards, so that in a small sample the outlier is not one of them.
    lower, upper = sorted([np.quantile(decades, 0.25, method="higher"), np.quantile(decades, 0.75, method="lower")])
    room = max(FENCE_RANGES * (upper - lower), FENCE_DECADES)
    return values[(decades >= lower - room) & (decades <= upper + room)]


def _thresholds(samples: list[np.ndarray], column: str) -> np.ndarray:
    """The ends of an axis that shows, with some room, every value but each attack's outliers."""
    values = np.concatenate([_without_outliers(sample, column) for sample in samples])
    if metric_of(column).larger_is_quieter:
        return np.array([values.min() - 2, values.max() + 2] if len(values) else [0, 60])
    return np.array([values.min() / 1.5, values.max() * 1.5] if len(values) else [1e-3, 1])


def _metric_axis(ax: Axes, column: str, samples: list[np.ndarray], prefix: str = "") -> None:
    """Its label counts the values that are off the axis, also after the caller has moved the limits."""
    measure, values = metric_of(column), np.concatenate(samples)
    label = prefix + plain(measure.label)

    def count_hidden(ax: Axes) -> None:
        low, high = sorted(ax.get_xlim())
        if ax.get_xlabel().startswith(label):
            hidden = ((values < low) | (values > high)).sum()
            ax.set_xlabel(label + (f" ({hidden} beyond the axis)" if hidden else ""))

    ax.set(xlabel=label, xscale="linear" if measure.larger_is_quieter else "log")
    ax.callbacks.connect("xlim_changed", count_hidden)
    count_hidden(ax)
    ax.grid(axis="x", alpha=0.3)
    ax.set_axisbelow(True)
    sns.despine(ax=ax)


def _colours(count: int) -> list[tuple[float, float, float]]:
    return list(sns.color_palette("colorblind", count))
