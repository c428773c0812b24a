"""The paper's six threats, with flat ART parameters."""

from typing import Any

import numpy as np

from art_ext import inputs
from art_ext.attacks.base import attack_class
from art_ext.attacks.composed import BudgetAttack
from art_ext.threats import Affine, Chain, Delta, Flow, Stage, Threat
from art_ext.threats.base import as_budget

PAPER_EPS_LEVELS, PAPER_SIDES_PER_SHIFT, PAPER_DEGREES = 8, 40, 7.5
Budget = float | tuple[float, ...] | None


class PaperThreatAttack(BudgetAttack):
    """The stages whose budgets a subclass has as fields, in the paper's order: δ, flow, pose.

    A budget that is left out is the paper's, scaled to the images.

    :param eps: The most that a pixel may change, in the units of `x`. By default 8/255 of the pixel range.
    :param flow_pixels: How far a pixel may move per axis. By default 2.5% of (side - 1), which is 0.775 at 32 px.
    :param degrees: The largest rotation. By default 7.5.
    :param shift_pixels: How far the image may move per axis. By default 2.5% of (side - 1), which is 0.775 at 32 px.
    """

    def threat_for(self, x: Any) -> Threat:
        image_format, eps = inputs.format_of(inputs.as_array(x), self.estimator), None
        if image_format.bounds is not None:
            low, high = image_format.channel_bounds()
            eps = _one_if_equal((high - low) * PAPER_EPS_LEVELS / 255)
        elif getattr(self, "eps", 0) is None:
            raise ValueError(
                "The default `eps` is 8/255 of the pixel range, but the estimator has no `clip_values`. "
                "Pass `eps` in the units of `x`, or give the estimator `clip_values`."
            )
        height, width = image_format.image_shape[1:]
        return self._threat(eps, _one_if_equal(np.array([width - 1, height - 1]) / PAPER_SIDES_PER_SHIFT))

    def _threat(self, eps: Budget, pixels: Budget) -> Threat:
        def budget(name: str, default: Any) -> Any:
            value = getattr(self, name)
            return as_budget(name, default if value is None else value)

        stages: list[Stage] = []
        if "eps" in self.attack_params:
            stages.append(Delta(budget("eps", eps)))
        if "flow_pixels" in self.attack_params:
            stages.append(Flow(budget("flow_pixels", pixels)))
        if "degrees" in self.attack_params:
            stages.append(Affine(budget("degrees", PAPER_DEGREES), budget("shift_pixels", pixels)))
        return Chain(tuple(stages))

    def _stage_count(self) -> int:
        return sum(not stage.is_off for stage in self._threat(eps=1, pixels=1).stages)

    def _check_params(self) -> None:
        self._threat(eps=1, pixels=1)
        super()._check_params()


def _one_if_equal(values: np.ndarray) -> float | tuple[float, ...]:
    return float(values[0]) if np.all(values == values[0]) else tuple(values.tolist())


@attack_class
class DeltaAttack(PaperThreatAttack):
    """An addition of at most `eps`."""

    eps: Budget = None


@attack_class
class StAdvAttack(PaperThreatAttack):
    """A flow of at most `flow_pixels`."""

    flow_pixels: Budget = None


@attack_class
class AffineAttack(PaperThreatAttack):
    """A rotation of at most `degrees` and a shift of at most `shift_pixels`."""

    degrees: float | None = None
    shift_pixels: Budget = None


@attack_class
class DeltaStAdvAttack(PaperThreatAttack):
    """An addition (`eps`), then a flow (`flow_pixels`)."""

    eps: Budget = None
    flow_pixels: Budget = None


@attack_class
class DeltaAffineAttack(PaperThreatAttack):
    """An addition (`eps`), then a pose (`degrees`, `shift_pixels`)."""

    eps: Budget = None
    degrees: float | None = None
    shift_pixels: Budget = None


@attack_class
class DeltaStAdvAffineAttack(PaperThreatAttack):
    """An addition (`eps`), a flow (`flow_pixels`), then a pose (`degrees`, `shift_pixels`)."""

    eps: Budget = None
    flow_pixels: Budget = None
    degrees: float | None = None
    shift_pixels: Budget = None


PAPER_ATTACKS: dict[str, type[PaperThreatAttack]] = {
    "δ": DeltaAttack,
    "StAdv": StAdvAttack,
    "δ+StAdv": DeltaStAdvAttack,
    "affine": AffineAttack,
    "δ+affine": DeltaAffineAttack,
    "δ+StAdv+affine": DeltaStAdvAffineAttack,
}
"""In the order of the rows of the paper's galleries."""
