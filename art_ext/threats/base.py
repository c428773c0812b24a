"""The protocol that every threat follows, and composition with `>>`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from art_ext.image_format import PixelRange
from art_ext.threats.constraints import Box, Constraint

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

    def __mul__(self, factor: float) -> "Threat":
        """The threat with every budget times `factor`."""
        if not isinstance(factor, Real):
            return NotImplemented
        stages = tuple(stage.scaled(as_bound("factor", factor)) for stage in self.stages)
        return stages[0] if isinstance(self, Stage) else Chain(stages)

    __rmul__ = __mul__
    __array_ufunc__ = None  # So that a NumPy number on the left defers to `__rmul__`.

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
    is_pose: ClassVar[bool] = False
    """A few parameters change the whole image, and the loss over them has many basins. So steps in them are
    short, and the least visible attack first tries to do without them."""
    paper_rate: ClassVar[float] = 0.01
    """The highest learning rate at which the paper's optimiser combines this stage with another."""

    @abstractmethod
    def shape(self, image_shape: ImageShape) -> tuple[int, ...]:
        """The shape of one image's parameters, given its (C, H, W)."""

    @abstractmethod
    def bounds(self) -> tuple[ArrayLike, ArrayLike]:
        """The least and greatest parameters, each broadcastable to `shape`."""

    @abstractmethod
    def apply(self, x: Tensor, params: Tensor, pixel_range: PixelRange) -> Tensor:
        """Change images (N, C, H, W), differentiably in both `x` and `params`. The caller clips."""

    @property
    def constraint(self) -> Constraint:
        """The shape of the budget within the bounds."""
        return Box()

    def scaled(self, factor: float) -> "Stage":
        """This stage with its bounds times `factor`."""
        return Scaled(self, factor)

    def trimmed(self, image_shape: ImageShape, span: np.ndarray) -> "Stage":
        """This stage without any budget that can make no difference, for pixels whose channels span `span`.

        Steps are fractions of the budget, so an absurd one would make them all too long.
        """
        return self

    def candidates(self) -> ArrayLike | None:
        """Parameters (M, *shape) to try without gradients, likeliest first, where the loss has many basins."""
        return None

    @property
    def has_optimum(self) -> bool:
        """Whether steppers should head for `optimum` instead of following the gradient in the parameters."""
        return False

    def optimum(self, x: Tensor, slope: Tensor) -> Tensor:
        """The parameters within the bounds that minimise the sum of `slope * apply(x, params)`."""
        raise NotImplementedError(f"{type(self).__name__} sets `has_optimum`, so it must define `optimum`.")

    @property
    def solves_steps(self) -> bool:
        """Whether steps come from `best_step`."""
        return self.has_optimum

    def best_step(self, x: Tensor, slope: Tensor, params: Tensor, length: Tensor) -> Tensor:
        """Where to head from `params`, in a step of `length` budgets (N,), to lower `slope * apply(x, params)`."""
        return self.optimum(x, slope)

    def level(self, pixel_range: PixelRange, like: Tensor) -> Tensor | None:
        """The change of parameters that moves pixels by exactly one level, if there is such a thing."""
        return None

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


@dataclass(frozen=True)
class Scaled(Stage):
    """A user's stage with other bounds. What it knows of its own, such as its `optimum`, no longer holds."""

    stage: Stage
    factor: float

    def __post_init__(self) -> None:
        for name in ("pixelwise", "accepts_mask", "is_pose", "paper_rate", "penalty", "paper_unit"):
            object.__setattr__(self, name, getattr(self.stage, name))

    def shape(self, image_shape: ImageShape) -> tuple[int, ...]:
        return self.stage.shape(image_shape)

    def bounds(self) -> tuple[ArrayLike, ArrayLike]:
        lower, upper = self.stage.bounds()
        return np.multiply(self.factor, lower), np.multiply(self.factor, upper)

    def apply(self, x: Tensor, params: Tensor, pixel_range: PixelRange) -> Tensor:
        return self.stage.apply(x, params, pixel_range)

    @property
    def constraint(self) -> Constraint:
        return self.stage.constraint

    def candidates(self) -> ArrayLike | None:
        candidates = self.stage.candidates()
        return None if candidates is None else np.multiply(self.factor, candidates)

    def scaled(self, factor: float) -> Stage:
        return Scaled(self.stage, self.factor * factor)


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


def as_bound(name: str, value: ArrayLike, below: float = np.inf) -> float:
    """A checked budget that must be one number."""
    budget = as_budget(name, value, below)
    if isinstance(budget, tuple):
        raise TypeError(f"`{name}` must be one number, the bound in both directions, got {budget}.")
    return budget


def within(budget: ArrayLike, most: ArrayLike) -> float | tuple[float, ...]:
    """The budget, cut down to `most`."""
    return as_budget("budget", np.minimum(budget, most) if np.any(np.greater(budget, most)) else budget)
