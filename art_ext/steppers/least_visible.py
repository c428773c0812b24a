"""The phases that make a search's success less visible: as little as possible, or just enough for a budget."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from art_ext.goals import NEAREST
from art_ext.metrics.objectives import Objective
from art_ext.steppers.base import BROKEN, SURVIVING, Phase, Problem
from art_ext.steppers.slide import Slide, Stretch
from art_ext.steppers.state import State, where

TRUST = 0.7
"""The longest move towards the boundary, as a fraction of the length of the search's own solution."""
PAST = 1.2
"""Where slides start, as a multiple of the distance at which a linear model puts the boundary."""
RIVALS, RIVAL_REACH, TRIAL_SHARE = 5, 3.0, 0.08
OWN_SHARE = 0.1
"""Of the steps, those taken last, in the model's own precision."""
STRETCH_LOOKS = 24
ENOUGH = 0.96
"""The share of a budget at which a slide stops, which leaves room to stretch."""
QUICK_SHARE, MIDDLE_SHARE = 0.08, 0.2
HOPES = (6.0, 1.9, 1.3)
"""How many budgets an image may be forecast to need after the quick slide, the trials and the middle slide."""


@dataclass(frozen=True)
class Refinement:
    """No result is worse than the search's in the reported metric.

    :param steps: The most gradient steps to add to an image's, up to `max_iter` in all.
    """

    problem: Problem
    objective: Objective
    steps: int
    max_iter: int

    def schedule(self) -> list[Phase]:
        steer, is_pose = Slide(self.problem, self.objective, "steer"), self.problem.space.is_pose
        stretch = Stretches(Stretch(self.problem), self)
        # A pose moves every edge, and the other stages then spend their budget on hiding that. So where there
        # are other stages, they first try alone.
        posed, hope = bool(is_pose.all() | ~is_pose.any()), torch.inf
        trial_share, has_budget = TRIAL_SHARE * steer.pace.tries_rivals, self.objective.budgets is not None
        phases: list[Phase] = [Trials(steer, trial_share, posed=posed)]
        if has_budget:
            phases = [
                Slides(steer, QUICK_SHARE, posed=posed, enough=ENOUGH),
                stretch,
                Trials(steer, trial_share, posed=posed, enough=ENOUGH, hope=HOPES[0]),
                Slides(steer, MIDDLE_SHARE, posed=posed, enough=ENOUGH, hope=HOPES[1]),
                stretch,
            ]
            hope = HOPES[2]
        if not posed:
            phases.append(Slides(steer, 0.5, posed=False, hope=hope))
        longest = Slides(steer, 1 - OWN_SHARE * bool(self.problem.steering_error), hope=hope)
        phases += [replace(longest, enough=ENOUGH), stretch] if has_budget else [longest]
        own = Slide(self.problem, self.objective, "own") if self.problem.steering_error else steer
        return [*phases, Slides(own, 1.0, gently=True, hope=hope), stretch]

    def begin(self, images: State) -> State:
        """Add the `size` of an image's confirmed point, and its `quiet` point with `quiet_size` and `distance`.

        Its `fall` is that size after its last slide, as a share of the one before.
        """
        images.limit = (images.gradients + self.steps).clamp(max=self.max_iter)
        images.size = self.size_of(images, images.point)
        # A large budget's first step lands far past the boundary, and a slide would spend its steps coming back.
        needed = (PAST * images.clean_margin / (images.clean_margin - images.margin)).nan_to_num(1.0).clamp(0, 1)
        images.quiet = images.origin = images.point * torch.where(self.problem.space.is_pose, 1, needed[:, None])
        images.quiet_size = images.distance = torch.full_like(images.margin, torch.inf)
        images.fall = torch.zeros_like(images.margin)
        images.is_open = (images.margin < images.clean_margin) & (images.size > self.allowed)
        return images

    def end(self, images: State) -> State:
        """An image that is not within its budget comes back unchanged, so that `predict` agrees with `success`."""
        if self.objective.budgets is not None:
            failed = (images.size > self.allowed) & (images.margin < images.clean_margin)
            images.point = where(failed, torch.zeros_like(images.point), images.point)
            images.margin = torch.where(failed, images.clean_margin, images.margin)
            images.status = torch.where(failed, SURVIVING, images.status)
        return images

    @property
    def allowed(self) -> float:
        """The size at which an image is done. It leaves room for the rounding of another batch size."""
        return -torch.inf if self.objective.budgets is None else 1 - 1e-4

    def size_of(self, images: State, point: Tensor) -> Tensor:
        x = images.x
        return self.objective.reported(x, self.problem.space.render(x, point, getattr(images, "mask", None)).image)


