"""Reads a CSV file as people and spreadsheets save it."""

import csv
import itertools
import re
import warnings
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from gzip import BadGzipFile
from pathlib import Path
from typing import IO

import pandas as pd
from packaging.version import Version
from pandas.io.common import get_handle

DELIMITERS = ",;\t|"
LINES_SEARCHED = 50
# Before 3.1, pandas' default parser could change a float's last digit.
EXACT_FLOATS = {"float_precision": "round_trip"} if Version(pd.__version__) < Version("3.1") else {}


@dataclass(frozen=True)
class Header:
    """Where a table starts.

    :param cells: Its first row, without surrounding spaces.
    :param line: The index of that row's line.
    :param padded: Whether that row or the last cell of the next had such spaces.
    """

    path: Path
    cells: list[str]
    line: int
    delimiter: str
    line_feed: bool
    padded: bool


def plain_name(cell: str) -> str:
    """A column's name without its letter case and separators.

    >>> plain_name(" Clean prediction"), plain_name("clean_prediction")
    ('cleanprediction', 'cleanprediction')
    """
    return re.sub(r"[\s_-]+", "", cell).casefold()


@contextmanager
def opened(path: Path) -> Iterator[IO[str]]:
    """The text, unpacked as pandas would by the file's ending."""
    try:
        with get_handle(path, "r", encoding="utf-8-sig", compression="infer") as handles:
            yield handles.handle
    except (ValueError, EOFError, BadGzipFile, zlib.error, csv.Error, pd.errors.ParserWarning) as error:
        raise ValueError(
            f"{path} is damaged or is not a table in UTF-8. Save it as CSV UTF-8. The cause: {error}"
        ) from error


def find_header(path: Path, fits: Callable[[list[str]], bool]) -> Header | None:
    """The first row that ``fits`` under some delimiter, below any titles and empty rows."""
    with opened(path) as file:
        lines = list(itertools.islice(file, LINES_SEARCHED))
        for (index, line), delimiter in itertools.product(enumerate(lines), DELIMITERS):
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            if fits(cells):
                edges = "".join([line, *(row.rpartition(delimiter)[2] for row in lines[index + 1 : index + 2])])
                padded = bool(re.search(rf"(^|[{delimiter}]) | ([{delimiter}]|\r?$)", edges, re.MULTILINE))
                return Header(path, cells, index, delimiter, not line.endswith(("\r\n", "\r")), padded)
    return None


def read_rows(header: Header, text: Collection[int], *, is_data: bool = False) -> pd.DataFrame:
    """The rows that are not empty, with numbered columns, indexed by their row in a spreadsheet.

    :param text: The columns to keep as text. Others hold numbers if all their cells are plain numbers.
    :param is_data: The header is itself the first row.
    """
    skipped = header.line + (not is_data)
    with opened(header.path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        # pandas only warns when it drops the cells of a first row that is too long.
        warnings.simplefilter("error", pd.errors.ParserWarning)
        for _ in range(skipped):
            file.readline()
        rows = pd.read_csv(
            file,
            sep=header.delimiter,
            # Between line feeds, a carriage return is part of a cell.
            lineterminator="\n" if header.line_feed else None,
            names=range(len(header.cells)),
            index_col=False,
            dtype=dict.fromkeys(text, object),
            skipinitialspace=header.padded,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[""],
            **EXACT_FLOATS,
        )
    rows.index += skipped + 1
    empty = rows
    for column in rows:
        cells = empty[column]
        blank = [cell for cell in cells.unique() if isinstance(cell, str) and not cell.strip()]
        empty = empty[cells.isna() | cells.isin(blank)]
    return rows.drop(empty.index)
