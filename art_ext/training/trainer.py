"""An ART trainer for any threat."""

import hashlib
import math
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from art.data_generators import DataGenerator
from art.defences.trainer.trainer import Trainer
from art.estimators.classification import PyTorchClassifier
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from tqdm.auto import tqdm, trange

from art_ext import inputs
from art_ext.attacks import ComposedAttack, ConvergenceWarning
from art_ext.estimator import Model, Network, borrowed, check_estimator, predict_labels
from art_ext.goals import Untargeted
from art_ext.randomness import seeded
from art_ext.steppers.base import Problem
from art_ext.threats import Threat
from art_ext.threats.contract import check_stages, check_threat
from art_ext.threats.space import Space
from art_ext.training.state import TrainingState
from art_ext.training.step import Step, loss_on_logits

Batch = tuple[np.ndarray, np.ndarray]
VALIDATION_STEPS = 20
MONITORED_IMAGES = 256


class CollapseWarning(UserWarning):
    """Training has given up on clean images."""


class ComposedTrainer(Trainer):
    """Adversarial training that keeps each batch on the device from attack to weight update.

    :param classifier: A `PyTorchClassifier` with an optimiser.
    :param threat: A threat, or several, which then take equal shares of each batch.
    :param attack_steps: Steps of the inner attack, which starts at random and never stops early.
    :param clean_share: The share of each batch that is left clean: 0.5 as in the paper, or 0 with `trades`.
    :param trades: If above zero, train on the clean loss plus this times the KL divergence between the
        predictions on clean and on attacked images (Zhang et al. 2019).
    :param ramp_epochs: The budget grows from nothing to the whole over this many epochs.
    :param average_decay: If above zero, validate and end on a moving average of the weights, such as 0.995.
    :param augment: Changes a batch (N, C, H, W) on the device, before the attack.
    :param bfloat16: Run the model under autocast, which is faster where the hardware has that type.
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
        ramp_epochs: float = 0.0,
        average_decay: float = 0.0,
        augment: Callable[[Tensor], Tensor] | None = None,
        bfloat16: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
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
        if trades and clean_share:
            raise ValueError("`trades` already uses every image both clean and attacked. Leave `clean_share` out.")
        self.attack_steps, self.seed, self.verbose, self.augment = int(attack_steps), int(seed), verbose, augment
        self.clean_share = _number("clean_share", (0 if trades else 0.5) if clean_share is None else clean_share, 1)
        self.trades, self.ramp_epochs = _number("trades", trades), _number("ramp_epochs", ramp_epochs)
        self.average_decay, self.bfloat16 = _number("average_decay", average_decay, 1), bool(bfloat16)
        self.checkpoint = None if checkpoint is None else Path(checkpoint)
        self.history: list[dict[str, float]] = []

    def fit(
        self,
        x: Any,
        y: Any,
        nb_epochs: int = 20,
        batch_size: int = 128,
        *,
        validation_data: tuple[Any, Any] | None = None,
        scheduler: LRScheduler | None = None,
    ) -> None:
        """Train on images in the classifier's layout, with index or one-hot labels, shuffled each epoch.

        :param validation_data: Held-out (x, y) for each epoch's accuracies. Without it they are measured
            on some of the training images.
        :param scheduler: Of the classifier's optimiser; stepped after each epoch.
        """
        images, labels = self._checked(x, y)
        inputs.check_count("batch_size", batch_size, 1)
        # Even batches: a last batch of one image would break batch normalisation.
        count = min(math.ceil(len(images) / batch_size), max(1, len(images) // min(2, batch_size)))
        digest = hashlib.sha256(labels.tobytes())
        for image in images if self.checkpoint else ():
            digest.update(image.astype(np.float32).tobytes())

        def batches(epoch: int) -> Iterator[Batch]:
            for rows in np.array_split(np.random.default_rng([self.seed, epoch]).permutation(len(images)), count):
                yield images[rows], labels[rows]

        data = {"data": digest.hexdigest(), "batch_size": int(batch_size)}
        self._train(batches, count, nb_epochs, validation_data, scheduler, data)

    def fit_generator(
        self,
        generator: DataGenerator,
        nb_epochs: int = 20,
        *,
        validation_data: tuple[Any, Any] | None = None,
        scheduler: LRScheduler | None = None,
    ) -> None:
        """As `fit`, on an ART data generator. To resume, it reads and discards the epochs already done."""
        if generator.size is None:
            raise ValueError("The generator has no `size`, so an epoch has no length. Build it with one.")
        count = math.ceil(generator.size / generator.batch_size)

        def batches(epoch: int) -> Iterator[Batch]:
            for _ in range(count):
                yield self._checked(*generator.get_batch())

        data = {"data": int(generator.size), "batch_size": int(generator.batch_size)}
        self._train(batches, count, nb_epochs, validation_data, scheduler, data)

    def _checked(self, x: Any, y: Any) -> Batch:
        images = inputs.check_images(x, self.classifier)
        if len(images) == 0:
            raise ValueError("There are no images to train or validate on. Pass at least one.")
        return images, inputs.as_labels(y, len(images), self.classifier.nb_classes)

    def _train(
        self,
        source: Callable[[int], Iterator[Batch]],
        count: int,
        nb_epochs: int,
        validation_data: tuple[Any, Any] | None,
        scheduler: LRScheduler | None,
        data: dict[str, Any],
    ) -> None:
        inputs.check_count("nb_epochs", nb_epochs, 1)
        validation = None if validation_data is None else self._checked(*validation_data)
        state = self._state(scheduler, data, nb_epochs)
        self.history, step, monitored = state.history, None, validation
        seeding = partial(seeded, self.classifier.device, self.seed)
        for epoch in range(1, nb_epochs + 1):
            batches, losses, started = source(epoch), [], time.perf_counter()
            skip = epoch < len(state.history)
            for index in trange(count, desc=f"Epoch {epoch}", leave=False, disable=skip or not self.verbose):
                number = (epoch - 1) * count + index
                with seeding(number):
                    images, labels = next(batches)
                    if step is None:
                        with seeding(number):
                            monitored = validation or (images[:MONITORED_IMAGES], labels[:MONITORED_IMAGES])
                            step = self._step(images)
                            if not state.history:
                                self._report(state, monitored, validation is not None, math.nan, 0.0)
                        started = time.perf_counter()
                    if not skip:
                        share = min(1.0, (number + 1) / (self.ramp_epochs * count)) if self.ramp_epochs else 1.0
                        losses.append(self._update(step, images, labels, number, share))
                        state.update_average(number)
            if not skip:
                assert monitored is not None
                loss = torch.stack(losses).mean().item()
                if not math.isfinite(loss):
                    raise FloatingPointError(f"The loss is {loss} in epoch {epoch}. Lower the learning rate.")
                if isinstance(scheduler, ReduceLROnPlateau):
                    scheduler.step(loss)
                elif scheduler is not None:
                    scheduler.step()
                with seeding(epoch * count):
                    self._report(state, monitored, validation is not None, loss, time.perf_counter() - started)
        state.adopt_average()

    def _state(self, scheduler: LRScheduler | None, data: dict[str, Any], nb_epochs: int) -> TrainingState:
        optimizer = self.classifier.optimizer
        if scheduler is not None and scheduler.optimizer is not optimizer:
            raise ValueError("The scheduler drives another optimiser. Build it on `classifier.optimizer`.")
        names = ("attack_steps", "clean_share", "trades", "ramp_epochs", "average_decay", "seed")
        settings = {name: getattr(self, name) for name in names} | data
        settings["threat"] = [
            [[type(stage).__name__, *(np.asarray(b).tolist() for b in stage.bounds())] for stage in threat.stages]
            for threat in self.threats
        ]
        settings |= {"optimizer": type(optimizer).__name__, "scheduler": type(scheduler).__name__}
        settings |= {"learning_rate": float(optimizer.defaults["lr"]), "augment": self.augment is not None}
        settings["autocast"] = "bfloat16" if self.bfloat16 else None
        state = TrainingState(self.classifier.model, optimizer, scheduler, self.average_decay, settings)
        if self.checkpoint is not None and self.checkpoint.exists():
            state.load(self.checkpoint, nb_epochs)
        return state

    def _step(self, images: np.ndarray) -> Step:
        classifier, device = self.classifier, self.classifier.device
        image_format = replace(inputs.format_of(images, classifier), levels=None)
        with borrowed(classifier):
            attacked, fitted = (Network(classifier, image_format, images[:2], fitting) for fitting in (False, True))
            model = Model(attacked, len(images), "bfloat16" if self.bfloat16 else "float32")
            assert fitted.outputs  # Found now, in eval mode.
            for threat in self.threats:
                check_stages(threat, image_format.image_shape, image_format.pixel_range(device), device)
            spaces = [Space.of(threat, image_format, device) for threat in self.threats]
        problems = tuple(Problem(space, Untargeted(), classifier.nb_classes) for space in spaces)
        return Step(model, fitted, problems, self.attack_steps, self.clean_share, self.trades, self.bfloat16)

    def _update(self, step: Step, images: np.ndarray, labels: np.ndarray, number: int, share: float) -> Tensor:
        device = self.classifier.device
        with borrowed(self.classifier, learning=True):
            x = step.fitted.image_format.load(images, device)
            x = x if self.augment is None else self.augment(x)
            return step(x, torch.tensor(labels, device=device), number, share)

    def _report(self, state: TrainingState, monitored: Batch, held_out: bool, loss: float, seconds: float) -> None:
        """Measure, record and save the end of an epoch."""
        x, y = monitored
        with state.averaged(), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            robust = correct = predict_labels(self.classifier, x) == y
            for threat in self.threats:
                attack = ComposedAttack(self.classifier, threat, max_iter=VALIDATION_STEPS, verbose=False)
                robust = robust & ~attack.run(x, y).success
        epoch, clean = len(state.history), float(correct.mean())
        accuracies = {"clean_accuracy": clean, "robust_accuracy": float(robust.mean()), "held_out": held_out}
        state.history.append({"epoch": epoch, "loss": loss, **accuracies, "seconds": seconds})
        if self.checkpoint is not None:
            state.save(self.checkpoint)
        if self.verbose:
            images = "held-out" if held_out else "training"
            tqdm.write(f"Epoch {epoch}: {clean:.1%} clean, {robust.mean():.1%} robust on {len(x)} {images} images")
        best, constant = max(row["clean_accuracy"] for row in state.history), np.bincount(y).max() / len(y)
        # Half of the lead over a constant classifier is gone, or there is none.
        if epoch and constant < 1 and clean <= (max(best, constant) + constant) / 2:
            warnings.warn(
                f"Clean accuracy has collapsed to {clean:.1%} (at best {best:.1%}; a constant classifier gets "
                f"{constant:.1%}). Lower the budget, raise `clean_share`, or try `trades` and `ramp_epochs`.",
                CollapseWarning,
                stacklevel=4,
            )


def _number(name: str, value: float, most: float = math.inf) -> float:
    if not (0 <= value <= most and math.isfinite(value)):
        raise ValueError(f"`{name}` must be a finite number from 0 to {most}, got {value!r}.")
    return float(value)
