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

import torch
from torch.profiler import profile

from art_ext import DeltaAttack, __version__
from art_ext.data import load_cifar10
from art_ext.models import cifar10_classifier, describe_device
from benchmarks import peers
from benchmarks.attacks import FIRST_IMAGE
from benchmarks.measure import measure

ROOT = Path(__file__).resolve().parents[1]
TEST_SECONDS = 300


def tests(on_gpu: bool) -> dict[str, Any]:
    chosen = ["-m", "gpu"] if on_gpu else ["-m", "not gpu", "tests/test_precision.py"]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--disable-warnings", *chosen]
    files = [str(path) for path in (ROOT / "tests").glob("test_*.py") if _has_gpu_tests(path)] if on_gpu else []
    done = subprocess.run(
        [*command, *files], cwd=ROOT, capture_output=True, text=True, timeout=TEST_SECONDS, check=False
    )
    return {"passed": done.returncode == 0, "output": done.stdout.splitlines()[-60:]}


def _has_gpu_tests(path: Path) -> bool:
    """Other test files import libraries that such a machine may lack."""
    return any(word in path.read_text(encoding="utf-8") for word in ("mark.gpu", "DEVICES"))


def benchmark(count: int) -> dict[str, Any]:
    classifier = cifar10_classifier("delta")
    x, y = (values[FIRST_IMAGE:] for values in load_cifar10(count=FIRST_IMAGE + count))
    attacks = {
        "ours": DeltaAttack(classifier, verbose=False).generate,
        "ours in float32": DeltaAttack(classifier, precision="float32", verbose=False).generate,
        "torchattacks APGD": peers.apgd(classifier),
        "adv-lib APGD": peers.adv_lib_apgd(classifier),
    }
    rows = {}
    for name, attack in attacks.items():
        attack(x[:3], y[:3])
        run = measure(classifier, attack, x, y)
        rows[name] = {"seconds": run.seconds, "survivors": int(run.survived.sum()), "calls": run.usage.sizes.total()}
    fastest_peer = min(row["seconds"] for name, row in rows.items() if "APGD" in name)
    return {"images": count, **rows, "times faster than the faster peer": fastest_peer / rows["ours"]["seconds"]}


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
    parser.add_argument("--out", type=Path, default=Path(os.environ.get("OUT", ROOT / "out"), "gpu-check.json"))
    args = parser.parse_args()
    on_gpu = torch.cuda.is_available()
    if not on_gpu and not args.rehearse:
        parser.exit(1, "PyTorch sees no CUDA device. To try this check on the CPU, pass ARGS=--rehearse.\n")
    count = 1000 if on_gpu else 16
    report: dict[str, Any] = {"device": describe_device("cuda:0" if on_gpu else "cpu")}
    report |= {"art_ext": __version__, "torch": torch.__version__, "seconds": {}}
    parts: dict[str, Callable[[], Any]] = {
        "benchmark": lambda: benchmark(count),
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
