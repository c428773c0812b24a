"""What `evaluate` returns."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from art_ext import migrations
from art_ext.evaluation.running.measuring import metric_functions
from art_ext.evaluation.running.rescoring import rescored
from art_ext.evaluation.statistics.comparison import compare
from art_ext.evaluation.statistics.sanity import SanityWarning, findings
from art_ext.evaluation.storing.joining import Examples, added_twice, join, once_each
from art_ext.evaluation.storing.kept import Kept
from art_ext.evaluation.storing.records_csv import read_records
from art_ext.evaluation.storing.store import Store
from art_ext.evaluation.storing.study import Study
from art_ext.evaluation.tables.methods import methods, provenance_of
from art_ext.evaluation.tables.summary import Summary, summarise
from art_ext.image_format import MOST_CHANNELS
from art_ext.storage import StrPath, as_path


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """``records`` has a row per image, model and attack, and ``warnings`` the text of each failed sanity check."""

    records: pd.DataFrame
    examples: Examples | None = None
    warnings: tuple[str, ...] = ()
    _kept: Kept = field(default_factory=lambda: Kept([], pd.Series()))

    @classmethod
    def load(cls, path: StrPath) -> "Evaluation":
        """All that a folder of `evaluate`, or a file of `write_records`, holds. It needs no model and no images."""
        path = as_path(path)
        if path.is_file():
            records = read_records(path)
            return announced(cls(records, None, tuple(findings(records, {}))))
        store = Store(path)
        if migrations.is_study_1(path, store.manifest()):
            if shards := store.read(migrations.STUDY_1_FILES, migrations.STUDY_1_LAST_MEMBER):
                records, x, x_adv, bounds, relayed = migrations.study_1(shards)
                images, channels_first = records["image"].unique()[: len(x)], x.shape[1] <= MOST_CHANNELS
                examples = Examples.of(images, x, x_adv, bounds, channels_first) if len(x) else None
                return announced(cls(records, examples, (*findings(records, {}), *once_each(relayed))))
        else:
            parts = Study(path).parts
            if found := join(parts, list({part.run.names: part.run for part in parts}.values())):
                return announced(cls(found[0], found[1], (*found[2], *added_twice(parts)), found[3]))
        raise FileNotFoundError(f"{path} holds no records. Pass a folder that `evaluate` has saved shards in.")

    def summary(
        self,
        *,
        metrics: str | Iterable[str] | None = None,
        common: bool = False,
        at: Mapping[str, float] | None = None,
        loose: bool = False,
        by: str | None = None,
    ) -> Summary:
        """Accuracy and distortion per model and attack, with 95% intervals; see ``summarise``."""
        return summarise(self.records, metrics=metrics, common=common, at=at, loose=loose, by=by)

    def compare(
        self,
        a: str,
        b: str,
        *,
        metrics: str | Iterable[str] | None = None,
        at: Mapping[str, float] | None = None,
        loose: bool = False,
    ) -> pd.DataFrame:
        """Two attacks or two models, paired on the same images; see ``compare``."""
        return compare(self.records, a, b, metrics=metrics, at=at, loose=loose)

    def rescore(self, metrics: Any) -> "Evaluation":
        """A copy with further metrics, given as to `evaluate`. It needs ``keep="all"``, and writes nothing."""
        return replace(self, records=rescored(self.records, self._all_kept(), metric_functions(metrics)))

    def images(self, attack: str, model: str | None = None) -> np.ndarray:
        """The attacked images in the order of the records, with those that were skipped unchanged.

        It needs ``keep="all"``.

        :param model: Which one, if there are several.
        """
        kept, records = self._all_kept(), self.records
        own = records[(records["attack"] == attack) & ((records["model"] == model) | (model is None))]
        if own["model"].nunique() != 1:
            models, attacks = ([*records[column].unique()] for column in ("model", "attack"))
            raise ValueError(f"Name one of the attacks {attacks} and, as `model`, one of {models}.")
        return kept.images(own)

    @property
    def provenance(self) -> dict[str, Any]:
        """All that the numbers depend on, in JSON's types."""
        return provenance_of(self._kept.parts, self.records)

    def methods(self) -> str:
        """The provenance as a paragraph for a paper."""
        return methods(self.provenance)

    def _all_kept(self) -> Kept:
        if not self._kept.parts:
            raise ValueError('These records come without their images. Load a folder that has keep="all".')
        return self._kept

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
