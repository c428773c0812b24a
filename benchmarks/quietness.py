"""The least visible attack image by image, beside a plain optimiser."""

import argparse
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from art.estimators.classification import PyTorchClassifier

from art_ext import ComposedAttack, Delta, Flow, PerceptualAttack, Threat, metrics
from art_ext.data import load_cifar10
from art_ext.metrics.objectives import BORDER_WEIGHT
from art_ext.models import cifar10_classifier
from art_ext.schedules.least_visible import default_steps
from benchmarks.lagrangian import lagrangian
from benchmarks.measure import show

FIRST_IMAGE = 6000
DELTA, FLOW, SMOOTH = Delta(8 / 255), Flow(0.775), Flow(1.5, spacing=8)
DISTANCES: dict[str, Callable[[Any, Any], Any]] = {
    "ssim": lambda x, x_adv: 1 - metrics.ssim(x, x_adv),
    "lpips": metrics.lpips,
    "l2": metrics.l2,
}
MINIMISED = DISTANCES | {"ssim": lambda x, x_adv: metrics.ssim_objective(x, BORDER_WEIGHT)(x_adv)}
CASES: list[tuple[str, Threat, list[str]]] = [
    ("delta", DELTA, ["lpips"]),
    ("delta", DELTA, ["ssim"]),
    ("stadv", DELTA, ["l2"]),
    ("stadv_delta", FLOW, ["ssim"]),
    ("delta", SMOOTH, ["ssim"]),
    ("stadv_delta", DELTA >> FLOW, ["ssim", "lpips"]),
]


def breakable(classifier: PyTorchClassifier, threat: Threat, count: int) -> tuple[np.ndarray, np.ndarray]:
    x, y = (values[FIRST_IMAGE:][: 4 * count] for values in load_cifar10())
    result = ComposedAttack(classifier, threat, verbose=False).run(x, y)
    rows = np.flatnonzero(result.success & (result.phase != "clean"))[:count]
    return x[rows], y[rows]


def quietest(classifier: PyTorchClassifier, threat: Threat, names: Any, x: Any, y: Any, **options: Any) -> np.ndarray:
    return PerceptualAttack(classifier, threat, names, verbose=False, **options).generate(x, y)


def beside_lagrangian(network: str, threat: Threat, names: list[str], count: int) -> dict[str, Any]:
    def mean_of(forms: dict[str, Any]) -> Callable[[Any, Any], Any]:
        return lambda a, b: (math.prod(forms[name](a, b) for name in names) + 1e-30) ** (1 / len(names))

    classifier = cifar10_classifier(network)
    x, y = breakable(classifier, threat, count)
    found, size = ComposedAttack(classifier, threat, verbose=False).run(x, y), mean_of(DISTANCES)
    steps = default_steps(names, len(threat.stages))
    ours = size(x, quietest(classifier, threat, names, x, y))
    ratio = ours / size(x, lagrangian(classifier, x, y, found, mean_of(MINIMISED), steps=steps))
    longer = ours[:4] / size(x[:4], quietest(classifier, threat, names, x[:4], y[:4], max_iter=4 * steps))
    return {
        "Network": network,
        "Threat": repr(threat),
        "Metric": ", ".join(names),
        **{label: f"{np.quantile(ratio, q):.2f}" for label, q in (("Median", 0.5), ("95%", 0.95), ("Worst", 1))},
        "Gain of 4x the steps, 4 images": f"{np.median(longer):.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10)
    count = parser.parse_args().images
    warnings.simplefilter("ignore")
    show("Our distortion over the plain optimiser's", [beside_lagrangian(*case, count) for case in CASES])


if __name__ == "__main__":
    main()
