"""Addition, flow and affine attacks for the Adversarial Robustness Toolbox, with perceptual metrics."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from art_ext.version import __version__

if TYPE_CHECKING:
    from art_ext.attacks import (
        AffineAttack,
        AttackResult,
        BudgetWarning,
        ComposedAttack,
        ConvergenceWarning,
        DeltaAffineAttack,
        DeltaAttack,
        DeltaStAdvAffineAttack,
        DeltaStAdvAttack,
        GradientMaskingWarning,
        MinimalAttack,
        PerceptualAttack,
        StAdvAttack,
        auto_attack,
    )
    from art_ext.evaluation import Evaluation, SanityWarning, evaluate, sweep
    from art_ext.threats import Affine, Color, Delta, Flow, Stage, Threat
    from art_ext.training import CollapseWarning, ComposedTrainer

__all__ = [
    "Affine",
    "AffineAttack",
    "AttackResult",
    "BudgetWarning",
    "CollapseWarning",
    "Color",
    "ComposedAttack",
    "ComposedTrainer",
    "ConvergenceWarning",
    "Delta",
    "DeltaAffineAttack",
    "DeltaAttack",
    "DeltaStAdvAffineAttack",
    "DeltaStAdvAttack",
    "Evaluation",
    "Flow",
    "GradientMaskingWarning",
    "MinimalAttack",
    "PerceptualAttack",
    "SanityWarning",
    "StAdvAttack",
    "Stage",
    "Threat",
    "__version__",
    "auto_attack",
    "evaluate",
    "sweep",
]


def __getattr__(name: str) -> Any:
    """Parts are imported on first use, so that the command can answer `--help` at once."""
    for part in ("threats", "attacks", "training", "evaluation") if name in __all__ else ():
        if name in (module := importlib.import_module(f"art_ext.{part}")).__all__:
            return getattr(module, name)
    if name.isidentifier() and importlib.util.find_spec(f"art_ext.{name}"):
        return importlib.import_module(f"art_ext.{name}")
    raise AttributeError(f"module 'art_ext' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
