"""Attack one shard of images and judge the results: all that runs beside the model."""

import functools
import time
import warnings
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from art.estimators.classification import PyTorchClassifier
from tqdm.auto import tqdm

from art_ext import inputs
from art_ext.estimator import Network, borrowed, default_batch_size
from art_ext.evaluation.adapters import is_targeted, run_attack, threat_of
from art_ext.evaluation.identity import describe
from art_ext.evaluation.sanity import nested_attacks, random_noise
from art_ext.evaluation.shards import Arrays
from art_ext.evaluation.sources import Shard
from art_ext.evaluation.summary import WORST_CASE
from art_ext.metrics.pairs import RANGE_TOLERANCE
from art_ext.metrics.table import METRICS
from art_ext.randomness import seeded

NO_TARGET = -1
RECORDS_PREFIX = "records."


@dataclass(frozen=True)
class Options:
    """The arguments of `evaluate` that shape the records."""

    metrics: list[str]
    clip_values: Any
    keep: int
    seed: int


@dataclass(frozen=True)
class Profile:
    """What the caller must know of a classifier and attacks that may exist only on a worker."""

    input_shape: tuple[int, ...]
    channels_first: bool
    clip_values: Any
    nb_classes: int
    names: list[str]
    parts: list[tuple[str, str]]

    def check(self, x: Any, y: Any, targets: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Images, class indices and target indices that suit the classifier."""
        images = inputs.check_images(x, cast(PyTorchClassifier, self))
        labels = inputs.as_labels(y, len(images), self.nb_classes)
        try:
            return images, labels, None if targets is None else inputs.as_labels(targets, len(images), self.nb_classes)
        except ValueError as error:
            raise ValueError(str(error).replace("`y`", "`targets`")) from None


class Judge:
    """A classifier with its attacks. Creating one refuses all that would otherwise fail midway."""

    def __init__(self, classifier: Any, attacks: Any, options: Options, sample: Shard) -> None:
        _check_setup(classifier, attacks, sample.targets is not None)
        self.attacks, self.options = dict(attacks), options
        clip_values = classifier.clip_values if options.clip_values is None else options.clip_values
        if clip_values is None and any(METRICS[column].needs_range for column in options.metrics):
            raise ValueError(
                "SSIM, LPIPS and PSNR need the pixel range, and the classifier has no `clip_values`. Pass "
                'clip_values=(low, high), or metrics=("l2", "linf").'
            )
        x = inputs.check_images(sample.x, classifier)
        self.classifier, self.layout = classifier, inputs.format_of(x, classifier)
        self.bounds = None if clip_values is None else self.layout.bounds
        self.batch_size = default_batch_size(classifier.device, self.layout.image_shape)
        self._measure(x, x)
        self.profile = Profile(
            input_shape=tuple(classifier.input_shape),
            channels_first=classifier.channels_first,
            clip_values=clip_values,
            nb_classes=classifier.nb_classes,
            names=list(attacks),
            parts=nested_attacks(attacks, x),
        )

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {"classifier": describe(self.classifier), "attacks": describe(list(self.attacks.items()))}

    def run(self, shard: Shard, verbose: bool) -> Arrays:
        """The columns of the shard's records, the images to keep, and the attacks' warnings."""
        x, y, targets = self.profile.check(shard.x, shard.y, shard.targets)
        model = Network(self.classifier, self.layout, x[:2])
        seeding = functools.partial(seeded, self.classifier.device, self.options.seed, shard.start)
        with seeding(), borrowed(self.classifier):
            clean, again = (model.predict_labels(x, self.batch_size) for _ in range(2))
            repeatable = (clean == again) & (not model.noisy)
        kept = max(0, self.options.keep - shard.start)
        tables, examples, messages = [], [], []
        for name, attack in tqdm(self.attacks.items(), unit="attack", leave=False, delay=2, disable=not verbose):
            table = pd.DataFrame(
                {
                    "image": shard.start + np.arange(len(x)),
                    "attack": name,
                    "label": y,
                    "target": targets if is_targeted(attack) else NO_TARGET,
                    "clean_prediction": clean,
                }
            )
            own_draws = seeding(zlib.crc32(name.encode()))
            with own_draws, warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
                x_adv, columns = self._attack(attack, model, x, table)
            tables.append(table.assign(**columns, repeatable=repeatable))
            examples.append(x_adv[:kept].copy())
            messages += [f"{name!r}: {w.message}" for w in caught if issubclass(w.category, UserWarning)]
        records = {f"{RECORDS_PREFIX}{column}": values.to_numpy() for column, values in pd.concat(tables).items()}
        return records | {
            "x": x[:kept].astype(np.float32),
            "x_adv": np.stack(examples),
            "warnings": np.array(list(dict.fromkeys(messages)), str),
        }

    def _attack(self, attack: Any, model: Network, x: np.ndarray, table: pd.DataFrame) -> tuple[np.ndarray, Arrays]:
        y, targets, clean = (table[name].to_numpy() for name in ("label", "target", "clean_prediction"))
        targeted = is_targeted(attack)
        goal = targets if targeted else y
        # A wrong image is left alone: an attack could only waste time on it, or make it right.
        todo = np.flatnonzero((clean == y) & (targets != y))
        x_adv = x.astype(np.float32)
        columns = {
            "prediction": clean.copy(),
            "success": (clean == goal) == targeted,
            **{column: np.full(len(x), np.nan) for column in self.options.metrics},
            **{column: np.zeros(len(x)) for column in ("seconds", "gradient_passes", "forward_passes")},
            "output": np.full(len(x), "skipped", object),
            "noise_success": np.zeros(len(x), bool),
        }
        if not len(todo):
            return x_adv, columns
        originals = x_adv[todo]
        started = time.perf_counter()
        images, gradient_passes, forward_passes = run_attack(attack, model, x[todo], goal[todo])
        seconds = time.perf_counter() - started
        images, output = self._repair(originals, images)
        noisy = random_noise(threat_of(attack, x), originals, images, self.layout, self.bounds)
        with borrowed(self.classifier):
            prediction, by_noise = (model.predict_labels(batch, self.batch_size) for batch in (images, noisy))
        found = self._measure(originals, images) | {
            "prediction": prediction,
            "success": (prediction == goal[todo]) == targeted,
            "seconds": seconds / len(todo),
            "gradient_passes": gradient_passes,
            "forward_passes": forward_passes,
            "output": output,
            "noise_success": (by_noise == goal[todo]) == targeted,
        }
        for column, values in found.items():
            columns[column][todo] = values
        x_adv[todo] = images
        return x_adv, columns

    def _repair(self, x: np.ndarray, x_adv: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Valid images in place of an attack's output, and what was the matter with each."""
        pixels = tuple(range(1, x.ndim))
        finite = np.isfinite(x_adv).all(pixels, keepdims=True)
        x_adv = np.where(finite, x_adv, x)
        unchanged, outside = (x_adv == x).all(pixels), np.zeros(len(x), bool)
        if self.bounds is not None:
            low, high = self.bounds
            clipped = x_adv.clip(low, high)
            outside, x_adv = (np.abs(clipped - x_adv) > RANGE_TOLERANCE * (high - low)).any(pixels), clipped
        return x_adv, np.select([~finite.ravel(), outside, unchanged], ["nan", "clipped", "unchanged"], "ok")

    def _measure(self, x: np.ndarray, x_adv: np.ndarray) -> dict[str, Any]:
        pair = [self.layout.load(images, self.classifier.device).double() for images in (x, x_adv)]
        bounds = None if self.bounds is None else self.layout.load(self.bounds, torch.device("cpu")).numpy()
        image_format = {"clip_values": bounds, "channels_first": True, "estimator": self.classifier}
        with torch.no_grad():
            return {c: METRICS[c].function(*pair, **image_format).cpu().numpy() for c in self.options.metrics}


def _check_setup(classifier: Any, attacks: Any, has_targets: bool) -> None:
    if not isinstance(classifier, PyTorchClassifier):
        raise TypeError(f"Expected an ART PyTorchClassifier, got a {type(classifier).__name__}. Wrap the model in one.")
    if not isinstance(attacks, Mapping) or not attacks:
        raise TypeError('`attacks` must name at least one attack, as in {"PGD": attack}.')
    for name, attack in attacks.items():
        if not isinstance(name, str) or name in ("", WORST_CASE):
            raise ValueError(f"An attack's name must be text other than {WORST_CASE!r}, got {name!r}.")
        if isinstance(attack, type) or not hasattr(attack, "generate"):
            raise TypeError(f"{name!r} is {attack!r}. Pass an attack object, with a `generate` method.")
        if is_targeted(attack) and not has_targets:
            raise ValueError(f"{name!r} is targeted. Pass `targets=` with the class to reach for each image.")
    if has_targets and not any(map(is_targeted, attacks.values())):
        raise ValueError("`targets` is given but no attack is targeted. Build one with targeted=True.")
