"""The protocol that every threat follows, and composition with `>>`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from art_ext.threats.pixels import PixelRange

ImageShape = tuple[int, ...]
Trace = dict[int, tuple[Tensor, Tensor]]
"""By position, the images that enter and leave each stage."""


class Threat(ABC):
    """An immutable description of the changes allowed: one stage, or several joined by `>>`."""

    @property
    @abstractmethod
    def stages(self) -> tuple["Stage", ...]:
        """The stages in the order in which they act."""

    def __rshift__(self, other: "Threat") -> "Chain":
        if not isinstance(other, Threat):
            return NotImplemented
        return Chain(self.stages + other.stages)

    def render(
        self,
        x: Tensor,
        params: Sequence[Tensor],
        pixel_range: PixelRange,
        mask: Tensor | None = None,
        trace: Trace | None = None,
    ) -> Tensor:
        """Apply each stage with its parameters, clipping after each and rounding to levels at the end.

        :param x: Images (N, C, H, W).
        :param params: One tensor per stage, in that stage's units, with the image on the first axis.
        :param mask: False where a pixel must stay as it is.
        :param trace: Filled in for the stages that are switched on.
        """
        image = x
        for index, (stage, values) in enumerate(zip(self.stages, params, strict=True)):
            if not stage.is_off:
                changed = stage.apply(image, values, pixel_range)
                if trace is not None:
                    trace[index] = image, changed
                image = pixel_range.clip(changed)
                if mask is not None:
                    image = torch.where(mask, image, x)
        image = pixel_range.round(image, x)
        return image if mask is None or pixel_range.levels is None else torch.where(mask, image, x)


class Stage(Threat):
    """One kind of change. Subclass it with `shape`, `bounds` and `apply`; the rest is optional.

    Zero parameters must give the image back, and the bounds must include zero.
    """

    pixelwise: ClassVar[bool] = False
    """The parameters are (K, H, W), so they follow the caller's layout and are zero under a mask."""
    accepts_mask: ClassVar[bool] = True

    @abstractmethod
    def shape(self, image_shape: ImageShape) -> tuple[int, ...]:
        """The shape of one image's parameters, given its (C, H, W)."""

    @abstractmethod
    def bounds(self) -> tuple[ArrayLike, ArrayLike]:
        """The least and greatest parameters, each broadcastable to `shape`."""

    @abstractmethod
    def apply(self, x: Tensor, params: Tensor, pixel_range: PixelRange) -> Tensor:
        """Change images (N, C, H, W), differentiably in both `x` and `params`. The caller clips."""

    def candidates(self) -> ArrayLike | None:
        """Parameters (M, *shape) to try without gradients, likeliest first, where the loss has many basins."""
        return None

    @property
    def has_optimum(self) -> bool:
        """Whether solvers should head for `optimum` instead of following the gradient in the parameters."""
        return False

    def optimum(self, x: Tensor, slope: Tensor) -> Tensor:
        """The parameters within the bounds that minimise the sum of `slope * apply(x, params)`."""
        raise NotImplementedError(f"{type(self).__name__} sets `has_optimum`, so it must define `optimum`.")

    def room(self, x: Tensor, pixel_range: PixelRange, alone: bool) -> tuple[Tensor, Tensor] | None:
        """Tighter bounds per image for when this stage acts first, on `x` itself, or even `alone`."""
        return None

    def penalty(self, params: Tensor) -> Tensor | None:
        """A cost per image that the paper's optimiser adds to its loss."""
        return None

    def paper_unit(self, image_shape: ImageShape, span: np.ndarray) -> ArrayLike:
        """How many of this stage's units make one unit of the paper's optimiser, for pixels spanning `span`."""
        return 1.0

    @property
    def stages(self) -> tuple["Stage", ...]:
        return (self,)

    @property
    def is_off(self) -> bool:
        """Whether the budget is zero."""
        return not any(np.count_nonzero(bound) for bound in self.bounds())


@dataclass(frozen=True, repr=False)
class Chain(Threat):
    """Stages applied in order and optimised together; `a >> b` makes one."""

    links: tuple[Stage, ...]

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.links

    def __repr__(self) -> str:
        return " >> ".join(map(repr, self.links))


def as_budget(name: str, value: ArrayLike, below: float = np.inf) -> float | tuple[float, ...]:
    """A checked budget as a float, or as a tuple where it has one entry per channel or axis."""
    array = np.asarray(value).squeeze()
    if array.dtype.kind not in "iuf" or array.ndim > 1 or array.size == 0:
        raise TypeError(f"`{name}` must be a number or a flat sequence of numbers, got {value!r}.")
    if not np.all((array >= 0) & (array < below)):
        limit = "finite" if below == np.inf else f"below {below:g}"
        raise ValueError(
            f"`{name}` is a budget, so it must be non-negative and {limit}, got {value!r}. "
            "Give the largest size of change allowed, or 0 to switch it off."
        )
    return float(array) if array.ndim == 0 else tuple(map(float, array))
