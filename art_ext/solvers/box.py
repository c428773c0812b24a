"""A threat's parameters as one flat vector per image, scaled so that 1 is the budget."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from art_ext.solvers.problem import Problem
from art_ext.threats import Threat


class Box:
    """Converts between unit vectors (N, D) and stage parameters, and holds their bounds (N, D)."""

    def __init__(self, problem: Problem, threat: Threat) -> None:
        self.threat = threat
        self._like = problem.x
        self.shapes = [stage.shape(tuple(problem.x.shape[1:])) for stage in threat.stages]
        self.sizes = [math.prod(shape) for shape in self.shapes]
        lower = self.vector(stage.bounds()[0] for stage in threat.stages)
        upper = self.vector(stage.bounds()[1] for stage in threat.stages)
        radius = torch.maximum(-lower, upper)
        self.radius = torch.where(radius > 0, radius, 1)
        self.radii = self.split(self.radius[None])
        lower, upper = lower.repeat(len(problem.x), 1), upper.repeat(len(problem.x), 1)
        for index, (least, most) in enumerate(zip(self.split(lower), self.split(upper), strict=True)):
            stage = threat.stages[index]
            room = stage.room(problem.x, problem.pixel_range, len(self.sizes) == 1) if index == 0 else None
            if room is not None:
                least.clamp_(min=room[0])
                most.clamp_(max=room[1])
            if problem.mask is not None and stage.pixelwise:
                fixed = ~problem.mask.any(1, keepdim=True)
                least.masked_fill_(fixed, 0)
                most.masked_fill_(fixed, 0)
        self.lower, self.upper = lower / self.radius, upper / self.radius

    def vector(self, per_stage: Iterable[ArrayLike]) -> Tensor:
        """One value or array per stage, spread over that stage's parameters: (D,)."""
        parts = [np.broadcast_to(part, shape).ravel() for part, shape in zip(per_stage, self.shapes, strict=True)]
        return torch.as_tensor(np.concatenate(parts), dtype=self._like.dtype, device=self._like.device)

    @cached_property
    def candidates(self) -> list[ArrayLike | None]:
        return [stage.candidates() for stage in self.threat.stages]

    @cached_property
    def is_pose(self) -> Tensor:
        """Which parameters belong to a stage with candidates: (D,)."""
        return self.vector(poses is not None for poses in self.candidates) > 0

    def split(self, flat: Tensor) -> list[Tensor]:
        """A view of (N, D) for each stage, in its shape."""
        parts = flat.split(self.sizes, dim=1)
        return [part.view(len(flat), *shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def params(self, unit: Tensor) -> list[Tensor]:
        return self.split(unit * self.radius)

    def unit(self, params: Sequence[Tensor]) -> Tensor:
        return torch.cat([values.reshape(len(values), -1) for values in params], dim=1) / self.radius

    def render(self, problem: Problem, unit: Tensor) -> Tensor:
        return problem.render(self.threat, self.params(unit))
