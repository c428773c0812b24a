"""The finished shards of a study, in memory and in its folder.

A folder of format 2 holds a file per model, attack and shard, which is written once and says all that
its records depend on. Files are only ever added, so a kill or a second process cannot spoil them. Where all
images are kept, they have a file of their own beside each, and so do metrics that were added later.
"""

import functools
import json
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from art_ext import migrations
from art_ext.evaluation.storing.parts import GIVEN, KEY, PIXELS, Part, Run, Shard, structured
from art_ext.evaluation.storing.store import Arrays, Store, read_arrays
from art_ext.identity import CLASSIFIER, Identity

MANIFEST = {"format_version": 2}
SHARD_FILES, SCORE_FILES = "images-*-*.npz", "scores-*-*.npz"


class Study:
    """:param folder: Of format 2, or not yet there. With None, nothing is read or saved."""

    def __init__(self, folder: Path | None) -> None:
        self.folder, self._store = folder, None if folder is None else Store(folder)
        self.parts = sorted(_read_parts(self._store), key=lambda part: part.run.order) if self._store else []
        self._state: dict[str, set[str]] = {}
        by_run: dict[tuple[str, str], list[Part]] = {}
        for part in self.parts:
            by_run.setdefault(part.run.names, []).append(part)
            for key, paths in part.notes["state"].items():
                self._state.setdefault(key, set()).update(paths)
        self._first: dict[tuple[str, ...], Any] = {}
        # Two processes may have added to the folder at once, or files may have been copied in.
        runs = list(dict.fromkeys(part.run for part in self.parts))
        self.admit(runs)
        for run in {run.preparation: run for run in runs}.values():
            self.images_of([run])
        self._done = {names: self._table(parts, [GIVEN]) for names, parts in by_run.items()}

    @property
    def unnamed_model(self) -> str | None:
        """The name that a model which came without one was given."""
        return next((part.run.model for part in self.parts if not part.run.named), None)

    def admit(self, runs: Iterable[Run]) -> None:
        """Refuse a run whose records could not stand beside those that are here."""
        if self._store is None:
            return
        for run in runs:
            for name, now in run.settings.items():
                if (before := self._first.setdefault((name, run.model * (name == "image shape")), now)) != now:
                    raise self._store.refusal(f"{name}; it has {before}, not {now}", "Restore that")
            for key, identity in run.identities.items():
                earlier = Identity(**self._first.setdefault((key, run.model), identity))
                if changed := earlier.differences(Identity(**identity), self._state.get(key, ())):
                    subject = f"{key}; {run.model!r}" if key == CLASSIFIER else key
                    cause = f"{subject} differs in {', '.join(changed[:4])}"
                    raise self._store.refusal(cause, "Restore it, give it another name")

    def images_of(self, runs: Sequence[Run]) -> pd.DataFrame:
        """By key, the pixels and label of each image that these runs' models have met, or that was prepared alike."""
        models, preparations = {run.model for run in runs}, {run.preparation for run in runs}
        related = [part for part in self.parts if part.run.model in models or part.run.preparation in preparations]
        return self._table(related, [PIXELS, "label"])

    def check_images(self, images: pd.DataFrame, shard: Shard, pixels: np.ndarray) -> np.ndarray:
        """Which of the shard's images are among `images`. Refuses one that has changed since it was evaluated."""
        return self._known(images, shard, np.stack([pixels, shard.y], 1), "other pixels or another label")

    def file_of(self, key: int) -> str:
        return next(str(file) for part in self.parts for file in part.records["file"][part.records[KEY] == key])

    def clean_predictions(self, model: str) -> pd.Series:
        """By the fingerprint of the pixels."""
        own = [part.records for part in self.parts if part.run.model == model]
        known = pd.Series(_column(own, "clean_prediction"), _column(own, PIXELS))
        return known[~known.index.duplicated()]

    def lacks(self, run: Run, shard: Shard, given: np.ndarray) -> np.ndarray:
        """Which of the shard's images have no record yet."""
        if run.names not in self._done:
            return np.ones(len(given), bool)
        return ~self._known(self._done[run.names], shard, given[:, None], f"another target or image in {run.attack!r}")

    def open_for_writing(self) -> None:
        if self._store:
            self._store.create(MANIFEST)

    def add(self, part: Part, images: Arrays | None) -> None:
        """:param images: All of the part's, if they are to be kept."""
        if images is not None and self._store:
            # Attacked pixels barely pack, and unpacking them would take longer than some metrics do.
            self._store.write(f"all-{(name := uuid.uuid4().hex)}.npz", images, packed=False)
            part = replace(part, notes=part.notes | {"images": name}, all_images=_reader(self._store, name))
        elif images is not None:
            part = replace(part, all_images=images.copy)
        self.parts.append(part)
        if self._store:
            texts = {"notes": json.dumps(part.notes), "run": json.dumps(vars(part.run))}
            arrays = {name: np.frombuffer(text.encode(), np.uint8) for name, text in texts.items()}
            name = f"images-{part.records['image'][0]:08d}-{uuid.uuid4().hex[:12]}.npz"
            self._store.write(name, {"records": part.records, **part.kept, **arrays})

    def add_scores(self, number: int, columns: Arrays) -> None:
        """Give one of the `parts` further metrics."""
        part = self.parts[number]
        self.parts[number] = replace(part, records=_with_columns(part.records, columns))
        if self._store:
            name = np.frombuffer(part.notes["images"].encode(), np.uint8)
            self._store.write(f"scores-{part.notes['images']}-{uuid.uuid4().hex[:12]}.npz", columns | {"_part": name})

    def _table(self, parts: list[Part], columns: list[str]) -> pd.DataFrame:
        """The columns by image."""
        values = {name: _column([part.records for part in parts], name) for name in (KEY, *columns)}
        table = pd.DataFrame(values).drop_duplicates().set_index(KEY)
        if not table.index.is_unique:
            raise ValueError(f"{self.folder} mixes shards of other inputs. Remove those that came from another run.")
        return table

    def _known(self, table: pd.DataFrame, shard: Shard, values: np.ndarray, change: str) -> np.ndarray:
        rows = table.index.get_indexer(shard.keys)
        known = rows >= 0
        changed = np.flatnonzero(known)[(table.iloc[rows[known]].to_numpy() != values[known]).any(1)]
        if len(changed):
            image = f"image {shard.positions[changed[0]]}" if shard.files is None else shard.files[changed[0]]
            raise ValueError(
                f"{self.folder} was computed from other inputs: {image} had {change}. Restore it or choose "
                "another folder. New images go at the end, and a DataLoader must not shuffle."
            )
        return known


