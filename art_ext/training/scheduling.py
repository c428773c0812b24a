"""Steps a learning-rate scheduler as it expects, or refuses it before training."""

import copy
import warnings
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR

Unit = Literal["epoch", "batch"]
LONGEST_WARM_UP = 20
"""In epochs. A rate that rises for more steps than this, and than the run has epochs, is counted in batches."""


@dataclass(frozen=True)
class Schedule:
    """:param scheduler: PyTorch's, timm's or None. timm's know their own unit, and are told of both."""

    scheduler: Any
    unit: Unit

    @classmethod
    def of(cls, scheduler: Any, unit: Unit | None, epochs: int, batches: int) -> "Schedule":
        """:param batches: In each epoch."""
        if unit not in (None, "epoch", "batch"):
            raise ValueError(f'`scheduler_step` must be "epoch" or "batch", got {unit!r}.')
        if unit is None and isinstance(scheduler, OneCycleLR | CyclicLR):
            unit = "batch" if getattr(scheduler, "total_steps", np.inf) > epochs + 1 else "epoch"
        if unit is None and not hasattr(scheduler, "step_update") and _fits_batches(scheduler, epochs, batches):
            raise ValueError(
                f"The scheduler seems to count this run's {epochs * batches} batches, and would be stepped after each "
                f'of its {epochs} epochs. Say which is meant, with scheduler_step="batch" or "epoch".'
            )
        return cls(scheduler, unit or "epoch")

    def after_batch(self, done: int) -> None:
        if hasattr(self.scheduler, "step_update"):
            self.scheduler.step_update(done)
        elif self.scheduler is not None and self.unit == "batch":
            self.scheduler.step()

    def after_epoch(self, done: int, loss: float, robust_accuracy: float) -> None:
        # timm's plateau scheduler wraps PyTorch's.
        mode = getattr(getattr(self.scheduler, "lr_scheduler", self.scheduler), "mode", None)
        watched = {"min": [loss], "max": [robust_accuracy]}.get(str(mode), [])
        if hasattr(self.scheduler, "step_update"):
            self.scheduler.step(done, *watched)
        elif self.scheduler is not None and self.unit == "epoch":
            self.scheduler.step(*watched)

    def rehearse(self, epochs: range, batches: int) -> None:
        """Take a copy through these epochs, so that it cannot fail after some of them have been trained."""
        twin = replace(self, scheduler=_copied(self.scheduler))
        try:
            with warnings.catch_warnings(action="ignore"):
                for epoch in epochs if twin.scheduler else ():
                    for done in range((epoch - 1) * batches, epoch * batches):
                        twin.after_batch(done + 1)
                    twin.after_epoch(epoch, 1.0, 1.0)
        except Exception as error:
            raise ValueError(
                f"The scheduler cannot be stepped after each {self.unit} of {len(epochs)} epochs with {batches} "
                f"batches each. Correct its length or `scheduler_step`. The cause: {error}"
            ) from error


def _fits_batches(scheduler: Any, epochs: int, batches: int) -> bool:
    """Whether a copy takes far more steps than there are epochs to warm up, or ends about with the last batch."""
    twin, total, rates = _copied(scheduler), epochs * batches, []
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        for _ in range(2 * total + 2):
            rates.append(max(float(group["lr"]) for group in twin.optimizer.param_groups))
            twin.step()
    if len(rates) < 2:
        return False
    peak = int(np.isclose(rates, max(rates), 1e-9, 0).argmax())
    end = peak + int(np.isclose(rates[peak:], min(rates[peak:]), 1e-9, 0).argmax())
    # A run of an epoch or two is often a part of a longer one, so there only a close match counts.
    earliest = total / 2 if epochs > 2 else total - epochs - 1
    return max(epochs, LONGEST_WARM_UP) < peak <= total or (2 * epochs < end and earliest <= end <= total)


def _copied(scheduler: Any) -> Any:
    """With an optimiser of its own that shares the weights; None if it cannot be copied."""
    with suppress(AttributeError, TypeError):
        optimizer = scheduler.optimizer
        shared = {id(weight): weight for group in optimizer.param_groups for weight in group["params"]}
        return copy.deepcopy(scheduler, shared | {id(optimizer.state): defaultdict(dict)})
    return None
