"""One pose per image (Engstrom et al. 2019)."""

import itertools
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from scipy.stats import qmc
from torch import Tensor
from torch.nn.functional import pad

from art_ext.threats.base import ImageShape, Stage, as_budget
from art_ext.threats.flow import as_reach, grid_unit
from art_ext.threats.pixels import PixelRange
from art_ext.threats.sampling import pixel_grid, sample

SPREAD_POSES = 256


@dataclass(frozen=True)
class Affine(Stage):
    """Shift, shear, scale, then rotate about the centre, in one bilinear resampling.

    Uncovered pixels take the lower clip bound, or 0 where there is none. Parameters: (N, 5), the
    anticlockwise angle, the shift rightwards and downwards, the change of scale and the shear.

    :param degrees: The bound on the rotation.
    :param pixels: The bound on the shift along each axis: one number, or a (horizontal, vertical) pair.
    :param scale: The bound on the change of size, as a fraction: 0.1 allows 90% to 110%.
    :param shear: The bound on the horizontal shear, in degrees.
    """

    degrees: float = 0.0
    pixels: float | tuple[float, ...] = 0.0
    scale: float = 0.0
    shear: float = 0.0
    accepts_mask: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "pixels", as_reach("pixels", self.pixels))
        for name, below in (("degrees", np.inf), ("scale", 1), ("shear", 90)):
            budget = as_budget(name, getattr(self, name), below)
            if isinstance(budget, tuple):
                raise TypeError(f"`{name}` must be one number, the bound in both directions, got {budget}.")
            object.__setattr__(self, name, budget)

    def shape(self, image_shape: ImageShape) -> tuple[int, ...]:
        return (5,)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        bound = np.array([self.degrees, *np.broadcast_to(self.pixels, 2), self.scale, self.shear])
        return -bound, bound

    def apply(self, x: Tensor, params: Tensor, pixel_range: PixelRange) -> Tensor:
        degrees, right, down, scale, shear = params[:, :, None, None].unbind(1)
        height, width = x.shape[-2:]
        columns, rows = pixel_grid(x)
        columns, rows = columns - (width - 1) / 2, rows - (height - 1) / 2
        # Undo the pose, last step first, to find where each output pixel came from.
        cos, sin = degrees.deg2rad().cos() / (1 + scale), degrees.deg2rad().sin() / (1 + scale)
        slant = shear.deg2rad().tan()
        source_rows = sin * columns + (cos * rows - down + (height + 1) / 2)
        source_columns = (cos - slant * sin) * columns + ((-sin - slant * cos) * rows - right + (width + 1) / 2)
        return sample(_framed(x, pixel_range), source_columns, source_rows)

    def candidates(self) -> np.ndarray:
        """The corners of the budget, then an even spread that favours its faces, where most worst poses lie."""
        bound = self.bounds()[1]
        free = np.flatnonzero(bound)
        corners = np.array(list(itertools.product((-1.0, 1.0), repeat=len(free))))
        spread = qmc.Sobol(len(free), scramble=False).random(SPREAD_POSES)[2:]
        units = np.concatenate([corners, np.clip(1.5 * (2 * spread - 1), -1, 1)])
        units = units[np.sort(np.unique(units, axis=0, return_index=True)[1])]
        poses = np.zeros((len(units), len(bound)))
        poses[:, free] = units * bound[free]
        return poses

    def paper_unit(self, image_shape: ImageShape, span: np.ndarray) -> np.ndarray:
        return np.array([np.degrees(1), *grid_unit(image_shape), 1, np.degrees(1)])


def _framed(x: Tensor, pixel_range: PixelRange) -> Tensor:
    """The images inside a one-pixel frame of the lower clip bound."""
    if pixel_range.low is None:
        return pad(x, (1, 1, 1, 1))
    low = pixel_range.limits(x)[0].expand(1, *x.shape[1:])
    inside = pad(torch.ones_like(low, dtype=torch.bool), (1, 1, 1, 1))
    return torch.where(inside, pad(x, (1, 1, 1, 1)), pad(low, (1, 1, 1, 1), mode="replicate"))
