"""A stepper is an optimiser. It asks about points and is told the answers; it never calls the model."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from art_ext.goals import Goal
from art_ext.steppers.noise import Noise
from art_ext.threats.space import Rendering, Space

Settings = TypeVar("Settings")
State = TypeVar("State")


@dataclass(frozen=True, eq=False)
class Problem:
    """What is the same for every image."""

    space: Space
    goal: Goal

    @cached_property
    def noise(self) -> Noise:
        return Noise(self.space.size + 1024, self.space.device)


class Images(NamedTuple):
    """:param number: Each one's place in the caller's input.
    :param on_levels: Whether its success should also hold in an 8-bit file.
    :param reference: For training, a distribution over the classes to move away from.
    """

    number: Tensor
    x: Tensor
    label: Tensor
    seed: Tensor
    on_levels: Tensor
    mask: Tensor | None = None
    reference: Tensor | None = None


class Slots(NamedTuple):
    """What the engine keeps of each lane, for any stepper to read.

    :param lower: With `upper`, the image's own bounds on its point.
    :param rival: A column of the goal's gaps, or `NEAREST`.
    :param key: For `Problem.noise`.
    :param step: How many of its `steps` are done.
    """

    images: Images
    lower: Tensor
    upper: Tensor
    rival: Tensor
    key: Tensor
    step: Tensor
    steps: Tensor

    @property
    def cosine(self) -> Tensor:
        """From 1 at a lane's first step down to 0 at its last."""
        return (1 + torch.cos(math.pi * self.step / (self.steps - 1).clamp(min=1))) / 2


class Start(NamedTuple):
    """Where a lane starts, and what is known of its image.

    :param margin: Of the best attempt so far.
    :param size: Of the best success so far, where a size is being lowered.
    """

    point: Tensor
    margin: Tensor
    clean_margin: Tensor
    size: Tensor

    @property
    def near_boundary(self) -> Tensor:
        """The share of a successful `point` that a linear model takes to be a little past the boundary."""
        return (1.2 * self.clean_margin / (self.clean_margin - self.margin)).nan_to_num(1.0).clamp(0, 1)


class Query(NamedTuple):
    """:param points: (slots x width, size).
    :param softness: Of the model's activations in the backward pass; zero or None for the true gradient.
    """

    points: Tensor
    softness: Tensor | None = None


class Answer(NamedTuple):
    """What the model said of the points. Margins and the loss are below zero only where the goal is safely met.

    :param margins: For each point, (slots, width).
    :param margin: The lowest of those.
    :param slopes: The gradient of the loss, as `Rendering.pull_back` gives it. Empty if none was taken.
    :param image_slope: Its gradient in the image.
    """

    rendering: Rendering
    margins: Tensor
    margin: Tensor
    loss: Tensor
    slopes: list[Tensor]
    image_slope: Tensor


class Evidence(NamedTuple):
    """What a lane has learnt, in logits, for the schedule to decide on later lanes.

    :param promise: How much further a linear model says that the loss can fall.
    :param surprise: By how much its steps missed what their gradients promised, out of `travel`.
    """

    promise: Tensor
    surprise: Tensor
    travel: Tensor


class Verdict(NamedTuple):
    """By default a lane keeps its point of lowest margin, and wins as soon as that is below zero.

    :param score: To keep the point with the lowest of this instead.
    :param won: Ends the lane on this point, and with it the image's later lanes.
    :param giving_up: Ends the lane.
    :param point: To keep in place of the one that was asked about.
    """

    score: Tensor | None = None
    won: Tensor | None = None
    giving_up: Tensor | None = None
    evidence: Evidence | None = None
    point: Tensor | None = None


class Stepper(ABC, Generic[Settings, State]):
    """Its `State` is a named tuple of tensors with a row for each slot. No method may wait for the device."""

    wants_gradient = True
    width = 1
    """How many points a slot tries at once. Above one, there is no gradient."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.space, self.goal = problem, problem.space, problem.goal

    @abstractmethod
    def init(self, settings: Settings, start: Start, slots: Slots) -> State: ...

    @abstractmethod
    def ask(self, state: State, slots: Slots) -> Query: ...

    @abstractmethod
    def tell(self, state: State, slots: Slots, answer: Answer) -> tuple[State, Verdict]: ...

    def loss(self, logits: Tensor, slots: Slots) -> Tensor:
        """What the gradient is taken of."""
        return self.goal.loss(logits, slots.images.label, slots.rival, slots.cosine.sqrt())


def per_slot(start: Start, *settings: float) -> tuple[Tensor, ...]:
    """Each setting as a column, since lanes with other settings share a batch."""
    return tuple(torch.full_like(start.margin, value) for value in settings)
