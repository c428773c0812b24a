"""All that a training run must carry from one epoch to the next."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor


class TrainingState:
    """The model, its optimiser and scheduler, a running average of the weights, and the history."""

    FIELDS = ("model", "average", "optimizer", "scheduler", "history")

    def __init__(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer, scheduler: Any, decay: float) -> None:
        self.model, self.optimizer, self.scheduler, self.decay = model, optimizer, scheduler, decay
        self.average = _copy(model.state_dict()) if decay else {}
        self.history: list[dict[str, float]] = []

    def update_average(self, step: int) -> None:
        # Early on the memory is shorter, so that the starting weights do not linger in a short run.
        weight = 1 - min(self.decay, (1 + step) / (10 + step))
        present = self.model.state_dict() if self.decay else {}
        if reals := [name for name, value in present.items() if value.is_floating_point()]:
            torch._foreach_lerp_([self.average[name] for name in reals], [present[name] for name in reals], weight)
        for name in present.keys() - reals:
            self.average[name].copy_(present[name])

    def adopt_average(self) -> None:
        if self.decay:
            self.model.load_state_dict(self.average)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """The model with the weights that training would end on now."""
        own = _copy(self.model.state_dict())
        try:
            self.adopt_average()
            yield
        finally:
            self.model.load_state_dict(own)

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "average": self.average,
            "optimizer": _plain(self.optimizer.state_dict()),
            "scheduler": None if self.scheduler is None else _plain(self.scheduler.state_dict()),
            "history": self.history,
        }

    def load_state_dict(self, content: dict[str, Any]) -> None:
        self.model.load_state_dict(content["model"])
        self.optimizer.load_state_dict(content["optimizer"])
        if self.scheduler is not None:
            self.scheduler.load_state_dict(content["scheduler"])
        for name, value in content["average"].items():
            self.average[name].copy_(value)
        self.history = content["history"]


def _copy(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in weights.items()}


def _plain(value: Any) -> Any:
    """NumPy numbers, as a user's schedule may give, would make the file unreadable with `weights_only`."""
    if type(value) in (dict, Counter, OrderedDict):
        return type(value)({_plain(key): _plain(item) for key, item in value.items()})
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if isinstance(value, range):
        return list(value)
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
