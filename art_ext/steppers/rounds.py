"""Phases that give an image only those lanes that its own evidence makes worth their cost."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

import torch
from torch import Tensor

from art_ext.goals import NEAREST
from art_ext.steppers.base import CLAIMED, Phase, Problem, Stepper
from art_ext.steppers.images import is_blind
from art_ext.steppers.noise import mix
from art_ext.steppers.state import State, where

LEAST_LOOKS = 11
"""A small `max_iter` shortens no lane below this."""
LATE = 0.8
"""An image that breaks in the last phase, or after this share of its steps, shows that the search ended too soon."""
SMOOTH, ROUGH = 0.4, 0.8
JUMPY = 3.0
"""The roughness of a model that jumps. Its gradient may keep small promises and still miss most of what matters."""


@dataclass(frozen=True)
class Lane:
    """`looks` calls of the model against the class that is `rank`th nearest, with steps from `first` to `last`.

    An image gets the lane if its gap to that class is below the sum of these terms. All are in logits, so the
    rule is free of the model's scale. The other settings are those of `Descent` and `SmoothedDescent`.

    :param reach: Times the progress so far.
    :param trust: Times what a linear model still promises.
    :param doubt: Times the clean margin, as far as gradients have misled on this image.
    :param blind: Times the clean margin, where the model gives no gradient.
    :param proof: Times what smoothing and patches have gained over plain descent.
    :param streak: Times what the image's last patches gained.
    """

    looks: int
    first: float
    last: float = 0.0
    rank: int = 0
    start: Literal["best", "pose", "random"] = "best"
    longest: float = 0.0
    momentum: float = 0.3
    probation: float = 0.4
    hope: float = 3.0
    noise: float = 0.0
    soft: float = 0.0
    reach: float = 0.0
    trust: float = 0.0
    doubt: float = 0.0
    blind: float = 0.0
    proof: float = 0.0
    streak: float = 0.0


def patience(problem: Problem, effort: float) -> float:
    """More effort admits more images. Of a random model, no margin is evidence enough to give up."""
    return math.inf if problem.noisy else max(effort, 1.0)


def roughness(images: State) -> Tensor:
    """From 0 to 1: how far steps missed what their gradients promised, beyond what the distance covered explains."""
    missed = (images.surprise / images.travel).nan_to_num(1.0)
    covered = (1 - (images.margin + images.rough_gain) / images.clean_margin).clamp(0, 1)
    return ((1.2 * missed / (covered + 0.2) - SMOOTH) / (ROUGH - SMOOTH)).clamp(0, 1)


class Round(Phase):
    """Some lanes, longer and for more images as the `effort` grows."""

    is_last = False

    def __init__(
        self, name: str, stepper: Stepper, lanes: Sequence[Lane], effort: float = 1.0, least: int = LEAST_LOOKS
    ) -> None:
        self.name, self.stepper, self.lanes = name, stepper, lanes
        self.is_rough = stepper.mode == "smooth" or not stepper.wants_gradient
        """Whether its gains show that plain gradients miss something."""
        self.patience, device = patience(stepper.problem, effort), stepper.space.device
        rows = [asdict(lane) for lane in lanes]
        names = [name for name in rows[0] if name not in ("looks", "rank", "start")]
        values = torch.tensor([[row[name] for row in rows] for name in names], dtype=torch.float32, device=device)
        self.table = State(**dict(zip(names, values, strict=True)))
        looks = [max(round(lane.looks * effort), min(lane.looks, least)) for lane in lanes]
        starts = ([lane.start == start for lane in lanes] for start in ("pose", "random"))
        whole = torch.tensor([looks, [lane.rank for lane in lanes], *starts], device=device)
        self.table.looks, self.table.rank, self.table.pose, self.table.random = *whole[:2], *(whole[2:] > 0)

    def rivals(self, images: State) -> Tensor:
        """For each image and lane, a column of the gaps."""
        order = images.gaps.argsort(dim=1, stable=True)
        return order[:, self.table.rank.clamp(0, order.shape[1] - 1)]

    def origin(self, images: State, ranks: Tensor) -> Tensor:
        """The point from which each lane starts."""
        lanes, problem = self.table.take(ranks), self.stepper.problem
        point, is_pose = images.point, problem.space.is_pose
        if any(lane.start == "pose" for lane in self.lanes):
            point = torch.where(lanes.pose[:, None] & is_pose, images.pose, point)
        if any(lane.start == "random" for lane in self.lanes):
            keys = mix(mix(images.seed, lanes.looks), ranks)
            drawn = problem.space.sample(problem.noise.normal(keys, problem.space.size))
            point = where(lanes.random, torch.where(is_pose, point, drawn), point)
        return point

    def plan(self, images: State) -> Tensor:
        table, rivals = self.table, self.rivals(images)
        gap, clean_gap, promise = (gaps.gather(1, rivals) for gaps in (images.gaps, images.clean_gaps, images.promise))
        gap = gap.maximum(images.margin[:, None])  # A gap may remember a success that did not hold.
        lost = (images.clean_margin - images.margin)[:, None]
        hope = table.reach * lost.maximum(clean_gap - gap) + table.trust * promise
        if self.is_rough:
            doubt = JUMPY if self.stepper.problem.jumps else roughness(images)
            hope += table.doubt * (doubt * images.clean_margin)[:, None]
            hope += table.blind * (is_blind(images) * images.clean_margin)[:, None]
            hope += table.proof * images.rough_gain[:, None] + table.streak * images.patch_gain[:, None]
        # No progress at all is no evidence of robustness.
        hopeful = (
            ((gap + images.safety[:, None]) / self.patience < hope)
            | (lost <= images.tolerance[:, None])
            | table.reach.isinf()
        )
        return table.looks * (hopeful & gap.isfinite() & (table.rank < images.gaps.shape[1]))

    def settle(self, images: State, best: State, lanes: State) -> None:
        before = images.margin
        super().settle(images, best, lanes)
        late = (images.status == CLAIMED) & (self.is_last | (images.gradients > LATE * images.limit))
        images.broke_late = torch.where(images.between_levels, images.broke_late, late)
        if self.is_rough:
            # Among many tries, one looks better by the error of steering alone.
            gain = (before - images.margin - 3 * images.steering_error - images.safety).clamp(min=0)
            images.rough_gain = images.rough_gain + gain
            if not self.stepper.wants_gradient:
                images.patch_gain = gain


class Descents(Round):
    """Lanes of descent, each from its own start and against its own rival."""

    def start(self, images: State, ranks: Tensor) -> State:
        lanes = self.table.take(ranks)
        rival = torch.where(lanes.rank == NEAREST, NEAREST, self.rivals(images).gather(1, ranks[:, None])[:, 0])
        settings = {
            name: getattr(lanes, name)
            for name in ("first", "last", "longest", "momentum", "probation", "hope", "noise", "soft")
        }
        return State(point=self.origin(images, ranks), rival=rival, **settings)

    def settle(self, images: State, best: State, lanes: State) -> None:
        super().settle(images, best, lanes)
        if self.lanes[0].rank != NEAREST:
            promise = images.promise
            promise.view(-1).scatter_reduce_(
                0, lanes.image * promise.shape[1] + lanes.rival, lanes.promise, "amax", include_self=False
            )
            images.promise = promise
        images.surprise = images.surprise.index_add(0, lanes.image, lanes.surprise)
        images.travel = images.travel.index_add(0, lanes.image, lanes.travel)


class Squares(Round):
    """Lanes of patches."""

    def start(self, images: State, ranks: Tensor) -> State:
        return State(point=self.origin(images, ranks), first=self.table.first[ranks], last=self.table.last[ranks])


class LastEffort(Descents):
    """Descents in the model's own precision. Where margins are unsure, every survivor starts the first of them."""

    required = ends_blind = True

    def plan(self, images: State) -> Tensor:
        looks, unsure = super().plan(images), images.steering_error + images.safety
        first = torch.where(images.margin < 3 * unsure, self.table.looks[0], looks[:, 0].clamp(min=2))
        return torch.cat([first.where(unsure > 0, looks[:, 0])[:, None], looks[:, 1:]], 1)

    def settle(self, images: State, best: State, lanes: State) -> None:
        # Margins from steering no longer count.
        unsure = images.steering_error + images.safety > 0
        images.margin = torch.where(best.score.isfinite() & unsure, torch.inf, images.margin.abs())
        images.safety = torch.zeros_like(images.safety)
        super().settle(images, best, lanes)
