"""The attacks, as ART classes with NumPy in and out."""

from art_ext.attacks.base import ThreatAttack
from art_ext.attacks.composed import ComposedAttack
from art_ext.attacks.doubts import BudgetWarning, ConvergenceWarning, GradientMaskingWarning
from art_ext.attacks.ensemble import auto_attack
from art_ext.attacks.minimal import MinimalAttack
from art_ext.attacks.named import (
    PAPER_ATTACKS,
    AffineAttack,
    DeltaAffineAttack,
    DeltaAttack,
    DeltaStAdvAffineAttack,
    DeltaStAdvAttack,
    StAdvAttack,
)
from art_ext.attacks.perceptual import PerceptualAttack
from art_ext.attacks.result import AttackResult

__all__ = [
    "PAPER_ATTACKS",
    "AffineAttack",
    "AttackResult",
    "BudgetWarning",
    "ComposedAttack",
    "ConvergenceWarning",
    "DeltaAffineAttack",
    "DeltaAttack",
    "DeltaStAdvAffineAttack",
    "DeltaStAdvAttack",
    "GradientMaskingWarning",
    "MinimalAttack",
    "PerceptualAttack",
    "StAdvAttack",
    "ThreatAttack",
    "auto_attack",
]
