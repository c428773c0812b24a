"""The attack that looks for the least visible misclassified image."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from art.estimators.classification import PyTorchClassifier
from torch import Tensor

from art_ext import inputs, metrics
from art_ext.attacks.base import ThreatAttack
from art_ext.attacks.composed import GivenThreat
from art_ext.attacks.recipe import clip_values_for
from art_ext.solvers import search
from art_ext.solvers.least_visible import Objective, least_visible
from art_ext.solvers.problem import Problem, Solution
from art_ext.threats import Threat

Metric = Callable[[Tensor, Tensor], Tensor]
REFINING_STEPS = 140
RESERVED_STEPS = 100
"""Of the default `max_iter`, what the search may not use. It always leaves the rest of the refining steps too."""
BORDER_WEIGHT = 0.4
"""At 1 the change crowds into the centre and at 0 into the border. Here CIFAR-10 has it spread by area."""


class PerceptualAttack(GivenThreat):
    """Find, per image, the least visible misclassified image inside a threat's budget.

    It runs the search of `ComposedAttack`, then lowers the metric of each success: for 140 steps by
    default, or until the image has had `max_iter` steps in all where that is given.

    :param metric: "ssim", "lpips" (VGG), or a differentiable function of two tensors (N, C, H, W) in the
        estimator's units, clean then changed, that gives a distance per image.
    :param options: See `ThreatAttack`.
    """

    attack_params = [*ThreatAttack.attack_params, "threat", "eps", "metric"]  # noqa: RUF012

    def __init__(
        self,
        estimator: PyTorchClassifier,
        threat: Threat,
        metric: Literal["ssim", "lpips"] | Metric = "ssim",
        **options: Any,
    ) -> None:
        self.metric = metric
        super().__init__(estimator, threat, **options)

    def _check_params(self) -> None:
        super()._check_params()
        if not callable(self.metric) and self.metric not in ("ssim", "lpips"):
            raise ValueError(f'`metric` must be "ssim", "lpips" or a function, got {self.metric!r}.')

    def _default_max_iter(self) -> int:
        return search.default_max_iter(self._stage_count()) + RESERVED_STEPS

    def threat_for(self, x: Any) -> Threat:
        if not callable(self.metric) and clip_values_for(self.estimator, inputs.as_array(x)) is None:
            raise ValueError(f"{self.metric} needs the pixel range. Give the estimator `clip_values`.")
        return self.threat

    def _solve(self, problem: Problem, threat: Threat) -> Solution:
        objective, reported = self._measures(problem)
        _check_distance(objective, problem.x[:2])
        if self._max_iter is None:
            found = search.find(problem, threat, self.max_iter - RESERVED_STEPS)
            steps = (self.max_iter - found.tally.gradients).clamp(max=REFINING_STEPS)
        else:
            found = search.find(problem, threat, self.max_iter)
            steps = self.max_iter - found.tally.gradients
        return least_visible(found, objective, reported, steps)

    def _measures(self, problem: Problem) -> tuple[Objective, Metric]:
        """The form of the metric to minimise, and the form that is reported."""
        metric = self.metric
        if callable(metric):
            return lambda x: partial(metric, x), metric
        low, high = problem.pixel_range.limits(problem.x)
        low, high = low.amin((2, 3), keepdim=True), high.amax((2, 3), keepdim=True)

        def scaled(images: Tensor) -> Tensor:
            return (images - low) / (high - low)

        def objective(x: Tensor) -> Callable[[Tensor], Tensor]:
            clean = scaled(x)
            distance = (
                metrics.ssim_objective(clean, BORDER_WEIGHT) if metric == "ssim" else metrics.lpips_objective(clean)
            )
            return lambda x_adv: distance(scaled(x_adv))

        def reported(x: Tensor, x_adv: Tensor) -> Tensor:
            if metric == "lpips":
                return objective(x)(x_adv)
            return 1 - metrics.ssim(scaled(x).double(), scaled(x_adv).double())

        return objective, reported


def _check_distance(objective: Objective, x: Tensor) -> None:
    """Refuse, before the search, a metric that cannot be minimised per image."""
    distance_to = objective(x)
    same = distance_to(x.clone().requires_grad_())
    if not isinstance(same, Tensor) or same.shape != (len(x),) or not same.requires_grad:
        raise ValueError("`metric` must return a tensor with one value per image, differentiable in the second input.")
    if (distance_to(x.mean((2, 3), keepdim=True).expand_as(x)) < same - 1e-4).any():
        raise ValueError("`metric` is highest for equal images. Pass a distance, such as 1 - similarity.")
