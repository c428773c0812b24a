"""How the report names things and writes numbers."""

import math
from collections.abc import Callable, Iterable
from decimal import Decimal

import pandas as pd

NETWORKS = {"normal": "undefended", "delta": "δ-trained", "stadv": "StAdv-trained", "stadv_delta": "δ+StAdv-trained"}
METHODS = {
    "paper": "Jordan et al.",
    "search": "art_ext's search",
    "ssim": "least 1 - SSIM",
}
MISSING = "–"


def count(value: float) -> str:
    return f"{round(value):,}"


def percent(share: float) -> str:
    return f"{points(share)}%"


def points(share: float) -> str:
    """A share in per cent, without the sign."""
    return f"{100 * share:.1f}"


def digits(value: float, significant: int = 3) -> str:
    """Rounded to some significant digits, without an exponent."""
    if math.isnan(value):
        return MISSING
    if math.isinf(value):
        return "∞"
    return f"{Decimal(f'{value:.{significant - 1}e}'):f}"


def distortion(value: float) -> str:
    """As every table and sentence writes it."""
    return digits(value, 2)


def ratio(value: float) -> str:
    return "∞" if math.isinf(value) else f"{value:.2f}"


def estimate(row: pd.Series, column: str, form: Callable[[float], str] = digits) -> str:
    """A value with the interval that stands in ``<column>_low`` and ``<column>_high``."""
    value, low, high = (row[column + end] for end in ("", "_low", "_high"))
    if math.isnan(value):
        return MISSING
    return form(value) if math.isnan(low) else f"{form(value)} [{form(low)}, {form(high)}]"


def span(images: Iterable[int]) -> str:
    ordered = sorted(images)
    return f"{ordered[0]} to {ordered[-1]}"


def listing(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last
