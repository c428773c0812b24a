"""A fixed number of steps from a random start, for training and transfer."""

from collections.abc import Callable, Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from art_ext.solvers.box import Box
from art_ext.solvers.heading import Heading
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
    trust_last: bool = False,
) -> Solution:
    """Take exactly `steps` steps and return each image's highest cross-entropy, whether or not it succeeds.

    :param sizes: A constant step for each stage, as a fraction of its budget. Where it is zero or left out, the
        steps shrink linearly and add up to 2 √steps budgets.
    :param noise: Draws (N, size) numbers in [0, 1) for the start. By default, from the images' seeds.
    :param share: How much of the threat's budget to use.
    :param trust_last: Return the last point unseen, which saves a forward pass.
    """
    box, tally = Box(problem, threat), Tally(problem)
    constant = box.vector(sizes or [0] * len(threat.stages))
    travel = 2 * steps**0.5
    heading = Heading(problem, box, torch.arange(len(problem.x), device=problem.x.device), share=share)
    drawn = noise(len(constant)) if noise else problem.uniform(len(constant), draw=0)
    best = unit = (share * (2 * drawn - 1)).clamp(heading.lower, heading.upper)
    lowest = torch.full_like(unit[:, 0], torch.inf)
    for step in range(steps if trust_last else steps + 1):
        with torch.set_grad_enabled(step < steps):
            value = problem.soft_margin(problem.scores(heading.render(unit)))
        best = torch.where((value < lowest)[:, None], unit, best)
        lowest = torch.fmin(lowest, value.detach())
        if step < steps:
            heading.aim(value, tally)
            size = torch.where(constant > 0, constant, 2 * travel * (steps - step) / (steps * (steps + 1)))
            unit = heading.step(share * size)
    tally.forwards += not trust_last
    return Solution(box.params(unit if trust_last else best), tally)
