"""Warnings that a count of survivors should not be believed."""

import warnings
from dataclasses import dataclass

import numpy as np

from art_ext.engine import Outcome
from art_ext.estimator import Model


class GradientMaskingWarning(UserWarning):
    """The model hides its gradients, so images that survive are no evidence of robustness."""


class BudgetWarning(UserWarning):
    """A budget seems to be in other units than the images."""


class ConvergenceWarning(UserWarning):
    """The search was still breaking images when it ended, so a longer one would probably break more."""


@dataclass
class Evidence:
    """Counts, over a whole call, the images that cast doubt on it."""

    survivors: int = 0
    blind: int = 0
    late: int = 0

    def add(self, outcome: Outcome, success: np.ndarray) -> None:
        self.survivors += int((~success).sum())
        self.blind += int(((2 * outcome.dead_gradients > outcome.gradients) & ~success).sum())
        self.late += int((outcome.late & success).sum())

    def warn(self, model: Model, max_iter: int, averages_draws: bool) -> None:
        if model.noisy and not (averages_draws or model.network.averages_noise):
            _warn_of_masking(
                "The model's outputs are random, and this attack stops as soon as it seems to succeed",
                "Use ComposedAttack with its default optimiser, which averages over draws",
            )
        if blind := self.survivors if model.traits.unmasks else self.blind:
            _warn_of_masking(
                f"The model gave zero or NaN gradients for {blind} of the images that survived",
                "Give non-differentiable steps an `estimate_forward` or `estimate_gradient` (BPDA)",
            )
        if self.late and self.survivors:
            warnings.warn(
                f"The search's last phase still broke {self.late} of the images, so a few of the {self.survivors} "
                f"survivors may break with more effort. Try max_iter={2 * max_iter}.",
                ConvergenceWarning,
                stacklevel=5,
            )


def _warn_of_masking(symptom: str, remedy: str) -> None:
    message = f"{symptom}. That is gradient masking: survivors are no evidence of robustness. {remedy}."
    warnings.warn(message, GradientMaskingWarning, stacklevel=6)
