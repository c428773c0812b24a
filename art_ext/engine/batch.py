"""One stepper's running lanes: their slots on the device, and the best that each has found."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from art_ext.steppers.base import Answer, Evidence, Slots, Stepper, Verdict
from art_ext.steppers.rows import apart, each, join, take, where
from art_ext.threats.space import Rendering

LANE = np.dtype(
    [(name, np.int64) for name in ("run", "round", "column", "rival", "steps", "allowance", "limit", "step")]
)
"""The host's record of a lane. Of its planned `steps` it may take `limit`, and `allowance` of those with a gradient."""


class Tally(NamedTuple):
    """What the engine keeps of a lane, on the device. From `point` to `holds`, it is of the lane's best point.

    :param holds: That point met the goal in a round that confirms, in an 8-bit file too.
    :param second_looks: How many times the model saw an image both saved and unsaved.
    """

    aim: Any
    tolerance: Any
    allowance: Any
    limit: Any
    active: Any
    won: Any
    point: Any
    score: Any
    margin: Any
    prediction: Any
    holds: Any
    gaps: Any
    evidence: Evidence
    dead_gradients: Any
    second_looks: Any

    @classmethod
    def fresh(
        cls, point: Tensor, ways: int, aim: Tensor, tolerance: Tensor, allowance: Tensor, limit: Tensor
    ) -> "Tally":
        none, zero, no = torch.full_like(aim, torch.inf), torch.zeros_like(limit), limit < 0
        gaps, evidence = none[:, None].repeat(1, ways), Evidence(*[torch.zeros_like(aim)] * 3)
        return cls(aim, tolerance, allowance, limit, ~no, no, point, none, none, zero, no, gaps, evidence, zero, zero)


class Ended(NamedTuple):
    """Lanes with their tallies, on the host."""

    lanes: np.ndarray
    tally: Tally


class Question(NamedTuple):
    """:param images: What the model is shown: where they are `rounded`, the images of the `saved` points in a file."""

    rendering: Rendering
    images: Tensor
    softness: Tensor | None
    saved: Tensor | None = None
    rounded: Tensor | None = None


