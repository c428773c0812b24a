"""A table of labels, and which file each of its rows means."""

import math
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pandas as pd

from art_ext.data.classes import NUMBER, REMEDY, Classes, Synonyms, loose, number_classes
from art_ext.data.spreadsheets import Header, find_header, opened, plain_name, read_rows

# In order of preference.
FILE_COLUMNS = "file filename filepath path imagepath imagefile image img photo imagename imageid id name".split()  # noqa: SIM905
LABEL_COLUMNS = "label labels class classid classindex classname category wnid synset target y".split()  # noqa: SIM905
IMAGE_NAME = re.compile(r".+\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|avif|heic|heif|p[pgbn]m)", re.IGNORECASE | re.DOTALL)
LISTED = re.compile(rf"(?P<file>{IMAGE_NAME.pattern})\s+(?P<label>.+?)(?:(?:\s+[\d.]+){{4}})?", re.IGNORECASE)
"""A line of a list such as ImageNet's val.txt: a file, a label and perhaps a box, with spaces between them."""


class Table(NamedTuple):
    """:param indices: By heading, each other column of whole numbers that gives every class one of its own."""

    files: list[str]
    labels: list[str]
    indices: dict[str, dict[str, int]]


def read_labels(path: Path) -> Table:
    """A table that names its columns, or a list of files that each have a label and perhaps a box."""
    header = find_header(path, lambda cells: bool(_named(cells, FILE_COLUMNS) and _named(cells, LABEL_COLUMNS)))
    if header:
        rows = read_rows(header, text=range(len(header.cells)))
        chosen = _named(header.cells, FILE_COLUMNS) + _named(header.cells, LABEL_COLUMNS)
    else:
        rows = _unnamed_rows(path).dropna(axis=1, how="all")
        has_box = rows.shape[1] == 6 and not NUMBER.fullmatch(str(rows.iloc[0, 1]))
        chosen = list(rows.columns[:2] if has_box else rows.columns)
    if len(chosen) != 2:
        raise ValueError(
            f"{path} must have one column named `file` and one named `label`, where indices count from 0. "
            "Rename its columns."
        )
    rows = rows.fillna("").map(str.strip)
    for row, file, label in rows[chosen].itertuples():
        if not (file and label):
            raise ValueError(f"Row {row} of {path} has {file or label!r} without a file or a label. Fill or delete it.")
    files, labels = (rows[column].tolist() for column in chosen)
    has_names = not all(map(NUMBER.fullmatch, labels))
    return Table(files, labels, _indices(rows, header, chosen[1]) if header and has_names else {})


def _named(cells: list[str], names: Iterable[str]) -> list[int]:
    """The columns that have the first of `names` that occurs."""
    plain = list(map(plain_name, cells))
    return next(([at for at, cell in enumerate(plain) if cell == name] for name in names if name in plain), [])


def _unnamed_rows(path: Path) -> pd.DataFrame:
    header = find_header(path, lambda cells: sum(map(bool, cells)) > 1)
    if header and not LISTED.fullmatch(first := next(filter(None, header.cells))):
        is_data = IMAGE_NAME.fullmatch(first)
        return read_rows(header, text=range(len(header.cells)), is_data=True) if is_data else pd.DataFrame()
    with opened(path) as file:
        lines = {row: line.strip() for row, line in enumerate(file, 1) if line.strip()}
    listed = {row: match.group("file", "label") for row, line in lines.items() if (match := LISTED.fullmatch(line))}
    # Above the first file there may be a title, and below it every line counts.
    start = min(listed, default=math.inf)
    cells = {row: listed.get(row, (line, None)) for row, line in lines.items() if row >= start}
    return pd.DataFrame(cells.values(), list(cells), dtype=object)


def _indices(rows: pd.DataFrame, header: Header, label: int) -> dict[str, dict[str, int]]:
    names, found = rows[label].map(loose), {}
    for at, heading in enumerate(header.cells):
        if not heading or plain_name(heading) in FILE_COLUMNS or not rows[at].str.fullmatch(r"\d+([.,]0+)?").all():
            continue
        numbers, is_label = rows[at].str.extract(r"(\d+)")[0].map(int), plain_name(heading) in LABEL_COLUMNS
        pairs = pd.DataFrame({"name": names, "number": numbers}).drop_duplicates()
        clash = pairs.duplicated("name") | pairs.duplicated("number")
        # With one image in each class, any column of different numbers would pass.
        if not clash.any() and (is_label or len(pairs) < len(rows) or numbers.max() < len(rows)):
            found[heading] = dict(zip(rows[label], numbers, strict=True))
        elif is_label and plain_name(header.cells[label]) != "label":
            raise ValueError(
                f"Row {clash.idxmax()} of {header.path} pairs `{header.cells[label]}` and `{heading}` otherwise than "
                "an earlier row. Correct it, or name the right column `label`."
            )
    return found


def number_table(table: Table, known: Synonyms | None) -> Classes:
    """Unless the model's classes are known, a table's own indices go before anything that its names suggest."""
    columns = {} if known else table.indices
    stated = next((columns[heading] for heading in columns if plain_name(heading) in LABEL_COLUMNS), None)
    if stated is None:
        numbered = number_classes(table.labels, known, folders=False)
    else:
        by_index = {index: name for name, index in stated.items()}
        plain = number_classes(list(map(str, by_index)), None, folders=False).names
        numbered = Classes(tuple(by_index.get(index, name) for index, name in enumerate(plain)), stated, "index")
    for heading, indices in columns.items():
        if indices != numbered.labels and (stated is None or plain_name(heading) in LABEL_COLUMNS):
            raise ValueError(
                f"the column `{heading}` numbers the classes in another way. If it holds the model's indices, make it "
                f"the only column named `label`. If not, delete it or {REMEDY}."
            )
    return numbered


def match_files(table: Table, files: list[str], folder: Path, source: object) -> dict[str, str]:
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
    for name, label in zip(table.files, table.labels, strict=True):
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
