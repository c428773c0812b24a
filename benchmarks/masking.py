"""Networks that hide their gradient, beside ART's Square Attack, which needs none."""

import argparse
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from art.attacks.evasion import SquareAttack
from art.estimators.classification import PyTorchClassifier
from torch import Tensor, nn

from art_ext import DeltaAttack
from benchmarks.measure import measure, show
from benchmarks.networks import CASES

QUERIES, FIRST_IMAGE = 5000, 100


def winners(x: Tensor) -> Tensor:
    """Keeps the highest fifth of each image's activations."""
    flat = x.flatten(1)
    return (flat * (flat >= flat.topk(flat.shape[1] // 5).values[:, -1:])).view_as(x)


def with_winners(layers: nn.Sequential, x: Tensor) -> Tensor:
    for layer in layers:
        x = winners(x) if isinstance(layer, nn.ReLU) else layer(x)
    return x


DISGUISES: dict[str, Callable[[nn.Sequential, Tensor], Tensor]] = {
    "input rounded to 3 bits": lambda layers, x: layers((7 * x).round() / 7),
    "no_grad": lambda layers, x: torch.no_grad()(layers)(x),
    "k-winners for ReLU": with_winners,
    "through NumPy": lambda layers, x: layers(torch.tensor(x.numpy(force=True), device=x.device)),
}


class Disguised(nn.Module):
    def __init__(self, layers: nn.Sequential, disguise: str) -> None:
        super().__init__()
        self.layers, self.disguise = layers, disguise

    def forward(self, x: Tensor) -> Tensor:
        return DISGUISES[self.disguise](self.layers, x)


def disguised(disguise: str) -> PyTorchClassifier:
    plain = CASES["wong_mnist"].classifier()
    model = Disguised(plain.model.layers, disguise)
    return PyTorchClassifier(model, plain.loss, plain.input_shape, 10, clip_values=(0, 1))


def compare(disguise: str, count: int) -> dict[str, Any]:
    case = CASES["wong_mnist"]
    classifier, (x, y) = disguised(disguise), (values[FIRST_IMAGE:][:count] for values in case.load())
    square = SquareAttack(classifier, eps=case.eps, max_iter=QUERIES, verbose=False)
    attacks = DeltaAttack(classifier, case.eps, verbose=False).generate, lambda x, y: square.generate(x, np.eye(10)[y])
    survivors = (measure(classifier, attack, x, y).survived.sum() for attack in attacks)
    return {"Disguise": disguise, "Images": count, "Survivors": "{} / {}".format(*survivors)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100)
    count = parser.parse_args().images
    warnings.simplefilter("ignore")
    show("Wong et al.'s MNIST network, ours / Square", [compare(disguise, count) for disguise in DISGUISES])


if __name__ == "__main__":
    main()
