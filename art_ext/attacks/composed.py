"""Attacks that look for any misclassified image inside a fixed budget."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Any, Literal

import numpy as np

from art_ext import engine, inputs
from art_ext.attacks.base import ThreatAttack, attack_class
from art_ext.engine import Group
from art_ext.estimator import Model
from art_ext.schedules import parts, plain
from art_ext.schedules.averaged import averaged
from art_ext.schedules.search import Facts
from art_ext.steppers.base import Images, Problem
from art_ext.steppers.fixed import FixedDescent
from art_ext.steppers.noise import mix
from art_ext.steppers.paper import MAX_STEPS
from art_ext.threats import Chain, Delta, Stage, Threat
from art_ext.threats.base import as_budget
from art_ext.threats.contract import check_threat


def facts_of(model: Model) -> Facts:
    return Facts(model.traits.jumps, model.noisy, model.steering_error)


def searched(model: Model, problem: Problem, max_iter: int, images: Iterator[Images]) -> Iterator[Group]:
    """The images after the default search."""
    tracks = parts.search_with_parts(problem, max_iter, facts_of(model))
    return engine.run(model, problem, tracks, (engine.looked_at(model, problem, each) for each in images))


@attack_class
class BudgetAttack(ThreatAttack):
    """The options of fixed-budget attacks, beside those of `ThreatAttack`.

    :param early_stop: If False, take exactly `max_iter` steps from a random start and return the highest
        loss, as training and transfer need.
    :param eps_step: The step of a δ where `early_stop` is False. By default, steps shrink as the run goes on.
    :param optimizer: "search", or "paper" for the Adam schedule of Jordan et al. (2019).
    """

    _: KW_ONLY
    early_stop: bool = True
    eps_step: float | None = None
    optimizer: Literal["search", "paper"] = "search"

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
            return plain.FIXED_STEPS
        return MAX_STEPS if self.optimizer == "paper" else parts.default_max_iter(self._stage_count())

    def _confirms(self) -> bool:
        return bool(self.early_stop)

    def _averages_draws(self) -> bool:
        return self.optimizer == "search"

    def _solve(self, model: Model, problem: Problem, images: Iterator[Images]) -> Iterator[Group]:
        if not self.early_stop:
            constant = None if self.eps_step is None else [self._step(stage) for stage in problem.space.stages]
            # Starts follow the weights: fresh at each step of a trainer, and the same on an unchanged model.
            key, classes = model.network.checksum(), self.estimator.nb_classes
            groups = (engine.unseen(problem, each._replace(seed=mix(each.seed, key)), classes) for each in images)
            return engine.run(model, problem, [plain.fixed(FixedDescent(problem, self.max_iter, constant))], groups)
        if self.optimizer == "paper":
            groups = (engine.looked_at(model, problem, each) for each in images)
            return engine.run(model, problem, [plain.paper(problem, self.max_iter)], groups)
        if model.noisy:
            # One draw cannot show that an image is wrong already.
            groups = (engine.unseen(problem, each, self.estimator.nb_classes) for each in images)
            track = averaged(problem, self.max_iter, self.max_iter / self._default_max_iter())
            return engine.run(model, problem, [track], groups)
        return searched(model, problem, self.max_iter, images)

    def _step(self, stage: Stage) -> np.ndarray | float:
        if self.eps_step is None or not isinstance(stage, Delta):
            return 0.0
        return np.reshape(self.eps_step, (-1, 1, 1)) / np.maximum(stage.bounds()[1], 1e-30)


@attack_class
class GivenThreat(ThreatAttack):
    """An attack that is handed its threat."""

    threat: Threat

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
        self.threat = Chain(tuple(Delta(value, s.norm) if isinstance(s, Delta) else s for s in self.threat.stages))

    def _stage_count(self) -> int:
        return sum(not stage.is_off for stage in self.threat.stages)

    def _check_params(self) -> None:
        check_threat(self.threat)
        super()._check_params()


@attack_class
class ComposedAttack(GivenThreat, BudgetAttack):
    """Find a misclassified image inside a threat's budget, optimising all its stages together.

    The options are those of `ThreatAttack` and `BudgetAttack`.

    | Paper link: https://arxiv.org/abs/1902.08265

    :param threat: Such as `Delta(8 / 255) >> Flow(0.775)`.
    """
