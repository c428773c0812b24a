"""Accuracy against the size of a threat's budget."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from art.estimators.classification import PyTorchClassifier

from art_ext import inputs
from art_ext.attacks import AttackResult, ComposedAttack
from art_ext.evaluation.statistics.intervals import wilson_interval
from art_ext.threats import Threat
from art_ext.threats.base import as_bound
from art_ext.threats.contract import check_threat


def sweep(
    classifier: PyTorchClassifier, x: Any, y: Any, threat: Threat, scales: Iterable[float], **options: Any
) -> pd.DataFrame:
    """Robust accuracy under `threat * scale` for each scale, from the smallest to the largest.

    The largest scale goes first. An image that survives a scale survives all smaller ones, and a success counts
    at every scale that its parameters fit, so most images need only a few of the runs and the curve never rises.

    :param y: The labels. If None, the model's own predictions.
    :param options: For `ComposedAttack`, such as `max_iter`.
    :return: `scale`, `robust_accuracy`, its 95% interval from `low` to `high`, `survivors` and `images`.
    """
    check_threat(threat)
    if options.get("targeted") or not options.get("early_stop", True):
        raise ValueError("`sweep` measures accuracy under the untargeted search. Drop `targeted` and `early_stop`.")
    levels = sorted({as_bound("scales", scale) for scale in scales})
    attacks = [ComposedAttack(classifier, threat * scale, **options) for scale in levels]
    images = inputs.check_images(x, classifier)
    if not levels or len(images) == 0:
        raise ValueError("There is nothing to sweep. Pass at least one image and one of `scales`.")
    labels = None if y is None else inputs.as_labels(y, len(images), classifier.nb_classes)
    # The least scale known to break each image, and those images that may yet break at a smaller one.
    needed, left = np.full(len(images), np.inf), np.ones(len(images), bool)
    for scale, attack in zip(levels[::-1], attacks[::-1], strict=True):
        rows = np.flatnonzero(left & (needed > scale))
        result = attack.run(images[rows], None if labels is None else labels[rows])
        left[rows] = result.success
        needed[rows[result.success]] = scale * _share_used(result)[result.success]
    survivors = np.array([(needed > scale).sum() for scale in levels])
    low, high = wilson_interval(survivors, len(images))
    columns = {"scale": levels, "robust_accuracy": survivors / len(images), "low": low, "high": high}
    return pd.DataFrame(columns | {"survivors": survivors, "images": len(images)})


def _share_used(result: AttackResult) -> np.ndarray:
    """Of the budget, the share that each image's parameters need."""
    shares = np.zeros(len(result.success))
    for stage, values in zip(result.threat.stages, result.params, strict=True):
        params = result.image_format.inward(torch.from_numpy(values)) if stage.pixelwise else torch.from_numpy(values)
        lower, upper = (torch.tensor(np.asarray(bound, np.float32), device="cpu") for bound in stage.bounds())
        point = (params / torch.where(params < 0, lower, upper)).nan_to_num(0.0).flatten(1)
        shares = np.maximum(shares, stage.constraint.gauge(point).numpy())
    # Rounding to levels can carry an image past what its parameters say.
    return np.where((shares > 0) & (result.image_format.levels is not None), 1, np.minimum(shares, 1))
