"""The additive threat."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from art_ext.image_format import PixelRange, with_gradient_of
from art_ext.threats.base import ImageShape, Stage, as_budget, within
from art_ext.threats.constraints import Ball, Box, Constraint


@dataclass(frozen=True, repr=False)
class Delta(Stage):
    """Add a change of size at most `eps`, then clip. Parameters: the addition, (N, C, H, W).

    :param eps: The bound in the estimator's input units, such as 8/255. For L∞, one number or one per channel.
    :param norm: `np.inf` bounds each value, and 2 the Euclidean length of the whole change.
    """

    eps: float | tuple[float, ...]
    norm: float = np.inf
    pixelwise: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "eps", as_budget("eps", self.eps))
        if np.ndim(self.norm) or self.norm not in (2, np.inf, "inf"):
            raise ValueError(f"`norm` must be 2 or np.inf, got {self.norm!r}.")
        object.__setattr__(self, "norm", 2 if self.norm == 2 else np.inf)
        if self.norm == 2 and np.size(self.eps) > 1:
            raise ValueError(f"With `norm=2`, `eps` bounds the whole change and must be one number, got {self.eps}.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(eps={self.eps!r}{', norm=2' * (self.norm == 2)})"

    def shape(self, image_shape: ImageShape) -> tuple[int, ...]:
        if np.size(self.eps) not in (1, image_shape[0]):
            raise ValueError(
                f"`eps` has {np.size(self.eps)} entries but the images have {image_shape[0]} channels. "
                "Give one number, or one per channel."
            )
        return image_shape

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        eps = np.reshape(self.eps, (-1, 1, 1))
        return -eps, eps

    @property
    def constraint(self) -> Constraint:
        return Ball() if self.norm == 2 else Box()

    def apply(self, x: Tensor, params: Tensor, pixel_range: PixelRange) -> Tensor:
        if self.norm == 2 and pixel_range.levels is not None:
            return x + with_gradient_of(_rounded_within(params.detach(), self._level(pixel_range, x)), params)
        return x + params

    def scaled(self, factor: float) -> Stage:
        return replace(self, eps=as_budget("eps", np.multiply(factor, self.eps)))

    def trimmed(self, image_shape: ImageShape, span: np.ndarray) -> Stage:
        most = span if self.norm != 2 else np.sqrt(np.square(span).mean() * np.prod(image_shape))
        return replace(self, eps=within(self.eps, most)) if type(self) is Delta else self

    def level(self, pixel_range: PixelRange, like: Tensor) -> Tensor | None:
        return None if self.norm == 2 else self._level(pixel_range, like)

    @staticmethod
    def _level(pixel_range: PixelRange, like: Tensor) -> Tensor:
        assert pixel_range.levels is not None
        low, high = pixel_range.limits(like)
        return (high - low) / (pixel_range.levels - 1)

    def room(self, x: Tensor, pixel_range: PixelRange, alone: bool) -> tuple[Tensor, Tensor]:
        eps = torch.as_tensor(self.bounds()[1], dtype=x.dtype, device=x.device)
        least, most = pixel_range.clip(x - eps), pixel_range.clip(x + eps)
        if alone and pixel_range.levels is not None:
            # Stop at the last level inside the budget, so that rounding cannot pass `eps`.
            least = pixel_range.from_levels((pixel_range.to_levels(least) - pixel_range.slack).ceil())
            most = pixel_range.from_levels((pixel_range.to_levels(most) + pixel_range.slack).floor())
        return (least - x).clamp(max=0), (most - x).clamp(min=0)

    def paper_unit(self, image_shape: ImageShape, span: np.ndarray) -> np.ndarray:
        return span


def _rounded_within(change: Tensor, level: Tensor) -> Tensor:
    """Whole levels near `change` that are no longer than it. Values nearest to the next level round up first."""
    count = change.abs() / level
    down = count.floor()
    order = (count - down).flatten(1).argsort(dim=1, descending=True, stable=True)
    cost = ((2 * down + 1) * level**2).flatten(1).gather(1, order).double().cumsum(1)
    spare = (change.double().square() - (down * level).double().square()).flatten(1).sum(1, keepdim=True)
    up = torch.zeros_like(down).flatten(1).scatter(1, order, (cost <= spare).to(down.dtype)).view_as(down)
    return change.sign() * (down + up) * level
