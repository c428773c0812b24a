"""Which test images a trained network keeps under each attack."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from art.estimators.classification import PyTorchClassifier

from art_ext import ComposedAttack, DeltaAttack, Threat
from art_ext.attacks import PAPER_ATTACKS, ThreatAttack
from art_ext.attributes import attributes
from art_ext.data import load_cifar10
from art_ext.estimator import default_batch_size, predict_labels
from art_ext.evaluation.shards import Arrays, run_shards
from art_ext.models import CIFAR10_NETWORKS, cifar10_classifier
from report.training.recipes import Recipe

# No part of the attacks or of the recipes was tuned on these.
FIRST_IMAGE = 5000
TRANSFER_STEPS = 50
SHARD_SIZE = 500

CLEAN, TRAINED = "clean", "trained"
START_CLEAN, START_TRAINED = "start clean", "start trained"
DOUBTS = ("ten times max_iter", *(f"transfer from {name}" for name in CIFAR10_NETWORKS))
DELTA_DOUBTED = "δ after further attacks"


def assess(network: PyTorchClassifier, recipe: Recipe, images: int, doubt: bool, folder: Path) -> pd.DataFrame:
    """A row per image and a column per attack: whether the image is right both clean and attacked.

    "trained" is the default attack under the recipe's own threat, and the six named threats are at the paper's
    budgets. The two "start" columns are for the published network that training began from.

    :param doubt: Also try other attacks on the survivors of "trained". Their columns count its successes too.
        Where the full δ lies outside the recipe's threat, one more column has its survivors after all of them.
    :param folder: Holds the work done so far, and is removed at the end.
    """
    x, y = (values[FIRST_IMAGE:] for values in load_cifar10(count=FIRST_IMAGE + images))
    start, threat = cifar10_classifier(recipe.start), recipe.threat
    settings = {"network": attributes(network), "threat": repr(threat), "images": images}

    def survivors(name: str, classifier: PyTorchClassifier, attack: ThreatAttack, among: np.ndarray) -> np.ndarray:
        def compute(rows: Any) -> Arrays:
            return {"kept": predict_labels(classifier, attack.generate(x[rows], y[rows])) == y[rows]}

        chosen, size = np.flatnonzero(among), default_batch_size(network.device, x.shape[1:])
        size = size if name.endswith(DOUBTS) else max(size, SHARD_SIZE)
        shards = {f"{name} {first}": chosen[first : first + size] for first in range(0, len(chosen), size)}
        alive = among.copy()
        for shard, found in run_shards(compute, shards, folder=folder, settings=settings, verbose=False).items():
            alive[shards[shard]] = found["kept"]
        return alive

    kept = {START_CLEAN: predict_labels(start, x) == y, CLEAN: predict_labels(network, x) == y}
    kept[START_TRAINED] = survivors(START_TRAINED, start, _attack(start, threat), kept[START_CLEAN])
    kept[TRAINED] = survivors(TRAINED, network, _attack(network, threat), kept[CLEAN])
    for name, kind in PAPER_ATTACKS.items():
        same = kind(network).threat_for(x).stages == threat.stages
        kept[name] = (
            kept[TRAINED] if same else survivors(name, network, kind(network, precision="float32"), kept[CLEAN])
        )
    for name, attack in zip(DOUBTS, _doubting_attacks(network, threat), strict=True) if doubt else ():
        kept[name] = survivors(name, network, attack, kept[TRAINED])
    if doubt and recipe.flow and recipe.budget_share < 1:
        kept[DELTA_DOUBTED] = kept["δ"]
        for name, attack in zip(DOUBTS, _doubting_attacks(network, DeltaAttack(network).threat_for(x)), strict=True):
            kept[DELTA_DOUBTED] = survivors(f"δ {name}", network, attack, kept[DELTA_DOUBTED])
    shutil.rmtree(folder)
    return pd.DataFrame(kept, pd.RangeIndex(FIRST_IMAGE, FIRST_IMAGE + images, name="image")).astype(int)


_attack = partial(ComposedAttack, precision="float32")


def _doubting_attacks(network: PyTorchClassifier, threat: Threat) -> list[ThreatAttack]:
    return [
        _attack(network, threat, max_iter=10 * _attack(network, threat).max_iter),
        *(
            _attack(cifar10_classifier(source), threat, early_stop=False, max_iter=TRANSFER_STEPS)
            for source in CIFAR10_NETWORKS
        ),
    ]
