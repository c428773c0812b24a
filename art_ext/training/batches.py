"""Training data as batches of images and labels, none of which is a single image if that can be helped."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from art.data_generators import DataGenerator
from art.estimators.classification import PyTorchClassifier

from art_ext import inputs
from art_ext.hashing import digest, fingerprint


class Batch(NamedTuple):
    """Images in the caller's layout, with class indices (N,) or soft labels (N, classes)."""

    images: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, x: Any, y: Any, classifier: PyTorchClassifier) -> "Batch":
        images = inputs.check_images(x, classifier)
        if len(images) == 0:
            raise ValueError("There are no images to train or validate on. Pass at least one.")
        return cls(images, _checked_labels(y, len(images), classifier.nb_classes))

    @property
    def classes(self) -> np.ndarray:
        return self.labels if self.labels.ndim == 1 else self.labels.argmax(1)

    def take(self, rows: np.ndarray | slice) -> "Batch":
        return Batch(self.images[rows], self.labels[rows])


@dataclass(frozen=True)
class Source:
    """The `count` batches of each epoch.

    :param describe: Gives what a checkpoint can know of the data, which may take a while.
    """

    batches: Callable[[int], Iterator[Batch]]
    count: int
    batch_size: int
    describe: Callable[[], dict[str, Any]]


def shuffled(data: Batch, batch_size: int, seed: int) -> Source:
    inputs.check_count("batch_size", batch_size, 1)
    size = len(data.images)
    count = min(math.ceil(size / batch_size), max(1, size // min(2, batch_size)))

    def batches(epoch: int) -> Iterator[Batch]:
        return map(data.take, np.array_split(np.random.default_rng([seed, epoch]).permutation(size), count))

    def describe() -> dict[str, Any]:
        images = (image.astype(np.float32).tobytes() for image in data.images)
        soft_labels = fingerprint(data.labels) if data.labels.ndim > 1 else None
        return {"data": digest(chain([data.classes.tobytes()], images), 32).hex(), "soft_labels": soft_labels}

    return Source(batches, count, int(batch_size), describe)


def generated(generator: DataGenerator, classifier: PyTorchClassifier) -> Source:
    if generator.size is None:
        raise ValueError("The generator has no `size`, so an epoch has no length. Build it with one.")
    size = int(generator.size)
    count = math.ceil(size / generator.batch_size)

    def read() -> Batch:
        x, y = generator.get_batch()
        batch = Batch.of(x, y, classifier)
        # A generator may fill the same arrays again while this batch waits.
        return Batch(batch.images.copy(), batch.labels.copy())

    def batches(epoch: int) -> Iterator[Batch]:
        waiting = read()
        for _ in range(count - 1):
            batch, waiting = _evened(waiting, read())
            yield batch
        yield waiting

    return Source(batches, count, int(generator.batch_size), lambda: {"data": size})


def _evened(first: Batch, second: Batch) -> tuple[Batch, Batch]:
    """A single image would break batch normalisation, so it gets half of its neighbour. Of three, one is shared."""
    if (len(first.images) == 1) == (len(second.images) == 1):
        return first, second
    labels = [first.labels, second.labels]
    if first.labels.ndim != second.labels.ndim:
        classes = np.arange(max(labels, key=np.ndim).shape[1])
        labels = [each if each.ndim > 1 else (each[:, None] == classes).astype(np.float32) for each in labels]
    both = Batch(np.concatenate([first.images, second.images]), np.concatenate(labels))
    cut = math.ceil(len(both.images) / 2)
    return both.take(slice(cut)), both.take(slice(min(cut, len(both.images) - 2), None))


def _checked_labels(y: Any, count: int, nb_classes: int) -> np.ndarray:
    try:
        rows = inputs.as_array(y)
    except ValueError:
        rows = np.empty(0)  # Ragged, which `as_labels` explains.
    if rows.shape != (count, nb_classes) or rows.dtype.kind != "f" or ((rows == 0) | (rows == 1)).all():
        return inputs.as_labels(y, count, nb_classes)
    valid = (rows.min(1) >= 0) & np.isclose(rows.sum(1), 1, atol=1e-2)
    if not valid.all():
        raise ValueError(
            f"Row {valid.argmin()} of `y` is no distribution. Soft labels are from 0 to 1 and add up to 1."
        )
    return rows.astype(np.float32)
