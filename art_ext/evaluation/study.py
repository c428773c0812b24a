"""The finished shards of a study, in memory and in its folder.

A folder of format 2 holds a file per model, attack and shard, which is written once and says all that
its records depend on. Files are only ever added, so a kill or a second process cannot spoil them.
"""

import functools
import json
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from art_ext.evaluation.archive import MANIFEST, read_arrays, read_manifest, write_arrays, write_atomically
from art_ext.evaluation.evaluator import CLASSIFIER
from art_ext.evaluation.sources import Shard
from art_ext.identity import Identity

FORMAT_VERSION = 2
SHARD_FILES, FORMAT1_FILES = "images-*-*.npz", f"images-{8 * '[0-9]'}.npz"
KEY, PIXELS, GIVEN = BOOKKEEPING = ("_key", "_pixels", "_given")
"""Columns that name each image, and that fingerprint its pixels and the target or array row that it was given."""


@dataclass(frozen=True, eq=False)
class Run:
    """One attack on one model in one call, in JSON's types.

    :param named: Whether the user chose the model's name.
    :param order: The call's time and the run's place in it, which order the rows of tables.
    :param settings: What all runs of a study share.
    :param identities: Of the classifier, the attack and the user's metrics, each under the words for an error.
    """

    model: str
    attack: str
    named: bool
    order: list[int]
    channels_first: bool
    traits: dict[str, Any]
    settings: dict[str, Any]
    identities: dict[str, dict[str, Any]]

    @property
    def names(self) -> tuple[str, str]:
        return self.model, self.attack


@dataclass(frozen=True, eq=False)
class Part:
    """A run's records of one shard, as a structured array.

    :param notes: The attack's ``warnings``, the ``unreadable`` files, and the attributes that are ``state``.
    :param kept: ``x`` and ``x_adv`` of the first few records and, if known, the pixels' ``bounds``.
    """

    run: Run
    records: np.ndarray
    notes: dict[str, Any]
    kept: dict[str, np.ndarray]


def is_format1(folder: Path) -> bool:
    """Whether a folder is of format 1 instead of 2. The shard files of both can be read without the manifest."""
    if any(folder.glob(FORMAT1_FILES)):
        return True
    manifest = read_manifest(folder) if (folder / MANIFEST).exists() else {"format_version": FORMAT_VERSION}
    if (version := manifest.get("format_version")) == 1 and "settings" in manifest:
        return True
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{folder / MANIFEST} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade art_ext or choose another folder. If that file is a study's and damaged, delete it."
        )
    return False


class Study:
    """:param folder: Of format 2, or not yet there. With None, nothing is read or saved."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        read_run = functools.cache(lambda text: Run(**json.loads(text)))
        self.parts: list[Part] = []
        for path in sorted(folder.glob(SHARD_FILES)) if folder else ():
            arrays = read_arrays(path, last="run")
            run, notes = (arrays.pop(name).tobytes() for name in ("run", "notes"))
            self.parts.append(Part(read_run(run), arrays.pop("records"), json.loads(notes), arrays))
        self.parts.sort(key=lambda part: part.run.order)
        self._state: dict[str, set[str]] = {}
        for part in self.parts:
            for key, paths in part.notes["state"].items():
                self._state.setdefault(key, set()).update(paths)
        self._first: dict[tuple[str, ...], Any] = {}
        # Two processes may have added to the folder at once, or files may have been copied in.
        self.admit(dict.fromkeys(part.run for part in self.parts))
        self._images = self._table(self.parts, [PIXELS, "label"])
        by_run: dict[tuple[str, str], list[Part]] = {}
        for part in self.parts:
            by_run.setdefault(part.run.names, []).append(part)
        self._done = {names: self._table(parts, [GIVEN]) for names, parts in by_run.items()}

    @property
    def unnamed_model(self) -> str | None:
        """The name that a model which came without one was given."""
        return next((part.run.model for part in self.parts if not part.run.named), None)

    def admit(self, runs: Iterable[Run]) -> None:
        """Refuse a run whose records could not stand beside those that are here."""
        for run in runs:
            settings = self._first.setdefault((), run.settings)
            for name in settings | run.settings:
                if (before := settings.get(name)) != (now := run.settings.get(name)):
                    raise self._refusal(f"{name}; it has {before}, not {now}", "Restore that")
            for key, identity in run.identities.items():
                earlier = Identity(**self._first.setdefault((run.model, key), identity))
                if changed := earlier.differences(Identity(**identity), self._state.get(key, ())):
                    subject = f"{key}; {run.model!r}" if key == CLASSIFIER else key
                    raise self._refusal(
                        f"{subject} differs in {', '.join(changed[:4])}", "Restore it, give it another name"
                    )

    def check_images(self, shard: Shard, pixels: np.ndarray) -> None:
        """Refuse an image that has changed since it was evaluated."""
        self._known(self._images, shard, np.stack([pixels, shard.y], 1), "other pixels or another label")

    def lacks(self, run: Run, shard: Shard, given: np.ndarray) -> np.ndarray:
        """Which of the shard's images have no record yet."""
        if run.names not in self._done:
            return np.ones(len(given), bool)
        return ~self._known(self._done[run.names], shard, given[:, None], f"another target or image in {run.attack!r}")

    def add(self, part: Part) -> None:
        self.parts.append(part)
        if self.folder is not None:
            texts = {"notes": json.dumps(part.notes), "run": json.dumps(vars(part.run))}
            arrays = {name: np.frombuffer(text.encode(), np.uint8) for name, text in texts.items()}
            name = f"images-{part.records['image'][0]:08d}-{uuid.uuid4().hex[:12]}.npz"
            write_arrays(self.folder / name, {"records": part.records, **part.kept, **arrays})

    def open_for_writing(self) -> None:
        if self.folder is not None and not (self.folder / MANIFEST).exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self.folder / MANIFEST, json.dumps({"format_version": FORMAT_VERSION}).encode())

    def _table(self, parts: list[Part], columns: list[str]) -> pd.DataFrame:
        """The columns by image."""
        values = {c: np.concatenate([p.records[c] for p in parts] or [np.empty(0, int)]) for c in (KEY, *columns)}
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

    def _refusal(self, cause: str, remedy: str) -> ValueError:
        return ValueError(
            f"{self.folder} holds results for other settings ({cause}). {remedy}, or choose another folder."
        )
