"""The CIFAR-10 and ImageNet networks of the experiments, as ART classifiers on [0, 1] images."""

import os
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch
from art.estimators.classification import PyTorchClassifier
from torch import nn
from torch.nn import functional

from art_ext.data import fetch

CIFAR10_NETWORKS = ("normal", "delta", "stadv", "stadv_delta")
NASNET = "pytorchcv/nasnet_4a1056"

# The CIFAR-10 networks were trained with ImageNet's statistics too.
_MEAN = (0.485, 0.456, 0.406)
_STD = (0.229, 0.224, 0.225)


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


def cifar10_classifier(network: str | os.PathLike[str] = "normal") -> PyTorchClassifier:
    """Load a ResNet-32 for (N, 3, 32, 32) images in [0, 1], in eval mode, on the GPU if there is one.

    :param network: One of ``CIFAR10_NETWORKS``, or the path of a saved ``ResNet32`` state dict.
    """
    path = fetch(f"checkpoints/{network}.resnet32.pt") if network in CIFAR10_NETWORKS else Path(network)
    path = path.expanduser()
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
    return _classifier(model, (3, 32, 32), 10, _MEAN, _STD)


def imagenet_classifier(name: str = "timm/resnet18.a1_in1k", pretrained: bool = True) -> PyTorchClassifier:
    """Load an ImageNet network for (N, 3, H, W) images in [0, 1], in eval mode, on the GPU if there is one.

    :param name: ``"timm/<model>"``, or ``"pytorchcv/nasnet_4a1056"`` for the paper's NASNet-A Mobile.
    :param pretrained: ``False`` gives random weights. Weights that cannot be downloaded are an error.
    """
    if name == NASNET:
        return _classifier(_nasnet(pretrained), (3, 224, 224), 1000, _MEAN, _STD)
    if not name.startswith("timm/"):
        raise ValueError(f"name must be 'timm/<model>', such as 'timm/resnet18.a1_in1k', or {NASNET!r}; got {name!r}.")
    import timm

    try:
        model = timm.create_model(name.removeprefix("timm/"), pretrained=pretrained)
    except OSError as error:
        raise OSError(
            f"Could not download {name}. Try again, or run `hf download {name}` on a connected machine and "
            f"copy its ~/.cache/huggingface/hub to this one. The cause: {error}"
        ) from error
    config = timm.data.resolve_model_data_config(model)
    nb_classes = cast(int, model.num_classes)
    return _classifier(model, config["input_size"], nb_classes, config["mean"], config["std"])


def describe_device(device: torch.device | str) -> str:
    """Name a device for a log, such as ``"cuda:0 (NVIDIA H100)"`` or ``"cpu (2 threads)"``."""
    device = torch.device(device)
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    if device.type == "cpu":
        threads = torch.get_num_threads()
        return f"cpu ({threads} thread{'s' if threads > 1 else ''})"
    return str(device)


def _nasnet(pretrained: bool) -> nn.Module:
    try:
        from pytorchcv.models.common.model_store import get_model_file
        from pytorchcv.models.nasnet import nasnet_4a1056
    except ImportError as error:
        raise ImportError(f"{NASNET} needs pytorchcv: pip install 'art-ext[nasnet]'.") from error

    model = nasnet_4a1056()
    if pretrained:
        try:
            path = get_model_file("nasnet_4a1056")
        except (OSError, RuntimeError) as error:
            raise OSError(
                f"Could not download {NASNET}. Try again, or load it once on a connected machine and copy "
                f"its ~/.torch/models/nasnet_4a1056-*.pth to the same folder here. The cause: {error}"
            ) from error
        # pytorchcv's own loader would unpickle the download with weights_only=False.
        saved = torch.load(path, map_location="cpu", weights_only=True)
        wanted = model.state_dict()
        model.load_state_dict({name: value for name, value in saved.items() if name in wanted})
    return model


def _classifier(
    model: nn.Module, shape: Sequence[int], nb_classes: int, mean: Sequence[float], std: Sequence[float]
) -> PyTorchClassifier:
    classifier = PyTorchClassifier(
        model,
        loss=nn.CrossEntropyLoss(),
        input_shape=tuple(shape),
        nb_classes=nb_classes,
        clip_values=(0.0, 1.0),
        preprocessing=(np.array(mean, np.float32), np.array(std, np.float32)),
    )
    model.eval()
    return classifier
