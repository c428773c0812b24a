"""Tell whether a model or a threat is the same as before, by its attributes and by what it does to probes.

No list of attributes is complete, and no probe reaches every case, so an identity has both.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from art.estimators.classification import PyTorchClassifier

from art_ext.attributes import attributes
from art_ext.estimator import borrowed, predict_scores
from art_ext.image_format import ImageFormat
from art_ext.randomness import seeded
from art_ext.threats import Threat

CLASSIFIER = "classifier"
PROBES = 6
SKETCH_SIZE = 32
GRADIENT_TOLERANCE = 0.2
"""Rounding can flip a ReLU or a maximum, which moves a gradient far more than it moves a score."""
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Identity:
    """It consists of JSON's types: store ``dataclasses.asdict(identity)``, and restore with ``Identity(**stored)``.

    :param responses: By probe, the share by which another machine may differ, then a sketch of the response.
    """

    attributes: dict[str, str]
    responses: dict[str, list[float]] = field(default_factory=dict)

    def differences(self, other: "Identity", state: Collection[str] = ()) -> list[str]:
        """The names of what differs; none if the two are the same.

        :param state: Paths of attributes to pass over, with all below them.
        """
        below = tuple(f"{path}/" for path in state)
        changed = changed_paths(self.attributes, other.attributes)
        return [path.lstrip("/") or "class" for path in changed if not f"{path}/".startswith(below)] + [
            name
            for name in self.responses | other.responses
            if not _agree(self.responses.get(name), other.responses.get(name))
        ]


def changed_paths(before: dict[str, str], after: dict[str, str]) -> list[str]:
    return [path for path in before | after if before.get(path) != after.get(path)]


def rounding(device: torch.device) -> float:
    """The share of its outputs by which a network may differ between machines or batches. GPUs use TF32."""
    return 2e-4 if device.type == "cpu" else 1e-2


def identify_model(classifier: Any, image_format: ImageFormat, scores: Callable[..., Any] = predict_scores) -> Identity:
    """The weights, defences and settings of an ART classifier, and its scores and gradient on the probes.

    :param scores: Called as ``scores(classifier, x, batch_size)``, with one image in a pass.
    """
    device, x = getattr(classifier, "device", CPU), probe_images(image_format)
    with seeded(device, 0):
        outputs = scores(classifier, x, 1)
        # A saturated softmax hides all changes but the largest.
        logits = np.log(outputs.clip(1e-30)) if ((outputs >= 0) & (outputs <= 1)).all() else outputs
        responses = {"scores on the probes": response(logits, rounding(device))}
        if (gradient := _gradient(classifier, x[:1], outputs[:1])) is not None:
            responses["gradient on the probes"] = response(gradient, GRADIENT_TOLERANCE)
    return Identity(attributes(classifier), responses)


def identify_threat(threat: Threat, image_format: ImageFormat) -> Identity:
    """The fields and code of a threat's stages, their bounds, and the change that each makes to the probes."""
    x = image_format.load(probe_images(image_format)[:2], CPU)
    responses = {}
    for number, stage in enumerate(threat.stages, 1):
        shape = stage.shape(image_format.image_shape)
        low, high = (np.broadcast_to(bound, shape) for bound in stage.bounds())
        params = torch.from_numpy(low + (high - low) * _uniform((len(x), *shape))).float()
        with seeded(CPU, 0), torch.no_grad():
            changed = stage.apply(x.clone(), params, image_format.pixel_range(CPU))
        responses[f"bounds of stage {number}"] = response(np.stack([low, high]), 1e-6)
        # Beside a small change, the rounding of the image itself is large.
        slack = 1e-6 * float(x.norm() / (changed - x).norm().clamp(min=1e-30))
        responses[f"effect of stage {number}"] = response((changed - x).numpy(), rounding(CPU) + slack)
    return Identity(attributes(threat), responses)


def probe_images(image_format: ImageFormat) -> np.ndarray:
    """Fixed images from dark to bright, with waves and noise, in the caller's layout and range."""
    channels, height, width = image_format.image_shape
    rows, columns = np.ogrid[: 1 : height * 1j, : 1 : width * 1j]
    across, down, phase = 12 * _uniform((3, PROBES, channels, 1, 1))
    brightness = np.roll(np.linspace(0.1, 0.9, PROBES), PROBES // 2).reshape(-1, 1, 1, 1)
    noise = _uniform((PROBES, channels, height, width)) - 0.5
    unit = (brightness + 0.25 * np.sin(across * columns + down * rows + phase) + 0.2 * noise).clip(0, 1)
    low, high = (0, 1) if image_format.bounds is None else image_format.bounds
    return (low + (high - low) * image_format.unload(torch.from_numpy(unit))).astype(np.float32)


def response(values: Any, tolerance: float) -> list[float]:
    """The tolerance, then a count sketch of the values, which keeps distances roughly as they are."""
    flat: np.ndarray = np.nan_to_num(np.ravel(values).astype(np.float64), posinf=0, neginf=0)
    if len(flat) > SKETCH_SIZE:
        flat = np.bincount(np.arange(len(flat)) % SKETCH_SIZE, flat * np.sign(_uniform(flat.shape) - 0.5))
    return [tolerance, *flat.tolist()]


def _agree(first: list[float] | None, second: list[float] | None) -> bool:
    if first is None or second is None or len(first) != len(second):
        return False
    distance = np.linalg.norm(np.subtract(first[1:], second[1:]))
    return bool(distance <= max(first[0], second[0]) * np.linalg.norm(first[1:]))


def _uniform(shape: tuple[int, ...]) -> np.ndarray:
    # NumPy promises the same stream in every release only for this older generator.
    return np.random.RandomState(0).random_sample(shape)


def _gradient(classifier: Any, x: np.ndarray, outputs: np.ndarray) -> np.ndarray | None:
    """It shows a change to the backward pass alone, such as BPDA. None where ART can take no gradient."""
    if not isinstance(classifier, PyTorchClassifier):
        return None
    # The least likely class, where the loss has not saturated.
    y = np.zeros_like(outputs, np.float32)
    y[0, outputs.argmin()] = outputs.shape[1] > 1 or outputs.item() <= 0.5
    kept = [(weight, weight.grad) for weight in classifier.model.parameters()]
    try:
        with borrowed(classifier):
            for weight, _ in kept:
                weight.grad = None
            return classifier.loss_gradient(x, y)
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError):
        return None
    finally:
        for weight, grad in kept:
            weight.grad = grad
