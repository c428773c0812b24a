"""The optimiser of Jordan et al. (2019), stopping per image."""

import torch
from torch import Tensor

from art_ext.steppers.base import Phase, Problem, Stepper, Trial, Verdict
from art_ext.steppers.state import State
from art_ext.threats import Stage

MIN_STEPS, MAX_STEPS = 20, 500
CONVERGED = 0.999999
SMOOTHING_REACH = 0.55
"""A broken image stops once its steps times the rate reach this. The authors' library stops a whole batch when the
first few images lose their success, which at the rate 0.01 comes after 40 to 55 steps."""
BETAS, EPSILON = (0.9, 0.999), 1e-8


class Adam(Stepper):
    """Adam on the clamped logit margin plus the stages' penalties.

    From step 20 on, a broken image goes on while its loss falls, which smooths a flow. It keeps its last success.
    """

    mode = "own"

    def __init__(self, problem: Problem, least_steps: int) -> None:
        super().__init__(problem)
        self.least_steps, space = least_steps, self.space
        self.rate = min(stage.paper_rate for stage in space.stages) if len(space.stages) > 1 else Stage.paper_rate
        low, high = space.pixel_range.limits(space.radius)
        span = (high - low).nan_to_num(posinf=1.0).expand(1, *space.image_shape)[0].cpu().numpy()
        # Adam is not free of scale, so it must see the parameters in the paper's units.
        self.unit = space.vector(stage.paper_unit(space.image_shape, span) for stage in space.stages) / space.radius

    def start(self, slots: State) -> None:
        slots.mean = slots.square = torch.zeros_like(slots.point)
        slots.total, slots.was_broken = torch.full_like(slots.aim, torch.inf), slots.won

    def loss(self, slots: State, logits: Tensor) -> Tensor:
        return (super().loss(slots, logits) - slots.aim).clamp(min=0)

    def tell(self, slots: State, trial: Trial) -> Verdict:
        penalty, penalty_slope = self._penalty(slots.point)
        if trial.slopes:
            slope, count = (trial.slopes[0] + penalty_slope) * self.unit, slots.step[:, None] + 1
            slots.mean, slots.square = slots.mean.lerp(slope, 1 - BETAS[0]), slots.square.lerp(slope**2, 1 - BETAS[1])
            spread = (slots.square / (1 - BETAS[1] ** count)).sqrt() + EPSILON
            moved = slots.point - self.rate * self.unit * slots.mean / (1 - BETAS[0] ** count) / spread
            slots.point = self.space.project(moved, slots.lower, slots.upper)
        score, fooled, _ = self.by_margin(slots, trial)
        fooled, total = fooled & (slots.step >= self.least_steps), self.loss(slots, trial.logits) + penalty
        settled = (total >= CONVERGED * slots.total) | (total == 0) | (slots.step * self.rate >= SMOOTHING_REACH)
        slots.total, slots.was_broken = total, slots.was_broken | fooled
        # A later success outranks any margin. Confirming it measures the true one.
        latest = torch.where(fooled, -1e6 * (slots.step + 1), score)
        return Verdict(latest, fooled & settled, giving_up=slots.was_broken & settled)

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


class PaperSteps(Phase):
    """From zero, for at most `steps` steps. An image that never wins keeps its lowest margin."""

    name = "paper"

    def __init__(self, problem: Problem, steps: int) -> None:
        self.stepper, self.steps = Adam(problem, min(MIN_STEPS, steps)), steps

    def plan(self, images: State) -> Tensor:
        return torch.full_like(images.label, self.steps + 1)[:, None]
