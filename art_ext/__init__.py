"""Addition, flow and affine attacks for the Adversarial Robustness Toolbox, with perceptual metrics."""

from art_ext.attacks import (
    AffineAttack,
    AttackResult,
    ComposedAttack,
    DeltaAffineAttack,
    DeltaAttack,
    DeltaStAdvAffineAttack,
    DeltaStAdvAttack,
    GradientMaskingWarning,
    PerceptualAttack,
    StAdvAttack,
    auto_attack,
)
from art_ext.evaluation import Evaluation, SanityWarning, evaluate
from art_ext.threats import Affine, Delta, Flow, Stage, Threat
from art_ext.training import CollapseWarning, ComposedTrainer
from art_ext.version import __version__

__all__ = [
    "Affine",
    "AffineAttack",
    "AttackResult",
    "CollapseWarning",
    "ComposedAttack",
    "ComposedTrainer",
    "Delta",
    "DeltaAffineAttack",
    "DeltaAttack",
    "DeltaStAdvAffineAttack",
    "DeltaStAdvAttack",
    "Evaluation",
    "Flow",
    "GradientMaskingWarning",
    "PerceptualAttack",
    "SanityWarning",
    "StAdvAttack",
    "Stage",
    "Threat",
    "__version__",
    "auto_attack",
    "evaluate",
]
