"""Random defences beside AutoAttack's version for them. Both sides are scored on 200 fresh draws."""

import argparse
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from art.estimators.classification import PyTorchClassifier
from torch import Tensor, nn

from art_ext import DeltaAttack, evaluate
from benchmarks import peers
from benchmarks.measure import measure, show
from benchmarks.networks import CASES, Whole

FRESH_DRAWS = 200
NOISE = {1: 0.1, 3: 0.03}
"""The standard deviation, by the number of channels: colour networks stand less."""


def resized_and_padded(x: Tensor) -> Tensor:
    """Each image shrinks by up to an eighth, and lands anywhere on a black ground."""
    zoom = 1 + torch.rand(len(x), 1, 1, device=x.device) / 7
    shift = (zoom - 1) * (2 * torch.rand(len(x), 2, 1, device=x.device) - 1)
    grid = nn.functional.affine_grid(torch.cat([zoom * torch.eye(2, device=x.device), shift], 2), [*x.shape], False)
    return nn.functional.grid_sample(x, grid, align_corners=False)


def noisy(x: Tensor) -> Tensor:
    return x + NOISE[x.shape[1]] * torch.randn_like(x)


DEFENCES: dict[str, Callable[[Tensor], Tensor]] = {"noise": noisy, "resizing": resized_and_padded}


class Defence(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def forward(self, x: Tensor) -> Tensor:
        return DEFENCES[self.name](x)


def defended(network: str, defence: str) -> PyTorchClassifier:
    plain = CASES[network].classifier()
    model = Whole(nn.Sequential(Defence(defence), peers.network(plain))).eval()
    return PyTorchClassifier(model, nn.CrossEntropyLoss(), plain.input_shape, plain.nb_classes, clip_values=(0, 1))


def attack_both(classifier: PyTorchClassifier, eps: float, x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    """A row for each image: how often it is right under each attack, what `evaluate` reports, and the mean passes."""
    from pyautoattack import AutoAttack

    def share_right(images: np.ndarray) -> np.ndarray:
        return np.mean([classifier.predict(images).argmax(1) == y for _ in range(FRESH_DRAWS)], 0)

    attack = DeltaAttack(classifier, eps, precision="float32")
    ours = evaluate(classifier, x, y, {"ours": attack}, metrics="linf", keep="all", verbose=False)
    peer = AutoAttack(classifier.model, norm="Linf", eps=eps, version="rand", seed=0, device=classifier.device)
    theirs = measure(
        classifier, peers.batched(classifier, lambda *batch: peer.run_standard_evaluation(*batch)[0]), x, y
    )
    return (
        ours.records[["gradient_passes", "forward_passes"]]
        .astype(int)
        .assign(
            reported_accuracy=ours.records["attacked_rate"],
            accuracy=share_right(ours.images("ours")),
            autoattack_accuracy=share_right(theirs.x_adv),
            autoattack_passes=(theirs.usage.forward + theirs.usage.backward) / len(x),
        )
    )


def compare(network: str, defence: str, count: int) -> dict[str, Any]:
    x, y = (values[:count] for values in CASES[network].load())
    means = attack_both(defended(network, defence), CASES[network].eps, x, y).mean()
    return {
        "Network": network,
        "Defence": defence,
        "Accuracy": f"{100 * means.accuracy:.1f} / {100 * means.autoattack_accuracy:.1f}",
        "Reported": f"{100 * means.reported_accuracy:.1f}",
        "Passes": f"{2 * means.gradient_passes + means.forward_passes:.0f} / {means.autoattack_passes:.0f}",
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
