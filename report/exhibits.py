"""Figures and tables, and the files that let a paper or the book include them."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from art_ext.evaluation.tables.escaping import escape_csv, escape_latex, escape_markdown
from report.flips import Photograph
from report.style import COLUMN_WIDTH, PAGE_WIDTH, PREVIEW_DPI


@dataclass(frozen=True, eq=False)
class FigureExhibit:
    """``name`` is the stem of its files, its LaTeX label and its anchor. ``caption`` and ``alt`` are plain text.

    :param alt: What the picture shows, for a reader who cannot see it.
    :param flips: Photographs that the book shows pixel for pixel instead. The figure's PNG is then only a preview.
    """

    name: str
    caption: str
    figure: Figure
    data: pd.DataFrame | None = None
    _: KW_ONLY
    alt: str
    flips: Sequence[Photograph] = ()

    @property
    def files(self) -> list[str]:
        return [
            f"{self.name}.{kind}" for kind in ("pdf", "png", "tex", "csv") if kind != "csv" or self.data is not None
        ]

    @property
    def is_wide(self) -> bool:
        return self.figure.get_figwidth() > (COLUMN_WIDTH + PAGE_WIDTH) / 2

    def save(self, folder: Path) -> None:
        _freeze_layout(self.figure)
        self.figure.savefig(
            folder / f"{self.name}.pdf", metadata={"CreationDate": None, "Creator": None, "Producer": None}
        )
        dpi = PREVIEW_DPI if self.flips else None
        self.figure.savefig(folder / f"{self.name}.png", dpi=dpi, metadata={"Software": None})
        body = [rf"\includegraphics[width=\linewidth]{{figures/{self.name}.pdf}}", *_caption(self, "fig")]
        _write_float(folder / f"{self.name}.tex", "figure*" if self.is_wide else "figure", body)
        if self.data is not None:
            _write_csv(folder / f"{self.name}.csv", self.data)


@dataclass(frozen=True, eq=False)
class TableExhibit:
    """``cells`` is the text to show, whose first ``labels`` columns name the row. ``data`` has the numbers."""

    name: str
    caption: str
    cells: pd.DataFrame
    data: pd.DataFrame
    labels: int = 1

    @property
    def files(self) -> list[str]:
        return [f"{self.name}.tex", f"{self.name}.csv"]

    def save(self, folder: Path) -> None:
        def line(cells: Any) -> str:
            return " & ".join(escape_latex(cell) for cell in cells) + r" \\"

        rows = _without_repeats(self.cells)
        grouped = any(not row[0] for row in rows)
        lines = [r"\addlinespace " * bool(grouped and index and row[0]) + line(row) for index, row in enumerate(rows)]
        alignment = "l" * self.labels + "r" * (self.cells.shape[1] - self.labels)
        body = [
            *_caption(self, "tab"),
            r"\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\begin{{tabular}}{{{alignment}}}",
            *(r"\toprule", line(self.cells.columns), r"\midrule", *lines, r"\bottomrule"),
            r"\end{tabular}",
        ]
        _write_float(folder / f"{self.name}.tex", "table*", body)
        _write_csv(folder / f"{self.name}.csv", self.data)


Exhibit = FigureExhibit | TableExhibit


@dataclass(frozen=True, eq=False)
class Section:
    """What a chapter shows, and the values that its prose may quote."""

    exhibits: list[Exhibit] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)


def markdown_table(cells: pd.DataFrame, labels: int = 1) -> str:
    """The ``labels`` columns become one, which stays in view while a narrow screen scrolls the others."""

    def line(row: Any, emphasis: str = "") -> str:
        first, *rest = (escape_markdown(str(cell)) for cell in row)
        names = filter(None, [f"{emphasis}{first}{emphasis}", *rest[: labels - 1]])
        return f"| {' | '.join([' · '.join(names), *rest[labels - 1 :]])} |"

    rule = "| :-- |" + " --: |" * (cells.shape[1] - labels)
    return "\n".join([line(cells.columns), rule, *(line(row, "**" * (labels > 1)) for row in cells.to_numpy())])


def _without_repeats(cells: pd.DataFrame) -> list[list[str]]:
    """The rows, with the first column left blank where it repeats the row above."""
    first = cells.iloc[:, 0]
    names = first.mask(first == first.shift(), "")
    return [[name, *rest] for name, rest in zip(names, cells.iloc[:, 1:].astype(str).to_numpy(), strict=True)]


def _freeze_layout(figure: Figure) -> None:
    """The layout solver's last digits vary between runs, and would show in the PDF's bytes."""
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    for axes in figure.axes:
        axes.set_position(tuple(np.round(axes.get_position(original=True).bounds, 5)))


def _caption(exhibit: Exhibit, kind: str) -> list[str]:
    return [rf"\caption{{{escape_latex(exhibit.caption)}}}", rf"\label{{{kind}:{exhibit.name}}}"]


def _write_float(path: Path, environment: str, body: list[str]) -> None:
    lines = [rf"\begin{{{environment}}}[tp]", *(f"  {line}" for line in (r"\centering", *body))]
    path.write_text("\n".join([*lines, rf"\end{{{environment}}}", ""]), encoding="utf-8", newline="\n")


def _write_csv(path: Path, data: pd.DataFrame) -> None:
    guarded = data.map(lambda value: escape_csv(value) if isinstance(value, str) else value)
    guarded.to_csv(path, index=False, float_format="%.6g", lineterminator="\n")
