"""Accuracy and distortion per attack, with error bars, and their text forms."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate

from art_ext.evaluation.escaping import escape_csv, escape_latex, escape_markdown
from art_ext.evaluation.intervals import bootstrap_interval, wilson_interval
from art_ext.evaluation.records import outcomes
from art_ext.metrics.table import METRICS, metric_columns

WORST_CASE = "worst case"
HLINE = r"\hline"
STATISTICS: dict[str, Callable[..., float]] = {"median": np.median, "mean": np.mean}
Destination = str | os.PathLike[str] | None


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """A printable table with a row per attack. Each export returns its text, and saves it if given a path.

    ``table`` has the numbers: ``images``, ``clean_accuracy``, ``robust_accuracy``, ``count`` (the images
    behind the distortion figures), ``<metric>_median`` and ``<metric>_mean``, where ``one_minus_ssim``
    stands for SSIM. Each estimate has its 95% interval in ``<column>_low`` and ``<column>_high``.
    """

    table: pd.DataFrame
    metrics: tuple[str, ...]
    common: bool

    def to_csv(self, path: Destination = None) -> str:
        """``table`` in full precision."""
        return _saved(self.table.rename(index=escape_csv).to_csv(lineterminator="\n"), path)

    def to_markdown(self, path: Destination = None) -> str:
        """A pipe table."""
        return _saved(self._render("pipe", escape_markdown) + "\n", path)

    def to_latex(self, path: Destination = None) -> str:
        """A ``tabular`` that needs the booktabs package."""
        rules = iter([r"\toprule", r"\midrule", r"\bottomrule"])
        lines = self._render("latex_raw", escape_latex).splitlines()
        return _saved("".join(f"{next(rules) if line == HLINE else line}\n" for line in lines), path)

    def __repr__(self) -> str:
        return self._render("simple", _one_line)

    def _repr_html_(self) -> str:
        return str(self._render("html", _one_line))

    def _render(self, style: str, escape: Callable[[str], str]) -> str:
        header = ["Attack", "Images", "Clean %", "Robust %", "Broken by all" if self.common else "Broken"]
        header += ["Metric", "Median", "Mean"] if self.metrics else []
        lines = []
        for name, row in self.table.iterrows():
            accuracies = [_estimate(100 * row, f"{kind}_accuracy", ".1f") for kind in ("clean", "robust")]
            lead = [escape(str(name)), f"{row['images']:.0f}", *accuracies, f"{row['count']:.0f}"]
            for metric in self.metrics:
                figures = [_estimate(row, f"{_prefix(metric)}_{kind}", "#.3g") for kind in STATISTICS]
                lines.append([*lead, escape(METRICS[metric].label), *figures])
                lead = [""] * len(lead)
            if not self.metrics:
                lines.append(lead)
        alignment = ["left" if title in ("Attack", "Metric") else "right" for title in header]
        return tabulate(lines, list(map(escape, header)), style, disable_numparse=True, colalign=alignment)


def summarise(records: pd.DataFrame, *, metrics: str | Iterable[str] | None = None, common: bool = False) -> Summary:
    """Clean and robust accuracy, and the distortion of successful attacks on images that were right.

    With several attacks, a last row gives the worst case: an image is robust if it resists them all, and
    its distortion is that of the least visible success.

    :param metrics: Those to show; by default all that the records hold.
    :param common: Take distortion over the images that every attack breaks, so that rows are comparable.
    """
    results = outcomes(records)
    columns = metric_columns(results.columns.intersection(METRICS) if metrics is None else metrics, results)
    attacks = dict(list(results.groupby("attack", sort=False)))
    if WORST_CASE in attacks:
        raise ValueError(f"{WORST_CASE!r} names the summary's last row. Give that attack another name.")
    if len(attacks) > 1:
        attacks[WORST_CASE] = _worst_case(results, columns)
    breaks = results.groupby("image")["broken"].sum()
    broken_by_all = breaks.index[breaks == results["attack"].nunique()]
    rows = {
        name: _summary_row(own, own["image"].isin(broken_by_all) if common else own["broken"], columns)
        for name, own in attacks.items()
    }
    return Summary(pd.DataFrame.from_dict(rows, orient="index").rename_axis("attack"), tuple(columns), common)


def _worst_case(results: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """A row for each image that met every attack."""
    shared = results[results.groupby("image")["attack"].transform("size") == results["attack"].nunique()]
    flags = shared.groupby("image").agg({"correct": "all", "robust": "all", "broken": "any"})
    successes = shared[shared["broken"]].groupby("image")
    quietest = {c: successes[c].agg("max" if METRICS[c].larger_is_quieter else "min") for c in columns}
    return flags.assign(**quietest).reset_index()


def _summary_row(results: pd.DataFrame, measured: pd.Series, columns: list[str]) -> dict[str, float]:
    row: dict[str, float] = {"images": len(results)}

    def add(name: str, value: float, interval: tuple[float, float]) -> None:
        row.update({name: value, f"{name}_low": interval[0], f"{name}_high": interval[1]})

    for name, flags in (("clean_accuracy", results["correct"]), ("robust_accuracy", results["robust"])):
        add(name, flags.mean(), wilson_interval(flags.sum(), len(flags)))
    row["count"] = int(measured.sum())
    for column in columns:
        values = results.loc[measured, column].to_numpy(float)
        for kind, statistic in STATISTICS.items():
            value = statistic(values) if len(values) else np.nan
            add(f"{_prefix(column)}_{kind}", value, bootstrap_interval(values, statistic))
    return row


def _prefix(column: str) -> str:
    return f"one_minus_{column}" if METRICS[column].shown_as_complement else column


def _estimate(row: pd.Series, column: str, form: str) -> str:
    value, low, high = (format(row[column + end], form).rstrip(".") for end in ("", "_low", "_high"))
    if value == "nan":
        return "–"
    return value if low == "nan" else f"{value} [{low}, {high}]"


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _saved(text: str, path: Destination) -> str:
    if path is not None:
        Path(path).write_text(text, encoding="utf-8")
    return text
