"""Making a search's success less visible: as little as possible, or just enough for a budget."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from art_ext.metrics.objectives import Objective
from art_ext.schedules.base import Lane, Prospect, Round, Track
from art_ext.schedules.search import Facts
from art_ext.steppers.base import Problem
from art_ext.steppers.slide import Slide, SlideSteps
from art_ext.steppers.stretch import Stretch, StretchSteps

REFINING_STEPS, STEPS_PER_FURTHER_STAGE = 140, 30
USUAL = SlideSteps(first=0.5, last=0.04, momentum=0.7)
"""A longer first step can leave a narrow basin for good."""
VALLEYS = SlideSteps(first=0.16, last=0.025, momentum=0.8)
"""For LPIPS, which has long valleys."""
TRIAL_SHARE, POLISH_SHARE = 0.08, 0.1
RIVALS, RIVAL_REACH = range(1, 5), 2.0
"""The rivals that get a trial, if their gap after the first is within this many clean margins."""
WITHIN_BUDGET = 1 - 1e-4
"""The size at which an image is done. It leaves room for the rounding of another batch size."""
ENOUGH, HOPE = 0.96, 1.3
"""The sizes at which a slide stops, which leaves room to stretch, and above which a forecast ends it."""
TRIAL_HOPE = 4.0
"""An image that is still this many times over its budget after the first trial gets no others."""
STRETCH_LOOKS, STRETCH_PRECISION = 14, 1.02


def default_steps(metrics: Sequence[Any], stages: int) -> int:
    """LPIPS is still falling at the last step, so a combination gets back what the trials of its stages cost."""
    return REFINING_STEPS + STEPS_PER_FURTHER_STAGE * max(stages - 1, 0) * ("lpips" in metrics)


def least_visible(problem: Problem, objective: Objective, steps: int, max_iter: int, facts: Facts) -> Track:
    """:param steps: The most gradient steps to add to an image's, up to `max_iter` in all."""
    slide, stages, has_budget = Slide(problem, objective), problem.space.stages, objective.budgets is not None
    pace = VALLEYS if "lpips" in objective.metrics else USUAL
    pace = pace._replace(enough=ENOUGH, hope=HOPE) if has_budget else pace

    def worth_trying(p: Prospect) -> Any:
        return (p.gap < RIVAL_REACH * p.clean_margin) & ~(has_budget & np.isfinite(p.score) & (p.score > TRIAL_HOPE))

    # The nearest class in logits need not be the nearest in the metric. A pose moves every edge, and the other
    # stages then spend their budget on hiding that, so they try without it, and each tries alone.
    unposed = tuple(index for index, stage in enumerate(stages) if not stage.is_pose) or None
    trial = Lane("", slide, pace._replace(stages=unposed), math.ceil(TRIAL_SHARE * steps), start="origin")
    trials = [replace(trial, admits=worth_trying, rivals=RIVALS)] * (pace.first > VALLEYS.first)
    if len(stages) > 1:
        trials += [
            replace(trial, admits=worth_trying, settings=pace._replace(stages=(index,))) for index in unposed or ()
        ]
    long = Lane("", slide, pace, steps, share=1 - POLISH_SHARE * bool(facts.steering_error))
    gently = pace._replace(first=pace.last, enough=-math.inf)
    polish = Lane("", slide, gently, steps, lambda p: (p.score < HOPE) | (not has_budget), exact=True, share=1)
    stretching = StretchSteps(STRETCH_PRECISION, WITHIN_BUDGET if has_budget else -math.inf)
    most = 1 if has_budget else np.inf
    stretch = Lane("", Stretch(problem, objective.reported), stretching, STRETCH_LOOKS, lambda p: p.score < most)
    rounds = []
    for name, lanes in {"first trial": [trial], "trials": trials, "slide": [long], "polish": [polish]}.items():
        rounds += [Round(name, lanes)] * bool(lanes)
        rounds += [Round("stretch", [stretch], confirms=True)] * (name == "polish" or (has_budget and bool(lanes)))
    return Track(problem, rounds, [], max_iter, own_gradients=steps)
