"""Attack one shard of images and record the outcome: all that runs beside the model."""

import time
import warnings
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from art.estimators.classification import PyTorchClassifier

from art_ext.attributes import attributes
from art_ext.data.pictures import check_size
from art_ext.estimator import check_batch_independence, default_batch_size
from art_ext.evaluation.records import NO_TARGET, NOTHING, RATES
from art_ext.evaluation.running import adapters, budgets, provenance
from art_ext.evaluation.running.identities import Identities
from art_ext.evaluation.running.measuring import Measures, Metrics
from art_ext.evaluation.running.predictions import (
    Signature,
    classify,
    device_of,
    doubts_about_batches,
    is_repeatable,
    may_abstain,
)
from art_ext.evaluation.running.setup import check_attack, check_kinds
from art_ext.evaluation.running.sources import fingerprints
from art_ext.evaluation.running.transfer import is_transfer
from art_ext.evaluation.storing.parts import UNKNOWN, Shard
from art_ext.evaluation.storing.store import Arrays
from art_ext.hashing import fingerprint
from art_ext.identity import CLASSIFIER, Identity
from art_ext.image_format import ImageFormat
from art_ext.randomness import most_frequent, seeded
from art_ext.schedules.base import PHASES

NOISE_SAMPLE = 24
GPU_BATCHES_PER_SHARD, MOST_VALUES_IN_A_SHARD = 16, 2**28


@dataclass(frozen=True)
class Options:
    """The arguments of `evaluate` that reach the model."""

    metrics: Metrics
    clip_values: Any
    keep: int
    seed: int
    batch_size: int | None
    identify: bool
    draws: int
    keeps_all: bool


@dataclass(frozen=True)
class AttackProfile:
    """What the caller must know of an attack.

    :param traits: What the sanity checks need, in JSON's types.
    :param rows: For an array of finished images, a fingerprint of each.
    """

    targeted: bool
    traits: dict[str, Any]
    rows: np.ndarray | None
    provenance: dict[str, Any]


@dataclass(frozen=True)
class Profile:
    """What the caller must know of a classifier and attacks that may exist only on a worker."""

    signature: Signature
    image_format: ImageFormat
    default_name: str
    attacks: dict[str, AttackProfile]
    largest_batch: int
    identities: dict[str, Identity]
    provenance: dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    """One attack on one shard: the records' columns, the images to keep, and what the attack has reported."""

    columns: Arrays
    x: np.ndarray
    x_adv: np.ndarray
    warnings: list[str]
    precision: str


