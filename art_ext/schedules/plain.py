"""Schedules of one lane: a fixed number of steps, and the paper's optimiser."""

from art_ext.schedules.base import Lane, Round, Track
from art_ext.schedules.search import confirming
from art_ext.steppers.base import Problem
from art_ext.steppers.fixed import FixedDescent
from art_ext.steppers.paper import MIN_STEPS, Adam

FIXED_STEPS = 10


def fixed(stepper: FixedDescent) -> Track:
    """Nothing is confirmed, since nothing stops at a success."""
    lane = Lane("fixed", stepper, None, stepper.steps + (not stepper.trust_last))
    return Track(stepper.problem, [Round("fixed", [lane])], [], stepper.steps)


def paper(problem: Problem, steps: int) -> Track:
    """From zero, for at most `steps` steps. An image that never wins keeps its lowest margin."""
    lane = Lane("paper", Adam(problem, min(MIN_STEPS, steps)), None, steps + 1, exact=True)
    return Track(problem, [Round("paper", [lane])], confirming(problem), steps)
