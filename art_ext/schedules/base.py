"""What the engine runs. A track takes an image through rounds, and a round gives it the lanes worth their cost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple

import numpy as np

from art_ext.goals import NEAREST
from art_ext.steppers.base import Problem, Settings, Stepper

PHASES = ("", "clean", "gentle", "poses", "descent", "smoothed", "patches", "last effort", "fixed", "paper")
"""What a result may say broke an image."""


class Progress(NamedTuple):
    """What a track has learnt of each image, on the host. All but the counts and points are in logits.

    :param point: The attempt with the lowest `score`, which is its `margin` unless a stepper says otherwise.
    :param pose: The sum of the best candidate of each stage that has candidates.
    :param gaps: For each rival, the least that has been seen.
    :param promise: For each rival, how much further its last gradient said that its gap could fall.
    :param smoothed_promise: The same of the last smoothed gradient.
    :param surprise: By how much steps missed what their gradients promised, out of `travel`.
    :param rough_gain: What lanes for rough models have gained over plain descent.
    :param dead_gradients: How many of the `gradients` were zero or NaN.
    """

    point: np.ndarray
    pose: np.ndarray
    score: np.ndarray
    margin: np.ndarray
    clean_margin: np.ndarray
    gaps: np.ndarray
    promise: np.ndarray
    smoothed_promise: np.ndarray
    surprise: np.ndarray
    travel: np.ndarray
    rough_gain: np.ndarray
    gradients: np.ndarray
    dead_gradients: np.ndarray
    forwards: np.ndarray


class Prospect(NamedTuple):
    """Those facts as columns, (images, 1), or for each of a lane's rivals, (images, rivals).

    :param gap: What is left to close.
    :param progress: How much of the gap or of the margin has been closed.
    :param misled: The share of their travel by which steps missed their promise, from 0 to 1.
    :param blind: Whether most gradients were zero or NaN.
    """

    gap: np.ndarray
    score: np.ndarray
    progress: np.ndarray
    promise: np.ndarray
    smoothed_promise: np.ndarray
    clean_margin: np.ndarray
    misled: np.ndarray
    rough_gain: np.ndarray
    blind: np.ndarray


@dataclass(frozen=True, eq=False)
class Lane(Generic[Settings]):
    """At most `steps` calls of the model for one stepper, against each of the `rivals`, counted from the nearest.

    :param phase: One of `PHASES`.
    :param admits: Which images and rivals get the lane; by default all.
    :param start: The best point so far; that with the best pose; the image's own `origin`; or a random point.
    :param exact: Use the model's own precision. What it finds then replaces what steering found.
    :param rough: It is meant for models whose true gradient misleads.
    :param share: Plan for this share of the steps that the image has left, instead of being cut short.
    """

    phase: str
    stepper: Stepper[Settings, Any]
    settings: Settings
    steps: int
    admits: Callable[[Prospect], Any] | None = None
    rivals: Sequence[int] = (NEAREST,)
    start: Literal["best", "pose", "origin", "random"] = "best"
    exact: bool = False
    rough: bool = False
    share: float = 0.0


@dataclass(frozen=True, eq=False)
class Round:
    """Lanes that run side by side. If several win, the first counts, so only the time depends on the batch.

    :param confirms: The model is asked as `predict` would ask it, and about the image in an 8-bit file too.
        Only such a round can establish a success.
    :param is_last: An image that breaks only here shows that the search may have ended too soon.
    :param is_long: From here on, the image's later tracks may take idle slots.
    """

    name: str
    lanes: Sequence[Lane[Any]]
    confirms: bool = False
    is_last: bool = False
    is_long: bool = False

    @cached_property
    def columns(self) -> list[tuple[Lane[Any], int]]:
        return [(lane, rank) for lane in self.lanes for rank in lane.rivals]

    def plan(self, progress: Progress) -> tuple[np.ndarray, np.ndarray]:
        """For each image and column, the steps, or zero to stay out, and the rival."""
        order = np.argsort(progress.gaps, 1, kind="stable")
        steps, rivals = [], []
        for lane in self.lanes:
            ranks = np.array(lane.rivals)
            chosen = order[:, ranks.clip(0, order.shape[1] - 1)]
            # Where there are fewer rivals, as for a target, a random start is still worth another lane.
            exists = (
                (ranks <= 0)
                | ((lane.start == "random" or lane.rough) and order.shape[1] == 1)
                | ((ranks < order.shape[1]) & np.isfinite(np.take_along_axis(progress.gaps, chosen, 1)))
            )
            with np.errstate(all="ignore"):
                admitted = exists & (True if lane.admits is None else lane.admits(_prospect(progress, chosen)))
            steps.append(lane.steps * admitted)
            rivals.append(np.where(ranks == NEAREST, NEAREST, chosen))
        return np.concatenate(steps, 1), np.concatenate(rivals, 1)


def _prospect(progress: Progress, rivals: np.ndarray) -> Prospect:
    # A gap may remember a success that did not hold.
    gap = np.maximum(np.take_along_axis(progress.gaps, rivals, 1), progress.margin[:, None])
    return Prospect(
        gap=gap,
        score=progress.score[:, None],
        progress=(progress.clean_margin - progress.margin)[:, None],
        promise=np.take_along_axis(progress.promise, rivals, 1),
        smoothed_promise=progress.smoothed_promise[:, None],
        clean_margin=progress.clean_margin[:, None],
        misled=np.nan_to_num(progress.surprise / progress.travel, nan=1.0)[:, None],
        rough_gain=progress.rough_gain[:, None],
        blind=(2 * progress.dead_gradients > progress.gradients)[:, None],
    )


@dataclass(frozen=True, eq=False)
class Track:
    """Rounds on one problem. An image's tracks are independent, and the first that succeeds counts.

    :param confirming: The rounds that a point goes through when it seems to meet the goal.
    :param most_gradients: With `most_passes`, in which a gradient counts twice, the limits for one image.
    :param own_gradients: The same limit without those that the image had before it came to the engine.
    :param stages: Where its stages stand in the attack's threat, if they are only a part of that.
    """

    problem: Problem
    rounds: Sequence[Round]
    confirming: Sequence[Round]
    most_gradients: int
    most_passes: float = np.inf
    own_gradients: float = np.inf
    stages: tuple[int, ...] | None = None
