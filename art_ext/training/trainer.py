"""An ART trainer for any threat."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Literal

import numpy as np
import torch
from art.data_generators import DataGenerator
from art.defences.trainer.trainer import Trainer
from art.estimators.classification import PyTorchClassifier
from torch import Tensor
from tqdm.auto import tqdm, trange

from art_ext import inputs, migrations
from art_ext.attacks import ComposedAttack, ConvergenceWarning
from art_ext.estimator import Model, Network, borrowed, check_estimator, default_batch_size, predict_labels
from art_ext.goals import Untargeted
from art_ext.image_format import ImageFormat
from art_ext.randomness import seeded
from art_ext.steppers.base import Problem
from art_ext.storage import StrPath, as_path
from art_ext.threats import Threat
from art_ext.threats.contract import check_stages, check_threat
from art_ext.threats.space import Space
from art_ext.training.batches import Batch, Source, generated, shuffled
from art_ext.training.checkpoint import resumed, stored_settings
from art_ext.training.fitting import FittedNetwork, frozen_layers
from art_ext.training.identities import identify_run, outline
from art_ext.training.losses import loss_on_logits
from art_ext.training.scheduling import Schedule, Unit
from art_ext.training.state import TrainingState
from art_ext.training.step import Step

VALIDATION_STEPS = 20
MONITORED_IMAGES = 256
CLEAN_SHARE, FOCUS = 0.2, 0.7


class CollapseWarning(UserWarning):
    """Training has given up on clean images."""


class ComposedTrainer(Trainer):
    """Adversarial training that keeps each batch on the device from attack to weight update.

    :param classifier: A `PyTorchClassifier` with an optimiser.
    :param threat: A threat, or several, which then take equal shares of each batch.
    :param attack_steps: Steps of the inner attack, which starts at random and never stops early.
    :param clean_share: The share of each batch that is left clean: 0.2, or 0 with `trades`. The paper's is 0.5.
    :param focus: Each attacked image counts in proportion to its label's probability to this power, so that hopeless
        ones do not use up the model. 0.7 unless `clean_share` or `trades` is given; then 0, the plain loss.
    :param trades: If above zero, train on the clean loss plus this times the KL divergence between the
        predictions on clean and on attacked images (Zhang et al. 2019). The attack then raises that divergence.
    :param ramp_epochs: The budget grows from nothing to the whole over this many epochs.
    :param average_decay: If above zero, validate and end on a moving average of the weights, such as 0.995.
    :param augment: Changes a batch (N, C, H, W) on the device, before the attack.
    :param precision: "auto" may steer the attack in bfloat16, where the hardware has it. "float32" never does.
    :param bfloat16: Run the weight update under autocast too, on any hardware.
    :param checkpoint: A file to save after each epoch. If it exists, training resumes from it.
    :param seed: Fixes the order of the images and every random draw.
    :ivar history: Per epoch, from 0 before training: `epoch`, `loss`, `clean_accuracy`, `robust_accuracy`,
        `held_out` (whether the accuracies are on `validation_data`) and `seconds` spent training.
    """

    def __init__(
        self,
        classifier: PyTorchClassifier,
        threat: Threat | Sequence[Threat],
        *,
        attack_steps: int = 5,
        clean_share: float | None = None,
        trades: float = 0.0,
        focus: float | None = None,
        ramp_epochs: float = 0.0,
        average_decay: float = 0.0,
        augment: Callable[[Tensor], Tensor] | None = None,
        precision: Literal["auto", "float32"] = "auto",
        bfloat16: bool = False,
        checkpoint: StrPath | None = None,
        seed: int = 0,
        verbose: bool = True,
    ) -> None:
        check_estimator(classifier)
        if classifier.optimizer is None:
            raise ValueError("The classifier has no optimiser. Build it with `optimizer=`.")
        loss_on_logits(classifier.loss)
        super().__init__(classifier)
        self.threats: tuple[Any, ...] = tuple(threat) if isinstance(threat, Sequence) and len(threat) else (threat,)
        for each in self.threats:
            check_threat(each)
        inputs.check_count("attack_steps", attack_steps, 1)
        inputs.check_count("seed", seed, 0)
        inputs.check_flag("bfloat16", bfloat16)
        inputs.check_precision(precision)
        if trades and (clean_share or focus):
            raise ValueError("`trades` has a loss of its own, on every image. Leave `clean_share` and `focus` out.")
        self._is_default_mix = clean_share is None and focus is None and not trades
        if focus is None:
            focus = FOCUS if self._is_default_mix else 0
        if clean_share is None:
            clean_share = 0 if trades else CLEAN_SHARE
        self.attack_steps, self.seed, self.verbose, self.augment = int(attack_steps), int(seed), verbose, augment
        self.clean_share = _number("clean_share", clean_share, 1)
        self.trades, self.ramp_epochs = _number("trades", trades), _number("ramp_epochs", ramp_epochs)
        self.average_decay, self.bfloat16 = _number("average_decay", average_decay, 1), bool(bfloat16)
        self.precision, self.focus = precision, _number("focus", focus)
        self.checkpoint = None if checkpoint is None else as_path(checkpoint)
        self.history: list[dict[str, float]] = []
        self._trained = 0, 0

    def fit(
        self,
        x: Any,
        y: Any,
        nb_epochs: int = 20,
        batch_size: int = 128,
        *,
        validation_data: tuple[Any, Any] | None = None,
        scheduler: Any = None,
        scheduler_step: Unit | None = None,
    ) -> None:
        """Train on images in the classifier's layout, with index, one-hot or soft labels, shuffled each epoch.

        :param validation_data: Held-out (x, y) for each epoch's accuracies. Without it they are measured
            on some of the training images.
        :param scheduler: PyTorch's or timm's, of the classifier's optimiser.
        :param scheduler_step: Step it after each "epoch" or each "batch". By default the first, except for
            `OneCycleLR` and `CyclicLR`.
        """
        source = shuffled(Batch.of(x, y, self.classifier), batch_size, self.seed)
        self._train(source, nb_epochs, validation_data, scheduler, scheduler_step)

    def fit_generator(
        self,
        generator: DataGenerator,
        nb_epochs: int = 20,
        *,
        validation_data: tuple[Any, Any] | None = None,
        scheduler: Any = None,
        scheduler_step: Unit | None = None,
    ) -> None:
        """As `fit`, on an ART data generator. To resume, it reads and discards the epochs already done."""
        self._train(generated(generator, self.classifier), nb_epochs, validation_data, scheduler, scheduler_step)

    def _train(
        self, source: Source, nb_epochs: int, validation_data: tuple[Any, Any] | None, scheduler: Any, unit: Unit | None
    ) -> None:
        classifier, count, held_out = self.classifier, source.count, validation_data is not None
        inputs.check_count("nb_epochs", nb_epochs, 1)
        if scheduler is not None and getattr(scheduler, "optimizer", None) is not classifier.optimizer:
            raise ValueError("The scheduler drives another optimiser. Build it on `classifier.optimizer`.")
        validation = None if validation_data is None else Batch.of(validation_data[0], validation_data[1], classifier)
        stored = stored_settings(self.checkpoint)
        if self._is_default_mix and migrations.began_half_clean(stored):
            self.clean_share, self.focus = 0.5, 0.0
        schedule = Schedule.of(scheduler, unit or stored.get("scheduler_step"), nb_epochs, count)
        # A second call goes on where the first ended. With a checkpoint, `nb_epochs` counts from the start instead.
        epochs_before, batches_before = (0, 0) if self.checkpoint else self._trained
        seeding = partial(seeded, classifier.device, self.seed)
        with seeding(batches_before):
            first = next(opening := source.batches(epochs_before + 1))
            step = self._step(first.images)
        monitored = validation or first.take(slice(MONITORED_IMAGES))
        state = TrainingState(classifier.model, classifier.optimizer, scheduler, self.average_decay)
        with self._resumed(state, source, schedule, step.fitted.image_format, nb_epochs) as save:
            self.history = state.history
            schedule.rehearse(range(max(1, len(state.history)), nb_epochs + 1), count)

            def record(loss: float, seconds: float) -> None:
                with seeding((epoch := len(state.history)) * count), state.averaged():
                    accuracies = self._accuracies(monitored, source.batch_size)
                state.history.append(
                    {"epoch": epoch, "loss": loss, **accuracies, "held_out": held_out, "seconds": seconds}
                )
                if epoch:
                    schedule.after_epoch(epochs_before + epoch, loss, accuracies["robust_accuracy"])
                    self._trained = epochs_before + epoch, batches_before + epoch * count
                save()
                self._announce(monitored.classes)

            if not state.history:
                record(math.nan, 0.0)
            for epoch in range(1, nb_epochs + 1):
                batches = chain([first], opening) if epoch == 1 else source.batches(epochs_before + epoch)
                losses, started, skip = [], time.perf_counter(), epoch < len(state.history)
                if epoch > 1 and not skip:
                    # Whether bfloat16 steers well depends on the weights.
                    with seeding(0):
                        step = self._step(first.images)
                for index in trange(count, desc=f"Epoch {epoch}", leave=False, disable=skip or not self.verbose):
                    with seeding(number := batches_before + (epoch - 1) * count + index):
                        batch = next(batches)
                        if not skip:
                            share = min(1.0, (number + 1) / (self.ramp_epochs * count)) if self.ramp_epochs else 1.0
                            losses.append(self._update(step, batch, number, share))
                            state.update_average(number - batches_before)
                            schedule.after_batch(number + 1)
                if not skip:
                    record(torch.stack(losses).mean().item(), time.perf_counter() - started)
            state.adopt_average()

    def _resumed(
        self, state: TrainingState, source: Source, schedule: Schedule, image_format: ImageFormat, nb_epochs: int
    ) -> AbstractContextManager[Callable[[], None]]:
        if self.checkpoint is None:
            return nullcontext(lambda: None)
        names = ("attack_steps", "clean_share", "trades", "ramp_epochs", "average_decay", "seed", "precision")
        settings = {name: getattr(self, name) for name in names} | source.describe()
        settings |= {"focus": self.focus, "scheduler_step": schedule.unit}
        settings |= {"batch_size": source.batch_size, **outline(self.threats, state.optimizer, state.scheduler)}
        settings |= {"augment": self.augment is not None, "autocast": "bfloat16" if self.bfloat16 else None}
        parts = self.classifier, self.threats, state.scheduler, self.augment
        return resumed(self.checkpoint, state, settings, partial(identify_run, *parts, image_format, [self]), nb_epochs)

    def _step(self, images: np.ndarray) -> Step:
        classifier, device = self.classifier, self.classifier.device
        image_format = replace(inputs.format_of(images, classifier), levels=None)
        with borrowed(classifier):
            network, forced = Network(classifier, image_format, images[:2]), self.bfloat16 and self.precision == "auto"
            model = Model(network, len(images), "bfloat16" if forced else self.precision)
            fitted = FittedNetwork(classifier, image_format, images[:2], model.traits.channels_last)
            for threat in self.threats:
                check_stages(threat, image_format.image_shape, image_format.pixel_range(device), device)
            spaces = [Space.of(threat, image_format, device) for threat in self.threats]
        problems = tuple(Problem(space, Untargeted()) for space in spaces)
        losses = self.clean_share, self.trades, self.focus
        return Step(model, fitted, problems, self.attack_steps, *losses, self.bfloat16, frozen_layers(classifier.model))

    def _update(self, step: Step, batch: Batch, number: int, share: float) -> Tensor:
        device = self.classifier.device
        with borrowed(self.classifier, learning=True):
            x = step.fitted.image_format.load(batch.images, device)
            x = x if self.augment is None else self.augment(x)
            if not isinstance(x, Tensor) or len(x) != len(batch.labels):
                raise ValueError("`augment` must return a tensor with one image for each that it is given.")
            return step(x, torch.tensor(batch.labels, device=device), number, share)

    def _accuracies(self, monitored: Batch, batch_size: int) -> dict[str, float]:
        classifier, x, y = self.classifier, monitored.images, monitored.classes
        image_shape = inputs.format_of(x, classifier).image_shape
        batch_size = min(batch_size, default_batch_size(classifier.device, image_shape))
        options: dict[str, Any] = {"max_iter": VALIDATION_STEPS, "precision": self.precision, "batch_size": batch_size}
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            robust = correct = predict_labels(classifier, x, batch_size) == y
            for threat in self.threats:
                robust = robust & ~ComposedAttack(classifier, threat, verbose=False, **options).run(x, y).success
        return {"clean_accuracy": float(correct.mean()), "robust_accuracy": float(robust.mean())}

    def _announce(self, y: np.ndarray) -> None:
        """Print the last epoch's accuracies, which are on images of the classes `y`, and warn of a collapse."""
        epoch, clean, robust = (self.history[-1][name] for name in ("epoch", "clean_accuracy", "robust_accuracy"))
        if self.verbose:
            images = "held-out" if self.history[-1]["held_out"] else "training"
            tqdm.write(f"Epoch {epoch}: {clean:.1%} clean, {robust:.1%} robust on {len(y)} {images} images")
        best, constant = max(row["clean_accuracy"] for row in self.history), np.bincount(y).max() / len(y)
        # Half of the lead over a constant classifier is gone, or there is none.
        if epoch and constant < 1 and clean <= (max(best, constant) + constant) / 2:
            warnings.warn(
                f"Clean accuracy has collapsed to {clean:.1%} (at best {best:.1%}; a constant classifier gets "
                f"{constant:.1%}). Lower the budget, raise `clean_share`, or try `trades` and `ramp_epochs`.",
                CollapseWarning,
                stacklevel=5,
            )


def _number(name: str, value: float, most: float = math.inf) -> float:
    if not (0 <= value <= most and math.isfinite(value)):
        raise ValueError(f"`{name}` must be a finite number from 0 to {most}, got {value!r}.")
    return float(value)
