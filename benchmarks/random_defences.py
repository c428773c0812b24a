"""Random defences beside AutoAttack's version for them. Both sides are scored on 200 fresh draws."""

import argparse
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from art.estimators.classification import PyTorchClassifier
from torch import Tensor, nn

from art_ext import DeltaAttack
from benchmarks import peers
from benchmarks.measure import measure, show
from benchmarks.networks import CASES, Whole


def resized_and_padded(x: Tensor) -> Tensor:
    """Each image shrinks by up to an eighth, and lands anywhere on a black ground."""
    zoom = 1 + torch.rand(len(x), 1, 1, device=x.device) / 7
    shift = (zoom - 1) * (2 * torch.rand(len(x), 2, 1, device=x.device) - 1)
    grid = nn.functional.affine_grid(torch.cat([zoom * torch.eye(2, device=x.device), shift], 2), [*x.shape], False)
    return nn.functional.grid_sample(x, grid, align_corners=False)


DEFENCES: dict[str, Callable[[Tensor], Tensor]] = {
    "noise": lambda x: x + 0.1 * torch.randn_like(x),
    "resizing": resized_and_padded,
}


class Defence(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def forward(self, x: Tensor) -> Tensor:
        return DEFENCES[self.name](x)


def compare(network: str, defence: str, count: int) -> dict[str, Any]:
    from pyautoattack import AutoAttack

    case = CASES[network]
    model, (x, y) = nn.Sequential(Defence(defence), peers.network(case.classifier())), (v[:count] for v in case.load())
    classifier = PyTorchClassifier(Whole(model).eval(), nn.CrossEntropyLoss(), x.shape[1:], 10, clip_values=(0, 1))
    peer = AutoAttack(classifier.model, norm="Linf", eps=case.eps, version="rand", seed=0, device=classifier.device)
    theirs = peers.batched(classifier, lambda images, labels: peer.run_standard_evaluation(images, labels)[0])
    runs = [
        measure(classifier, attack, x, y)
        for attack in (DeltaAttack(classifier, case.eps, verbose=False).generate, theirs)
    ]
    accuracies = [np.mean([classifier.predict(run.x_adv).argmax(1) == y for _ in range(200)]) for run in runs]
    return {
        "Network": network,
        "Defence": defence,
        "Accuracy": " / ".join(f"{100 * accuracy:.1f}" for accuracy in accuracies),
        "Passes": " / ".join(f"{(run.usage.forward + run.usage.backward) / count:.0f}" for run in runs),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", default=["wong_mnist", "delta"])
    parser.add_argument("--images", type=int, default=64)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    show("Ours / AutoAttack", [compare(name, defence, args.images) for name in args.networks for defence in DEFENCES])


if __name__ == "__main__":
    main()
