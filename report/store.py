"""The stored form of an experiment: records as CSV, pictures as NPZ, provenance as JSON."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from art_ext import __version__
from art_ext.evaluation.shards import Arrays
from report.experiments.worker import PICTURE, PROVENANCE, RECORD
from report.training.runs import write_outcomes, write_records

FORMAT_VERSION = 1
ROOT = Path(__file__).resolve().parents[1]
COMMITTED = ROOT / "report" / "results"
SIGNIFICANT_DIGITS = 6
# The quietest attacks leave a similarity within a millionth of its best.
SIMILARITY_DECIMALS = 10


@dataclass(frozen=True, eq=False)
class Experiment:
    """``shards`` has, by name, each shard's settings, seed, input hashes, versions, device and seconds."""

    profile: str
    records: pd.DataFrame
    pictures: Arrays
    shards: dict[str, dict[str, Any]]

    @property
    def is_current(self) -> bool:
        """Whether this version of art_ext made every shard."""
        return all(shard["versions"].get("art_ext") == __version__ for shard in self.shards.values())

    @property
    def weights(self) -> dict[str, str]:
        """The hash of each network's weights."""
        attacks = [shard for shard in self.shards.values() if "weights_sha256" in shard]
        return {shard["settings"]["network"]: shard["weights_sha256"] for shard in attacks}


def join(profile: str, shards: Mapping[str, Arrays]) -> Experiment:
    """One experiment from the output of its shards, given in the order of their images."""
    records = pd.concat([pd.DataFrame(_under(RECORD, arrays)) for arrays in shards.values()], ignore_index=True)
    pieces: dict[str, list[np.ndarray]] = {}
    for arrays in shards.values():
        for key, picture in _under(PICTURE, arrays).items():
            pieces.setdefault(key, []).append(picture)
    pictures = {key: np.concatenate(parts) for key, parts in pieces.items()}
    provenance = {name: json.loads(str(arrays[PROVENANCE])) for name, arrays in shards.items()}
    return Experiment(profile, records, pictures, provenance)


def write(folder: Path, name: str, experiment: Experiment) -> None:
    """Replace an experiment's files, each in one step."""
    if name == "training":
        _write_runs(folder / name, experiment)
        return
    folder.mkdir(parents=True, exist_ok=True)
    records = experiment.records
    for column in records.filter(regex="ssim|cvvdp"):
        records = records.assign(**{str(column): records[column].round(SIMILARITY_DECIMALS).astype(object)})
    provenance = {"format_version": FORMAT_VERSION, "profile": experiment.profile, "shards": experiment.shards}
    with tempfile.TemporaryDirectory(dir=folder, prefix=".partial") as scratch:
        stem = Path(scratch, name)
        records.to_csv(f"{stem}.csv", index=False, float_format=f"%.{SIGNIFICANT_DIGITS}g", lineterminator="\n")
        if experiment.pictures:
            arrays: dict[str, Any] = experiment.pictures
            np.savez_compressed(f"{stem}.npz", **arrays)
        text = json.dumps(provenance, indent=1, ensure_ascii=False)
        Path(f"{stem}.json").write_text(text + "\n", encoding="utf-8")
        for path in sorted(Path(scratch).iterdir()):
            path.replace(folder / path.name)


def _write_runs(folder: Path, experiment: Experiment) -> None:
    """In the files that ``make train`` writes, so that the book can show runs from either."""
    for shard in experiment.shards.values():
        name, records = shard["settings"]["network"], experiment.records
        kept = records[records["network"] == name].drop(columns="network").dropna(axis=1)
        write_records(folder, shard["runs"])
        write_outcomes(folder, name, kept.astype(int).set_index("image"))


def read(folder: Path, name: str) -> Experiment:
    path = folder / f"{name}.json"
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing. Compute it with `python -m report.reproduce --only {name}`.")
    provenance = json.loads(path.read_bytes())
    if provenance.get("format_version") != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {provenance.get('format_version')}, and this release reads version "
            f"{FORMAT_VERSION}. Recompute it with `make reproduce`."
        )
    pictures = {}
    if path.with_suffix(".npz").is_file():
        with np.load(path.with_suffix(".npz"), allow_pickle=False) as archive:
            pictures = dict(archive)
    records = pd.read_csv(path.with_suffix(".csv"))
    return Experiment(provenance["profile"], records, pictures, provenance["shards"])


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}
