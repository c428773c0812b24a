"""Every attacked image of a study, read a shard at a time, so that it can be looked at or measured again."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from art_ext.evaluation.storing.parts import KEY, Part


@dataclass(frozen=True, eq=False)
class Kept:
    """The parts behind some records.

    :param positions: By key, each image's number in the records.
    """

    parts: list[Part]
    positions: pd.Series

    def rows_in(self, records: pd.DataFrame) -> Iterator[tuple[Part, np.ndarray]]:
        """Each part that has any of the records, with the row there of each of its own, or -1."""
        index = pd.MultiIndex.from_frame(records[["model", "attack", "image"]])
        for part in self.parts:
            images = self.positions.reindex(part.records[KEY], fill_value=-1).to_numpy()
            rows = index.get_indexer(pd.MultiIndex.from_product([[part.run.model], [part.run.attack], images]))
            if (rows >= 0).any():
                yield part, rows

    def images(self, records: pd.DataFrame) -> np.ndarray:
        """The attacked image of each record."""
        images = None
        for part, rows in self.rows_in(records):
            x_adv = part.all_images()["x_adv"]
            images = np.empty((len(records), *x_adv.shape[1:]), x_adv.dtype) if images is None else images
            images[rows[rows >= 0]] = x_adv[rows >= 0]
        assert images is not None
        return images
