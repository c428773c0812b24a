"""Lowering a metric while staying across the decision boundary.

Each step is a damped Newton step on the Lagrangian. The metric's curvature comes from a running secant
per parameter, and the image's multiplier is solved so that the linearised margin lands just past zero.
That leaves no step size or multiplier to tune to a model, a metric or a stage's units.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from art_ext.solvers.attempts import Attempts
from art_ext.solvers.problem import Solution

Objective = Callable[[Tensor], Callable[[Tensor], Tensor]]
"""Given clean images, a differentiable function from changed ones to a distance per image."""

DAMPING = (0.65, 0.07)
MOMENTUM = 0.45
CURVATURE_MEMORY = 0.9
CURVATURE_FLOOR = 1e-2
TRUST = 0.7
"""The longest move towards the boundary, as a fraction of the length of the search's own solution."""
RIVALS, RIVAL_REACH, TRIAL_SHARE = 5, 3.0, 0.08


def least_visible(
    found: Attempts, objective: Objective, reported: Callable[[Tensor, Tensor], Tensor], steps: Tensor
) -> Solution:
    """Improve on each success in `found`, in at most `steps` (N,) gradient steps.

    :param reported: The metric that `objective` stands for. No result is worse in it than the search's.
    """
    box, problem = found.box, found.problem
    broken = found.done & (found.margin < found.clean_margin)
    quietest = _Quietest(found, objective)
    limit = found.tally.gradients + steps
    # A pose moves every edge, and the other stages then spend their budget on hiding that. So where there
    # are other stages, they first try alone.
    is_pose = box.is_pose
    mixed = bool(is_pose.any() & ~is_pose.all())
    moving = ~is_pose if mixed else torch.ones_like(is_pose)
    # The nearest class in logits need not be the nearest in the metric, so try a few before settling.
    gaps, order = found.clean_gaps.sort(dim=1, stable=True)
    trial = (TRIAL_SHARE * steps).long()
    if gaps.shape[1] > 2:
        near = gaps[:, :RIVALS] < RIVAL_REACH * gaps[:, :1]
        for rank in range(min(RIVALS, gaps.shape[1] - 1)):
            rows = broken & near[:, max(rank, 1)] & (trial > 1)
            quietest.slide(rows, found.unit, trial, moving, order[:, rank])
    if mixed:
        quietest.slide(broken, quietest.unit, (limit - found.tally.gradients) // 2, moving)
    quietest.slide(broken, quietest.unit, limit - found.tally.gradients, torch.ones_like(is_pose))
    for rows in problem.batches(len(steps)):
        part = problem.take(rows)
        with torch.no_grad():
            before, after = (reported(part.x, box.render(part, unit[rows])) for unit in (found.unit, quietest.unit))
        found.unit[rows] = torch.where((after < before)[:, None], quietest.unit[rows], found.unit[rows])
    return Solution(box.params(found.unit), found.tally)


class _Quietest:
    """For each image, the success with the lowest objective so far."""

    def __init__(self, found: Attempts, objective: Objective) -> None:
        self.found, self.objective = found, objective
        self.unit = found.unit.clone()
        self.distance = torch.full_like(found.margin, torch.inf)

    def slide(self, chosen: Tensor, start: Tensor, steps: Tensor, moving: Tensor, rivals: Tensor | None = None) -> None:
        """Move the `chosen` images along the boundary, with `rivals` or else with the nearest class.

        :param moving: False for the parameters to hold at zero.
        """
        rows = (chosen & (steps > 0)).nonzero()[:, 0]
        for part in self.found.problem.batches(len(rows)) if len(rows) else ():
            self._slide(rows[part], start * moving, steps, moving, rivals)

    def _slide(self, rows: Tensor, start: Tensor, steps: Tensor, moving: Tensor, rivals: Tensor | None) -> None:
        found, box = self.found, self.found.box
        problem, unit, lower, upper = found.problem.take(rows), start[rows], box.lower[rows], box.upper[rows]
        distance_to = self.objective(problem.x)
        move, unit_power, slope_power = (torch.zeros_like(unit) for _ in range(3))
        surprise, expected = torch.zeros_like(unit[:, 0]), torch.zeros_like(unit[:, 0])
        reach = TRUST * found.unit.norm(dim=1)
        step = 0
        while len(rows):
            image = box.render(problem, unit.requires_grad_())
            gaps, distance = problem.gaps(problem.scores(image)), distance_to(image)
            margin = gaps.amin(1) if rivals is None else gaps.gather(1, rivals[rows, None])[:, 0]
            slope = moving * torch.autograd.grad(distance.sum(), unit, retain_graph=True)[0].nan_to_num(0.0, 0.0, 0.0)
            normal = moving * found.tally.differentiate(rows, margin, image, unit)[0]
            unit, margin = unit.detach(), margin.detach()
            self._record(rows, unit, gaps.detach().amin(1), distance.detach())

            unit_power = unit_power.lerp(unit**2, 1 - CURVATURE_MEMORY)
            slope_power = slope_power.lerp(slope**2, 1 - CURVATURE_MEMORY)
            give = (_floored(unit_power) / _floored(slope_power)).sqrt()
            damping = DAMPING[0] * (DAMPING[1] / DAMPING[0]) ** (step / steps[rows, None])
            drift = unit + MOMENTUM * move - damping * give * slope
            # The boundary curves away, so aim past it by as much as the last predictions fell short.
            if step:
                surprise = surprise.lerp(margin - expected, 0.3)
            target = 2 * found.aim[rows] - surprise.clamp(min=0)
            landed = _land(
                drift, give * normal, normal, target - margin + (normal * unit).sum(1), lower, upper, reach[rows]
            )
            move, unit = landed - unit, landed
            expected = margin + (normal * move).sum(1)

            step += 1
            keep = (steps[rows] > step).nonzero()[:, 0]  # The step's one synchronisation with the device.
            if len(keep) < len(rows):
                state = (rows, unit, lower, upper, move, unit_power, slope_power, surprise, expected)
                rows, unit, lower, upper, move, unit_power, slope_power, surprise, expected = (t[keep] for t in state)
                if len(rows):
                    problem = problem.take(keep)
                    distance_to = self.objective(problem.x)

    def _record(self, rows: Tensor, unit: Tensor, margin: Tensor, distance: Tensor) -> None:
        better = (margin < self.found.aim[rows]) & (distance < self.distance[rows])
        self.unit[rows] = torch.where(better[:, None], unit, self.unit[rows])
        self.distance[rows] = torch.where(better, distance, self.distance[rows])


def _floored(power: Tensor) -> Tensor:
    return power + CURVATURE_FLOOR * power.mean(1, keepdim=True) + 1e-30


def _land(
    point: Tensor, direction: Tensor, normal: Tensor, level: Tensor, lower: Tensor, upper: Tensor, reach: Tensor
) -> Tensor:
    """Go from `point` against `direction`, inside the box and `reach`, until its product with `normal` is `level`."""
    point = point.clamp(lower, upper)
    direction = direction * torch.where(direction > 0, point > lower, point < upper)
    rate = normal * direction
    most = reach / (direction.norm(dim=1) + 1e-30)
    multiplier, landed = torch.zeros_like(level), point
    for _ in range(2):
        excess = (normal * landed).sum(1) - level
        multiplier = (multiplier + excess / (rate.sum(1) + 1e-30)).clamp(min=0).minimum(most)
        free = point - multiplier[:, None] * direction
        landed = free.clamp(lower, upper)
        rate = rate * (landed == free)
    return landed
