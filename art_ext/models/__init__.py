"""A user's own network, published ones and those of the experiments, as ART classifiers on [0, 1] images."""

import torch

from art_ext.models.hubs import NASNET, hub_classifier, imagenet_classifier
from art_ext.models.resnet import CIFAR10_NETWORKS, ResNet32, cifar10_classifier
from art_ext.models.wrapping import torch_classifier

__all__ = [
    "CIFAR10_NETWORKS",
    "NASNET",
    "ResNet32",
    "cifar10_classifier",
    "describe_device",
    "hub_classifier",
    "imagenet_classifier",
    "torch_classifier",
]


def describe_device(device: torch.device | str) -> str:
    """Name a device for a log, such as ``"cuda:0 (NVIDIA H100)"`` or ``"cpu (2 threads)"``."""
    device = torch.device(device)
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    if device.type == "cpu":
        threads = torch.get_num_threads()
        return f"cpu ({threads} thread{'s' if threads > 1 else ''})"
    return str(device)
