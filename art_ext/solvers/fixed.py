"""A fixed number of steps from a random start, for training and transfer."""

from collections.abc import Callable, Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from art_ext.solvers.box import Box
from art_ext.solvers.problem import Problem, Solution, Tally
from art_ext.threats import Threat

DEFAULT_STEPS = 10


def fixed_steps(
    problem: Problem,
    threat: Threat,
    steps: int,
    sizes: Sequence[ArrayLike] | None = None,
    noise: Callable[[int], Tensor] | None = None,
    share: float = 1.0,
) -> Solution:
    """Take exactly `steps` signed steps and return each image's highest cross-entropy, whether or not it succeeds.

    :param sizes: A constant step for each stage, as a fraction of its budget. Where it is zero or left out, the
        steps shrink linearly and add up to 1.5 √steps budgets, and to no less than the width of the box.
    :param noise: Draws (N, size) numbers in [0, 1) for the start. By default, from the images' seeds.
    :param share: How much of the threat's budget to use.
    """
    box, tally = Box(problem, threat), Tally(problem)
    constant = box.vector(sizes or [0] * len(threat.stages))
    travel = max(2.0, 1.5 * steps**0.5)
    lower, upper = box.lower.clamp(min=-share), box.upper.clamp(max=share)
    drawn = noise(len(constant)) if noise else problem.uniform(len(constant), draw=0)
    best = unit = (share * (2 * drawn - 1)).clamp(lower, upper)
    lowest = torch.full_like(unit[:, 0], torch.inf)
    rows = torch.arange(len(unit), device=unit.device)
    for step in range(steps + 1):
        with torch.set_grad_enabled(step < steps):
            unit = unit.detach().requires_grad_(step < steps)
            image = box.render(problem, unit)
            value = problem.soft_margin(problem.scores(image))
        best = torch.where((value < lowest)[:, None], unit.detach(), best)
        lowest = torch.fmin(lowest, value.detach())
        if step < steps:
            slope = tally.differentiate(rows, value, image, unit)
            size = torch.where(constant > 0, constant, 2 * travel * (steps - step) / (steps * (steps + 1)))
            unit = (unit.detach() - share * size * slope.sign()).clamp(lower, upper)
    tally.forwards += 1
    return Solution(box.params(best), tally)
