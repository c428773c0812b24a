"""Lowering a metric while staying across the decision boundary.

Each step is a damped Newton step on the Lagrangian. The metric's curvature comes from a running secant
per parameter, and the image's multiplier is solved so that the linearised margin lands just past zero.
That leaves no step size or multiplier to tune to a model or a stage's units. Only `SlideSteps` follow the metric.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from art_ext.metrics.objectives import Objective
from art_ext.steppers.base import Answer, Problem, Query, Slots, Start, Stepper, Verdict, per_slot
from art_ext.steppers.rows import dot

CURVATURE_MEMORY = 0.7
CURVATURE_FLOOR = 1e-2
HALVINGS = 6
REACH = 0.7
"""The longest move towards the boundary, as a share of the length of the point that a lane is given."""
LONGEST_STRIDE = 64
MEMORY = 8
"""The steps over which progress counts as recent."""


class SlideSteps(NamedTuple):
    """The damping falls from `first` to `last`.

    :param enough: It wins at a success of this size.
    :param hope: It ends once its recent progress, kept up to the last step, would leave the size above this.
    :param stages: If given, only these move, and the others are at rest.
    """

    first: float
    last: float
    momentum: float
    enough: float = -math.inf
    hope: float = math.inf
    stages: tuple[int, ...] | None = None


class SlideState(NamedTuple):
    """:param expected: The loss that the last step's linear model foretold.
    :param stride: A factor on the reach, which grows while steps end short of the boundary.
    :param fall: By how much the logarithm of the `least` size has lately fallen in a step.
    """

    point: Tensor
    move: Tensor
    moving: Tensor
    point_power: Tensor
    slope_power: Tensor
    surprise: Tensor
    expected: Tensor
    stride: Tensor
    least: Tensor
    fall: Tensor
    reference: tuple[Tensor, ...]
    settings: tuple[Tensor, ...]


class Slide(Stepper[SlideSteps, SlideState]):
    def __init__(self, problem: Problem, objective: Objective) -> None:
        super().__init__(problem)
        self.objective = objective

    @torch.no_grad()
    def init(self, settings: SlideSteps, start: Start, slots: Slots) -> SlideState:
        moving = torch.full_like(start.point, settings.stages is None)
        for stage in settings.stages or ():
            self.space.split(moving)[stage].fill_(1)
        for stage, moves, given in zip(self.space.stages, *map(self.space.split, (moving, start.point)), strict=True):
            # Even a tiny pose blurs every pixel, and the gradient at zero does not show that cost.
            if stage.is_pose and not stage.accepts_mask:
                moves.flatten(1).mul_(given.flatten(1).any(1, keepdim=True))
        *columns, zero = per_slot(start, *settings[:-1], 0)
        point = start.point * moving * torch.where(self.space.is_pose, 1, start.near_boundary[:, None])
        zeros, reference = torch.zeros_like(point), tuple(self.objective.reference(slots.images.x))
        columns.append(REACH * start.point.norm(dim=1))
        return SlideState(
            point, zeros, moving, zeros, zeros, zero, zero, zero + 1, start.size, zero, reference, tuple(columns)
        )

    def ask(self, state: SlideState, slots: Slots) -> Query:
        return Query(state.point)

    def tell(self, state: SlideState, slots: Slots, answer: Answer) -> tuple[SlideState, Verdict]:
        distance, size = self.objective.measure(state.reference, answer.rendering.image)
        fooled, (first, last, momentum, enough, hope, reach) = answer.margin < 0, state.settings
        score = torch.where(fooled, distance.detach() if self.objective.budgets is None else size, torch.inf)
        # A point just short of the boundary shows progress too.
        least = state.least.minimum(torch.where(fooled | (slots.step > MEMORY), size, torch.inf))
        fall = state.fall.lerp((state.least / least).log().nan_to_num(0.0, 0.0), 1 / MEMORY)
        forecast = least * (-fall * (slots.steps - slots.step)).exp()
        verdict = Verdict(score, fooled & (size < enough), (slots.step > 2 * MEMORY) & (forecast > hope))
        if not answer.slopes:
            return state, verdict
        slope = torch.autograd.grad(distance.sum(), answer.rendering.point)[0].nan_to_num(0.0, 0.0, 0.0) * state.moving
        point, normal = state.point, answer.slopes[0] * state.moving
        point_power = state.point_power.lerp(point**2, 1 - CURVATURE_MEMORY)
        slope_power = state.slope_power.lerp(slope**2, 1 - CURVATURE_MEMORY)
        give = (_floored(point_power) / _floored(slope_power)).sqrt_()
        damping = first * (last / first) ** (slots.step / slots.steps)
        drift = point.addcmul(state.move, momentum[:, None]).addcmul_(give * slope, -damping[:, None])
        # The boundary curves away, so aim past it by as much as the last predictions fell short.
        surprise = torch.where(slots.step > 0, state.surprise.lerp(answer.loss - state.expected, 0.3), 0)
        level = dot(normal, point) - answer.loss - surprise.clamp(min=0) - 1e-3
        landed = _land(drift, give * normal, normal, level, slots.lower, slots.upper, reach * state.stride)
        landed = landed if self.space.is_box else self.space.project(landed, slots.lower, slots.upper)
        move = landed - point
        expected = answer.loss + dot(normal, move)
        stride = torch.where(expected > 0, 2 * state.stride, state.stride / 1.2).clamp(1, LONGEST_STRIDE)
        moved = landed, move, state.moving, point_power, slope_power, surprise, expected, stride, least, fall
        return SlideState(*moved, state.reference, state.settings), verdict


def _floored(power: Tensor) -> Tensor:
    return power + (CURVATURE_FLOOR * power.mean(1, keepdim=True) + 1e-30)


def _land(
    point: Tensor, direction: Tensor, normal: Tensor, level: Tensor, lower: Tensor, upper: Tensor, reach: Tensor
) -> Tensor:
    """Go from `point` against `direction`, inside the box and `reach`, until its product with `normal` is `level`.

    That product only falls on the way, so bisection finds the place even where most parameters are on their bounds.
    """

    def landed(multiplier: Tensor) -> Tensor:
        return point.addcmul(direction, -multiplier[:, None]).clamp_(lower, upper)

    free = direction * torch.where(direction > 0, point > lower, point < upper)
    low, high = torch.zeros_like(level), reach / (free.norm(dim=1) + 1e-30)
    above, below = (dot(normal, landed(end)) - level for end in (low, high))
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        excess = dot(normal, landed(middle)) - level
        is_short = excess > 0
        low, above = torch.where(is_short, middle, low), torch.where(is_short, excess, above)
        high, below = torch.where(is_short, high, middle), torch.where(is_short, below, excess)
    return landed(low.lerp(high, (above / (above - below)).nan_to_num(1.0).clamp(0, 1)))
