"""What is known of images when they enter the engine, and when they leave it."""

from typing import NamedTuple

import numpy as np
import torch

from art_ext.engine.calls import Scorer
from art_ext.goals import spread
from art_ext.schedules.base import PHASES
from art_ext.steppers.base import Images, Problem
from art_ext.steppers.rows import apart

UNKNOWN = -1
"""In place of a `prediction`."""


class Outcome(NamedTuple):
    """On the host, with a row for each image.

    :param point: Tensors: the success or else the best attempt.
    :param is_open: Whether there is anything left to do.
    :param size: Of a success, where one is being lowered.
    :param tolerance: A margin this near zero could change its sign in another batch.
    :param aim: The margin below which a point counts as a success.
    :param steering_error: How far steering may typically move a margin.
    :param between_levels: The success does not hold in an 8-bit file.
    :param phase: Its index in `PHASES`.
    :param late: The success came at the very end of the search.
    """

    point: np.ndarray
    is_open: np.ndarray
    success: np.ndarray
    prediction: np.ndarray
    margin: np.ndarray
    size: np.ndarray
    clean_gaps: np.ndarray
    tolerance: np.ndarray
    aim: np.ndarray
    steering_error: np.ndarray
    between_levels: np.ndarray
    phase: np.ndarray
    late: np.ndarray
    gradients: np.ndarray
    dead_gradients: np.ndarray
    forwards: np.ndarray


class Group(NamedTuple):
    images: Images
    outcome: Outcome


def unseen(problem: Problem, images: Images, classes: int) -> Group:
    """Images that the model has not been asked about."""
    count = len(images.x)
    ways = problem.goal.gaps(images.x.new_zeros(1, classes), images.label[:1]).shape[1]
    zeros, counts, no = np.zeros(count, np.float32), np.zeros(count, np.int64), np.zeros(count, bool)
    outcome = Outcome(
        point=apart(images.x.new_zeros(problem.space.size).expand(count, -1)),
        is_open=~no,
        success=no,
        prediction=counts + UNKNOWN,
        margin=zeros + np.inf,
        size=zeros + np.inf,
        clean_gaps=np.full((count, ways), np.inf, np.float32),
        tolerance=zeros,
        aim=zeros,
        steering_error=zeros,
        between_levels=no,
        phase=counts,
        late=no,
        gradients=counts,
        dead_gradients=counts,
        forwards=counts,
    )
    return Group(images, outcome)


def looked_at(model: Scorer, problem: Problem, images: Images) -> Group:
    """The same after a look at each image unchanged. One that already meets the goal is done."""
    x = problem.space.render(images.x, images.x.new_zeros(len(images.x), problem.space.size), images.mask).image
    looks = [model.scores(x, "own") for _ in range(1 + model.noisy)]
    logits, label = looks[0], images.label
    gaps, scale, prediction = problem.goal.gaps(logits, label), spread(logits), logits.argmax(1)
    tolerance = model.rounding * scale + 2e-6 * logits.amax(1).abs()
    aim = -tolerance - 3 * (logits - looks[-1]).abs().amax(1)
    done = (problem.goal.is_met(prediction, label) | logits.isnan().any(1)).cpu().numpy()
    outcome = unseen(problem, images, logits.shape[1]).outcome
    margin, tolerances, aims, scales = torch.stack([gaps.amin(1), tolerance, aim, scale]).cpu().numpy()
    return Group(
        images,
        outcome._replace(
            is_open=~done,
            success=done,
            prediction=prediction.cpu().numpy(),
            margin=margin,
            clean_gaps=gaps.cpu().numpy(),
            tolerance=tolerances,
            aim=aims,
            steering_error=model.steering_error * scales,
            phase=done * PHASES.index("clean"),
            forwards=outcome.forwards + len(looks),
        ),
    )
