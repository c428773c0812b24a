"""What `evaluate` returns."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from art_ext.evaluation import study
from art_ext.evaluation.comparison import compare
from art_ext.evaluation.format1 import read_format1
from art_ext.evaluation.joining import Examples, join
from art_ext.evaluation.records_csv import read_records
from art_ext.evaluation.sanity import SanityWarning, findings
from art_ext.evaluation.shards import ShardError
from art_ext.evaluation.summary import Summary, summarise


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """``records`` has a row per image, model and attack, and ``warnings`` the text of each failed sanity check."""

    records: pd.DataFrame
    examples: Examples | None = None
    warnings: tuple[str, ...] = ()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Evaluation":
        """All that a folder of `evaluate`, or a file of `write_records`, holds. It needs no model and no images."""
        path = Path(path).expanduser()
        if path.is_file():
            records = read_records(path)
            return announced(cls(records, None, tuple(findings(records, {}))))
        if study.is_format1(path):
            found = read_format1(path)
        else:
            parts = study.Study(path).parts
            found = join(parts, list({part.run.names: part.run for part in parts}.values()))
        if found is None:
            raise FileNotFoundError(f"{path} holds no records. Pass a folder that `evaluate` has saved shards in.")
        return announced(cls(*found))

    def summary(
        self,
        *,
        metrics: str | Iterable[str] | None = None,
        common: bool = False,
        at: Mapping[str, float] | None = None,
    ) -> Summary:
        """Accuracy and distortion per model and attack, with 95% intervals; see ``summarise``."""
        return summarise(self.records, metrics=metrics, common=common, at=at)

    def compare(
        self, a: str, b: str, *, metrics: str | Iterable[str] | None = None, at: Mapping[str, float] | None = None
    ) -> pd.DataFrame:
        """Two attacks or two models, paired on the same images; see ``compare``."""
        return compare(self.records, a, b, metrics=metrics, at=at)

    def __repr__(self) -> str:
        models = [*self.records["model"].unique()] if "model" in self.records else []
        subject = f"{models} on " if len(models) > 1 else ""
        images, attacks = self.records["image"].nunique(), [*self.records["attack"].unique()]
        return f"<Evaluation of {subject}{images} images under {attacks}>"


def announced(evaluation: Evaluation) -> Evaluation:
    """The evaluation, once each of its ``warnings`` has been raised at the caller's caller."""
    for message in evaluation.warnings:
        warnings.warn(message, SanityWarning, stacklevel=3)
    return evaluation


class IncompleteEvaluationError(ShardError):
    """Some shards failed. ``evaluation`` covers those that finished, or is None if none did."""

    evaluation: Evaluation | None = None
