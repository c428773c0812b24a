"""Folders of images, CIFAR-10, MNIST, photographs, the packaged sample images and the files behind them."""

from art_ext.data.cifar10 import CIFAR10_CLASSES, load_cifar10
from art_ext.data.classes import imagenet_classes
from art_ext.data.files import MD5, SHA256, fetch
from art_ext.data.folders import ImageFolder, image_folder
from art_ext.data.mnist import load_mnist
from art_ext.data.photos import load_photos
from art_ext.data.samples import sample_images

__all__ = [
    "CIFAR10_CLASSES",
    "MD5",
    "SHA256",
    "ImageFolder",
    "fetch",
    "image_folder",
    "imagenet_classes",
    "load_cifar10",
    "load_mnist",
    "load_photos",
    "sample_images",
]
