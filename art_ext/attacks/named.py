"""The paper's six threats, with flat ART parameters.

A budget left out is the paper's, scaled to the images: `eps` is 8/255 of the pixel range, `flow_pixels`
and `shift_pixels` are 2.5% of (side - 1), which is 0.775 at 32 px, and `degrees` is 7.5.
"""

from typing import Any, ClassVar

import numpy as np
import torch
from art.estimators.classification import PyTorchClassifier

from art_ext import inputs
from art_ext.attacks.composed import BudgetAttack
from art_ext.attacks.recipe import clip_values_for
from art_ext.threats import Affine, Chain, Delta, Flow, Stage, Threat
from art_ext.threats.base import as_budget

PAPER_EPS_LEVELS, PAPER_SIDES_PER_SHIFT, PAPER_DEGREES = 8, 40, 7.5
Budget = float | tuple[float, ...] | None


class PaperThreatAttack(BudgetAttack):
    """The stages that a subclass names in `budgets`, in the paper's order: δ, flow, pose."""

    budgets: ClassVar[tuple[str, ...]]
    eps: Budget
    flow_pixels: Budget
    degrees: float | None
    shift_pixels: Budget

    def __init_subclass__(cls) -> None:
        cls.attack_params = [
            *BudgetAttack.attack_params,
            *cls.budgets,
            *["eps_step"] * ("eps" in cls.budgets),
        ]

    def __init__(self, estimator: PyTorchClassifier, *budgets: Budget, **options: Any) -> None:
        given = dict(zip(self.budgets, budgets, strict=False))
        if len(given) < len(budgets) or given.keys() & options.keys() or options.keys() - {*self.attack_params}:
            raise TypeError(
                f"{type(self).__name__} takes the budgets {', '.join(self.budgets)}, once each, and the options "
                f"{', '.join(BudgetAttack.attack_params)}; got {budgets} and {options}."
            )
        for name in self.budgets:
            setattr(self, name, given.get(name, options.pop(name, None)))
        super().__init__(estimator, **options)

    def threat_for(self, x: Any) -> Threat:
        images = inputs.as_array(x)
        layout = inputs.layout_of(images, self.estimator)
        clip_values, eps = clip_values_for(self.estimator, images), None
        if clip_values is not None:
            low, high = layout.load(layout.clip_bounds(clip_values), torch.device("cpu")).double().numpy()
            eps = _one_if_equal((high.max((1, 2)) - low.min((1, 2))) * PAPER_EPS_LEVELS / 255)
        elif "eps" in self.budgets and self.eps is None:
            raise ValueError(
                "The default `eps` is 8/255 of the pixel range, but the estimator has no `clip_values`. "
                "Pass `eps` in the units of `x`, or give the estimator `clip_values`."
            )
        height, width = layout.image_shape[1:]
        return self._threat(eps, _one_if_equal(np.array([width - 1, height - 1]) / PAPER_SIDES_PER_SHIFT))

    def _threat(self, eps: Budget, pixels: Budget) -> Threat:
        def budget(name: str, default: Any) -> Any:
            value = getattr(self, name)
            return as_budget(name, default if value is None else value)

        stages: list[Stage] = []
        if "eps" in self.budgets:
            stages.append(Delta(budget("eps", eps)))
        if "flow_pixels" in self.budgets:
            stages.append(Flow(budget("flow_pixels", pixels)))
        if "degrees" in self.budgets:
            stages.append(Affine(budget("degrees", PAPER_DEGREES), budget("shift_pixels", pixels)))
        return Chain(tuple(stages))

    def _stage_count(self) -> int:
        return sum(not stage.is_off for stage in self._threat(eps=1, pixels=1).stages)

    def _check_params(self) -> None:
        self._threat(eps=1, pixels=1)
        super()._check_params()


def _one_if_equal(values: np.ndarray) -> float | tuple[float, ...]:
    return float(values[0]) if np.all(values == values[0]) else tuple(values.tolist())


class DeltaAttack(PaperThreatAttack):
    """An addition of at most `eps`."""

    budgets = ("eps",)


class StAdvAttack(PaperThreatAttack):
    """A flow of at most `flow_pixels`."""

    budgets = ("flow_pixels",)


class AffineAttack(PaperThreatAttack):
    """A rotation of at most `degrees` and a shift of at most `shift_pixels`."""

    budgets = ("degrees", "shift_pixels")


class DeltaStAdvAttack(PaperThreatAttack):
    """An addition (`eps`), then a flow (`flow_pixels`)."""

    budgets = ("eps", "flow_pixels")


class DeltaAffineAttack(PaperThreatAttack):
    """An addition (`eps`), then a pose (`degrees`, `shift_pixels`)."""

    budgets = ("eps", "degrees", "shift_pixels")


class DeltaStAdvAffineAttack(PaperThreatAttack):
    """An addition (`eps`), a flow (`flow_pixels`), then a pose (`degrees`, `shift_pixels`)."""

    budgets = ("eps", "flow_pixels", "degrees", "shift_pixels")


PAPER_ATTACKS: dict[str, type[PaperThreatAttack]] = {
    "δ": DeltaAttack,
    "StAdv": StAdvAttack,
    "δ+StAdv": DeltaStAdvAttack,
    "affine": AffineAttack,
    "δ+affine": DeltaAffineAttack,
    "δ+StAdv+affine": DeltaStAdvAffineAttack,
}
"""In the order of the rows of the paper's galleries."""
