"""CIFAR-10, the packaged sample images and the files behind them."""

from art_ext.data.cifar10 import CIFAR10_CLASSES, load_cifar10
from art_ext.data.files import MD5, SHA256, fetch
from art_ext.data.samples import imagenet_classes, sample_images

__all__ = ["CIFAR10_CLASSES", "MD5", "SHA256", "fetch", "imagenet_classes", "load_cifar10", "sample_images"]
