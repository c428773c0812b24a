"""`evaluate`: check the input, run the shards that are not done, and join the results."""

import functools
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from art_ext import version
from art_ext.attributes import digest
from art_ext.evaluation.evaluator import CLASSIFIER, Options, Outcome, Profile, attack_key, metric_key
from art_ext.evaluation.execution import Task, run_tasks, without_frames
from art_ext.evaluation.joining import join
from art_ext.evaluation.records import COLUMNS, FLAGS
from art_ext.evaluation.result import Evaluation, IncompleteEvaluationError, announced
from art_ext.evaluation.sources import Shard, Source, default_shard_size, fingerprints
from art_ext.evaluation.study import GIVEN, KEY, PIXELS, Part, Run, Study, is_format1
from art_ext.evaluation.worker import Job, State
from art_ext.inputs import as_array, check_count
from art_ext.metrics.table import DEFAULT_METRICS, METRICS, metric_columns

OwnMetric = Callable[[Any, Any], Any]


def evaluate(
    classifier: Any,
    x: Any,
    y: Any = None,
    attacks: Mapping[str, Any] | Callable[[Any], Mapping[str, Any]] | None = None,
    *,
    targets: Any = None,
    metrics: str | OwnMetric | Iterable[str | OwnMetric] | Mapping[str, str | OwnMetric] = DEFAULT_METRICS,
    clip_values: Any = None,
    keep: int = 8,
    seed: int = 0,
    batch_size: int | None = None,
    shard_size: int | None = None,
    folder: str | os.PathLike[str] | None = None,
    client: Any = None,
    verbose: bool = True,
) -> Evaluation:
    """Attack every image that a classifier gets right, ask its ``predict`` again, and measure the change.

    :param classifier: An ART classifier, a function without arguments that builds one, or a dict of those by name.
    :param x: Images (an array, memory-mapped or not, or a tensor), or a Dataset or DataLoader with labels.
    :param y: Their true labels, as indices or one-hot. None with a Dataset or DataLoader.
    :param attacks: By name: ours, ART's, functions ``(x, y) -> x_adv``, or arrays with a row per image. Or a
        function from a classifier to those.
    :param targets: The class that targeted attacks must reach, per image.
    :param metrics: Any of "ssim", "lpips" (VGG), "lpips_alex", "l2", "linf" and "psnr"; the paper's own
        "ssim_uniform" and "lpips_alex_v0"; and functions
        ``(x, x_adv) -> distance per image``. A dict names the functions.
    :param clip_values: The pixel range, if the classifier has none.
    :param keep: How many of the first images to keep, with their adversarial versions, for a gallery.
    :param seed: Fixes the draws of ART's attacks and of a random model, together with ``shard_size``.
    :param batch_size: The most images in any pass. Predictions and metrics also keep to the attacks' own.
    :param shard_size: The images handled at a time. By default 512 at 32 px and 111 at 224 px, or the
        attacks' batch if that is larger.
    :param folder: Where to save each shard. A later call computes only the records that it lacks.
    :param client: A Dask client to run on. ``classifier`` and ``attacks`` must then be functions.
    :raises IncompleteEvaluationError: After all other shards have run, if any failed.
    """
    counts = (("keep", keep, 0), ("seed", seed, 0), ("batch_size", batch_size, 1), ("shard_size", shard_size, 1))
    for name, value, least in counts:
        check_count(name, least if value is None else value, least)
    models = _by_name(classifier)
    identify = folder is not None or client is not None
    options = Options(_metric_functions(metrics), _as_pair(clip_values), int(keep), int(seed), batch_size, identify)
    targets = None if targets is None else np.atleast_1d(as_array(targets))
    source = Source(x, y)
    first = source.first
    first_target = None if targets is None else targets[:1]
    sample = Shard(first.positions[:1], first.keys[:1], np.array(first.x[:1]), np.empty(0), None, first_target)
    job = Job(list(models.values()), attacks, options, sample)
    if client is not None:
        job.check_portable()
    study = _open(folder)
    try:
        profiles = job.profiles() if client is None else client.submit(job.profiles, pure=False).result()
        call = _Call(job, list(models), profiles, source, targets, study)
        evaluation = call.run(shard_size, client, verbose)
    finally:
        job.release()
    if client is not None:
        client.run(job.release, on_error="ignore")
    if call.errors or evaluation is None:
        incomplete = IncompleteEvaluationError(call.errors, call.finished)
        incomplete.evaluation = evaluation
        raise incomplete from next(iter(call.errors.values()))
    return announced(evaluation)


