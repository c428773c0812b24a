"""Metrics of the pixel-wise difference."""

from typing import Any, Unpack

from torch import Tensor

from art_ext.metrics.pairs import FormatKeywords, measure_pairs


def l2(x: Any, x_adv: Any, **image_format: Unpack[FormatKeywords]) -> Any:
    """Euclidean length of each image's change, in the images' own units like ART's ``eps``."""
    return measure_pairs(lambda a, b: (a - b).flatten(1).norm(dim=1), x, x_adv, scaled=False, **image_format)


def linf(x: Any, x_adv: Any, **image_format: Unpack[FormatKeywords]) -> Any:
    """Largest change of any value of each image, in the images' own units like ART's ``eps``."""
    return measure_pairs(lambda a, b: (a - b).abs().amax((1, 2, 3)), x, x_adv, scaled=False, **image_format)


def psnr(x: Any, x_adv: Any, **image_format: Unpack[FormatKeywords]) -> Any:
    """Peak signal-to-noise ratio in decibels, 10 log10(range² / mean squared change); ``inf`` if equal."""
    return measure_pairs(_unit_psnr, x, x_adv, **image_format)


def _unit_psnr(x: Tensor, x_adv: Tensor) -> Tensor:
    return -10 * (x - x_adv).square().mean((1, 2, 3)).log10()
