"""What `evaluate` returns."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from art_ext.evaluation.shards import ShardError
from art_ext.evaluation.summary import Summary, summarise


@dataclass(frozen=True, eq=False)
class Examples:
    """The first few images, with their positions and each attack's version of them."""

    images: np.ndarray
    x: np.ndarray
    x_adv: dict[str, np.ndarray]
    clip_values: Any
    channels_first: bool


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """``records`` has a row per image and attack, and ``warnings`` the text of each failed sanity check."""

    records: pd.DataFrame
    examples: Examples | None = None
    warnings: tuple[str, ...] = ()

    def summary(self, *, metrics: str | Iterable[str] | None = None, common: bool = False) -> Summary:
        """Accuracy and distortion per attack, with 95% intervals; see ``summarise``."""
        return summarise(self.records, metrics=metrics, common=common)

    def __repr__(self) -> str:
        return f"<Evaluation of {self.records['image'].nunique()} images under {[*self.records['attack'].unique()]}>"


class IncompleteEvaluationError(ShardError):
    """Some shards failed. ``evaluation`` covers those that finished, or is None if none did."""

    evaluation: Evaluation | None = None
