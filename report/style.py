"""The one style of every figure: a paper's widths, small type and colour-blind-safe colours."""

from contextlib import AbstractContextManager

import matplotlib.style
import seaborn as sns
from cycler import cycler

# Inches, for a two-column paper.
COLUMN_WIDTH = 3.25
PAGE_WIDTH = 6.75
PREVIEW_DPI = 90

PALETTE = sns.color_palette("colorblind")
BLUE, ORANGE, GREEN, RED = PALETTE[:4]
GREY = "0.45"

_SETTINGS = {
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.linewidth": 0.6,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 8,
    "font.size": 8,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "image.interpolation": "none",
    # Publishers refuse Type 3 fonts.
    "pdf.fonttype": 42,
    "savefig.dpi": 220,
}


def paper_style() -> AbstractContextManager[None]:
    """Draw in the report's style, whatever the user's matplotlibrc says."""
    return matplotlib.style.context(["default", _SETTINGS])
