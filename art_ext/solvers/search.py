"""The default search: gentle first, then more and more effort on the images that may still break."""

import itertools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from art_ext.solvers.attempts import Attempts
from art_ext.solvers.problem import Problem, Solution, Tally
from art_ext.threats import Chain, Threat


@dataclass(frozen=True)
class Round:
    """Descents with steps that decay from `first`, one against each of the `rivals` nearest classes.

    An image takes part if its gap to that class is below `reach` times the progress so far plus `trust`
    times what a linear model still promises (the Frank-Wolfe gap), which is large where the loss is rough.
    All three are in logits, so the rule is free of the model's scale.
    """

    steps: int
    first: float
    rivals: int
    reach: float
    trust: float
    start: Literal["best", "random", "pose"] = "best"


STEPS_PER_SEARCH = 500
MOMENTUM = 0.3
GENTLE_STEPS, GENTLE_SIZES, GENTLE_STRIDE = 10, (0.02, 0.28), 0.33
# Which class gives way matters more than how long one is pushed, so many get a little and few get a lot.
ROUNDS = (
    Round(steps=2, first=2.0, rivals=9, reach=2.5, trust=0.0, start="pose"),
    Round(steps=6, first=2.0, rivals=9, reach=0.16, trust=0.8),
    Round(steps=20, first=1.0, rivals=3, reach=0.07, trust=0.5, start="pose"),
    Round(steps=55, first=2.0, rivals=2, reach=0.025, trust=0.15, start="random"),
    Round(steps=110, first=2.0, rivals=1, reach=0.007, trust=0.08, start="random"),
)
POSES_PER_LOOK = 8
POSE_REACH = 5.0
"""The reach after one look at poses. It falls in proportion to the number of looks."""
POSE_PACE = 0.25
"""A whole-budget step would throw away the pose that the looks found."""


def parts_of(threat: Threat) -> list[tuple[int, ...]]:
    """The positions of the stages in each search: all of them first, then every smaller combination."""
    positions = range(len(threat.stages))
    return [part for size in reversed(positions) for part in itertools.combinations(positions, size + 1)]


def default_max_iter(stage_count: int) -> int:
    """Enough for the joint search and for each part's own."""
    return STEPS_PER_SEARCH * max(1, 2**stage_count - 1)


def search(problem: Problem, threat: Threat, max_iter: int) -> Solution:
    """Look for parameters that meet the goal, and fall back on those that came nearest."""
    best = find(problem, threat, max_iter)
    return Solution(best.box.params(best.unit), best.tally)


def find(problem: Problem, threat: Threat, max_iter: int) -> Attempts:
    """Search with all stages together, then give the survivors the very search that each part would run."""
    parts = parts_of(threat)
    steps = max(min(max_iter, STEPS_PER_SEARCH), max_iter // len(parts))
    best = Attempts(problem, threat, max_iter)
    _escalate(best, steps)
    for part in parts[1:]:
        rows = (~best.done).nonzero()[:, 0]
        if len(rows) == 0:
            break
        survivors = problem.take(rows)
        tally = Tally(survivors)
        tally.gradients += best.tally.gradients[rows]
        alone = Attempts(survivors, Chain(tuple(threat.stages[index] for index in part)), max_iter, tally)
        _escalate(alone, steps)
        unit = torch.zeros_like(best.unit[rows])
        for index, values in zip(part, alone.box.split(alone.unit), strict=True):
            best.box.split(unit)[index].copy_(values)
        best.record(rows, unit, alone.margin[:, None])
        best.tally.gradients[rows] = tally.gradients
        best.tally.forwards[rows] += tally.forwards
        best.tally.dead_gradients[rows] += tally.dead_gradients
    return best


def _escalate(best: Attempts, steps: int) -> None:
    effort = steps / STEPS_PER_SEARCH
    # More effort lengthens the rounds and admits more images. Less shortens only the long rounds.
    patience = math.inf if best.problem.noisy else max(effort, 1.0)
    gentle = min(round(GENTLE_STEPS * max(effort, 1.0)), steps // 2)
    rows = best.open().nonzero()[:, 0]
    if gentle and len(rows):
        best.descend(rows, best.unit[rows], np.linspace(*GENTLE_SIZES, gentle).tolist(), MOMENTUM, stride=GENTLE_STRIDE)
    poses = _look_at_poses(best, patience)
    has_poses = best.box.is_pose
    pace = torch.where(has_poses, POSE_PACE, best.box.radius.new_ones(()))
    for number, plan in enumerate(ROUNDS):
        length = min(max(round(plan.steps * effort), min(plan.steps, 10)), steps - gentle)
        sizes = [plan.first * (1 + math.cos(math.pi * step / length)) / 2 for step in range(length)]
        classes = best.gaps.shape[1]
        order = best.gaps.argsort(dim=1, stable=True)[:, : min(plan.rivals, max(classes - 1, 1))]
        for rank, rivals in enumerate(order.T):
            gap, promise = best.gaps[best.everyone, rivals], best.promise[best.everyone, rivals]
            closed = best.clean_gaps[best.everyone, rivals] - gap
            hopeful = _within(best, gap / patience - plan.trust * promise, plan.reach, closed)
            rows = (best.open() & hopeful).nonzero()[:, 0]
            if len(rows) == 0:
                continue
            start = best.unit[rows]
            if plan.start == "pose":
                start = torch.where(has_poses, poses[rows], start)
            elif plan.start == "random":
                noise = 2 * best.problem.take(rows).uniform(start.shape[1], 100 * number + rank) - 1
                start = torch.where(has_poses, start, noise)
            best.descend(rows, start, sizes, MOMENTUM, pace, rivals[rows])


def _within(best: Attempts, gap: Tensor, reach: float, closed: Tensor | float = 0.0) -> Tensor:
    """Whether the gap is small beside the margin lost, or beside how much of that gap has been `closed`.

    No progress at all is no evidence of robustness.
    """
    lost = best.clean_margin - best.margin
    return (gap < reach * lost.clamp(min=closed)) | (lost <= best.tolerance)


def _look_at_poses(best: Attempts, patience: float) -> Tensor:
    """Try each stage's candidates with the other stages at rest. Returns each image's best, (N, D)."""
    box, poses = best.box, best.unit.clone()
    for index, stage in enumerate(box.threat.stages):
        candidates = stage.candidates()
        if candidates is None:
            continue
        values = torch.as_tensor(np.asarray(candidates), dtype=poses.dtype, device=poses.device)
        lowest = torch.full_like(best.margin, torch.inf)
        for looks, group in enumerate(values.split(POSES_PER_LOOK)):
            hopeful = _within(best, best.margin, patience * POSE_REACH / looks if looks else math.inf)
            rows = (~best.done & hopeful).nonzero()[:, 0]
            if len(rows) == 0:
                break
            units = poses.new_zeros(len(group), poses.shape[1])
            box.split(units)[index].copy_(group)
            margin, choice = best.look(rows, units / box.radius).min(1)
            better = (margin < lowest[rows]).view(-1, *[1] * (group.ndim - 1))
            pose = box.split(poses)[index]
            pose[rows] = torch.where(better, box.split(units / box.radius)[index][choice], pose[rows])
            lowest[rows] = torch.fmin(lowest[rows], margin)
    return poses
