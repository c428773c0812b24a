"""A user's own folder of labelled images."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset

from art_ext.data.classes import IMAGENET_CLASSES, REMEDY, Classes, Synonyms, imagenet_synonyms, number_classes
from art_ext.data.labels import IMAGE_NAME, Table, match_files, number_table, read_labels
from art_ext.data.pictures import CentreCrop, Resize, check_size, read_image
from art_ext.hashing import digest
from art_ext.image_format import ImageFormat
from art_ext.storage import StrPath, as_path, printable

DEFAULT_LABELS = "labels.csv"
SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir")


@dataclass(eq=False, repr=False)
class ImageFolder(Dataset[tuple[torch.Tensor, int]]):
    """Items are (image, label), with the image float32 in [0, 1]. `image_folder` makes one.

    :ivar files: Each image's path below ``folder``, with forward slashes.
    :ivar classes: The name of each label.
    :ivar numbering: What decided the labels: "index", "alphabet", "imagenet" or the "given" classes.
    :ivar layout: That of the classifier which the images are for. Without one they are (C, H, W).
    """

    folder: Path
    files: list[str]
    labels: list[int]
    classes: list[str]
    numbering: str
    resize: Resize | None
    grey: bool
    bits: int | None
    layout: ImageFormat | None

    @property
    def preparation(self) -> str:
        """A hash of what becomes of a file: its pixels and, where a model decided them, its label."""
        probe = Image.radial_gradient("L").resize((300, 200)).convert("L" if self.grey else "RGB")
        classes = self.classes if self.numbering in ("given", "imagenet") else []
        settings = (classes, self.grey, self.bits, self.layout is None or self.layout.channels_first)
        return digest([self.resize(probe) if self.resize else b"", ascii(settings)]).hex()

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        levels = read_image(self.folder / self.files[index], self.resize, self.grey, self.bits)
        image = torch.from_numpy(np.divide(levels, 255, dtype=np.float32, order="C"))
        return image if self.layout is None else self.layout.outward(image[None])[0].contiguous(), self.labels[index]


def image_folder(
    path: StrPath,
    size: int | tuple[int, int] | None = None,
    labels: StrPath | Mapping[str, int | str] | None = None,
    *,
    classes: Sequence[str] | str | None = None,
    grey: bool = False,
    like: Any = None,
    bits: int | None = None,
) -> ImageFolder:
    """The images in a folder as a torch data set, which reads each one when it is asked for.

    :param path: Has a subfolder per class, unless there are ``labels``.
    :param size: A side or (height, width), to which each image's centre is cropped and resized.
    :param labels: A table with the columns ``file`` and ``label``, or a mapping. By default the
        folder's ``labels.csv``, if it has one.
    :param classes: The model's class names in label order, or ``"imagenet"``. By default numbers are
        indices, ImageNet's names and WordNet ids are ImageNet's classes, and other names count alphabetically.
    :param grey: Give one channel instead of three.
    :param like: An ART classifier. Unless ``size`` or ``classes`` say otherwise, images get its shape and layout
        and, where its publisher is known, that one's resizing, crop and classes.
    :param bits: How many bits are in use in 16-bit files, such as 12.
    """
    folder = as_path(path)
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder. Pass the folder that holds the images.")
    if bits not in (None, *range(1, 17)):
        raise ValueError(f"`bits` must be a whole number up to 16, got {bits!r}.")
    resize, known, layout = None if size is None else _crop_to(size), _synonyms(classes), None
    if like is not None:
        layout = ImageFormat.of(like.input_shape, getattr(like, "channels_first", None))
        resize = resize or getattr(like, "pipeline", None) or _crop_to(layout.image_shape[1:])
        known = known or getattr(like, "synonyms", None)
        known = known or (imagenet_synonyms() if like.nb_classes == IMAGENET_CLASSES else None)
        grey = grey or layout.image_shape[0] == 1
    named, numbered = _labelled(folder, labels, known)
    indices = [numbered.labels[name] for name in named.values()]
    names = [printable(name, "utf-8") for name in numbered.names]
    return ImageFolder(folder, list(named), indices, names, numbered.rule, resize, grey, bits, layout)


def _crop_to(size: Any) -> Resize:
    sides = np.ravel(size).tolist()
    if not (len(sides) in (1, 2) and all(isinstance(side, int) and side > 0 for side in sides)):
        raise ValueError(f"`size` must be a number of pixels or (height, width), got {size!r}.")
    check_size((sides[0], sides[-1]), "That `size`")
    return CentreCrop((sides[0], sides[-1]))


def _synonyms(classes: Sequence[str] | str | None) -> Synonyms | None:
    if not isinstance(classes, str):
        return None if classes is None else tuple((str(name),) for name in classes)
    if classes != "imagenet":
        raise ValueError(f'`classes` must be "imagenet" or the names in label order, got {classes!r}.')
    return imagenet_synonyms()


def _labelled(folder: Path, labels: Any, known: Synonyms | None) -> tuple[dict[str, str], Classes]:
    """Each file's class, and how the classes are numbered."""
    files = sorted(filter(IMAGE_NAME.fullmatch, _files_below(folder)))
    if not files:
        raise ValueError(f"{folder} holds no images. Pass a folder of PNG, JPEG or similar files.")
    if labels is None and (folder / DEFAULT_LABELS).is_file():
        labels = folder / DEFAULT_LABELS
    source: object = folder
    table = None
    if isinstance(labels, str | os.PathLike):
        path = as_path(labels)
        source = path = folder / path if not path.exists() and (folder / path).exists() else path
        table = read_labels(path)
    elif labels is not None:
        source, table = "`labels`", Table(list(map(str, labels)), [str(label) for _, label in labels.items()], {})
    named = _by_subfolder(folder, files) if table is None else match_files(table, files, folder, source)
    try:
        numbered = (
            number_classes(list(named.values()), known, folders=True) if table is None else number_table(table, known)
        )
    except ValueError as error:
        raise ValueError(f"In {source}, {error}") from None
    if table is None and numbered.rule == "alphabet":
        _check_no_empty_class(folder, numbered.names[-1])
    return named, numbered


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
        warnings.warn(f"Left out {len(loose)} images in no class subfolder, such as {folder / loose[0]}.", stacklevel=4)
    return named


def _check_no_empty_class(folder: Path, last_class: str) -> None:
    for entry in _entries(folder):
        if entry.is_dir() and entry.name < last_class and not _entries(Path(entry)):
            raise ValueError(
                f"{entry.path} is empty. If it is a class, it changes the labels of the classes after it. "
                f"Delete it, or {REMEDY}."
            )
