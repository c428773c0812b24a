"""Moving every image through its tracks at its own pace, while the batches stay full."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from art_ext.engine.batch import upload
from art_ext.engine.calls import Scorer
from art_ext.engine.outcomes import UNKNOWN, Group, Outcome
from art_ext.engine.runs import IDLE, Runs
from art_ext.engine.server import Server
from art_ext.schedules.base import Track
from art_ext.steppers.base import Images, Problem
from art_ext.steppers.rows import apart, join, put, take, together


def run(model: Scorer, problem: Problem, tracks: Sequence[Track], arrivals: Iterable[Group]) -> Iterator[Group]:
    """Take the open images through the tracks, and yield all images in groups as they finish.

    New images are read only when no batch is full, so memory does not grow with their number. An image's lanes
    and tracks are settled in a fixed order, so its neighbours and the batch size change only the time.
    """
    pool, arrivals = _Pool(problem, tracks), iter(arrivals)
    if (group := next(arrivals, None)) is None:
        return
    pool.admit(group)
    server = Server(model, pool.runs)
    while True:
        if not (kind := server.full_kind()):
            server.advance(pool.given.gradients)
            if len(finished := pool.finished()) >= model.batch_size:
                yield pool.release(finished)
            kind = server.full_kind()
        if not kind and (group := next(arrivals, None)) is not None:
            pool.admit(group)
        elif not kind and server.start_early():
            continue
        elif kind := kind or server.earliest_kind():
            server.serve(kind, pool.images)
        else:
            break
    if len(finished := pool.finished()):
        yield pool.release(finished)


class _Pool:
    """The images under way, in rows that are used again, and what each came with."""

    def __init__(self, problem: Problem, tracks: Sequence[Track]) -> None:
        self.space, self.runs = problem.space, [Runs(track) for track in tracks]
        self.used = np.empty(0, bool)
        self.images: Images
        self.given: Outcome

    def admit(self, group: Group) -> None:
        count, fresh = len(group.images.x), [runs.fresh(group.outcome) for runs in self.runs]
        new = group.images, (group.outcome, fresh)
        if (missing := count - int((~self.used).sum())) > 0:
            spare = np.arange(max(missing, len(self.used) // 2)) % count
            grown = take(new[0], upload(spare, self.space.device)), take(new[1], spare)
            self.images, (self.given, states) = join([(self.images, self._host()), grown]) if len(self.used) else grown
            for runs, state in zip(self.runs, states, strict=True):
                runs.place, runs.progress, runs.found = state
                runs.place.round[len(self.used) :] = len(runs.rounds)
            self.used = np.append(self.used, np.zeros(len(spare), bool))
        rows = np.flatnonzero(~self.used)[:count]
        put(self.images, upload(rows, self.space.device), new[0])
        put(self._host(), rows, new[1])
        self.used[rows] = True
        for number, runs in enumerate(self.runs):
            runs.place.round[rows] = np.where(group.outcome.is_open, IDLE if number else 0, len(runs.rounds))

    def _host(self) -> tuple[Outcome, list[Any]]:
        return self.given, [(runs.place, runs.progress, runs.found) for runs in self.runs]

    def finished(self) -> np.ndarray:
        return np.flatnonzero(self.used & np.all([runs.is_over for runs in self.runs], 0))

    def release(self, rows: np.ndarray) -> Group:
        """Each image with its first track's success or else its best attempt, and the cost up to that track."""
        outcome = take(self.given, rows)
        lowest = np.where(outcome.success, -np.inf, outcome.margin)
        undecided = outcome.is_open.copy()
        for runs in self.runs:
            progress, found = take((runs.progress, runs.found), rows)
            for name in ("gradients", "dead_gradients", "forwards"):
                getattr(outcome, name)[undecided] += getattr(progress, name)[undecided]
            succeeds = undecided & ~found.is_open
            nearer = undecided & ~succeeds & (progress.score < lowest)
            lowest, undecided = np.where(nearer, progress.score, lowest), undecided & ~succeeds
            found.point[nearer], found.margin[nearer], found.prediction[nearer] = (
                progress.point[nearer],
                progress.margin[nearer],
                UNKNOWN,
            )
            if (taken := succeeds | nearer).any():
                costs = {name: getattr(outcome, name) for name in ("gradients", "dead_gradients", "forwards")}
                # A success that came as one between levels has not been tried in a file again.
                found.between_levels[:] |= outcome.between_levels & self.given.success[rows]
                found.point[taken] = self._in_whole(runs, found.point[taken])
                put(outcome, taken, take(found._replace(**costs), taken))
        self.used[rows] = False
        return Group(take(self.images, upload(rows, self.space.device)), outcome)

    def _in_whole(self, runs: Runs, points: np.ndarray) -> np.ndarray:
        """A part's points, with the other stages at rest."""
        if runs.track.stages is None:
            return points
        whole = torch.zeros(len(points), self.space.size, device=self.space.device)
        for index, values in zip(runs.track.stages, runs.space.split(together(points)), strict=True):
            self.space.split(whole)[index].copy_(values)
        return apart(whole)
