"""Our default attack on a case of the benchmark, counted the way that AutoAttack's stored run was."""

import numpy as np
import pandas as pd
from art.estimators.classification import PyTorchClassifier

from art_ext import ComposedAttack, Delta
from art_ext.estimator import predict_labels
from benchmarks.measure import measure
from benchmarks.networks import CASES
from report.experiments.plan import Shard


def attack_case(shard: Shard, classifier: PyTorchClassifier, x: np.ndarray, y: np.ndarray) -> tuple[pd.DataFrame, int]:
    """A record per image, and all passes that the model saw. A gradient counts as two."""
    case = CASES[shard.network]
    attack = ComposedAttack(classifier, Delta(case.eps, case.norm), precision="float32", seed=shard.seed, verbose=False)
    run = measure(classifier, attack.generate, x, y)
    keys = {
        "network": shard.network,
        "method": "search",
        "attack": shard.threat,
        "image": range(shard.start, shard.stop),
    }
    outcome = {"label": y, "clean_prediction": predict_labels(classifier, x), "success": ~run.survived}
    return pd.DataFrame(keys | outcome), run.usage.forward + run.usage.backward
