"""Gradients for models whose own say little. Each rewrites operations as they run, and leaves the model alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from art_ext.image_format import with_gradient_of

STAIRCASES = {"round", "floor", "ceil", "trunc", "fix", "sign", "sgn", "floor_divide", "__floordiv__"}
COMPARISONS = {"gt": 1, "ge": 1, "__gt__": 1, "__ge__": 1, "lt": -1, "le": -1, "__lt__": -1, "__le__": -1}
CASTS = {"to", "type", "type_as", "byte", "char", "short", "int", "long", "half", "float", "double"}
SCALINGS = {"div", "true_divide", "mul", "__truediv__", "__mul__", "__rmul__"}
SELECTIONS = {"topk", "kthvalue", "sort", "argsort", "argmax", "argmin"}
TEMPERED_SPREAD = 16.0


def _call(func: Any, args: Any, kwargs: Any) -> Any:
    return func(*args, **(kwargs or {}))


def _is_live(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


class Jumps(TorchFunctionMode):
    """Watches for rounding, thresholds and rankings. A gradient does not see what they do to the scores."""

    seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name.removesuffix("_") in STAIRCASES or name in STAIRCASES or name in COMPARISONS or name in SELECTIONS:
            self.seen |= bool(args) and _is_live(args[0]) and args[0].ndim > 1
        return _call(func, args, kwargs)


class Unmasking(TorchFunctionMode):
    """Passes the gradient straight through rounding, thresholds, integers, quantisation, `detach` and `no_grad`."""

    def __init__(self) -> None:
        super().__init__()
        self._behind: dict[int, tuple[Tensor, Tensor]] = {}
        """For an integer or boolean tensor, that tensor and the smooth one that it stands for."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, first = getattr(func, "__name__", ""), args[0] if args else None
        if not isinstance(first, Tensor) or (first.is_leaf and first.requires_grad):
            return _call(func, args, kwargs)
        with torch.inference_mode(False), torch.enable_grad():
            if name == "detach" or getattr(func, "__self__", None) is Tensor.data:
                return first if name != "__set__" else _call(func, args, kwargs)
            if _is_live(first) and name.rstrip("_") in STAIRCASES and name.endswith("_") and not name.endswith("__"):
                func(first.data, *args[1:], **(kwargs or {}))
                return first
            result = _call(func, args, kwargs)
            if not isinstance(result, Tensor):
                return result
            if _is_live(first) and name.startswith("linear_dynamic"):
                unpack = torch.ops.quantized.linear_unpack_fp16 if "fp16" in name else torch.ops.quantized.linear_unpack
                return with_gradient_of(result, torch.nn.functional.linear(first, unpack(args[1])[0].dequantize()))
            if _is_live(first) and name in STAIRCASES:
                return with_gradient_of(result, first / args[1] if "div" in name else first)
            smooth = first if _is_live(first) else self._behind.get(id(first), (None, None))[1]
            if smooth is None or _is_live(result):
                return result
            if name in COMPARISONS:
                smooth = (COMPARISONS[name] * (smooth - args[1]) / (smooth.detach().std() + 1e-30)).sigmoid()
            elif name in SCALINGS:
                smooth = func(smooth, *args[1:])
            elif name not in CASTS:
                return result
            if result.is_floating_point():
                return with_gradient_of(result, smooth.to(result.dtype))
            self._behind[id(result)] = result, smooth
            return result


class Softening(TorchFunctionMode):
    """Gives each activation the slope of a softer one, `softness` standard deviations of its image's input wide.

    :param softness: For the first few of the batch's `count` images. Where it is zero, the slope is the true one.
    """

    def __init__(self, softness: Tensor, count: int) -> None:
        super().__init__()
        self.softness, self.count = softness, count

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, options = getattr(func, "__name__", ""), dict(kwargs or {})
        if not args or not _is_live(x := args[0]) or x.ndim < 2 or len(x) % self.count:
            return _call(func, args, kwargs)
        if (gate := _gate(name.removesuffix("_"), list(args[1:]), options)) is None:
            return _call(func, args, kwargs)
        softness = self.softness.repeat_interleave(len(x) // self.count).view(-1, *[1] * (x.ndim - 1))
        soft = x.detach()[: len(softness)]
        slope = gate(soft, softness * _deviation(soft)).to(x.dtype)

        def soften(true: tuple[Tensor, ...], incoming: tuple[Tensor, ...]) -> None:
            true[0][: len(slope)].lerp_(incoming[0][: len(slope)] * slope, (softness > 0).to(slope.dtype))

        # Working in place on a view would hide the activation's own node of the graph.
        result = func(given := x if x._base is None else x.clone(), *args[1:], **options)
        if result.grad_fn is not None:
            result.grad_fn.register_hook(soften)
        return x.copy_(result) if result is given and given is not x else result


def _deviation(x: Tensor) -> Tensor:
    """Of each image. It is many times faster than `std`."""
    axes = tuple(range(1, x.ndim))
    power = torch.linalg.vector_norm(x, dim=axes, keepdim=True).square() / x[0].numel()
    return (power - x.mean(axes, keepdim=True).square()).clamp(min=0).sqrt()


Gate = Callable[[Tensor, Tensor], Tensor]
"""From an activation's input and a width to its softened slope."""


def _gate(name: str, settings: list[Any], options: dict[str, Any]) -> Gate | None:
    """None for an operation that is no activation."""
    numbers = [v for v in (*settings, *options.values()) if isinstance(v, int | float) and not isinstance(v, bool)]
    if name in ("gelu", "silu"):
        backward = partial(torch.ops.aten.gelu_backward, **options) if name == "gelu" else torch.ops.aten.silu_backward
        return lambda x, width: backward(torch.ones_like(x), x * (1 + 3 * width**2).rsqrt())
    if name == "leaky_relu":
        leak = numbers[0] if numbers else 0.01
        return lambda x, width: _step(x, width).mul_(1 - leak).add_(leak)
    if name == "relu6" or (name == "hardtanh" and numbers == [0, 6]):
        return lambda x, width: _step(x, width).mul_(_step(6 - x, width))
    from_zero = numbers == [0] and len(settings) + len(options) == 1 and "max" not in options
    return _step if name == "relu" or (name in ("clamp", "clip", "clamp_min") and from_zero) else None


def _step(x: Tensor, width: Tensor) -> Tensor:
    return (x * (1 / (width + 1e-20)).to(x.dtype)).clamp_(-20, 20).sigmoid_()


class Tempering(TorchFunctionMode):
    """Cools every softmax over the `classes` until it is not saturated, so that each member of a vote has a say."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") == "softmax" and args[0].shape[-1] == self.classes:
            first, second = args[0].detach().topk(2).values.chunk(2, -1)
            lowest = args[0].detach().amin(-1, keepdim=True).maximum(first - 4 * (first.abs() + second.abs()))
            args = (args[0] / ((first - lowest) / TEMPERED_SPREAD).clamp(min=1), *args[1:])
        return _call(func, args, kwargs)
