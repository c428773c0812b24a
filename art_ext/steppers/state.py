"""Named tensors that have one row for each image, or for each slot of a batch."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor


class State:
    """Steppers replace a field instead of changing it in place, since fields may share memory."""

    def __init__(self, **fields: Tensor) -> None:
        vars(self).update(fields)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Tensor: ...
        def __setattr__(self, name: str, value: Tensor) -> None: ...

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self, rows: Tensor, names: Iterable[str] | None = None) -> "State":
        return State(**{name: getattr(self, name).index_select(0, rows) for name in names or vars(self)})

    def series(self, prefix: str) -> list[Tensor]:
        """The fields that `set_series` stored."""
        return [values for name, values in vars(self).items() if name.startswith(f"{prefix}:")]

    def set_series(self, prefix: str, tensors: Iterable[Tensor]) -> None:
        vars(self).update({f"{prefix}:{index}": values for index, values in enumerate(tensors)})

    @staticmethod
    def cat(states: Sequence["State"]) -> "State":
        if len(states) == 1:
            return states[0]
        return State(**{name: torch.cat([getattr(state, name) for state in states]) for name in vars(states[0])})


class Rows(State):
    """Some rows of a state. Reading a field gathers it, and setting one writes it back."""

    def __init__(self, whole: State, rows: Tensor) -> None:
        vars(self).update(_whole=whole, _rows=rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __getattr__(self, name: str) -> Tensor:
        return getattr(self._whole, name).index_select(0, self._rows)

    def __setattr__(self, name: str, value: Tensor) -> None:
        getattr(self._whole, name).index_copy_(0, self._rows, value)


def where(chosen: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Whole rows of `first` or of `second`."""
    return torch.where(chosen.view(-1, *[1] * (max(first.ndim, second.ndim) - 1)), first, second)
