"""One call of the model that serves the slots of several steppers."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from art_ext.engine.batch import Batch

Mode = Literal["own", "steer"]
"""The model as it is, which is never replayed; or its fast approximation."""


class Scorer(Protocol):
    """The model, as the engine sees it.

    :ivar rounding: How far another batch size may move a margin, as a share of the logits' spread.
    :ivar steering_error: The same for steering in place of the model's own precision. Zero if they are one.
    :ivar noisy: Whether it answers differently each time.
    """

    device: torch.device
    batch_size: int
    rounding: float
    steering_error: float
    noisy: bool

    def scores(self, images: Tensor, mode: Mode) -> Tensor:
        """Logits (N, classes), for any number of images."""

    def gradient(
        self, images: Tensor, loss: Callable[[Tensor], Tensor], mode: Mode, softness: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The logits, and the gradient of their loss in the images. `softness` is for the first few of them."""


class Kind(NamedTuple):
    """Lanes of one kind can share a call."""

    confirms: bool
    mode: Mode
    with_gradient: bool


def step(model: Scorer, kind: Kind, batches: Sequence[Batch], with_gradient: bool) -> None:
    """Ask, score and tell. Unless it confirms, it never waits for the device."""
    questions = {batch: batch.ask(with_gradient) for batch in batches}
    batches = sorted(batches, key=lambda batch: questions[batch].softness is None)
    asked = [questions[batch] for batch in batches]
    sizes = [len(each.images) for each in asked]
    images = torch.cat([each.images for each in asked]) if len(asked) > 1 else asked[0].images
    slopes: Sequence[Tensor | None] = [None] * len(batches)
    if with_gradient:

        def loss(logits: Tensor) -> Tensor:
            return torch.cat([batch.loss(own) for batch, own in zip(batches, logits.split(sizes), strict=True)])

        soft = [each.softness for each in asked if each.softness is not None]
        logits, slope = model.gradient(images, loss, kind.mode, torch.cat(soft) if soft else None)
        slopes = slope.nan_to_num(0.0, 0.0, 0.0).split(sizes)
    else:
        logits = model.scores(images, kind.mode)
    unsaved = logits
    if kind.confirms:
        # The model has seen the images as they would be saved. Where that changed them, it sees them unsaved too.
        raw = torch.cat([each.rendering.image.detach() for each in asked])
        if (differs := torch.cat([each.rounded for each in asked if each.rounded is not None])).any():
            unsaved = logits.index_put((differs,), model.scores(raw[differs], "own"))
    answers = zip(batches, asked, logits.split(sizes), unsaved.split(sizes), slopes, strict=True)
    for batch, question, own, own_unsaved, own_slope in answers:
        batch.tell(question, own, own_unsaved, own_slope)
