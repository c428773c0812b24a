"""Attacks that look for any misclassified image inside a fixed budget."""

from abc import abstractmethod
from typing import Any, Literal

import numpy as np
from art.estimators.classification import PyTorchClassifier

from art_ext import inputs
from art_ext.attacks.base import ThreatAttack
from art_ext.attacks.recipe import check_threat
from art_ext.solvers import fixed, paper, search
from art_ext.solvers.problem import Problem, Solution
from art_ext.threats import Chain, Delta, Stage, Threat
from art_ext.threats.base import as_budget


class BudgetAttack(ThreatAttack):
    """The options of fixed-budget attacks, beside those of `ThreatAttack`.

    :param early_stop: If False, take exactly `max_iter` steps from a random start and return the highest
        loss, as training and transfer need.
    :param eps_step: The step of a δ where `early_stop` is False. By default, steps shrink as the run goes on.
    :param optimizer: "search", or "paper" for the Adam schedule of Jordan et al. (2019).
    """

    attack_params = [*ThreatAttack.attack_params, "early_stop", "optimizer"]  # noqa: RUF012

    def __init__(
        self,
        estimator: PyTorchClassifier,
        *,
        early_stop: bool = True,
        eps_step: float | None = None,
        optimizer: Literal["search", "paper"] = "search",
        **options: Any,
    ) -> None:
        self.early_stop, self.eps_step, self.optimizer = early_stop, eps_step, optimizer
        super().__init__(estimator, **options)

    @abstractmethod
    def _stage_count(self) -> int:
        """How many stages are switched on."""

    def _check_params(self) -> None:
        super()._check_params()
        inputs.check_flag("early_stop", self.early_stop)
        if self.eps_step is not None and not np.all(as_budget("eps_step", self.eps_step)):
            raise ValueError("`eps_step` must be above zero. Leave it out for the default.")
        if self.optimizer not in ("search", "paper"):
            raise ValueError(f'`optimizer` must be "search" or "paper", got {self.optimizer!r}.')
        if self.optimizer == "paper" and not self.early_stop:
            raise ValueError('`optimizer="paper"` stops at success. Drop it, or drop `early_stop=False`.')

    def _default_max_iter(self) -> int:
        if not self.early_stop:
            return fixed.DEFAULT_STEPS
        return paper.MAX_STEPS if self.optimizer == "paper" else search.default_max_iter(self._stage_count())

    def _pools_survivors(self) -> bool:
        return self.early_stop and self.optimizer == "search"

    def _solve(self, problem: Problem, threat: Threat) -> Solution:
        if not self.early_stop:
            return fixed.fixed_steps(problem, threat, self.max_iter, [self._step(s) for s in threat.stages])
        solver = paper.paper_adam if self.optimizer == "paper" else search.search
        return solver(problem, threat, self.max_iter)

    def _step(self, stage: Stage) -> np.ndarray | float:
        if self.eps_step is None or not isinstance(stage, Delta):
            return 0.0
        return np.reshape(self.eps_step, (-1, 1, 1)) / np.maximum(stage.bounds()[1], 1e-30)


class GivenThreat(ThreatAttack):
    """An attack that is handed its threat."""

    def __init__(self, estimator: PyTorchClassifier, threat: Threat, **options: Any) -> None:
        self.threat = threat
        super().__init__(estimator, **options)

    def threat_for(self, x: Any) -> Threat:
        return self.threat

    @property
    def eps(self) -> float | tuple[float, ...] | None:
        """The budget of the threat's δ, which ART's OAAT trainer sets."""
        return next((stage.eps for stage in self.threat.stages if isinstance(stage, Delta)), None)

    @eps.setter
    def eps(self, value: float) -> None:
        if sum(isinstance(stage, Delta) for stage in self.threat.stages) != 1:
            raise ValueError(f"`eps` needs exactly one Delta in the threat, {self.threat!r}. Set `threat` instead.")
        self.threat = Chain(tuple(Delta(value) if isinstance(s, Delta) else s for s in self.threat.stages))

    def _stage_count(self) -> int:
        return sum(not stage.is_off for stage in self.threat.stages)

    def _check_params(self) -> None:
        check_threat(self.threat)
        super()._check_params()


class ComposedAttack(GivenThreat, BudgetAttack):
    """Find a misclassified image inside a threat's budget, optimising all its stages together.

    | Paper link: https://arxiv.org/abs/1902.08265

    :param threat: Such as `Delta(8 / 255) >> Flow(0.775)`.
    :param options: See `ThreatAttack` and `BudgetAttack`.
    """

    attack_params = [*BudgetAttack.attack_params, "threat", "eps", "eps_step"]  # noqa: RUF012
