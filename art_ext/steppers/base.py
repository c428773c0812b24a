"""What the engine runs: a schedule of phases, each of which gives images lanes of steps for a stepper."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from art_ext.goals import Goal
from art_ext.steppers.noise import Noise
from art_ext.steppers.state import State, where
from art_ext.threats.space import Rendering, Space

Mode = Literal["own", "steer", "smooth"]
"""The model as it is; its fast approximation; or that approximation with a smoothed backward pass."""
SURVIVING, CLAIMED, BROKEN = range(3)
"""An image's status. A success is only claimed until the model itself has confirmed it."""
UNKNOWN = -1
"""In place of a broken image's `prediction`."""
PHASES = ("", "clean", "gentle", "poses", "descent", "smoothed", "patches", "last effort", "fixed", "paper")
"""What a result may say broke an image."""


@dataclass(frozen=True, eq=False)
class Problem:
    """What is the same for every image.

    :param rounding: How far another batch size may move a margin, as a share of the logits' spread.
    :param steering_error: The same for steering instead of using the model's own precision. Zero if they are one.
    :param noisy: Whether the model answers differently each time.
    :param jumps: Whether the model rounds, thresholds or ranks its values, so that gradients miss part of a change.
    """

    space: Space
    goal: Goal
    classes: int
    rounding: float = 0.0
    steering_error: float = 0.0
    noisy: bool = False
    jumps: bool = False

    @cached_property
    def noise(self) -> Noise:
        return Noise(self.space.size + 1024, self.space.device)

    @cached_property
    def level(self) -> Tensor | None:
        """The step of each parameter that moves pixels by one level of a file, or zero: (size,)."""
        pixel_range = self.space.pixel_range
        if pixel_range.low is None:
            return None
        level = self.space.levels(pixel_range if pixel_range.levels else pixel_range.as_saved())
        return level if level.any() else None


@dataclass(frozen=True, eq=False)
class Trial:
    """What the model said of the points that a stepper asked for.

    :param margins: For each point, (slots, width). Negative where the goal is met.
    :param margin: The lowest of those.
    :param slopes: The gradient of the loss, as `Rendering.pull_back` gives it. Empty if none was taken.
    :param image_slope: Its gradient in the image.
    """

    rendering: Rendering
    logits: Tensor
    margins: Tensor
    margin: Tensor
    loss: Tensor
    slopes: list[Tensor]
    image_slope: Tensor


class Verdict(NamedTuple):
    """A lane keeps its point of lowest `score`. It ends once `won`, and then keeps that point, or on `giving_up`."""

    score: Tensor
    won: Tensor
    giving_up: Tensor | None = None


class Stepper(ABC):
    """One optimiser. A slot has its image's `needs`, its phase's settings, `key`, `step`, `steps` and `score`."""

    mode: Mode = "steer"
    wants_gradient = True
    stops_early = True
    width = 1
    """How many points a slot tries at once. Above one, there is no gradient."""
    needs: tuple[str, ...] = ("lower", "upper", "tolerance", "aim", "safety")
    reports: tuple[str, ...] = ()
    """The fields of a slot that its phase is given when it ends."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.space, self.goal = problem, problem.space, problem.goal

    def start(self, slots: State) -> None:  # noqa: B027
        """Add the optimiser's own state."""

    def ask(self, slots: State) -> Tensor:
        """The points to try, (slots x width, size)."""
        return slots.point

    def view(self, slots: State, images: Tensor) -> Tensor:
        """What the model is shown of those points' images."""
        return images

    def loss(self, slots: State, logits: Tensor) -> Tensor:
        return self.goal.gaps(logits, slots.label).amin(1)

    @abstractmethod
    def tell(self, slots: State, trial: Trial) -> Verdict:
        """Update the state, with tensors of fixed shapes and without waiting for the device."""

    def aim(self, slots: State) -> Tensor:
        """The margin below which a point counts as a success."""
        return slots.aim if self.mode == "own" else slots.aim - slots.safety

    def by_margin(self, slots: State, trial: Trial, giving_up: Tensor | None = None) -> Verdict:
        """A margin within rounding of zero could change sign at another batch size, so such a point is never kept."""
        score = torch.where(trial.margin.abs() > slots.tolerance, trial.margin, torch.inf)
        return Verdict(score, trial.margin < self.aim(slots), giving_up)


class Phase(ABC):
    """A row of a schedule. An image's lanes are independent, and its first lane that wins ends the later ones."""

    name = ""
    stepper: Stepper
    takes = SURVIVING
    required = False
    """Whether an image with no gradient steps left still gets one look in its first lane."""
    ends_blind = False
    """Whether a lane's last look needs no gradient."""
    delay = 0
    """How many rows later the phase is served when no batch is full, so that more images gather for it."""

    @abstractmethod
    def plan(self, images: State) -> Tensor:
        """How many times each of an image's lanes may call the model: (images, lanes), zero to stay out."""

    def start(self, images: State, ranks: Tensor) -> State:
        """The settings of some lanes, given each one's image and its place among that image's lanes."""
        return State(point=images.point)

    def settle(self, images: State, best: State, lanes: State) -> None:
        """Take in what the lanes found.

        :param best: For each image, its winning or else its best lane, with its `best` point, `score` and `won`.
        :param lanes: All lanes up to the winner, with their `gaps`, their `reports` and their `image`'s row.
        """
        better = best.won | (best.score < images.margin - images.tolerance / 50)
        images.point = where(better, best.best, images.point)
        images.margin = torch.where(better, best.score, images.margin)
        rows = lanes.image[:, None].expand_as(lanes.gaps)
        images.gaps = images.gaps.scatter_reduce(0, rows, lanes.gaps, "amin")
        claimed = best.won | (images.margin < images.aim - images.safety)
        images.status = torch.where(claimed, CLAIMED, SURVIVING)
        images.phase = torch.where(better & ~images.between_levels, PHASES.index(self.name), images.phase)
