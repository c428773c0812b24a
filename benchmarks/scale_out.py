"""What a Dask cluster costs: `evaluate` on two one-thread workers beside one two-thread process."""

import argparse
import functools
import time
from typing import Any

import dask
import torch
from art.estimators.classification import PyTorchClassifier
from distributed import Client, LocalCluster
from pandas import DataFrame

from art_ext import DeltaAttack, DeltaStAdvAttack
from art_ext.data import load_cifar10
from art_ext.evaluation import evaluate
from art_ext.models import cifar10_classifier, describe_device

CORES = 2
SHARDS = 8
NETWORK = "delta"


def attacks(classifier: PyTorchClassifier) -> dict[str, Any]:
    return {"δ": DeltaAttack(classifier, max_iter=30), "δ+StAdv": DeltaStAdvAttack(classifier)}


def timed_run(images: int, client: Client | None) -> tuple[float, DataFrame]:
    x, y = load_cifar10(count=images)
    factory = functools.partial(cifar10_classifier, NETWORK)
    options: dict[str, Any] = {"metrics": "ssim", "shard_size": images // SHARDS, "verbose": False}
    started = time.perf_counter()
    records = evaluate(factory, x, y, attacks, client=client, **options).records
    return time.perf_counter() - started, records


def main() -> None:
    dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=512, help="CIFAR-10 test images (default: 512)")
    images = max(SHARDS, parser.parse_args().images)
    torch.set_num_threads(CORES)
    print(f"Device: {describe_device(cifar10_classifier(NETWORK).device)}; {images} images, network {NETWORK}")

    timed_run(SHARDS, None)
    single, expected = timed_run(images, None)

    started = time.perf_counter()
    local: dict[str, Any] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=CORES, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=local)
    with cluster, Client(cluster) as client:
        client.run(torch.set_num_threads, 1)
        timed_run(SHARDS, client)
        start_up = time.perf_counter() - started
        clustered, records = timed_run(images, client)

    differing = (records["prediction"] != expected["prediction"]).sum()
    print(f"One process, {CORES} threads: {single:.1f} s")
    print(f"{CORES} workers, 1 thread each: {clustered:.1f} s, after {start_up:.1f} s of start-up and warm-up")
    print(f"Overhead: {clustered / single - 1:+.1%}; {differing} of {len(records)} predictions differ")


if __name__ == "__main__":
    main()