class _Call:
    """Decides which records the study lacks, has them computed, and adds them."""

    def __init__(
        self, job: Job, names: list[Any], profiles: list[Profile], source: Source, targets: Any, study: Study
    ) -> None:
        self.job, self.profiles, self.source, self.targets, self.study = job, profiles, source, targets, study
        self.errors: dict[str, Exception] = {}
        self.finished: dict[str, np.ndarray] = {}
        self._running: dict[str, tuple[Run, Profile, dict[str, np.ndarray]]] = {}
        self._positions: list[pd.Series] = []
        self._reported = 0
        self._doubts = [doubt for profile in profiles for doubt in self._check_input(profile)]
        self._check_counts()
        options, started = job.options, time.time_ns()
        settings = {
            "version": version.__version__,
            "metrics": sorted(options.metrics),
            "seed": options.seed,
            "keep": options.keep,
            "clip_values": None if options.clip_values is None else digest(options.clip_values),
            "image shape": list(source.first.x.shape[1:]),
            "images known by": "position" if source.first.files is None else "file",
        }
        self.runs: list[tuple[int, Run]] = []
        for index, (name, profile) in enumerate(zip(names, profiles, strict=True)):
            for attack, own in profile.attacks.items():
                keys = [CLASSIFIER, attack_key(attack), *map(metric_key, options.metrics)]
                run = Run(
                    model=name or study.unnamed_model or profile.default_name,
                    attack=attack,
                    named=name is not None,
                    order=[started, len(self.runs)],
                    channels_first=profile.signature.channels_first,
                    traits=own.traits,
                    settings=settings,
                    identities={key: asdict(profile.identities[key]) for key in keys if key in profile.identities},
                )
                self.runs.append((index, run))
        study.admit(run for _, run in self.runs)

    def run(self, shard_size: int | None, client: Any, verbose: bool) -> Evaluation | None:
        largest_batch = max(profile.largest_batch for profile in self.profiles)
        size = int(shard_size or default_shard_size(self.source.first.x.shape[1:], largest_batch))
        total = self.source.count and self.source.count * len(self.runs)
        self.study.open_for_writing()
        with tqdm(total=total, unit="record", disable=not verbose, delay=0 if sys.stderr.isatty() else 2) as progress:
            for name, outcome in run_tasks(self._tasks(size, client is not None, progress), client):
                run, profile, known = self._running.pop(name)
                if isinstance(outcome, Exception):
                    self.errors[name] = outcome
                    progress.set_postfix(failed=len(self.errors))
                else:
                    self.study.add(part := self._part(run, profile, known, *outcome))
                    self.finished[name] = part.records
                progress.update(len(known[KEY]))
            progress.update(len(self.source.unreadable) * len(self.runs))
        if not self._positions:
            return None
        found = join(
            self.study.parts, [run for _, run in self.runs], pd.concat(self._positions), self.source.unreadable
        )
        return found and Evaluation(found[0], found[1], (*dict.fromkeys(self._doubts), *found[2]))

    def _tasks(self, size: int, on_cluster: bool, progress: tqdm) -> Iterator[Task]:
        for name, shard in self._shards(size):
            pixels = fingerprints(shard.x)
            self.study.check_images(shard, pixels)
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
                    task = f"{run.attack!r}{f' against {run.model!r}' if run.named else ''} on {name}"
                    self._running[task] = run, profile, {c: v[lacking] for c, v in (known | {GIVEN: given}).items()}
                    expected = profile.identities[CLASSIFIER] if on_cluster else None
                    todo = shard if lacking.all() else shard.take(lacking)
                    yield task, functools.partial(self.job.run, index, expected, run.attack, todo)

    def _shards(self, size: int) -> Iterator[tuple[str, Shard]]:
        """The shards that suit every model. Input that fails loses nothing that came before it."""
        try:
            for shard in self.source.shards(size):
                name = f"images-{shard.start:08d}"
                try:
                    for profile in self.profiles:
                        x, y, targets = profile.signature.check(shard.x, shard.y, self._targets_of(shard))
                except (TypeError, ValueError) as error:
                    self.errors[name] = without_frames(error)
                else:
                    yield name, shard._replace(x=x, y=y, targets=targets)
            self._check_counts()
        except Exception as error:
            self.errors["reading `x`"] = without_frames(error)

    def _targets_of(self, shard: Shard) -> np.ndarray | None:
        return None if self.targets is None else self.targets[shard.positions[shard.positions < len(self.targets)]]

    def _check_input(self, profile: Profile) -> list[str]:
        """Refuse what is known of the input, and return doubts about the rest."""
        first, folder, signature = self.source.first, self.source.folder, profile.signature
        signature.check(first.x, first.y, self._targets_of(first) if self.source.streamed else self.targets)
        if folder is None:
            return []
        if signature.clip_values is not None and np.abs(np.max(signature.clip_values) - 1) > 1e-6:
            raise ValueError(
                f"`image_folder` gives images in [0, 1], and the classifier's `clip_values` are "
                f"{np.asarray(signature.clip_values).tolist()}. Wrap the network with `torch_classifier`."
            )
        if (label := max(folder.labels)) >= signature.nb_classes:
            raise ValueError(
                f"{folder.files[folder.labels.index(label)]} has the label {label} ({folder.classes[label]}), and "
                f"the model has {signature.nb_classes} classes, counted from 0. Correct the label, or give "
                "`image_folder` the model's `classes`."
            )
        if folder.alphabetical and len(folder.classes) != signature.nb_classes:
            return [
                f"The {len(folder.classes)} classes of {folder.folder} were numbered alphabetically, and the model "
                f"has {signature.nb_classes}, so the labels may be wrong. Give `image_folder` the model's `classes`."
            ]
        return []

    def _check_counts(self) -> None:
        arrays = {repr(name): own.rows for profile in self.profiles for name, own in profile.attacks.items()}
        for name, values in (arrays | {"`targets`": self.targets}).items():
            if values is not None and self.source.count not in (None, len(values)):
                raise ValueError(f"{name} has {len(values)} rows for {self.source.count} images. Pass one per image.")

    def _part(self, run: Run, profile: Profile, known: dict[str, np.ndarray], outcome: Outcome, state: State) -> Part:
        columns = known | outcome.columns
        records = np.asarray(np.rec.fromarrays(list(columns.values()), [(c, v.dtype) for c, v in columns.items()]))
        kept = {"x": outcome.x, "x_adv": outcome.x_adv} if len(outcome.x) else {}
        if kept and profile.image_format.bounds is not None:
            kept["bounds"] = profile.image_format.bounds
        unreadable = dict(list(self.source.unreadable.items())[self._reported :])
        self._reported += len(unreadable)
        return Part(run, records, {"warnings": outcome.warnings, "unreadable": unreadable, "state": state}, kept)


