"""What counts as a success, and how far an attempt is from one."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

NEAREST = -1
"""In place of a rival class: whichever is nearest at each step."""
NEAR_LEAD = 0.1
"""A share of the spread of the logits."""


class Goal(ABC):
    """Reads logits (N, classes) beside each image's label or target (N,)."""

    @abstractmethod
    def gaps(self, logits: Tensor, labels: Tensor) -> Tensor:
        """How far off each way of meeting the goal is, (N, ways). Negative where it is met."""

    @abstractmethod
    def soft_margin(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Ranks attempts and directs gradients as cross-entropy does, but never saturates."""

    @abstractmethod
    def is_met(self, predictions: Tensor, labels: Tensor) -> Tensor:
        """By the predicted classes, which also settles ties."""

    def loss(self, logits: Tensor, labels: Tensor, rivals: Tensor, blur: Tensor) -> Tensor:
        """The gap to each image's rival, which is a column of `gaps` or `NEAREST`.

        :param blur: From 1 to 0 as a run goes on, for a goal that has to look past the nearest class.
        """
        gaps = self.gaps(logits, labels)
        columns = torch.where(rivals < 0, gaps.argmin(1), rivals)
        return gaps.gather(1, columns[:, None])[:, 0]


class Untargeted(Goal):
    """Any class but the label. There is a gap for each class, infinite at the label."""

    def gaps(self, logits: Tensor, labels: Tensor) -> Tensor:
        own, others = _split(logits, labels)
        return own[:, None] - others

    def soft_margin(self, logits: Tensor, labels: Tensor) -> Tensor:
        own, others = _split(logits, labels)
        return own - others.logsumexp(1)

    def is_met(self, predictions: Tensor, labels: Tensor) -> Tensor:
        return predictions != labels


class Targeted(Goal):
    """The target, ahead of every other class. There is one gap."""

    def gaps(self, logits: Tensor, labels: Tensor) -> Tensor:
        own, others = _split(logits, labels)
        return (others.amax(1) - own)[:, None]

    def soft_margin(self, logits: Tensor, labels: Tensor) -> Tensor:
        own, others = _split(logits, labels)
        return others.logsumexp(1) - own

    def is_met(self, predictions: Tensor, labels: Tensor) -> Tensor:
        return predictions == labels

    def loss(self, logits: Tensor, labels: Tensor, rivals: Tensor, blur: Tensor) -> Tensor:
        """Its gradient holds down every class that is near the lead, or they would only take turns."""
        gap = self.gaps(logits, labels)[:, 0].detach()
        width = ((NEAR_LEAD * blur + 1e-3) * spread(logits).detach())[:, None] + 1e-30
        soft = self.soft_margin(logits / width, labels) * width[:, 0]
        return gap + (soft - soft.detach())


def _split(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    return logits.gather(1, labels[:, None])[:, 0], logits.scatter(1, labels[:, None], -torch.inf)


def spread(logits: Tensor) -> Tensor:
    """How far each image's logits reach below the highest, leaving out classes that the model has switched off.

    A class that is far below both the size of the top two and the gap between them takes no part in a decision.
    """
    first, second = logits.topk(2, dim=1).values.unbind(1)
    near = 4 * torch.stack([first - second, first.abs(), second.abs()]).amax(0)
    below = first[:, None] - logits
    return torch.where(below <= near[:, None], below, 0).amax(1)
