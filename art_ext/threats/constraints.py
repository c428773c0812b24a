"""The shapes that a budget can have. Points are (N, parameters), scaled so that 1 is the budget."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class Constraint(ABC):
    """A set around zero, cut down further by each image's own `lower` and `upper` bounds."""

    leap: float
    """The length, in budgets, of a random search's move: for a box, from one face to the other."""

    @abstractmethod
    def project(self, point: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        """A point of the set that is near `point`."""

    @abstractmethod
    def steepest(self, slope: Tensor) -> Tensor:
        """The move, one budget long, that raises a linear loss most."""

    @abstractmethod
    def sample(self, normal: Tensor) -> Tensor:
        """A random point of the set, made from standard normal numbers."""

    @abstractmethod
    def gauge(self, point: Tensor) -> Tensor:
        """The share of the budget that each point uses."""

    def best(self, slope: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        """The point at which a linear loss is lowest."""
        return self.project(-self.steepest(slope), lower, upper)


class Box(Constraint):
    """Each parameter is bounded by itself: the L∞ ball."""

    leap = 2.0

    def project(self, point: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        return point.clamp(lower, upper)

    def steepest(self, slope: Tensor) -> Tensor:
        return slope.sign()

    def sample(self, normal: Tensor) -> Tensor:
        return torch.erf(normal / 2**0.5)

    def gauge(self, point: Tensor) -> Tensor:
        return point.abs().amax(1)


class Ball(Constraint):
    """The parameters share one Euclidean length."""

    leap = 0.2

    def project(self, point: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        point = point.clamp(lower, upper)
        # The slack covers the rounding of the norm.
        return point / (point.norm(dim=1, keepdim=True) * (1 + 1e-6)).clamp(min=1)

    def steepest(self, slope: Tensor) -> Tensor:
        # Squares of a tiny gradient would underflow.
        slope = slope / (slope.abs().amax(1, keepdim=True) + 1e-38)
        return slope / slope.norm(dim=1, keepdim=True).clamp(min=1)

    def sample(self, normal: Tensor) -> Tensor:
        return self.steepest(normal)

    def gauge(self, point: Tensor) -> Tensor:
        return point.norm(dim=1)
