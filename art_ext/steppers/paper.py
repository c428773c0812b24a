"""The optimiser of Jordan et al. (2019), stopping per image."""

from typing import NamedTuple

import torch
from torch import Tensor

from art_ext.steppers.base import Answer, Problem, Query, Slots, Start, Stepper, Verdict, per_slot
from art_ext.threats import Stage

MIN_STEPS, MAX_STEPS = 20, 500
CONVERGED = 0.999999
SMOOTHING_REACH = 0.55
"""A broken image stops once its steps times the rate reach this. The authors' library stops a whole batch when the
first few images lose their success, which at the rate 0.01 comes after 40 to 55 steps."""
BETAS, EPSILON = (0.9, 0.999), 1e-8


class AdamState(NamedTuple):
    """:param total: The last loss with its penalties."""

    point: Tensor
    mean: Tensor
    square: Tensor
    total: Tensor
    was_broken: Tensor


class Adam(Stepper[None, AdamState]):
    """Adam on the clamped logit margin plus the stages' penalties.

    From step 20 on, a broken image goes on while its loss falls, which smooths a flow. It keeps its last success.
    """

    def __init__(self, problem: Problem, least_steps: int) -> None:
        super().__init__(problem)
        self.least_steps, space = least_steps, self.space
        self.rate = min(stage.paper_rate for stage in space.stages) if len(space.stages) > 1 else Stage.paper_rate
        low, high = space.pixel_range.limits(space.radius)
        span = (high - low).nan_to_num(posinf=1.0).expand(1, *space.image_shape)[0].cpu().numpy()
        # Adam is not free of scale, so it must see the parameters in the paper's units.
        self.unit = space.vector(stage.paper_unit(space.image_shape, span) for stage in space.stages) / space.radius

    def init(self, settings: None, start: Start, slots: Slots) -> AdamState:
        zeros = torch.zeros_like(start.point)
        return AdamState(start.point, zeros, zeros, per_slot(start, torch.inf)[0], slots.step > 0)

    def ask(self, state: AdamState, slots: Slots) -> Query:
        return Query(state.point)

    def tell(self, state: AdamState, slots: Slots, answer: Answer) -> tuple[AdamState, Verdict]:
        point, mean, square = state[:3]
        penalty, penalty_slope = self._penalty(point)
        if answer.slopes:
            slope = (answer.slopes[0] * (answer.loss >= 0)[:, None] + penalty_slope) * self.unit
            mean, square = mean.lerp(slope, 1 - BETAS[0]), square.lerp(slope**2, 1 - BETAS[1])
            count = slots.step[:, None] + 1
            spread = (square / (1 - BETAS[1] ** count)).sqrt() + EPSILON
            moved = point - self.rate * self.unit * mean / (1 - BETAS[0] ** count) / spread
            point = self.space.project(moved, slots.lower, slots.upper)
        fooled, total = (answer.margin < 0) & (slots.step >= self.least_steps), answer.loss.clamp(min=0) + penalty
        settled = (total >= CONVERGED * state.total) | (total == 0) | (slots.step * self.rate >= SMOOTHING_REACH)
        # A later success outranks any margin.
        latest, was_broken = torch.where(fooled, -1e6 * (slots.step + 1), answer.margin), state.was_broken | fooled
        return AdamState(point, mean, square, total, was_broken), Verdict(
            latest, fooled & settled, was_broken & settled
        )

    def _penalty(self, point: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """Its value and its gradient."""
        point = point.detach().requires_grad_()
        terms = [
            stage.penalty(params) for stage, params in zip(self.space.stages, self.space.params(point), strict=True)
        ]
        if not (present := [term for term in terms if term is not None]):
            return 0.0, 0.0
        total = torch.stack(present).sum(0)
        return total.detach(), torch.autograd.grad(total.sum(), point)[0].nan_to_num(0.0, 0.0, 0.0)
