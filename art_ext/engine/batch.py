"""One stepper's slots: filling them, taking a step in all of them, and emptying those whose lane has ended."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from art_ext.engine.graphs import Graphs
from art_ext.steppers.base import Mode, Phase, Stepper, Trial
from art_ext.steppers.noise import mix
from art_ext.steppers.state import Rows, State, where

SETTINGS = ("row", "phase", "rank", "steps", "allowance")
LANE = np.dtype([(name, np.int64) for name in (*SETTINGS, "step", "won")] + [("score", float)])
"""The host's record of a lane: its image's row in the pool, and how many of its `steps` may take a gradient."""
LONG_RUN = 16


class Scorer(Protocol):
    """The model, as the engine sees it."""

    device: torch.device
    batch_size: int
    graphs: Graphs | None

    def scores(self, images: Tensor, mode: Mode) -> Tensor:
        """Logits (N, classes), for any number of images."""

    def gradient(
        self, images: Tensor, loss: Callable[[Tensor], Tensor], mode: Mode, softness: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The logits, and the gradient of their loss in the images."""


def batch_sizes(most: int, device: torch.device) -> list[int]:
    """The few sizes that a batch is rounded up to. Libraries prepare their kernels anew for every size."""
    if device.type == "cuda":
        return sorted({max(1, most // share) for share in (1, 2, 4, 8, 16)})
    # Where images are small, PyTorch takes longer over one than over two.
    least = {2} if most >= 32 else {1, min(2, most)}
    return sorted({max(1, int(most * share)) for share in (1, 3 / 4, 1 / 2, 1 / 4, 1 / 8, 1 / 16)} | least)


def steps_per_look(device: torch.device) -> int:
    """On a GPU a look makes the host wait, and an idle slot costs almost nothing."""
    return 1 if device.type == "cpu" else 4


def step(model: Scorer, stepper: Stepper, slots: State, with_gradient: bool) -> None:
    """Ask, score and tell, and keep each slot's best. Its shapes are fixed, and it never waits for the device."""
    count, width, mask = len(slots), stepper.width, getattr(slots, "mask", None)

    def widened(values: Tensor) -> Tensor:
        return values if width == 1 else values.repeat_interleave(width, 0)

    point = stepper.ask(slots)
    rendering = stepper.space.render(widened(slots.x), point, None if mask is None else widened(mask), with_gradient)
    images, slopes = stepper.view(slots, rendering.image.detach()), []
    if with_gradient:
        loss = partial(stepper.loss, slots)
        logits, image_slope = model.gradient(images, loss, stepper.mode, getattr(slots, "softness", None))
        image_slope = image_slope.nan_to_num(0.0, 0.0, 0.0)
        slopes, losses = rendering.pull_back(image_slope), loss(logits)
        # A slot that has ended, or that is on a last look, gets a gradient only because its neighbours do.
        slots.learning = slots.active & (slots.step < slots.allowance)
        slots.dead_gradients = slots.dead_gradients + (slots.learning & (image_slope.abs().sum((1, 2, 3)) == 0))
    else:
        logits = model.scores(images, stepper.mode)
        image_slope = losses = logits.new_empty(0)
    gaps = stepper.goal.gaps(logits, widened(slots.label)).nan_to_num(torch.inf, torch.inf).view(count, width, -1)
    margins = gaps.amin(2)
    margin, choice = margins.min(1)
    if width > 1:
        point = point.view(count, width, -1)[torch.arange(count, device=point.device), choice]

    score, won, giving_up = stepper.tell(slots, Trial(rendering, logits, margins, margin, losses, slopes, image_slope))

    active = slots.active
    better = active & (won | (score < slots.score))
    slots.best, slots.score = where(better, point, slots.best), torch.where(better, score, slots.score)
    slots.gaps = where(active, slots.gaps.minimum(gaps.amin(1)), slots.gaps)
    slots.won, slots.step = slots.won | (active & won), slots.step + active
    slots.active = active & ~won & (slots.step < slots.steps)
    if giving_up is not None:
        slots.active = slots.active & ~giving_up


class Batch:
    """A stepper's lanes: those in the `queue`, those `running` in slots, and those `ended` but not yet settled."""

    def __init__(self, model: Scorer, stepper: Stepper) -> None:
        self.model, self.stepper = model, stepper
        sizes = batch_sizes(model.batch_size, model.device)
        self.sizes = sorted({size // stepper.width for size in sizes} - {0}) or [1]
        self.queue = self.running = self.ended = np.empty(0, LANE)
        self._slots: State | None = None
        self._places = np.empty(0, np.int64)
        self._outcomes: list[State] = []

    def __len__(self) -> int:
        return len(self.queue) + len(self.running)

    @property
    def is_full(self) -> bool:
        return len(self) >= self.sizes[-1]

    def fill(self, pool: State, schedule: Sequence[Phase]) -> None:
        """Give free slots to waiting lanes: early phases first, and every image's first lane before any second."""
        room = self.sizes[-1] - len(self.running)
        if room and len(self.queue):
            queue = self.queue[np.lexsort((self.queue["rank"], self.queue["phase"]))]
            new, self.queue = queue[:room], queue[room:]
            kept = [self._slots.take(self.upload(self._places))] if self._slots and len(self.running) else []
            self._slots = State.cat([*kept, self._start(new, pool, schedule)])
            self.running = np.concatenate([self.running, new])
            self._places = np.arange(len(self.running))
        assert self._slots is not None
        count, left = len(self.running), self.running["steps"] - self.running["step"]
        steady = not self.stepper.stops_early and left.min() >= min(LONG_RUN, left.max())
        size = count if steady else next(size for size in self.sizes if size >= count)
        if size != len(self._slots):
            self._slots = self._slots.take(self.upload(np.resize(self._places, size)))
            self._slots.active = torch.arange(size, device=self.model.device) < count
            self._places = np.arange(count)

    def _start(self, lanes: np.ndarray, pool: State, schedule: Sequence[Phase]) -> State:
        rows, phases, ranks, steps, allowance = self.upload(np.stack([lanes[name] for name in SETTINGS]))
        numbers, counts = np.unique(lanes["phase"], return_counts=True)
        groups = zip(numbers, rows.split(counts.tolist()), ranks.split(counts.tolist()), strict=True)
        slots = State.cat([schedule[number].start(Rows(pool, some), places) for number, some, places in groups])
        names = ("x", "label", "seed", "gaps", *self.stepper.needs, *["mask"] * hasattr(pool, "mask"))
        vars(slots).update(vars(pool.take(rows, names)))
        slots.key, slots.steps, slots.allowance = mix(mix(slots.seed, phases), ranks), steps, allowance
        slots.step = slots.dead_gradients = torch.zeros_like(steps)
        slots.active, slots.learning, slots.won = steps > 0, allowance > 0, steps < 0
        slots.best, slots.gaps = slots.point, torch.full_like(slots.gaps, torch.inf)
        slots.score = slots.gaps[:, 0]
        self.stepper.start(slots)
        return slots

    def serve(self) -> np.ndarray:
        """Take a few steps, look at the device once, and return the lanes that have ended."""
        slots, running = self._slots, self.running
        assert slots is not None
        for ahead in range(min(steps_per_look(self.model.device), (running["steps"] - running["step"]).max())):
            self._step(slots, bool((running["step"] + ahead < running["allowance"]).any()))
        seen = torch.stack([values.double() for values in (slots.active, slots.step, slots.won, slots.score)])
        active, running["step"], running["won"], running["score"] = seen.cpu().numpy()[:, self._places]
        over = active == 0
        if over.any():
            names = ("best", "score", "won", "gaps", "dead_gradients", *self.stepper.reports)
            self._outcomes.append(slots.take(self.upload(self._places[over]), names))
            self.ended = np.concatenate([self.ended, running[over]])
            self.running, self._places = running[~over], self._places[~over]
        return running[over]

    def _step(self, slots: State, with_gradient: bool) -> None:
        def plain(slots: State) -> None:
            step(self.model, self.stepper, slots, with_gradient)

        if self.model.graphs is None:
            plain(slots)
        else:
            self.model.graphs.take((self.stepper, with_gradient), plain, slots)

    def cancel(self, winners: np.ndarray) -> np.ndarray:
        """Drop the lanes that rank after their image's winner, and return their rows."""
        waiting, going = (lanes["rank"] <= winners[lanes["row"]] for lanes in (self.queue, self.running))
        rows = np.concatenate([self.queue["row"][~waiting], self.running["row"][~going]])
        self.queue, self.running, self._places = self.queue[waiting], self.running[going], self._places[going]
        return rows

    def collect(self, due: np.ndarray) -> tuple[np.ndarray, State]:
        """Hand over all ended lanes with their outcomes, and keep only those that are not `due`."""
        lanes, outcomes = self.ended, State.cat(self._outcomes)
        self.ended = lanes[~due]
        self._outcomes = [] if due.all() else [outcomes.take(self.upload(np.flatnonzero(~due)))]
        return lanes, outcomes

    def upload(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(values)).to(self.model.device, non_blocking=True)