def _open(folder: str | os.PathLike[str] | None) -> Study:
    path = None if folder is None else Path(folder).expanduser()
    if path is not None and is_format1(path):
        raise ValueError(
            f"{path} has format version 1, from a release whose attacks give other results. "
            "`Evaluation.load` opens it. To compute more, choose another folder."
        )
    return Study(path)


def _by_name(classifier: Any) -> dict[Any, Any]:
    if not isinstance(classifier, Mapping):
        return {None: classifier}
    if not classifier or not all(isinstance(name, str) and name for name in classifier):
        raise ValueError(f"A dict of models must name at least one, in text. Got the names {list(classifier)}.")
    return dict(classifier)


def _metric_functions(metrics: Any) -> dict[str, OwnMetric | None]:
    """By column: the user's function, or None for one of ours."""
    functions: dict[str, OwnMetric | None] = {}
    for entry in [metrics] if isinstance(metrics, str | Mapping) or callable(metrics) else metrics:
        for name, metric in entry.items() if isinstance(entry, Mapping) else [(getattr(entry, "__name__", ""), entry)]:
            # Our own functions need the layout and the range, which only their names bring.
            if callable(metric) and getattr(metric, "__module__", "").startswith("art_ext.metrics."):
                metric = metric.__name__
            if not callable(metric):
                functions |= dict.fromkeys(metric_columns([metric]))
                continue
            name = "custom" if name in ("", "<lambda>") else name
            if not isinstance(name, str) or name[0] == "_" or name in {*functions, *METRICS, "lpips", *COLUMNS, *FLAGS}:
                raise ValueError(f'A metric cannot be named {name!r}. Name it as in metrics={{"mine": function}}.')
            functions[name] = metric
    return functions


def _as_pair(clip_values: Any) -> np.ndarray | None:
    if clip_values is None:
        return None
    if np.ndim(clip_values) == 0 or len(clip_values) != 2 or not np.less(*clip_values).all():
        raise ValueError(f"`clip_values` must be (low, high) with low < high, got {clip_values!r}.")
    return np.asarray(clip_values, np.float32)
