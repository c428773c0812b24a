"""What the records of one classifier depend on, so that a folder never gives a stale one."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from art.estimators.estimator import BaseEstimator

from art_ext.attributes import attributes
from art_ext.evaluation.running import adapters
from art_ext.evaluation.running.measuring import Measures
from art_ext.evaluation.running.predictions import scores_of
from art_ext.identity import (
    CLASSIFIER,
    Identity,
    changed_paths,
    identify_model,
    identify_threat,
    probe_images,
    response,
    rounding,
)
from art_ext.randomness import seeded


def attack_key(name: str) -> str:
    return f"attacks; {name!r}"


def metric_key(name: str) -> str:
    return f"metrics; {name!r}"


class Identities:
    """Make it before anything has run."""

    def __init__(self, classifier: Any, attacks: dict[str, Any], measures: Measures) -> None:
        self.classifier, self.attacks, self.measures = classifier, attacks, measures
        self._built = self._settings(contents=False)

    @cached_property
    def model(self) -> Identity:
        return identify_model(self.classifier, self.measures.image_format, scores_of)

    def state(self) -> dict[str, list[str]]:
        """The attributes that have changed by running, such as a log or a counter. They are no settings."""
        return {key: changed_paths(self._built[key], now) for key, now in self._settings(contents=False).items()}

    def all(self, sample: np.ndarray, transfers: set[str]) -> dict[str, Identity]:
        """:param transfers: The attacks that were built on another model."""
        image_format, device = self.measures.image_format, self.measures.device
        responses: dict[str, dict[str, list[float]]] = {}
        for name, attack in self.attacks.items():
            own = responses[attack_key(name)] = {}
            for number, member in enumerate(filter(adapters.is_ours, adapters.with_members(attack))):
                found = identify_threat(member.threat_for(sample), image_format).responses
                own |= {f"{probe} of member {number}" if number else probe: found[probe] for probe in found}
            if name in transfers and isinstance(source := getattr(attack, "estimator", None), BaseEstimator):
                own |= identify_model(source, image_format, scores_of).responses
        x = probe_images(image_format)
        for name in (name for name, own in self.measures.metrics.items() if own is not None):
            with seeded(device, 0):
                values = [self.measures.of_batch(name, x[[at]], (3 * x[[at]] + x[[at + 1]]) / 4) for at in (0, 2)]
            responses[metric_key(name)] = {"values on the probes": response(values, rounding(device))}
        others = {key: Identity(found, responses[key]) for key, found in self._settings(contents=True).items()}
        return {CLASSIFIER: self.model} | others

    def _settings(self, contents: bool) -> dict[str, dict[str, str]]:
        network = getattr(self.classifier, "model", None)
        known = [self.classifier, *(network.modules() if isinstance(network, torch.nn.Module) else ())]
        # An array is checked image by image instead, so that it may grow.
        parts = {attack_key(name): "images" if adapters.is_images(a) else a for name, a in self.attacks.items()}
        parts |= {metric_key(name): own for name, own in self.measures.metrics.items() if own is not None}
        settings = {key: attributes(part, known, contents) for key, part in parts.items()}
        return settings if contents else settings | {CLASSIFIER: attributes(self.classifier, contents=False)}
