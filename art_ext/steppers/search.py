"""The default search, as a table: gentle first, then more and more effort on the images that may still break."""

import math
from dataclasses import replace

from art_ext.goals import NEAREST
from art_ext.steppers.base import Phase, Problem
from art_ext.steppers.confirm import confirmations
from art_ext.steppers.descent import Descent, SmoothedDescent
from art_ext.steppers.images import Clean
from art_ext.steppers.patches import Patches
from art_ext.steppers.poses import PoseLooks, Poses
from art_ext.steppers.rounds import Descents, Lane, LastEffort, Round, Squares, patience

STEPS_PER_SEARCH = 1000


def against(rivals: int, lane: Lane) -> list[Lane]:
    return [replace(lane, rank=rank) for rank in range(rivals)]


GENTLE = Lane(11, 0.02, 0.28, NEAREST, longest=0.33, reach=math.inf)
# Which class gives way matters more than how long one is pushed, so many get a little and few get a lot.
DESCENTS = (
    against(9, Lane(3, 2.0, start="pose", reach=8.0, probation=0.0, hope=1.9)),
    against(9, Lane(7, 2.0, reach=0.08, trust=1.3)),
    against(3, Lane(21, 1.0, start="pose", reach=0.03, trust=1.2)),
)
SMOOTHED = Lane(10, 1.0, momentum=0.4, noise=1.0, soft=0.2)
LONG_SMOOTHED = replace(SMOOTHED, looks=100, doubt=0.01, proof=0.5)
# Every survivor is asked what a smoothed gradient promises. A short descent tests that, and where it gains
# nothing, little follows. Lanes that are not soft are patches, which get a short test of their own.
ROUGH = (
    [Lane(1, 0.0, soft=0.5, reach=math.inf)],
    [replace(SMOOTHED, reach=0.01, trust=2.0, doubt=10.0)],
    against(4, replace(SMOOTHED, looks=30, first=0.7, doubt=0.04, proof=8.0)),
    [Lane(4, 0.2, 0.2, doubt=0.6, blind=1.0)],
    [Lane(20, 0.2, 0.07, reach=0.003, doubt=0.12, blind=1.0, proof=0.7, streak=10.0)],
    [
        replace(LONG_SMOOTHED, start="random", noise=2.0, soft=0.1),
        replace(LONG_SMOOTHED, first=0.7, noise=0.5, soft=0.3),
        replace(LONG_SMOOTHED, start="random", rank=1),
    ],
    [Lane(70, 0.25, 0.05, blind=1.0, proof=0.3, streak=3.0)],
    [Lane(300, 0.3, 0.04, blind=0.6, streak=2.0)],
    [Lane(300, 0.5, 0.04, start="random", doubt=0.01, blind=0.15)] * 3,
)
POSE_ROUGH = (
    [replace(SMOOTHED, reach=0.04)],
    [Lane(10, 0.2, 0.2, reach=0.02, blind=1.0)],
    [Lane(40, 0.2, 0.2, blind=1.0, streak=1.5)],
)
"""Gradients in a pose mislead on any model, so that is no evidence. The looks at poses have answered it."""
LAST_EFFORT = [
    Lane(12, 0.3, rank=NEAREST, reach=0.02),
    *against(2, Lane(36, 2.0, start="random", reach=0.012, trust=0.6)),
    *(Lane(64, 3.0, start="random", reach=reach) for reach in (0.015, 0.008, 0.004)),
]


def schedule(problem: Problem, max_iter: int) -> list[Phase]:
    """The phases of one search. Above the default `max_iter`, survivors go round again, for longer."""
    descent, smoothed, patches, looks = Descent(problem), SmoothedDescent(problem), Patches(problem), PoseLooks(problem)
    own = Descent(problem, "own") if problem.steering_error else descent
    gentle = Descents("gentle", descent, [GENTLE], min(1.0, max_iter / 2 / GENTLE.looks), least=2)
    phases: list[Phase] = [gentle] if max_iter > 2 else []
    only_poses = bool(problem.space.is_pose.all())
    for effort in _laps(max_iter / STEPS_PER_SEARCH):
        phases += [Poses(looks, patience(problem, effort))] if looks.candidates else []
        phases += [Descents("descent", descent, lanes, effort) for lanes in DESCENTS]
        rough: list[Round] = [
            Descents("smoothed", smoothed, lanes, effort)
            if lanes[0].soft
            else Squares("patches", patches, lanes, effort)
            for lanes in (POSE_ROUGH if only_poses else ROUGH)
        ]
        phases += [*rough, LastEffort("last effort", own, LAST_EFFORT, effort)]
    for dearest in rough[-1 if only_poses else -3 :]:
        dearest.is_last = True
    return [Clean(problem), *confirmations(problem, phases)]


def _laps(effort: float) -> list[float]:
    later = [effort / 4**count for count in range(math.ceil(math.log(max(effort, 1), 4)))]
    return [min(effort, 1.0), *reversed(later)]
