"""Our attacks beside their peers, on test images that took no part in tuning."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from art.estimators.classification import PyTorchClassifier

from art_ext import Delta, Flow, PerceptualAttack, metrics
from art_ext.attacks import PAPER_ATTACKS
from art_ext.data import load_cifar10
from art_ext.models import cifar10_classifier, describe_device
from benchmarks import peers
from benchmarks.measure import Run, measure, show

FIRST_IMAGE = 1000
# Threat, peer, how to build it, and whether it is slow enough to get fewer images.
PEERS: list[tuple[str, str, Callable[[PyTorchClassifier], peers.Attack], bool]] = [
    ("δ", "torchattacks APGD", peers.apgd, False),
    ("δ", "ART APGD", peers.art_apgd, True),
    ("StAdv", "recoloradv", partial(peers.recoloradv, name="stadv"), True),
    ("δ+StAdv", "recoloradv", partial(peers.recoloradv, name="stadv+delta"), True),
    ("affine", "grid", peers.pose_grid, True),
]
PARTS = {
    "δ+StAdv": ["δ", "StAdv"],
    "δ+affine": ["δ", "affine"],
    "δ+StAdv+affine": ["δ", "StAdv", "affine", "δ+StAdv", "δ+affine"],
}


class Bench:
    """One network, with each run made once."""

    def __init__(self, network: str, images: int, slow_images: int) -> None:
        self.network, self.classifier = network, cifar10_classifier(network)
        self.x, self.y = (values[FIRST_IMAGE:] for values in load_cifar10(count=FIRST_IMAGE + images))
        self.slow_images, self.runs = min(images, slow_images), dict[tuple[str, int], Run]()
        self.ours("δ+affine", min(images, 7))  # Warms up the device and its libraries.
        self.runs.clear()

    def run(self, name: str, attack: peers.Attack, count: int) -> Run:
        if (name, count) not in self.runs:
            self.runs[name, count] = measure(self.classifier, attack, self.x[:count], self.y[:count])
        return self.runs[name, count]

    def ours(self, threat: str, count: int) -> Run:
        return self.run(threat, PAPER_ATTACKS[threat](self.classifier, verbose=False).generate, count)

    def median(self, distance: Callable[..., np.ndarray], run: Run, other: Run) -> float:
        """Over the images that both runs break."""
        both = run.broken & other.broken
        return float(np.median(distance(self.x[: len(both)][both], run.x_adv[both])))

    def fixed_budget(self) -> Iterator[dict[str, Any]]:
        for threat, name, build, slow in PEERS:
            count = self.slow_images if slow else len(self.x)
            ours, peer = self.ours(threat, count), self.run(f"{threat} {name}", build(self.classifier), count)
            yield {"Network": self.network, "Threat": threat, "Peer": name, **self._compare(ours, peer)}

    def least_visible(self, with_lpips: bool) -> Iterator[dict[str, Any]]:
        count, both = self.slow_images, Delta(peers.EPS) >> Flow(peers.PIXELS)
        others = {
            "recoloradv": self.run("δ+StAdv recoloradv", peers.recoloradv(self.classifier, "stadv+delta"), count),
            "ComposedAttack": self.ours("δ+StAdv", count),
        }
        cases: list[Any] = [("δ+StAdv", both, "ssim"), ("δ+StAdv", both, "lpips"), ("Delta(1.0)", Delta(1.0), "ssim")]
        for label, threat, metric in (case for case in cases if with_lpips or case[2] != "lpips"):
            attack = PerceptualAttack(self.classifier, threat, metric, verbose=False)
            ours = self.run(f"{label} {metric}", attack.generate, count)
            if threat != both:
                steps = round(ours.usage.backward / (ours.broken | ours.survived).sum())
                others = {"ALMA": self.run("ALMA", peers.alma(self.classifier, steps), count)}
            for name, peer in others.items():
                row = {"Threat": label, "Minimised": metric, "Peer": name, **self._compare(ours, peer)}
                if with_lpips:
                    row |= self._distances("LPIPS (VGG)", metrics.lpips, ours, peer)
                yield row | {"Change in border": f"{self._border(ours):.0%} / {self._border(peer):.0%}"}
            if threat != both:
                brief = PerceptualAttack(self.classifier, threat, metric, max_iter=steps // 3, verbose=False)
                ours = self.run("brief", brief.generate, count)
                yield {
                    "Threat": f"{label}, a third of the steps",
                    "Minimised": metric,
                    "Peer": name,
                    **self._compare(ours, peer),
                }

    def combinations(self) -> Iterator[dict[str, Any]]:
        for threat, parts in PARTS.items():
            run = self.ours(threat, self.slow_images)
            missed = run.survived & np.any([self.ours(part, self.slow_images).broken for part in parts], axis=0)
            counts = {"Survivors": run.survived.sum(), "Of those, broken by a part": missed.sum()}
            yield {"Network": self.network, "Threat": threat, "Images": len(missed), **counts}

    def _compare(self, ours: Run, peer: Run) -> dict[str, Any]:
        count = len(ours.x_adv)
        passes = (f"{run.usage.forward / count:.0f}+{run.usage.backward / count:.0f}" for run in (ours, peer))
        return {
            "Images": count,
            "Survivors": f"{ours.survived.sum()} / {peer.survived.sum()}",
            "Seconds": f"{ours.seconds:.3g} / {peer.seconds:.3g}",
            "Faster": f"{peer.seconds / ours.seconds:.1f}x",
            "Passes": " / ".join(passes),
            **self._distances("1 - SSIM", lambda x, x_adv: 1 - metrics.ssim(x, x_adv.clip(0, 1)), ours, peer),
        }

    def _distances(self, name: str, distance: Callable[..., np.ndarray], ours: Run, peer: Run) -> dict[str, str]:
        mine, theirs = self.median(distance, ours, peer), self.median(distance, peer, ours)
        return {name: f"{mine:.2g} / {theirs:.2g} ({theirs / mine:.3g}x)"}

    def _border(self, run: Run) -> float:
        """The mean share of the squared change in the outer two pixels, which are 23% of the image."""
        energy = (run.x_adv - self.x[: len(run.x_adv)])[run.broken] ** 2
        return float(1 - np.mean(energy[..., 2:-2, 2:-2].sum((1, 2, 3)) / energy.sum((1, 2, 3))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", default=["delta", "stadv_delta"])
    parser.add_argument("--images", type=int, default=500)
    parser.add_argument("--slow-images", type=int, default=128, help="for the slow peers")
    parser.add_argument("--no-lpips", action="store_true", help="saves the download of VGG-16")
    args = parser.parse_args()
    for network in args.networks:
        bench = Bench(network, args.images, args.slow_images)
        print(f"\nDevice: {describe_device(bench.classifier.device)}, PyTorch {torch.__version__}", flush=True)
        show("Ours / peer; passes are forward+backward per image", list(bench.fixed_budget()))
        show("Combinations", list(bench.combinations()))
        if network == "stadv_delta":
            show("Least visible, ours / peer", list(bench.least_visible(not args.no_lpips)))


if __name__ == "__main__":
    main()
