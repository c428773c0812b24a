"""Reads the binary release of CIFAR-10 (Krizhevsky, 2009)."""

from numbers import Integral

import numpy as np

from art_ext.data.files import CIFAR10_FOLDER, fetch

CIFAR10_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")

_BATCH_SIZE = 10_000
_BATCHES = {"test": ["test_batch.bin"], "train": [f"data_batch_{number}.bin" for number in range(1, 6)]}
_RECORD = np.dtype([("label", np.uint8), ("pixels", np.uint8, (3, 32, 32))])


def load_cifar10(split: str = "test", count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Load the first images of a split, reading only the batches that hold them.

    :param split: ``"test"`` (10,000 images) or ``"train"`` (50,000).
    :param count: How many images; all by default.
    :return: float32 images (N, 3, 32, 32) in [0, 1] and int64 labels (N,).
    """
    if split not in _BATCHES:
        raise ValueError(f"split must be 'test' or 'train', got {split!r}.")
    size = _BATCH_SIZE * len(_BATCHES[split])
    if count is None:
        count = size
    if not isinstance(count, Integral) or not 0 <= count <= size:
        raise ValueError(f"count must be a whole number from 0 to {size} for {split!r}, got {count!r}.")

    records = np.empty(count, _RECORD)
    for start, batch in zip(range(0, count, _BATCH_SIZE), _BATCHES[split], strict=False):
        part = records[start : start + _BATCH_SIZE]
        part[:] = np.fromfile(fetch(f"{CIFAR10_FOLDER}/{batch}"), _RECORD, count=len(part))
    return np.divide(records["pixels"], 255, dtype=np.float32), records["label"].astype(np.int64)
