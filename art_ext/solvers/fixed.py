"""A fixed number of steps from a random start, for training and transfer."""

from collections.abc import Callable, Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from art_ext.solvers.box import Box
from art_ext.solvers.problem import Problem, Solution, Tally
from art_ext.threats import Threat

DEFAULT_STEPS = 10


def default_step(steps: int) -> float:
    """As a fraction of the budget: enough to cross the whole box with some to spare (Madry et al. 2018)."""
    return min(2.5 / steps, 2.0)


def fixed_steps(
    problem: Problem,
    threat: Threat,
    steps: int,
    sizes: Sequence[ArrayLike] | None = None,
    noise: Callable[[int], Tensor] | None = None,
    share: float = 1.0,
) -> Solution:
    """Take exactly `steps` signed steps and return each image's highest cross-entropy, whether or not it succeeds.

    :param sizes: The step for each stage, as a fraction of its budget.
    :param noise: Draws (N, size) numbers in [0, 1) for the start. By default, from the images' seeds.
    :param share: How much of the threat's budget to use.
    """
    box, tally = Box(problem, threat), Tally(problem)
    size = share * box.vector(sizes or [default_step(steps)] * len(threat.stages))
    lower, upper = box.lower.clamp(min=-share), box.upper.clamp(max=share)
    drawn = noise(len(size)) if noise else problem.uniform(len(size), draw=0)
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
            unit = (unit.detach() - size * slope.sign()).clamp(lower, upper)
    tally.forwards += 1
    return Solution(box.params(best), tally)
