"""Addition, flow and affine attacks for the Adversarial Robustness Toolbox, with perceptual metrics."""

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
from art_ext.version import __version__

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
