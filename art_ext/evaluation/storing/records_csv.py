"""Records as CSV, which read the same after a spreadsheet has saved them again."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from art_ext.data.spreadsheets import Header, find_header, plain_name, read_rows
from art_ext.evaluation.records import COLUMNS, REQUIRED_COLUMNS
from art_ext.evaluation.tables.escaping import escape_csv, unescape_csv
from art_ext.metrics.table import STORED
from art_ext.storage import StrPath, as_path, replacing

FORMAT_VERSION = 1
KINDS = COLUMNS | dict.fromkeys(STORED, float)
NAMES = ("file", "model", "attack")
TRUTHS = dict.fromkeys(("true", "yes", "1", "1.0", "wahr", "vrai", "verdadero"), True) | dict.fromkeys(
    ("false", "no", "0", "0.0", "falsch", "faux", "falso"), False
)
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")
DECIMAL_COMMA = re.compile(r"-?(?![1-9]\d{0,2},\d{3}$)\d+,\d+([eE][-+]?\d+)?")
"""A number whose comma cannot be a separator of thousands."""


def write_records(records: pd.DataFrame, path: StrPath) -> None:
    """Save records as CSV, with a ``format_version`` column and names that cannot run as formulas."""
    names = {c: _each(records[c], lambda name: escape_csv(str(name))) for c in NAMES if c in records}
    table = records.assign(**names, format_version=FORMAT_VERSION).rename(columns=lambda c: escape_csv(str(c)))
    # Only with this line ending is a name with a carriage return put in quotes.
    with replacing(path) as file:
        table.to_csv(file, index=False, lineterminator="\r\n")


def read_records(path: StrPath) -> pd.DataFrame:
    """The records that ``write_records`` saved, with the very same names and numbers."""
    known = {plain_name(column): column for column in KINDS}
    header = find_header(as_path(path), lambda cells: len(known.keys() & map(plain_name, cells)) > 2)
    columns = [known.get(plain_name(cell), unescape_csv(cell)) for cell in header.cells] if header else []
    missing = [column for column in (*REQUIRED_COLUMNS, "format_version") if column not in columns]
    if header is None or missing:
        raise ValueError(f"{path} has no header with the columns {missing}. Pass a file that `write_records` saved.")
    if twice := [column for column in columns if column and columns.count(column) > 1]:
        raise ValueError(f"{path} has two columns named {twice[0]!r}. Delete one.")
    rows = read_rows(header, text=[at for at, column in enumerate(columns) if KINDS.get(column) is str])
    filled = {column or f"Unnamed: {at}": rows[at] for at, column in enumerate(columns) if column or rows[at].count()}
    texts = (cells for c, cells in filled.items() if KINDS.get(c) is float and not is_numeric_dtype(cells))
    decimal_comma = any(DECIMAL_COMMA.fullmatch(str(cell).strip()) for cells in texts for cell in cells)
    records = pd.DataFrame({column: _parsed(cells, column, header, decimal_comma) for column, cells in filled.items()})
    if len(others := set(records.pop("format_version")) - {FORMAT_VERSION}):
        raise ValueError(
            f"{path} does not hold records of format version {FORMAT_VERSION}, but of {others.pop()}. Read it with "
            "the release that wrote it, or with pandas.read_csv."
        )
    return _without_padding(records, header).reset_index(drop=True)


def _each(cells: pd.Series, change: Callable[[Any], Any]) -> pd.Series:
    return cells.map({cell: change(cell) for cell in cells.dropna().unique()})


def _without_padding(records: pd.DataFrame, header: Header) -> pd.DataFrame:
    """Spaces around a name belong to it, unless the file is padded or the name also occurs without them."""
    names = [column for column in NAMES if column in records]
    stripped = {}
    for column in names:
        spellings = set(records[column].dropna().unique())
        if any(name != name.strip() and (header.padded or name.strip() in spellings) for name in spellings):
            stripped[column] = _each(records[column], str.strip)
    if stripped and not records.assign(**stripped).duplicated(["image", *names]).any():
        records = records.assign(**stripped)
    return records.assign(**{column: _each(records[column], unescape_csv) for column in names})


def _parsed(cells: pd.Series, column: str, header: Header, decimal_comma: bool) -> pd.Series:
    kind = KINDS.get(column)
    if column == "phase":
        return cells.fillna("").astype(str).str.strip()
    if kind is str:
        return cells if column in NAMES else _each(cells, lambda c: (c.lower() if column == "output" else c).strip())
    if kind is None and not decimal_comma:
        return cells

    def refusal(row: Any, problem: str) -> ValueError:
        cell = "nothing" if pd.isna(cells[row]) else repr(str(cells[row]))
        return ValueError(f"Row {row} of {header.path} has {cell} under `{column}`. {problem}.")

    if kind is bool:
        values = _each(cells, lambda cell: TRUTHS.get(str(cell).strip().lower()))
        if (wrong := values.isna() & (cells.notna() | (column in REQUIRED_COLUMNS))).any():
            raise refusal(wrong.idxmax(), "It must be True or False")
        return values if values.isna().any() else values.astype(bool)
    values = cells
    if not is_numeric_dtype(cells):
        texts = _each(cells, lambda cell: str(cell).strip().lower().replace("−", "-"))
        texts = texts.mask(texts.isin(MISSING if kind else [""])).dropna()
        values = _each(texts, _number).reindex(cells.index).astype(float)
        if (wrong := values[texts.index].isna()).any():
            if kind is None:
                return cells
            raise refusal(wrong.idxmax(), "It must be a number")
        commas = texts[texts.str.contains(",")] if len(texts) else texts
        if len(commas) and not (decimal_comma and kind is not int) and not commas.str.fullmatch(DECIMAL_COMMA).any():
            raise refusal(commas.index[0], "The comma may mark decimals or thousands. Save it with decimal points")
    if kind is not int:
        return values.astype(float) if kind else values
    if (wrong := ~np.isfinite(values) | (values % 1 != 0)).any():
        raise refusal(wrong.idxmax(), "It must be a whole number, with no separator of thousands")
    return values.astype(np.int64)


def _number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return np.nan
