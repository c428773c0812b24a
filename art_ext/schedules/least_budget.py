"""Shrinking a search's success until no smaller scale of the threat holds one."""

import math

import numpy as np

from art_ext.schedules.base import Lane, Round, Track
from art_ext.schedules.search import POSE_PACE
from art_ext.steppers.base import Problem
from art_ext.steppers.shrink import Shrink, ShrinkSteps
from art_ext.steppers.stretch import Stretch, StretchSteps

SHRINKING_STEPS, STEPS_PER_FURTHER_STAGE = 180, 360
TRIAL = ShrinkSteps(first=1.5, momentum=0.3, softness=0.25, change=0.3, noise=0.0)
LONG = ShrinkSteps(first=0.8, momentum=0.5, softness=0.3, change=0.1, noise=0.9)
FINE = ShrinkSteps(first=0.3, momentum=0.6, softness=0.0, change=0.02, noise=0.0)
TRIAL_SHARE, LONG_SHARE = 0.05, 0.55
RIVALS, RIVAL_REACH = range(7), 5.0
"""The rivals that get a trial, if their gap is within this many clean margins."""
RESTARTS = 4
STRETCH_LOOKS, STRETCH_PRECISION = 14, 1.002


def least_budget(problem: Problem, steps: int, max_iter: int) -> Track:
    """:param steps: The most gradient steps to add to an image's, up to `max_iter` in all."""
    space, shrink, short = problem.space, Shrink(problem, POSE_PACE), math.ceil(TRIAL_SHARE * steps)
    trials = [Lane("", shrink, TRIAL, short, lambda p: p.gap < RIVAL_REACH * p.clean_margin, RIVALS, "origin")]
    if not all(stage.pixelwise for stage in space.stages):
        # A few parameters that each move many pixels have many basins.
        trials.append(Lane("", shrink, TRIAL, short, rivals=[0] * RESTARTS, start="random"))
    stretch, stretching = Stretch(problem, space.scale_of), StretchSteps(STRETCH_PRECISION, -math.inf)
    rounds = [
        Round("trials", trials),
        Round("long", [Lane("", shrink, LONG, steps, share=LONG_SHARE)]),
        Round("fine", [Lane("", shrink, FINE, steps, exact=True, share=1)]),
        Round("stretch", [Lane("", stretch, stretching, STRETCH_LOOKS, lambda p: np.isfinite(p.score))], confirms=True),
    ]
    return Track(problem, rounds, [], max_iter, own_gradients=steps)
