"""Cut arrays, data sets and data loaders into shards, without holding more than one at a time."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset, SequentialSampler, Subset, default_collate

from art_ext.data import ImageFolder
from art_ext.evaluation.storing.parts import Shard
from art_ext.hashing import digest
from art_ext.inputs import as_array
from art_ext.storage import printable

READ_AT_ONCE = 32
STRETCHES, STRETCH = 64, 8
"""A sample is this many runs of neighbours, so that a sorted data set shows several images of each class in it."""
IMAGE_KEYS = ("pixel_values", "image", "images", "img", "x", "input", "inputs", "data")
LABEL_KEYS = ("label", "labels", "y", "target", "targets", "class")
FILE_KEYS = ("file", "path", "filename", "file_name")


def default_shard_size(image_shape: tuple[int, ...], largest_batch: int) -> int:
    """Enough images to keep a GPU busy, and to fill any attack's batch."""
    return max(8, min(512, 2**24 // math.prod(image_shape)), largest_batch)


def fingerprints(rows: Iterable[Any]) -> np.ndarray:
    """A number for each image, which changes with any of its pixels."""
    return np.array([_as_number(as_array(row).astype(np.float32, copy=False).tobytes()) for row in rows], np.int64)


def key_of(file: str, occurrence: int = 0) -> int:
    return _as_number(ascii((file, occurrence)).encode())


def _as_number(content: bytes) -> int:
    return int.from_bytes(digest([content], 8), signed=True)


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
        self._x = self._whole = DataLoader(x, READ_AT_ONCE) if isinstance(x, Dataset) else x
        while isinstance(self._whole, DataLoader | Subset):
            self._whole = self._whole.dataset
        self.folder = self._whole if isinstance(self._whole, ImageFolder) else None
        if self.streamed:
            self._batches = self._read(self._x)
        else:
            images = np.atleast_1d(as_array(x))
            self.count = len(images)
            self._batches = iter([Shard(np.arange(len(images)), np.arange(len(images)), images, y)])
        first = next((batch for batch in self._batches if len(batch.x)), None)
        if first is None:
            raise ValueError(" ".join(["`x` holds no images. Pass at least one.", *self.unreadable.values()][:2]))
        self.first = first

    def all_files(self) -> list[str]:
        """Those of the data set that the images are taken from, as far as they are known without reading it."""
        return _files_of(self._whole) or []

    def sample(self, size: int) -> Iterator[Shard] | None:
        """Shards of images from all over the input; None if it can be read only once."""
        if self.count is None or (self.streamed and not isinstance(self._x.sampler, SequentialSampler)):
            return None
        starts = np.linspace(0, max(0, self.count - STRETCH), STRETCHES).astype(int)
        rows = np.unique((starts[:, None] + np.arange(STRETCH)).clip(max=self.count - 1))
        if not self.streamed:
            whole = self.first._replace(y=np.atleast_1d(as_array(self.first.y)))
            return map(whole.take, np.split(rows, range(size, len(rows), size)))
        chosen, loader = Subset(self._x.dataset, rows.tolist()), self._x
        again = DataLoader(chosen, loader.batch_size, collate_fn=loader.collate_fn, num_workers=loader.num_workers)
        return (shard._replace(positions=rows[shard.positions]) for shard in Source(again, None).shards(size))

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
                error = printable(item[0], "utf-8")
                self.unreadable[file] = error if file in error.replace(os.sep, "/") else f"{file}: {error}"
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
        keys, files = [], _as_text(files)
        for file in files:
            keys.append(key_of(file, self._files_seen[file]))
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
        return _as_text(dataset.files)
    if hasattr(dataset, "imgs") and hasattr(dataset, "class_to_idx"):  # torchvision's ImageFolder
        return _as_text(os.path.relpath(path, dataset.root).replace(os.sep, "/") for path, _ in dataset.imgs)
    return None


def _as_text(files: Iterable[Any]) -> list[str]:
    """A name in another encoding, such as Latin-1, gets escapes for the bytes that are not UTF-8."""
    return [printable(os.fspath(file), "utf-8") for file in files]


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
