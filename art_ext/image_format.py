"""How the caller's images are laid out, and which values their pixels may take."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

RANGE_TOLERANCE = 1e-5
"""The share of the range by which float rounding may carry a pixel outside it."""
SAVED_LEVELS = 256
MOST_CHANNELS = 4


def with_gradient_of(value: Tensor, surrogate: Tensor) -> Tensor:
    """Exactly `value`, differentiated as if it were `surrogate`."""
    if not surrogate.requires_grad:
        return value
    return value.detach() + (surrogate - surrogate.detach())


@dataclass(frozen=True, eq=False)
class PixelRange:
    """What stages see of an `ImageFormat`: bounds that broadcast against (N, C, H, W), and the levels between.

    `PixelRange()` is unbounded.
    """

    low: Any = None
    high: Any = None
    levels: int | None = None

    @property
    def slack(self) -> float:
        """A value this close to a level, in levels, is on it: float32 cannot hold k/255 exactly."""
        return 3e-7 * (self.levels or 0)

    def limits(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """The bounds as tensors beside `like`, infinite where there are none."""
        bounds = (-torch.inf, torch.inf) if self.low is None else (self.low, self.high)
        low, high = (b.to(like) if isinstance(b, Tensor) else like.new_full((), b) for b in bounds)
        return low, high

    def clip(self, x: Tensor) -> Tensor:
        """Clip, passing the gradient through so that a saturated pixel can come back."""
        if self.low is None:
            return x
        clipped = x.clone()
        clipped.detach().clamp_(*(self.limits(x) if isinstance(self.low, Tensor) else (self.low, self.high)))
        return clipped

    def to_unit(self, x: Tensor) -> Tensor:
        """The images scaled so that the range is [0, 1]."""
        if not isinstance(self.low, Tensor) and (self.low, self.high) == (0, 1):
            return x
        low, high = self.limits(x)
        return (x - low) / (high - low)

    def to_levels(self, x: Tensor) -> Tensor:
        """Pixel values counted in levels above the lower bound."""
        assert self.levels is not None
        return self.to_unit(x) * (self.levels - 1)

    def from_levels(self, count: Tensor) -> Tensor:
        """The inverse of `to_levels`, with the same bits as `uint8 / 255` gives."""
        assert self.levels is not None
        low, high = self.limits(count)
        # CUDA turns division by a Python number into an inexact multiplication.
        return (low + count * (high - low) / high.new_full((), self.levels - 1)).clamp(low, high)

    def round(self, image: Tensor, original: Tensor) -> Tensor:
        """Round to the levels, if any. A pixel that stays on its original level keeps its original bits."""
        if self.levels is None:
            return image
        count = self.to_levels(image.detach()).round()
        unmoved = (count - self.to_levels(original)).abs() < self.slack
        return with_gradient_of(torch.where(unmoved, original, self.from_levels(count)), image)

    def holds(self, images: Tensor, resolution: float = 0.0) -> Tensor:
        """Whether each image lies on the levels, to within what standardising it in float32 would move it.

        :param resolution: The relative precision of the type that the images came in, if that is coarser.
        """
        count = self.to_levels(images)
        return (count - count.round()).abs().amax((1, 2, 3)) < max(4 * self.slack, resolution * (self.levels or 0))

    def same(self, first: Tensor, second: Tensor) -> Tensor:
        """Whether two images differ by no more than that."""
        if self.low is None:
            return (first == second).flatten(1).all(1)
        return (self.to_unit(first) - self.to_unit(second)).abs().amax((1, 2, 3)) < 1.2e-6

    def as_saved(self) -> "PixelRange":
        """The same bounds with the levels of an 8-bit file."""
        return replace(self, levels=SAVED_LEVELS)


@dataclass(frozen=True, eq=False)
class ImageFormat:
    """The layout, range and levels of the caller's images. Everything below the attacks works on (N, C, H, W).

    :param shape: Of one image: (C, H, W), (H, W, C), or (H, W) for grey ones.
    :param bounds: The least and the greatest image, (2, *shape), or None if unbounded.
    :param levels: How many values a pixel may take between its bounds, or None for any.
    """

    shape: tuple[int, ...]
    channels_first: bool = True
    bounds: np.ndarray | None = None
    levels: int | None = None

    @classmethod
    def of(
        cls, shape: tuple[int, ...], channels_first: bool | None, clip_values: Any = None, levels: int | None = None
    ) -> "ImageFormat":
        """:param channels_first: None for a classifier that does not say, such as ART's black box.
        :param clip_values: (low, high), each a number, one per channel, or an array that fits an image.
        """
        if channels_first is None:
            channels_first = shape[0] <= MOST_CHANNELS or shape[-1] > MOST_CHANNELS
        unbounded = cls(tuple(shape), bool(channels_first))
        if clip_values is None:
            return unbounded
        try:
            bounds = np.stack([unbounded._spread(np.asarray(bound, np.float64)) for bound in clip_values])
            low, high = bounds
        except (TypeError, ValueError):
            raise ValueError(
                f"`clip_values` must be (low, high), each a number or one per channel, but {clip_values!r} does "
                f"not fit images of shape {tuple(shape)} with channels_first={channels_first}."
            ) from None
        if not (np.isfinite(bounds).all() and (low < high).all()):
            raise ValueError(f"`clip_values` must be finite with low < high, got {clip_values!r}.")
        return replace(unbounded, bounds=bounds, levels=levels)

    def _spread(self, bound: np.ndarray) -> np.ndarray:
        if bound.shape == self.image_shape[:1] and len(self.shape) == 3 and self.channels_first:
            bound = bound[:, None, None]
        elif bound.size == np.prod(self.shape):
            bound = bound.reshape(self.shape)
        return np.broadcast_to(bound, (1, *self.shape))[0]

    @property
    def image_shape(self) -> tuple[int, ...]:
        """(C, H, W)."""
        if len(self.shape) == 2:
            return (1, *self.shape)
        return self.shape if self.channels_first else (self.shape[2], *self.shape[:2])

    def inward(self, batch: Tensor) -> Tensor:
        if batch.ndim == 3:
            return batch[:, None]
        return batch if self.channels_first else batch.movedim(3, 1)

    def outward(self, batch: Tensor) -> Tensor:
        if len(self.shape) == 2:
            return batch.squeeze(1)
        return batch if self.channels_first else batch.movedim(1, 3)

    def load(self, batch: np.ndarray, device: torch.device, dtype: type = np.float32) -> Tensor:
        """A copy of the caller's batch on the device, as (N, C, H, W)."""
        return self.inward(torch.from_numpy(np.array(batch, dtype, order="C")).to(device)).contiguous()

    def unload(self, batch: Tensor) -> np.ndarray:
        return self.outward(batch.detach()).contiguous().cpu().numpy()

    def pixel_range(self, device: torch.device, dtype: type = np.float32) -> PixelRange:
        if self.bounds is None:
            return PixelRange()
        low, high = self.bounds.astype(dtype)
        if low.min() == low.max() and high.min() == high.max():
            return PixelRange(float(low.min()), float(high.max()), self.levels)
        least, most = self.load(self.bounds, device, dtype).split(1)
        return PixelRange(least, most, self.levels)

    def channel_bounds(self) -> np.ndarray:
        """The least and the greatest value of each channel, (2, C)."""
        assert self.bounds is not None
        low, high = self.load(self.bounds, torch.device("cpu"), np.float64).numpy()
        return np.stack([low.min((1, 2)), high.max((1, 2))])
