"""Figures that publishers accept, and one panel for each model."""

import math
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from art_ext.plots.text import wrapped

COLUMN_WIDTH, FONT_SIZE = 3.4, 8
MOST_IN_A_COLUMN = 3


class PrintFigure(Figure):
    """Matplotlib embeds Type 3 fonts by default, which IEEE and ACM reject. This embeds TrueType."""

    def savefig(self, *args: Any, **options: Any) -> None:
        with plt.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*args, **options)


def panels(titles: list[str], height: float, below: float, stacked: bool = False) -> list[Axes]:
    """A column's width of panels that share their x-axis. A lone one has no title.

    :param height: Of one panel in inches, with `below` for what they share.
    """
    columns = 1 if stacked or len(titles) <= MOST_IN_A_COLUMN else 2
    rows = math.ceil(len(titles) / columns)
    figure = plt.figure(figsize=(COLUMN_WIDTH, rows * height + below), layout="constrained", FigureClass=PrintFigure)
    axes: list[Axes] = []
    for number, title in enumerate(titles, 1):
        axes.append(figure.add_subplot(rows, columns, number, sharex=axes[0] if axes else None))
        axes[-1].tick_params(which="both", labelsize=FONT_SIZE - 1)
        for axis in (axes[-1].xaxis, axes[-1].yaxis):
            axis.label.set_fontsize(FONT_SIZE)
        if len(titles) > 1:
            axes[-1].set_title(
                wrapped(title, FONT_SIZE, (0.5 if stacked else 0.8 / columns) * COLUMN_WIDTH),
                fontsize=FONT_SIZE,
                loc="left",
            )
    return axes
