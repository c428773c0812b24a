"""The best attempt so far for each image, and the two ways to improve on it: a look and a descent."""

from collections.abc import Sequence

import torch
from torch import Tensor

from art_ext.solvers.box import Box
from art_ext.solvers.heading import Heading
from art_ext.solvers.problem import Problem, Tally
from art_ext.threats import Threat

OVERSHOOT = 1.2
"""A linear model puts the boundary too near, since the first gains are the easiest."""
POSE_PROMISE = 0.6
"""How much of a linear model's promise to believe for a pose, whose loss has many basins."""


class Attempts:
    """Starts from the unchanged images and keeps, for each, the parameters with the lowest margin seen."""

    def __init__(self, problem: Problem, threat: Threat, max_iter: int, tally: Tally | None = None) -> None:
        self.problem, self.max_iter = problem, max_iter
        self.box = Box(problem, threat)
        self.tally = tally or Tally(problem)
        self.unit = torch.zeros_like(self.box.lower)
        self.everyone = torch.arange(len(problem.x), device=problem.x.device)
        scores = self._clean_scores()
        self.clean_gaps, self.gaps = problem.gaps(scores), problem.gaps(scores)
        # Per gap, how much further a linear model of it said it could close when its last descent ended.
        self.promise = torch.zeros_like(self.gaps)
        self.clean_margin, self.margin = self.gaps.amin(1), self.gaps.amin(1)
        # Margins nearer to zero than this could change sign at another batch size.
        spread = scores.amax(1) - scores.amin(1)
        self.tolerance = problem.rounding * spread + 2e-6 * scores.abs().amax(1)
        self.aim = -self.tolerance
        if problem.noisy:
            self.aim = self.aim - 3 * (self._clean_scores() - scores).abs().amax(1)
        self.done = (scores.argmax(1) == problem.labels) == problem.targeted
        self.done |= scores.isnan().any(1)

    def _clean_scores(self) -> Tensor:
        batches = self.problem.batches(len(self.everyone))
        return torch.cat([self._scores(rows, self.problem.take(rows), self.unit[rows]) for rows in batches])

    def _scores(self, rows: Tensor, problem: Problem, unit: Tensor) -> Tensor:
        self.tally.forwards.index_add_(0, rows, torch.ones_like(rows))
        with torch.no_grad():
            return problem.scores(self.box.render(problem, unit))

    def open(self) -> Tensor:
        """Whether each image still resists and has gradient steps left."""
        return ~self.done & (self.tally.gradients < self.max_iter)

    def record(self, rows: Tensor, unit: Tensor, gaps: Tensor) -> None:
        """Keep whichever of these attempts, one per row, are the best so far."""
        margin = gaps.amin(1)
        better = (margin < self.margin[rows]) & (margin.abs() > self.tolerance[rows]) & ~self.done[rows]
        self.gaps[rows] = torch.fmin(self.gaps[rows], gaps)
        self.margin[rows] = torch.where(better, margin, self.margin[rows])
        self.unit[rows] = torch.where(better[:, None], unit, self.unit[rows])
        self.done[rows] |= better & (margin < self.aim[rows])

    def look(self, rows: Tensor, units: Tensor) -> Tensor:
        """Try the same few parameter vectors (M, D) on each row, without gradients. Returns margins (rows, M)."""
        found = []
        for chunk in self.problem.batches(len(rows) * len(units)):
            images = rows[chunk // len(units)]
            problem = self.problem.take(images)
            found.append(problem.gaps(self._scores(images, problem, units[chunk % len(units)])))
        gaps = torch.cat(found).view(len(rows), len(units), -1)
        for index, unit in enumerate(units):
            self.record(rows, unit, gaps[:, index])
        return gaps.amin(2)

    def descend(
        self,
        rows: Tensor,
        unit: Tensor,
        sizes: Sequence[float],
        momentum: float,
        pace: Tensor | float = 1.0,
        rivals: Tensor | None = None,
        stride: float = 0.0,
    ) -> None:
        """Take steps from `unit`, each row leaving at its first success or when its steps run out.

        :param sizes: The steps, as fractions of the budget.
        :param pace: A factor on the steps, for each parameter.
        :param rivals: For each row, which of its gaps to close. By default, the narrowest at each step.
        :param stride: Lengthen a step up to this where a linear model says that the boundary is farther off.
        """
        if len(rows) > self.problem.capacity:
            for part in self.problem.batches(len(rows)):
                self.descend(
                    rows[part], unit[part], sizes, momentum, pace, rivals if rivals is None else rivals[part], stride
                )
            return
        heading = Heading(self.problem, self.box, rows, momentum)
        unit, left = unit.clamp(heading.lower, heading.upper), self.max_iter - self.tally.gradients
        for step, size in enumerate(sizes, start=1):
            gaps = heading.problem.gaps(self.problem.scores(heading.render(unit)))
            loss = gaps.amin(1) if rivals is None else gaps.gather(1, rivals[:, None])
            slope = heading.aim(loss, self.tally)
            self.record(rows, unit, gaps.detach())
            if rivals is not None and step == len(sizes):
                corner = torch.where(slope > 0, heading.lower, heading.upper)
                gains = slope * (unit - corner)
                self.promise[rows, rivals] = torch.where(self.box.is_pose, POSE_PROMISE * gains, gains).sum(1)
            length = size * pace
            if stride:
                length = (OVERSHOOT * loss.detach() / slope.abs().sum(1)).nan_to_num(0.0).clamp(size, stride)[:, None]
            unit = heading.step(length)
            going = ~self.done if step == len(sizes) else ~self.done & (left > step)
            keep = going[rows].nonzero()[:, 0]  # The step's one synchronisation with the device.
            if len(keep) < len(rows):
                if len(keep) == 0:
                    return
                heading.keep(keep)
                rows, unit, rivals = heading.rows, unit[keep], None if rivals is None else rivals[keep]
        self.record(rows, unit, heading.problem.gaps(self._scores(rows, heading.problem, unit)))
