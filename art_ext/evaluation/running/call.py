"""One call of `evaluate`: which records the study lacks, having them computed, and adding them."""

import functools
import itertools
import math
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from art_ext import version
from art_ext.evaluation.result import Evaluation
from art_ext.evaluation.running import provenance
from art_ext.evaluation.running.evaluator import Outcome, Profile
from art_ext.evaluation.running.execution import Task, run_tasks, without_frames
from art_ext.evaluation.running.identities import attack_key, metric_key
from art_ext.evaluation.running.preview import Preview
from art_ext.evaluation.running.rescoring import measured, rescored
from art_ext.evaluation.running.setup import check_folder
from art_ext.evaluation.running.sources import Source, default_shard_size, fingerprints, key_of
from art_ext.evaluation.running.worker import Job, State
from art_ext.evaluation.storing.joining import join
from art_ext.evaluation.storing.parts import GIVEN, KEY, PIXELS, Part, Run, Shard, structured
from art_ext.evaluation.storing.store import Arrays
from art_ext.evaluation.storing.study import Study
from art_ext.hashing import fingerprint
from art_ext.identity import CLASSIFIER
from art_ext.metrics.table import METRICS


class Call:
    def __init__(
        self, job: Job, names: list[Any], profiles: list[Profile], source: Source, targets: Any, study: Study
    ) -> None:
        self.job, self.profiles, self.source, self.targets, self.study = job, profiles, source, targets, study
        self.errors: dict[str, Exception] = {}
        self.finished: dict[str, np.ndarray] = {}
        self._running: dict[str, tuple[Run, Profile, dict[str, np.ndarray]]] = {}
        self._positions: list[pd.Series] = []
        self._reported = 0
        first = source.first
        for profile in profiles:
            if source.folder is not None:
                check_folder(source.folder, profile.signature)
            profile.signature.check(first.x, first.y, self._targets_of(first) if source.streamed else targets)
        self._check_counts()
        options, started = job.options, time.time_ns()
        settings = {
            "version": version.__version__,
            "keeping all images": options.keeps_all,
            "metrics": None if options.keeps_all else sorted(options.metrics),
            "seed": options.seed,
            "draws": options.draws,
            "keep": options.keep,
            "clip_values": None if options.clip_values is None else fingerprint(options.clip_values),
            "image shape": list(first.x.shape[1:]),
            "images known by": "position" if first.files is None else "file",
        }
        self._models = [n or study.unnamed_model or p.default_name for n, p in zip(names, profiles, strict=True)]
        self.runs: list[tuple[int, Run]] = []
        about_call = provenance.of_call(source.folder)
        for index, (name, profile) in enumerate(zip(names, profiles, strict=True)):
            for attack, own in profile.attacks.items():
                keys = [CLASSIFIER, attack_key(attack), *map(metric_key, options.metrics)]
                run = Run(
                    model=self._models[index],
                    attack=attack,
                    named=name is not None,
                    order=[started, len(self.runs)],
                    channels_first=profile.signature.channels_first,
                    traits=own.traits,
                    settings=settings,
                    identities={key: asdict(profile.identities[key]) for key in keys if key in profile.identities},
                    provenance={
                        "model": profile.provenance,
                        "attack": own.provenance,
                        "call": about_call,
                    },
                    preparation="" if source.folder is None else source.folder.preparation,
                )
                self.runs.append((index, run))
        study.admit(run for _, run in self.runs)
        self._stored = study.images_of([run for _, run in self.runs])
        self._preview = Preview(job, [study.clean_predictions(model) for model in self._models])

    def run(self, shard_size: int | None, client: Any, check_labels: bool, verbose: bool) -> Evaluation | None:
        largest_batch = max(profile.largest_batch for profile in self.profiles)
        usual = default_shard_size(self.source.first.x.shape[1:], largest_batch)
        shards = self._previewed(size := int(shard_size or usual), math.ceil(usual / size), client)
        self._preview.check_targets(self.source.count)
        if check_labels:
            self._preview.check_labels(self._models, self.source.folder.classes if self.source.folder else ())
        total = self.source.count and self.source.count * len(self.runs)
        self.study.open_for_writing()
        if self.job.options.keeps_all and verbose:
            tqdm.write(self._room_needed(total), sys.stderr)
        with tqdm(total=total, unit="record", disable=not verbose, delay=0 if sys.stderr.isatty() else 2) as progress:
            for name, outcome in run_tasks(self._tasks(shards, progress), client):
                run, profile, known = self._running.pop(name)
                if isinstance(outcome, Exception):
                    self.errors[name] = outcome
                    progress.set_postfix(failed=len(self.errors))
                else:
                    part, images = self._part(run, profile, known, *outcome)
                    self.study.add(part, images if self.job.options.keeps_all else None)
                    self.finished[name] = part.records
                progress.update(len(known[KEY]))
            progress.update(len(self.source.unreadable) * len(self.runs))
        if not self._positions:
            return None
        if self.job.options.keeps_all:
            self._complete_metrics()
        found = join(
            self.study.parts, [run for _, run in self.runs], pd.concat(self._positions), self.source.unreadable
        )
        if found is None:
            return None
        evaluation = Evaluation(*found)
        lacking = {column: own for column, own in self.job.options.metrics.items() if column not in found[0]}
        return replace(evaluation, records=rescored(found[0], found[3], lacking)) if lacking else evaluation

    def _room_needed(self, records: int | None) -> str:
        size, place = 2 * 4 * self.source.first.x[0].size, "in memory" if self.study.folder is None else "on disk"
        amount = f"{tqdm.format_sizeof(size * (records or 1000), 'B')}{'' if records else ' for every 1,000 records'}"
        return f"Keeping all images takes at most {amount} {place}."

    def _complete_metrics(self) -> None:
        """Give every part those of our metrics that any has. A user's function may change, so it is not stored late."""
        have = [set(part.records.dtype.names or ()) for part in self.study.parts]
        named = set(self.job.options.metrics).union(*have)
        wanted = [column for column, metric in METRICS.items() if column in named and not metric.of_flow]
        for number, part in enumerate(self.study.parts):
            if lacking := [column for column in wanted if column not in have[number]]:
                self.study.add_scores(number, measured(part, dict.fromkeys(lacking)))

    def _previewed(self, size: int, ahead: int, client: Any) -> Iterator[Shard]:
        """The shards, once the preview has had a sample or, of input that can be read only once, the first few."""
        shards = self._checked(self.source.shards(size), self.errors)
        is_short = self.source.streamed and (self.source.count or 0) <= ahead * size
        if not is_short and (sample := self.source.sample(size)) is not None:
            # What fails here will fail again in its own shard.
            self._preview.classify(self._checked(sample, {}), client)
            return shards
        self._preview.classify(first := list(itertools.islice(shards, ahead)), client)
        return itertools.chain(iter(first), shards)

    def _tasks(self, shards: Iterable[Shard], progress: tqdm) -> Iterator[Task]:
        for shard in shards:
            pixels = fingerprints(shard.x)
            self._check_not_moved(shard, pixels, ~self.study.check_images(self._stored, shard, pixels))
            self._positions.append(pd.Series(shard.positions, shard.keys))
            known = {"image": shard.positions, KEY: shard.keys, PIXELS: pixels}
            known |= {} if shard.files is None else {"file": shard.files}
            for index, run in self.runs:
                profile = self.profiles[index]
                attack = profile.attacks[run.attack]
                given = shard.targets if attack.targeted else np.zeros(len(pixels), np.int64)
                given = given if attack.rows is None else attack.rows.take(shard.positions, mode="clip")
                assert given is not None
                lacking = self.study.lacks(run, shard, given)
                progress.update(int((~lacking).sum()))
                if lacking.any():
                    task = f"{run.attack!r}{f' against {run.model!r}' if run.named else ''} on {_name_of(shard)}"
                    self._running[task] = run, profile, {c: v[lacking] for c, v in (known | {GIVEN: given}).items()}
                    expected = profile.identities[CLASSIFIER] if self.job.on_cluster else None
                    todo = shard._replace(clean=self._preview.known(index, pixels))
                    todo = todo if lacking.all() else todo.take(lacking)
                    yield task, functools.partial(self.job.run, index, expected, run.attack, todo)

    def _check_not_moved(self, shard: Shard, pixels: np.ndarray, new: np.ndarray) -> None:
        """Refuse a new file with the pixels of one that is gone, since the study would count both."""
        if shard.files is None or not len(twins := self._stored[self._stored[PIXELS].isin(pixels[new])]):
            return
        present = np.concatenate([shard.keys, self._all_keys, *(each.index for each in self._positions)])
        for key, same in twins.loc[~twins.index.isin(present), PIXELS].items():
            raise ValueError(
                f"{self.study.folder} has {shard.files[pixels == same][0]} under its earlier name, "
                f"{self.study.file_of(key)}, and would count it twice. Move it back or choose another folder."
            )

    @functools.cached_property
    def _all_keys(self) -> np.ndarray:
        return np.array(list(map(key_of, self.source.all_files())), np.int64)

    def _checked(self, shards: Iterator[Shard], errors: dict[str, Exception]) -> Iterator[Shard]:
        """The shards that suit every model. Input that fails loses nothing that came before it."""
        try:
            for shard in shards:
                try:
                    for profile in self.profiles:
                        x, y, targets = profile.signature.check(shard.x, shard.y, self._targets_of(shard))
                except (TypeError, ValueError) as error:
                    errors[_name_of(shard)] = without_frames(error)
                else:
                    yield shard._replace(x=x, y=y, targets=targets)
            self._check_counts()
        except Exception as error:
            errors["reading `x`"] = without_frames(error)

    def _targets_of(self, shard: Shard) -> np.ndarray | None:
        return None if self.targets is None else self.targets[shard.positions[shard.positions < len(self.targets)]]

    def _check_counts(self) -> None:
        arrays = {repr(name): own.rows for profile in self.profiles for name, own in profile.attacks.items()}
        for name, values in (arrays | {"`targets`": self.targets}).items():
            if values is not None and self.source.count not in (None, len(values)):
                raise ValueError(f"{name} has {len(values)} rows for {self.source.count} images. Pass one per image.")

    def _part(self, run: Run, profile: Profile, known: Arrays, outcome: Outcome, state: State) -> tuple[Part, Arrays]:
        """The part with its first few images, and all that the outcome has."""
        bounds = {} if profile.image_format.bounds is None else {"bounds": profile.image_format.bounds}
        images, few = {"x": outcome.x, "x_adv": outcome.x_adv}, int((known["image"] < self.job.options.keep).sum())
        kept = {name: values[:few].copy() for name, values in images.items()} | bounds if few else {}
        unreadable = dict(list(self.source.unreadable.items())[self._reported :])
        self._reported += len(unreadable)
        notes = {"warnings": outcome.warnings, "precision": outcome.precision, "unreadable": unreadable, "state": state}
        return Part(run, structured(known | outcome.columns), notes, kept), bounds | images


def _name_of(shard: Shard) -> str:
    return f"images-{shard.start:08d}"
