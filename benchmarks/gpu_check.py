"""The GPU tests, δ beside the fastest APGDs and a profile, as one JSON file. It needs the data but no network."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.profiler import profile

from art_ext import DeltaAttack, __version__
from art_ext.data import load_cifar10
from art_ext.models import cifar10_classifier, describe_device
from art_ext.storage import as_path
from benchmarks import peers
from benchmarks.attacks import FIRST_IMAGE
from benchmarks.measure import timed

ROOT = Path(__file__).resolve().parents[1]
TEST_SECONDS = 480


def tests(on_gpu: bool) -> dict[str, Any]:
    # LPIPS would need a download.
    chosen = ["-m", "gpu", "-k", "not lpips"] if on_gpu else ["-m", "not gpu", "tests/estimator/test_precision.py"]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--disable-warnings", *chosen]
    files = [str(path) for path in (ROOT / "tests").rglob("test_*.py") if _has_gpu_tests(path)] if on_gpu else []
    done = subprocess.run(
        [*command, *files], cwd=ROOT, capture_output=True, text=True, timeout=TEST_SECONDS, check=False
    )
    return {"passed": done.returncode == 0, "output": done.stdout.splitlines()[-60:]}


def _has_gpu_tests(path: Path) -> bool:
    """Other test files import libraries that such a machine may lack."""
    return any(word in path.read_text(encoding="utf-8") for word in ("mark.gpu", "DEVICES"))


def benchmark(counts: list[int]) -> list[dict[str, Any]]:
    """The first count also has adv-lib, the slower peer, and ours without CUDA graphs."""
    classifier = cifar10_classifier("delta")
    x, y = (values[FIRST_IMAGE:] for values in load_cifar10(count=FIRST_IMAGE + max(counts)))
    ours = DeltaAttack(classifier, verbose=False).generate

    def hooked(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        with classifier.model.register_forward_pre_hook(lambda *_: None):
            return ours(x, y)

    main = {"ours": ours, "torchattacks APGD": peers.apgd(classifier)}
    others = {"ours without graphs": hooked, "adv-lib APGD": peers.adv_lib_apgd(classifier)}
    for attack in main.values():
        attack(x[: counts[0]], y[: counts[0]])  # Warms up the device and its libraries.
    correct, rows = classifier.predict(x).argmax(1) == y, []
    for count in counts:
        for name, attack in (main | others if count == counts[0] else main).items():
            x_adv, seconds = timed(attack, x[:count], y[:count])
            survivors = int((correct[:count] & (classifier.predict(x_adv).argmax(1) == y[:count])).sum())
            rows.append({"attack": name, "images": count, "seconds": seconds, "survivors": survivors})
    return rows


def profiled(count: int, on_gpu: bool) -> list[dict[str, Any]]:
    classifier, (x, y) = cifar10_classifier("delta"), load_cifar10(count=count)
    with profile() as recording:
        DeltaAttack(classifier, verbose=False).generate(x, y)
    rows = [
        {
            "name": e.key,
            "calls": e.count,
            "host ms": e.self_cpu_time_total / 1e3,
            "device ms": e.self_device_time_total / 1e3,
        }
        for e in recording.key_averages()
    ]
    clocks = ("host ms", "device ms") if on_gpu else ("host ms",)
    return [row for clock in clocks for row in sorted(rows, key=lambda row: -row[clock])[:15]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run a small version on the CPU")
    parser.add_argument("--out", type=as_path, default=Path(os.environ.get("OUT", ROOT / "out"), "gpu-check.json"))
    args = parser.parse_args()
    on_gpu = torch.cuda.is_available()
    if not on_gpu and not args.rehearse:
        parser.exit(1, "PyTorch sees no CUDA device. To try this check on the CPU, pass ARGS=--rehearse.\n")
    count = 1000 if on_gpu else 16
    report: dict[str, Any] = {"device": describe_device("cuda:0" if on_gpu else "cpu")}
    report |= {"art_ext": __version__, "torch": torch.__version__, "seconds": {}}
    parts: dict[str, Callable[[], Any]] = {
        "benchmark": lambda: benchmark([count, 9 * count] if on_gpu else [count]),
        "profile": lambda: profiled(count, on_gpu),
        "tests": lambda: tests(on_gpu),
    }
    args.out.parent.mkdir(parents=True, exist_ok=True)
    for name, part in parts.items():
        started = time.perf_counter()
        try:
            report[name] = part()
        except Exception as error:  # Time on such a machine is scarce, so one failure must not cost the other parts.
            report.setdefault("errors", {})[name] = repr(error)
        report["seconds"][name] = round(time.perf_counter() - started)
        args.out.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
    print(f"Wrote {args.out}", *report.get("errors", {}).items(), sep="\n")
    return int("errors" in report or not report["tests"]["passed"])


if __name__ == "__main__":
    sys.exit(main())
