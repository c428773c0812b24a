"""What an attack says that it may change: holding it to that, and random noise of the same size."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from art.attacks.evasion import AutoAttack, SpatialTransformation

from art_ext.attacks.budgets import doubt_about_unit
from art_ext.attributes import attributes
from art_ext.evaluation.running.adapters import is_ours, with_members
from art_ext.hashing import fingerprint
from art_ext.image_format import RANGE_TOLERANCE, ImageFormat
from art_ext.threats import Affine, Color, Delta, Flow, Stage

NORMS = {"inf": np.inf, "linf": np.inf, "2": 2, "2.0": 2, "l2": 2, "1": 1, "1.0": 1, "l1": 1}
SLACK = 1e-4
"""The share of `eps` by which rounding may carry an attack past it, as in ART's AutoAttack."""


class Ball(NamedTuple):
    """An Lp bound. ``norm`` is None if the attack names none."""

    eps: float
    norm: float | None


def ball_of(attack: Any) -> Ball | None:
    """The bound that another library's attack states."""
    eps = getattr(attack, "eps", None)
    if is_ours(attack) or not isinstance(eps, Real) or not 0 <= float(eps) < np.inf:
        return None
    # ART's Wasserstein attack steps in one norm and is bounded in another.
    norm = getattr(attack, "ball", getattr(attack, "norm", None))
    if norm is None:
        return Ball(float(eps), None)
    return Ball(float(eps), NORMS[name]) if (name := str(norm).lower()) in NORMS else None


def stages_of(attack: Any, x: np.ndarray) -> tuple[Stage, ...] | None:
    """The threat that one of our attacks or an L∞ attack may use in full. One with a budget of distortion has none."""
    if getattr(attack, "budget", None) is not None:
        return None
    if is_ours(attack):
        return attack.threat_for(x).stages
    ball = ball_of(attack)
    return (Delta(ball.eps),) if ball and ball.norm == np.inf else None


def check_ensemble(name: str, attack: Any, x: np.ndarray) -> None:
    """ART's AutoAttack drops each result beyond its own bound, and the image then passes for robust."""
    for ensemble in with_members(attack):
        if isinstance(ensemble, AutoAttack) and (outer := ball_of(ensemble)):
            for member in with_members(ensemble):
                if not _stays_inside(member, outer, x):
                    raise ValueError(
                        f"{name!r} would silently discard the results of its {type(member).__name__} that lie "
                        f"beyond eps={outer.eps:g}. Build it with art_ext.auto_attack, or lower that attack's budget."
                    )


def _stays_inside(attack: Any, outer: Ball, x: np.ndarray) -> bool:
    if is_ours(attack):
        stages = [stage for stage in attack.threat_for(x).stages if _reach(stage).any()]
        if not all(isinstance(stage, Delta) for stage in stages):
            return False
        balls = [Ball(_reach(stage).max(), stage.norm) for stage in stages if isinstance(stage, Delta)]
    else:
        balls = [ball] if (ball := ball_of(attack)) else []
    # In a lower norm, a change can be longer by this power of the number of values.
    longest = sum(eps * x[0].size ** max(0, 1 / (outer.norm or 1) - 1 / (norm or 1)) for eps, norm in balls)
    return longest <= outer.eps * (1 + SLACK) and not isinstance(attack, SpatialTransformation)


def doubts_about_units(attack: Any, x: np.ndarray, image_format: ImageFormat) -> list[str]:
    """An `eps` that was meant for another pixel range. Our own attacks warn of that themselves."""
    stages = () if image_format.bounds is None or is_ours(attack) else stages_of(attack, x) or ()
    doubts = (doubt_about_unit(stage, x, image_format) for stage in stages if isinstance(stage, Delta) and stage.eps)
    return list(filter(None, doubts))


def repair(attack: Any, x: np.ndarray, x_adv: np.ndarray, image_format: ImageFormat) -> tuple[np.ndarray, np.ndarray]:
    """Valid images in place of an attack's output, and what was the matter with each."""
    ball, pixels = ball_of(attack), tuple(range(1, x.ndim))
    finite = np.isfinite(x_adv).all(pixels, keepdims=True)
    x_adv = np.where(finite, x_adv, x)
    unchanged = (x_adv == x).all(pixels)
    outside = beyond = np.zeros(len(x), bool)
    if image_format.bounds is not None:
        low, high = image_format.bounds.astype(np.float32)
        clipped = x_adv.clip(low, high)
        outside, x_adv = (np.abs(clipped - x_adv) > RANGE_TOLERANCE * (high - low)).any(pixels), clipped
    if ball is not None:
        x_adv, beyond = _hold_to(ball, x, x_adv)
    faults = ["nan", "projected" if ball and ball.norm else "overshot", "clipped", "unchanged"]
    return x_adv, np.select([~finite.ravel(), beyond, outside, unchanged], faults, "ok")


def _hold_to(ball: Ball, x: np.ndarray, x_adv: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The images, brought back into the ball if its norm is known, and which ones were beyond it."""
    change = (x_adv - x).reshape(len(x), -1).astype(np.float64)
    # No Lp norm is shorter than L∞, so that one must hold whichever is meant.
    norm = ball.norm or np.inf
    lengths = np.linalg.norm(change, norm, axis=1)
    rounding = np.spacing(np.abs(x).max()) * change.shape[1] ** (1 / norm)
    beyond = lengths > ball.eps * (1 + SLACK) + rounding
    if ball.norm is not None and beyond.any():
        far = change[beyond]
        near = far.clip(-ball.eps, ball.eps) if norm == np.inf else far * (ball.eps / lengths[beyond, None])
        x_adv = x_adv.copy()
        x_adv[beyond] = x[beyond] + near.reshape(-1, *x.shape[1:])
    return x_adv, beyond


def random_noise(
    stages: tuple[Stage, ...] | None, x: np.ndarray, x_adv: np.ndarray, image_format: ImageFormat
) -> np.ndarray:
    """``x`` at a random corner of the threat's budget or, lacking one, plus the attack's change with random signs."""
    cpu = torch.device("cpu")
    if stages is None:
        noisy = np.where(torch.rand(x.shape, device=cpu).numpy() < 0.5, x_adv, 2.0 * x - x_adv)
        return noisy if image_format.bounds is None else noisy.clip(*image_format.bounds)
    images, pixel_range = image_format.load(x, cpu), image_format.pixel_range(cpu)
    for stage in stages:
        heads = torch.rand(len(x), *stage.shape(image_format.image_shape), device=cpu).numpy() < 0.5
        corner = np.where(heads, *stage.bounds()) / heads[0].size ** (1 / getattr(stage, "norm", np.inf))
        if corner.any():
            images = pixel_range.clip(stage.apply(images, torch.from_numpy(corner).float(), pixel_range))
    return image_format.unload(images)


def outline(stages: tuple[Stage, ...], image_format: ImageFormat) -> list[tuple[str, list[float]]]:
    """Each stage that is switched on, as its kind and its budgets, in JSON's types."""

    def entry(stage: Stage) -> tuple[str, list[float]]:
        if type(stage) not in (Delta, Flow, Affine, Color):
            return fingerprint(repr(attributes(stage))), [1.0]
        kind = f"{type(stage).__name__} {stage.shape(image_format.image_shape)} {getattr(stage, 'norm', np.inf):g}"
        return kind, _reach(stage).ravel().tolist()

    return [entry(stage) for stage in stages if _reach(stage).any()]


def _reach(stage: Stage) -> np.ndarray:
    return np.maximum(*map(np.abs, stage.bounds()))
