"""Accuracy and distortion per model and attack, with error bars."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from art_ext.evaluation.records import (
    WORST_CASE,
    limits_of,
    loosely_bounded,
    metrics_in,
    outcomes,
    runs_of,
    transfers_in,
)
from art_ext.evaluation.statistics.comparison import paired
from art_ext.evaluation.statistics.intervals import mean_interval, median_interval, wilson_interval
from art_ext.evaluation.tables.escaping import escape_csv, escape_latex, escape_markdown, one_line
from art_ext.evaluation.tables.layout import Layout, booktabs, render
from art_ext.metrics.table import shown_name
from art_ext.storage import StrPath, printable, replacing

STATISTICS: dict[str, Any] = {"median": (np.median, median_interval), "mean": (np.mean, mean_interval)}
Destination = StrPath | None


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """A printable table with a row per model and attack. Each export returns its text, and saves it if given a path.

    ``table`` has the numbers, by attack or, with several models, by (model, attack): ``images``,
    ``clean_accuracy``, ``robust_accuracy``, ``count`` (the images behind the distortion figures),
    ``<metric>_median`` and ``<metric>_mean``, where ``one_minus_ssim`` stands for SSIM. Each estimate has its
    95% interval in ``<column>_low`` and ``<column>_high``. With any transfer attack, ``transfer`` marks its rows.
    With ``loose``, so does ``upper_bound``.
    """

    table: pd.DataFrame
    metrics: tuple[str, ...]
    common: bool
    at: Mapping[str, float]
    _results: pd.DataFrame = field(repr=False)

    def to_csv(self, path: Destination = None) -> str:
        """``table`` in full precision."""
        limits = {f"at_{shown_name(column)}": limit for column, limit in self.at.items()}
        table = self.table.assign(**limits).rename(index=escape_csv, columns=escape_csv)
        return _saved(table.to_csv(lineterminator="\r\n"), path)

    def to_markdown(self, path: Destination = None) -> str:
        """A pipe table."""
        return _saved(render(self._layout.in_full(), "pipe", escape_markdown) + "\n", path)

    def to_latex(
        self,
        path: Destination = None,
        *,
        columns: str | Sequence[str] | None = None,
        grid: bool = False,
        bold: bool = True,
        intervals: bool = True,
        compare: tuple[str, str] | None = None,
    ) -> str:
        """A ``tabular`` that needs the booktabs package. With no options it is the whole printed table.

        :param columns: Columns of ``table``, where a metric's name means its median.
        :param grid: A row per model and a column per attack, by default of ``robust_accuracy``.
        :param bold: With ``columns``, mark each model's strongest and least visible attack. In a ``grid``, mark the
            model that holds up best under each attack.
        :param intervals: With ``columns`` or ``grid``, show the 95% intervals.
        :param compare: Two models, for a ``grid`` that ends with their paired difference and its p-value.
        """
        layout = self._layout
        if "label" in self.table.index.names:
            bold = False  # Classes do not compete.
            if compare:
                raise ValueError("`compare` is over all images. Leave out `by`, or select one class's records.")
        if grid or compare:
            test = None if compare is None else (*compare, paired(self._results, *compare, list(self.metrics)))
            cells = layout.grid(layout.choose(columns or "robust_accuracy"), bold, intervals, test)
        else:
            cells = layout.in_full() if columns is None else layout.listed(layout.choose(columns), bold, intervals)
        return _saved(booktabs(render(cells, "latex_raw", escape_latex)), path)

    def __repr__(self) -> str:
        return render(self._layout.in_full(), "simple", lambda text: printable(one_line(text)))

    def _repr_html_(self) -> str:
        return render(self._layout.in_full(), "html", one_line)

    @property
    def _layout(self) -> Layout:
        table = self.table
        if "model" not in table.index.names:
            table = pd.concat({self._results["model"].iloc[0]: table})
        if "label" in table.index.names:
            rows = [(model, f"{attack}, class {label}") for model, attack, label in table.index]
            table = table.set_axis(pd.MultiIndex.from_tuples(rows))
        return Layout(table, self.metrics, self.common, self.at)


def summarise(
    records: pd.DataFrame,
    *,
    metrics: str | Iterable[str] | None = None,
    common: bool = False,
    at: Mapping[str, float] | None = None,
    loose: bool = False,
    by: str | None = None,
) -> Summary:
    """Clean and robust accuracy, and the distortion of successful attacks on images that were right.

    With several attacks, each model's last row gives the worst case: an image is robust if it resists them
    all, and its distortion is that of the least visible success.

    :param metrics: Those to show; by default all that the records hold.
    :param common: Take distortion over the images that every attack on a model breaks, so that rows are comparable.
    :param at: Count only the successes within these distortions, as in ``{"ssim": 0.01}`` for 1 - SSIM. For
        PSNR the number is the least allowed. Each model needs an attack that minimised or budgeted a metric.
    :param loose: Let ``at`` take the other models too, and mark their accuracy as an upper bound.
    :param by: ``"label"`` gives a row for each class, which is then the last level of the index.
    """
    results = outcomes(records, at)
    columns = metrics_in(records, metrics)
    bounded = loosely_bounded(results, limits_of(records, at), loose)
    by_all = _broken_by_all(results) if common else {}
    if by not in (None, "label"):
        raise ValueError(f'`by` must be "label" or None, got {by!r}.')
    rows = {
        (model, attack, *key): _summary_row(own, own["image"].isin(by_all[model]) if common else own["broken"], columns)
        for model, attack, whole in runs_of(results, columns)
        for key, own in (whole.groupby([by]) if by else [((), whole)])
    }
    table = pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows, names=["model", "attack", *filter(None, [by])]))
    runs = [names[:2] for names in rows]
    if transfers := transfers_in(results):
        # A worst case is only as direct as the attacks in it.
        direct = {model for model, attack in set(runs) - transfers if attack != WORST_CASE}
        table["transfer"] = [names in transfers or names[0] not in direct for names in runs]
    if bounded:
        table["upper_bound"] = [model in bounded for model, _ in runs]
    table = table.droplevel(0) if len({model for model, _ in runs}) == 1 else table
    return Summary(table, tuple(columns), common, limits_of(records, at), results)


def _broken_by_all(results: pd.DataFrame) -> dict[str, pd.Index]:
    """By model, the images that all its attacks broke."""
    images = {}
    for model, own in results[["model", "attack", "image", "broken"]].groupby("model"):
        breaks = own.groupby("image")["broken"].sum()
        images[str(model)] = breaks.index[breaks == own["attack"].nunique()]
    return images


def _summary_row(results: pd.DataFrame, measured: pd.Series, columns: list[str]) -> dict[str, float]:
    row: dict[str, float] = {"images": len(results)}

    def add(name: str, value: float, interval: tuple[float, float]) -> None:
        row.update({name: value, f"{name}_low": interval[0], f"{name}_high": interval[1]})

    # Shares vary no more than flags with their mean would, so Wilson's interval holds for a random model too.
    for name, shares in (("clean_accuracy", results["clean_share"]), ("robust_accuracy", results["robust_share"])):
        add(name, shares.mean(), wilson_interval(shares.sum(), len(shares)))
    row["count"] = int(measured.sum())
    for column in columns:
        values = results.loc[measured, column].to_numpy(float)
        for kind, (statistic, interval) in STATISTICS.items():
            value = statistic(values) if len(values) else np.nan
            low, high = interval(values)
            # No distance is negative.
            add(f"{shown_name(column)}_{kind}", value, (0 if low < 0 and values.min() >= 0 else low, high))
    return row


def _saved(text: str, path: Destination) -> str:
    if path is not None:
        with replacing(path) as file, get_handle(file, "w", encoding="utf-8", compression="infer") as handles:
            handles.handle.write(text)
    return text
