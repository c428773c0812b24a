"""The search under a combined threat: all stages together, and then the very search that each part would run alone."""

import itertools
from dataclasses import replace

from art_ext.schedules.base import Track
from art_ext.schedules.search import PASSES_PER_STEP, STEPS_PER_SEARCH, Facts, search
from art_ext.steppers.base import Problem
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
    return STEPS_PER_SEARCH * (1 + len(parts_of(stage_count)))


def search_with_parts(problem: Problem, max_iter: int, facts: Facts) -> list[Track]:
    """A `max_iter` below the default goes to the joint search first."""
    whole, parts = problem.space, parts_of(len(problem.space.stages))
    share = max(min(max_iter, STEPS_PER_SEARCH), max_iter // (1 + len(parts)))

    def alone(part: tuple[int, ...], steps: int) -> Track:
        space = Space(Chain(tuple(whole.stages[i] for i in part)), whole.image_shape, whole.pixel_range, whole.device)
        return replace(search(Problem(space, problem.goal), steps, facts), stages=part)

    tracks = [search(problem, share, facts)]
    for number, part in enumerate(parts, 1):
        if (left := max_iter - number * share) > 0:
            tracks.append(alone(part, min(share, left)))
    # Patches cost most, and only the joint search and a δ's own have much use for them.
    weights = [2 if each.stages is None or _is_delta(each) else 1 for each in tracks]
    unit = PASSES_PER_STEP * share / sum(weights)
    tracks = [replace(each, most_passes=int(unit * weight)) for each, weight in zip(tracks, weights, strict=True)]
    unposed = tuple(index for index, stage in enumerate(whole.stages) if not stage.is_pose)
    if whole.has_pose and unposed and max_iter >= STEPS_PER_SEARCH:
        # A pose is dear to render and moves every edge, so gentle steps first try to do without it.
        joint, opening = tracks[0], alone(unposed, share)
        steps = opening.rounds[0].lanes[0].steps + opening.confirming[-1].lanes[0].steps
        tracks[:1] = [
            replace(opening, rounds=opening.rounds[:1], most_gradients=steps, most_passes=3 * steps),
            replace(joint, most_gradients=share - steps, most_passes=joint.most_passes - 3 * steps),
        ]
    return tracks


def _is_delta(track: Track) -> bool:
    return all(stage.pixelwise for stage in track.problem.space.stages)
