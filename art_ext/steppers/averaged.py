"""Descent on a model that answers differently each time."""

from typing import NamedTuple

import torch
from torch import Tensor

from art_ext.goals import NEAREST
from art_ext.steppers.base import Answer, Query, Slots, Start, Verdict, per_slot
from art_ext.steppers.descent import Descending, Motion

WATCHED = 0.25
"""The share of a lane's steps, at its end, that are short enough to count as draws at one point."""


class AveragedSteps(NamedTuple):
    """Steps shrink from `first` budgets to nothing, and the `softness` of the activations with them.

    Each step has one draw, and `momentum` averages their gradients.
    """

    first: float
    momentum: float
    softness: float


class AveragedState(NamedTuple):
    """:param draws: How many have been watched. Their margins have this `total`, and their squares `squares`."""

    motion: Motion
    first: Tensor
    softness: Tensor
    draws: Tensor
    total: Tensor
    squares: Tensor


class Averaged(Descending[AveragedSteps, AveragedState]):
    """One error may be luck, so it never wins. Its last point scores its mean margin, in standard deviations."""

    def init(self, settings: AveragedSteps, start: Start, slots: Slots) -> AveragedState:
        first, softness, zero = per_slot(start, settings.first, settings.softness, 0)
        return AveragedState(self.at_rest(start, slots, settings.momentum), first, softness, zero, zero, zero)

    def ask(self, state: AveragedState, slots: Slots) -> Query:
        return Query(state.motion.point, state.softness * slots.cosine)

    def loss(self, logits: Tensor, slots: Slots) -> Tensor:
        """The nearest rival changes from draw to draw, so all near ones count."""
        against_all = self.goal.soft_margin(logits, slots.images.label)
        return torch.where(slots.rival == NEAREST, against_all, super().loss(logits, slots))

    def tell(self, state: AveragedState, slots: Slots, answer: Answer) -> tuple[AveragedState, Verdict]:
        watched = (slots.step + 1 > (1 - WATCHED) * slots.steps) & answer.margin.isfinite()
        margin = torch.where(watched, answer.margin, 0)
        count, total, squares = state.draws + watched, state.total + margin, state.squares + margin**2
        mean = total / count
        deviation = (squares / count - mean**2).clamp(min=0).sqrt() + 1e-3 * mean.abs() + 1e-30
        # Few draws can look good by chance, and would then displace a longer lane's point.
        score = mean / deviation + (2 + (mean / deviation).abs()) / count.sqrt()
        verdict = Verdict(torch.where(slots.step + 1 == slots.steps, score, torch.inf), won=slots.step < 0)
        motion = state.motion
        if answer.slopes:
            motion = self.moved(motion, slots, answer, motion.evidence, state.first * slots.cosine)
        return AveragedState(motion, state.first, state.softness, count, total, squares), verdict
