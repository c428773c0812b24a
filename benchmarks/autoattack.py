"""Our default attack beside the standard AutoAttack, whose slow runs are made once and stored."""

import argparse
import json
import platform
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from art_ext import ComposedAttack, Delta
from benchmarks import peers
from benchmarks.measure import Run, measure, show
from benchmarks.networks import CASES, Case

FOLDER = Path(__file__).with_name("outcomes")
BATCH_SIZE = 64


@dataclass(frozen=True)
class Stored:
    """Whether each image survived, and what the whole run cost on one thread."""

    survived: np.ndarray
    passes: int
    seconds: float


def stored(name: str) -> Stored:
    record = json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))
    survived = np.array([outcome == "s" for outcome in record["outcomes"]])
    return Stored(survived, record["forward"] + record["backward"], record["cpu_seconds"])


def on_one_thread(case: Case, classifier: Any, attack: peers.Attack) -> tuple[Run, float]:
    """The run and its processor time, which other programs disturb less than they do the clock."""
    torch.set_num_threads(1)
    x, y = case.load()
    started = time.process_time()
    return measure(classifier, attack, x, y), time.process_time() - started


def store(name: str) -> None:
    from pyautoattack import AutoAttack

    case = CASES[name]
    classifier, norm = case.classifier(), "L2" if case.norm == 2 else "Linf"
    suite = AutoAttack(peers.network(classifier), eps=case.eps, norm=norm, seed=0, device=classifier.device)

    def attack(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return suite.run_standard_evaluation(torch.tensor(x), torch.tensor(y), batch_size=BATCH_SIZE)[0].cpu().numpy()

    run, seconds = on_one_thread(case, classifier, attack)
    write(name, run.survived, run.broken, run.usage.forward, run.usage.backward, seconds)


def write(name: str, survived: np.ndarray, broken: np.ndarray, forward: int, backward: int, seconds: float) -> None:
    case = CASES[name]
    record = {
        "method": f"pyautoattack {version('pyautoattack')}, standard, seed 0, batches of {BATCH_SIZE}, one thread",
        "machine": f"{platform.machine()} CPU, PyTorch {version('torch')}",
        "images": [case.images.start, case.images.stop],
        "norm": str(case.norm),
        "eps": case.eps,
        "forward": forward,
        "backward": backward,
        "cpu_seconds": round(seconds, 1),
        "key": "s: survived, b: broken, m: misclassified to begin with",
        "outcomes": "".join(np.where(survived, "s", np.where(broken, "b", "m"))),
    }
    (FOLDER / f"{name}.json").write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")


def compare(name: str) -> dict[str, Any]:
    case, theirs = CASES[name], stored(name)
    classifier = case.classifier()
    attack = ComposedAttack(classifier, Delta(case.eps, case.norm), verbose=False)
    ours, seconds = on_one_thread(case, classifier, attack.generate)
    passes, count = ours.usage.forward + ours.usage.backward, len(case.images)
    return {
        "Network": name,
        "Budget": f"L{'2' if case.norm == 2 else '∞'} {case.eps:.3g}",
        "Images": count,
        "Survivors": f"{ours.survived.sum()} / {theirs.survived.sum()}",
        "Broken by one": f"{(theirs.survived & ~ours.survived).sum()} / {(ours.survived & ~theirs.survived).sum()}",
        "Passes per image": f"{passes / count:,.0f} / {theirs.passes / count:,.0f} ({theirs.passes / passes:.0f}x)",
        "Seconds": f"{seconds:.1f} / {theirs.seconds:,.0f} ({theirs.seconds / seconds:.0f}x)",
    }


def whole_test_set(name: str) -> dict[str, Any]:
    case = CASES[name]
    classifier, (x, y) = case.classifier(), case.test_set()
    run = measure(classifier, ComposedAttack(classifier, Delta(case.eps, case.norm)).generate, x, y)
    return {"Network": name, "Images": len(x), "Robust": f"{run.survived.mean():.2%}", "Seconds": f"{run.seconds:.0f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), help=f"some of {', '.join(CASES)}")
    parser.add_argument("--store", action="store_true", help="run AutoAttack again, for up to half an hour a network")
    parser.add_argument("--whole", action="store_true", help="attack all 10,000 test images instead")
    args = parser.parse_args()
    if args.whole:
        show("The whole test set", [whole_test_set(name) for name in args.names])
        return
    for name in args.names if args.store else ():
        store(name)
    show("Ours / AutoAttack, on one thread; a gradient counts as two passes", [compare(name) for name in args.names])


if __name__ == "__main__":
    main()
