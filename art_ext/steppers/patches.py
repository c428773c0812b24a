"""Random search on scores alone, after the Square Attack (Andriushchenko et al. 2020), many patches to a call."""

from typing import NamedTuple

import torch
from torch import Tensor

from art_ext.steppers.base import Answer, Query, Slots, Start, Stepper, Verdict, per_slot
from art_ext.steppers.noise import mix
from art_ext.steppers.rows import where


class PatchSteps(NamedTuple):
    """The squares' side shrinks from `first` to `last`, as shares of the image's.

    :param jitter: A stage with no pixels moves by up to this many budgets, in half that share of the tries.
    :param hope: A lane ends once its margin is this many times what its last `memory` calls have gained.
    """

    first: float
    last: float
    jitter: float
    hope: float
    memory: float


class PatchState(NamedTuple):
    """:param gain: What recent calls took off the `best` point's `margin`, with older ones fading."""

    point: Tensor
    best: Tensor
    margin: Tensor
    gain: Tensor
    settings: tuple[Tensor, ...]


class Patches(Stepper[PatchSteps, PatchState]):
    """Try the point and 15 copies, each with a square pushed to the budget, then keep every square that helped."""

    wants_gradient, width = False, 16

    def init(self, settings: PatchSteps, start: Start, slots: Slots) -> PatchState:
        point = self.space.project(start.point, slots.lower, slots.upper)
        margin, gain = per_slot(start, torch.inf, 0)
        return PatchState(point, point, margin, gain, per_slot(start, *settings))

    def ask(self, state: PatchState, slots: Slots) -> Query:
        space, count, (first, last, jitter, _, _) = self.space, len(state.point), state.settings
        numbers = torch.arange(self.width, device=space.device)
        keys = mix(mix(slots.key, slots.step)[:, None], numbers).flatten()
        side = first * (last / first) ** (slots.step / slots.steps)
        side, jitter = side.repeat_interleave(self.width), jitter.repeat_interleave(self.width)
        down, across, turn = self.problem.noise.uniform(keys, 3).unbind(1)
        share = jitter / 2 if any(stage.pixelwise for stage in space.stages) else torch.full_like(jitter, 2)
        moves = []
        for index, (stage, shape) in enumerate(zip(space.stages, space.shapes, strict=True)):
            constraint = space.constraints[index]
            normal = self.problem.noise.normal(mix(keys, index), shape[0] if stage.pixelwise else space.sizes[index])
            if stage.pixelwise:
                square = (
                    _window(shape[1], side, down)[:, None, :, None] * _window(shape[2], side, across)[:, None, None]
                )
                move = constraint.steepest((square * normal.sign()[:, :, None, None]).flatten(1)) * constraint.leap
            else:
                move = constraint.sample(normal) * (jitter * turn / share * (turn < share))[:, None]
            moves.append(move)
        move = (torch.cat(moves, 1) if len(moves) > 1 else moves[0]).view(count, self.width, -1)
        move[:, 0].zero_()
        lower, upper = (bound.repeat_interleave(self.width, 0) for bound in (slots.lower, slots.upper))
        return Query(space.project(move.add_(state.point[:, None]).flatten(0, 1), lower, upper))

    def tell(self, state: PatchState, slots: Slots, answer: Answer) -> tuple[PatchState, Verdict]:
        tried, (*_, hope, memory) = answer.rendering.point.view(len(state.point), self.width, -1), state.settings
        helped = (answer.margins < answer.margins[:, :1]).to(tried.dtype)
        joined = state.point + (helped[:, None] @ (tried - state.point[:, None]))[:, 0]
        lowest = tried[torch.arange(len(tried), device=tried.device), answer.margins.argmin(1)]
        # Squares that help alone may harm together. If nothing here beats the best so far, go back to that.
        is_best, margin = answer.margin <= state.margin, answer.margin.minimum(state.margin)
        point = where(is_best, self.space.project(joined, slots.lower, slots.upper), state.best)
        gain = state.gain * (1 - 1 / memory) + (state.margin - margin).nan_to_num(0.0, 0.0)
        verdict = Verdict(giving_up=(slots.step >= memory) & (margin > hope * gain))
        return PatchState(point, where(is_best, lowest, state.best), margin, gain, state.settings), verdict


def _window(count: int, share: Tensor, place: Tensor) -> Tensor:
    """Ones on `share` of `count` pixels, (N, count). It may hang over an edge, so that edges get their turn."""
    length = (share * count).round().clamp(min=1)[:, None]
    first = (place[:, None] * (count + length - 1)).floor() - length + 1
    pixels = torch.arange(count, device=share.device)
    return ((pixels >= first) & (pixels < first + length)).to(share.dtype)
