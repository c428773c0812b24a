"""Charts of the records of an evaluation."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from art_ext.evaluation.records import labelled_runs, loosely_bounded, metrics_in, outcomes
from art_ext.evaluation.statistics.intervals import wilson_interval
from art_ext.metrics.table import metric_of
from art_ext.plots.figures import COLUMN_WIDTH, FONT_SIZE, panels
from art_ext.plots.text import plain, text_height, wrapped

LINE_STYLES = ("-", "--", "-.", ":")
LABEL_WIDTH = 1.4
FENCE_RANGES, FENCE_DECADES = 3, 1
"""A value that is this many interquartile ranges, and powers of ten, beyond the quartiles is an outlier."""


class Curve(NamedTuple):
    """An accuracy and its interval, as shares."""

    x: Any
    accuracy: Any
    low: Any
    high: Any


def accuracy_curve(
    records: pd.DataFrame, metric: str = "ssim", *, loose: bool = False, ax: Axes | None = None
) -> Figure:
    """Accuracy when only adversarial images within a given distortion count, with 95% Wilson bands.

    Each curve falls from the clean to the robust accuracy, outliers aside.

    :param loose: Also take a model on which no attack minimised a metric, and mark its curves as upper bounds.
    """
    results, column = _measured(records, metric)
    bounded = loosely_bounded(results, [column], loose)
    fooled = results[results["correct"] & ~results["robust"]]
    samples = [own[column].to_numpy(float) for own in labelled_runs(fooled).values()] or [np.empty(0)]
    thresholds = _thresholds(samples, column)
    # PSNR falls as distortion grows.
    sign = -1 if metric_of(column).larger_is_quieter else 1
    curves = {
        model: {
            name + " (upper bound)" * (own["model"].iloc[0] in bounded): _falling(own, own[column], thresholds, sign)
            for name, own in runs.items()
        }
        for model, runs in _by_model(results, ax).items()
    }
    axes = _draw_curves(curves, ax, steps=True)
    for each in axes:
        _metric_axis(each, column, samples, "Least allowed " if sign < 0 else "Allowed ")
        each.set_xlim(*thresholds[::sign])
    return _finished(axes)


def budget_curve(sweeps: pd.DataFrame | Mapping[str, pd.DataFrame], *, ax: Axes | None = None) -> Figure:
    """Robust accuracy against the scale of the budget, with 95% Wilson bands.

    :param sweeps: One `sweep`, several by name, or the records of a `MinimalAttack`.
    """
    if isinstance(sweeps, pd.DataFrame) and "attack" in sweeps:
        results = outcomes(sweeps)
        if "scale" not in results or results["scale"].isna().all():
            raise ValueError("No attack here looked for the least scale. Evaluate a MinimalAttack, or use `sweep`.")
        curves = {
            model: {name: _falling(own, own["scale"], np.array([0, 1]), 1) for name, own in runs.items()}
            for model, runs in _by_model(results[results["scale"].notna()], ax).items()
        }
        axes = _draw_curves(curves, ax, steps=True)
    else:
        tables = {"": sweeps} if isinstance(sweeps, pd.DataFrame) else sweeps
        swept = {name: Curve(t["scale"], t["robust_accuracy"], t["low"], t["high"]) for name, t in tables.items()}
        axes = _draw_curves({"": swept}, ax, steps=False)
    for each in axes:
        each.set_xlabel("Scale of the budget")
        sns.despine(ax=each)
    return _finished(axes)


def distortion(records: pd.DataFrame, metric: str = "ssim", *, ax: Axes | None = None) -> Figure:
    """A box plot of each attack's distortion over the ``n`` images that it broke; whiskers span 5 to 95%."""
    results, column = _measured(records, metric)
    models = {
        model: {name: own.loc[own["broken"], column].dropna().to_numpy(float) for name, own in runs.items()}
        for model, runs in _by_model(results, ax).items()
    }
    labels = {model: [_with_count(name, len(s)) for name, s in runs.items()] for model, runs in models.items()}
    row_height = max(0.22, *(text_height(label, FONT_SIZE - 1) + 0.06 for own in labels.values() for label in own))
    axes = [ax] if ax else panels(list(models), 0.3 + row_height * max(map(len, models.values())), 0.3, stacked=True)
    colours, samples = _colours(models), [sample for runs in models.values() for sample in runs.values()]
    for each, (model, runs) in zip(axes, models.items(), strict=True):
        drawn = each.boxplot(
            list(runs.values()),
            tick_labels=labels[model],
            orientation="horizontal",
            whis=(5, 95),
            widths=0.7,
            patch_artist=True,
            medianprops={"color": "black"},
            flierprops={"markersize": 2},
        )
        for box, name in zip(drawn["boxes"], runs, strict=True):
            box.set_facecolor(colours[name])
        each.set(xlim=_thresholds(samples, column), ylim=(len(runs) + 0.5, 0.5))
        _metric_axis(each, column, samples)
    return _finished(axes)


