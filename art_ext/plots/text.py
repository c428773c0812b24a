"""Users' text in a figure. Widths are in inches and font sizes in points."""

import textwrap

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

LINE_SPACING = 1.2


def plain(text: object) -> str:
    """Text that Matplotlib will not read as mathematics between dollar signs."""
    return str(text).replace("$", r"\$")


def text_width(text: str, size: float) -> float:
    font = FontProperties(size=size)
    return max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in text.split("\n")) / 72


def text_height(text: str, size: float) -> float:
    return (1 + text.count("\n")) * LINE_SPACING * size / 72


def wrapped(text: object, size: float, width: float) -> str:
    """``plain(text)``, on as many lines as it takes to stay within ``width``."""
    shown = whole = " ".join(str(text).split())
    characters = len(whole)
    # A word is broken only if it is wider than a line.
    breaks = any(text_width(word, size) > width for word in whole.split())
    while characters > 1 and (widest := text_width(shown, size)) > width:
        characters = max(1, min(characters - 1, int(max(map(len, shown.split("\n"))) * width / widest) + 1))
        shown = textwrap.fill(whole, characters, break_long_words=breaks)
    return plain(shown)
