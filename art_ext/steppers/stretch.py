"""Scaling a point until it holds, which rounding to a file's levels may need."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from art_ext.steppers.base import Answer, Problem, Query, Slots, Start, Stepper, Verdict, per_slot
from art_ext.threats.space import Rendering

Size = Callable[[Tensor, Rendering], Tensor]
"""What is being lowered, from the clean images and the changed ones."""


class StretchSteps(NamedTuple):
    """It ends once it knows the least scale to within the factor `precision`, and wins at a size that is `enough`."""

    precision: float
    enough: float


class StretchState(NamedTuple):
    """The least scale that holds lies above `too_small`, and at or below `sufficient`."""

    point: Tensor
    scale: Tensor
    too_small: Tensor
    sufficient: Tensor
    clean_margin: Tensor
    to_beat: Tensor
    precision: Tensor
    enough: Tensor


class Stretch(Stepper[StretchSteps, StretchState]):
    """Goes outwards first, and then bisects. It keeps only a point that is smaller than the image's best success."""

    wants_gradient = False

    def __init__(self, problem: Problem, size: Size) -> None:
        super().__init__(problem)
        self.size = size

    def init(self, settings: StretchSteps, start: Start, slots: Slots) -> StretchState:
        one, none, precision, enough = per_slot(start, 1, torch.inf, *settings)
        return StretchState(start.point, one, one, none, start.clean_margin, start.size, precision, enough)

    def ask(self, state: StretchState, slots: Slots) -> Query:
        return Query(self.space.project(state.scale[:, None] * state.point, slots.lower, slots.upper))

    def tell(self, state: StretchState, slots: Slots, answer: Answer) -> tuple[StretchState, Verdict]:
        scale, holds = state.scale, answer.margin < 0
        size = self.size(slots.images.x, answer.rendering).float()
        too_small, sufficient = torch.where(holds, state.too_small, scale), torch.where(holds, scale, state.sufficient)
        secant = (answer.margin / (state.clean_margin - answer.margin).clamp(min=1e-30)).nan_to_num(1.0)
        farther = scale + (1.3 * secant * scale).maximum(scale - 1).clamp(min=1e-3).minimum(scale / 2)
        following = torch.where(sufficient.isinf(), farther, (too_small * sufficient).sqrt())
        counts = holds & (size < state.to_beat)
        over = (sufficient < state.precision * too_small) | (~holds & (size >= state.to_beat))
        verdict = Verdict(torch.where(counts, size, torch.inf), counts & (size <= state.enough), over)
        return state._replace(scale=following, too_small=too_small, sufficient=sufficient), verdict
