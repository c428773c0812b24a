"""A summary's numbers as cells of text: in full, with chosen columns, or as models by attacks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from tabulate import tabulate

from art_ext.evaluation.records import WORST_CASE
from art_ext.metrics.table import metric_of, shown_name

ACCURACIES = ("clean_accuracy", "robust_accuracy")
TEXT_COLUMNS = ("Model", "Attack", "Metric")
NOTHING = "–"


class Cell(NamedTuple):
    """``note`` follows ``text``, or in a narrow table stands below it."""

    text: str
    note: str = ""
    bold: bool = False


class Cells(NamedTuple):
    """:param rule: The row above which a rule runs, if any."""

    header: list[Cell]
    rows: list[list[Cell]]
    narrow: bool = False
    rule: int | None = None


class Column(NamedTuple):
    """:param robust_sign: 1 if more favours the model, -1 if less does, and 0 if neither."""

    title: Cell
    robust_sign: int = 0


@dataclass(frozen=True)
class Layout:
    """:param table: A summary's numbers by (model, attack)."""

    table: pd.DataFrame
    metrics: tuple[str, ...]
    common: bool
    at: Mapping[str, float]

    @property
    def columns(self) -> dict[str, Column]:
        limits = ", ".join(
            f"{metric_of(c).label} {'≥' if metric_of(c).larger_is_quieter else '≤'} {limit:g}"
            for c, limit in self.at.items()
        )
        columns = {
            "images": Column(Cell("Images")),
            "clean_accuracy": Column(Cell("Clean %"), 1),
            "robust_accuracy": Column(
                Cell("Robust %", limits and f"at {limits}" + ", upper bound" * ("upper_bound" in self.table)), 1
            ),
            "count": Column(Cell("Broken by all" if self.common else "Broken")),
        }
        for column, metric in ((column, metric_of(column)) for column in self.metrics):
            for kind in ("median", "mean"):
                sign = -1 if metric.larger_is_quieter else 1
                columns[f"{shown_name(column)}_{kind}"] = Column(Cell(metric.label, kind), sign)
        return columns

    def choose(self, names: str | Sequence[str]) -> list[str]:
        medians = {column: f"{shown_name(column)}_median" for column in self.metrics}
        medians |= {"lpips": medians["lpips_vgg"]} if "lpips_vgg" in medians else {}
        chosen = [medians.get(name, name) for name in ([names] if isinstance(names, str) else names)]
        if unknown := [name for name in chosen if name not in self.columns]:
            raise ValueError(f"The summary has no column {unknown[0]!r}. Choose from {[*self.columns, *medians]}.")
        return chosen

    def in_full(self) -> Cells:
        leading = list(self.columns)[:4]
        header = [*self._name_titles(), *(self.columns[column].title for column in leading)]
        header += map(Cell, ["Metric", "Median", "Mean"] if self.metrics else [])
        rows = []
        for names, (_, row) in zip(self._names(), self.table.iterrows(), strict=True):
            lead = [*names, *(_figure(row, column) for column in leading)]
            for metric in self.metrics:
                figures = [_figure(row, f"{shown_name(metric)}_{kind}") for kind in ("median", "mean")]
                rows.append([*lead, Cell(metric_of(metric).label), *figures])
                lead = [Cell("")] * len(lead)
            if not self.metrics:
                rows.append(lead)
        return Cells(header, rows)

    def listed(self, columns: list[str], bold: bool, intervals: bool) -> Cells:
        models, attacks = (self.table.index.get_level_values(level) for level in (0, 1))
        rows = self._names()
        for column in columns:
            # Attacks compete for the lowest robustness, and models for the clean accuracy.
            sign = self.columns[column].robust_sign * (1 if column == "clean_accuracy" else -1)
            groups = np.zeros(len(models)) if column == "clean_accuracy" else models
            scores = (sign * self.table[column]).where(attacks != WORST_CASE)
            for row, cell in zip(rows, self._cells(column, scores, groups, bold, intervals), strict=True):
                row.append(cell)
        return Cells([*self._name_titles(), *(self.columns[column].title for column in columns)], rows, narrow=True)

    def grid(
        self, columns: list[str], bold: bool, intervals: bool, test: tuple[str, str, pd.DataFrame] | None
    ) -> Cells:
        """:param test: Two models' names and their paired comparison."""
        models, attacks = (self.table.index.get_level_values(level) for level in (0, 1))
        if test and test[2].index.names[0] != "attack":
            raise ValueError(f"`compare` must name two of the models {[*models.unique()]} here.")
        # The worst case of a model that met fewer attacks cannot stand beside the others'.
        comparable = (attacks != WORST_CASE) | (models.map(models.value_counts()) == attacks.nunique())
        header, body, below = [Cell("Model")], [[Cell(model) for model in models.unique()]], []
        for column in columns:
            scores = (self.columns[column].robust_sign * self.table[column]).where(comparable)
            cells = dict(zip(self.table.index, self._cells(column, scores, attacks, bold, intervals), strict=True))
            cells |= dict.fromkeys(self.table.index[~comparable], Cell(NOTHING))
            for names in (
                self.table.index[self._transfers & comparable] if column not in ("images", "clean_accuracy") else ()
            ):
                cells[names] = cells[names]._replace(note=f"{cells[names].note} transfer".strip())
            title = self.columns[column].title
            shown = sorted(attacks.unique(), key=lambda attack: attack == WORST_CASE)
            # Clean accuracy is the same under every attack that met the same images.
            once = column in ("images", "clean_accuracy") and (self.table[column].groupby(models).nunique() == 1).all()
            for attack in shown[:1] if once else shown:
                plain = column == "robust_accuracy" and not self.at and set(columns) <= {"images", *ACCURACIES}
                header.append(title if once else Cell(attack, "" if plain else " ".join(title[:2]).strip()))
                own = {m: cell for (m, name), cell in cells.items() if (name != WORST_CASE if once else name == attack)}
                body.append([own.get(model, Cell(NOTHING)) for model in models.unique()])
                below.append(self._tested(test, attack, column, intervals) if test else [])
        rows = [list(row) for row in zip(*body, strict=True)]
        if not test:
            return Cells(header, rows, narrow=True)
        tests = zip([Cell(test[0], f"− {test[1]}"), Cell("p")], *below, strict=True)
        return Cells(header, rows + [list(row) for row in tests], narrow=True, rule=len(rows))

    def _tested(self, test: tuple[str, str, pd.DataFrame], attack: str, column: str, intervals: bool) -> list[Cell]:
        a, b, comparison = test
        # A paired worst case is over the shared attacks, so it fits the rows above only if all are shared.
        unshared = attack == WORST_CASE and set(self.table.loc[a].index) != set(self.table.loc[b].index)
        if unshared or (attack, column) not in comparison.index:
            return [Cell(NOTHING)] * 2
        row = comparison.loc[attack, column]
        figures = pd.Series(row[["difference", "low", "high"]].to_numpy(), [column, f"{column}_low", f"{column}_high"])
        p = NOTHING if np.isnan(row["p"]) else "< 0.001" if row["p"] < 0.001 else f"{row['p']:.3f}"
        return [_figure(figures, column, intervals), Cell(p)]

    def _cells(self, column: str, scores: pd.Series, groups: object, bold: bool, intervals: bool) -> list[Cell]:
        """The column's figures, with the highest score of each group in bold unless it has no rival."""
        by_group = scores.groupby(np.asarray(groups))
        best = (scores == by_group.transform("max")) & (scores > by_group.transform("min"))
        return [
            _figure(row, column, intervals)._replace(bold=bold and is_best)
            for (_, row), is_best in zip(self.table.iterrows(), best, strict=True)
        ]

    @property
    def _transfers(self) -> np.ndarray:
        return self.table["transfer"].to_numpy() if "transfer" in self.table else np.zeros(len(self.table), bool)

    def _name_titles(self) -> list[Cell]:
        return [Cell("Model"), Cell("Attack")][self.table.index.get_level_values(0).nunique() == 1 :]

    def _names(self) -> list[list[Cell]]:
        return [
            [Cell(model), Cell(attack, "(transfer)" if transfer else "")][-len(self._name_titles()) :]
            for (model, attack), transfer in zip(self.table.index, self._transfers, strict=True)
        ]


