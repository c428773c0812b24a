"""The attack that looks for the least visible misclassified image, or for one that is invisible enough."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from art_ext import engine, inputs
from art_ext.attacks.base import attack_class
from art_ext.attacks.composed import facts_of
from art_ext.attacks.refining import RefiningAttack
from art_ext.engine import Group
from art_ext.estimator import Model
from art_ext.metrics.objectives import MINIMISABLE, Distance, Minimisable, Objective
from art_ext.metrics.table import check_limit, metric_columns
from art_ext.schedules.least_visible import WITHIN_BUDGET, default_steps, least_visible
from art_ext.steppers.base import Images, Problem
from art_ext.threats import Threat

Metric = Minimisable | Distance


@attack_class
class PerceptualAttack(RefiningAttack):
    """Find, per image, the least visible misclassified image inside a threat's budget.

    It runs the search of `ComposedAttack`, then lowers the metric of each success: for 140 steps by
    default (under LPIPS, 30 more for each further stage), or until the image has had `max_iter` steps in all
    where that is given. The options are those of `ThreatAttack`.

    :param metric: "ssim", "lpips" (VGG), "l2", "cvvdp", or a differentiable function of two tensors (N, C, H, W) in
        the estimator's units, clean then changed, that gives a distance per image. Or a list of these.
    :param budget: The most distortion that a success may have, as 1 - SSIM, 10 - JOD, or any other metric's value.
        For several metrics, a dict by metric. An image stops once it is within it, or else comes back unchanged.
    """

    metric: Metric | Sequence[Metric] = "ssim"
    budget: float | Mapping[Metric, float] | None = None

    def _default_steps(self) -> int:
        return default_steps(self._metrics(), self._stage_count())

    def _metrics(self) -> list[Any]:
        """A dict of budgets may name further metrics."""
        given = [self.metric] if isinstance(self.metric, str) or callable(self.metric) else self.metric
        if not isinstance(given, list | tuple) or not given:
            raise ValueError(
                f"`metric` must be one of {MINIMISABLE}, a function or a list of them, got {self.metric!r}."
            )
        metrics = list(dict.fromkeys([*given, *(self.budget if isinstance(self.budget, Mapping) else ())]))
        for metric in metrics:
            if not callable(metric) and metric not in MINIMISABLE:
                raise ValueError(f"A metric must be one of {MINIMISABLE} or a function, got {metric!r}.")
        return metrics

    @property
    def minimised(self) -> tuple[str, ...]:
        """The columns of records that this attack makes as small as it can, with "custom" for a function."""
        return tuple(dict.fromkeys("custom" if callable(each) else metric_columns(each)[0] for each in self._metrics()))

    def _budgets(self) -> list[float] | None:
        metrics = self._metrics()
        if self.budget is None:
            return None
        budgets: Any = self.budget if isinstance(self.budget, Mapping) else {metrics[0]: self.budget}
        for metric in metrics:
            if metric not in budgets:
                raise ValueError(f"`budget` has none for {metric!r}. Pass a dict with one for each of {metrics}.")
            value = budgets[metric]
            if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
                raise ValueError(f"`budget` must be a distortion above zero, such as 0.01, got {value!r}.")
            if not callable(metric):
                check_limit("budget", metric, float(value))
        return [float(budgets[metric]) for metric in metrics]

    def _check_params(self) -> None:
        super()._check_params()
        self._budgets()

    def threat_for(self, x: Any) -> Threat:
        named = [metric for metric in self._metrics() if not callable(metric) and metric != "l2"]
        if named and inputs.format_of(inputs.as_array(x), self.estimator).bounds is None:
            raise ValueError(f"{named[0]} needs the pixel range. Give the estimator `clip_values`.")
        return self.threat

    def _solve(self, model: Model, problem: Problem, images: Iterator[Images]) -> Iterator[Group]:
        objective = Objective(self._metrics(), self._budgets(), model.network.sample, problem.space.pixel_range)
        allowed = -np.inf if objective.budgets is None else WITHIN_BUDGET

        def within_budget(group: Group) -> Group:
            """An image that is not comes back unchanged, so that `predict` agrees with `success`."""
            outcome = group.outcome
            clean_margin = outcome.clean_gaps.min(1)
            failed = (outcome.size > allowed) & (outcome.margin < clean_margin)
            outcome.point[failed] = 0 * outcome.point[failed]
            outcome.margin[failed], outcome.success[failed] = clean_margin[failed], False
            return group

        found = self._successes(model, problem, images, objective.reported, allowed)
        track = least_visible(problem, objective, self._steps, self.max_iter, facts_of(model))
        refined = engine.run(model, problem, [track], found)
        return refined if objective.budgets is None else map(within_budget, refined)
