"""Seconds for every public call, on few and many small images and on a few large ones."""

import argparse
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from art.estimators.classification import PyTorchClassifier
from torch import nn

from art_ext import ComposedTrainer, Delta, DeltaAttack, Flow, MinimalAttack, PerceptualAttack, evaluate, metrics, plots
from art_ext.attacks import PAPER_ATTACKS
from art_ext.data import load_cifar10
from benchmarks.measure import show

SIZES = ((1, 32), (100, 32), (1000, 32), (4, 224), (4, 512))


def small_classifier(side: int) -> PyTorchClassifier:
    """So cheap that our own share of the time shows."""
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 16, 4, 2), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(3)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(288, 10))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    return PyTorchClassifier(model, nn.CrossEntropyLoss(), (3, side, side), 10, optimizer, clip_values=(0, 1))


def calls(count: int, side: int) -> Iterator[tuple[str, Callable[[], Any]]]:
    x = nn.functional.interpolate(torch.from_numpy(load_cifar10(count=count)[0]), side).numpy()
    classifier = small_classifier(side)
    y = classifier.predict(x).argmax(1)
    for name, attack in PAPER_ATTACKS.items():
        yield name, partial(attack(classifier, verbose=False).generate, x, y)
    yield "δ, ten fixed steps", partial(DeltaAttack(classifier, early_stop=False, verbose=False).generate, x, y)
    quiet = PerceptualAttack(classifier, Delta(8 / 255) >> Flow(0.775), max_iter=20, verbose=False)
    yield "least visible, 20 steps", partial(quiet.generate, x, y)
    yield (
        "least budget, 20 steps",
        partial(MinimalAttack(classifier, Delta(8 / 255), max_iter=20, verbose=False).run, x, y),
    )
    for metric in (metrics.ssim, metrics.lpips, metrics.flip, metrics.cvvdp, metrics.l2, metrics.psnr):
        yield metric.__name__, partial(metric, x, np.flip(x, 3))
    attacks = {"δ": DeltaAttack(classifier, verbose=False)}
    found: list[Any] = []
    yield "evaluate δ, SSIM", lambda: found.append(evaluate(classifier, x, y, attacks, metrics="ssim", verbose=False))
    yield "summary", lambda: found[0].summary()
    yield "summary by label", lambda: found[0].summary(by="label")
    yield "methods", lambda: found[0].methods()
    keeping = partial(evaluate, classifier, x, y, attacks, metrics="ssim", keep="all", verbose=False)
    yield "evaluate, keeping all", lambda: found.append(keeping())
    yield "rescore by SSIM", lambda: found[1].rescore("ssim")
    yield "images", lambda: found[1].images("δ")
    yield "gallery", lambda: plots.evaluation_gallery(found[0]).canvas.draw()
    yield "one epoch of training", partial(ComposedTrainer(classifier, Delta(8 / 255), verbose=False).fit, x, y, 1)


def seconds(call: Callable[[], Any]) -> str:
    started = time.perf_counter()
    call()
    return f"{time.perf_counter() - started:.2f}"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    warnings.simplefilter("ignore")
    for _, call in calls(3, 24):
        call()
    rows: dict[str, dict[str, str]] = {}
    for count, side in SIZES:
        for name, call in calls(count, side):
            rows.setdefault(name, {"Call": name})[f"{count} at {side} px"] = seconds(call)
    show("Seconds, with a network of three layers", list(rows.values()))
    imports = ("art.estimators.classification", "art_ext")
    times = {
        name: seconds(partial(subprocess.check_call, [sys.executable, "-c", f"import {name}"])) for name in imports
    }
    show("Seconds to import", [times])


if __name__ == "__main__":
    main()
