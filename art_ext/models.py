"""A user's own network, and those of the experiments, as ART classifiers on [0, 1] images."""

import os
import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from art.estimators.classification import PyTorchClassifier
from torch import nn
from torch.nn import functional

from art_ext.data import fetch
from art_ext.data.downloads import REVISIONS, downloaded, hub_remedy, hub_weights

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


class _Scores(nn.Module):
    """Normalises inside the model, so that a library that is handed ``classifier.model`` attacks the same network."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, network: nn.Module, mean: torch.Tensor, std: torch.Tensor, output: str | int | None) -> None:
        super().__init__()
        self.network, self.output = network, output
        self.register_buffer("mean", mean)
        self.register_buffer("std", std)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        returned = self.network((x - self.mean) / self.std)
        return _scores_in(returned if self.output is None else returned[self.output])


def _scores_in(output: Any) -> torch.Tensor:
    """The ``logits`` of an object or a dict, a dict's only entry, or the first of a tuple."""
    if isinstance(output, torch.Tensor):
        return output
    if hasattr(output, "logits"):
        return output.logits
    if isinstance(output, tuple | list):
        return _scores_in(output[0])
    names = list(output) if isinstance(output, Mapping) else []
    chosen = [name for name in ("logits", "out", "output", "scores") if name in names][:1] or names
    if len(chosen) != 1:
        raise ValueError(
            f"The model returns a {type(output).__name__} with the keys {names} and no `logits`. Name the "
            "class scores with `output=`."
        )
    return _scores_in(output[chosen[0]])


def torch_classifier(
    model: nn.Module,
    input_shape: Sequence[int],
    mean: float | Sequence[float] = 0.0,
    std: float | Sequence[float] = 1.0,
    *,
    output: str | int | None = None,
    **options: Any,
) -> PyTorchClassifier:
    """Wrap a module as a classifier of (N, C, H, W) images in [0, 1], in eval mode, on the GPU if there is one.

    :param model: Returns scores (N, classes): bare, as ``.logits``, in a dict, or first in a tuple.
    :param input_shape: (C, H, W).
    :param mean: With ``std``, the normalisation that the model expects: one number, or one per channel.
    :param output: The key or index of the scores, where they are elsewhere in what the model returns.
    :param options: For ART's ``PyTorchClassifier``, such as ``optimizer`` or ``preprocessing_defences``.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"`model` must be a torch.nn.Module, got a {type(model).__name__}.")
    if np.shape(input_shape) != (3,):
        raise ValueError(f"`input_shape` must be (channels, height, width), got {input_shape!r}.")
    device = next((weight.device for weight in model.parameters()), torch.device("cpu"))
    shift, scale = (torch.as_tensor(v, dtype=torch.float32, device=device).reshape(-1, 1, 1) for v in (mean, std))
    if not {len(shift), len(scale)} <= {1, input_shape[0]} or not (scale > 0).all() or (shift.abs() > 1).any():
        raise ValueError(
            f"`mean` and `std` are for images in [0, 1] of shape {tuple(input_shape)}, channels first: one number "
            f"each or one per channel, with `std` above 0. Got {mean!r} and {std!r}."
        )
    scored = _Scores(model, shift, scale, output).eval()
    try:
        with torch.no_grad():
            scores = scored(torch.full((1, *input_shape), 0.5, device=device))
    except RuntimeError as error:
        raise ValueError(f"The model fails on a float32 image of `input_shape` {input_shape}: {error}") from error
    if scores.ndim > 2:
        raise ValueError(f"The model returns shape {tuple(scores.shape)} for one image. It must give (N, classes).")
    loss = nn.CrossEntropyLoss() if scores.numel() > 1 else nn.BCEWithLogitsLoss()
    return _classifier(scored, input_shape, max(2, scores.numel()), **{"loss": loss} | options)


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
    return _classifier(model, (3, 32, 32), 10, preprocessing=_normalisation())


def imagenet_classifier(name: str = "timm/resnet18.a1_in1k", pretrained: bool = True) -> PyTorchClassifier:
    """Load an ImageNet network for (N, 3, H, W) images in [0, 1], in eval mode, on the GPU if there is one.

    :param name: ``"timm/<model>"``, or ``"pytorchcv/nasnet_4a1056"`` for the paper's NASNet-A Mobile.
    :param pretrained: ``False`` gives random weights. Weights that cannot be downloaded are an error.
    """
    if name == NASNET:
        return _classifier(_nasnet(pretrained), (3, 224, 224), 1000, preprocessing=_normalisation())
    if not name.startswith("timm/"):
        raise ValueError(f"name must be 'timm/<model>', such as 'timm/resnet18.a1_in1k', or {NASNET!r}; got {name!r}.")
    import timm

    architecture = name.removeprefix("timm/")
    if not timm.is_model(architecture):
        raise ValueError(f"timm has no model {architecture!r}. See timm.list_models(pretrained=True).")
    if not pretrained:
        model = timm.create_model(architecture)
    elif name in REVISIONS:
        model = timm.create_model(architecture, pretrained=True, pretrained_cfg_overlay={"file": hub_weights(name)})
    else:
        model = downloaded(lambda: timm.create_model(architecture, pretrained=True), name, hub_remedy(name))
    config = timm.data.resolve_model_data_config(model)
    nb_classes = cast(int, model.num_classes)
    return _classifier(
        model, config["input_size"], nb_classes, preprocessing=_normalisation(config["mean"], config["std"])
    )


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
        path = downloaded(
            lambda: get_model_file("nasnet_4a1056"),
            NASNET,
            "Try again, or load it once on a connected machine and copy its ~/.torch/models/nasnet_4a1056-*.pth "
            "to the same folder here",
        )
        # pytorchcv's own loader would unpickle the download with weights_only=False.
        saved = torch.load(path, map_location="cpu", weights_only=True)
        wanted = model.state_dict()
        model.load_state_dict({name: value for name, value in saved.items() if name in wanted})
    return model


def _normalisation(mean: Sequence[float] = _MEAN, std: Sequence[float] = _STD) -> tuple[np.ndarray, np.ndarray]:
    return np.array(mean, np.float32), np.array(std, np.float32)


def _classifier(model: nn.Module, shape: Sequence[int], nb_classes: int, **options: Any) -> PyTorchClassifier:
    options = {"loss": nn.CrossEntropyLoss(), "clip_values": (0.0, 1.0)} | options
    classifier = PyTorchClassifier(model, input_shape=tuple(shape), nb_classes=nb_classes, **options)
    model.eval()
    return classifier
