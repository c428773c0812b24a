"""Colour beside ART's composite attack, and the cost of many stages and of many scales."""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from art_ext import Affine, Color, ComposedAttack, Delta, Flow, Threat, sweep
from art_ext.data import load_cifar10
from art_ext.models import cifar10_classifier
from benchmarks import peers
from benchmarks.attacks import FIRST_IMAGE
from benchmarks.measure import Run, measure, show

COMPOSITE = Color(180, 0.3, 0.2, 0.3) >> Affine(10) >> Delta(peers.EPS)
"""ART's default bounds, under which no image survives either attack. So the benchmark takes a share of them."""
SHARE = 0.25
THREE = Delta(peers.EPS / 4) >> Flow(peers.PIXELS / 4) >> Affine(peers.DEGREES / 4, peers.PIXELS / 4)
FOUR = Color(5, 0.03, 0.01, 0.03) >> THREE
FIVE = FOUR >> Flow(peers.PIXELS / 4, spacing=8)
SCALES = np.linspace(0.1, 1, 10)


class Bench:
    def __init__(self, network: str, first: int, count: int) -> None:
        self.network, self.classifier = network, cifar10_classifier(network)
        self.x, self.y = (values[first:] for values in load_cifar10(count=first + count))
        self.ours(FIVE, 3)

    def ours(self, threat: Threat, count: int | None = None) -> Run:
        attack = ComposedAttack(self.classifier, threat, verbose=False)
        return measure(self.classifier, attack.generate, self.x[:count], self.y[:count])

    def composite(self, count: int) -> dict[str, Any]:
        ours = self.ours(COMPOSITE * SHARE, count)
        peer = measure(self.classifier, peers.composite(self.classifier, SHARE), self.x[:count], self.y[:count])
        return {
            "Network": self.network,
            "Images": len(ours.x_adv),
            "Survivors": f"{ours.survived.sum()} / {peer.survived.sum()}",
            "Seconds": f"{ours.seconds:.1f} / {peer.seconds:.1f}",
            "Faster": f"{peer.seconds / ours.seconds:.0f}x",
        }

    def stages(self, count: int) -> Iterator[dict[str, Any]]:
        for threat in (THREE, FOUR, FIVE):
            run = self.ours(threat, count)
            outcome = {"Images": len(run.x_adv), "Survivors": run.survived.sum(), "Seconds": f"{run.seconds:.1f}"}
            yield {"Stages": len(threat.stages), **outcome}

    def scales(self, threat: Threat) -> dict[str, Any]:
        singles = [self.ours(threat * scale) for scale in SCALES]
        started = time.perf_counter()
        table = sweep(self.classifier, self.x, self.y, threat, SCALES, verbose=False)
        seconds, dearest = time.perf_counter() - started, max(run.seconds for run in singles)
        return {
            "Threat": repr(threat),
            "Images": len(self.x),
            "Survivors, summed": f"{table['survivors'].sum()} / {sum(run.survived.sum() for run in singles)}",
            "Seconds": f"{seconds:.1f} / {sum(run.seconds for run in singles):.1f}",
            "Times the dearest run": f"{seconds / dearest:.1f}",
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=FIRST_IMAGE, help="the first test image")
    parser.add_argument("--images", type=int, default=500)
    parser.add_argument("--slow-images", type=int, default=48, help="for ART's attack and for many stages")
    args = parser.parse_args()
    bench = Bench("stadv_delta", args.first, max(args.images, args.slow_images))
    show("Colour, rotation and δ, ours / ART's composite attack", [bench.composite(args.slow_images)])
    show("Small budgets on stadv_delta, so that many images survive", list(bench.stages(args.slow_images)))
    show("Ten scales on stadv_delta, sweep / ten runs", [bench.scales(Delta(peers.EPS))])


if __name__ == "__main__":
    main()
