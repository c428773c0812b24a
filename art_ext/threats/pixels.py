"""The values that a pixel may take."""

from dataclasses import dataclass

import torch
from torch import Tensor


def with_gradient_of(value: Tensor, surrogate: Tensor) -> Tensor:
    """Exactly `value`, differentiated as if it were `surrogate`."""
    if not surrogate.requires_grad:
        return value
    return value.detach() + (surrogate - surrogate.detach())


@dataclass(frozen=True, eq=False)
class PixelRange:
    """Clip bounds that broadcast against (N, C, H, W), and optionally how many levels lie between them.

    `PixelRange()` is unbounded.
    """

    low: Tensor | float | None = None
    high: Tensor | float | None = None
    levels: int | None = None

    @property
    def slack(self) -> float:
        """A value this close to a level, in levels, is on it: float32 cannot hold k/255 exactly."""
        return 3e-7 * (self.levels or 0)

    def limits(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """The bounds as tensors beside `like`, infinite where there are none."""
        low = -torch.inf if self.low is None else self.low
        high = torch.inf if self.high is None else self.high
        return torch.as_tensor(low, dtype=like.dtype, device=like.device), torch.as_tensor(
            high, dtype=like.dtype, device=like.device
        )

    def clip(self, x: Tensor) -> Tensor:
        """Clip, passing the gradient through so that a saturated pixel can come back."""
        if self.low is None:
            return x
        clipped = x.clone()
        clipped.detach().clamp_(*self.limits(x))
        return clipped

    def to_levels(self, x: Tensor) -> Tensor:
        """Pixel values counted in levels above the lower bound."""
        assert self.levels is not None
        low, high = self.limits(x)
        return (x - low) / (high - low) * (self.levels - 1)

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
