"""A fixed number of steps from a random start, for training and transfer."""

from collections.abc import Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from art_ext.steppers.base import Answer, Problem, Query, Slots, Start, Stepper, Verdict


class FixedDescent(Stepper[None, Tensor]):
    """Raises the cross-entropy for exactly `steps` steps, whether or not it succeeds, and keeps its highest.

    :param constant: A step for each stage, as a share of its budget. Where it is zero or None, steps shrink
        linearly and add up to 2 √steps budgets.
    :param share: How much of the threat's budget to use.
    :param trust_last: Keep the last point unseen, which saves a forward pass.
    """

    def __init__(
        self,
        problem: Problem,
        steps: int,
        constant: Sequence[ArrayLike] | None = None,
        share: float = 1.0,
        trust_last: bool = False,
    ) -> None:
        super().__init__(problem)
        self.steps, self.share, self.trust_last = steps, share, trust_last
        self.constant = None if constant is None else self.space.vector(constant)

    def init(self, settings: None, start: Start, slots: Slots) -> Tensor:
        return self._project(
            slots, self.share * self.space.sample(self.problem.noise.normal(slots.key, self.space.size))
        )

    def ask(self, state: Tensor, slots: Slots) -> Query:
        return Query(state)

    def loss(self, logits: Tensor, slots: Slots) -> Tensor:
        return self.goal.soft_margin(logits, slots.images.label)

    def tell(self, state: Tensor, slots: Slots, answer: Answer) -> tuple[Tensor, Verdict]:
        if answer.slopes:
            length = (4 * (self.steps - slots.step) / (self.steps**0.5 * (self.steps + 1)))[:, None]
            if self.constant is not None:
                length = torch.where(self.constant > 0, self.constant, length)
            state = self._project(slots, self.space.step(state, answer.rendering, answer.slopes, self.share * length))
        never = torch.zeros_like(slots.step, dtype=torch.bool)
        if self.trust_last:
            return state, Verdict(-slots.step.float(), never, point=state)
        return state, Verdict(answer.loss, never)

    def _project(self, slots: Slots, point: Tensor) -> Tensor:
        if self.share == 1:
            return self.space.project(point, slots.lower, slots.upper)
        shrunk = self.share * self.space.project(point / self.share, slots.lower / self.share, slots.upper / self.share)
        return shrunk.clamp(-self.share, self.share)


class DivergentDescent(FixedDescent):
    """Raises the KL divergence from each image's `reference`, a distribution whose likeliest class is its label."""

    def loss(self, logits: Tensor, slots: Slots) -> Tensor:
        # Measured from the label's logit, the gradient survives where that class's probability rounds to one.
        label = slots.images.label[:, None]
        relative = (logits - logits.gather(1, label)).scatter(1, label, 0.0)
        assert slots.images.reference is not None
        return (relative * slots.images.reference).sum(1) - relative.logsumexp(1)
