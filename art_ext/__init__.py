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
    StAdvAttack,
    auto_attack,
)
from art_ext.threats import Affine, Delta, Flow, Stage, Threat

__all__ = [
    "Affine",
    "AffineAttack",
    "AttackResult",
    "ComposedAttack",
    "Delta",
    "DeltaAffineAttack",
    "DeltaAttack",
    "DeltaStAdvAffineAttack",
    "DeltaStAdvAttack",
    "Flow",
    "GradientMaskingWarning",
    "StAdvAttack",
    "Stage",
    "Threat",
    "auto_attack",
]
