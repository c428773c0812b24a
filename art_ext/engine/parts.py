"""The search under a combined threat: all stages together, then the very search that each part would run alone."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import torch

from art_ext.engine.batch import Scorer
from art_ext.engine.loop import run
from art_ext.steppers import search
from art_ext.steppers.base import BROKEN, Problem
from art_ext.steppers.images import limits, restart
from art_ext.steppers.state import State, where
from art_ext.threats import Chain
from art_ext.threats.space import Space

EVERY_COMBINATION_UP_TO = 3
"""With more stages than this, the only parts are the single stages."""


def parts_of(stage_count: int) -> list[tuple[int, ...]]:
    """The positions of the stages in each search but the joint one, largest first."""
    sizes = range(stage_count - 1, 0, -1) if stage_count <= EVERY_COMBINATION_UP_TO else [1]
    return [part for size in sizes for part in itertools.combinations(range(stage_count), size)]


def default_max_iter(stage_count: int) -> int:
    """Enough for the joint search and for each part's own."""
    return search.STEPS_PER_SEARCH * (1 + len(parts_of(stage_count)))


def search_with_parts(model: Scorer, problem: Problem, max_iter: int, images: Iterator[State]) -> Iterator[State]:
    """A `max_iter` below the default goes to the joint search first."""
    whole = problem.space
    parts = parts_of(len(whole.stages))
    share = max(min(max_iter, search.STEPS_PER_SEARCH), max_iter // (1 + len(parts)))

    def allowed(group: State) -> State:
        group.limit = (group.gradients + share).clamp(max=max_iter)
        return group

    def alone(part: tuple[int, ...], earlier: Iterator[State]) -> Iterator[State]:
        threat = Chain(tuple(whole.stages[index] for index in part))
        smaller = replace(problem, space=Space(threat, whole.image_shape, whole.pixel_range, whole.device))

        def entering(group: State) -> State:
            group.joint_point, group.joint_margin, group.was_broken = group.point, group.margin, group.status == BROKEN
            return allowed(restart(smaller, group))

        for group in run(model, search.schedule(smaller, share), map(entering, earlier)):
            point = torch.zeros_like(group.joint_point)
            for index, values in zip(part, smaller.space.split(group.point), strict=True):
                whole.split(point)[index].copy_(values)
            better = ~group.was_broken & (group.margin < group.joint_margin)
            group.point = where(better, point, group.joint_point)
            group.margin = torch.where(better, group.margin, group.joint_margin)
            yield group

    images = run(model, search.schedule(problem, share), map(allowed, images))
    for part in parts:
        images = alone(part, images)
    for group in images:
        if parts:
            group.lower, group.upper = limits(problem, group)
        yield group