@dataclass(eq=False)
class Slides(Phase):
    """One slide from the quietest point so far, for a `share` of the steps left, if that point's size gives `hope`."""

    stepper: Slide
    share: float
    gently: bool = False
    posed: bool = True
    enough: float = -torch.inf
    hope: float = torch.inf
    takes = BROKEN

    def plan(self, images: State) -> Tensor:
        forecast = images.quiet_size * images.fall**self.stepper.pace.optimism
        hopeful = images.is_open & ((forecast <= self.hope) | images.quiet_size.isinf())
        return ((self.share * (images.limit - images.gradients).double()).long() * hopeful)[:, None]

    def start(self, images: State, ranks: Tensor) -> State:
        reach = TRUST * images.point.norm(dim=1)
        lanes = State(point=images.quiet, rival=torch.full_like(ranks, NEAREST), reach=reach)
        damping = self.stepper.pace.last if self.gently else self.stepper.pace.first
        lanes.first, lanes.enough = torch.full_like(reach, damping), torch.full_like(reach, self.enough)
        lanes.posed = torch.full_like(ranks, self.posed, dtype=torch.bool)
        return lanes

    def settle(self, images: State, best: State, lanes: State) -> None:
        # What steering took for a success may be none, so it yields to any that the model itself has seen.
        better = best.won | (best.score < (torch.inf if self.stepper.mode == "own" else images.distance))
        if not isinstance(self, Trials):
            images.fall = (best.size / images.quiet_size).nan_to_num(0.0).clamp(max=1)
        images.quiet = where(better, best.best, images.quiet)
        images.quiet_size = torch.where(better, best.size, images.quiet_size)
        images.distance = torch.where(better, best.score, images.distance)


class Trials(Slides):
    """The nearest class in logits need not be the nearest in the metric, so try a few before settling."""

    def plan(self, images: State) -> Tensor:
        gaps = images.clean_gaps.sort(dim=1).values[:, :RIVALS]
        near = gaps < RIVAL_REACH * gaps[:, :1]
        steps = super().plan(images)
        return steps * (near & (near.sum(1, keepdim=True) > 1) & (steps > 1))

    def start(self, images: State, ranks: Tensor) -> State:
        lanes = super().start(images, ranks)
        lanes.point = images.origin
        lanes.rival = images.clean_gaps.argsort(dim=1, stable=True).gather(1, ranks[:, None])[:, 0]
        return lanes


@dataclass(eq=False)
class Stretches(Phase):
    """Confirm the quietest point, and take it if it is smaller than the image's confirmed one."""

    stepper: Stretch
    refinement: Refinement
    takes = BROKEN

    def plan(self, images: State) -> Tensor:
        most = 1 if self.refinement.objective.budgets is not None else torch.inf
        return STRETCH_LOOKS * (images.is_open & (images.quiet_size < most))[:, None]

    def start(self, images: State, ranks: Tensor) -> State:
        return State(point=images.quiet)

    def settle(self, images: State, best: State, lanes: State) -> None:
        size = self.refinement.size_of(images, best.best)
        better = best.score.isfinite() & (size < images.size)
        images.point, images.size = where(better, best.best, images.point), torch.where(better, size, images.size)
        images.prediction = torch.where(better, best.best_prediction, images.prediction)
        images.is_open = images.size > self.refinement.allowed
