"""The search on a random model, which makes an error as likely as it can instead of stopping at the first."""

from typing import Any

from art_ext.schedules.base import Lane, Round, Track
from art_ext.schedules.search import POSE_PACE
from art_ext.steppers.averaged import Averaged, AveragedSteps
from art_ext.steppers.base import Problem

QUICK, STEADY, SLOW = AveragedSteps(0.6, 0.7, 0.3), AveragedSteps(0.3, 0.9, 0.3), AveragedSteps(0.1, 0.9, 0.2)
SURE, IN_REACH, IN_DOUBT = -3.5, 6.0, 3.0
"""Mean margins, in standard deviations over the draws."""


def averaged(problem: Problem, max_iter: int, effort: float) -> Track:
    """:param effort: `max_iter` as a multiple of its default."""
    stepper = Averaged(problem, POSE_PACE)

    def lane(settings: AveragedSteps, steps: int, reach: float, **more: Any) -> Lane[Any]:
        count = round(steps * max(effort, 1))
        return Lane("descent", stepper, settings, count, lambda p: (p.score > SURE) & (p.score < reach), **more)

    rivals = [lane(QUICK, 30, 4 * IN_REACH, rivals=range(4))]
    if not all(stage.pixelwise for stage in problem.space.stages):
        rivals.append(lane(QUICK, 15, 4 * IN_REACH, rivals=[0] * 4, start="random"))
    rounds = [
        Round("first", [Lane("descent", stepper, QUICK, 40, share=1)]),
        Round("rivals", rivals),
        Round("steady", [lane(STEADY, 160, IN_REACH, rivals=[0], share=1)]),
        Round("slow", [lane(SLOW, 400, IN_DOUBT, share=1)]),
    ]
    return Track(problem, rounds, [], max_iter)
