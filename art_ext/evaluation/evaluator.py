"""Attack one shard of images and record the outcome: all that runs beside the model."""

import time
import warnings
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from art.estimators.certification.randomized_smoothing.randomized_smoothing import RandomizedSmoothingMixin
from art.estimators.classification import PyTorchClassifier
from art.estimators.classification.classifier import ClassifierMixin
from art.estimators.estimator import BaseEstimator

from art_ext.attributes import attributes, digest
from art_ext.estimator import check_batch_independence, default_batch_size, is_random
from art_ext.evaluation import adapters, budgets
from art_ext.evaluation.archive import Arrays
from art_ext.evaluation.predictions import Signature, classify, device_of, may_abstain, scores_of
from art_ext.evaluation.records import NO_TARGET, WORST_CASE
from art_ext.evaluation.sources import Shard, fingerprints
from art_ext.evaluation.transfer import is_transfer
from art_ext.identity import Identity, changed_paths, identify_model, identify_threat, probe_images, response, rounding
from art_ext.image_format import RANGE_TOLERANCE, ImageFormat
from art_ext.inputs import as_array
from art_ext.metrics.table import METRICS, metric_of
from art_ext.randomness import seeded

CLASSIFIER = "classifier"
REPEATED_IMAGES = 7
NOISE_SAMPLE = 24


def attack_key(name: str) -> str:
    return f"attacks; {name!r}"


def metric_key(name: str) -> str:
    return f"metrics; {name!r}"


@dataclass(frozen=True)
class Options:
    """The arguments of `evaluate` that reach the model. ``metrics`` has a function for the user's own only."""

    metrics: dict[str, Callable[..., Any] | None]
    clip_values: Any
    keep: int
    seed: int
    batch_size: int | None
    identify: bool


@dataclass(frozen=True)
class AttackProfile:
    """What the caller must know of an attack.

    :param traits: What the sanity checks need, in JSON's types.
    :param rows: For an array of finished images, a fingerprint of each.
    """

    targeted: bool
    traits: dict[str, Any]
    rows: np.ndarray | None


@dataclass(frozen=True)
class Profile:
    """What the caller must know of a classifier and attacks that may exist only on a worker."""

    signature: Signature
    image_format: ImageFormat
    default_name: str
    attacks: dict[str, AttackProfile]
    largest_batch: int
    identities: dict[str, Identity]


@dataclass(frozen=True)
class Outcome:
    """One attack on one shard: the records' columns, the images to keep, and the attack's warnings."""

    columns: Arrays
    x: np.ndarray
    x_adv: np.ndarray
    warnings: list[str]


