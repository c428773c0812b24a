"""Moving every image through a schedule at its own pace."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from art_ext.engine.batch import LANE, Batch, Scorer
from art_ext.steppers.base import Phase
from art_ext.steppers.state import Rows, State

FREE = -1
NO_WINNER = np.iinfo(np.int64).max


def run(model: Scorer, schedule: Sequence[Phase], arrivals: Iterable[State]) -> Iterator[State]:
    """Take images through the phases, and yield them in groups as they finish.

    New images are read only when no batch is full, so memory does not grow with their number. An image's
    lanes are settled in a fixed order, so its neighbours and the batch size change only the time.
    """
    pool, arrivals = _Pool(model, schedule), iter(arrivals)
    while True:
        if not (batch := pool.full_batch()):
            pool.advance()
            if len(finished := pool.finished()) >= model.batch_size:
                yield pool.release(finished)
            batch = pool.full_batch()
        if not batch and (images := next(arrivals, None)) is not None:
            pool.admit(images)
        elif batch := batch or pool.earliest_batch():
            pool.serve(batch)
        else:
            break
    if len(finished := pool.finished()):
        yield pool.release(finished)


class _Pool:
    """The images under way. For each row, the host knows its phase, its lanes still `pending` and its winner."""

    def __init__(self, model: Scorer, schedule: Sequence[Phase]) -> None:
        self.device, self.schedule = model.device, schedule
        self.batches = {stepper: Batch(model, stepper) for stepper in dict.fromkeys(p.stepper for p in schedule)}
        self.turn = np.array([number + phase.delay for number, phase in enumerate(schedule)])
        self.images = State()
        self.phase, self.pending, self.winner = (np.empty(0, np.int64) for _ in range(3))

    def admit(self, images: State) -> None:
        if (missing := len(images) - int((self.phase == FREE).sum())) > 0:
            more = max(missing, len(self.phase) // 2)
            blank = State(**{name: values.new_empty(more, *values.shape[1:]) for name, values in vars(images).items()})
            self.images = State.cat([self.images, blank]) if len(self.phase) else blank
            self.phase, self.pending, self.winner = (
                np.append(values, np.full(more, FREE)) for values in (self.phase, self.pending, self.winner)
            )
        rows = np.flatnonzero(self.phase == FREE)[: len(images)]
        self.phase[rows] = self.pending[rows] = 0
        admitted = self._rows(rows)
        for name, values in vars(images).items():
            setattr(admitted, name, values)

    def finished(self) -> np.ndarray:
        return np.flatnonzero(self.phase == len(self.schedule))

    def release(self, rows: np.ndarray) -> State:
        self.phase[rows] = FREE
        return self.images.take(torch.from_numpy(rows).to(self.device))

    def full_batch(self) -> Batch | None:
        return next((batch for batch in self.batches.values() if batch.is_full), None)

    def earliest_batch(self) -> Batch | None:
        def turn(batch: Batch) -> int:
            return self.turn[np.concatenate([batch.queue["phase"], batch.running["phase"]])].min()

        return min(filter(None, self.batches.values()), key=turn, default=None)

    def serve(self, batch: Batch) -> None:
        batch.fill(self.images, self.schedule)
        ended = batch.serve()
        np.subtract.at(self.pending, ended["row"], 1)
        if len(won := ended[ended["won"] > 0]):
            np.minimum.at(self.winner, won["row"], won["rank"])
            np.subtract.at(self.pending, batch.cancel(self.winner), 1)

    def advance(self) -> None:
        """Settle the images whose lanes have all ended, and move each on to the next phase that gives it any."""
        for batch in self.batches.values():
            if (due := self.pending[batch.ended["row"]] == 0).any():
                lanes, outcomes = batch.collect(due)
                counted = due & (lanes["rank"] <= self.winner[lanes["row"]])
                for number in np.unique(lanes["phase"][counted]):
                    self._settle(batch, lanes, outcomes, np.flatnonzero(counted & (lanes["phase"] == number)))
        ready = np.flatnonzero((self.pending == 0) & (self.phase != FREE) & (self.phase < len(self.schedule)))
        if len(ready) == 0:
            return
        status = self.images.status.cpu().numpy()
        for number in range(self.phase[ready].min(), len(self.schedule)):
            here = ready[self.phase[ready] == number]
            if len(entering := here[status[here] == self.schedule[number].takes]):
                self._plan(number, entering)
            self.phase[here[self.pending[here] == 0]] += 1

    def _plan(self, number: int, rows: np.ndarray) -> None:
        phase, images = self.schedule[number], self._rows(rows)
        planned = torch.cat([(images.limit - images.gradients)[:, None], phase.plan(images)], 1).cpu().numpy()
        left, steps = planned[:, :1], planned[:, 1:]
        allowance = np.zeros_like(steps)
        if phase.stepper.wants_gradient:
            # Earlier lanes have the first call on an image's gradient steps. A lane's last look needs none.
            allowance = np.clip(left - (steps.cumsum(1) - steps), 0, np.maximum(steps - phase.ends_blind, 0))
            required = phase.required & (np.arange(steps.shape[1]) == 0)
            steps = np.minimum(steps, allowance + ((allowance > 0) | required))
        images_in, ranks = steps.nonzero()
        lanes = np.zeros(len(ranks), LANE)
        lanes["row"], lanes["phase"], lanes["rank"] = rows[images_in], number, ranks
        lanes["steps"], lanes["allowance"] = steps[images_in, ranks], allowance[images_in, ranks]
        batch = self.batches[phase.stepper]
        batch.queue = np.concatenate([batch.queue, lanes])
        self.pending[rows], self.winner[rows] = np.count_nonzero(steps, axis=1), NO_WINNER

    def _settle(self, batch: Batch, lanes: np.ndarray, outcomes: State, chosen: np.ndarray) -> None:
        chosen = chosen[np.lexsort((lanes["rank"][chosen], lanes["row"][chosen]))]
        lanes, outcomes = lanes[chosen], outcomes.take(batch.upload(chosen))
        rows, firsts, owners = np.unique(lanes["row"], return_index=True, return_inverse=True)
        best = np.lexsort((lanes["score"], -lanes["won"], owners))[firsts]
        gradients = np.minimum(lanes["step"], lanes["allowance"])
        forwards = lanes["step"] * batch.stepper.width - gradients
        outcomes.image, outcomes.gradients, outcomes.forwards = batch.upload(np.stack([owners, gradients, forwards]))
        images = self._rows(rows)
        for name in ("gradients", "forwards", "dead_gradients"):
            setattr(images, name, getattr(images, name).index_add_(0, outcomes.image, getattr(outcomes, name)))
        winners = outcomes.take(batch.upload(best))
        self.schedule[lanes["phase"][0]].settle(images, winners, outcomes)
        self.phase[rows] += 1

    def _rows(self, rows: np.ndarray) -> Rows:
        return Rows(self.images, torch.from_numpy(rows).to(self.device, non_blocking=True))
