"""Run named tasks, in this process or on a Dask cluster. One that fails does not stop the others."""

import functools
import itertools
import traceback
import uuid
import warnings
from collections.abc import Callable, Iterator
from typing import Any

RETRIES = 2

Task = tuple[str, Callable[[], Any]]
Outcome = tuple[str, Any]


def run_tasks(tasks: Iterator[Task], client: Any) -> Iterator[Outcome]:
    """Each task's name with its result or its exception, as they finish. Tasks are read as they are needed."""
    return _run_here(tasks) if client is None else _run_on_cluster(tasks, client)


def without_frames(error: Exception) -> Exception:
    """A traceback keeps images and activations alive, so keep only its text, for every error in the chain."""
    chain: list[BaseException | None] = [error]
    while chain:
        if (link := chain.pop()) is not None and link.__traceback__ is not None:
            link.add_note("".join(traceback.format_tb(link.__traceback__)))
            link.__traceback__ = None
            chain += [link.__cause__, link.__context__, *getattr(link, "exceptions", ())]
            if isinstance(link, AttributeError):
                link.obj = None
    return error


def _run_here(tasks: Iterator[Task]) -> Iterator[Outcome]:
    for name, task in tasks:
        try:
            outcome = task()
        except Exception as error:
            outcome = without_frames(error)
        yield name, outcome


def _run_on_worker(task: Callable[[], Any]) -> Any:
    try:
        return task()
    except Exception as error:
        raise without_frames(error) from error.__cause__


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
