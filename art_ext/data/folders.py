"""A user's own folder of labelled images."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import Dataset

from art_ext.data.classes import Classes, number_classes
from art_ext.data.labels import IMAGE_NAME, match_files, read_labels
from art_ext.data.pictures import read_image

DEFAULT_LABELS = "labels.csv"
SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir")


class ImageFolder(Dataset[tuple[torch.Tensor, int]]):
    """Items are (image, label), with the image float32 (C, H, W) in [0, 1]. `image_folder` makes one.

    :ivar files: Each image's path below ``folder``, with forward slashes.
    :ivar classes: The name of each label.
    :ivar alphabetical: Whether only the order of the classes' names decided the labels.
    """

    def __init__(
        self, folder: Path, named: dict[str, str], classes: Classes, size: tuple[int, int] | None, grey: bool
    ) -> None:
        self.folder, self.size, self.grey = folder, size, grey
        self.files, self.labels = list(named), [classes.labels[name] for name in named.values()]
        self.classes, self.alphabetical = list(classes.names), classes.alphabetical

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        pixels = read_image(self.folder / self.files[index], self.size, self.grey)
        return torch.from_numpy(np.divide(pixels, 255, dtype=np.float32, order="C")), self.labels[index]


def image_folder(
    path: str | os.PathLike[str],
    size: int | tuple[int, int] | None = None,
    labels: str | os.PathLike[str] | Mapping[str, int | str] | None = None,
    *,
    classes: Sequence[str] | str | None = None,
    grey: bool = False,
) -> ImageFolder:
    """The images in a folder as a torch data set, which reads each one when it is asked for.

    :param path: Has a subfolder per class, unless there are ``labels``.
    :param size: A side or (height, width), to which each image's centre is cropped and resized.
    :param labels: A CSV file with the columns ``file`` and ``label``, or a mapping. By default the
        folder's ``labels.csv``, if it has one.
    :param classes: The model's class names in label order, or ``"imagenet"``. By default numbers are
        indices, ImageNet's names and WordNet ids are ImageNet's classes, and other names count alphabetically.
    :param grey: Give one channel instead of three.
    """
    folder = Path(path).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder. Pass the folder that holds the images.")
    sides = None if size is None else np.ravel(size).tolist()
    if sides is not None and not (len(sides) in (1, 2) and all(isinstance(s, int) and s > 0 for s in sides)):
        raise ValueError(f"`size` must be a number of pixels or (height, width), got {size!r}.")
    files = sorted(filter(IMAGE_NAME.fullmatch, _files_below(folder)))
    if not files:
        raise ValueError(f"{folder} holds no images. Pass a folder of PNG, JPEG or similar files.")
    if labels is None and (folder / DEFAULT_LABELS).is_file():
        labels = folder / DEFAULT_LABELS
    if labels is None:
        named = _by_subfolder(folder, files)
    elif isinstance(labels, str | os.PathLike):
        table = Path(labels).expanduser()
        table = folder / table if not table.exists() and (folder / table).exists() else table
        named = match_files(read_labels(table), files, folder, table)
    else:
        named = match_files(((str(file), str(label)) for file, label in labels.items()), files, folder, "`labels`")
    try:
        numbered = number_classes(list(named.values()), classes)
    except ValueError as error:
        raise ValueError(f"In {labels if isinstance(labels, str | os.PathLike) else folder}, {error}") from None
    if labels is None and numbered.alphabetical:
        _check_no_empty_class(folder, numbered.names[-1])
    return ImageFolder(folder, named, numbered, None if sides is None else (sides[0], sides[-1]), grey)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return [entry for entry in entries if not entry.name.startswith(".") and entry.name not in SYSTEM_FOLDERS]


def _files_below(folder: Path, parents: tuple[Path, ...] = ()) -> Iterator[str]:
    """Follows links, except one that leads back up."""
    if folder.resolve() not in parents:
        for entry in _entries(folder):
            if entry.is_dir():
                yield from (f"{entry.name}/{name}" for name in _files_below(Path(entry), (*parents, folder.resolve())))
            else:
                yield entry.name


def _by_subfolder(folder: Path, files: list[str]) -> dict[str, str]:
    named = {file: file.partition("/")[0] for file in files if "/" in file}
    if not named:
        raise ValueError(f"{folder} has no class subfolders. Make those, or give `labels`, a CSV of file and label.")
    if loose := [file for file in files if file not in named]:
        warnings.warn(f"Left out {len(loose)} images in no class subfolder, such as {folder / loose[0]}.", stacklevel=3)
    return named


def _check_no_empty_class(folder: Path, last_class: str) -> None:
    for entry in _entries(folder):
        if entry.is_dir() and entry.name < last_class and not _entries(Path(entry)):
            raise ValueError(
                f"{entry.path} is empty. If it is a class, it changes the labels of the classes after it. "
                "Delete it, or pass `classes=` with your model's class names in label order."
            )
