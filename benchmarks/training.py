"""The time of a training step, beside ART's Madry trainer with as many attack steps, on attacked images only."""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from art.defences.trainer import AdversarialTrainerMadryPGD
from art.estimators.classification import PyTorchClassifier

from art_ext import ComposedAttack, ComposedTrainer, Delta, Flow, Threat
from art_ext.data import load_cifar10
from art_ext.estimator.steering import has_bfloat16
from art_ext.models import cifar10_classifier
from benchmarks.measure import measure, show

EPS, PIXELS = 8 / 255, 0.775
Fit = Callable[[PyTorchClassifier, np.ndarray, np.ndarray, int, int], None]


def madry(classifier: PyTorchClassifier, x: np.ndarray, y: np.ndarray, batch_size: int, steps: int) -> None:
    AdversarialTrainerMadryPGD(classifier, 1, batch_size, EPS, EPS / 4, steps).fit(x, np.eye(10, dtype=np.float32)[y])


def ours(threat: Threat, **options: Any) -> Fit:
    def fit(classifier: PyTorchClassifier, x: np.ndarray, y: np.ndarray, batch_size: int, steps: int) -> None:
        trainer = ComposedTrainer(classifier, threat, attack_steps=steps, clean_share=0, verbose=False, **options)
        trainer.fit(x, y, 1, batch_size, validation_data=(x[:1], y[:1]))

    return fit


def trainable(name: str, rate: float, device_type: str = "gpu") -> PyTorchClassifier:
    """A published network, with SGD at a momentum of 0.9."""
    network = cifar10_classifier(name)
    optimizer = torch.optim.SGD(network.model.parameters(), rate, 0.9)
    options = {"clip_values": network.clip_values, "preprocessing": network.preprocessing, "device_type": device_type}
    return PyTorchClassifier(network.model, network.loss, network.input_shape, 10, optimizer, **options)


def step_seconds(fit: Fit, batches: int, batch_size: int, steps: int) -> float:
    """The median processor time from one weight update to the next, which leaves out setting up and validation."""
    classifier, updates = trainable("delta", 1e-3, "cpu"), []
    classifier.optimizer.register_step_post_hook(lambda *_: updates.append(time.process_time()))
    fit(classifier, *load_cifar10("train", (batches + 1) * batch_size), batch_size, steps)
    return float(np.median([later - earlier for earlier, later in pairwise(updates)]))


def short_run() -> None:
    """What the trainer's defaults gain in two epochs on 10,000 images, against half of δ+StAdv."""
    classifier, threat, rows = trainable("stadv_delta", 3e-3), (Delta(EPS) >> Flow(PIXELS)) * 0.5, []
    x, y = (values[5000:] for values in load_cifar10(count=6000))
    for epochs in (0, 2):
        if epochs:
            ComposedTrainer(classifier, threat).fit(*load_cifar10("train", 10000), epochs)
        run = measure(classifier, ComposedAttack(classifier, threat).generate, x, y)
        clean = run.survived | run.broken
        rows.append({"Epochs": epochs, "Clean": f"{clean.mean():.1%}", "Robust": f"{run.survived.mean():.1%}"})
    show("The trainer's defaults, on test images 5000 to 5999", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=3, help="timed steps, after one that is not")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--attack-steps", type=int, default=5)
    parser.add_argument("--short-run", action="store_true", help="measure what the defaults gain instead")
    args = parser.parse_args()
    if args.short_run:
        short_run()
        return
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    trainers = {
        "ART's Madry trainer, δ": madry,
        "δ": ours(Delta(EPS)),
        "δ+StAdv": ours(Delta(EPS) >> Flow(PIXELS)),
        'δ, precision="float32"': ours(Delta(EPS), precision="float32"),
        "δ, bfloat16=True": ours(Delta(EPS), bfloat16=True),
    }
    timed = partial(step_seconds, batches=args.batches, batch_size=args.batch_size, steps=args.attack_steps)
    seconds = {name: timed(fit) for name, fit in trainers.items()}
    art, delta, *_ = seconds.values()
    rows = [
        {"Trainer": name, "Seconds": f"{t:.2f}", "Speed-up": f"{art / t:.2f}x", "Of δ's time": f"{t / delta:.0%}"}
        for name, t in seconds.items()
    ]
    hardware = "with" if has_bfloat16(torch.device("cpu")) else "without"
    show(f"A training step of ResNet-32, in processor time on one thread of a CPU {hardware} bfloat16", rows)


if __name__ == "__main__":
    main()
