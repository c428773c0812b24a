"""The command's models, each with the images as it expects them."""

import argparse
import importlib
import os
import sys
from typing import Any

import torch

from art_ext.data import ImageFolder, image_folder
from art_ext.data.publishers import is_published
from art_ext.estimator import check_estimator
from art_ext.evaluation.running.provenance import normalisation_of, resizing_of
from art_ext.evaluation.running.sources import Source
from art_ext.models import NASNET, hub_classifier, imagenet_classifier, torch_classifier
from art_ext.models.wrapping import ShapeError

NUMBERINGS = {
    "index": "by their indices",
    "alphabet": "in alphabetical order",
    "imagenet": "as in ImageNet",
    "given": "by their names",
}


def named(models: list[str]) -> dict[str, str]:
    """Where each model comes from, under the name that tables give it."""
    pairs = dict.fromkeys(
        (text, text) if "=" not in text or os.path.isdir(text) else text.partition("=")[::2] for text in models
    )
    sources = {name: source for name, source in pairs if name}
    if len(sources) < len(pairs):
        raise ValueError(f"Each --model needs a name of its own, got {models}.")
    return sources


def classifier_of(name: str, options: argparse.Namespace) -> Any:
    module, _, function = name.rpartition(":")
    shape = options.size and (3, options.size, options.size)
    if name == NASNET:
        return imagenet_classifier(name)
    if not (module and function.isidentifier()):
        if "/" not in name and not os.path.isdir(name):
            raise ValueError(f"--model must be a name such as timm/resnet18.a1_in1k or module:function, got {name!r}.")
        return hub_classifier(name, input_shape=shape)
    sys.path.insert(0, os.getcwd())
    model = getattr(importlib.import_module(module.removesuffix(".py")), function)()
    if not isinstance(model, torch.nn.Module):
        check_estimator(model)
        return model
    if is_published(model):
        return torch_classifier(model, shape, options.mean, options.std)
    sides = (shape or Source(image_folder(options.images, **_reading(options)), None).first.x.shape)[-2:]
    # A bare module shows its channels and their place only by what it accepts.
    failures = []
    for channels, first in ((3, True), (1, True), (3, False), (1, False)):
        try:
            shape = (channels, *sides) if first else (*sides, channels)
            return torch_classifier(model, shape, options.mean, options.std, channels_first=first)
        except ShapeError as error:
            failures.append(error)
    raise failures[0]


def images_for(classifier: Any, options: argparse.Namespace) -> ImageFolder:
    pipeline = getattr(classifier, "pipeline", None)
    has_size = pipeline is not None and pipeline.shape[1:] == (options.size, options.size)
    return image_folder(options.images, None if has_size else options.size, like=classifier, **_reading(options))


def describe(classifier: Any, images: ImageFolder) -> str:
    """The size, the normalisation and the numbering of the classes."""
    mean, std = (" ".join(f"{value:.4g}" for value in values[:4]) for values in normalisation_of(classifier))
    shown = [f"{label} = {images.classes[label]}" for label in sorted(set(images.labels))]
    return (
        f"{resizing_of(images)}; mean {mean}, std {std}; classes {NUMBERINGS[images.numbering]}: {', '.join(shown[:4])}"
        + f" and {len(shown) - 4} more" * (len(shown) > 4)
    )


def _reading(options: argparse.Namespace) -> dict[str, Any]:
    classes = "imagenet" if options.classes == ["imagenet"] else options.classes
    return {"labels": options.labels, "classes": classes, "bits": options.bits}
