"""Turning whatever a model returns into logits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

Forward = Callable[[Tensor], Tensor]


class _LastSquash(TorchFunctionMode):
    """Sees what enters the last softmax or sigmoid. Its output may have saturated and lost the gradient."""

    logits: Tensor | None = None
    probabilities: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in ("softmax", "sigmoid") and args:
            self.logits, self.probabilities = args[0], result
        return result


@dataclass(frozen=True)
class Outputs:
    """How to read a model's outputs.

    :param probabilities: They are probabilities rather than logits.
    :param squashed: They come straight from a softmax or sigmoid, whose input can be used instead.
    """

    probabilities: bool
    squashed: bool

    @classmethod
    def of(cls, forward: Forward, sample: Tensor, loss: object) -> "Outputs":
        with torch.no_grad(), _LastSquash() as squash:
            output = forward(sample)
        if squash.probabilities is not None and torch.equal(squash.probabilities.flatten(), output.flatten()):
            single = output.numel() == len(output)
            if single or torch.allclose(output.sum(1), torch.ones_like(output[:, 0]), atol=1e-3):
                return cls(probabilities=True, squashed=True)
        in_range = bool(((output >= 0) & (output <= 1)).all())
        if output.numel() > len(output):
            return cls(in_range and bool(((output.sum(1) - 1).abs() < 1e-4).all()), squashed=False)
        if in_range and not isinstance(loss, torch.nn.BCELoss | torch.nn.BCEWithLogitsLoss):
            raise ValueError(
                "The model has one output, which could be a probability or a logit. Say which by giving the "
                "estimator `loss=BCELoss()` or `loss=BCEWithLogitsLoss()`."
            )
        return cls(in_range and isinstance(loss, torch.nn.BCELoss), squashed=False)

    def logits(self, forward: Forward, x: Tensor) -> Tensor:
        """(N, classes), with two classes for a single output."""
        if self.squashed:
            with _LastSquash() as squash:
                output = forward(x)
            assert squash.logits is not None
            logits = squash.logits.reshape(len(output), -1)
        else:
            logits = forward(x)
            logits = logits.reshape(len(logits), -1)
            if self.probabilities:
                logits = torch.cat([1 - logits, logits], 1) if logits.shape[1] == 1 else logits
                logits = logits.clamp(min=torch.finfo(logits.dtype).tiny).log()
        return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits
