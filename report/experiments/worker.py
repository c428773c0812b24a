"""Compute one shard, wherever it runs, and note what it was computed from and on."""

import functools
import json
import platform
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import art
import numpy as np
import torch
from art.estimators.classification import PyTorchClassifier

import art_ext
from art_ext.data import load_cifar10, load_photos, sample_images
from art_ext.evaluation.shards import Arrays
from art_ext.hashing import digest
from art_ext.models import cifar10_classifier, describe_device, imagenet_classifier
from benchmarks.networks import CASES
from report.devices import switch_off_tf32
from report.experiments.attacks import attack_images, to_levels
from report.experiments.contrast import count_pixels, photograph_masks
from report.experiments.lemmas import check_lemmas
from report.experiments.plan import Shard
from report.experiments.strength import attack_case, attack_defence, beside_reference
from report.training.assess import assess
from report.training.recipes import DOUBTED_RECIPES, RECIPES
from report.training.runs import IMAGES, make

RECORD, PICTURE, PROVENANCE = "record:", "picture:", "provenance"


def compute(shard: Shard) -> Arrays:
    """The shard's records and pictures, each under its prefix, and its provenance as JSON."""
    x, y = images_of(shard)
    provenance: dict[str, Any] = {
        "settings": {key: value for key, value in shard._asdict().items() if value and key != "checkpoint"}
        | {"start": shard.start, "seed": shard.seed},
        "images_sha256": _digest([x, y]),
        "device": describe_device("cpu"),
        "versions": _versions(),
    }
    pictures: Arrays = {}
    started = time.perf_counter()
    if shard.experiment == "lemmas":
        records = check_lemmas(to_levels(x), shard.start, shard.seed)
    elif shard.experiment == "contrast":
        records = count_pixels(to_levels(x), shard.start)
        pictures = photograph_masks() if shard.start == 0 else {}
    elif shard.experiment == "training":
        name, recipe, folder = shard.network, RECIPES[shard.network], Path(shard.checkpoint)
        network, provenance["runs"] = make(name, IMAGES, folder)
        kept = assess(network, recipe, len(x), name in DOUBTED_RECIPES, folder / f"{name}.shards")
        records = kept.reset_index().assign(network=name)
    else:
        switch_off_tf32()
        classifier = classifier_of(shard)
        if shard.experiment == "strength":
            records, provenance["passes"] = attack_case(shard, classifier, x, y)
        elif shard.experiment == "reference":
            records = beside_reference(shard, classifier, x, y)
        elif shard.experiment == "random":
            records = attack_defence(shard, x, y)
        else:
            records, pictures, provenance["warnings"] = attack_images(shard, classifier, x, y)
        weights = classifier.model.state_dict().values()
        provenance["weights_sha256"] = _digest(tensor.cpu().numpy() for tensor in weights)
        provenance["device"] = describe_device(classifier.device)
    provenance["seconds"] = round(time.perf_counter() - started, 1)
    return {
        **{RECORD + str(name): column.to_numpy() for name, column in records.items()},
        **{PICTURE + name: picture for name, picture in pictures.items()},
        PROVENANCE: np.array(json.dumps(provenance)),
    }


def images_of(shard: Shard) -> tuple[np.ndarray, np.ndarray]:
    if shard.dataset == "cifar10":
        x, y = load_cifar10("test", shard.stop)
    elif shard.dataset == "photos":
        x, y = load_photos(shard.stop)
    elif shard.dataset == "benchmark":
        x, y = CASES[shard.network].test_set()
    else:
        x, y = sample_images(shard.dataset.removesuffix(" samples"))
    return x[shard.start : shard.stop], y[shard.start : shard.stop]


def classifier_of(shard: Shard) -> PyTorchClassifier:
    if shard.dataset == "benchmark":
        return CASES[shard.network].classifier()
    imagenet = shard.dataset in ("imagenet samples", "photos")
    return _classifier(imagenet, shard.checkpoint or shard.network, shard.checkpoint_sha256)


@functools.cache
def _classifier(imagenet: bool, source: str, checkpoint_sha256: str) -> PyTorchClassifier:
    """Built once per worker. The hash keeps a long-lived worker from serving a replaced checkpoint."""
    return imagenet_classifier(source) if imagenet else cifar10_classifier(source)


def _digest(arrays: Iterable[np.ndarray]) -> str:
    return digest((array.tobytes() for array in arrays), 32).hex()


@functools.cache
def _versions() -> dict[str, str]:
    sources = sorted(Path(art_ext.__file__).parent.rglob("*.py"))
    return {
        "Python": platform.python_version(),
        "PyTorch": torch.__version__,
        "NumPy": np.__version__,
        "ART": art.__version__,
        "art_ext": art_ext.__version__,
        "art_ext source": digest(map(Path.read_bytes, sources), 6).hex(),
    }
