"""Gradients for models whose own say little. Each rewrites operations as they run, and leaves the model alone."""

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
    """Passes the gradient straight through rounding, thresholds, integer types, `detach` and `no_grad`."""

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
    """Gives each ReLU the slope of a soft one, `softness` (N,) standard deviations of its image's input wide."""

    def __init__(self, softness: Tensor) -> None:
        super().__init__()
        self.softness = softness

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, options = getattr(func, "__name__", ""), dict(kwargs or {})
        leak = _leak(name.removesuffix("_"), [*args[1:], *(v for k, v in options.items() if k != "inplace")], options)
        if leak is not None and _is_live(x := args[0]) and x.ndim > 1 and len(x) % len(self.softness) == 0:
            in_place = name.endswith("_") or bool(options.get("inplace"))
            return _SoftRelu.apply(x, self.softness.repeat_interleave(len(x) // len(self.softness)), leak, in_place)
        return _call(func, args, kwargs)


def _leak(name: str, settings: list[Any], options: dict[str, Any]) -> float | None:
    """The slope below zero of an operation that is a ReLU under any of its names."""
    if name == "leaky_relu":
        return settings[0] if settings else 0.01
    at_zero = len(settings) == 1 and isinstance(settings[0], int | float) and settings[0] == 0 and "max" not in options
    return 0.0 if name == "relu" or (name in ("clamp", "clip", "clamp_min") and at_zero) else None


class _SoftRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, softness: Tensor, leak: float, in_place: bool) -> Tensor:
        axes, count = tuple(range(1, x.ndim)), x[0].numel()
        # Many times faster than `std`.
        variance = (
            torch.linalg.vector_norm(x, dim=axes, keepdim=True).square() / count - x.mean(axes, keepdim=True).square()
        )
        width = softness.view_as(variance) * variance.clamp(min=0).sqrt()
        ctx.gate = (x * (1 / (width + 1e-20)).to(x.dtype)).clamp_(-20, 20).sigmoid_()
        if in_place:
            ctx.mark_dirty(x)
        if leak:
            ctx.gate.mul_(1 - leak).add_(leak)
            return torch.nn.functional.leaky_relu(x, leak, in_place)
        return x.relu_() if in_place else x.relu()

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor, None, None, None]:
        return slopes[0] * ctx.gate, None, None, None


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
