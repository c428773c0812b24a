"""The networks on which strength is measured, each with the budget that it was trained against."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from art.estimators.classification import PyTorchClassifier
from torch import nn

from art_ext.data import fetch, load_cifar10, load_mnist
from art_ext.models import cifar10_classifier


class Whole(nn.Module):
    """ART calls a bare `Sequential` layer by layer, which would skip the hooks that count passes."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x)


def _published(file: str, layers: list[nn.Module], shape: tuple[int, ...], **options: Any) -> PyTorchClassifier:
    model = nn.Sequential(*layers)
    saved = torch.load(fetch(f"outside/{file}"), map_location="cpu", weights_only=True)
    weights = saved["state_dict"][0] if "state_dict" in saved else saved
    model.load_state_dict(dict(zip(model.state_dict(), weights.values(), strict=True)))
    return PyTorchClassifier(Whole(model).eval(), nn.CrossEntropyLoss(), shape, 10, clip_values=(0, 1), **options)


def _wong_layers(channels: int, side: int) -> list[nn.Module]:
    features = [nn.Conv2d(channels, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU(), nn.Flatten()]
    return [*features, nn.Linear(32 * (side // 4) ** 2, 100), nn.ReLU(), nn.Linear(100, 10)]


def wong_mnist() -> PyTorchClassifier:
    """Wong, Rice and Kolter (2020)."""
    return _published("fgsm.pth", _wong_layers(1, 28), (1, 28, 28))


def wong_cifar10_l2() -> PyTorchClassifier:
    """Wong, Schmidt, Metzen and Kolter (2018)."""
    statistics = np.array([0.485, 0.456, 0.406], np.float32), np.full(3, 0.225, np.float32)
    return _published("cifar_small_36px.pth", _wong_layers(3, 32), (3, 32, 32), preprocessing=statistics)


def trades_mnist() -> PyTorchClassifier:
    """Zhang et al. (2019)."""
    layers: list[nn.Module] = []
    for before, width in ((1, 32), (32, 64)):
        layers += [nn.Conv2d(before, width, 3), nn.ReLU(), nn.Conv2d(width, width, 3), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Flatten(), nn.Linear(1024, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10)]
    return _published("model_mnist_smallcnn.pt", layers, (1, 28, 28))


@dataclass(frozen=True)
class Case:
    """A network, its δ budget, and test images that took no part in tuning."""

    classifier: Callable[[], PyTorchClassifier]
    test_set: Callable[[], tuple[np.ndarray, np.ndarray]]
    images: range
    eps: float
    norm: float = np.inf

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        x, y = self.test_set()
        return x[self.images], y[self.images]


CASES = {
    "wong_mnist": Case(wong_mnist, load_mnist, range(500), 0.3),
    "trades_mnist": Case(trades_mnist, load_mnist, range(500), 0.3),
    "delta": Case(partial(cifar10_classifier, "delta"), load_cifar10, range(1000, 1200), 8 / 255),
    "stadv_delta": Case(partial(cifar10_classifier, "stadv_delta"), load_cifar10, range(1000, 1200), 8 / 255),
    "wong_cifar10_l2": Case(wong_cifar10_l2, load_cifar10, range(1000, 1500), 36 / 255, 2),
    "delta_l2": Case(partial(cifar10_classifier, "delta"), load_cifar10, range(1000, 1100), 0.5, 2),
}
