"""Where the time goes, and how time and working memory grow with the number of images."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import torch

from art_ext import DeltaAttack, DeltaStAdvAttack
from art_ext.attacks import PAPER_ATTACKS
from art_ext.data import load_cifar10, sample_images
from art_ext.estimator import default_batch_size
from art_ext.models import cifar10_classifier, describe_device, imagenet_classifier
from benchmarks.attacks import FIRST_IMAGE
from benchmarks.measure import measure, show

BATCHES = 8


def one_batch(side: int) -> tuple[Any, np.ndarray, np.ndarray]:
    if side == 32:
        classifier = cifar10_classifier("stadv_delta")
        x, y = (values[FIRST_IMAGE:] for values in load_cifar10())
    else:
        # The weights of ResNet-18 do not change what a fixed number of steps costs.
        classifier, (x, y) = imagenet_classifier(pretrained=False), sample_images("imagenet")
    pooled = BATCHES if side == 32 and classifier.device.type == "cpu" else 1
    rows = np.arange(pooled * default_batch_size(classifier.device, x.shape[1:])) % len(x)
    return classifier, x[rows], y[rows]


def outside_the_model() -> Iterator[dict[str, Any]]:
    classifier, x, y = one_batch(32)
    x, y = x[: len(x) // 2], y[: len(y) // 2]
    for name, attack in PAPER_ATTACKS.items():
        generate = attack(classifier, precision="float32", verbose=False).generate
        generate(x[:8], y[:8])
        run = measure(classifier, generate, x, y, wait=True)
        share = 1 - run.usage.seconds / run.seconds
        yield {"Threat": name, "Images": len(x), "Seconds": f"{run.seconds:.2f}", "Outside the model": f"{share:.0%}"}


def model_calls() -> Iterator[dict[str, Any]]:
    """With room for a GPU's batch, where a small call costs about as much as a large one."""
    x, y = (values[FIRST_IMAGE:] for values in load_cifar10(count=FIRST_IMAGE + 512))
    for network in ("delta", "stadv_delta"):
        classifier = cifar10_classifier(network)
        sizes = measure(classifier, DeltaAttack(classifier, batch_size=1024, verbose=False).generate, x, y).usage.sizes
        yield {"Network": network, "Calls": sizes.total(), "Batch sizes": len(sizes)}


def growth(side: int) -> list[dict[str, Any]]:
    """The same batch once and ten times over. Runs in a process of its own, since a memory peak cannot be reset."""
    classifier, x, y = one_batch(side)
    options: dict[str, Any] = {} if side == 32 else {"early_stop": False, "max_iter": 3}
    attack = DeltaStAdvAttack(classifier, verbose=False, **options)
    attack.generate(x, y)
    rows = []
    for copies in (1, 10):
        images, labels = np.concatenate([x] * copies), np.tile(y, copies)
        started = time.perf_counter()
        attack.generate(images, labels)
        seconds = time.perf_counter() - started
        if classifier.device.type == "cuda":
            peak = torch.cuda.max_memory_allocated()
        else:
            unit = 1 if sys.platform == "darwin" else 1024
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit - 2 * images.nbytes
        rows.append({"Side": side, "Images": len(images), "Seconds": f"{seconds:.2f}", "Peak MB": peak // 10**6})
    return rows


def main() -> None:
    print(f"Device: {describe_device(cifar10_classifier('stadv_delta').device)}")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        show(
            "δ+StAdv; memory without the input and output arrays",
            [row for rows in pool.map(growth, (32, 224)) for row in rows],
        )
    show("Time on stadv_delta, in float32", list(outside_the_model()))
    show("δ on 512 images with batch_size=1024", list(model_calls()))


if __name__ == "__main__":
    main()
