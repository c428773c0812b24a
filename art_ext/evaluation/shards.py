"""Run named pieces of work, in this process or on a Dask cluster, and keep each as it finishes."""

import functools
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from art_ext.evaluation.archive import MANIFEST, Arrays, read_arrays, read_manifest, write_arrays, write_atomically
from art_ext.evaluation.execution import Task, run_tasks

FORMAT_VERSION = 1
FINGERPRINT_KEY = "__fingerprint__"


class ShardError(RuntimeError):
    """Some shards failed. ``errors`` has their exceptions and ``finished`` the others' results, by name."""

    def __init__(self, errors: dict[str, Exception], finished: dict[str, Any]) -> None:
        self.errors, self.finished = errors, finished
        lines = [f"{name}: {type(error).__name__}: {error}" for name, error in list(errors.items())[:5]]
        super().__init__(
            f"{len(errors)} of {len(errors) + len(finished)} shards failed. With a folder, the same call "
            "runs only these again.\n" + "\n".join(lines)
        )


def run_shards(
    compute: Callable[[Any], Any],
    shards: Mapping[str, Any] | Iterable[tuple[str, Any]],
    *,
    folder: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    client: Any = None,
    total: int | None = None,
    verbose: bool = True,
) -> dict[str, Arrays]:
    """Return ``{name: compute(inputs)}`` for each ``(name, inputs)`` in ``shards``, in their order.

    :param compute: Returns a DataFrame or a mapping of arrays, which comes back as a dict of arrays.
    :param shards: Read only as fast as they are run, so a generator keeps memory bounded.
    :param folder: Where each result is saved as ``<name>.npz``. Results found there are not run again.
    :param settings: All that the results depend on beside ``inputs``. Both consist of JSON's types and
        arrays. A folder made with other settings or inputs is refused.
    :param client: A ``distributed.Client`` to run on.
    :param total: The number of shards, for the progress bar.
    :raises ShardError: After all other shards have run, if any failed.
    """
    if isinstance(shards, Mapping):
        total, shards = len(shards), shards.items()
    store = None if folder is None else _Store(Path(folder), settings or {})
    fingerprints: dict[str, str] = {}
    results: dict[str, Arrays] = {}
    errors: dict[str, Exception] = {}

    def unfinished(progress: tqdm) -> Iterator[Task]:
        for name, inputs in shards:
            if name in fingerprints or Path(name).name != name:
                raise ValueError(f"Shard names must be distinct file names, got {name!r}.")
            fingerprints[name] = store.fingerprint(name, inputs) if store else ""
            if store and (saved := store.load(name, fingerprints[name])) is not None:
                results[name] = saved
                progress.update()
            else:
                yield name, functools.partial(_compute_arrays, compute, inputs)

    with tqdm(total=total, unit="shard", disable=not verbose, delay=2) as progress:
        tasks = unfinished(progress)
        for name, outcome in run_tasks(tasks, client):
            if isinstance(outcome, Exception):
                errors[name] = outcome
                progress.set_postfix(failed=len(errors))
            else:
                results[name] = outcome
                if store:
                    store.save(name, fingerprints[name], outcome)
            progress.update()
    finished = {name: results[name] for name in fingerprints if name in results}
    if errors:
        raise ShardError(errors, finished) from next(iter(errors.values()))
    return finished


def _compute_arrays(compute: Callable[[Any], Any], inputs: Any) -> Arrays:
    arrays = {key: np.asarray(values) for key, values in compute(inputs).items()}
    for key, array in arrays.items():
        if array.dtype == object:
            if not all(isinstance(value, str) for value in array.flat):
                raise TypeError(f"{key!r} must hold only numbers or only text. Use NaN for a missing number.")
            arrays[key] = array.astype(str)
    return arrays


class _Store:
    """A folder with ``manifest.json`` (format version and settings) and one ``.npz`` file per shard."""

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        self.folder = folder
        self.manifest = _to_json({"format_version": FORMAT_VERSION, "settings": dict(settings)})
        path = folder / MANIFEST
        folder.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            write_atomically(path, self.manifest.encode())
        saved, wanted = read_manifest(folder), json.loads(self.manifest)
        if saved.get("format_version") != FORMAT_VERSION:
            raise ValueError(
                f"{path} has format version {saved.get('format_version')}, and this release reads version "
                f"{FORMAT_VERSION}. Choose another folder."
            )
        old, new = saved.get("settings", {}), wanted["settings"]
        if changed := sorted(key for key in old | new if _to_json(old.get(key)) != _to_json(new.get(key))):
            raise ValueError(
                f"{folder} holds results for other settings ({', '.join(changed)}; see {path.name}). "
                "Restore those settings or choose another folder."
            )

    def fingerprint(self, name: str, inputs: Any) -> str:
        return hashlib.sha256(_to_json([self.manifest, name, inputs]).encode()).hexdigest()

    def load(self, name: str, fingerprint: str) -> Arrays | None:
        path = self.folder / f"{name}.npz"
        if not path.exists():
            return None
        arrays = read_arrays(path)
        if arrays.pop(FINGERPRINT_KEY, None) != fingerprint:
            raise ValueError(f"{path} was computed from other inputs or settings. Choose another folder.")
        return arrays

    def save(self, name: str, fingerprint: str, arrays: Arrays) -> None:
        write_arrays(self.folder / f"{name}.npz", {**arrays, FINGERPRINT_KEY: np.array(fingerprint)})


def _to_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, indent=1, default=_array_digest)


def _array_digest(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray) or value.dtype == object:
        raise TypeError(f"Settings and inputs must be JSON's types or arrays, got {type(value).__name__}.")
    return f"{value.dtype}{list(value.shape)} sha256:{hashlib.sha256(value.tobytes()).hexdigest()}"
