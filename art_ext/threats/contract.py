"""Checking that a threat is one, and that a user's stage does what the attacks rely on."""

import numpy as np
import torch
from torch import Tensor

from art_ext.image_format import PixelRange
from art_ext.threats.base import ImageShape, Scaled, Stage, Threat


def check_threat(threat: object) -> None:
    if not isinstance(threat, Threat):
        raise TypeError(f"`threat` must be a threat such as `Delta(8 / 255) >> Flow(0.775)`, got {threat!r}.")
    for stage in threat.stages:
        lower, upper = (np.asarray(bound, float) for bound in stage.bounds())
        if not np.all(np.isfinite(lower) & np.isfinite(upper) & (lower <= 0) & (upper >= 0)):
            raise ValueError(
                f"The bounds of {type(stage).__name__} must be finite and include zero, which leaves the image "
                "unchanged. Check for a negative budget."
            )


def check_stages(threat: Threat, image_shape: ImageShape, pixel_range: PixelRange, device: torch.device) -> None:
    """Try each of a user's stages on made-up images. One that breaks the contract would give a false 0% or 100%."""
    for position, stage in enumerate(threat.stages):
        stage.shape(image_shape)
        kind = type(stage.stage if isinstance(stage, Scaled) else stage)
        if not stage.is_off and not kind.__module__.startswith("art_ext."):
            with torch.inference_mode(False), torch.enable_grad():
                fault = _fault(stage, position, image_shape, pixel_range, device)
            if fault:
                raise ValueError(f"The stage {kind.__name__} {fault}.")


def _fault(stage: Stage, position: int, image_shape: ImageShape, pixel_range: PixelRange, device: torch.device) -> str:
    rng = np.random.default_rng(0)

    def tensor(values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=device)

    def draw() -> tuple[Tensor, Tensor]:
        x = tensor(rng.uniform(0.05, 0.95, (3, *image_shape)))
        x = x if pixel_range.low is None else torch.lerp(*pixel_range.limits(x), x)
        lower, upper = (np.asarray(bound, float) for bound in stage.bounds())
        return x, tensor(rng.uniform(lower, upper, (3, *stage.shape(image_shape))))

    def differ(first: Tensor, second: Tensor) -> bool:
        return not (first - second).abs().max() <= 1e-4 * x.abs().max()

    (x, params), (other_x, other_params) = draw(), draw()
    unchanged = stage.apply(x.clone(), torch.zeros_like(params), pixel_range)
    if unchanged.shape != x.shape:
        return f"turns images of shape {tuple(x.shape)} into {tuple(unchanged.shape)}. `apply` must keep their shape"
    if differ(unchanged, x):
        return "changes the image when its parameters are zero. Write it so that zero means no change"
    given = x.clone().requires_grad_().clone()
    changed = stage.apply(given, params.requires_grad_(), pixel_range)
    if not changed.isfinite().all():
        return "gives NaN or infinite pixels within its bounds"
    if differ(given, x):
        return "changes its input in place. `apply` must return a new tensor"
    beside_others = stage.apply(torch.cat([x[:1], other_x[1:]]), torch.cat([params[:1], other_params[1:]]), pixel_range)
    if differ(beside_others[0], changed[0]):
        return "mixes the images of a batch. Each must depend only on its own pixels and parameters"
    slopes = [torch.zeros_like(x)] * 2
    if changed.requires_grad:
        slopes = [*torch.autograd.grad(changed, (params, given), other_x, materialize_grads=True)]
    if not slopes[0].nan_to_num(0.0).any() and stage.candidates() is None and not stage.solves_steps:
        return "has no gradient in its parameters. Make `apply` differentiable, or give it `candidates`"
    if position and not slopes[1].nan_to_num(0.0).any():
        return "has no gradient in the image, which the stages before it need. Make `apply` differentiable in `x`"
    return ""
