"""Users' text in a figure. Widths are in inches and font sizes in points."""

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path


def plain(text: object) -> str:
    """Text that Matplotlib will not read as mathematics between dollar signs."""
    return str(text).replace("$", r"\$")


def text_width(text: str, size: float) -> float:
    font = FontProperties(size=size)
    return max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in text.split("\n")) / 72


def fitted(text: object, size: float, width: float) -> str:
    """``plain(text)``, cut short with an ellipsis if it is wider than ``width``."""
    shown = str(text)
    while len(shown) > 2 and text_width(shown, size) > width:
        shown = shown.removesuffix("…")[:-1].rstrip() + "…"
    return plain(shown)
