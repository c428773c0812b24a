"""Our default attack beside an outside check, on the benchmark's networks."""

import numpy as np
import pandas as pd
from art.estimators.classification import PyTorchClassifier

from art_ext import ComposedAttack, Delta
from art_ext.estimator import predict_labels
from benchmarks import random_defences, reference
from benchmarks.measure import measure
from benchmarks.networks import CASES
from report.experiments.plan import Shard


def attack_case(shard: Shard, classifier: PyTorchClassifier, x: np.ndarray, y: np.ndarray) -> tuple[pd.DataFrame, int]:
    """A record per image, and all passes that the model saw, counted the way that AutoAttack's stored run was."""
    case = CASES[shard.network]
    attack = ComposedAttack(classifier, Delta(case.eps, case.norm), precision="float32", seed=shard.seed, verbose=False)
    run = measure(classifier, attack.generate, x, y)
    records = _keys(shard, y).assign(clean_prediction=predict_labels(classifier, x), success=~run.survived)
    return records, run.usage.forward + run.usage.backward


def beside_reference(shard: Shard, classifier: PyTorchClassifier, x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    threat = reference.THREATS[shard.network, shard.threat]
    found = reference.check_survivors(classifier, threat, x, y, precision="float32", seed=shard.seed)
    return _keys(shard, y).assign(clean_prediction=predict_labels(classifier, x)).join(found)


def attack_defence(shard: Shard, x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    """The shard's threat names the random defence."""
    classifier = random_defences.defended(shard.network, shard.threat)
    return _keys(shard, y).join(random_defences.attack_both(classifier, CASES[shard.network].eps, x, y))


def _keys(shard: Shard, y: np.ndarray) -> pd.DataFrame:
    images = range(shard.start, shard.stop)
    return pd.DataFrame(
        {"network": shard.network, "method": "search", "attack": shard.threat, "image": images, "label": y}
    )
