"""The metrics that records can hold, by column name."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from art_ext import metrics


@dataclass(frozen=True)
class Measure:
    """How a column is computed, and how tables and plots show it."""

    function: Callable[..., Any]
    label: str
    shown_as_complement: bool = False
    larger_is_quieter: bool = False
    needs_range: bool = True


MEASURES = {
    "ssim": Measure(metrics.ssim, "1 - SSIM", shown_as_complement=True),
    "lpips_vgg": Measure(partial(metrics.lpips, net="vgg"), "LPIPS (VGG)"),
    "lpips_alex": Measure(partial(metrics.lpips, net="alex"), "LPIPS (AlexNet)"),
    "l2": Measure(metrics.l2, "L2", needs_range=False),
    "linf": Measure(metrics.linf, "L∞", needs_range=False),
    "psnr": Measure(metrics.psnr, "PSNR (dB)", larger_is_quieter=True),
}
DEFAULT_METRICS = ("ssim", "lpips", "l2", "linf", "psnr")


def metric_columns(names: str | Iterable[str], available: Iterable[str] = MEASURES) -> list[str]:
    """The columns for users' metric names, among which ``"lpips"`` means ``"lpips_vgg"``."""
    names = [names] if isinstance(names, str) else names
    columns = list(dict.fromkeys("lpips_vgg" if name == "lpips" else name for name in names))
    choices = [column for column in available if column in MEASURES]
    if missing := [column for column in columns if column not in choices]:
        raise ValueError(f"There is no metric {missing[0]!r} here. Choose from {choices}.")
    return columns
