"""The least budget beside adv-lib's minimum-norm attacks at 1,000 steps, and beside a sweep."""

import argparse
import warnings
from functools import partial
from typing import Any

import numpy as np

from art_ext import Delta, Flow, MinimalAttack, Threat, sweep
from art_ext.data import load_cifar10, load_mnist
from art_ext.models import cifar10_classifier
from benchmarks import peers
from benchmarks.measure import measure, show
from benchmarks.networks import trades_mnist, wong_cifar10_l2, wong_mnist

NETWORKS: dict[str, Any] = {
    "wong_mnist": (wong_mnist, load_mnist, 0.6),
    "trades_mnist": (trades_mnist, load_mnist, 0.6),
    "wong_cifar10_l2": (wong_cifar10_l2, load_cifar10, 0.125),
    "delta": (partial(cifar10_classifier, "delta"), load_cifar10, 0.125),
}
"""Each with an L∞ budget that breaks every image."""
L2_BUDGET, FIRST_IMAGE = 6.0, 6000


def beside_peers(name: str, norm: float, count: int) -> dict[str, Any]:
    build, test_set, eps = NETWORKS[name]
    classifier, (x, y) = build(), (values[FIRST_IMAGE:][: 3 * count] for values in test_set())
    right = np.flatnonzero(classifier.predict(x).argmax(1) == y)[:count]
    ours = MinimalAttack(classifier, Delta(L2_BUDGET if norm == 2 else eps, norm), verbose=False)
    row: dict[str, Any] = {"Network": name, "Norm": norm}
    for label, attack in ({"Ours": ours.generate} | peers.minimum_norm(classifier, norm)).items():
        run = measure(classifier, attack, x[right], y[right])
        radii = np.linalg.norm((run.x_adv - x[right]).reshape(len(right), -1), norm, axis=1)
        passes = (run.usage.forward + run.usage.backward) / len(right)
        row[label] = f"{np.median(np.where(run.broken, radii, np.inf)):.4g} ({passes:.0f})"
    return row


def beside_sweep(name: str, threat: Threat, count: int) -> dict[str, Any]:
    build, test_set, _ = NETWORKS[name]
    classifier, (x, y) = build(), (values[FIRST_IMAGE:][:count] for values in test_set())
    scales = np.linspace(0.1, 1, 10)
    least = MinimalAttack(classifier, threat, verbose=False).run(x, y).scale
    swept = sweep(classifier, x, y, threat, scales, verbose=False)["robust_accuracy"].to_numpy()
    gaps = 100 * ((least[:, None] > scales).mean(0) - swept)
    return {"Network": name, "Threat": repr(threat), "Points above the sweep": f"{gaps.min():.1f} to {gaps.max():.1f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=32, help="beside the peers; the sweeps take 200")
    parser.add_argument("--only", nargs="*", choices=NETWORKS, default=list(NETWORKS))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    show(
        "Median radius (passes)", [beside_peers(name, norm, args.images) for name in args.only for norm in (np.inf, 2)]
    )
    threats = [
        ("wong_cifar10_l2", Delta(8 / 255)),
        ("wong_cifar10_l2", Delta(4 / 255) >> Flow(0.4)),
        ("wong_mnist", Delta(0.36)),
        ("wong_mnist", Delta(0.2) >> Flow(0.4)),
    ]
    show("Accuracy by `scale`, at ten scales", [beside_sweep(name, threat, 200) for name, threat in threats])


if __name__ == "__main__":
    main()
