"""A fixed number of steps from a random start, for training and transfer."""

from collections.abc import Iterator, Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from art_ext.steppers.base import PHASES, Phase, Problem, Stepper, Trial, Verdict
from art_ext.steppers.noise import mix
from art_ext.steppers.state import State

DEFAULT_STEPS = 10


class FixedDescent(Stepper):
    """Raises the cross-entropy. Steps that are not `constant` shrink linearly and add up to 2 √steps budgets."""

    stops_early, reports = False, ("point",)
    needs: tuple[str, ...] = ("lower", "upper")

    def __init__(self, problem: Problem, steps: int, constant: Sequence[ArrayLike] | None, share: float) -> None:
        super().__init__(problem)
        self.steps, self.share = steps, share
        self.constant = None if constant is None else self.space.vector(constant)

    def start(self, slots: State) -> None:
        drawn = self.space.sample(self.problem.noise.normal(slots.key, self.space.size))
        slots.point = self._project(slots, self.share * drawn)

    def loss(self, slots: State, logits: Tensor) -> Tensor:
        return self.goal.soft_margin(logits, slots.label)

    def tell(self, slots: State, trial: Trial) -> Verdict:
        if trial.slopes:
            length = (4 * (self.steps - slots.step) / (self.steps**0.5 * (self.steps + 1)))[:, None]
            if self.constant is not None:
                length = torch.where(self.constant > 0, self.constant, length)
            length = self.share * length * slots.learning[:, None]
            slots.point = self._project(slots, self.space.step(slots.point, trial.rendering, trial.slopes, length))
        return Verdict(self.loss(slots, trial.logits), torch.zeros_like(slots.won))

    def _project(self, slots: State, point: Tensor) -> Tensor:
        if self.share == 1:
            return self.space.project(point, slots.lower, slots.upper)
        shrunk = self.share * self.space.project(point / self.share, slots.lower / self.share, slots.upper / self.share)
        return shrunk.clamp(-self.share, self.share)


class DivergentDescent(FixedDescent):
    """Raises the KL divergence from each image's `reference`, a distribution whose likeliest class is its label."""

    needs = (*FixedDescent.needs, "reference")

    def loss(self, slots: State, logits: Tensor) -> Tensor:
        # Measured from the label's logit, the gradient survives where that class's probability rounds to one.
        label = slots.label[:, None]
        relative = (logits - logits.gather(1, label)).scatter(1, label, 0.0)
        return (slots.reference * relative).sum(1) - relative.logsumexp(1)


class FixedSteps(Phase):
    """Every image takes exactly `steps` steps and keeps its highest cross-entropy, whether or not it succeeds.

    :param constant: A step for each stage, as a share of its budget, or zero for steps that shrink.
    :param share: How much of the threat's budget to use.
    :param trust_last: Keep the last point unseen, which saves a forward pass.
    :param descent: The stepper, which may raise another loss.
    """

    name = "fixed"

    def __init__(
        self,
        problem: Problem,
        steps: int,
        constant: Sequence[ArrayLike] | None = None,
        share: float = 1.0,
        trust_last: bool = False,
        descent: type[FixedDescent] = FixedDescent,
    ) -> None:
        self.stepper, self.trust_last = descent(problem, steps, constant, share), trust_last
        self.looks = steps + (not trust_last)

    def plan(self, images: State) -> Tensor:
        return torch.full_like(images.label, self.looks)[:, None]

    def settle(self, images: State, best: State, lanes: State) -> None:
        images.point = lanes.point if self.trust_last else best.best
        images.phase = torch.full_like(images.phase, PHASES.index(self.name))


def reseeded(arrivals: Iterator[State], key: int) -> Iterator[State]:
    """The same images, with other random starts for every key."""
    for images in arrivals:
        images.seed = mix(images.seed, key)
        yield images
