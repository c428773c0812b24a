"""Whether an attack was built on another model than the one that it is tried on."""

from typing import Any

import numpy as np
import torch
from art.estimators.estimator import BaseEstimator
from scipy.special import softmax

from art_ext.evaluation.running.predictions import device_of, scores_of
from art_ext.identity import probe_images, rounding
from art_ext.image_format import ImageFormat
from art_ext.randomness import seeded


def is_transfer(attack: Any, classifier: Any, image_format: ImageFormat) -> bool:
    """Another wrapper of the same network, such as a black box around its ``predict``, is no other model."""
    source = getattr(attack, "estimator", None)
    if isinstance(source, BaseEstimator):
        return source is not classifier and not _behave_alike(source, classifier, image_format)
    # torchattacks keeps its network here.
    networks = [getattr(owner, "model", None) for owner in (attack, classifier)]
    weights = [set(network.parameters()) for network in networks if isinstance(network, torch.nn.Module)]
    return len(weights) == 2 and bool(weights[0]) and weights[0].isdisjoint(weights[1])


def _behave_alike(first: Any, second: Any, image_format: ImageFormat) -> bool:
    x, outputs = probe_images(image_format), []
    for classifier in (first, second):
        with seeded(device_of(classifier), 0):
            outputs.append(scores_of(classifier, x, 1).astype(np.float64))
    if outputs[0].shape != outputs[1].shape:
        return False
    if outputs[0].shape[1] > 1 and any(np.isin(scores, (0, 1)).all() for scores in outputs):
        return np.array_equal(outputs[0].argmax(1), outputs[1].argmax(1))
    tolerance = max(rounding(device_of(classifier)) for classifier in (first, second))
    return any(
        np.abs(a - b).max() <= tolerance * np.abs(b).max()
        for a, b in (outputs, (softmax(outputs[0], 1), outputs[1]), (outputs[0], softmax(outputs[1], 1)))
    )
