"""Build a classifier and its attacks once per process, wherever the shards run."""

import threading
import uuid
from dataclasses import dataclass, field
from typing import Any

import torch

from art_ext.evaluation.judge import Judge, Options, Profile
from art_ext.evaluation.shards import Arrays
from art_ext.evaluation.sources import Shard

# A worker's threads share the model and the global random generators, so they take turns.
_turn = threading.Lock()
_judges: dict[str, Judge] = {}


@dataclass(frozen=True)
class Job:
    """One call of `evaluate`. It can travel to a worker if ``classifier`` and ``attacks`` are functions."""

    classifier: Any
    attacks: Any
    options: Options
    sample: Shard
    verbose: bool
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def profile(self) -> Profile:
        with _turn:
            return self._judge().profile

    def identity(self) -> dict[str, Any]:
        """A description that changes with the weights or an attack's parameters."""
        with _turn:
            return self._judge().identity

    def run(self, classifier_identity: Any, shard: Shard) -> Arrays:
        with _turn:
            judge = self._judge()
            if classifier_identity is not None and classifier_identity != judge.identity["classifier"]:
                raise ValueError(
                    "The factory built different classifiers on different workers. Make it load saved "
                    "weights, or seed its random ones."
                )
            return judge.run(shard, self.verbose)

    def release(self) -> None:
        """Let go of this process's model."""
        _judges.pop(self.key, None)

    def _judge(self) -> Judge:
        if self.key not in _judges:
            _judges.clear()
            classifier = self.classifier() if is_factory(self.classifier) else self.classifier
            attacks = self.attacks(classifier) if is_factory(self.attacks) else self.attacks
            _judges[self.key] = Judge(classifier, attacks, self.options, self.sample)
        return _judges[self.key]


def is_factory(value: Any) -> bool:
    return callable(value) and not isinstance(value, torch.nn.Module)