class Batch:
    def __init__(self, stepper: Stepper[Any, Any], confirms: bool) -> None:
        self.stepper, self.confirms, self.lanes = stepper, confirms, np.empty(0, LANE)
        self.slots: Slots
        self.state: Any
        self.tally: Tally

    @property
    def rows(self) -> int:
        return len(self.lanes) * self.stepper.width

    def add(self, lanes: list[np.ndarray], started: list[tuple[Slots, Any, Tally]]) -> None:
        present = [(self.slots, self.state, self.tally)] if len(self.lanes) else []
        self.slots, self.state, self.tally = join(present + started)
        self.lanes = np.concatenate([self.lanes, *lanes])

    def keep(self, kept: np.ndarray) -> None:
        if not kept.all():
            rows, self.lanes = upload(np.flatnonzero(kept), self.stepper.space.device), self.lanes[kept]
            self.slots, self.state, self.tally = take((self.slots, self.state, self.tally), rows)

    def ask(self, with_gradient: bool) -> Question:
        space, images = self.stepper.space, self.slots.images
        points, softness = self.stepper.ask(self.state, self.slots)
        x, mask = each(self._widened, (images.x, images.mask))
        rendering = space.render(x, points, mask, with_gradient and self.stepper.wants_gradient)
        image = rendering.image.detach()
        if not self.confirms:
            return Question(rendering, image, softness)
        file, saved = space.saved(x, points, image, mask)
        # An image within float rounding of its file is that file.
        rounded = images.on_levels & ~space.pixel_range.same(file, image)
        return Question(rendering, where(rounded, file, image), softness, where(rounded, saved, points), rounded)

    def loss(self, logits: Tensor) -> Tensor:
        return self.stepper.loss(logits, self.slots) if self.stepper.wants_gradient else logits[:, 0] * 0

    def tell(self, question: Question, logits: Tensor, unsaved: Tensor, image_slope: Tensor | None) -> None:
        """:param unsaved: The logits without rounding to a file's levels, where a round that confirms has those too."""
        slots, tally, count = self.slots, self.tally, len(self.lanes)
        gaps = self._gaps(unsaved).view(count, self.stepper.width, -1)
        margins, point = gaps.amin(2), question.rendering.point.detach()
        margin, choice = margins.min(1)
        if self.stepper.width > 1:
            point = point.view(count, self.stepper.width, -1)[torch.arange(count, device=point.device), choice]
        prediction, holds = tally.prediction, tally.holds
        if question.saved is not None:
            # A point that had to move to fit its file stands or falls with the file. Any other must hold both ways.
            in_file, moved = self._gaps(logits).amin(1), (question.saved != point).any(1)
            margins = torch.where(moved, in_file, in_file.maximum(margin))[:, None]
            holds = margins[:, 0] < tally.aim
            point, margin = where(holds, question.saved, point), torch.where(holds & moved, in_file, margin)
            prediction = where(holds & moved, logits, unsaved).argmax(1)
            tally = tally._replace(second_looks=tally.second_looks + (tally.active & question.rounded))

        margins = margins - tally.aim[:, None]
        answer = Answer(question.rendering, margins, margins.amin(1), margin - tally.aim, [], logits)
        # A slot that has ended, or that is on its last look, gets a gradient only because its neighbours do.
        learning = tally.active & (slots.step < tally.allowance)
        if self.stepper.wants_gradient:
            answer = answer._replace(loss=self.loss(logits) - tally.aim)
            if image_slope is not None:
                answer = answer._replace(slopes=question.rendering.pull_back(image_slope), image_slope=image_slope)
                dead = learning & (image_slope.abs().sum((1, 2, 3)) == 0)
                tally = tally._replace(dead_gradients=tally.dead_gradients + dead)
        self.state, verdict = self.stepper.tell(self.state, slots, answer)

        won = tally.active & (answer.margin < 0 if verdict.won is None else verdict.won)
        score = margin if verdict.score is None else verdict.score
        # A margin within rounding of zero could change its sign at another batch size, so such a point is never kept.
        score = torch.where(margin.abs() < tally.tolerance, torch.inf, score)
        better, step = won | (tally.active & (score < tally.score)), slots.step + tally.active
        active = tally.active & ~won & (step < tally.limit)
        self.slots, self.tally = (
            slots._replace(step=step),
            tally._replace(
                active=active if verdict.giving_up is None else active & ~verdict.giving_up,
                won=tally.won | won,
                point=where(better, point if verdict.point is None else verdict.point, tally.point),
                score=torch.where(better, score, tally.score),
                margin=torch.where(better, margin, tally.margin),
                prediction=torch.where(better, prediction, tally.prediction),
                holds=torch.where(better, holds, tally.holds),
                gaps=where(tally.active, tally.gaps.minimum(gaps.amin(1)), tally.gaps),
                evidence=_updated(learning, verdict, tally.evidence),
            ),
        )

    def collect(self) -> Ended | None:
        """Look at the device, and hand over the lanes that have ended."""
        active, self.lanes["step"] = torch.stack([self.tally.active.long(), self.slots.step]).cpu().numpy()
        if active.all():
            return None
        tally = take(self.tally, upload(np.flatnonzero(active == 0), self.stepper.space.device))
        on_host = each(lambda values: values.cpu().numpy(), tally._replace(point=None))
        ended = Ended(self.lanes[active == 0], on_host._replace(point=apart(tally.point)))
        self.keep(active > 0)
        return ended

    def _gaps(self, logits: Tensor) -> Tensor:
        return self.stepper.goal.gaps(logits, self._widened(self.slots.images.label)).nan_to_num(torch.inf, torch.inf)

    def _widened(self, values: Tensor) -> Tensor:
        return values if self.stepper.width == 1 else values.repeat_interleave(self.stepper.width, 0)


def _updated(learning: Tensor, verdict: Verdict, evidence: Evidence) -> Evidence:
    if verdict.evidence is None:
        return evidence
    return Evidence(*(torch.where(learning, new, old) for new, old in zip(verdict.evidence, evidence, strict=True)))


def upload(values: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values)).to(device, non_blocking=True)
