"""Reads a folder that `evaluate` wrote in format 1: one model, and a file per shard with all its attacks."""

from pathlib import Path

import numpy as np
import pandas as pd

from art_ext.evaluation.archive import read_arrays
from art_ext.evaluation.joining import Examples, once_each
from art_ext.evaluation.predictions import MOST_CHANNELS
from art_ext.evaluation.sanity import findings
from art_ext.evaluation.shards import FINGERPRINT_KEY
from art_ext.evaluation.study import FORMAT1_FILES

PREFIX = "records."


def read_format1(folder: Path) -> tuple[pd.DataFrame, Examples | None, tuple[str, ...]] | None:
    """The records, examples and warnings; None if there are no records."""
    shards = [read_arrays(path, last=FINGERPRINT_KEY) for path in sorted(folder.glob(FORMAT1_FILES))]
    if not shards:
        return None

    def joined(key: str, axis: int = 0) -> np.ndarray:
        return np.concatenate([shard[key] for shard in shards], axis)

    records = pd.DataFrame({key.removeprefix(PREFIX): joined(key) for key in shards[0] if key.startswith(PREFIX)})
    records = records.sort_values("image", kind="stable", ignore_index=True)
    examples = None
    if len(x := joined("x")):
        x_adv = dict(zip(records["attack"].unique(), joined("x_adv", axis=1), strict=True))
        # This format kept neither the layout nor the range, which only the gallery needs.
        values = np.stack([x, *x_adv.values()])
        bounds = next(((0, top) for top in (1, 255) if values.min() >= 0 and values.max() <= top), None)
        examples = Examples.of(records["image"].unique()[: len(x)], x, x_adv, bounds, x.shape[1] <= MOST_CHANNELS)
    return records, examples, (*findings(records, {}), *once_each(map(str, joined("warnings"))))
