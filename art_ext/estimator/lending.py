"""Which estimators can be used, and how to use one and leave it as it was."""

import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from art.estimators.certification.derandomized_smoothing.derandomized import DeRandomizedSmoothingMixin
from art.estimators.certification.randomized_smoothing.randomized_smoothing import RandomizedSmoothingMixin
from art.estimators.classification import PyTorchClassifier
from torch import Tensor, nn


def check_estimator(estimator: object) -> None:
    if not isinstance(estimator, PyTorchClassifier):
        raise TypeError(
            f"The estimator is a {type(estimator).__name__}, but gradients are taken through PyTorch. "
            "Wrap the model in art.estimators.classification.PyTorchClassifier."
        )
    if isinstance(estimator, RandomizedSmoothingMixin | DeRandomizedSmoothingMixin):
        raise TypeError(
            "A smoothed classifier predicts by a vote that its forward pass does not show, so the attack would "
            "see another model. Use a PyTorchClassifier with the noise as an EoT preprocessing step."
        )
    if estimator.use_amp:
        raise ValueError("`use_amp` works only inside ART's own gradients. Build the estimator without it.")


def default_batch_size(device: torch.device, image_shape: tuple[int, ...]) -> int:
    """A CPU is fastest while activations fit its cache; a GPU needs large batches to be busy at all."""
    pixels = math.prod(image_shape[1:])
    if device.type != "cpu":
        return max(1, min(1024, 2**21 // pixels))
    return max(1, min(64 if math.prod(image_shape) > 1024 else 256, 2**19 // pixels))


def fitting_batch_size(free: int, activations: int, image_shape: tuple[int, ...]) -> int:
    """The largest power of two, up to 1,024, that takes a quarter of a GPU's `free` bytes. Recordings take more.

    :param activations: The model's bytes for one image. The threat and the steppers add about 40 images.
    """
    return min(1024, 2 ** int(math.log2(max(1, free / 4 / (activations + 160 * math.prod(image_shape))))))


def eagerly() -> AbstractContextManager[Any]:
    """Compiled models run as they were written. Every batch size and every rewrite would compile them again."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)


@contextmanager
def setting(owners: Iterable[Any], name: str, value: object) -> Iterator[None]:
    """Give an attribute of several objects one value for a while."""
    before = [(owner, getattr(owner, name)) for owner in owners]
    try:
        for owner, _ in before:
            setattr(owner, name, value)
        yield
    finally:
        for owner, old in before:
            setattr(owner, name, old)


@contextmanager
def borrowed(classifier: PyTorchClassifier, learning: bool = False) -> Iterator[None]:
    """Eval mode with gradients on, autocast off and cuDNN repeatable. Afterwards modes and buffers are as they were.

    :param learning: Let the buffers change, and a compiled model run compiled.
    """
    modules = list(classifier._model.modules())
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(setting(modules, "training", False))
        stack.enter_context(nullcontext() if learning else eagerly())
        if classifier.device.type == "cuda":
            stack.enter_context(setting([torch.backends.cudnn], "deterministic", True))
        for module in () if learning else modules:
            for name, buffer in module.named_buffers(recurse=False):
                stack.callback(_restore, module, name, buffer, buffer.detach().clone())
        classifier._model.eval()
        with torch.enable_grad(), torch.autocast(classifier.device.type, enabled=False):
            yield


def _restore(module: nn.Module, name: str, buffer: Tensor, values: Tensor) -> None:
    module._buffers[name] = buffer
    if buffer.layout == torch.strided and not buffer.is_inference():
        buffer.data.copy_(values)  # Unseen by autograd, so that a graph which the caller holds stays valid.
