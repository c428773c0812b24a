"""Build the classifiers and their attacks once per process, wherever the shards run."""

import io
import threading
import uuid
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from art.estimators.estimator import BaseEstimator

from art_ext.evaluation.running.evaluator import Evaluator, Options, Outcome, Profile
from art_ext.evaluation.storing.parts import Shard
from art_ext.identity import CLASSIFIER, Identity

State = dict[str, list[str]]

# Threads share the model and the global random generators, so they take turns. An attack may itself evaluate.
_turn = threading.RLock()
_evaluators: dict[str, list[Evaluator]] = {}


@dataclass(frozen=True)
class Job:
    """One call of `evaluate`. It can travel to a worker if ``classifiers`` and ``attacks`` are functions."""

    classifiers: list[Any]
    attacks: Any
    options: Options
    sample: Shard
    on_cluster: bool
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def profiles(self) -> list[Profile]:
        with _turn:
            return [evaluator.profile() for evaluator in self._built()]

    def classify(self, model: int, shard: Shard) -> np.ndarray:
        with _turn:
            return self._built()[model].classify(shard)

    def run(self, model: int, expected: Identity | None, attack: str, shard: Shard) -> tuple[Outcome, State]:
        """The outcome, and the attributes that running has changed.

        :param expected: The model as another worker built it.
        """
        with _turn:
            evaluator = self._built()[model]
            own = evaluator.identities
            if expected and own and expected.differences(own.model, own.state()[CLASSIFIER]):
                raise ValueError(
                    "The factory built different classifiers on different workers. Make it load saved "
                    "weights, or seed its random ones."
                )
            outcome = evaluator.run(attack, shard)
            state: State = {}
            for other in filter(None, (each.identities for each in self._built())):
                state |= {key: sorted({*state.get(key, ()), *paths}) for key, paths in other.state().items() if paths}
            return outcome, state

    def release(self) -> None:
        """Let go of this process's models."""
        _evaluators.pop(self.key, None)

    def check_portable(self) -> None:
        """Pickling one of ART's estimators leaves its weights in ~/.art/data, and loading it may change its device."""
        import cloudpickle

        advice = (
            "ART's estimators do not pickle cleanly, so on a cluster pass functions that build them: "
            "`classifier()` builds the classifier, and `attacks(classifier)` returns the attacks by name."
        )

        class Pickler(cloudpickle.Pickler):
            def reducer_override(self, value: Any) -> Any:
                if isinstance(value, BaseEstimator):
                    raise TypeError(f"{advice} One of these functions holds a finished {type(value).__name__}.")
                return super().reducer_override(value)

        if not all(map(is_factory, [*self.classifiers, self.attacks])):
            raise TypeError(advice)
        Pickler(io.BytesIO()).dump(self)

    def _built(self) -> list[Evaluator]:
        if self.key not in _evaluators:
            if self.on_cluster:  # A client that has died cannot release its models.
                _evaluators.clear()
            evaluators = []
            for given in self.classifiers:
                classifier = given() if is_factory(given) else given
                attacks = self.attacks(classifier) if is_factory(self.attacks) else self.attacks
                evaluators.append(Evaluator(classifier, attacks, self.options, self.sample))
            _evaluators[self.key] = evaluators
        return _evaluators[self.key]


def is_factory(value: Any) -> bool:
    return callable(value) and not isinstance(value, torch.nn.Module | BaseEstimator)
