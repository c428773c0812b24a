"""Checking that a threat's budgets suit the images."""

import warnings

import numpy as np
import torch

from art_ext.attacks.doubts import BudgetWarning
from art_ext.image_format import SAVED_LEVELS, ImageFormat
from art_ext.threats import Delta, Threat

WIDE_RANGE = 16
"""Pixels that span more than this are counted in levels."""


def check_budgets(threat: Threat, x: np.ndarray, image_format: ImageFormat, may_be_unbounded: bool) -> None:
    """:param may_be_unbounded: Whether an `eps` of the whole range is an ordinary way to set no bound."""
    active = [stage for stage in threat.stages if not stage.is_off]
    for stage in active:
        if isinstance(stage, Delta) and len(x):
            if doubt := doubt_about_unit(stage, x, image_format, may_be_unbounded):
                warnings.warn(doubt, BudgetWarning, stacklevel=4)
            if image_format.levels is not None and len(active) == 1:
                _check_level_within_reach(stage, x, image_format)


def doubt_about_unit(
    delta: Delta, x: np.ndarray, image_format: ImageFormat, may_be_unbounded: bool = False
) -> str | None:
    """A message if `eps` seems to be meant for another pixel range. Below one level of integer images, an error."""
    pixels = x if image_format.bounds is None else image_format.bounds
    low, high, eps = float(pixels.min()), float(pixels.max()), float(np.max(delta.eps))
    span, level = high - low, (high - low) / (SAVED_LEVELS - 1)
    units = f"`eps` is in the units of `x`, which spans [{low:g}, {high:g}], so eps={eps:.4g}"
    example = f"for 8/255 of that range, pass eps={8 * level:.4g}"
    if x.dtype.kind in "iu" and eps < min(level, 1) * (1 - 1e-6):
        raise ValueError(f"{units} is less than one level of these integer images; {example}.")
    largest = span * np.prod(image_format.shape) ** (1 / delta.norm)
    if eps < (min(level, 1) * (1 - 1e-6) if span > WIDE_RANGE else level / 8):
        return f"{units} changes almost nothing; {example}."
    if span and eps >= largest and (eps > largest or not may_be_unbounded):
        return f"{units} is the whole of a pixel range or more, and allows any image at all; {example}."
    return None


def _check_level_within_reach(delta: Delta, x: np.ndarray, image_format: ImageFormat) -> None:
    """Rounding alone must not take an image that is between levels past `eps`."""
    cpu = torch.device("cpu")
    pixel_range = image_format.pixel_range(cpu)
    low = pixel_range.limits(torch.empty(0, device=cpu))[0]
    reach = pixel_range.to_levels(low + torch.tensor(delta.bounds()[1], dtype=low.dtype, device=cpu))
    if delta.norm == 2:
        reach = torch.zeros_like(reach)
    if reach.min() >= 0.5:
        return
    for image in x:
        count = pixel_range.to_levels(image_format.load(image[None], cpu))
        if ((count - count.round()).abs() > reach + pixel_range.slack).any():
            raise ValueError(
                f"`x` lies so far between the {image_format.levels} levels that rounding could pass `eps`. "
                "Round `x` first, or leave `levels` out."
            )
