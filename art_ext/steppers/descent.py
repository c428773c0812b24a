"""Projected steepest descent with momentum: in gentle steps, in planned ones, or on a smoothed gradient."""

from typing import NamedTuple

import torch
from torch import Tensor

from art_ext.steppers.base import (
    Answer,
    Evidence,
    Problem,
    Query,
    Settings,
    Slots,
    Start,
    State,
    Stepper,
    Verdict,
    per_slot,
)
from art_ext.steppers.noise import mix
from art_ext.steppers.rows import dot

FLAT_TRIES = 4
"""How often noise may try to leave a place that has no gradient."""


class Motion(NamedTuple):
    """:param velocity: A running sum of the slopes, each scaled to a mean size of one.
    :param intercept: With `image_slope`, the last step's linear model of the loss, which was `loss` there.
    """

    point: Tensor
    velocity: tuple[Tensor, ...]
    momentum: Tensor
    image_slope: Tensor
    intercept: Tensor
    loss: Tensor
    evidence: Evidence


class Descending(Stepper[Settings, State]):
    """:param pose_pace: The share of a step that a pose takes. A whole one would undo what looks at poses found."""

    def __init__(self, problem: Problem, pose_pace: float = 1.0) -> None:
        super().__init__(problem)
        self.pace = torch.where(self.space.is_pose, pose_pace, 1.0) if pose_pace != 1 and self.space.has_pose else None

    def at_rest(self, start: Start, slots: Slots, momentum: float) -> Motion:
        point, flat = self.space.project(start.point, slots.lower, slots.upper), torch.zeros_like(slots.images.x)
        velocity, (column, zero) = (
            (torch.zeros_like(point), *[flat] * len(self.space.solved)),
            per_slot(start, momentum, 0),
        )
        return Motion(point, velocity, column, flat, zero, zero, Evidence(zero, zero, zero))

    def evidence(self, motion: Motion, slots: Slots, answer: Answer) -> Evidence:
        """What this gradient promises, and how well the last one foretold the loss."""
        slope, has_moved = answer.slopes[0], slots.step > 0
        promise = dot(answer.rendering.point.detach() - self.space.best(slope, slots.lower, slots.upper), slope)
        foretold = has_moved * (
            motion.intercept + dot(motion.image_slope, answer.rendering.image.detach()) - motion.loss
        )
        came = has_moved * (answer.loss - motion.loss)
        _, surprise, travel = motion.evidence
        return Evidence(promise, surprise + (came - foretold).abs(), travel + came.abs() + foretold.abs())

    def moved(
        self,
        motion: Motion,
        slots: Slots,
        answer: Answer,
        evidence: Evidence,
        length: Tensor,
        fine: Tensor | None = None,
    ) -> Motion:
        """After a step of `length` budgets, (N,). See `Space.step` for `fine`."""
        velocity = []
        for new, old in zip(answer.slopes, motion.velocity, strict=True):
            size = new.abs().mean(tuple(range(1, new.ndim)), keepdim=True) + 1e-38
            velocity.append((new / size).addcmul_(old, motion.momentum.view_as(size)))
        length = length[:, None] if self.pace is None else length[:, None] * self.pace
        point = self.space.step(motion.point, answer.rendering, velocity, length, fine)
        point = self.space.project(point, slots.lower, slots.upper)
        intercept = answer.loss - dot(answer.image_slope, answer.rendering.image.detach())
        return Motion(point, tuple(velocity), motion.momentum, answer.image_slope, intercept, answer.loss, evidence)


def _went_nowhere(before: Motion, after: Motion) -> Tensor:
    return (after.point - before.point).abs_().amax(1) == 0


class GentleSteps(NamedTuple):
    """Each step is `overshoot` times as long as a linear model needs, but at most `longest` budgets.

    The shortest that it may be grows from `first` to `last`. Once the loss is `hope` times the promise,
    a lane tries the far side of the budget, and ends if that changes nothing.
    """

    first: float
    last: float
    longest: float
    overshoot: float
    momentum: float
    hope: float


class GentleState(NamedTuple):
    motion: Motion
    first: Tensor
    last: Tensor
    longest: Tensor
    overshoot: Tensor
    hope: Tensor
    hopeless: Tensor


