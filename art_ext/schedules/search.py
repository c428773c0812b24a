"""The default search: gentle first, then more and more effort on the images that may still break.

An image gets a lane if its gap is within the lane's reach. A reach is in logits, so no rule depends on a model's scale.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from art_ext.schedules.base import Lane, Prospect, Round, Track
from art_ext.steppers.base import Problem
from art_ext.steppers.descent import Descent, Gentle, GentleSteps, PlannedSteps, Smoothed, SmoothedSteps
from art_ext.steppers.looks import Candidates, Look
from art_ext.steppers.patches import Patches, PatchSteps

STEPS_PER_SEARCH, PASSES_PER_STEP = 1000, 8
SHORT = 11
"""The steps of a short lane. A small `max_iter` shortens no lane below this."""
RIVALS = range(9)

GENTLE = GentleSteps(first=0.02, last=0.28, longest=0.33, overshoot=1.2, momentum=0.3, hope=1.2)
DESCENT = PlannedSteps(first=2.0, momentum=0.3, probation=0.4, hope=3.0, slack=0.1)
MANY_BASINS = DESCENT._replace(first=0.7, momentum=0.5, slack=0.3)
NARROW_BASINS = DESCENT._replace(first=0.4, probation=1)
FINE = DESCENT._replace(first=0.05, momentum=0.7)
SOFTENED = SmoothedSteps(first=1.0, momentum=0.0, noise=0.3, softness=0.2)
NOISY = SOFTENED._replace(momentum=0.4, noise=1.0)
SMALL_PATCHES = PatchSteps(first=0.12, last=0.04, jitter=0.3, hope=60, memory=SHORT)
LARGE_PATCHES = SMALL_PATCHES._replace(first=0.4, memory=40)
POSE_PACE, POSE_REACH = 0.25, 5.0

WITHIN_SIGHT, NEAR, VERY_NEAR = 0.15, 0.08, 0.025
"""Shares of the clean margin, or of what has been closed of it."""
SMOOTH, ROUGH = 0.4, 0.8
"""Between these shares of missed promises, a model counts as ever rougher."""
CLIFF = 0.3
"""The doubt for each logit that a softened gradient promises beyond all that descent has gained."""
JUMPY = 3.0
"""The roughness of a model that jumps. Its gradient may keep small promises and still miss most of what matters."""
NOISE = 20
"""A gradient that still promises this many clean margins after a descent is noise."""

Reach = Callable[[Prospect], Any]


class Facts(NamedTuple):
    """What probes have shown of the model."""

    jumps: bool
    noisy: bool
    steering_error: float


def search(problem: Problem, max_iter: int, facts: Facts) -> Track:
    """Above the default `max_iter`, survivors go round again, for longer."""
    gentle = Lane("gentle", Gentle(problem), GENTLE, min(SHORT, max_iter // 2))
    rounds = [Round("gentle", [gentle])] if max_iter > 2 else []
    effort, lap = max_iter / STEPS_PER_SEARCH, _Lap(problem, facts)
    later = [effort / 4**count for count in range(math.ceil(math.log(max(effort, 1), 4)))]
    for each in (min(effort, 1.0), *reversed(later)):
        rounds += lap.rounds(each)
    return Track(problem, rounds, confirming(problem), max_iter, PASSES_PER_STEP * max_iter)


def confirming(problem: Problem) -> list[Round]:
    """Most claims hold at once. Any other goes on in steps as long as it needs and, for a rough model, in fine ones."""
    gentle = Lane("", Gentle(problem, POSE_PACE), GENTLE._replace(hope=math.inf), SHORT)
    fine = Lane("", Descent(problem, POSE_PACE), FINE, SHORT)
    return [Round("confirm", [Lane("", Look(problem), None, 1)], True), Round("mend", [gentle, fine], True)]


class _Lap:
    def __init__(self, problem: Problem, facts: Facts) -> None:
        stages, self.facts = problem.space.stages, facts
        self.descent, self.smoothed = Descent(problem, POSE_PACE), Smoothed(problem, POSE_PACE)
        self.patches = Patches(problem)
        self.poses = [Candidates(problem, at) for at, stage in enumerate(stages) if stage.candidates() is not None]
        self.only_poses = all(stage.is_pose for stage in stages)
        self.has_basins = any(not stage.pixelwise and not stage.is_pose for stage in stages)

    def doubt(self, p: Prospect) -> Any:
        """The share of the clean margin that misleading gradients may hide. In a pose they mislead on any model."""
        if self.only_poses or self.facts.jumps:
            return JUMPY * self.facts.jumps * p.clean_margin
        # A long way explains some missed promises.
        covered = ((p.progress - p.rough_gain) / p.clean_margin).clip(0, 1)
        rough = ((1.2 * p.misled / (covered + 0.2) - SMOOTH) / (ROUGH - SMOOTH)).clip(0, 1) * p.clean_margin
        # On a plateau the gradient keeps its small promises. Only a softened one sees the cliff at its end.
        return np.maximum(rough, CLIFF * (p.smoothed_promise - p.progress).clip(0, p.clean_margin))

    def blindness(self, p: Prospect) -> Any:
        """The whole clean margin where gradients say nothing, and most of it where they miss the model's jumps."""
        is_blind = p.blind | (p.promise > NOISE * p.clean_margin)
        return np.maximum(is_blind * p.clean_margin, self.facts.jumps * WITHIN_SIGHT * self.doubt(p))

    def rounds(self, effort: float) -> list[Round]:
        # More effort admits more images. Of a random model, no margin is evidence enough to give up.
        patience, doubt = math.inf if self.facts.noisy else max(effort, 1.0), self.doubt

        def lane(phase: str, stepper: Any, settings: Any, steps: int, reach: Reach, **more: Any) -> Lane[Any]:
            def admits(p: Prospect) -> Any:
                # No progress at all is no evidence of robustness.
                return (p.gap / patience < reach(p)) | ~(p.progress > 0)

            count = max(round(steps * effort), min(steps, SHORT))
            return Lane(phase, stepper, settings, count, admits, rough=stepper is not self.descent, **more)

        def plain(settings: PlannedSteps, steps: int, reach: Reach, **more: Any) -> Lane[Any]:
            return lane("descent", self.descent, settings, steps, reach, **more)

        def smooth(settings: SmoothedSteps, steps: int, reach: Reach, **more: Any) -> Lane[Any]:
            return lane("smoothed", self.smoothed, settings, steps, reach, **{"rivals": [0]} | more)

        def patch(settings: PatchSteps, steps: int, reach: Reach, **more: Any) -> Lane[Any]:
            return lane("patches", self.patches, settings, steps, reach, **more)

        def worth_smoothing(p: Prospect) -> Any:
            return (NEAR * p.progress if self.only_poses else 0.4 * p.smoothed_promise) + 10 * doubt(p)

        def smoothing_helps(p: Prospect) -> Any:
            return WITHIN_SIGHT * doubt(p) + np.where(doubt(p) > 0, 5, 1) * p.rough_gain

        def nearly_smoothed(p: Prospect) -> Any:
            return NEAR * doubt(p) + p.rough_gain / 2 * (doubt(p) > 0)

        # Which class gives way matters more than how long one is pushed, so many get a little and few get a lot.
        # With next to no steps, a scout is also the one that has to try the far side of the budget.
        scouting = DESCENT._replace(probation=0 if effort * STEPS_PER_SEARCH > 2 else 1, hope=1.9)
        scouts = plain(
            scouting,
            3,
            lambda p: 5 * (p.progress + p.promise),
            rivals=RIVALS,
            start="pose",
        )
        short = plain(DESCENT, 7, lambda p: np.minimum(NEAR * p.progress + 1.3 * p.promise, p.progress), rivals=RIVALS)
        long = plain(DESCENT, 21, lambda p: VERY_NEAR * p.progress + p.promise, rivals=range(3), start="pose")
        # A tenth of a pixel can move a margin by logits, so the usual steps jump over a pose's basins.
        nudges = [
            plain(NARROW_BASINS, SHORT, lambda p: 2 * WITHIN_SIGHT * p.progress, rivals=[0], start=start)
            for start in ("pose", "best")
        ] * self.only_poses
        # Every survivor is asked what a softened gradient promises, and a short descent tests that.
        question = smooth(SmoothedSteps(0.0, 0.0, 0.0, softness=0.5), 1, lambda p: np.inf)
        test = smooth(SOFTENED, SHORT, worth_smoothing)
        restarts = [
            plain(DESCENT, 21, lambda p: NEAR * p.progress + p.promise / 2, rivals=[0, 1], start="random"),
            plain(DESCENT, 36, lambda p: VERY_NEAR / 2 * p.progress, rivals=[0, 0], start="random"),
            *[plain(MANY_BASINS, 21, lambda p: 2 * p.progress, rivals=[0, 1, 2, 3] * 4, start="random")]
            * self.has_basins,
        ]
        smoothed = [smooth(SOFTENED, 25, smoothing_helps, rivals=range(3)), smooth(NOISY, 25, smoothing_helps)]
        long_smoothed = [
            smooth(SOFTENED, 100, nearly_smoothed),
            smooth(NOISY, 100, nearly_smoothed, rivals=[0, 1], start="random"),
            smooth(NOISY, 100, lambda p: VERY_NEAR * doubt(p), rivals=[0, 0], start="random"),
        ]
        # Among many basins the deepest is found by luck, so an image that is nearly broken draws many more lots.
        more_restarts = plain(
            MANY_BASINS, 21, lambda p: WITHIN_SIGHT * p.progress, rivals=[0, 0, 0, 1] * 8, start="random"
        )
        # Steering in bfloat16 may have missed a success by a few of its errors.
        last = VERY_NEAR + 3 * self.facts.steering_error
        fine = [
            plain(FINE, SHORT, lambda p: last * p.progress, exact=True),
            plain(FINE, 36, lambda p: VERY_NEAR * doubt(p) * (doubt(p) > p.clean_margin / 2), exact=True),
        ]
        small_patches = patch(SMALL_PATCHES, 70, lambda p: self.blindness(p) + NEAR / 2 * doubt(p))
        large_patches = [
            patch(LARGE_PATCHES, 150, self.blindness),
            patch(LARGE_PATCHES, 250, lambda p: self.blindness(p) / 2, start="random"),
        ]
        poses = [Lane("poses", each, POSE_REACH * patience, each.steps) for each in self.poses]
        return [
            *[Round("poses", poses)] * bool(poses),
            Round("scouts", [scouts]),
            Round("short descents", [*nudges[:1], short, question], is_long=True),
            Round("long descents", [long, test]),
            Round("restarts", [*(replace(each, phase="last effort") for each in restarts), *smoothed]),
            Round("long smoothed descents", long_smoothed),
            *[Round("more restarts", [replace(more_restarts, phase="last effort")])] * self.has_basins,
            Round("fine descent", [replace(each, phase="last effort") for each in (*nudges[1:], *fine)]),
            Round("small patches", [small_patches]),
            Round("large patches", large_patches, is_last=True),
        ]