class Evaluator:
    """A classifier with its attacks. Creating one refuses all that would otherwise fail midway."""

    def __init__(self, classifier: Any, attacks: Any, options: Options, sample: Shard) -> None:
        check_kinds(classifier, attacks, sample.targets is not None)
        self.classifier, self.attacks, self.options = classifier, dict(attacks), options
        self.device, self.signature = device_of(classifier), Signature.of(classifier, options.clip_values)
        self.sample = x = self.signature.check_images(sample.x)
        self.image_format = ImageFormat.of(x.shape[1:], self.signature.channels_first, self.signature.clip_values)
        check_size(self.image_format.image_shape[1:], "Each image")
        given = [size for attack in self.attacks.values() for size in adapters.batch_sizes(attack)]
        usual = options.batch_size or default_batch_size(self.device, self.image_format.image_shape)
        # A shard's last survivors leave the batch nearly empty, which costs a GPU as much as a full one.
        large = min(GPU_BATCHES_PER_SHARD * usual, MOST_VALUES_IN_A_SHARD // x[0].size) * (self.device.type == "cuda")
        self.batch_size, self.largest_batch = min([usual, *given]), max([large, usual, *given])
        self._measure = Measures(options.metrics, self.image_format, self.device, self.batch_size)
        self.identities = Identities(classifier, self.attacks, self._measure) if options.identify else None
        for name, attack in self.attacks.items():
            check_attack(name, attack, classifier, x, self.image_format)
        if isinstance(classifier, PyTorchClassifier):
            check_batch_independence(classifier, x, self.batch_size)
        self._measure(*[x.astype(np.float32)] * 2)
        self._transfers = {name for name, a in self.attacks.items() if is_transfer(a, classifier, self.image_format)}
        self._latest: tuple[np.ndarray, np.ndarray, bool] | None = None

    def profile(self) -> Profile:
        identities = self.identities.all(self.sample, self._transfers) if self.identities else {}
        made_of = identities[CLASSIFIER].attributes if identities else attributes(self.classifier)
        attacks = {name: self._attack_profile(name, attack) for name, attack in self.attacks.items()}
        made_of_hash = fingerprint(repr(made_of))
        name, about = f"model-{made_of_hash[:6]}", provenance.of_model(self.classifier, made_of_hash)
        return Profile(self.signature, self.image_format, name, attacks, self.largest_batch, identities, about)

    def classify(self, shard: Shard) -> np.ndarray:
        """The clean predictions. The model is asked only for those that the shard lacks."""
        clean = np.full(len(shard.x), UNKNOWN) if shard.clean is None else shard.clean.copy()
        if (lacking := clean == UNKNOWN).any():
            with seeded(self.device, self.options.seed, shard.start):
                clean[lacking] = classify(self.classifier, shard.x[lacking], self.batch_size)
        return clean

    def run(self, name: str, shard: Shard) -> Outcome:
        """Attack a shard that ``signature.check`` has passed."""
        attack, x = self.attacks[name], shard.x
        draws, repeatable = self._clean_predictions(shard)
        clean, rate = most_frequent(draws), np.full(len(x), np.nan) if repeatable else (draws == shard.y).mean(0)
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
            "scale": np.where((clean == goal) == targeted, 0, np.inf)
            if adapters.finds_scale(attack)
            else np.full(len(x), np.nan),
            **{column: rate.copy() for column in RATES},
            "phase": np.where((clean == goal) == targeted, "clean", "").astype(np.array(PHASES).dtype),
            "output": np.full(len(x), "skipped", "U9"),
            "noise_success": np.zeros(len(x), bool),
            "repeatable": np.full(len(x), repeatable),
        }
        x_adv = x.astype(np.float32)
        kept, precision = x_adv[(shard.positions < self.options.keep) | self.options.keeps_all], ""
        # An attack could only waste time on a wrong image, or make it right. But a random model may get any right.
        todo = np.flatnonzero(((clean == shard.y) | (not repeatable)) & (targets != shard.y))
        own_draws = seeded(self.device, self.options.seed, shard.start, zlib.crc32(name.encode()))
        with own_draws, warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            if len(todo):
                x_adv[todo], precision, found = self._attack(name, shard.take(todo), goal[todo], repeatable)
                for column, values in found.items():
                    columns[column][todo] = values
            doubts = [] if repeatable else doubts_about_batches(self.classifier, x, self.batch_size)
        messages = [str(warning.message) for warning in caught if issubclass(warning.category, UserWarning)]
        messages += doubts + budgets.doubts_about_units(attack, self.sample.astype(np.float32), self.image_format)
        return Outcome(columns, kept, x_adv[: len(kept)].copy(), list(dict.fromkeys(messages)), precision)

    def _clean_predictions(self, shard: Shard) -> tuple[np.ndarray, bool]:
        """The classes, (draws, images), and whether they would be the same another time. All attacks share them."""
        if self._latest is None or not np.array_equal(self._latest[0], shard.positions):
            with seeded(self.device, self.options.seed, shard.start):
                repeatable = is_repeatable(self.classifier, shard.x, self.batch_size)
                draws = self.classify(shard)[None] if repeatable else self._draws(shard.x)
            self._latest = shard.positions, draws, repeatable
        return self._latest[1:]

    def _draws(self, x: np.ndarray) -> np.ndarray:
        return np.stack([classify(self.classifier, x, self.batch_size) for _ in range(self.options.draws)])

    def _attack(
        self, name: str, shard: Shard, goal: np.ndarray, repeatable: bool
    ) -> tuple[np.ndarray, str, dict[str, Any]]:
        attack = adapters.working_copy(self.attacks[name], self.options.batch_size)
        originals = shard.x.astype(np.float32)
        started = time.perf_counter()
        result = adapters.run_attack(attack, self.classifier, shard.x, goal, shard.positions, self.batch_size)
        seconds = time.perf_counter() - started
        images, output = budgets.repair(attack, originals, result.x_adv, self.image_format)
        targeted, prediction = adapters.is_targeted(attack), result.prediction
        # Asking `predict` the same question twice would add a quarter to the time of a quick attack.
        asked = prediction is not None and attack.estimator is self.classifier and np.array_equal(images, result.x_adv)
        rates = {}
        if not repeatable:
            scored, spare = self._draws(images), self._draws(images)
            prediction = most_frequent(scored)
            rates = {"attacked_rate": (scored == shard.y).mean(0), "spare_rate": (spare == shard.y).mean(0)}
        elif prediction is None or not asked or may_abstain(self.classifier):
            prediction = classify(self.classifier, images, self.batch_size)
        success = (prediction == goal) == targeted
        by_noise, stages = np.zeros(len(images), bool), budgets.stages_of(attack, self.sample)
        # Noise costs a pass per image, so it goes on past a sample only where it comes near the attack.
        for rows in (slice(NOISE_SAMPLE), slice(NOISE_SAMPLE, None)):
            if len(images[rows]):
                noisy = budgets.random_noise(stages, originals[rows], images[rows], self.image_format)
                by_noise[rows] = (classify(self.classifier, noisy, self.batch_size) == goal[rows]) == targeted
            if success.all() or 2 * by_noise[rows].sum() < success[rows].sum():
                break
        return (
            images,
            result.precision,
            self._measure(originals, images, result.flow)
            | {
                **rates,
                "prediction": prediction,
                "success": success,
                "seconds": seconds / len(images),
                "gradient_passes": result.gradient_passes,
                "forward_passes": result.forward_passes,
                "scale": np.where(success | np.isnan(result.scale), result.scale, np.inf),
                "phase": np.where(success, result.phase, ""),
                "output": output,
                "noise_success": by_noise,
            },
        )

    def _attack_profile(self, name: str, attack: Any) -> AttackProfile:
        targeted, stages = adapters.is_targeted(attack), budgets.stages_of(attack, self.sample)
        traits = {
            "transfer": name in self._transfers,
            # An array may come from any model, and a budget of distortion may be out of reach.
            "may_fail": adapters.is_images(attack) or getattr(attack, "budget", None) is not None,
            "minimised": " ".join(adapters.minimised_by(attack)) or NOTHING,
            "goal": f"{targeted} {getattr(attack, 'levels', None)}",
            "threat": None if stages is None else budgets.outline(stages, self.image_format),
        }
        rows = fingerprints(attack) if adapters.is_images(attack) else None
        return AttackProfile(targeted, traits, rows, provenance.of_attack(attack, self.sample))
