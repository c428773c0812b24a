"""What `evaluate` and `rescore` add to their work, how fast a large study opens, and how its memory grows."""

import argparse
import multiprocessing
import resource
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from art_ext import DeltaAttack, DeltaStAdvAttack, Evaluation, evaluate
from art_ext.data import image_folder, load_cifar10
from art_ext.estimator import predict_labels
from art_ext.evaluation import write_records
from art_ext.metrics.table import DEFAULT_METRICS, METRICS, metric_columns
from art_ext.models import cifar10_classifier, describe_device, torch_classifier

REPEATS = 3
MODELS, ATTACKS = 2, 5
SIDE = 224


def timed(work: Callable[[], Any]) -> np.ndarray:
    """Seconds on the clock and on the CPU."""
    started = np.array([time.perf_counter(), time.process_time()])
    work()
    return np.array([time.perf_counter(), time.process_time()]) - started


def overhead(network: str, images: int, metrics: tuple[str, ...]) -> None:
    """Against the same attacks and metrics on the images that the network gets right, chosen beforehand."""
    classifier, (x, y) = cifar10_classifier(network), load_cifar10(count=images)
    attacks = {"δ": DeltaAttack(classifier, verbose=False), "δ+StAdv": DeltaStAdvAttack(classifier, verbose=False)}
    right = predict_labels(classifier, x) == y

    def alone() -> None:
        for attack in attacks.values():
            x_adv = attack.generate(x[right], y[right])
            for column in metric_columns(metrics):
                METRICS[column].function(x[right], x_adv, estimator=classifier)

    def whole(count: int = images) -> None:
        with tempfile.TemporaryDirectory() as folder:
            evaluate(classifier, x[:count], y[:count], attacks, metrics=metrics, folder=folder, verbose=False)

    whole(2)
    bare, full = np.min([(timed(alone), timed(whole)) for _ in range(REPEATS)], axis=0)
    wall, cpu = full / bare - 1
    print(f"{network}, {images} images, {' '.join(metrics)}: {bare[0]:.1f} s alone; {wall:+.1%} wall, {cpu:+.1%} CPU")


def rescoring(images: int, side: int, metric: str) -> None:
    """Against the metric alone, on images that are in memory."""
    x = np.random.default_rng(0).random((images, 3, side, side), np.float32)
    classifier = linear((3, side, side), 0)
    with tempfile.TemporaryDirectory() as folder:
        y = predict_labels(classifier, x)
        evaluate(classifier, x, y, {"noise": noise}, metrics="l2", keep="all", folder=folder, verbose=False)
        x_adv, function = Evaluation.load(folder).images("noise"), METRICS[metric_columns(metric)[0]].function
        pairs = [
            (timed(lambda: function(x, x_adv)), timed(lambda: Evaluation.load(folder).rescore(metric)))
            for _ in range(REPEATS)
        ]
    bare, full = np.min(pairs, axis=0)
    print(f"Rescore {images:,} images at {side} px by {metric}: {bare[0]:.2f} s alone; {full[0] / bare[0] - 1:+.0%}")


def linear(shape: tuple[int, int, int], seed: int) -> Any:
    torch.manual_seed(seed)
    return torch_classifier(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(int(np.prod(shape)), 2)), shape)


def noise(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (x + torch.randn(x.shape).numpy() / 4).clip(0, 1)


def opening(records: int, shard_size: int) -> None:
    """Of a study with five metrics. They are the cheapest, as their values do not matter here."""
    shape = (1, 4, 4)
    x = np.random.default_rng(0).random((records // (MODELS * ATTACKS), *shape), np.float32)
    models = {f"model {seed}": linear(shape, seed) for seed in range(MODELS)}
    own = {f"L{p}": lambda a, b, p=p: np.linalg.norm((a - b).reshape(len(a), -1), p, axis=1) for p in (1, 3)}
    with tempfile.TemporaryDirectory() as folder:
        evaluation = evaluate(
            models,
            x,
            predict_labels(models["model 0"], x, shard_size),
            {f"attack {number}": noise for number in range(ATTACKS)},
            metrics={name: name for name in ("l2", "linf", "psnr")} | own,
            batch_size=shard_size,
            shard_size=shard_size,
            folder=folder,
            verbose=False,
        )
        write_records(evaluation.records, table := Path(folder, "records.csv"))
        for name, path in ((f"shards of {shard_size}", folder), ("CSV", table)):
            wall, cpu = timed(lambda path=path: repr(Evaluation.load(path).summary()))  # type: ignore[misc]
            print(f"Load and summarise {len(evaluation.records):,} records, {name}: {wall:.1f} s wall, {cpu:.1f} s CPU")


def peak_megabytes(files: int) -> float:
    """Run it in a process of its own."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for number in range(files):
            (own := Path(folder, "photos", str(number % 2))).mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (SIDE, SIDE), (number % 256, number // 256, 99)).save(own / f"{number}.jpg")
        photos, classifier = image_folder(Path(folder, "photos"), SIDE), linear((3, SIDE, SIDE), 0)
        evaluate(classifier, photos, None, {"noise": noise}, metrics="l2", folder=Path(folder, "study"), verbose=False)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["overhead", "rescoring", "opening", "memory"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    chosen = parser.parse_args().only
    warnings.simplefilter("ignore")
    print(f"Device: {describe_device('cuda:0' if torch.cuda.is_available() else 'cpu')}")
    # First, because a child process inherits its parent's peak.
    for files in (500, 5000) if "memory" in chosen else ():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(
                f"Peak memory with {files:,} files at {SIDE} px: {pool.submit(peak_megabytes, files).result():.0f} MB"
            )
    if "overhead" in chosen:
        overhead("delta", 64, ("ssim",))
        overhead("normal", 512, DEFAULT_METRICS)
        overhead("normal", 512, ("ssim",))
    if "rescoring" in chosen:
        for case in ((5000, 32, "ssim"), (100, 224, "ssim"), (200, 32, "lpips")):
            rescoring(*case)
    if "opening" in chosen:
        for shard_size in (512, 111):
            opening(10**6, shard_size)


if __name__ == "__main__":
    main()
