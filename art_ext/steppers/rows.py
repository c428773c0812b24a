"""Named tuples of tensors or arrays that have one row for each image, or for each slot of a batch."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

T = TypeVar("T")


def each(function: Callable[..., Any], first: T, *others: T) -> T:
    """The function of every field, at any depth. A field that is None stays so."""
    return tree_map(lambda *fields: None if fields[0] is None else function(*fields), first, *others)


def take(whole: T, rows: Any) -> T:
    return each(lambda values: values[rows], whole)


def join(parts: Sequence[T]) -> T:
    if len(parts) == 1:
        return parts[0]
    return each(lambda *pieces: torch.cat(pieces) if isinstance(pieces[0], Tensor) else np.concatenate(pieces), *parts)


def put(whole: T, rows: Any, part: T) -> None:
    each(lambda values, new: values.__setitem__(rows, new), whole, part)


def where(chosen: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Whole rows of `first` or of `second`."""
    return torch.where(chosen.view(-1, *[1] * (max(first.ndim, second.ndim) - 1)), first, second)


def dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).flatten(1).sum(1)


def apart(points: Tensor) -> np.ndarray:
    """The rows as an array of tensors, so that the host can deal them out without waiting for the device."""
    return np.fromiter(points.unbind(), object, len(points))


def together(points: np.ndarray) -> Tensor:
    return torch.stack(points.tolist())
