"""Refuses a classifier, attacks and a folder that would fail midway, or give a figure that means nothing."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from art.estimators.classification.classifier import ClassifierMixin

from art_ext.data import ImageFolder
from art_ext.data.classes import IMAGENET_CLASSES
from art_ext.evaluation.records import WORST_CASE
from art_ext.evaluation.running import adapters, budgets
from art_ext.evaluation.running.predictions import Signature, device_of
from art_ext.image_format import ImageFormat
from art_ext.inputs import as_array


def check_kinds(classifier: Any, attacks: Any, has_targets: bool) -> None:
    if not isinstance(classifier, ClassifierMixin):
        raise TypeError(
            f"Expected an ART classifier such as a PyTorchClassifier, got a {type(classifier).__name__}. "
            "art_ext.models.torch_classifier wraps a module in one."
        )
    if not isinstance(attacks, Mapping) or not attacks:
        raise TypeError('`attacks` must name at least one attack, as in {"PGD": attack}.')
    for name, attack in attacks.items():
        if not isinstance(name, str) or name in ("", WORST_CASE):
            raise ValueError(f"An attack's name must be text other than {WORST_CASE!r}, got {name!r}.")
        usable = hasattr(attack, "generate") or callable(attack) or adapters.is_images(attack)
        if isinstance(attack, type) or not usable:
            raise TypeError(
                f"{name!r} is a {type(attack).__name__}. Pass an attack object with a `generate` method, a function "
                "(x, y) -> x_adv, or an array of images."
            )
        if adapters.is_targeted(attack) and not has_targets:
            raise ValueError(f"{name!r} is targeted. Pass `targets=` with the class to reach for each image.")
    if has_targets and not any(map(adapters.is_targeted, attacks.values())):
        raise ValueError("`targets` is given but no attack is targeted. Build one with targeted=True.")


def check_attack(name: str, attack: Any, classifier: Any, x: np.ndarray, image_format: ImageFormat) -> None:
    """:param x: One of the images."""
    budgets.check_ensemble(name, attack, x)
    if adapters.is_images(attack):
        if tuple(attack.shape[1:]) != image_format.shape:
            raise ValueError(f"{name!r} has shape {tuple(attack.shape)}, and an image {image_format.shape}.")
        first, bounds = as_array(attack[:1]), image_format.bounds
        if first.dtype.kind in "iu" and bounds is not None and (first > bounds[1]).any():
            raise ValueError(f"{name!r} holds {first.dtype} pixels above {bounds.max():g}. Scale it like `x`.")
    # torchattacks turns the classes that it is given into those that it aims at.
    if adapters.is_targeted(attack) and hasattr(attack, "get_target_label"):
        device = getattr(attack, "device", device_of(classifier))
        images, given = torch.tensor(x[[0, 0]], dtype=torch.float32, device=device), torch.arange(2, device=device)
        if not np.array_equal(as_array(attack.get_target_label(images, given)), [0, 1]):
            raise ValueError(
                f"{name!r} picks its own targets, so it would be judged by classes that it does not aim at. Call its "
                "`set_mode_targeted_by_label()`, and pass the classes as `targets=`."
            )


def check_folder(folder: ImageFolder, signature: Signature) -> None:
    if signature.clip_values is not None and np.abs(np.max(signature.clip_values) - 1) > 1e-6:
        raise ValueError(
            f"`image_folder` gives images in [0, 1], and the classifier's `clip_values` are "
            f"{np.asarray(signature.clip_values).tolist()}. Wrap the network with `torch_classifier`."
        )
    if folder.numbering == "imagenet" and signature.nb_classes != IMAGENET_CLASSES:
        raise ValueError(
            f"The classes of {folder.folder} were taken for ImageNet's {IMAGENET_CLASSES}, and the model has "
            f"{signature.nb_classes}. Give `image_folder` the model's `classes`, or `like=` a model that names them."
        )
    if (label := max(folder.labels)) >= signature.nb_classes:
        raise ValueError(
            f"{folder.files[folder.labels.index(label)]} has the label {label} ({folder.classes[label]}), and "
            f"the model has {signature.nb_classes} classes, counted from 0. Correct the label, or give "
            "`image_folder` the model's `classes`."
        )