class Gentle(Descending[GentleSteps, GentleState]):
    """Goes no farther than it must, which leaves a far less visible change than a run to the bound."""

    def init(self, settings: GentleSteps, start: Start, slots: Slots) -> GentleState:
        first, last, longest, overshoot, _, hope = per_slot(start, *settings)
        motion = self.at_rest(start, slots, settings.momentum)
        return GentleState(motion, first, last, longest, overshoot, hope, slots.step > 0)

    def ask(self, state: GentleState, slots: Slots) -> Query:
        return Query(state.motion.point)

    def tell(self, state: GentleState, slots: Slots, answer: Answer) -> tuple[GentleState, Verdict]:
        if not answer.slopes:
            return state, Verdict()
        needed = (answer.loss / dot(answer.slopes[0], self.space.steepest(answer.slopes[0]))).nan_to_num(0.0)
        length = (state.overshoot * needed).minimum(state.longest).maximum(state.last.lerp(state.first, slots.cosine))
        evidence = self.evidence(state.motion, slots, answer)
        hopeless = answer.loss > state.hope * evidence.promise
        length, fine = torch.where(hopeless, 2, length), slots.images.on_levels & ~hopeless
        motion = self.moved(state.motion, slots, answer, evidence, length, fine)
        over = (hopeless & state.hopeless) | _went_nowhere(state.motion, motion)
        return state._replace(motion=motion, hopeless=hopeless), Verdict(giving_up=over, evidence=evidence)


class PlannedSteps(NamedTuple):
    """Steps shrink from `first` budgets to nothing, along a cosine.

    After a share `probation` of them, a lane ends if its loss is above `hope` times the promise, plus `slack` times
    what its image has lost of its margin so far.
    """

    first: float
    momentum: float
    probation: float
    hope: float
    slack: float


class DescentState(NamedTuple):
    motion: Motion
    first: Tensor
    probation: Tensor
    hope: Tensor
    slack: Tensor


class Descent(Descending[PlannedSteps, DescentState]):
    def init(self, settings: PlannedSteps, start: Start, slots: Slots) -> DescentState:
        first, _, probation, hope, slack = per_slot(start, *settings)
        slack = slack * (start.clean_margin - start.margin)
        return DescentState(self.at_rest(start, slots, settings.momentum), first, probation, hope, slack)

    def ask(self, state: DescentState, slots: Slots) -> Query:
        return Query(state.motion.point)

    def tell(self, state: DescentState, slots: Slots, answer: Answer) -> tuple[DescentState, Verdict]:
        if not answer.slopes:
            return state, Verdict()
        evidence = self.evidence(state.motion, slots, answer)
        motion = self.moved(state.motion, slots, answer, evidence, state.first * slots.cosine)
        hopeless = answer.loss > state.hope * evidence.promise + state.slack
        over = (hopeless & (slots.step >= state.probation * slots.steps)) | _went_nowhere(state.motion, motion)
        return state._replace(motion=motion), Verdict(giving_up=over, evidence=evidence)


class SmoothedSteps(NamedTuple):
    """The gradient is taken `noise` budgets away, and through activations that are `softness` standard deviations wide.

    Both shrink with the steps, which go from `first` budgets to nothing.
    """

    first: float
    momentum: float
    noise: float
    softness: float


class SmoothedState(NamedTuple):
    motion: Motion
    first: Tensor
    noise: Tensor
    softness: Tensor


class Smoothed(Descending[SmoothedSteps, SmoothedState]):
    """Sees past the nearest kinks and steps of a rough model, whose true gradient points the wrong way."""

    def init(self, settings: SmoothedSteps, start: Start, slots: Slots) -> SmoothedState:
        columns = per_slot(start, settings.first, settings.noise, settings.softness)
        return SmoothedState(self.at_rest(start, slots, settings.momentum), *columns)

    def ask(self, state: SmoothedState, slots: Slots) -> Query:
        fading = slots.cosine
        noise = self.space.sample(self.problem.noise.normal(mix(slots.key, slots.step), self.space.size))
        noise = noise if self.pace is None else noise * self.pace
        point = state.motion.point.addcmul(noise, (state.noise * fading)[:, None])
        return Query(self.space.project(point, slots.lower, slots.upper), state.softness * fading)

    def tell(self, state: SmoothedState, slots: Slots, answer: Answer) -> tuple[SmoothedState, Verdict]:
        if not answer.slopes:
            return state, Verdict()
        evidence = self.evidence(state.motion, slots, answer)
        motion = self.moved(state.motion, slots, answer, evidence, state.first * slots.cosine)
        is_flat = (slots.step >= FLAT_TRIES) & (motion.velocity[0].abs().amax(1) == 0)
        return state._replace(motion=motion), Verdict(giving_up=is_flat, evidence=evidence)
