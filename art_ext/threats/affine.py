"""One pose per image (Engstrom et al. 2019)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from art_ext.image_format import PixelRange
from art_ext.threats.base import ImageShape, Stage, as_bound, within
from art_ext.threats.candidates import corners_then_spread
from art_ext.threats.flow import as_reach, grid_unit
from art_ext.threats.sampling import pixel_grid, sample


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
    is_pose: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "pixels", as_reach("pixels", self.pixels))
        for name, below in (("degrees", np.inf), ("scale", 1), ("shear", 90)):
            object.__setattr__(self, name, as_bound(name, getattr(self, name), below))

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
        source_rows = sin * columns + (cos * rows - down + (height - 1) / 2)
        source_columns = (cos - slant * sin) * columns + ((-sin - slant * cos) * rows - right + (width - 1) / 2)
        moved = sample(x, source_columns, source_rows, held_inside=False)
        if not isinstance(pixel_range.low, Tensor) and not pixel_range.low:
            return moved
        covered = sample(torch.ones_like(x[:, :1]), source_columns, source_rows, held_inside=False)
        return moved + (1 - covered) * pixel_range.limits(x)[0]

    def trimmed(self, image_shape: ImageShape, span: np.ndarray) -> Stage:
        if type(self) is not Affine:
            return self
        return replace(self, degrees=min(self.degrees, 180), pixels=within(self.pixels, max(image_shape[1:])))

    def candidates(self) -> np.ndarray:
        return corners_then_spread(self.bounds()[1])

    def scaled(self, factor: float) -> Stage:
        return replace(
            self, **{name: np.multiply(factor, getattr(self, name)) for name in ("degrees", "pixels", "scale", "shear")}
        )

    def paper_unit(self, image_shape: ImageShape, span: np.ndarray) -> np.ndarray:
        return np.array([np.degrees(1), *grid_unit(image_shape), 1, np.degrees(1)])
