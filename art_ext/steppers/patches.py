"""Random search on scores alone, after the Square Attack (Andriushchenko et al. 2020), many patches to a call."""

import torch
from torch import Tensor

from art_ext.steppers.base import Stepper, Trial, Verdict
from art_ext.steppers.noise import mix
from art_ext.steppers.state import State, where

JITTER, JITTER_SHARE = 0.3, 0.15
"""A stage with no pixels moves by up to this many budgets, in this share of the tries if others have pixels."""


class Patches(Stepper):
    """Try the point and 15 copies, each with a square pushed to the budget, then keep every square that helped.

    The side of the squares falls from `first` to `last`, as shares of the image's side.
    """

    wants_gradient, width = False, 16

    def start(self, slots: State) -> None:
        slots.best = slots.point

    def ask(self, slots: State) -> Tensor:
        space, tries = self.space, len(slots) * self.width
        numbers = torch.arange(self.width, device=space.device)
        keys = mix(mix(slots.key, slots.step)[:, None], numbers).flatten()
        side = slots.first * (slots.last / slots.first) ** (slots.step / slots.steps)
        side = side.repeat_interleave(self.width)
        down, across, turn = self.problem.noise.uniform(keys, 3).unbind(1)
        share = JITTER_SHARE if any(stage.pixelwise for stage in space.stages) else 2.0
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
                move = constraint.sample(normal) * (JITTER * turn / share * (turn < share))[:, None]
            moves.append(move)
        move = (torch.cat(moves, 1) if len(moves) > 1 else moves[0]).view(len(slots), self.width, -1)
        move[:, 0].zero_()
        lower, upper = (bound.repeat_interleave(self.width, 0) for bound in (slots.lower, slots.upper))
        return space.project(move.add_(slots.point[:, None]).view(tries, -1), lower, upper)

    def tell(self, slots: State, trial: Trial) -> Verdict:
        changes = trial.rendering.point.view(len(slots), self.width, -1) - slots.point[:, None]
        helped = (trial.margins < trial.margins[:, :1]).to(changes.dtype)
        together = self.space.project(slots.point + (helped[:, None] @ changes)[:, 0], slots.lower, slots.upper)
        # Squares that help alone may harm together. If nothing here beats the best so far, go back to that.
        slots.point = where(trial.margin <= slots.score, together, slots.best)
        return self.by_margin(slots, trial)


def _window(count: int, share: Tensor, place: Tensor) -> Tensor:
    """Ones on `share` of `count` pixels, (N, count). It may hang over an edge, so that edges get their turn."""
    length = (share * count).round().clamp(min=1)[:, None]
    first = (place[:, None] * (count + length - 1)).floor() - length + 1
    pixels = torch.arange(count, device=share.device)
    return ((pixels >= first) & (pixels < first + length)).to(share.dtype)