def _read_parts(store: Store) -> Iterable[Part]:
    if migrations.is_study_1(store.folder, store.manifest()):
        raise ValueError(
            f"{store.folder} has format version 1, from a release whose attacks give other results. "
            "`Evaluation.load` opens it. To compute more, choose another folder."
        )
    store.check(MANIFEST)
    read_run = functools.cache(lambda text: Run(**json.loads(text)))
    scores: dict[str, Arrays] = {}
    for columns in store.read(SCORE_FILES, last="_part"):
        name = columns.pop("_part").tobytes().decode()
        scores.setdefault(name, {}).update(columns)
    for arrays in store.read(SHARD_FILES, last="run"):
        run, notes = (arrays.pop(name).tobytes() for name in ("run", "notes"))
        part = Part(read_run(run), arrays.pop("records"), json.loads(notes), arrays)
        if name := part.notes.get("images", ""):
            records = _with_columns(part.records, scores.get(name, {}))
            part = replace(part, records=records, all_images=_reader(store, name))
        yield part


def _reader(store: Store, name: str) -> Callable[[], Arrays]:
    return functools.partial(read_arrays, store.folder.resolve() / f"all-{name}.npz", "x_adv")


def _with_columns(records: np.ndarray, columns: Arrays) -> np.ndarray:
    """Metrics stand just before `seconds`."""
    names = [name for name in records.dtype.names or () if name not in columns]
    names[names.index("seconds") : names.index("seconds")] = columns
    return structured({name: columns[name] if name in columns else records[name] for name in names})


def _column(records: list[np.ndarray], name: str) -> np.ndarray:
    return np.concatenate([each[name] for each in records] or [np.empty(0, np.int64)])
