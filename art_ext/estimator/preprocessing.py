"""ART's preprocessing steps as differentiable functions of a tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from art.defences.preprocessor.preprocessor import Preprocessor, PreprocessorPyTorch
from art.preprocessing.standardisation_mean_std import StandardisationMeanStd, StandardisationMeanStdPyTorch
from art.preprocessing.standardisation_mean_std.utils import broadcastable_mean_std
from torch import Tensor

from art_ext.image_format import with_gradient_of

Step = Callable[[Tensor], Tensor]


def differentiable(operation: Preprocessor) -> Step:
    """The step's true output, with the gradient that it estimates for itself (BPDA)."""
    if type(operation) in (StandardisationMeanStd, StandardisationMeanStdPyTorch):
        return _Standardise(operation)
    if not isinstance(operation, PreprocessorPyTorch):
        return lambda x: _NumpyStep.apply(x, operation)
    if type(operation).estimate_forward is PreprocessorPyTorch.estimate_forward:
        return lambda x: operation.forward(x, None)[0]

    def estimated(x: Tensor) -> Tensor:
        exact = operation.forward(x.detach(), None)[0]
        return with_gradient_of(exact, operation.estimate_forward(x)) if x.requires_grad else exact

    return estimated


class _Standardise:
    """ART's own step copies its constants to the device at every call, which waits for the GPU."""

    def __init__(self, operation: Any) -> None:
        self._operation = operation
        self._constants: list[Tensor] = []

    def __call__(self, x: Tensor) -> Tensor:
        if not self._constants:
            pair = broadcastable_mean_std(x, self._operation.mean, self._operation.std)
            self._constants = [torch.tensor(values, dtype=x.dtype, device=x.device) for values in pair]
        mean, std = self._constants
        return (x - mean) / std


class _NumpyStep(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, operation: Preprocessor) -> Tensor:
        ctx.operation, ctx.input = operation, x.numpy(force=True)
        return _like(operation(ctx.input.copy(), None)[0], x)

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor, None]:
        slope = ctx.operation.estimate_gradient(ctx.input.copy(), slopes[0].numpy(force=True).copy())
        return _like(slope, slopes[0]), None


def _like(array: np.ndarray, tensor: Tensor) -> Tensor:
    return torch.tensor(np.ascontiguousarray(array), dtype=tensor.dtype, device=tensor.device)
