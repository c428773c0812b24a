"""Charts of the records of an evaluation."""

import itertools
from typing import cast

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from art_ext.evaluation.intervals import wilson_interval
from art_ext.evaluation.records import outcomes
from art_ext.metrics.table import METRICS, metric_columns
from art_ext.plots.text import plain

LINE_STYLES = ("-", "--", "-.", ":")


def accuracy_curve(records: pd.DataFrame, metric: str = "ssim", *, ax: Axes | None = None) -> Figure:
    """Accuracy when only adversarial images within a given distortion count, with 95% Wilson bands.

    Each curve falls from the clean to the robust accuracy. It is an upper bound, and a loose one for an
    attack that does not minimise ``metric``.
    """
    results, column = _measured(records, metric)
    ax = ax or plt.figure(figsize=(5.5, 3.4), layout="constrained").add_subplot()
    results["fooled"] = results["correct"] & ~results["robust"]
    thresholds = _thresholds(results.loc[results["fooled"], column].to_numpy(float), column)
    # PSNR falls as distortion grows.
    sign = -1 if METRICS[column].larger_is_quieter else 1
    attacks = results.groupby("attack", sort=False)
    lines = []
    for (name, own), colour, style in zip(attacks, _colours(len(attacks)), itertools.cycle(LINE_STYLES)):
        needed = np.sort(sign * own.loc[own["fooled"], column].to_numpy(float))
        steps = np.unique(np.clip([*needed, *sign * thresholds], *np.sort(sign * thresholds)))
        right = own["correct"].sum() - np.searchsorted(needed, steps, side="right")
        low, high = 100 * np.array(wilson_interval(right, len(own)))
        ax.fill_between(sign * steps, low, high, step="post", color=colour, alpha=0.1, linewidth=0)
        accuracy = 100 * right / len(own)
        lines += ax.step(sign * steps, accuracy, style, where="post", color=colour, label=plain(name))
    _metric_axis(ax, column, "Least allowed " if sign < 0 else "Allowed ")
    ax.set(xlim=thresholds[::sign], ylim=(-2, 102), ylabel="Accuracy (%)")
    # Naming the lines keeps those whose name starts with an underscore.
    ax.legend(lines, [str(line.get_label()) for line in lines], fontsize="small", framealpha=0.7)
    return cast(Figure, ax.figure)


def distortion(records: pd.DataFrame, metric: str = "ssim", *, ax: Axes | None = None) -> Figure:
    """A box plot of each attack's distortion over the ``n`` images that it broke; whiskers span 5 to 95%."""
    results, column = _measured(records, metric)
    attacks = results.groupby("attack", sort=False)
    samples = {name: own.loc[own["broken"], column].to_numpy(float) for name, own in attacks}
    ax = ax or plt.figure(figsize=(5.5, 0.9 + 0.4 * len(samples)), layout="constrained").add_subplot()
    drawn = ax.boxplot(
        list(samples.values()),
        tick_labels=[f"{plain(name)} (n = {len(values)})" for name, values in samples.items()],
        orientation="horizontal",
        whis=(5, 95),
        widths=0.7,
        patch_artist=True,
        medianprops={"color": "black"},
        flierprops={"markersize": 2},
    )
    for box, colour in zip(drawn["boxes"], _colours(len(samples)), strict=True):
        box.set_facecolor(colour)
    ax.set(xlim=_thresholds(np.concatenate(list(samples.values())), column), ylim=(len(samples) + 0.5, 0.5))
    _metric_axis(ax, column)
    return cast(Figure, ax.figure)


def _measured(records: pd.DataFrame, metric: str) -> tuple[pd.DataFrame, str]:
    results = outcomes(records)
    return results, metric_columns(metric, results.columns)[0]


def _thresholds(values: np.ndarray, column: str) -> np.ndarray:
    """The ends of an axis that shows every value with some room."""
    values = values[np.isfinite(values) & (values > 0)]
    if METRICS[column].larger_is_quieter:
        return np.array([values.min() - 2, values.max() + 2] if len(values) else [0, 60])
    return np.array([values.min() / 1.5, values.max() * 1.5] if len(values) else [1e-3, 1])


def _metric_axis(ax: Axes, column: str, prefix: str = "") -> None:
    measure = METRICS[column]
    ax.set(xlabel=prefix + measure.label, xscale="linear" if measure.larger_is_quieter else "log")
    ax.grid(axis="x", alpha=0.3)
    ax.set_axisbelow(True)
    sns.despine(ax=ax)


def _colours(count: int) -> list[tuple[float, float, float]]:
    return list(sns.color_palette("colorblind", count))
