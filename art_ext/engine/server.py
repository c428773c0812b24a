"""Gives waiting lanes their slots, and calls the model for one kind of lane at a time."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from art_ext.engine import calls
from art_ext.engine.batch import LANE, Batch, Ended
from art_ext.engine.calls import Kind, Scorer
from art_ext.engine.runs import IDLE, Runs
from art_ext.schedules.base import Lane
from art_ext.steppers.base import Images, Stepper
from art_ext.steppers.rows import join, take

WAITING = np.dtype([("track", np.int64), ("plan", np.int64), ("width", np.int64), ("lane", LANE)])
"""A lane with its track, the index of its `Lane` among all, and the rows of a call that it takes."""


def steps_per_look(device: torch.device) -> int:
    """On a GPU a look at the slots makes the host wait, and an idle slot costs almost nothing."""
    return 1 if device.type == "cpu" else 4


def looks_ride_along(device: torch.device) -> bool:
    """On a GPU, a call costs more than a gradient that nobody needs."""
    return device.type != "cpu"


class Server:
    def __init__(self, model: Scorer, runs: Sequence[Runs]) -> None:
        self.model, self.runs = model, runs
        self._queues: dict[Kind, np.ndarray] = defaultdict(lambda: np.empty(0, WAITING))
        self._batches: dict[Kind, dict[tuple[int, Stepper[Any, Any]], Batch]] = defaultdict(dict)
        self._ended: list[list[Ended]] = [[] for _ in runs]
        self._plans: dict[tuple[int, int, Lane[Any]], int] = {}

    def _kind(self, lane: Lane[Any], confirms: bool) -> Kind:
        is_own = confirms or (lane.exact and self.model.steering_error > 0)
        learns = lane.stepper.wants_gradient or (not confirms and looks_ride_along(self.model.device))
        return Kind(confirms, "own" if is_own else "steer", learns)

    def _rows(self, kind: Kind) -> int:
        return sum(batch.rows for batch in self._batches[kind].values())

    def full_kind(self) -> Kind | None:
        full = (k for k, queue in self._queues.items() if self._rows(k) + queue["width"].sum() >= self.model.batch_size)
        return next(full, None)

    def earliest_kind(self) -> Kind | None:
        """Earlier rounds go first, so that images catch up with one another. Claims gather until the end."""

        def turn(kind: Kind) -> tuple[bool, bool, int]:
            lanes = np.concatenate([self._queues[kind]["lane"], *(each.lanes for each in self._batches[kind].values())])
            return kind.confirms, kind.confirms and kind.with_gradient, lanes["round"].min()

        return min(
            (kind for kind, queue in self._queues.items() if len(queue) or self._rows(kind)), key=turn, default=None
        )

    def advance(self, spent: np.ndarray) -> None:
        """Settle the runs whose lanes have all ended, and queue their next lanes."""
        for track, runs in enumerate(self.runs):
            if self._ended[track]:
                ended, place = join(self._ended[track]), runs.place
                lanes = ended.lanes
                due = place.pending[lanes["run"]] == 0
                counted = due & (lanes["column"] <= place.winner[lanes["run"]])
                for number in np.unique(lanes["round"][counted]):
                    runs.settle(take(ended, counted & (lanes["round"] == number)))
                self._ended[track] = [] if due.all() else [take(ended, ~due)]
            if track:
                self._follow(track)
            for planned in runs.advance(spent):
                self._queue(track, planned)

    def _follow(self, track: int) -> None:
        """A run starts when those before it have failed, and is dropped when one has succeeded."""
        runs, earlier = self.runs[track], self.runs[:track]
        dropped = np.any([each.is_over & ~each.found.is_open for each in earlier], 0) & ~runs.is_over
        if dropped.any():
            runs.place.round[dropped], runs.place.winner[dropped] = len(runs.rounds), -1
            self._cancel(track)
            self._ended[track] = [take(each, ~dropped[each.lanes["run"]]) for each in self._ended[track]]
        runs.place.round[(runs.place.round == IDLE) & np.all([each.is_over for each in earlier], 0)] = 0

    def start_early(self) -> bool:
        """Start the next track of each image that has got far without a success, since slots are idle."""
        for track, runs in enumerate(self.runs[1:], 1):
            earlier = self.runs[:track]
            is_far = np.any([(each.place.round >= each.long) & ~each.is_over for each in earlier], 0)
            claims = np.any([each.place.claims & ~each.is_over for each in earlier], 0)
            if (early := (runs.place.round == IDLE) & is_far & ~claims).any():
                runs.place.round[early] = 0
                return True
        return False

    def _queue(self, track: int, lanes: np.ndarray) -> None:
        if not len(lanes):
            return
        number, first = int(lanes["round"][0]), 0
        round_ = self.runs[track].rounds[number]
        for lane in round_.lanes:
            own, first = (
                lanes[(first <= lanes["column"]) & (lanes["column"] < first + len(lane.rivals))],
                first + len(lane.rivals),
            )
            waiting, kind = np.empty(len(own), WAITING), self._kind(lane, round_.confirms)
            waiting["track"], waiting["width"], waiting["lane"] = track, lane.stepper.width, own
            waiting["plan"] = self._plans.setdefault((track, number, lane), len(self._plans))
            self._queues[kind] = np.concatenate([self._queues[kind], waiting])

    def serve(self, kind: Kind, images: Images) -> None:
        """Fill the slots of one kind, take a few steps in all of them, and hand in the lanes that have ended."""
        self._fill(kind, images)
        batches = {key: batch for key, batch in self._batches[kind].items() if batch.rows}
        lanes = np.concatenate([batch.lanes for batch in batches.values()])
        ahead = 1 if kind.confirms else min(steps_per_look(self.model.device), (lanes["limit"] - lanes["step"]).max())
        for step in range(ahead):
            calls.step(
                self.model, kind, list(batches.values()), bool((lanes["step"] + step < lanes["allowance"]).any())
            )
        winning = set()
        for (track, _), batch in batches.items():
            if ended := batch.collect():
                place, winners = self.runs[track].place, ended.lanes[ended.tally.won]
                self._ended[track].append(ended)
                np.subtract.at(place.pending, ended.lanes["run"], 1)
                np.minimum.at(place.winner, winners["run"], winners["column"])
                winning |= {track} if place.pending[winners["run"]].any() else set()
        for track in winning:
            self._cancel(track)

    def _fill(self, kind: Kind, images: Images) -> None:
        """Early rounds go first, and every image's first lane before any second."""
        queue, running = self._queues[kind], self._rows(kind)
        queue = queue[np.lexsort((queue["lane"]["column"], queue["lane"]["round"], queue["track"]))]
        count = max(int((running + queue["width"].cumsum() <= self.model.batch_size).sum()), not running)
        new, self._queues[kind] = queue[:count], queue[count:]
        plans, added = list(self._plans), defaultdict(list)
        for plan in np.unique(new["plan"]):
            track, _, lane = plans[plan]
            added[track, lane.stepper].append(new["lane"][new["plan"] == plan])
        for (track, stepper), groups in added.items():
            batch = self._batches[kind].setdefault((track, stepper), Batch(stepper, kind.confirms))
            batch.add(groups, [self.runs[track].start(lanes, images) for lanes in groups])

    def _cancel(self, track: int) -> None:
        """Drop the lanes that come after their run's winner."""
        place = self.runs[track].place

        def kept(lanes: np.ndarray, own: Any = True) -> np.ndarray:
            dropped = own & (lanes["column"] > place.winner[lanes["run"]])
            np.subtract.at(place.pending, lanes["run"][dropped], 1)
            return ~dropped

        for kind, queue in self._queues.items():
            self._queues[kind] = queue[kept(queue["lane"], queue["track"] == track)]
            for (own, _), batch in self._batches[kind].items():
                if own == track:
                    batch.keep(kept(batch.lanes))
