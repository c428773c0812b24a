"""The one table of metrics, by the name of their column in records."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from art_ext.metrics import flows, learned, norms, structural


@dataclass(frozen=True)
class Metric:
    """How a column is computed, and how tables and plots show it.

    :param least_side: The fewest rows and columns that an image may have.
    :param of_flow: Whether the function takes an attack's flow instead of two images.
    """

    function: Callable[..., Any]
    label: str
    shown_as_complement: bool = False
    larger_is_quieter: bool = False
    needs_range: bool = True
    least_side: int = 1
    of_flow: bool = False


METRICS = {
    "ssim": Metric(structural.ssim, "1 - SSIM", shown_as_complement=True, least_side=structural.WINDOW),
    "ssim_uniform": Metric(
        partial(structural.ssim, window="uniform"),
        "1 - SSIM (uniform)",
        shown_as_complement=True,
        least_side=structural.UNIFORM_WINDOW,
    ),
    "lpips_vgg": Metric(partial(learned.lpips, net="vgg"), "LPIPS (VGG)", least_side=learned.LEAST_SIDE["vgg"]),
    "lpips_alex": Metric(partial(learned.lpips, net="alex"), "LPIPS (AlexNet)", least_side=learned.LEAST_SIDE["alex"]),
    "lpips_alex_v0": Metric(
        partial(learned.lpips, net="alex", version="0.0"),
        "LPIPS (AlexNet, v0.0)",
        least_side=learned.LEAST_SIDE["alex"],
    ),
    "l2": Metric(norms.l2, "L2", needs_range=False),
    "linf": Metric(norms.linf, "L∞", needs_range=False),
    "psnr": Metric(norms.psnr, "PSNR (dB)", larger_is_quieter=True),
    "flow_roughness": Metric(flows.flow_roughness, "Flow roughness (px)", needs_range=False, of_flow=True),
}
DEFAULT_METRICS = ("ssim", "lpips", "l2", "linf", "psnr")


def metric_of(column: str) -> Metric:
    """How to show a column. One that is not in the table is a user's own distance."""
    return METRICS.get(column) or replace(METRICS["l2"], label=column)


def metric_columns(names: str | Iterable[str], available: Iterable[str] = METRICS) -> list[str]:
    """The columns for users' metric names, among which ``"lpips"`` means ``"lpips_vgg"``."""
    names = [names] if isinstance(names, str) else names
    columns = list(dict.fromkeys("lpips_vgg" if name == "lpips" else name for name in names))
    choices = list(available)
    if missing := [column for column in columns if column not in choices]:
        raise ValueError(f"There is no metric {missing[0]!r} here. Choose from {choices}.")
    return columns


def shown_name(column: str) -> str:
    """The metric's name in summaries."""
    return f"one_minus_{column}" if metric_of(column).shown_as_complement else column
