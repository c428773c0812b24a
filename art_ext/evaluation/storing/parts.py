"""What a study is made of: shards of images, runs of an attack on a model, and the part that one makes of the other."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

KEY, PIXELS, GIVEN = BOOKKEEPING = ("_key", "_pixels", "_given")
"""Columns that name each image, and that fingerprint its pixels and the target or array row that it was given."""
UNKNOWN = -2


class Shard(NamedTuple):
    """Some images, in the order of their ``positions`` in the input.

    :param keys: What names each image in every run: its file, as a number, or else its position.
    :param clean: The class that the model is already known to give each, or `UNKNOWN`.
    """

    positions: np.ndarray
    keys: np.ndarray
    x: np.ndarray
    y: np.ndarray
    files: np.ndarray | None = None
    targets: np.ndarray | None = None
    clean: np.ndarray | None = None

    @property
    def start(self) -> int:
        return int(self.positions[0])

    def take(self, rows: Any) -> "Shard":
        return Shard._make(None if values is None else values[rows] for values in self)


@dataclass(frozen=True, eq=False)
class Run:
    """One attack on one model in one call, in JSON's types.

    :param named: Whether the user chose the model's name.
    :param order: The call's time and the run's place in it, which order the rows of tables.
    :param settings: What all runs of a study share.
    :param identities: Of the classifier, the attack and the user's metrics, each under the words for an error.
    :param preparation: Differs between runs whose models got the same files with other pixels or labels.
    :param provenance: Of the ``model``, the ``attack`` and the ``call``, for people to read.
    """

    model: str
    attack: str
    named: bool
    order: list[int]
    channels_first: bool
    traits: dict[str, Any]
    settings: dict[str, Any]
    identities: dict[str, dict[str, Any]]
    preparation: str = ""
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def names(self) -> tuple[str, str]:
        return self.model, self.attack


def _not_kept() -> dict[str, np.ndarray]:
    raise ValueError('This study has not kept its images. Evaluate it with keep="all".')


@dataclass(frozen=True, eq=False)
class Part:
    """A run's records of one shard, as a structured array.

    :param notes: The attack's ``warnings`` and ``precision``, the ``unreadable`` files, the attributes that are
        ``state``, and the name under which all its ``images`` are stored.
    :param kept: ``x`` and ``x_adv`` of the first few records and, if known, the pixels' ``bounds``.
    :param all_images: Reads the same of all its records.
    """

    run: Run
    records: np.ndarray
    notes: dict[str, Any]
    kept: dict[str, np.ndarray]
    all_images: Callable[[], dict[str, np.ndarray]] = _not_kept


def structured(columns: dict[str, np.ndarray]) -> np.ndarray:
    """A part's records."""
    return np.asarray(np.rec.fromarrays(list(columns.values()), [(name, v.dtype) for name, v in columns.items()]))
