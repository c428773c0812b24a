"""Projected steepest descent with momentum, on the true gradient or on a smoothed one."""

import math

import torch
from torch import Tensor

from art_ext.steppers.base import Mode, Problem, Stepper, Trial, Verdict
from art_ext.steppers.noise import mix
from art_ext.steppers.state import State, where

SLACK = 0.1
"""A lane whose gap is within this share of the image's progress goes on, whatever the gradient promises."""
OVERSHOOT = 1.2
"""A linear model puts the boundary too near, since the first gains are the easiest."""
POSE_PACE = 0.25
"""A whole-budget step would throw away the pose that the looks found."""
POSE_PROMISE = 0.6
"""How much of a linear model's promise to believe for a pose, whose loss has many basins."""


def stride(problem: Problem, slope: Tensor, fall: Tensor) -> Tensor:
    """The step, in budgets, after which a linear model of the loss has fallen by `fall`."""
    return (OVERSHOOT * fall / dot(slope, problem.space.steepest(slope))).nan_to_num(0.0)


def in_whole_levels(problem: Problem, length: Tensor, slope: Tensor, chosen: Tensor) -> Tensor:
    """Steps (N, 1) that leave an 8-bit image on its levels, for the `chosen` rows.

    A step of less than a level moves only about that share of the values: those with the steepest `slope`.
    """
    if problem.level is None:
        return length
    has_levels = problem.level > 0
    levels, steepness = length / (problem.level + 1e-30), slope.abs().mul_(has_levels)
    # Slopes are spread about exponentially, which gives the quantile without sorting.
    least = -levels.log() * (steepness.sum(1, keepdim=True) / has_levels.sum())
    moves = steepness >= least.minimum(steepness.amax(1, keepdim=True))
    whole = levels.round_().clamp_(1, 1e4).mul_(problem.level).mul_(moves)
    return torch.where(chosen[:, None] & has_levels, whole, length)


def dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).flatten(1).sum(1)


def cosine(slots: State) -> Tensor:
    """From 1 at a lane's first step down towards 0."""
    return (1 + torch.cos(math.pi * slots.step / (slots.steps - 1).clamp(min=1))) / 2


class Descent(Stepper):
    """Close the gap to a `rival`, in steps that go from `first` to `last` budgets.

    Where a linear model puts the boundary farther off than that, a step grows, up to `longest`. After a share
    `probation` of its steps, a lane ends if its gap is above `hope` times what the gradient promises. A lane reports
    what the gradient still `promise`s at its end, and by how much steps missed their promise: `surprise` of `travel`.
    """

    needs = (*Stepper.needs, "on_levels", "clean_margin", "margin")
    reports = ("rival", "promise", "surprise", "travel")

    def __init__(self, problem: Problem, mode: Mode = "steer") -> None:
        super().__init__(problem)
        self.mode = mode
        is_pose = self.space.is_pose
        self.pace = torch.where(is_pose, POSE_PACE, 1.0) if is_pose.any() else None
        self.belief = torch.where(is_pose, POSE_PROMISE, 1.0)

    def start(self, slots: State) -> None:
        slots.point = self.space.project(slots.point, slots.lower, slots.upper)
        slots.promise = slots.surprise = slots.travel = slots.level = slots.loss = torch.zeros_like(slots.aim)
        slots.image_slope = torch.zeros_like(slots.x)
        slots.set_series("velocity", [torch.zeros_like(slots.point), *[slots.image_slope] * len(self.space.solved)])

    def loss(self, slots: State, logits: Tensor) -> Tensor:
        return self.goal.loss(logits, slots.label, slots.rival)

    def tell(self, slots: State, trial: Trial) -> Verdict:
        if not trial.slopes:
            return self.by_margin(slots, trial)
        slope, velocities = trial.slopes[0], []
        self.take_evidence(slots, trial)
        gains = (trial.rendering.point.detach() - self.space.best(slope, slots.lower, slots.upper)).mul_(slope)
        slots.promise = torch.where(slots.learning, gains.mul_(self.belief).sum(1), slots.promise)
        for new, old in zip(trial.slopes, slots.series("velocity"), strict=True):
            size = new.abs().mean(tuple(range(1, new.ndim)), keepdim=True) + 1e-38
            velocities.append((new / size).addcmul_(old, slots.momentum.view_as(size)))
        slots.set_series("velocity", velocities)

        planned = slots.last + (slots.first - slots.last) * cosine(slots)
        length = stride(self.problem, slope, trial.loss).minimum(slots.longest).maximum(planned)[:, None]
        gentle = slots.longest > 0
        if self.pace is not None:
            length = where(gentle, length, length * self.pace)
        length = in_whole_levels(self.problem, length, velocities[0], gentle & slots.on_levels)
        moved = self.space.step(slots.point, trial.rendering, velocities, length)
        slots.point = self.space.project(moved, slots.lower, slots.upper)
        return self.by_margin(slots, trial, giving_up=self.is_stuck(slots, trial))

    def is_stuck(self, slots: State, trial: Trial) -> Tensor | None:
        """Whether the step went nowhere, or the gradient has shown by now that the boundary is out of reach."""
        if self.problem.noisy:
            return None
        allowed = slots.hope * slots.promise + SLACK * (slots.clean_margin - slots.margin)
        out_of_reach = (slots.step >= slots.probation * slots.steps) & (trial.loss > allowed)
        # An image with no attempt to its name gets at least one.
        out_of_reach &= (slots.step > 0) | (slots.margin < slots.clean_margin)
        return out_of_reach | ((slots.point - trial.rendering.point.detach()).abs_().amax(1) == 0)

    def take_evidence(self, slots: State, trial: Trial) -> None:
        image, counts = trial.rendering.image.detach(), slots.learning & (slots.step > 0)
        promised, came = dot(slots.image_slope, image) - slots.level, trial.loss - slots.loss
        slots.surprise = slots.surprise + torch.where(counts, (came - promised).abs(), 0)
        slots.travel = slots.travel + torch.where(counts, came.abs() + promised.abs(), 0)
        slots.image_slope, slots.level, slots.loss = trial.image_slope, dot(trial.image_slope, image), trial.loss


class SmoothedDescent(Descent):
    """Descent on a gradient that sees past the nearest kinks and steps of a rough model.

    It is taken at a point `noise` budgets away, and through activations that are `soft` standard deviations
    wide. Both shrink with the step.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, "smooth")

    def ask(self, slots: State) -> Tensor:
        fading = cosine(slots)
        slots.softness = slots.soft * fading
        noise = self.space.sample(self.problem.noise.normal(mix(slots.key, slots.step), self.space.size))
        if self.pace is not None:
            noise = noise * self.pace
        return self.space.project(slots.point.addcmul(noise, (slots.noise * fading)[:, None]), slots.lower, slots.upper)

    def start(self, slots: State) -> None:
        super().start(slots)
        slots.softness = slots.soft

    def is_stuck(self, slots: State, trial: Trial) -> None:
        return None

    def take_evidence(self, slots: State, trial: Trial) -> None:
        """A smoothed gradient is not meant to predict the next step's loss."""
