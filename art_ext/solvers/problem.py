"""One batch of images to attack, and what a solver hands back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from art_ext.threats import PixelRange, Threat
from art_ext.threats.base import Trace


@dataclass(frozen=True, eq=False)
class Problem:
    """Images (N, C, H, W) with their labels, or their targets, and the model that scores them.

    :param scores: Maps images to logits (N, classes).
    :param seeds: One per image, for its random draws.
    :param capacity: The most images that the model may be given at once.
    :param rounding: How far another batch size may move a margin, as a fraction of the logits' spread.
    :param noisy: Whether the model answers differently each time.
    """

    scores: Callable[[Tensor], Tensor]
    x: Tensor
    labels: Tensor
    seeds: Tensor
    pixel_range: PixelRange
    targeted: bool = False
    mask: Tensor | None = None
    capacity: int = 128
    rounding: float = 1e-4
    noisy: bool = False

    def take(self, rows: Tensor) -> "Problem":
        mask = None if self.mask is None else self.mask[rows]
        return replace(self, x=self.x[rows], labels=self.labels[rows], seeds=self.seeds[rows], mask=mask)

    def batches(self, count: int) -> tuple[Tensor, ...]:
        """The numbers below `count`, in even runs that the model can take at once."""
        return torch.arange(count, device=self.x.device).tensor_split(max(1, math.ceil(count / self.capacity)))

    def render(self, threat: Threat, params: Sequence[Tensor], trace: Trace | None = None) -> Tensor:
        return threat.render(self.x, params, self.pixel_range, self.mask, trace)

    def gaps(self, scores: Tensor) -> Tensor:
        """How far each way of meeting the goal is: one per class (inf at the label), or one for a target."""
        own = scores.gather(1, self.labels[:, None])
        others = scores.scatter(1, self.labels[:, None], -torch.inf)
        return others.amax(1, keepdim=True) - own if self.targeted else own - others

    def margin(self, scores: Tensor) -> Tensor:
        """Negative where the goal is met."""
        return self.gaps(scores).amin(1)

    def soft_margin(self, scores: Tensor) -> Tensor:
        """Ranks images and directs gradients as cross-entropy does, but never saturates."""
        own = scores.gather(1, self.labels[:, None])[:, 0]
        others = scores.scatter(1, self.labels[:, None], -torch.inf).logsumexp(1)
        return others - own if self.targeted else own - others

    def uniform(self, size: int, draw: int) -> Tensor:
        """Numbers in [0, 1), (N, size), that depend only on each image's seed and on `draw`."""
        rows = [np.random.default_rng([seed, draw]).random(size, np.float32) for seed in self.seeds.tolist()]
        return torch.from_numpy(np.stack(rows)).to(self.x.device)


class Tally:
    """What has been spent on each image."""

    def __init__(self, problem: Problem) -> None:
        self.gradients = torch.zeros_like(problem.labels)
        self.forwards = torch.zeros_like(problem.labels)
        self.dead_gradients = torch.zeros_like(problem.labels)

    def differentiate(self, rows: Tensor, loss: Tensor, image: Tensor, *inputs: Tensor) -> list[Tensor]:
        """The gradient of the loss in each of `inputs`, noting the rows for which the model gave none."""
        image_slope, *slopes = torch.autograd.grad(loss.sum(), [image, *inputs], materialize_grads=True)
        size = image_slope.abs().sum((1, 2, 3))
        self.gradients.index_add_(0, rows, torch.ones_like(rows))
        self.dead_gradients.index_add_(0, rows, (size.nan_to_num(0.0, 0.0) == 0).long())
        return [slope.nan_to_num(0.0, 0.0, 0.0) for slope in slopes]


@dataclass(frozen=True, eq=False)
class Solution:
    """Parameters for each stage of the threat, in its own units."""

    params: list[Tensor]
    tally: Tally
