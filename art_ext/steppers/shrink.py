"""Descent inside a budget that follows the decision boundary, to find the least budget that still crosses it."""

from typing import NamedTuple

import torch
from torch import Tensor

from art_ext.steppers.base import Answer, Query, Slots, Start, Verdict, per_slot
from art_ext.steppers.descent import Descending, Motion
from art_ext.steppers.noise import mix
from art_ext.steppers.rows import dot

PAST = 3e-4
"""The share of its scale by which a point aims past the boundary."""


class ShrinkSteps(NamedTuple):
    """Steps shrink along a cosine from `first` scaled budgets to nothing, and `softness` and `noise` with them.

    :param change: The most that the scale may change in a step, as a share of it.
    """

    first: float
    momentum: float
    softness: float
    change: float
    noise: float


class ShrinkState(NamedTuple):
    motion: Motion
    scale: Tensor
    first: Tensor
    softness: Tensor
    change: Tensor
    noise: Tensor


class Shrink(Descending[ShrinkSteps, ShrinkState]):
    """With each step, a Newton step on the scale brings the loss back to zero. It keeps its smallest success."""

    def init(self, settings: ShrinkSteps, start: Start, slots: Slots) -> ShrinkState:
        first, _, softness, change, noise = per_slot(start, *settings)
        motion = self.at_rest(
            start._replace(point=start.near_boundary[:, None] * start.point), slots, settings.momentum
        )
        return ShrinkState(motion, self.space.gauge(motion.point).clamp(min=1e-12), first, softness, change, noise)

    def ask(self, state: ShrinkState, slots: Slots) -> Query:
        noise, scale = (
            self.space.sample(self.problem.noise.normal(mix(slots.key, slots.step), self.space.size)),
            state.scale[:, None],
        )
        point = (state.motion.point / scale).addcmul_(noise, (state.noise * slots.cosine)[:, None])
        point = scale * self.space.project(point, *self.space.limits_at(scale, slots.lower, slots.upper))
        return Query(point, state.softness * slots.cosine)

    def tell(self, state: ShrinkState, slots: Slots, answer: Answer) -> tuple[ShrinkState, Verdict]:
        size = self.space.scale_of(slots.images.x, answer.rendering)
        verdict = Verdict(torch.where(answer.margin < 0, size, torch.inf), won=size < 0)
        if not answer.slopes:
            return state, verdict
        slope, scale = answer.slopes[0], state.scale[:, None]
        # How much the loss would fall if the scale doubled.
        gain = -dot(slope, scale * self.space.best(slope, *self.space.limits_at(scale, slots.lower, slots.upper)))
        growth = (answer.loss / gain.clamp(min=1e-30) + PAST).nan_to_num(0.0).clamp(-state.change, state.change)
        scale = (scale * (1 + growth[:, None])).clamp(max=1)
        length = state.first * slots.cosine * state.scale
        motion = self.moved(state.motion, slots, answer, state.motion.evidence, length)
        lower, upper = self.space.limits_at(scale, slots.lower, slots.upper)
        point = scale * self.space.project(motion.point / state.scale[:, None], lower, upper)
        return state._replace(motion=motion._replace(point=point), scale=scale[:, 0]), verdict
