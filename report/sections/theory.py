"""Figures 1 and 2, and what the checks of the lemmas found."""

from itertools import product

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from report import captions
from report.evidence import Evidence
from report.exhibits import FigureExhibit, Section, TableExhibit
from report.experiments.contrast import DELTA_LEVELS, FLOW_PIXELS
from report.experiments.lemmas import ROUNDING, TIE_PIXELS
from report.style import BLUE, COLUMN_WIDTH, GREEN, GREY, ORANGE, RED
from report.wording import count, span


def section(evidence: Evidence) -> Section:
    checks = evidence.records("lemmas")
    extremes = ["lemma1_error", "reach_per_contrast"]
    facts = {
        **checks.drop(columns=["image", *extremes]).sum().to_dict(),
        **checks[extremes].max().to_dict(),
        "images": len(checks),
        "delta": DELTA_LEVELS,
        "pixels": FLOW_PIXELS,
        "tie_pixels": TIE_PIXELS,
        "printed_factor": 2 * FLOW_PIXELS,
        "tight_factor": 2 * FLOW_PIXELS - FLOW_PIXELS**2,
    }
    return Section([_quadrants(), _one_quadrant(), _table(checks, evidence)], facts)


def _table(checks: pd.DataFrame, evidence: Evidence) -> TableExhibit:
    total = checks.sum()
    rows = [
        ("Lemma 1", "images", FLOW_PIXELS, len(checks), (checks["lemma1_error"] >= ROUNDING).sum()),
        ("Lemma 2", "low-contrast pixels", FLOW_PIXELS, total["low"], total["lemma2_violations"]),
        ("Lemma 3, corrected", "high-contrast pixels", FLOW_PIXELS, total["high"], total["lemma3_violations"]),
        (
            "Theorem 1, corrected",
            "images with both kinds",
            FLOW_PIXELS,
            total["meets_conditions"],
            total["meets_conditions"] - total["witnessed"],
        ),
        ("Theorem 1, as printed", "pixels with equality", TIE_PIXELS, total["ties"], total["ties_within_delta"]),
    ]
    data = pd.DataFrame(rows, columns=["statement", "checked_on", "flow_pixels", "cases", "exceptions"])
    data = data.astype({"cases": int, "exceptions": int})
    cells = data.assign(cases=data["cases"].map(count), exceptions=data["exceptions"].map(count)).astype(str)
    cells.columns = ["Statement", "Checked on", "ε (px)", "Cases", "Exceptions"]
    caption = (
        f"The lemmas and the theorem of Jordan et al., checked on CIFAR-10 test images {span(checks['image'])}, per "
        f"channel. The addition is at most δ = {DELTA_LEVELS} levels of 255, and the flow at most ε per axis. No "
        "network takes part: a flow's reach is computed exactly, at the nine offsets where its extremes lie. Lemma 1 "
        f"is compared at random offsets, and is off by at most {checks['lemma1_error'].max():.0e} levels. "
        f"{evidence.credit('lemmas')}"
    )
    return TableExhibit("table-lemmas", caption, cells, data, labels=2)


def _canvas(height: float, low: float, high: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(COLUMN_WIDTH, height), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(low, high), ylim=(low, high), aspect="equal")
    axes.set_axis_off()
    return figure, axes


def _pixel(axes: Axes, column: int, row: int, label: str, size: float) -> None:
    reference = column == row == 0
    axes.plot(column, row, "o", markersize=size, mfc=ORANGE if reference else "white", mec="black", mew=0.7)
    axes.text(column, row, label, ha="center", va="center")


def _quadrants() -> FigureExhibit:
    figure, axes = _canvas(2.7, -1.25, 1.25)
    for name, (left, bottom), shade in zip(
        ("I", "II", "III", "IV"), ((0, 0), (-1, 0), (-1, -1), (0, -1)), (0.35, 0.15, 0.35, 0.15), strict=True
    ):
        axes.add_patch(Rectangle((left, bottom), 1, 1, facecolor=(*BLUE, shade), edgecolor=GREY, lw=0.7))
        axes.text(left + 0.5, bottom + 0.5, name, ha="center", va="center", fontsize=11)
    for column, row in product((-1, 0, 1), repeat=2):
        _pixel(axes, column, row, f"$x_{{{column},{row}}}$", size=31)
    return FigureExhibit(
        "fig1-quadrants",
        "The four quadrants, I to IV, around an interior reference pixel (orange). The first index counts "
        "columns and the second rows. A pixel on the border has two quadrants, and a corner has one. "
        f"{captions.REDRAWN}",
        figure,
        alt="A grid of three by three pixels. The four squares that meet at the centre pixel are numbered I to IV, "
        "anticlockwise from the top right.",
    )


def _one_quadrant() -> FigureExhibit:
    figure, axes = _canvas(2.5, -0.15, 1.15)
    across, up, bound = 0.6, 0.42, FLOW_PIXELS
    axes.add_patch(Rectangle((0, 0), 1, 1, fill=False, edgecolor=GREY, lw=0.7))
    axes.add_patch(Rectangle((0, 0), bound, bound, facecolor=(*BLUE, 0.2), lw=0))
    axes.text(0.03, bound - 0.03, r"$\varepsilon_h, \varepsilon_v \leq \varepsilon$", va="top")
    for start, end, colour, gaps in (
        ((0, 0), (across, 0), RED, (13, 0)),
        ((across, 0), (across, up), GREEN, (0, 4)),
    ):
        arrow = {"arrowstyle": "-|>", "color": colour, "lw": 1.5, "shrinkA": gaps[0], "shrinkB": gaps[1]}
        axes.annotate("", end, start, arrowprops=arrow)
    axes.plot([0, across], [0, up], ":", color=GREY)
    axes.text(across / 2 + 0.05, -0.04, r"$\varepsilon_h$", ha="center", va="top", fontsize=10)
    axes.text(across + 0.03, up / 2, r"$\varepsilon_v$", va="center", fontsize=10)
    axes.plot(across, up, "o", color="black", markersize=5)
    axes.text(across, up + 0.05, r"$x'_{00}$", ha="center", va="bottom", fontsize=9)
    for column, row in product((0, 1), repeat=2):
        _pixel(axes, column, row, f"$x_{{{column}{row}}}$", size=25)
    return FigureExhibit(
        "fig2-flow-in-a-quadrant",
        "One quadrant, with its corners relabelled from the reference pixel (orange). A flow replaces the "
        "reference by the bilinear sample at the black dot, a horizontal and a vertical step away. "
        f"The shaded square holds the positions that a budget of ε allows. {captions.REDRAWN}",
        figure,
        alt="A square with a pixel at each corner. From the bottom left pixel, one arrow runs right and a second runs "
        "up to a dot inside a smaller, shaded square.",
    )
