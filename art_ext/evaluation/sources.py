"""Cut arrays and data loaders into shards, without holding more than one at a time."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from art_ext.inputs import as_array


class Shard(NamedTuple):
    """Consecutive images; ``start`` is the position of the first."""

    start: int
    x: np.ndarray
    y: np.ndarray
    targets: np.ndarray | None


def default_shard_size(image_shape: tuple[int, ...]) -> int:
    """Enough images to keep a GPU busy. It ignores the device, as shards seed ART's random attacks."""
    return max(8, min(512, 2**24 // math.prod(image_shape)))


def loader_batches(loader: Iterable[Any]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for batch in loader:
        if not isinstance(batch, list | tuple) or len(batch) != 2:
            raise ValueError("Each batch of `x` must be a pair (images, labels). Change the data set's items.")
        x, y = as_array(batch[0]), as_array(batch[1])
        if y.shape[:1] != x.shape[:1]:
            raise ValueError(f"A batch has images {x.shape} and labels {y.shape}. Give one label per image.")
        yield x, y


def cut_into_shards(
    batches: Iterable[tuple[np.ndarray, np.ndarray]], size: int, targets: np.ndarray | None
) -> Iterator[Shard]:
    """Shards of ``size`` images, the last aside, whatever the size of the batches."""
    start, held = 0, 0
    pieces: list[tuple[np.ndarray, np.ndarray]] = []

    def joined() -> Shard:
        x, y = (np.concatenate(arrays) for arrays in zip(*pieces, strict=True))
        return Shard(start, x, y, None if targets is None else targets[start : start + len(x)])

    for x, y in batches:
        while len(x):
            room = size - held
            pieces.append((np.array(x[:room]), np.array(y[:room])))
            held, x, y = held + len(pieces[-1][0]), x[room:], y[room:]
            if held == size:
                yield joined()
                start, held, pieces = start + size, 0, []
    if pieces:
        yield joined()
