"""Making sure of a claimed success: in the model's own precision, and once saved to an 8-bit file."""

import torch
from torch import Tensor

from art_ext.steppers.base import BROKEN, CLAIMED, SURVIVING, UNKNOWN, Phase, Problem, Stepper, Trial, Verdict
from art_ext.steppers.descent import in_whole_levels, stride
from art_ext.steppers.state import State, where

POLISH_LOOKS = 10
SHORTEST, GROWTH, LONGEST = 0.015, 1.9, 0.3


class BothViews(Stepper):
    """Shows the model a point's image as it is and, if it is `on_levels`, then `rounded`; or the other way round."""

    mode = "own"
    needs = (*Stepper.needs, "on_levels", "prediction")

    def view(self, slots: State, images: Tensor) -> Tensor:
        if self.space.pixel_range.low is None or self.space.pixel_range.levels:
            return images
        return where(slots.rounded, self.space.pixel_range.as_saved().round(images, slots.x), images)

    def check(self, slots: State, trial: Trial) -> tuple[Tensor, Tensor]:
        """Whether this view fools the model, and whether both now have. If only this one has, turn to the other."""
        fooled, pixel_range = trial.margin < slots.aim, self.space.pixel_range
        alone = torch.ones_like(fooled)
        if pixel_range.low is not None and not pixel_range.levels:
            alone = ~slots.on_levels | pixel_range.as_saved().holds(trial.rendering.image.detach())
        slots.prediction = torch.where(
            slots.active & (alone | ~slots.rounded), trial.logits.argmax(1), slots.prediction
        )
        both = fooled & (slots.half_way | alone)
        slots.half_way = fooled & ~both
        slots.rounded = slots.rounded ^ slots.half_way
        return fooled, both


class Polishing(BothViews):
    """Wherever a view fails, takes a step that is longer each time. Without gradients it gives up there.

    Points are scored unrounded. A lane reports the lowest `rounded_margin` that it has seen.
    """

    reports = ("rounded_margin", "prediction")

    def __init__(self, problem: Problem, wants_gradient: bool) -> None:
        super().__init__(problem)
        self.wants_gradient = wants_gradient

    def start(self, slots: State) -> None:
        slots.length, slots.rounded_margin = torch.full_like(slots.aim, SHORTEST), slots.score

    def tell(self, slots: State, trial: Trial) -> Verdict:
        rounded = slots.rounded
        fooled, both = self.check(slots, trial)
        slots.rounded_margin = slots.rounded_margin.minimum(trial.margin.where(rounded & slots.active, torch.inf))
        score = torch.where(rounded & ~both, torch.inf, self.by_margin(slots, trial).score)
        if not trial.slopes:
            return Verdict(score, both, giving_up=~fooled)
        length = stride(self.problem, trial.slopes[0], trial.loss - slots.aim).maximum(slots.length).clamp(max=LONGEST)
        steps = in_whole_levels(self.problem, length[:, None], trial.slopes[0], rounded)
        moved = self.space.step(slots.point, trial.rendering, trial.slopes, steps)
        slots.point = where(fooled, slots.point, self.space.project(moved, slots.lower, slots.upper))
        slots.length = torch.where(fooled, slots.length, GROWTH * length)
        return Verdict(score, both)


class Confirm(Phase):
    """Look at each claim, with no gradient. Most hold."""

    takes, required, delay = CLAIMED, True, 9

    def __init__(self, stepper: Polishing) -> None:
        self.stepper = stepper

    def plan(self, images: State) -> Tensor:
        return torch.full_like(images.label, POLISH_LOOKS)[:, None]

    def start(self, images: State, ranks: Tensor) -> State:
        return State(point=images.point, rounded=ranks < 0, half_way=ranks < 0)

    def settle(self, images: State, best: State, lanes: State) -> None:
        images.margin, images.prediction = best.score, best.prediction
        images.status = torch.where(best.won, BROKEN, CLAIMED)
        images.between_levels = images.between_levels & ~best.won


class Polish(Confirm):
    """Mend the claims that did not hold, or send them back to the search with a wider margin to reach.

    One that holds only unrounded stands if this is the `last` chance, or if rounding undoes most of the attack.
    """

    def __init__(self, stepper: Polishing, last: bool) -> None:
        self.stepper, self.last = stepper, last

    def start(self, images: State, ranks: Tensor) -> State:
        holds_unrounded = images.margin < images.aim
        return State(point=images.point, rounded=holds_unrounded, half_way=holds_unrounded)

    def settle(self, images: State, best: State, lanes: State) -> None:
        better = best.won | (best.score < images.margin)
        images.point = where(better, best.best, images.point)
        images.margin = margin = torch.where(better, best.score, images.margin).nan_to_num(posinf=0.0)
        images.between_levels = between = (margin < images.aim) & ~best.won
        images.prediction = torch.where(best.won, best.prediction, UNKNOWN)
        stands = between & (self.last | (2 * lanes.rounded_margin > images.clean_margin))
        images.status = torch.where(best.won | stands, BROKEN, SURVIVING)
        wider = torch.where(between & ~stands, lanes.rounded_margin.abs() - margin, images.steering_error)
        images.safety = 2 * images.safety + wider


def confirmations(problem: Problem, phases: list[Phase]) -> list[Phase]:
    """The phases, each followed by the two that make sure of what it claims."""
    looking, polishing = (Polishing(problem, wants_gradient) for wants_gradient in (False, True))
    return [each for phase in phases for each in (phase, Confirm(looking), Polish(polishing, phase is phases[-1]))]
