"""The per-pixel flow of StAdv (Xiao et al. 2018)."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import pad

from art_ext.image_format import PixelRange
from art_ext.threats.base import ImageShape, Stage, as_budget, within
from art_ext.threats.sampling import pixel_grid, repeatable, sample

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


@dataclass(frozen=True, repr=False)
class Flow(Stage):
    """Let each pixel sample bilinearly from nearby, all channels together and never outside the image.

    Parameters: the offset in pixels at which each pixel samples, (N, 2, H, W), rightwards then downwards.
    With a `spacing`, the offsets of every so many pixels, from the first until the image is covered.

    :param pixels: The bound on each axis: one number, or a (horizontal, vertical) pair.
    :param spacing: One free vector every this many pixels. Those between are interpolated, so the flow is smooth.
    """

    pixels: float | tuple[float, ...]
    spacing: int = 1
    paper_rate: ClassVar[float] = 0.001

    def __post_init__(self) -> None:
        object.__setattr__(self, "pixels", as_reach("pixels", self.pixels))
        if (
            isinstance(self.spacing, bool)
            or not isinstance(self.spacing, Real)
            or not self.spacing >= 1
            or self.spacing % 1 != 0
        ):
            raise ValueError(f"`spacing` must be a whole number of pixels from 1 up, got {self.spacing!r}.")
        object.__setattr__(self, "spacing", int(self.spacing))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(pixels={self.pixels!r}{f', spacing={self.spacing}' * (self.spacing > 1)})"

    @property
    def pixelwise(self) -> bool:  # type: ignore[override]
        return self.spacing == 1

    def shape(self, image_shape: ImageShape) -> tuple[int, ...]:
        return (2, *(math.ceil((side - 1) / self.spacing) + 1 for side in image_shape[1:]))

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        reach = np.reshape(self.pixels, (-1, 1, 1))
        return -reach, reach

    def field(self, params: Tensor, height: int, width: int) -> Tensor:
        """The offset of every pixel, (N, 2, H, W)."""
        for axis, side in ((2, height), (3, width)) if self.spacing > 1 else ():
            pixels = torch.arange(side, device=params.device)
            before, share = pixels // self.spacing, (pixels % self.spacing / self.spacing).to(params.dtype)
            nodes = before, (before + 1).clamp(max=params.shape[axis] - 1)
            first, second = (repeatable(params).index_select(axis, node).to(params.dtype) for node in nodes)
            params = first + (second - first) * share.view(-1, *[1] * (3 - axis))
        return params

    def apply(self, x: Tensor, params: Tensor, pixel_range: PixelRange) -> Tensor:
        columns, rows = pixel_grid(x)
        across, down = self.field(params, *x.shape[2:]).unbind(1)
        return sample(x, columns + across, rows + down)

    def scaled(self, factor: float) -> Stage:
        return replace(self, pixels=as_reach("pixels", np.multiply(factor, self.pixels)))

    def trimmed(self, image_shape: ImageShape, span: np.ndarray) -> Stage:
        most = [max(side - 1, 1) for side in image_shape[:0:-1]]
        return replace(self, pixels=within(self.pixels, most)) if type(self) is Flow else self

    @property
    def solves_steps(self) -> bool:
        """Where each pixel has its own vector. A subclass may warp otherwise."""
        return type(self) is Flow and self.pixelwise

    @property
    def has_optimum(self) -> bool:
        """Beyond a pixel, the way to the best offset leads through unrelated values."""
        return self.solves_steps and bool(np.max(self.pixels) <= 1)

    def optimum(self, x: Tensor, slope: Tensor) -> Tensor:
        """Sampling is bilinear in each quadrant, so the best offset is one of nine: zero or a bound on each axis.

        A gradient sees one quadrant only, and so misses the better side of many pixels.
        """
        across, down = np.broadcast_to(self.pixels, 2).tolist()
        height, width = x.shape[2:]
        framed = pad(x, (1, 1, 1, 1), mode="replicate")
        dots = [[_dot(framed[..., i : i + height, j : j + width], slope) for j in range(3)] for i in range(3)]
        dots = [[middle.lerp(left, across), middle, middle.lerp(right, across)] for left, middle, right in dots]
        above, below = (
            [middle.lerp(other, down) for middle, other in zip(dots[1], row, strict=True)] for row in dots[::2]
        )
        sideways, vertical = _lowest_of_nine([*above, *dots[1], *below])
        return torch.stack([sideways.mul_(across), vertical.mul_(down)], 1)

    def best_step(self, x: Tensor, slope: Tensor, params: Tensor, length: Tensor) -> Tensor:
        """A larger flow has too many offsets to try, so each pixel takes the best of nine around its own."""
        if self.has_optimum:
            return self.optimum(x, slope)
        length, moves = length.view(-1, 1, 1), []
        for offset, bound in zip(params.unbind(1), np.broadcast_to(self.pixels, 2).tolist(), strict=True):
            moves.append([(offset + way * bound * length).clamp_(-bound, bound) for way in (-1, 0, 1)])
        columns, rows = pixel_grid(x)
        ways = _lowest_of_nine([_dot(sample(x, columns + a, rows + d), slope) for d in moves[1] for a in moves[0]])
        reached = [
            torch.where(way < 0, less, same.lerp(more, way))
            for way, (less, same, more) in zip(ways, moves, strict=True)
        ]
        return torch.stack(reached, 1)

    def penalty(self, params: Tensor) -> Tensor:
        """StAdv's smoothness term: the distance between the flows of every pixel and its four neighbours."""
        unit_across, unit_down = (self.spacing * unit for unit in grid_unit(params.shape))
        total = params.new_zeros(len(params))
        for axis in (2, 3):
            across, down = params.diff(dim=axis).unbind(1)
            # The constant keeps the gradient finite where neighbours flow alike.
            length = ((across / unit_across) ** 2 + (down / unit_down) ** 2 + 1e-10).sqrt()
            total = total + 2 * length.sum((1, 2))
        return SMOOTHNESS_WEIGHT * total

    def paper_unit(self, image_shape: ImageShape, span: np.ndarray) -> np.ndarray:
        return np.reshape(grid_unit(image_shape), (2, 1, 1))


def _dot(images: Tensor, slope: Tensor) -> Tensor:
    """Per pixel, over the channels."""
    total = images[:, 0] * slope[:, 0]
    for channel in range(1, images.shape[1]):
        total.addcmul_(images[:, channel], slope[:, channel])
    return total


def _lowest_of_nine(values: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The column and the row, from -1 to 1, of the lowest of 3 x 3 values. The centre wins a tie."""
    lowest, choice = values[4], torch.full_like(values[4], 4)
    for index in (1, 3, 5, 7, 0, 2, 6, 8):
        # On a CPU this arithmetic is several times faster than `argmin` or `where`.
        lower = torch.minimum(lowest, values[index])
        choice.lerp_(choice.new_full((), index), (lowest - lower).sign_())
        lowest = lower
    row = (choice / 3).floor_()
    return choice.sub_(row, alpha=3).sub_(1), row.sub_(1)