def _with_count(name: str, count: int) -> str:
    label = wrapped(f"{name} (n = {count})", FONT_SIZE - 1, LABEL_WIDTH)
    return f"{wrapped(name, FONT_SIZE - 1, LABEL_WIDTH)}\n(n = {count})" if "\n" in label else label


def _by_model(results: pd.DataFrame, ax: Axes | None) -> dict[str, dict[str, pd.DataFrame]]:
    """The runs of each panel. On the caller's own axes, all share one."""
    if ax is not None:
        return {"": labelled_runs(results)}
    return {str(model): labelled_runs(own) for model, own in results.groupby("model", sort=False)}


def _falling(results: pd.DataFrame, needed: pd.Series, ends: np.ndarray, sign: int) -> Curve:
    """Accuracy between two `ends`, where each image's attack counts from what it `needed` on."""
    drops = (results["clean_share"] - results["robust_share"]).set_axis(sign * needed)
    drops = drops[(drops != 0) & drops.index.notna()].sort_index()
    steps = np.unique(np.clip([*drops.index, *sign * ends], *np.sort(sign * ends)))
    lost = np.append(0, drops.cumsum())[np.searchsorted(drops.index, steps, side="right")]
    right = (results["clean_share"].sum() - lost).clip(0, len(results))
    return Curve(sign * steps, right / len(results), *wilson_interval(right, len(results)))


def _draw_curves(models: Mapping[str, Mapping[str, Curve]], ax: Axes | None, steps: bool) -> list[Axes]:
    colours, lines = _colours(models), {}
    labels = {name: wrapped(name, FONT_SIZE - 1, COLUMN_WIDTH - 0.7) for name in colours if name}
    below = 0.5 + sum(text_height(label, FONT_SIZE - 1) + 0.04 for label in labels.values())
    axes = [ax] if ax else panels(list(models), 1.9 if len(models) == 1 else 1.25, below)
    line: dict[str, Any] = {"drawstyle": "steps-post"} if steps else {"marker": "o", "markersize": 3}
    for each, curves in zip(axes, models.values(), strict=True):
        # Overlapping bands add up, so many must each be fainter.
        band: dict[str, Any] = {"step": "post" if steps else None, "alpha": min(0.12, 0.3 / len(curves)), "lw": 0}
        for name, (x, accuracy, low, high) in curves.items():
            style = LINE_STYLES[list(colours).index(name) % len(LINE_STYLES)]
            each.fill_between(x, 100 * low, 100 * high, color=colours[name], **band)
            (lines[name],) = each.plot(x, 100 * accuracy, style, color=colours[name], label=labels.get(name), **line)
        each.set(ylim=(-2, 102), ylabel="Accuracy (%)")
    # Naming the lines keeps those whose name starts with an underscore.
    named = [lines[name] for name in labels], list(labels.values())
    if labels and ax:
        ax.legend(*named, fontsize="small", framealpha=0.7)
    elif labels:
        axes[0].figure.legend(*named, fontsize=FONT_SIZE - 1, loc="outside lower center", frameon=False)
    return axes


def _finished(axes: list[Axes]) -> Figure:
    """Panels leave their shared labels to the outer ones."""
    for each in axes if len(axes) > 1 else ():
        spec, columns = each.get_subplotspec(), each.get_gridspec().ncols  # type: ignore[union-attr]
        if axes.index(each) + columns < len(axes):
            each.set_xlabel("")
            each.tick_params(which="both", labelbottom=False)
        if spec is not None and not spec.is_first_col():
            each.set_ylabel("")
            each.tick_params(labelleft=False)
    return cast(Figure, axes[0].figure)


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


def _colours(models: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """One for each attack, in every panel."""
    names = list(dict.fromkeys(name for runs in models.values() for name in runs))
    return dict(zip(names, sns.color_palette("colorblind", len(names)), strict=True))
