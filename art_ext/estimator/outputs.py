"""Turning whatever a model returns into logits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

Forward = Callable[[Tensor], Tensor]
KEEP_ORDER = {"log", "float", "to", "type", "reshape", "view", "squeeze", "unsqueeze", "flatten", "contiguous", "clone"}
SWITCHED_OFF = -1e30
"""In place of a logit of minus infinity, so that differences stay numbers."""


class _Squashes(TorchFunctionMode):
    """Sees what enters each softmax or sigmoid. Its output may have saturated and lost the gradient."""

    def __init__(self) -> None:
        super().__init__()
        self.last: tuple[Tensor, Tensor] | None = None
        self.kept: Tensor | None = None
        """The last squash's output, followed through operations that keep its order."""
        self.shapes: list[torch.Size] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name in ("softmax", "sigmoid") and args:
            self.last, self.kept = (args[0], result), result
            self.shapes += [result.shape] * (name == "softmax")
        elif name in KEEP_ORDER and args and args[0] is self.kept and isinstance(result, Tensor):
            self.kept = result
        return result


@dataclass(frozen=True)
class Outputs:
    """How to read a model's outputs.

    :param probabilities: They are probabilities rather than logits.
    :param squashed: They, or their logarithms, come straight from a softmax or sigmoid, whose input can be used.
    :param votes: They are made from softmaxes over the classes in some other way, such as an average.
    """

    probabilities: bool
    squashed: bool = False
    votes: bool = False

    @classmethod
    def of(cls, forward: Forward, sample: Tensor, loss: object) -> tuple["Outputs", Tensor]:
        """Also returns the sample's logits."""
        with torch.no_grad(), _Squashes() as seen:
            output = forward(sample)
        outputs = cls._recognise(output, seen, loss)
        return outputs, outputs._read(output, seen)

    @classmethod
    def _recognise(cls, output: Tensor, seen: _Squashes, loss: object) -> "Outputs":
        single = output.shape[1] == 1
        if seen.last is not None and seen.kept is output:
            squashed = seen.last[1].reshape(output.shape)
            if single or bool(((squashed.sum(1) - 1).abs() < 1e-2).all()):
                if torch.equal(squashed.float(), output):
                    return cls(probabilities=True, squashed=True)
                if not single and torch.equal(squashed.log().float(), output):
                    return cls(probabilities=False, squashed=True)
        in_range = bool(((output >= 0) & (output <= 1)).all())
        if not single:
            # Attention has softmaxes too, but only a vote gives nothing but shares or their logarithms.
            is_share = bool((output >= 0).all() | (output <= 1e-6).all())
            votes = is_share and any(shape[-1] == output.shape[1] and len(shape) <= 3 for shape in seen.shapes)
            return cls(in_range and (votes or bool(((output.sum(1) - 1).abs() < 1e-4).all())), votes=votes)
        if in_range and not isinstance(loss, torch.nn.BCELoss | torch.nn.BCEWithLogitsLoss):
            raise ValueError(
                "The model has one output, which could be a probability or a logit. Say which by giving the "
                "estimator `loss=BCELoss()` or `loss=BCEWithLogitsLoss()`."
            )
        return cls(in_range and isinstance(loss, torch.nn.BCELoss))

    def logits(self, forward: Forward, x: Tensor) -> Tensor:
        """(N, classes), with two classes for a single output."""
        if not self.squashed:
            return self._read(forward(x), None)
        with _Squashes() as seen:
            return self._read(forward(x), seen)

    def _read(self, output: Tensor, seen: _Squashes | None) -> Tensor:
        if self.squashed:
            assert seen is not None
            assert seen.last is not None
            output = seen.last[0].reshape(len(output), -1).float()
        elif self.probabilities:
            output = torch.cat([1 - output, output], 1) if output.shape[1] == 1 else output
            output = output.clamp(min=torch.finfo(output.dtype).tiny).log()
        output = output.clamp(min=SWITCHED_OFF)
        return torch.cat([torch.zeros_like(output), output], 1) if output.shape[1] == 1 else output
