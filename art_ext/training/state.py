"""All that a training run must carry from one epoch to the next, and its checkpoint file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler

FORMAT_VERSION = 1


class TrainingState:
    """The model, its optimiser and scheduler, a running average of the weights, and the history.

    :param settings: Plain values that a checkpoint must share with this run to be resumed.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        scheduler: LRScheduler | None,
        decay: float,
        settings: dict[str, Any],
    ) -> None:
        self.model, self.optimizer, self.scheduler = model, optimizer, scheduler
        self.decay, self.settings = decay, settings
        self.average = _copy(model.state_dict()) if decay else {}
        self.history: list[dict[str, float]] = []

    def update_average(self, step: int) -> None:
        # Early on the memory is shorter, so that the starting weights do not linger in a short run.
        weight = 1 - min(self.decay, (1 + step) / (10 + step))
        for name, value in self.model.state_dict().items() if self.decay else ():
            if value.is_floating_point():
                self.average[name].lerp_(value, weight)
            else:
                self.average[name].copy_(value)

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

    def save(self, path: Path) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "settings": self.settings,
            "model": self.model.state_dict(),
            "average": self.average,
            "optimizer": _plain(self.optimizer.state_dict()),
            "scheduler": None if self.scheduler is None else _plain(self.scheduler.state_dict()),
            "history": self.history,
        }
        save_atomically(content, path)

    def load(self, path: Path, nb_epochs: int) -> None:
        content = torch.load(path, map_location="cpu", weights_only=True)
        if not isinstance(content, dict) or content.get("format_version") != FORMAT_VERSION:
            raise ValueError(f"{path} is not a training checkpoint of format {FORMAT_VERSION}. Name another file.")
        changed = [name for name, value in self.settings.items() if content["settings"].get(name) != value]
        if changed:
            raise ValueError(
                f"{path} comes from a run with other settings: {', '.join(changed)}. "
                "Restore those to resume it, or name another checkpoint file."
            )
        if len(content["history"]) - 1 > nb_epochs:
            raise ValueError(f"{path} is already past epoch {nb_epochs}. Raise `nb_epochs`, or name another file.")
        self.model.load_state_dict(content["model"])
        self.optimizer.load_state_dict(content["optimizer"])
        if self.scheduler is not None:
            self.scheduler.load_state_dict(content["scheduler"])
        for name, value in content["average"].items():
            self.average[name].copy_(value)
        self.history = content["history"]


def save_atomically(content: object, path: Path) -> None:
    """A kill at any moment leaves either the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    with partial.open("wb") as file:
        torch.save(content, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def _copy(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in weights.items()}


def _plain(value: Any) -> Any:
    """NumPy numbers, as a user's schedule may give, would make the file unreadable with `weights_only`."""
    if type(value) is dict:
        return {key: _plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
