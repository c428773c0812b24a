"""Attacks with a budget of distortion, and with two metrics at once."""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np

from art_ext import Delta, Flow, PerceptualAttack, metrics
from art_ext.data import load_cifar10
from art_ext.models import cifar10_classifier
from benchmarks import peers
from benchmarks.attacks import FIRST_IMAGE
from benchmarks.measure import Run, measure, show

THREAT = Delta(peers.EPS) >> Flow(peers.PIXELS)
SSIM_BUDGETS, LPIPS_BUDGET, BRIEF = (0.003, 0.01, 0.03), 0.003, 40


class Bench:
    def __init__(self, first: int, count: int) -> None:
        self.classifier = cifar10_classifier("stadv_delta")
        self.x, self.y = (values[first:] for values in load_cifar10(count=first + count))
        PerceptualAttack(self.classifier, THREAT, max_iter=9).generate(self.x[:3], self.y[:3])

    def run(self, attack: peers.Attack) -> Run:
        return measure(self.classifier, attack, self.x, self.y)

    def ours(self, threat: Any, metric: Any, **options: Any) -> Run:
        return self.run(PerceptualAttack(self.classifier, threat, metric, verbose=False, **options).generate)

    def distortion(self, metric: str, run: Run) -> np.ndarray:
        x_adv = run.x_adv.clip(0, 1)
        return 1 - metrics.ssim(self.x, x_adv) if metric == "ssim" else metrics.lpips(self.x, x_adv)

    def beside(self, metric: str, budget: float, ours: Run, name: str, other: Run) -> dict[str, Any]:
        # The slack favours a peer whose projection lands just outside.
        within = [
            (run.broken & (self.distortion(metric, run) <= budget * slack)).sum()
            for run, slack in ((ours, 1), (other, 1 if "least" in name else 1.02))
        ]
        return {
            "Budget": f"{metric} {budget}",
            "Beside": name,
            "Images": len(self.x),
            "Broken within it": "{} / {}".format(*within),
            "Seconds": f"{ours.seconds:.1f} / {other.seconds:.1f}",
            "Faster": f"{other.seconds / ours.seconds:.1f}x",
        }

    def ssim_budgets(self) -> Iterator[dict[str, Any]]:
        least = self.ours(THREAT, "ssim")
        for budget in SSIM_BUDGETS:
            yield self.beside("ssim", budget, self.ours(THREAT, "ssim", budget=budget), "least visible", least)

    def lpips_budget(self) -> Iterator[dict[str, Any]]:
        ours = self.ours(Delta(1.0), "lpips", budget=LPIPS_BUDGET)
        brief = self.ours(Delta(1.0), "lpips", budget=LPIPS_BUDGET, max_iter=BRIEF)
        for name in ("LPA", "PPGD"):
            peer = self.run(peers.perceptual_advex(self.classifier, name, LPIPS_BUDGET))
            yield self.beside("lpips", LPIPS_BUDGET, ours, name, peer)
            yield self.beside("lpips", LPIPS_BUDGET, brief, f"{name}, ours with max_iter={BRIEF}", peer)

    def both_metrics(self) -> Iterator[dict[str, Any]]:
        runs = {" and ".join(names): self.ours(THREAT, names) for names in (["ssim"], ["lpips"], ["ssim", "lpips"])}
        broken = np.all([run.broken for run in runs.values()], axis=0)
        for name, run in runs.items():
            row = {"Minimised": name, "Images": len(self.x)}
            for metric in ("ssim", "lpips"):
                found, best = (self.distortion(metric, each)[broken] for each in (run, runs[metric]))
                row[metric] = f"{np.median(found):.2g} ({np.median(found / best):.2f}x)"
            yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=FIRST_IMAGE, help="the first test image")
    parser.add_argument("--images", type=int, default=128)
    parser.add_argument("--lpips-images", type=int, default=32, help="0 saves the download of VGG-16")
    args = parser.parse_args()
    if args.images:
        show("δ+StAdv on stadv_delta, ours / the other", list(Bench(args.first, args.images).ssim_budgets()))
    if args.lpips_images:
        bench = Bench(args.first, args.lpips_images)
        show("Any addition, ours / the other", list(bench.lpips_budget()))
        show("Medians under δ+StAdv, and their ratio to that metric's own optimum", list(bench.both_metrics()))


if __name__ == "__main__":
    main()