class Evaluator:
    """A classifier with its attacks. Creating one refuses all that would otherwise fail midway."""

    def __init__(self, classifier: Any, attacks: Any, options: Options, sample: Shard) -> None:
        _check_setup(classifier, attacks, sample.targets is not None)
        self.classifier, self.attacks, self.options = classifier, dict(attacks), options
        self.device, self.signature = device_of(classifier), Signature.of(classifier, options.clip_values)
        clip_values = self.signature.clip_values
        if clip_values is None and any(METRICS[column].needs_range for column in METRICS.keys() & options.metrics):
            raise ValueError(
                "SSIM, LPIPS and PSNR need the pixel range, and the classifier has no `clip_values`. Pass "
                'clip_values=(low, high), or metrics=("l2", "linf").'
            )
        self.sample = self.signature.check_images(sample.x)
        self.image_format = ImageFormat.of(self.sample.shape[1:], self.signature.channels_first, clip_values)
        given = [size for attack in self.attacks.values() for size in adapters.batch_sizes(attack)]
        usual = options.batch_size or default_batch_size(self.device, self.image_format.image_shape)
        self.batch_size, self.largest_batch = min([usual, *given]), max([usual, *given])
        for name, attack in self.attacks.items():
            budgets.check_ensemble(name, attack, self.sample)
            if adapters.is_images(attack):
                self._check_images_of(name, attack)
        self._built = self._settings(contents=False) if options.identify else {}
        if isinstance(classifier, PyTorchClassifier):
            check_batch_independence(classifier, self.sample, self.batch_size)
        self._measure(*[self.sample.astype(np.float32)] * 2)
        self._transfers = {name for name, a in self.attacks.items() if is_transfer(a, classifier, self.image_format)}
        self._latest: tuple[np.ndarray, np.ndarray, bool] | None = None

    def profile(self) -> Profile:
        identities = {CLASSIFIER: self.identity} | self._other_identities() if self.options.identify else {}
        made_of = self.identity.attributes if identities else attributes(self.classifier)
        attacks = {name: self._attack_profile(name, attack) for name, attack in self.attacks.items()}
        name = f"model-{digest(repr(made_of))[:6]}"
        return Profile(self.signature, self.image_format, name, attacks, self.largest_batch, identities)

    @cached_property
    def identity(self) -> Identity:
        return identify_model(self.classifier, self.image_format, scores_of)

    def state(self) -> dict[str, list[str]]:
        """The attributes that have changed by running, such as a log or a counter. They are no settings."""
        return {key: changed_paths(self._built[key], now) for key, now in self._settings(contents=False).items()}

    def run(self, name: str, shard: Shard) -> Outcome:
        """Attack a shard that ``signature.check`` has passed."""
        attack, x = self.attacks[name], shard.x
        clean, repeatable = self._clean_predictions(shard)
        targeted = adapters.is_targeted(attack)
        targets = shard.targets if targeted and shard.targets is not None else np.full(len(x), NO_TARGET)
        goal = targets if targeted else shard.y
        columns = {
            "label": shard.y,
            "target": targets,
            "clean_prediction": clean,
            "prediction": clean.copy(),
            "success": (clean == goal) == targeted,
            **{column: np.full(len(x), np.nan) for column in self.options.metrics},
            **{column: np.zeros(len(x)) for column in ("seconds", "gradient_passes", "forward_passes")},
            "output": np.full(len(x), "skipped", "U9"),
            "noise_success": np.zeros(len(x), bool),
            "repeatable": np.full(len(x), repeatable),
        }
        x_adv = x.astype(np.float32)
        kept = x_adv[shard.positions < self.options.keep]
        # A wrong image is left alone: an attack could only waste time on it, or make it right.
        todo = np.flatnonzero((clean == shard.y) & (targets != shard.y))
        own_draws = seeded(self.device, self.options.seed, shard.start, zlib.crc32(name.encode()))
        with own_draws, warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            if len(todo):
                x_adv[todo], found = self._attack(name, shard.take(todo), goal[todo], repeatable)
                for column, values in found.items():
                    columns[column][todo] = values
        messages = [str(warning.message) for warning in caught if issubclass(warning.category, UserWarning)]
        messages += budgets.doubts_about_units(attack, self.sample, self.image_format)
        return Outcome(columns, kept, x_adv[: len(kept)].copy(), list(dict.fromkeys(messages)))

    def _clean_predictions(self, shard: Shard) -> tuple[np.ndarray, bool]:
        """The classes, and whether a few images get the same scores again in another batch."""
        if self._latest is None or not np.array_equal(self._latest[0], shard.positions):
            few = max(1, min(REPEATED_IMAGES, len(shard.x) - 1))
            with seeded(self.device, self.options.seed, shard.start):
                labels, scores = classify(self.classifier, shard.x, self.batch_size)
                again = scores_of(self.classifier, shard.x[:few], max(1, self.batch_size - 1))
                slack = rounding(self.device) * np.abs(scores[np.isfinite(scores)]).max(initial=0) + 1e-6
                repeatable = np.allclose(again, scores[:few], rtol=0, atol=slack) and not self._is_random
            self._latest = shard.positions, labels, repeatable
        return self._latest[1:]

    @cached_property
    def _is_random(self) -> bool:
        if isinstance(self.classifier, RandomizedSmoothingMixin):
            return True
        return isinstance(self.classifier, PyTorchClassifier) and is_random(self.classifier, self.sample, 1)

    def _attack(self, name: str, shard: Shard, goal: np.ndarray, repeatable: bool) -> tuple[np.ndarray, dict[str, Any]]:
        attack = adapters.working_copy(self.attacks[name], self.options.batch_size)
        originals = shard.x.astype(np.float32)
        started = time.perf_counter()
        result = adapters.run_attack(attack, self.classifier, shard.x, goal, shard.positions, self.batch_size)
        seconds = time.perf_counter() - started
        images, output = self._repair(budgets.ball_of(attack), originals, result.x_adv)
        targeted, prediction = adapters.is_targeted(attack), result.prediction
        # Asking `predict` the same question twice would add a quarter to the time of a quick attack.
        asked = prediction is not None and attack.estimator is self.classifier and np.array_equal(images, result.x_adv)
        if prediction is None or not (asked and repeatable) or may_abstain(self.classifier):
            prediction = classify(self.classifier, images, self.batch_size)[0]
        success = (prediction == goal) == targeted
        by_noise = np.zeros(len(images), bool)
        # Noise costs a pass per image, so it goes on past a sample only where it comes near the attack.
        for rows in (slice(NOISE_SAMPLE), slice(NOISE_SAMPLE, None)):
            if len(images[rows]):
                noisy = budgets.random_noise(self._stages(attack), originals[rows], images[rows], self.image_format)
                by_noise[rows] = (classify(self.classifier, noisy, self.batch_size)[0] == goal[rows]) == targeted
            if success.all() or 2 * by_noise[rows].sum() < success[rows].sum():
                break
        return images, self._measure(originals, images, result.flow) | {
            "prediction": prediction,
            "success": success,
            "seconds": seconds / len(images),
            "gradient_passes": result.gradient_passes,
            "forward_passes": result.forward_passes,
            "output": output,
            "noise_success": by_noise,
        }

    def _stages(self, attack: Any) -> Any:
        """The threat that the attack may use in full. One with a budget of distortion may not."""
        return None if getattr(attack, "budget", None) is not None else budgets.stages_of(attack, self.sample)

    def _repair(self, ball: budgets.Ball | None, x: np.ndarray, x_adv: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Valid images in place of an attack's output, and what was the matter with each."""
        pixels = tuple(range(1, x.ndim))
        finite = np.isfinite(x_adv).all(pixels, keepdims=True)
        x_adv = np.where(finite, x_adv, x)
        unchanged = (x_adv == x).all(pixels)
        outside = beyond = np.zeros(len(x), bool)
        if self.image_format.bounds is not None:
            low, high = self.image_format.bounds.astype(np.float32)
            clipped = x_adv.clip(low, high)
            outside, x_adv = (np.abs(clipped - x_adv) > RANGE_TOLERANCE * (high - low)).any(pixels), clipped
        if ball is not None:
            x_adv, beyond = budgets.hold_to(ball, x, x_adv)
        faults = ["nan", "projected" if ball and ball.norm else "overshot", "clipped", "unchanged"]
        return x_adv, np.select([~finite.ravel(), beyond, outside, unchanged], faults, "ok")

    def _measure(self, x: np.ndarray, x_adv: np.ndarray, flow: np.ndarray | None = None) -> dict[str, Any]:
        batches = [slice(start, start + self.batch_size) for start in range(0, len(x), self.batch_size)]

        def measured(column: str) -> Any:
            if metric_of(column).of_flow:
                return np.nan if flow is None else METRICS[column].function(flow)
            return np.concatenate([self._metric(column, x[rows], x_adv[rows]) for rows in batches])

        with torch.no_grad():
            return {column: measured(column) for column in self.options.metrics}

    def _metric(self, column: str, x: np.ndarray, x_adv: np.ndarray) -> np.ndarray:
        if (own := self.options.metrics[column]) is not None:
            values = adapters.call_on_arrays(own, self.device, x, x_adv)
            if values.size != len(x) or values.shape[:1] != (len(x),):
                raise ValueError(f"The metric {column!r} must give one value per image, got shape {values.shape}.")
            return values.ravel().astype(np.float64)
        pair = [self.image_format.load(images, self.device, np.float64) for images in (x, x_adv)]
        return as_array(METRICS[column].function(*pair, estimator=self._channels_first))

    @cached_property
    def _channels_first(self) -> Signature:
        """The range as the metrics need it, for (N, C, H, W)."""
        bounds = self.image_format.bounds
        clip_values = None if bounds is None else as_array(self.image_format.inward(torch.from_numpy(bounds)))
        return Signature(self.image_format.image_shape, True, clip_values, self.signature.nb_classes)

    def _check_images_of(self, name: str, x_adv: Any) -> None:
        if tuple(x_adv.shape[1:]) != self.image_format.shape:
            raise ValueError(f"{name!r} has shape {tuple(x_adv.shape)}, and an image {self.image_format.shape}.")
        first, bounds = as_array(x_adv[:1]), self.image_format.bounds
        if first.dtype.kind in "iu" and bounds is not None and (first > bounds[1]).any():
            raise ValueError(f"{name!r} holds {first.dtype} pixels above {bounds.max():g}. Scale it like `x`.")

    def _attack_profile(self, name: str, attack: Any) -> AttackProfile:
        targeted, stages = adapters.is_targeted(attack), self._stages(attack)
        traits = {
            "transfer": name in self._transfers,
            # An array may come from any model, and a budget of distortion may be out of reach.
            "may_fail": adapters.is_images(attack) or getattr(attack, "budget", None) is not None,
            "goal": f"{targeted} {getattr(attack, 'levels', None)}",
            "threat": None if stages is None else budgets.outline(stages, self.image_format),
        }
        return AttackProfile(targeted, traits, fingerprints(attack) if adapters.is_images(attack) else None)

    def _settings(self, contents: bool) -> dict[str, dict[str, str]]:
        network = getattr(self.classifier, "model", None)
        known = [self.classifier, *(network.modules() if isinstance(network, torch.nn.Module) else ())]
        # An array is checked image by image instead, so that it may grow.
        parts = {attack_key(name): "images" if adapters.is_images(a) else a for name, a in self.attacks.items()}
        parts |= {metric_key(name): own for name, own in self.options.metrics.items() if own is not None}
        settings = {key: attributes(part, known, contents) for key, part in parts.items()}
        return settings if contents else settings | {CLASSIFIER: attributes(self.classifier, contents=False)}

    def _other_identities(self) -> dict[str, Identity]:
        responses: dict[str, dict[str, list[float]]] = {}
        for name, attack in self.attacks.items():
            own = responses[attack_key(name)] = {}
            for number, member in enumerate(filter(adapters.is_ours, adapters.with_members(attack))):
                found = identify_threat(member.threat_for(self.sample), self.image_format).responses
                own |= {f"{probe} of member {number}" if number else probe: found[probe] for probe in found}
            if name in self._transfers and isinstance(source := getattr(attack, "estimator", None), BaseEstimator):
                own |= identify_model(source, self.image_format, scores_of).responses
        x = probe_images(self.image_format)
        for name in self.options.metrics.keys() - METRICS:
            with seeded(self.device, 0), torch.no_grad():
                values = [self._metric(name, x[[index]], (3 * x[[index]] + x[[index + 1]]) / 4) for index in (0, 2)]
            responses[metric_key(name)] = {"values on the probes": response(values, rounding(self.device))}
        return {key: Identity(found, responses[key]) for key, found in self._settings(contents=True).items()}


def _check_setup(classifier: Any, attacks: Any, has_targets: bool) -> None:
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
