"""Cut arrays, data sets and data loaders into shards, without holding more than one at a time."""

import hashlib
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader, Dataset, SequentialSampler, Subset, default_collate

from art_ext.data import ImageFolder
from art_ext.inputs import as_array

READ_AT_ONCE = 32
IMAGE_KEYS = ("pixel_values", "image", "images", "img", "x", "input", "inputs", "data")
LABEL_KEYS = ("label", "labels", "y", "target", "targets", "class")
FILE_KEYS = ("file", "path", "filename", "file_name")


class Shard(NamedTuple):
    """Some images, in the order of their ``positions`` in the input.

    :param keys: What names each image in every run: its file, as a number, or else its position.
    """

    positions: np.ndarray
    keys: np.ndarray
    x: np.ndarray
    y: np.ndarray
    files: np.ndarray | None = None
    targets: np.ndarray | None = None

    @property
    def start(self) -> int:
        return int(self.positions[0])

    def take(self, rows: Any) -> "Shard":
        return Shard._make(None if values is None else values[rows] for values in self)


def default_shard_size(image_shape: tuple[int, ...], largest_batch: int) -> int:
    """Enough images to keep a GPU busy, and to fill any attack's batch."""
    return max(8, min(512, 2**24 // math.prod(image_shape)), largest_batch)


def fingerprints(rows: Iterable[Any]) -> np.ndarray:
    """A number for each image, which changes with any of its pixels."""
    return np.array([_as_number(np.ascontiguousarray(as_array(row), np.float32).data) for row in rows], np.int64)


def _as_number(content: Any) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


class Source:
    """The images of one call.

    :ivar count: How many there are, or None until they have all been read.
    :ivar folder: The ``image_folder`` that they come from, if any.
    :ivar unreadable: The error for each file that has been left out so far.
    """

    def __init__(self, x: Any, y: Any) -> None:
        listed = y is None and isinstance(x, list) and all(isinstance(batch, tuple | Mapping) for batch in x)
        self.streamed = listed or isinstance(x, DataLoader | Dataset | Iterator)
        if self.streamed and y is not None:
            raise ValueError("The labels come from the batches of `x`. Pass y=None.")
        if not self.streamed and y is None:
            raise ValueError("Accuracy needs the true labels. Pass them as `y`.")
        self.unreadable: dict[str, str] = {}
        self._files_seen: Counter[str] = Counter()
        self.count: int | None = None
        self.folder = x
        while isinstance(self.folder, DataLoader | Subset):
            self.folder = self.folder.dataset
        self.folder = self.folder if isinstance(self.folder, ImageFolder) else None
        if self.streamed:
            self._batches = self._read(DataLoader(x, READ_AT_ONCE) if isinstance(x, Dataset) else x)
        else:
            images = np.atleast_1d(as_array(x))
            self.count = len(images)
            self._batches = iter([Shard(np.arange(len(images)), np.arange(len(images)), images, y)])
        first = next((batch for batch in self._batches if len(batch.x)), None)
        if first is None:
            raise ValueError(" ".join(["`x` holds no images. Pass at least one.", *self.unreadable.values()][:2]))
        self.first = first

    def shards(self, size: int) -> Iterator[Shard]:
        """Shards of ``size`` images, the last aside, whatever the size of the batches."""
        pieces: list[Shard] = []
        held, batch = 0, self.first._replace(y=np.atleast_1d(as_array(self.first.y)))
        while True:
            while len(batch.x):
                piece, batch = batch.take(slice(size - held)), batch.take(slice(size - held, None))
                # A loader may write its next batch into the same memory.
                pieces.append(piece._replace(x=np.array(piece.x), y=piece.y.copy()))
                if (held := held + len(piece.x)) == size:
                    yield _joined(pieces)
                    held, pieces = 0, []
            if (following := next(self._batches, None)) is None:
                break
            batch = following
        if pieces:
            yield _joined(pieces)

    def _read(self, loader: Any) -> Iterator[Shard]:
        files = None
        if isinstance(loader, DataLoader) and loader.batch_size is not None:
            if isinstance(loader.sampler, Sized) and not loader.drop_last:
                self.count = len(loader.sampler)
            files = _files_of(loader.dataset) if isinstance(loader.sampler, SequentialSampler) else None
        if files is not None and self.count and loader.collate_fn is default_collate:
            yield from self._read_files(loader, files)
            return
        start = 0
        for batch in loader:
            x, y, names = _parts(batch)
            yield self._batch(start, x, y, files[start : start + len(x)] if names is None and files else names)
            start += len(x)
        self.count = start

    def _read_files(self, loader: DataLoader[Any], files: list[str]) -> Iterator[Shard]:
        """One file at a time, so that an unreadable one costs only itself."""
        items = DataLoader(_Tolerant(loader.dataset), batch_size=1, num_workers=loader.num_workers)
        shape = None
        for position, (file, item) in enumerate(zip(files, items, strict=True)):
            if isinstance(item, list | tuple) and isinstance(item[0], str):
                self.unreadable[file] = item[0] if file in item[0].replace(os.sep, "/") else f"{file}: {item[0]}"
                continue
            x, y, _ = _parts(item)
            if x.shape != (shape := shape or x.shape):
                raise ValueError(
                    f"{file} has shape {x.shape[1:]} and the first image {shape[1:]}. Give `image_folder` a `size`."
                )
            yield self._batch(position, x, y, [file])

    def _batch(self, start: int, x: np.ndarray, y: np.ndarray, files: Any) -> Shard:
        positions = start + np.arange(len(x))
        if files is None:
            return Shard(positions, positions, x, y)
        keys = []
        for file in map(os.fspath, files):
            keys.append(_as_number(ascii((file, self._files_seen[file])).encode()))
            self._files_seen[file] += 1
        return Shard(positions, np.array(keys, np.int64), x, y, np.array(files, str))


class _Tolerant(Dataset[Any]):
    """Gives the error's text in place of an image that cannot be read."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        try:
            return self.dataset[index]
        except OSError as error:
            return str(error)


def _files_of(dataset: Any) -> list[str] | None:
    if isinstance(dataset, Subset):
        files = _files_of(dataset.dataset)
        return files and [files[index] for index in dataset.indices]
    if isinstance(dataset, ImageFolder):
        return dataset.files
    if hasattr(dataset, "imgs") and hasattr(dataset, "class_to_idx"):  # torchvision's ImageFolder
        return [os.path.relpath(path, dataset.root).replace(os.sep, "/") for path, _ in dataset.imgs]
    return None


def _parts(batch: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    """A batch's images, labels and, if it has them, file names."""
    files = None
    if isinstance(batch, Mapping):
        entries = {str(key).lower(): value for key, value in batch.items()}
        images, labels, files = (
            next((entries[key] for key in keys if key in entries), None) for keys in (IMAGE_KEYS, LABEL_KEYS, FILE_KEYS)
        )
        if images is None or labels is None:
            raise ValueError(f'A batch of `x` has the keys {list(batch)}. Name two of them "image" and "label".')
        batch = images, labels
    if not isinstance(batch, list | tuple) or len(batch) != 2:
        raise ValueError("Each batch of `x` must be a pair (images, labels) or a dict. Change the data set's items.")
    x, y = as_array(batch[0]), as_array(batch[1])
    if y.shape[:1] != x.shape[:1]:
        raise ValueError(f"A batch has images {x.shape} and labels {y.shape}. Give one label per image.")
    return x, y, files


def _joined(pieces: list[Shard]) -> Shard:
    return Shard._make(None if parts[0] is None else np.concatenate(parts) for parts in zip(*pieces, strict=True))
