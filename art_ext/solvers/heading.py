"""Where a descent should go next: the point of the box that is best for a linear model of the loss."""

import torch
from torch import Tensor

from art_ext.solvers.box import Box
from art_ext.solvers.problem import Problem, Tally
from art_ext.threats.base import Trace


class Heading:
    """Follows the images in `rows` through a descent: `render`, then `aim`, then `step`.

    The goal is the corner that the gradient points to, unless a stage knows its own `optimum`.

    :param share: How much of the threat's budget to use.
    """

    def __init__(self, problem: Problem, box: Box, rows: Tensor, momentum: float = 0.0, share: float = 1.0) -> None:
        self.problem, self.box, self.rows, self.momentum = problem.take(rows), box, rows, momentum
        self.lower, self.upper = box.lower[rows].clamp(min=-share), box.upper[rows].clamp(max=share)
        self._velocities: list[Tensor] = []

    def render(self, unit: Tensor) -> Tensor:
        self._unit, self._trace = unit.detach().requires_grad_(), Trace()
        self._image = self.problem.render(self.box.threat, self.box.params(self._unit), self._trace)
        return self._image

    def aim(self, loss: Tensor, tally: Tally) -> Tensor:
        """Set the goal from the loss of the images last rendered. Returns the gradient in the parameters."""
        stages = self.box.threat.stages
        solved = [index for index in self._trace if stages[index].has_optimum]
        outputs = [self._trace[index][1] for index in solved]
        slopes = tally.differentiate(self.rows, loss, self._image, self._unit, *outputs)
        velocity, *pulls = self._smoothed(slopes)
        self._goal = self._unit.detach() - 2 * velocity.sign()
        for index, pull in zip(solved, pulls, strict=True):
            optimum = stages[index].optimum(self._trace[index][0].detach(), pull)
            torch.div(optimum, self.box.radii[index], out=self.box.split(self._goal)[index])
        return slopes[0]

    def step(self, length: Tensor | float) -> Tensor:
        """The parameters after each has moved at most `length` towards the goal."""
        unit = self._unit.detach()
        return self._goal.clamp(unit - length, unit + length).clamp(self.lower, self.upper)

    def keep(self, positions: Tensor) -> None:
        """Drop all images but these."""
        self.problem = self.problem.take(positions)
        self.rows, self.lower, self.upper = self.rows[positions], self.lower[positions], self.upper[positions]
        self._velocities = [velocity[positions] for velocity in self._velocities]

    def _smoothed(self, slopes: list[Tensor]) -> list[Tensor]:
        if not self.momentum:
            return slopes
        sizes = [slope.abs().mean(tuple(range(1, slope.ndim)), keepdim=True) + 1e-38 for slope in slopes]
        scaled = [slope / size for slope, size in zip(slopes, sizes, strict=True)]
        for new, old in zip(scaled, self._velocities, strict=False):
            new.add_(old, alpha=self.momentum)
        self._velocities = scaled
        return scaled
