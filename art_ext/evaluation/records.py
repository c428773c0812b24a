"""The table with a row per image and attack: what follows from it, and its CSV form."""

import os
from typing import Any

import pandas as pd

from art_ext.evaluation.escaping import escape_csv, unescape_csv
from art_ext.metrics.table import METRICS

FORMAT_VERSION = 1
REQUIRED_COLUMNS = ("image", "attack", "label", "clean_prediction", "prediction", "success")


def outcomes(records: pd.DataFrame) -> pd.DataFrame:
    """Checked records with the metrics as tables show them (``ssim`` becomes 1 - SSIM) and three flags.

    ``correct``: right before the attack. ``robust``: right before and after. ``broken``: right before,
    wrong after, and at the target if there is one.
    """
    if missing := [column for column in REQUIRED_COLUMNS if column not in records]:
        raise ValueError(f"The records lack the columns {missing}. Pass the records of `evaluate`.")
    if records.empty:
        raise ValueError("The records are empty. Evaluate at least one image.")
    if records[list(REQUIRED_COLUMNS)].isna().any(axis=None):
        raise ValueError(f"The records have gaps in {REQUIRED_COLUMNS}. Read a CSV file with `read_records`.")
    if records.duplicated(["image", "attack"]).any():
        raise ValueError(
            "The records hold an image twice under one attack. Select the rows of one model and run, "
            "or rename the attacks."
        )
    correct = records["clean_prediction"] == records["label"]
    robust = correct & (records["prediction"] == records["label"])
    complements = {
        column: 1 - records[column]
        for column, measure in METRICS.items()
        if measure.shown_as_complement and column in records
    }
    return records.assign(
        attack=records["attack"].astype(str),
        correct=correct,
        robust=robust,
        broken=correct & ~robust & records["success"].astype(bool),
        **complements,
    ).reset_index(drop=True)


def write_records(records: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Save records as CSV, with a ``format_version`` column and attack names that cannot run as formulas."""
    names = records["attack"].astype(str).map(escape_csv)
    records.assign(attack=names, format_version=FORMAT_VERSION).to_csv(path, index=False)


def read_records(path: str | os.PathLike[str]) -> pd.DataFrame:
    """The records that ``write_records`` saved, with the very same names and numbers."""
    # pandas' own parser has not always kept a float's last digit.
    converters: dict[str, Any] = dict.fromkeys([*METRICS, "seconds"], lambda text: float(text or "nan"))
    converters["attack"] = unescape_csv
    records = pd.read_csv(path, converters=converters, keep_default_na=False, na_values=[""])
    if "format_version" not in records or (records.pop("format_version") != FORMAT_VERSION).any():
        raise ValueError(
            f"{path} does not hold records of format version {FORMAT_VERSION}. Read it with the release "
            "that wrote it, or with pandas.read_csv."
        )
    return records
