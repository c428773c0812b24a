"""The device that results are computed on."""

import torch

from art_ext.models import describe_device


def local_device() -> str:
    return describe_device("cuda:0" if torch.cuda.is_available() else "cpu")


def switch_off_tf32() -> None:
    """TF32 rounds to ten bits, which is enough to change a prediction on the decision boundary."""
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
