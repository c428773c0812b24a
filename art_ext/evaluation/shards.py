"""Run named pieces of work, in this process or on a Dask cluster, and keep each as it finishes."""

import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from art_ext.evaluation.running.execution import Task, run_tasks
from art_ext.evaluation.storing.store import Arrays, Store, read_arrays
from art_ext.hashing import digest
from art_ext.storage import StrPath, as_path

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
    folder: StrPath | None = None,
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
    manifest = _to_json({"format_version": FORMAT_VERSION, "settings": dict(settings or {})})
    if store := None if folder is None else Store(as_path(folder)):
        store.check(json.loads(manifest))
        store.create(json.loads(manifest))
    fingerprints: dict[str, str] = {}
    results: dict[str, Arrays] = {}
    errors: dict[str, Exception] = {}

    def unfinished(progress: tqdm) -> Iterator[Task]:
        for name, inputs in shards:
            if name in fingerprints or Path(name).name != name:
                raise ValueError(f"Shard names must be distinct file names, got {name!r}.")
            fingerprints[name] = digest([_to_json([manifest, name, inputs]).encode()], 32).hex() if store else ""
            if store and (path := store.folder / f"{name}.npz").exists():
                results[name] = read_arrays(path, FINGERPRINT_KEY)
                if results[name].pop(FINGERPRINT_KEY) != fingerprints[name]:
                    raise ValueError(f"{path} was computed from other inputs or settings. Choose another folder.")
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
                    store.write(f"{name}.npz", {**outcome, FINGERPRINT_KEY: np.array(fingerprints[name])})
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


def _to_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, indent=1, default=_array_digest)


def _array_digest(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray) or value.dtype == object:
        raise TypeError(f"Settings and inputs must be JSON's types or arrays, got {type(value).__name__}.")
    return f"{value.dtype}{list(value.shape)} sha256:{digest([value.tobytes()], 32).hex()}"
