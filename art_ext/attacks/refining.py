"""What attacks share that first find a success, and then make it smaller."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch

from art_ext.attacks.base import attack_class
from art_ext.attacks.composed import GivenThreat, searched
from art_ext.engine import Group
from art_ext.estimator import Model
from art_ext.schedules import parts
from art_ext.steppers.base import Images, Problem
from art_ext.steppers.rows import together
from art_ext.steppers.stretch import Size


@attack_class
class RefiningAttack(GivenThreat):
    """By default, refining has steps of its own. Given a `max_iter`, it gets what the search leaves of that."""

    _may_be_unbounded: ClassVar[bool] = True

    @abstractmethod
    def _default_steps(self) -> int: ...

    def _default_max_iter(self) -> int:
        return parts.default_max_iter(self._stage_count()) + self._default_steps()

    @property
    def _steps(self) -> int:
        return self._default_steps() if self._max_iter is None else self.max_iter

    def _successes(
        self, model: Model, problem: Problem, images: Iterator[Images], size_of: Size, enough: float = -np.inf
    ) -> Iterator[Group]:
        """The images after the search, with each success open again unless its size is `enough`."""
        reserved = self._default_steps() if self._max_iter is None else 0
        for found, outcome in searched(model, problem, self.max_iter - reserved, images):
            rendering = problem.space.render(found.x, together(outcome.point), found.mask)
            size = size_of(found.x, rendering).float().cpu().numpy()
            is_open = outcome.success & (outcome.margin < outcome.clean_gaps.min(1)) & (size > enough)
            # A success that does not hold in a file need not be kept so.
            on_levels = found.on_levels & torch.from_numpy(~outcome.between_levels).to(found.x.device)
            yield Group(found._replace(on_levels=on_levels), outcome._replace(size=size, is_open=is_open))
