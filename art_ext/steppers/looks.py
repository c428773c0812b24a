"""Steppers that only look: at one point, or at a stage's candidates, where the loss has many basins."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from art_ext.steppers.base import Answer, Problem, Query, Slots, Start, Stepper, Verdict, per_slot


class Look(Stepper[None, Tensor]):
    wants_gradient = False

    def init(self, settings: None, start: Start, slots: Slots) -> Tensor:
        return start.point

    def ask(self, state: Tensor, slots: Slots) -> Query:
        return Query(state)

    def tell(self, state: Tensor, slots: Slots, answer: Answer) -> tuple[Tensor, Verdict]:
        return state, Verdict()


class CandidatesState(NamedTuple):
    """:param margin: The image's lowest so far."""

    margin: Tensor
    clean_margin: Tensor
    reach: Tensor


class Candidates(Stepper[float, CandidatesState]):
    """Goes through the candidates of one stage, eight at a time, with the other stages at rest.

    Its setting is a reach: after n calls, a lane goes on while its margin is below reach / n times what it has lost.
    """

    wants_gradient, width = False, 8

    def __init__(self, problem: Problem, stage: int) -> None:
        super().__init__(problem)
        radius = self.space.split(self.space.radius[None])[stage]
        values = torch.as_tensor(
            np.asarray(self.space.stages[stage].candidates()), dtype=radius.dtype, device=radius.device
        )
        self.stage, self.candidates = stage, values.view(-1, *radius.shape[1:]) / radius
        self.steps = math.ceil(len(self.candidates) / self.width)

    def init(self, settings: float, start: Start, slots: Slots) -> CandidatesState:
        return CandidatesState(start.margin, start.clean_margin, *per_slot(start, settings))

    def ask(self, state: CandidatesState, slots: Slots) -> Query:
        points = slots.lower.new_zeros(len(slots.step) * self.width, self.space.size)
        numbers = (slots.step[:, None] * self.width + torch.arange(self.width, device=points.device)).flatten()
        self.space.split(points)[self.stage].copy_(self.candidates[numbers % len(self.candidates)])
        return Query(points)

    def tell(self, state: CandidatesState, slots: Slots, answer: Answer) -> tuple[CandidatesState, Verdict]:
        margin = torch.fmin(state.margin, answer.margin)
        lost = state.clean_margin - margin
        # No progress at all is no evidence of robustness.
        hopeless = (margin * (slots.step + 1) >= state.reach * lost) & (lost > 0)
        return state._replace(margin=margin), Verdict(giving_up=hopeless)
