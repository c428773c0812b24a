"""One way to call and to question our attacks, ART's, plain functions and arrays of finished images."""

import copy
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from art.attacks.attack import Attack
from art.attacks.evasion import AutoAttack

from art_ext.evaluation.running.predictions import device_of, in_eval_mode
from art_ext.inputs import as_array

REFUSALS = (TypeError, AttributeError, NotImplementedError, AssertionError)


class Attacked(NamedTuple):
    """An attack's float32 images and, where it tells them, its passes, and what else a result holds."""

    x_adv: np.ndarray
    gradient_passes: Any = np.nan
    forward_passes: Any = np.nan
    prediction: np.ndarray | None = None
    flow: np.ndarray | None = None
    scale: Any = np.nan
    phase: Any = ""
    precision: str = ""


def is_ours(attack: Any) -> bool:
    return hasattr(attack, "threat_for") and hasattr(attack, "run")


def is_images(attack: Any) -> bool:
    return isinstance(attack, np.ndarray | torch.Tensor)


def is_targeted(attack: Any) -> bool:
    """Whether the attack takes targets. AutoAttack's flag only adds a phase, and it still takes labels."""
    return bool(getattr(attack, "targeted", False)) and not isinstance(attack, AutoAttack)


def with_members(attack: Any) -> Iterator[Any]:
    """The attack and, if it is an ensemble, all the attacks in it."""
    yield attack
    for member in attack.attacks if isinstance(attack, AutoAttack) else ():
        yield from with_members(member)


def minimised_by(attack: Any) -> tuple[str, ...]:
    """The columns that one of our attacks makes as small as it can."""
    return getattr(attack, "minimised", ()) if is_ours(attack) else ()


def finds_scale(attack: Any) -> bool:
    return "scale" in minimised_by(attack)


def batch_sizes(attack: Any) -> list[int]:
    """Those that the attack and its members were given."""
    sizes = (getattr(member, "batch_size", None) for member in with_members(attack))
    return [int(size) for size in sizes if isinstance(size, Integral)]


def call_on_arrays(
    function: Callable[..., Any], device: torch.device, *arrays: np.ndarray, refusals: Any = REFUSALS
) -> np.ndarray:
    """A user's function gets copies as NumPy arrays or, if it is written for PyTorch and refuses those, as tensors."""
    try:
        return as_array(function(*(array.copy() for array in arrays)))
    except refusals:
        # Raised from here, an error also shows what went wrong with the arrays.
        return as_array(function(*(torch.tensor(array, device=device) for array in arrays)))


def run_attack(
    attack: Any, classifier: Any, x: np.ndarray, y: np.ndarray, positions: np.ndarray, batch_size: int
) -> Attacked:
    """:param batch_size: The most images that a function is given at once."""
    if is_ours(attack):
        result = attack.run(x, y)
        passes, scale = (result.gradient_passes, result.forward_passes), result.scale if finds_scale(attack) else np.nan
        return Attacked(result.x_adv, *passes, result.prediction, result.flow, scale, result.phase, result.precision)
    x = x.astype(np.float32)
    with in_eval_mode(classifier), in_eval_mode(getattr(attack, "estimator", None)):
        if is_images(attack):
            x_adv = _checked(as_array(attack[positions]), x)
        elif hasattr(attack, "generate"):
            # Some of ART's attacks take no other form of label.
            one_hot = (y[:, None] == np.arange(classifier.nb_classes)).astype(np.float32)
            x_adv = _checked(as_array(attack.generate(x=x, y=one_hot)), x)
        else:
            batches = (slice(start, start + batch_size) for start in range(0, len(x), batch_size))
            device = device_of(classifier)
            x_adv = np.concatenate([_checked(call_on_arrays(attack, device, x[b], y[b]), x[b]) for b in batches])
    with np.errstate(over="ignore"):
        return Attacked(x_adv.astype(np.float32))


def _checked(x_adv: np.ndarray, x: np.ndarray) -> np.ndarray:
    if x_adv.shape != x.shape:
        raise ValueError(f"The attack returned shape {x_adv.shape} for images {x.shape}. Return only the images.")
    return x_adv


def working_copy(attack: Any, batch_size: int | None) -> Any:
    """A quiet copy that shares the estimator. Some attacks keep state that must not reach the next shard.

    :param batch_size: Caps the attack's own.
    """
    if not hasattr(attack, "generate"):
        return attack
    twin = copy.copy(attack)
    state = getattr(twin, "__dict__", {})
    for name, value in state.items():
        if isinstance(value, Attack):
            state[name] = working_copy(value, batch_size)
        elif isinstance(value, list) and value and all(isinstance(item, Attack) for item in value):
            state[name] = [working_copy(item, batch_size) for item in value]
        elif name == "verbose":
            state[name] = False
    if batch_size is not None and hasattr(twin, "batch_size"):
        twin.batch_size = min(twin.batch_size or batch_size, batch_size)
    return twin
