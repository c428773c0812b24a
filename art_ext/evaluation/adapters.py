"""One way to call and to question our attacks, ART's, and anything else with a `generate` method."""

import copy
from numbers import Real
from typing import Any

import numpy as np
from art.attacks.attack import Attack
from art.attacks.evasion import AutoAttack

from art_ext.attacks import ThreatAttack
from art_ext.estimator import Network, borrowed
from art_ext.inputs import as_array
from art_ext.threats import Delta, Threat


def is_targeted(attack: Any) -> bool:
    """Whether the attack takes targets. AutoAttack's flag only adds a phase, and it still takes labels."""
    return bool(getattr(attack, "targeted", False)) and not isinstance(attack, AutoAttack)


def threat_of(attack: Any, x: np.ndarray) -> Threat | None:
    """The budget of one of our attacks or of an L∞ attack; None where it is unknown."""
    if isinstance(attack, ThreatAttack):
        return attack.threat_for(x)
    eps = getattr(attack, "eps", None)
    if getattr(attack, "norm", None) in (np.inf, "inf") and isinstance(eps, Real) and np.isfinite(float(eps)):
        return Delta(float(eps))
    return None


def run_attack(attack: Any, model: Network, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, Any, Any]:
    """The attack's images as float32, and its gradient and forward passes, which are NaN if unknown."""
    attack = _quiet_copy(attack)
    if isinstance(attack, ThreatAttack):
        result = attack.run(x, y)
        return result.x_adv, result.gradient_passes, result.forward_passes
    # Some of ART's attacks take no other form of label.
    one_hot = (y[:, None] == np.arange(model.estimator.nb_classes)).astype(np.float32)
    with borrowed(model.estimator):
        x_adv = as_array(attack.generate(x=x.astype(np.float32), y=one_hot))
    if x_adv.shape != x.shape:
        raise ValueError(f"{type(attack).__name__}.generate returned shape {x_adv.shape} for images {x.shape}.")
    with np.errstate(over="ignore"):
        return x_adv.astype(np.float32), np.nan, np.nan


def _quiet_copy(attack: Any) -> Any:
    """A copy that shares the estimator. Some attacks keep state that must not reach the next shard."""
    twin = copy.copy(attack)
    state = getattr(twin, "__dict__", {})
    for name, value in state.items():
        if isinstance(value, Attack):
            state[name] = _quiet_copy(value)
        elif isinstance(value, list) and value and all(isinstance(item, Attack) for item in value):
            state[name] = [_quiet_copy(item) for item in value]
        elif name == "verbose":
            state[name] = False
    return twin
