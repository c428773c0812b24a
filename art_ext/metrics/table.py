"""The one table of metrics, by the name of their column in records."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from art_ext.metrics import flows, judges, learned, norms, structural


@dataclass(frozen=True)
class Metric:
    """How a column is computed, and how tables and plots show it.

    :param complement_of: A similarity is shown as this, its value for equal images, minus the similarity.
    :param mistakable_above: A limit between this and `complement_of` was surely meant for the similarity itself.
    :param least_side: The fewest rows and columns that an image may have.
    :param of_flow: Whether the function takes an attack's flow instead of two images.
    """

    function: Callable[..., Any]
    label: str
    complement_of: int = 0
    mistakable_above: float = 0.0
    larger_is_quieter: bool = False
    needs_range: bool = True
    least_side: int = 1
    of_flow: bool = False


METRICS = {
    "ssim": Metric(structural.ssim, "1 - SSIM", complement_of=1, mistakable_above=0.8, least_side=structural.WINDOW),
    "ssim_authors": Metric(
        structural.ssim_authors,
        "1 - SSIM (authors')",
        complement_of=1,
        mistakable_above=0.8,
        least_side=structural.UNIFORM_WINDOW,
    ),
    "lpips_vgg": Metric(partial(learned.lpips, net="vgg"), "LPIPS (VGG)", least_side=learned.LEAST_SIDE["vgg"]),
    "lpips_alex": Metric(partial(learned.lpips, net="alex"), "LPIPS (AlexNet)", least_side=learned.LEAST_SIDE["alex"]),
    "lpips_authors": Metric(learned.lpips_authors, "LPIPS (authors')", least_side=learned.LEAST_SIDE["alex"]),
    "cvvdp": Metric(
        judges.cvvdp, "10 - JOD", complement_of=judges.EQUAL_JOD, mistakable_above=5, least_side=judges.CVVDP_LEAST_SIDE
    ),
    "flip": Metric(judges.flip, "FLIP"),
    "l2": Metric(norms.l2, "L2", needs_range=False),
    "linf": Metric(norms.linf, "L∞", needs_range=False),
    "psnr": Metric(norms.psnr, "PSNR (dB)", larger_is_quieter=True),
    "flow_roughness": Metric(flows.flow_roughness, "Flow roughness (px)", needs_range=False, of_flow=True),
}
RETIRED = {
    "ssim_uniform": ("ssim_authors", "1 - SSIM (uniform)"),
    "lpips_alex_v0": ("lpips_authors", "LPIPS (AlexNet, v0.0)"),
}
"""Columns that only stored records have, each with the one that took its place and its own label."""
STORED = METRICS | {old: replace(METRICS[new], label=label) for old, (new, label) in RETIRED.items()}
DEFAULT_METRICS = ("ssim", "lpips", "l2", "linf", "psnr")


def metric_of(column: str) -> Metric:
    """How to show a column. One that is not in the table is a user's own distance."""
    return STORED.get(column) or replace(METRICS["l2"], label=column)


def check_limit(argument: str, column: str, limit: float) -> None:
    """Refuse a similarity, such as an SSIM of 0.99, that stands where its distortion belongs."""
    metric = metric_of(column)
    if metric.mistakable_above < limit < metric.complement_of:
        meant = f"{metric.complement_of - limit:.6g}"
        raise ValueError(f"`{argument}` takes {metric.label}, and {limit} would allow any image. Pass {meant} instead.")


def metric_columns(names: str | Iterable[str], available: Iterable[str] = METRICS) -> list[str]:
    """The columns for users' metric names, among which ``"lpips"`` means ``"lpips_vgg"``."""
    names = [names] if isinstance(names, str) else names
    columns = list(dict.fromkeys("lpips_vgg" if name == "lpips" else name for name in names))
    choices = list(available)
    if missing := [column for column in columns if column not in choices]:
        if missing[0] in RETIRED and (new := RETIRED[missing[0]][0]) in choices:
            raise ValueError(f"{missing[0]!r} is not the metric of the paper's authors. That one is {new!r}.")
        raise ValueError(f"There is no metric {missing[0]!r} here. Choose from {choices}.")
    return columns


def shown_name(column: str) -> str:
    """The metric's name in summaries."""
    return {0: "", 1: "one_minus_", 10: "ten_minus_"}[metric_of(column).complement_of] + column
