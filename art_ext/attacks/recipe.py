"""Checking that a threat, a mask and a number of levels suit the images and each other."""

from typing import Any

import numpy as np
import torch
from art.estimators.classification import PyTorchClassifier

from art_ext import inputs
from art_ext.attacks.result import Recipe
from art_ext.threats import Delta, Threat


def check_threat(threat: object) -> None:
    if not isinstance(threat, Threat):
        raise TypeError(f"`threat` must be a threat such as `Delta(8 / 255) >> Flow(0.775)`, got {threat!r}.")
    for stage in threat.stages:
        lower, upper = (np.asarray(bound, float) for bound in stage.bounds())
        if not np.all(np.isfinite(lower) & np.isfinite(upper) & (lower <= 0) & (upper >= 0)):
            raise ValueError(
                f"The bounds of {stage!r} must be finite and include zero, which leaves the image unchanged. "
                "Check for a negative budget."
            )


def clip_values_for(estimator: PyTorchClassifier, x: np.ndarray) -> np.ndarray | None:
    """The estimator's clip bounds. uint8 images bring their own where it has none."""
    if estimator.clip_values is None:
        return np.array([0, 255], np.float32) if x.dtype == np.uint8 else None
    return np.array(estimator.clip_values)


def make_recipe(estimator: PyTorchClassifier, threat: Threat, x: np.ndarray, levels: int | None, mask: Any) -> Recipe:
    clip_values = clip_values_for(estimator, x)
    if levels is None and x.dtype == np.uint8:
        levels = 256
    if levels is not None and clip_values is None:
        raise ValueError("`levels` divides the pixel range, but the estimator has none. Give it `clip_values`.")
    active = [stage for stage in threat.stages if not stage.is_off]
    if mask is not None:
        for stage in active:
            if not stage.accepts_mask:
                raise ValueError(f"{stage!r} moves the whole image and cannot keep a `mask`. Drop one of the two.")
        mask = inputs.as_mask(mask, x.shape)
    recipe = Recipe(threat, inputs.layout_of(x, estimator), clip_values, levels, mask)
    for stage in threat.stages:
        stage.shape(recipe.layout.image_shape)
    if levels is not None and len(active) == 1 and isinstance(active[0], Delta):
        _check_level_within_reach(recipe, active[0], x)
    return recipe


def _check_level_within_reach(recipe: Recipe, delta: Delta, x: np.ndarray) -> None:
    """Below half a level, rounding alone could take an image that is between levels past `eps`."""
    cpu = torch.device("cpu")
    pixel_range = recipe.layout.pixel_range(recipe.clip_values, recipe.levels, cpu)
    low = pixel_range.limits(torch.empty(0, device=cpu))[0]
    reach = pixel_range.to_levels(low + torch.tensor(delta.bounds()[1], dtype=low.dtype, device=cpu))
    if reach.min() >= 0.5:
        return
    for image in x:
        count = pixel_range.to_levels(recipe.layout.load(image[None], cpu))
        if ((count - count.round()).abs() > reach + pixel_range.slack).any():
            raise ValueError(
                f"`x` has pixels farther than `eps` from all {recipe.levels} levels. Round `x` first, raise `eps` "
                "to half a level or more, or leave `levels` out."
            )
