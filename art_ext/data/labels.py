"""A table of labels, and which file each of its rows means."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from art_ext.data.spreadsheets import find_header, plain_name, read_rows

# In order of preference.
FILE_COLUMNS = "file filename filepath path imagepath imagefile image img photo imagename imageid id name".split()  # noqa: SIM905
LABEL_COLUMNS = "label labels class classid classindex classname category wnid synset target y".split()  # noqa: SIM905
IMAGE_NAME = re.compile(r".+\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|avif|heic|heif|p[pgbn]m)", re.IGNORECASE | re.DOTALL)


def read_labels(path: str | os.PathLike[str]) -> list[tuple[str, str]]:
    """The (file, label) of each row of a CSV file that names those columns, or that has just those two."""

    def columns(cells: list[str], names: Iterable[str]) -> list[int]:
        plain = list(map(plain_name, cells))
        return next(([at for at, cell in enumerate(plain) if cell == name] for name in names if name in plain), [])

    header = find_header(path, lambda cells: bool(columns(cells, FILE_COLUMNS) and columns(cells, LABEL_COLUMNS)))
    named = header is not None
    if header:
        chosen = columns(header.cells, FILE_COLUMNS) + columns(header.cells, LABEL_COLUMNS)
    else:
        header = find_header(path, lambda cells: sum(map(bool, cells)) > 1)
        filled = [at for at, cell in enumerate(header.cells) if cell] if header else []
        chosen = filled if header and IMAGE_NAME.fullmatch(header.cells[filled[0]]) else []
    if header is None or len(chosen) != 2:
        raise ValueError(
            f"{path} must have one column named `file` and one named `label`, where indices count from 0. "
            "Rename its columns."
        )
    rows = read_rows(header, text=range(len(header.cells)), is_data=not named)[chosen].fillna("")
    pairs = []
    for row, *cells in rows.itertuples():
        file, label = (cell.strip() for cell in cells)
        if not (file and label):
            raise ValueError(f"Row {row} of {path} has {file or label!r} without a file or a label. Fill or delete it.")
        pairs.append((file, label))
    return pairs


def match_files(pairs: Iterable[tuple[str, str]], files: list[str], folder: Path, source: object) -> dict[str, str]:
    """The label by file. A name may lack its extension or folders, and may be in another letter case."""
    exact = set(files)
    whole: dict[str, list[str]] = {}
    last: dict[str, list[str]] = {}
    for file in files:
        path = PurePosixPath(_plain(file))
        for key in {str(path), str(path.with_suffix(""))}:
            whole.setdefault(key, []).append(file)
        for key in {path.name, path.stem}:
            last.setdefault(key, []).append(file)
    labels: dict[str, str] = {}
    for name, label in pairs:
        key = str(PurePosixPath(_plain(name)))
        inside = key.rpartition(f"{_plain(folder.resolve().name)}/")[2]
        found = [name] if name in exact else whole.get(key) or whole.get(inside) or last.get(key) or [name]
        if len(found) > 1:
            raise ValueError(f"{name!r} in {source} may be {found[0]} or {found[1]}. Give its whole path in {folder}.")
        if labels.setdefault(found[0], label) != label:
            raise ValueError(f"{source} labels {name!r} both {labels[found[0]]!r} and {label!r}. Delete one row.")
    if not exact & labels.keys():
        raise ValueError(f"{source} names none of the images in {folder}. Give paths relative to that folder.")
    return labels


def _plain(path: str) -> str:
    return unicodedata.normalize("NFKC", path).replace("\\", "/").casefold()
