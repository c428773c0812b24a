"""Lowering a metric while staying across the decision boundary.

Each step is a damped Newton step on the Lagrangian. The metric's curvature comes from a running secant
per parameter, and the image's multiplier is solved so that the linearised margin lands just past zero.
That leaves no step size or multiplier to tune to a model or a stage's units. Only the `Pace` follows the metric.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from art_ext.metrics.objectives import Objective
from art_ext.steppers.base import Mode, Problem, Stepper, Trial, Verdict
from art_ext.steppers.confirm import BothViews
from art_ext.steppers.descent import dot
from art_ext.steppers.state import State

CURVATURE_MEMORY = 0.7
CURVATURE_FLOOR = 1e-2
STRETCH_PRECISION = 1.02


class Pace(NamedTuple):
    """A slide's damping falls from `first` to `last`.

    :param optimism: How many more times a size may still fall as far as it did in the last slide.
    :param tries_rivals: Whether a short slide gets far enough to tell which rival is best.
    """

    first: float
    last: float
    momentum: float
    optimism: float
    tries_rivals: bool = True

    @classmethod
    def of(cls, objective: Objective) -> "Pace":
        """SSIM curves about alike in all directions. LPIPS has long valleys, and a user's metric may have too."""
        if "lpips" in objective.metrics:
            return cls(0.16, 0.025, 0.8, optimism=2.5, tries_rivals=False)
        if objective.metrics == ["ssim"]:
            return cls(0.8, 0.07, 0.58, optimism=0.0)
        return cls(0.5, 0.04, 0.7, optimism=2.0)


class Slide(Stepper):
    """Moves along the boundary with a `rival`, damped from `first` down, and with the pose at zero unless `posed`.

    It wins at a success whose size is `enough`, and reports the size of its best one.
    """

    reports = ("size",)

    def __init__(self, problem: Problem, objective: Objective, mode: Mode) -> None:
        super().__init__(problem)
        self.objective, self.mode, self.stops_early = objective, mode, objective.budgets is not None
        self.pace = Pace.of(objective)

    def start(self, slots: State) -> None:
        with torch.no_grad():
            slots.set_series("reference", self.objective.reference(slots.x))
        slots.moving = (slots.posed[:, None] | ~self.space.is_pose).to(slots.point.dtype)
        slots.point = slots.point * slots.moving
        slots.move = slots.point_power = slots.slope_power = torch.zeros_like(slots.point)
        slots.surprise, slots.expected, slots.size = torch.zeros_like(slots.aim), slots.aim, slots.score

    def loss(self, slots: State, logits: Tensor) -> Tensor:
        return self.goal.loss(logits, slots.label, slots.rival)

    def tell(self, slots: State, trial: Trial) -> Verdict:
        distance, size = self.objective.measure(slots.series("reference"), trial.rendering.image)
        if trial.slopes:
            slope = torch.autograd.grad(distance.sum(), trial.rendering.point)[0].nan_to_num(0.0, 0.0, 0.0)
            self._newton_step(slots, slots.moving * slope, slots.moving * trial.slopes[0], trial.loss)
        score = torch.where(trial.margin < slots.aim, distance.detach(), torch.inf)
        won = (trial.margin < slots.aim) & (size < slots.enough)
        slots.size = torch.where(slots.active & (won | (score < slots.score)), size, slots.size)
        return Verdict(score, won)

    def _newton_step(self, slots: State, slope: Tensor, normal: Tensor, margin: Tensor) -> None:
        point = slots.point
        slots.point_power = slots.point_power.lerp(point**2, 1 - CURVATURE_MEMORY)
        slots.slope_power = slots.slope_power.lerp(slope**2, 1 - CURVATURE_MEMORY)
        give = (_floored(slots.point_power) / _floored(slots.slope_power)).sqrt_()
        damping = slots.first * (self.pace.last / slots.first) ** (slots.step / slots.steps)
        drift = point.add(slots.move, alpha=self.pace.momentum).addcmul_(give * slope, -damping[:, None])
        # The boundary curves away, so aim past it by as much as the last predictions fell short.
        slots.surprise = torch.where(slots.step > 0, slots.surprise.lerp(margin - slots.expected, 0.3), 0)
        target = 2 * slots.aim - slots.surprise.clamp(min=0)
        level = target - margin + dot(normal, point)
        landed = _land(drift, give * normal, normal, level, slots.lower, slots.upper, slots.reach)
        slots.point = landed if self.space.is_box else self.space.project(landed, slots.lower, slots.upper)
        slots.move = slots.point - point
        slots.expected = margin + dot(normal, slots.move)


def _floored(power: Tensor) -> Tensor:
    return power + (CURVATURE_FLOOR * power.mean(1, keepdim=True) + 1e-30)


def _land(
    point: Tensor, direction: Tensor, normal: Tensor, level: Tensor, lower: Tensor, upper: Tensor, reach: Tensor
) -> Tensor:
    """Go from `point` against `direction`, inside the box and `reach`, until its product with `normal` is `level`."""
    point = point.clamp(lower, upper)
    direction = direction * ((point - direction.sign()).clamp_(lower, upper).sub_(point).sign_().abs_())
    rate = normal * direction
    most = reach / (direction.norm(dim=1) + 1e-30)
    multiplier, landed = torch.zeros_like(level), point
    for _ in range(2):
        excess = dot(normal, landed) - level
        multiplier = (multiplier + excess / (rate.sum(1) + 1e-30)).clamp(min=0).minimum(most)
        free = point.addcmul(direction, -multiplier[:, None])
        landed = free.clamp(lower, upper)
        rate = rate - rate * (landed - free).sign_().abs_()
    return landed


class Stretch(BothViews):
    """Finds the least `scale` of a point at which both views fool the model: outwards first, then by bisection."""

    wants_gradient, reports = False, ("best_prediction",)
    needs = (*BothViews.needs, "clean_margin", "between_levels")

    def start(self, slots: State) -> None:
        slots.on_levels = slots.on_levels & ~slots.between_levels
        slots.best_prediction = slots.prediction
        slots.scale = slots.too_small = torch.ones_like(slots.aim)
        slots.rounded, slots.half_way = slots.on_levels, torch.zeros_like(slots.on_levels)

    def ask(self, slots: State) -> Tensor:
        return self.space.project(slots.scale[:, None] * slots.point, slots.lower, slots.upper)

    def tell(self, slots: State, trial: Trial) -> Verdict:
        fooled, both = self.check(slots, trial)
        scale, score = slots.scale, torch.where(both, slots.scale, torch.inf)
        slots.best_prediction = torch.where(
            slots.active & (score < slots.score), slots.prediction, slots.best_prediction
        )
        enough = slots.score.minimum(score)
        slots.too_small = torch.where(fooled, slots.too_small, scale)
        secant = ((trial.margin - slots.aim) / (slots.clean_margin - trial.margin).clamp(min=1e-30)).nan_to_num(1.0)
        farther = scale + (1.3 * secant * scale).maximum(scale - 1).clamp(min=1e-3).minimum(scale / 2)
        following = torch.where(enough.isinf(), farther, (slots.too_small * enough).sqrt())
        slots.scale = torch.where(slots.half_way, scale, following)
        return Verdict(score, torch.zeros_like(both), giving_up=enough < STRETCH_PRECISION * slots.too_small)
