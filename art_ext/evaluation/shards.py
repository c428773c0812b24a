"""Run named pieces of work, in this process or on a Dask cluster, and keep each as it finishes."""

import functools
import hashlib
import io
import itertools
import json
import os
import traceback
import uuid
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from art_ext.evaluation.allocator import keeping_freed_memory

FORMAT_VERSION = 1
FINGERPRINT_KEY = "__fingerprint__"
RETRIES = 2

Arrays = dict[str, np.ndarray]
Task = tuple[str, Callable[[], Arrays]]
Outcome = tuple[str, Arrays | Exception]


class ShardError(RuntimeError):
    """Some shards failed. ``errors`` has their exceptions and ``finished`` the others' results, by name."""

    def __init__(self, errors: dict[str, Exception], finished: dict[str, Arrays]) -> None:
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
        for name, outcome in _run_here(tasks) if client is None else _run_on_cluster(tasks, client):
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


def _run_here(tasks: Iterator[Task]) -> Iterator[Outcome]:
    outcome: Arrays | Exception
    for name, task in tasks:
        try:
            outcome = task()
        except Exception as error:
            # The traceback would keep the shard's images and GPU memory alive, so keep its text.
            error.add_note("".join(traceback.format_tb(error.__traceback__)))
            outcome = error.with_traceback(None)
        yield name, outcome


def _run_on_worker(task: Callable[[], Arrays]) -> Arrays:
    with keeping_freed_memory():
        return task()


def _run_on_cluster(tasks: Iterator[Task], client: Any) -> Iterator[Outcome]:
    from distributed import KilledWorker, as_completed

    running: dict[Any, Task] = {}
    completed = as_completed(loop=client.loop)
    suspects: list[Task] = []

    def submit(task: Task) -> None:
        # Inputs travel inside the task: scattered data would be lost with the worker that holds it.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            future = client.submit(
                functools.partial(_run_on_worker, task[1]), key=f"shard-{uuid.uuid4().hex}", retries=RETRIES
            )
        running[future] = task
        completed.add(future)

    try:
        while True:
            room = 2 * max(1, sum(client.nthreads().values())) - len(running)
            for task in itertools.islice(tasks, max(0, room)):
                submit(task)
            alone = not running
            if alone and not suspects:
                return
            if alone:
                submit(suspects.pop())
            future = next(completed)
            task = running.pop(future)
            outcome = future.exception() or future.result()
            # Dask also blames the shards that waited on a worker that crashed, so each runs again alone.
            if isinstance(outcome, KilledWorker) and not alone:
                suspects.append(task)
            else:
                yield task[0], outcome
    finally:
        for future in running:
            future.release()


class _Store:
    """A folder with ``manifest.json`` (format version and settings) and one ``.npz`` file per shard."""

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        self.folder = folder
        self.manifest = _to_json({"format_version": FORMAT_VERSION, "settings": dict(settings)})
        path = folder / "manifest.json"
        folder.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            _write_atomically(path, self.manifest.encode())
        saved, wanted = json.loads(path.read_bytes()), json.loads(self.manifest)
        if saved.get("format_version") != FORMAT_VERSION:
            raise ValueError(
                f"{path} has format version {saved.get('format_version')}, and this release reads version "
                f"{FORMAT_VERSION}. Choose another folder."
            )
        old, new = saved["settings"], wanted["settings"]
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
        try:
            with path.open("rb") as file:
                arrays = dict(np.load(file, allow_pickle=False))
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is damaged. Delete it and the shard will run again.") from error
        if arrays.pop(FINGERPRINT_KEY, None) != fingerprint:
            raise ValueError(f"{path} was computed from other inputs or settings. Choose another folder.")
        return arrays

    def save(self, name: str, fingerprint: str, arrays: Arrays) -> None:
        content = io.BytesIO()
        entries: dict[str, Any] = {**arrays, FINGERPRINT_KEY: fingerprint}
        np.savez_compressed(content, **entries)
        _write_atomically(self.folder / f"{name}.npz", content.getvalue())


def _write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _to_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, indent=1, default=_array_digest)


def _array_digest(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray) or value.dtype == object:
        raise TypeError(f"Settings and inputs must be JSON's types or arrays, got {type(value).__name__}.")
    return f"{value.dtype}{list(value.shape)} sha256:{hashlib.sha256(value.tobytes()).hexdigest()}"
