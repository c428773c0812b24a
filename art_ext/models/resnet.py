"""The CIFAR-10 networks of the experiments."""

import pickle

import torch
from art.estimators.classification import PyTorchClassifier
from torch import nn
from torch.nn import functional

from art_ext.data import fetch
from art_ext.models.wrapping import IMAGENET_NORMALISATION, wrapped
from art_ext.storage import StrPath, as_path

CIFAR10_NETWORKS = ("normal", "delta", "stadv", "stadv_delta")


class _Block(nn.Module):
    def __init__(self, width_in: int, width: int) -> None:
        super().__init__()
        self.padding = (width - width_in) // 2
        self.conv1 = nn.Conv2d(width_in, width, 3, stride=width // width_in, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        if self.padding:
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.padding, self.padding))
        return (residual + x).relu_()


def _layer(width_in: int, width: int) -> nn.Sequential:
    return nn.Sequential(_Block(width_in, width), *(_Block(width, width) for _ in range(4)))


class ResNet32(nn.Module):
    """He et al.'s CIFAR ResNet-32 with zero-padded shortcuts: normalised (N, 3, H, W) to 10 logits."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 16, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1 = _layer(16, 16)
        self.layer2 = _layer(16, 32)
        self.layer3 = _layer(32, 64)
        self.linear = nn.Linear(64, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.bn1(self.conv1(x)).relu_()
        return self.linear(self.layer3(self.layer2(self.layer1(x))).mean((2, 3)))


def cifar10_classifier(network: StrPath = "normal") -> PyTorchClassifier:
    """Load a ResNet-32 for (N, 3, 32, 32) images in [0, 1], in eval mode, on the GPU if there is one.

    :param network: One of ``CIFAR10_NETWORKS``, or the path of a saved ``ResNet32`` state dict.
    """
    path = fetch(f"checkpoints/{network}.resnet32.pt") if network in CIFAR10_NETWORKS else as_path(network)
    if not path.is_file():
        raise FileNotFoundError(
            f"{str(network)!r} is neither a checkpoint file nor one of {', '.join(CIFAR10_NETWORKS)}."
        )
    model = ResNet32()
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        # The undefended network was saved from DataParallel, inside a training record.
        weights = saved.get("state_dict", saved)
        model.load_state_dict({name.removeprefix("module."): value for name, value in weights.items()})
    except (pickle.UnpicklingError, EOFError, RuntimeError, AttributeError, LookupError) as error:
        raise ValueError(
            f"{path} holds no ResNet32 weights. Save them with torch.save(model.state_dict(), path)."
        ) from error
    # These networks were trained with ImageNet's statistics too.
    return wrapped(model, (3, 32, 32), 10, preprocessing=IMAGENET_NORMALISATION)
