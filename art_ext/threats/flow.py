"""The per-pixel flow of StAdv (Xiao et al. 2018)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import pad

from art_ext.threats.base import ImageShape, Stage, as_budget
from art_ext.threats.pixels import PixelRange
from art_ext.threats.sampling import pixel_grid, sample

SMOOTHNESS_WEIGHT = 0.05


def as_reach(name: str, value: ArrayLike) -> float | tuple[float, ...]:
    """A checked distance in pixels: one number, or a (horizontal, vertical) pair."""
    reach = as_budget(name, value)
    if np.size(reach) > 2:
        raise ValueError(f"`{name}` must be one number or a (horizontal, vertical) pair, got {value!r}.")
    return reach


def grid_unit(image_shape: ImageShape) -> tuple[float, float]:
    """Pixels per unit, horizontally and vertically, where the image spans [-1, 1] as in the paper."""
    height, width = image_shape[-2:]
    return max(width - 1, 1) / 2, max(height - 1, 1) / 2


@dataclass(frozen=True)
class Flow(Stage):
    """Let each pixel sample bilinearly from nearby, all channels together and never outside the image.

    Parameters: the offset in pixels at which each pixel samples, (N, 2, H, W), rightwards then downwards.

    :param pixels: The bound on each axis: one number, or a (horizontal, vertical) pair.
    """

    pixels: float | tuple[float, ...]
    pixelwise: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "pixels", as_reach("pixels", self.pixels))

    def shape(self, image_shape: ImageShape) -> tuple[int, ...]:
        return (2, *image_shape[1:])

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        reach = np.reshape(self.pixels, (-1, 1, 1))
        return -reach, reach

    def apply(self, x: Tensor, params: Tensor, pixel_range: PixelRange) -> Tensor:
        columns, rows = pixel_grid(x)
        across, down = params.unbind(1)
        return sample(x, columns + across, rows + down)

    @property
    def has_optimum(self) -> bool:
        """Beyond a pixel, the way to the best offset leads through unrelated values. A subclass may warp otherwise."""
        return type(self) is Flow and bool(np.max(self.pixels) <= 1)

    def optimum(self, x: Tensor, slope: Tensor) -> Tensor:
        """Sampling is bilinear in each quadrant, so the best offset is one of nine: zero or a bound on each axis.

        A gradient sees one quadrant only, and so misses the better side of many pixels.
        """
        across, down = np.broadcast_to(self.pixels, 2).tolist()
        height, width = x.shape[2:]
        neighbours = pad(x, (1, 1, 1, 1), mode="replicate").unfold(2, height, 1).unfold(3, width, 1)
        values = (neighbours * slope[:, :, None, None]).sum(1)
        values = values[:, 1:2].lerp(values, down)
        values = values[:, :, 1:2].lerp(values, across).flatten(1, 2)
        lowest, choice = values.min(1)
        choice = torch.where(lowest < values[:, 4], choice, 4).to(x.dtype)
        row = (choice / 3).floor()
        return torch.stack([across * (choice - 3 * row - 1), down * (row - 1)], 1)

    def penalty(self, params: Tensor) -> Tensor:
        """StAdv's smoothness term: the distance between the flows of every pixel and its four neighbours."""
        unit_across, unit_down = grid_unit(params.shape)
        total = params.new_zeros(len(params))
        for axis in (2, 3):
            across, down = params.diff(dim=axis).unbind(1)
            # The constant keeps the gradient finite where neighbours flow alike.
            length = ((across / unit_across) ** 2 + (down / unit_down) ** 2 + 1e-10).sqrt()
            total = total + 2 * length.sum((1, 2))
        return SMOOTHNESS_WEIGHT * total

    def paper_unit(self, image_shape: ImageShape, span: np.ndarray) -> np.ndarray:
        return np.reshape(grid_unit(image_shape), (2, 1, 1))
