"""The additive threat."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from art_ext.threats.base import ImageShape, Stage, as_budget
from art_ext.threats.pixels import PixelRange


@dataclass(frozen=True)
class Delta(Stage):
    """Add at most `eps` to each value, then clip. Parameters: the addition, (N, C, H, W).

    :param eps: The L∞ bound in the estimator's input units, such as 8/255: one number, or one per channel.
    """

    eps: float | tuple[float, ...]
    pixelwise: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "eps", as_budget("eps", self.eps))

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

    def apply(self, x: Tensor, params: Tensor, pixel_range: PixelRange) -> Tensor:
        return x + params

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
