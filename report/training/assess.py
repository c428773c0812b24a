"""Which test images a trained network keeps under each attack."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from art.estimators.classification import PyTorchClassifier

from art_ext import ComposedAttack, Threat
from art_ext.attacks import PAPER_ATTACKS
from art_ext.data import load_cifar10
from art_ext.estimator import predict_labels
from art_ext.models import CIFAR10_NETWORKS, cifar10_classifier

# No part of the attacks or of the recipes was tuned on these.
FIRST_IMAGE = 3000
TRANSFER_STEPS = 50


def assess(classifier: PyTorchClassifier, threat: Threat, images: int, doubt: bool) -> pd.DataFrame:
    """A row per image and a column per attack: whether the image is right both clean and attacked.

    "trained" is the default attack under the threat that the network was trained against, and the six
    named threats are at the paper's budgets.

    :param doubt: Also try other attacks on the survivors of "trained". Their columns count its successes too.
    """
    x, y = (values[FIRST_IMAGE:] for values in load_cifar10(count=FIRST_IMAGE + images))
    clean = predict_labels(classifier, x) == y
    kept = {"clean": clean, "trained": ~ComposedAttack(classifier, threat).run(x, y).success}
    for name, attack in PAPER_ATTACKS.items():
        same = attack(classifier).threat_for(x).stages == threat.stages
        kept[name] = kept["trained"] if same else ~attack(classifier).run(x, y).success
    survivors = kept["trained"]
    for name, x_adv in _doubts(classifier, threat, x[survivors], y[survivors]) if doubt else ():
        kept[name] = survivors.copy()
        kept[name][survivors] = predict_labels(classifier, x_adv) == y[survivors]
    index = pd.RangeIndex(FIRST_IMAGE, FIRST_IMAGE + images, name="image")
    return pd.DataFrame({name: (values & clean).astype(int) for name, values in kept.items()}, index)


def _doubts(
    classifier: PyTorchClassifier, threat: Threat, x: np.ndarray, y: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    longer = 10 * ComposedAttack(classifier, threat).max_iter
    yield "ten times max_iter", ComposedAttack(classifier, threat, max_iter=longer).generate(x, y)
    yield "paper's optimiser", ComposedAttack(classifier, threat, optimizer="paper").generate(x, y)
    for network in CIFAR10_NETWORKS:
        attack = ComposedAttack(cifar10_classifier(network), threat, early_stop=False, max_iter=TRANSFER_STEPS)
        yield f"transfer from {network}", attack.generate(x, y)
