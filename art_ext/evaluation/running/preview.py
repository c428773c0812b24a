"""The clean predictions on a sample, which show before any attack whether the labels and targets make sense."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from art_ext.evaluation.running.execution import Task, run_tasks
from art_ext.evaluation.running.sources import fingerprints
from art_ext.evaluation.running.worker import Job
from art_ext.evaluation.statistics.numbering import misnumbering
from art_ext.evaluation.storing.parts import UNKNOWN, Shard


class Preview:
    """:param known: For each model, its classes so far by the fingerprint of the pixels."""

    def __init__(self, job: Job, known: list[pd.Series]) -> None:
        self._job, self._known = job, known
        self._labels = self._targets = self._pixels = np.empty(0, np.int64)

    def known(self, model: int, pixels: np.ndarray) -> np.ndarray:
        return self._known[model].reindex(pixels, fill_value=UNKNOWN).to_numpy()

    def classify(self, sample: Iterable[Shard], client: Any) -> None:
        asked: dict[str, tuple[int, np.ndarray]] = {}

        def tasks() -> Iterator[Task]:
            for shard in sample:
                pixels = fingerprints(shard.x)
                self._labels, self._pixels = np.append(self._labels, shard.y), np.append(self._pixels, pixels)
                self._targets = self._targets if shard.targets is None else np.append(self._targets, shard.targets)
                for model in range(len(self._known)):
                    if (lacking := self.known(model, pixels) == UNKNOWN).any():
                        asked[name := f"{model} {shard.start}"] = model, pixels[lacking]
                        yield name, functools.partial(self._job.classify, model, shard.take(lacking))

        # They are added in the sample's order, however a cluster finishes them.
        answers = dict(run_tasks(tasks(), client))
        for name, (model, pixels) in asked.items():
            if not isinstance(answers[name], Exception):
                known = pd.concat([self._known[model], pd.Series(answers[name], pixels)])
                self._known[model] = known[~known.index.duplicated()]

    def check_labels(self, models: Sequence[str], names: Sequence[str]) -> None:
        for index, model in enumerate(models):
            answered = (clean := self.known(index, self._pixels)) != UNKNOWN
            if answered.any() and (message := misnumbering(self._labels[answered], clean[answered], names)):
                subject = f"On {model!r}: " if len(models) > 1 else ""
                raise ValueError(f"{subject}{message} If the labels are right, pass check_labels=False.")

    def check_targets(self, count: int | None) -> None:
        """:param count: Of all images, if it is known. A sample of a single class says little about the rest."""
        is_telling = len(self._labels) == count or len(set(self._labels)) > 1
        if is_telling and np.array_equal(self._targets, self._labels):
            raise ValueError(
                "The `targets` are the labels, so a targeted attack has nothing to do and every image would pass for "
                "robust. Pass the other class that each image is to reach."
            )
