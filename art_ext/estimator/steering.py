"""A faster way to run a model, for the steps of an attack. The model itself is not touched."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

WORTHWHILE = 5e6
"""Multiplications per image below which rewriting a model costs more than it saves."""
WORTH_BFLOAT16_ON_CUDA = 5e8
"""Below this a GPU waits for the host anyway, and confirming what bfloat16 found only adds steps."""


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16, as opposed to emulating it."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def bfloat16_pays(device: torch.device, cost: float) -> bool:
    return has_bfloat16(device) and (device.type != "cuda" or cost >= WORTH_BFLOAT16_ON_CUDA)


class Survey(TorchFunctionMode):
    """Watches one pass for its `cost`, `memory` and layers, and for batch norms that alone read a convolution."""

    def __init__(self) -> None:
        super().__init__()
        self.cost, self.memory = 0.0, 0
        self.layers: list[tuple[Tensor, Tensor | None]] = []
        self._outputs: dict[int, tuple[Tensor, Tensor]] = {}
        self._reads: Counter[int] = Counter()
        self._norms: list[tuple[int, tuple[Any, ...]]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(isinstance(leaf, Tensor) for leaf in tree_leaves(result)):
            self._reads.update(id(leaf) for leaf in tree_leaves((args, kwargs)) if id(leaf) in self._outputs)
        if isinstance(result, Tensor) and result._base is None and not any(result is value for value in args):
            self.memory += result.numel() * result.itemsize
        if func in (torch.conv2d, functional.linear) and len(args) > 2:
            self.cost += result.numel() * args[1][0].numel()
            if isinstance(args[1], nn.Parameter) and isinstance(args[2], nn.Parameter | None):
                self.layers.append((args[1], args[2]))
                if func is torch.conv2d:
                    self._outputs[id(result)] = result, args[1]
        elif func is functional.batch_norm:
            statistics = (*args[1:3], *(kwargs[name] for name in ("weight", "bias", "eps")))
            # Any other input is not kept alive, so a later convolution's output could take over its identity.
            foldable = id(args[0]) in self._outputs and not kwargs["training"]
            self._norms.append((id(args[0]) if foldable else -1, statistics))
        return result

    def folds(self) -> dict[int, tuple[Any, ...]]:
        """By the identity of a convolution's weight: its batch norm's mean, variance, weight, bias and epsilon."""
        uses = Counter([id(weight) for weight, _ in self.layers] + [id(norm[0]) for _, norm in self._norms])
        pairs = [(self._outputs[read][1], norm) for read, norm in self._norms if self._reads[read] == 1]
        return {id(weight): norm for weight, norm in pairs if uses[id(weight)] == uses[id(norm[0])] == 1}


class Steering(TorchFunctionMode):
    """Runs a surveyed model with batch norms folded into their convolutions, and optionally in bfloat16.

    The first and the last layer stay in float32: bfloat16 resolves neither one level of a pixel nor a small margin.
    """

    def __init__(self, survey: Survey, bfloat16: bool, fold: bool, channels_last: bool, device: torch.device) -> None:
        super().__init__()
        self.channels_last, self._device = channels_last, device
        self.bfloat16, self._layers, self._folds = bfloat16, survey.layers, survey.folds() if fold else {}
        self._folded = {id(norm[0]) for norm in self._folds.values()}
        self._format = torch.channels_last if channels_last else torch.contiguous_format
        self._last = self._layers[-1][0] if self._layers else None
        self._weights: dict[int, tuple[Tensor, Tensor | None]] = {}
        self.refresh()

    @torch.no_grad()
    def refresh(self) -> None:
        """Take the model's present weights. They stay in one place, where a recorded pass finds them."""
        for original, bias in self._layers:
            weight, is_end = original, original is self._layers[0][0] or original is self._last
            if id(original) in self._folds:
                weight, bias = nn.utils.fuse_conv_bn_weights(
                    original, bias, *_in_fusing_order(self._folds[id(original)])
                )
            if id(original) in self._weights:
                for held, new in zip(self._weights[id(original)], (weight, bias), strict=True):
                    if held is not None and new is not None:
                        held.copy_(new)
                continue
            dtype = torch.bfloat16 if self.bfloat16 and not is_end else weight.dtype
            layout = self._format if weight.ndim == 4 else torch.preserve_format
            bias = None if bias is None else bias.detach().to(dtype, copy=True)
            self._weights[id(original)] = weight.detach().to(dtype, copy=True, memory_format=layout), bias

    @contextmanager
    def applied(self) -> Iterator[None]:
        # Autocast's cache of weights is freed when the caller's outermost autocast ends, so no recording may read it.
        with torch.autocast(self._device.type, torch.bfloat16, self.bfloat16, cache_enabled=False), self:
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.batch_norm and id(args[1]) in self._folded:
            return args[0]
        if (func is torch.conv2d or func is functional.linear) and len(args) > 2 and id(args[1]) in self._weights:
            weight, bias = self._weights[id(args[1])]
            if not self.bfloat16 or weight.dtype == torch.bfloat16:
                return func(args[0], weight, bias, *args[3:], **(kwargs or {}))
            with torch.autocast(weight.device.type, enabled=False):
                result = func(args[0].to(weight.dtype), weight, bias, *args[3:], **(kwargs or {}))
            return result if args[1] is self._last else result.bfloat16()
        return func(*args, **(kwargs or {}))


def _in_fusing_order(norm: tuple[Any, ...]) -> tuple[Any, ...]:
    mean, variance, weight, bias, epsilon = norm
    return mean, variance, epsilon, weight, bias
