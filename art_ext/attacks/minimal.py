"""The attack that looks for the least budget that breaks each image."""

from collections.abc import Iterator

from art_ext import engine
from art_ext.attacks.base import attack_class
from art_ext.attacks.refining import RefiningAttack
from art_ext.engine import Group
from art_ext.estimator import Model
from art_ext.schedules.least_budget import SHRINKING_STEPS, STEPS_PER_FURTHER_STAGE, least_budget
from art_ext.steppers.base import Images, Problem
from art_ext.threats import Delta


@attack_class
class MinimalAttack(RefiningAttack):
    """Find, per image, the least `scale` for which `threat * scale` breaks it. For a δ, this is a minimum-norm attack.

    It runs the search of `ComposedAttack`, then shrinks each success: by default for 180 steps, and 360 more for each
    further stage, or until the image has had `max_iter` steps in all. The options are those of `ThreatAttack`.
    """

    def _default_steps(self) -> int:
        return SHRINKING_STEPS + STEPS_PER_FURTHER_STAGE * max(self._stage_count() - 1, 0)

    @property
    def minimised(self) -> tuple[str, ...]:
        """The columns of records that this attack makes as small as it can."""
        stages = [stage for stage in self.threat.stages if not stage.is_off]
        norms = ["l2" if stage.norm == 2 else "linf" for stage in stages if isinstance(stage, Delta)]
        return ("scale", *norms) if len(stages) == 1 else ("scale",)

    def _confirms(self) -> bool:
        """A success that had to hold in a file would not be the least, so that is only tried afterwards."""
        return False

    def _solve(self, model: Model, problem: Problem, images: Iterator[Images]) -> Iterator[Group]:
        found = self._successes(model, problem, images, problem.space.scale_of)
        return engine.run(model, problem, [least_budget(problem, self._steps, self.max_iter)], found)