def _figure(row: pd.Series, column: str, interval: bool = True) -> Cell:
    if column in ("images", "count"):
        return Cell(f"{row[column]:.0f}")
    scale, form = (100, ".1f") if column in ACCURACIES else (1, "#.3g")
    value, low, high = (format(scale * row[column + end], form).rstrip(".") for end in ("", "_low", "_high"))
    if value == "nan":
        return Cell(NOTHING)
    if column == "robust_accuracy" and row.get("upper_bound", False):
        value = f"≤ {value}"
    return Cell(value, f"[{low}, {high}]" if interval and low != "nan" else "")


def render(cells: Cells, style: str, escape: Callable[[str], str]) -> str:
    """:param style: One of tabulate's formats. Narrow cells are for LaTeX only."""
    alignment = ["left" if title.text in TEXT_COLUMNS else "right" for title in cells.header]

    def text(cell: Cell, side: str) -> str:
        if not cells.narrow:
            # An interval's brackets need no escaping, and any other note is a metric's name.
            return f"{escape(cell.text)} {cell.note if cell.note.startswith('[') else escape(cell.note)}".rstrip()
        main = rf"\textbf{{{escape(cell.text)}}}" if cell.bold else escape(cell.text)
        note = rf"\scriptsize {escape(cell.note)}"
        return rf"\begin{{tabular}}[t]{{@{{}}{side[0]}@{{}}}}{main}\\[-3pt]{note}\end{{tabular}}" if cell.note else main

    header, *rows = ([text(*pair) for pair in zip(row, alignment, strict=True)] for row in (cells.header, *cells.rows))
    if cells.rule is not None:
        rows[cells.rule][0] = rf"\midrule {rows[cells.rule][0]}"
    return str(tabulate(rows, header, style, disable_numparse=True, colalign=alignment))


def booktabs(latex: str) -> str:
    rules = iter([r"\toprule", r"\midrule", r"\bottomrule"])
    return "".join((next(rules) if line == r"\hline" else line) + "\n" for line in latex.splitlines())
