"""A threat's parameters as one point per image: a flat vector, scaled so that 1 is the budget."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from art_ext.image_format import ImageFormat, PixelRange
from art_ext.threats.base import Chain, ImageShape, Threat, Trace
from art_ext.threats.constraints import Box
from art_ext.threats.delta import Delta


@dataclass(frozen=True)
class Rendering:
    """Images made from points, with what it takes to carry a gradient back to them."""

    point: Tensor
    image: Tensor
    trace: Trace
    """For the stages that solve their own steps."""

    def pull_back(self, image_slope: Tensor) -> list[Tensor]:
        """The gradient in the point, then in the output of each traced stage."""
        inputs = [self.point, *(output for _, output in self.trace.values())]
        if not self.image.requires_grad:
            return [torch.zeros_like(values) for values in inputs]
        slopes = torch.autograd.grad(self.image, inputs, image_slope, retain_graph=True, materialize_grads=True)
        return [slope.nan_to_num(0.0, 0.0, 0.0) for slope in slopes]


class Space:
    """The points (N, size) that a threat allows on images of one shape. No stage may be switched off."""

    def __init__(self, threat: Threat, image_shape: ImageShape, pixel_range: PixelRange, device: torch.device) -> None:
        self.threat, self.image_shape, self.pixel_range, self.device = threat, image_shape, pixel_range, device
        self.stages = threat.stages
        self.shapes = [tuple(stage.shape(image_shape)) for stage in self.stages]
        self.sizes = [math.prod(shape) for shape in self.shapes]
        self.size = sum(self.sizes)
        lower, upper = (self.vector(stage.bounds()[side] for stage in self.stages) for side in (0, 1))
        radius = torch.maximum(-lower, upper)
        self.radius = torch.where(radius > 0, radius, 1)
        self._bounds = lower, upper
        self.constraints = [stage.constraint for stage in self.stages]
        self.is_box = all(isinstance(constraint, Box) for constraint in self.constraints)
        self.is_pose = self.vector(stage.is_pose for stage in self.stages) > 0
        self.has_pose = any(stage.is_pose for stage in self.stages)
        self._level = self._find_level()
        self.solved = [index for index, stage in enumerate(self.stages) if stage.solves_steps]

    @classmethod
    def of(cls, threat: Threat, image_format: ImageFormat, device: torch.device) -> "Space":
        """For the stages that are switched on, without any budget that can make no difference."""
        shape = image_format.image_shape
        span = np.array(np.inf) if image_format.bounds is None else np.diff(image_format.channel_bounds(), axis=0)[0]
        stages = tuple(stage.trimmed(shape, span) for stage in threat.stages if not stage.is_off)
        return cls(Chain(stages), shape, image_format.pixel_range(device), device)

    def vector(self, per_stage: Iterable[ArrayLike]) -> Tensor:
        """One value or array per stage, spread over that stage's parameters: (size,)."""
        parts = [np.broadcast_to(part, shape).ravel() for part, shape in zip(per_stage, self.shapes, strict=True)]
        return torch.as_tensor(np.concatenate([[], *parts]), dtype=torch.float32, device=self.device)

    def split(self, flat: Tensor) -> list[Tensor]:
        """A view of (N, size) for each stage, in its shape."""
        parts = flat.split(self.sizes, dim=1) if len(self.sizes) > 1 else [flat] * len(self.sizes)
        return [part.view(len(flat), *shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def params(self, point: Tensor) -> list[Tensor]:
        """Each stage's parameters, in its own units."""
        return self.split(point * self.radius)

    def limits(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """The least and the greatest point for each image."""
        lower, upper = (bound.repeat(len(x), 1) for bound in self._bounds)
        for index, (least, most) in enumerate(zip(self.split(lower), self.split(upper), strict=True)):
            stage = self.stages[index]
            room = stage.room(x, self.pixel_range, len(self.stages) == 1) if index == 0 else None
            if room is not None:
                least.clamp_(min=room[0])
                most.clamp_(max=room[1])
            if mask is not None and stage.pixelwise:
                fixed = ~mask.any(1, keepdim=True)
                least.masked_fill_(fixed, 0)
                most.masked_fill_(fixed, 0)
        return lower.div_(self.radius), upper.div_(self.radius)

    def limits_at(self, scale: Tensor, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """An image's limits under the threat times `scale`, (N, 1), for points that are divided by it."""
        least, most = (bound / self.radius for bound in self._bounds)
        return (lower / scale).maximum(least), (upper / scale).minimum(most)

    def gauge(self, point: Tensor) -> Tensor:
        """The least scale of the threat that holds each point."""
        least, most = self._bounds
        shares = (point * self.radius / torch.where(point < 0, least, most)).nan_to_num(0.0, 0.0, 0.0)
        parts = zip(self.constraints, shares.split(self.sizes, dim=1), strict=True)
        return torch.stack([constraint.gauge(part) for constraint, part in parts]).amax(0)

    def scale_of(self, x: Tensor, rendering: Rendering) -> Tensor:
        """The same of what was rendered. A lone δ counts as it is after rounding to levels."""
        is_rounded = self.pixel_range.levels and len(self.stages) == 1 and isinstance(self.stages[0], Delta)
        point = (rendering.image - x).flatten(1) / self.radius if is_rounded else rendering.point
        return self.gauge(point.detach())

    def _find_level(self) -> Tensor | None:
        """The step of each parameter that moves pixels by one level, or zero where its budget has no room: (size,)."""
        if self.pixel_range.low is None:
            return None
        pixel_range = self.pixel_range if self.pixel_range.levels else self.pixel_range.as_saved()
        steps = torch.zeros_like(self.radius)[None]
        for stage, values in zip(self.stages, self.split(steps), strict=True):
            if (level := stage.level(pixel_range, steps)) is not None:
                values.copy_(level)
        steps = steps[0] / self.radius
        return torch.where(steps <= 1.001, steps, 0) if ((steps > 0) & (steps <= 1.001)).any() else None

    def saved(self, x: Tensor, point: Tensor, image: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """The point's image as an 8-bit file would hold it, and the point that must be handed back for that file.

        That is `point` itself, unless rounding would carry a lone δ past its budget. Then it is one on whole levels.
        """
        if self.pixel_range.low is None or self.pixel_range.levels:
            return image, point
        nearest = self.pixel_range.as_saved().round(image, x)
        if len(self.stages) > 1 or not isinstance(self.stages[0], Delta):
            return nearest, point
        beyond = self.constraints[0].gauge((nearest - x).flatten(1) / self.radius) > 1 + 1e-4
        if not beyond.any():
            return nearest, point
        on_grid = Space(self.threat, self.image_shape, self.pixel_range.as_saved(), self.device)
        inside = on_grid.render(x, on_grid.project(point, *on_grid.limits(x, mask)), mask).image
        moved = self.project((inside - x).flatten(1) / self.radius, *self.limits(x, mask))
        return torch.where(beyond[:, None, None, None], inside, nearest), torch.where(beyond[:, None], moved, point)

    def render(self, x: Tensor, point: Tensor, mask: Tensor | None, differentiable: bool = False) -> Rendering:
        point, trace = point.detach().requires_grad_(differentiable), Trace()
        with torch.set_grad_enabled(differentiable):
            image = self.threat.render(x, self.params(point), self.pixel_range, mask, trace)
        return Rendering(point, image, {index: trace[index] for index in self.solved})

    def project(self, point: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        return self._by_stage("project", point, lower, upper)

    def steepest(self, slope: Tensor) -> Tensor:
        return self._by_stage("steepest", slope)

    def sample(self, normal: Tensor) -> Tensor:
        return self._by_stage("sample", normal)

    def best(self, slope: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        return self._by_stage("best", slope, lower, upper)

    def step(
        self, start: Tensor, seen: Rendering, slopes: Sequence[Tensor], length: Tensor, fine: Tensor | None = None
    ) -> Tensor:
        """Move `length` budgets, (N, 1) or (N, size), towards where a linear model of the loss is lowest.

        :param slopes: As `seen.pull_back` gives them, or a running average of such.
        :param fine: The rows whose step is to leave an 8-bit image on its levels, so that it survives saving.
        """
        if fine is not None and self._level is not None:
            length = torch.where(
                fine[:, None] & (self._level > 0), _in_whole_levels(length, self._level, slopes[0]), length
            )
        move = self.steepest(slopes[0]).mul_(-length)
        for (index, (before, _)), slope in zip(seen.trace.items(), slopes[1:], strict=True):
            now, radius, far = (self.split(v)[index] for v in (start, self.radius[None], length.expand_as(start)))
            goal = self.stages[index].best_step(before.detach(), slope, now * radius, far.flatten(1)[:, 0])
            self.split(move)[index].copy_((goal / radius).sub_(now).clamp_(-far, far))
        return move.add_(start)

    def _by_stage(self, method: str, *flat: Tensor) -> Tensor:
        methods: list[Callable[..., Tensor]] = [getattr(constraint, method) for constraint in self.constraints]
        if self.is_box:
            return methods[0](*flat)
        parts = zip(*(values.split(self.sizes, dim=1) for values in flat), strict=True)
        return torch.cat([function(*part) for function, part in zip(methods, parts, strict=True)], dim=1)


def _in_whole_levels(length: Tensor, level: Tensor, slope: Tensor) -> Tensor:
    """A step of less than a level moves only about that share of the values: those with the steepest `slope`."""
    levels, steepness = length / (level + 1e-30), slope.abs().mul_(level > 0)
    # Slopes are spread about exponentially, which gives the quantile without sorting.
    least = -levels.log() * (steepness.sum(1, keepdim=True) / (level > 0).sum())
    moves = steepness >= least.minimum(steepness.amax(1, keepdim=True))
    return levels.round_().clamp_(1, 1e4).mul_(level).mul_(moves)
