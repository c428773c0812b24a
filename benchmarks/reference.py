"""A plain attack that shares nothing with the search but the threat, run on the search's survivors."""

import argparse
import math
import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch
from art.estimators.classification import PyTorchClassifier
from torch import Tensor

from art_ext import Affine, Color, ComposedAttack, Delta, Flow, Threat
from art_ext.image_format import PixelRange
from benchmarks import peers
from benchmarks.measure import show
from benchmarks.networks import CASES

STEPS, RIVALS, RANDOM_STARTS, FIRST_STEP, MOMENTUM = 20, 4, 2, 0.7, 0.5
THREATS: dict[tuple[str, str], Threat] = {
    ("wong_mnist", "δ"): Delta(0.3),
    ("wong_mnist", "δ in L2"): Delta(2.0, norm=2),
    ("wong_mnist", "StAdv"): Flow(0.5),
    ("wong_mnist", "smooth"): Flow(1.0, spacing=9),
    ("trades_mnist", "smooth"): Flow(1.4, spacing=9),
    ("wong_mnist", "affine"): Affine(15, 1.5),
    ("wong_mnist", "δ+smooth"): Delta(0.15) >> Flow(0.7, spacing=9),
    ("wong_cifar10_l2", "colour"): Color(15, 0.3, 0.1, 0.2),
    ("wong_cifar10_l2", "δ+StAdv+affine"): Delta(2 / 255) >> Flow(0.2) >> Affine(2, 0.2),
    ("stadv_delta", "smooth"): Flow(1.0, spacing=8),
}
"""By network and name. Each budget leaves survivors."""


def reference(
    classifier: PyTorchClassifier, threat: Threat, x: np.ndarray, y: np.ndarray, targeted: bool = False
) -> np.ndarray:
    """Which images fall to signed steps with momentum against each near class, from zero and from random starts."""
    network, device, generator = peers.network(classifier), classifier.device, torch.Generator().manual_seed(0)
    images, labels = torch.tensor(x, device=device), torch.tensor(y, device=device)[:, None]
    shapes = [stage.shape(x.shape[1:]) for stage in threat.stages]
    radii = [torch.tensor(np.asarray(stage.bounds()[1], np.float32), device=device) for stage in threat.stages]
    is_ball = [getattr(stage, "norm", None) == 2 for stage in threat.stages]
    with torch.no_grad():
        nearest = network(images).scatter(1, labels, -torch.inf).argsort(1, descending=True)
    broken = torch.zeros(len(x), dtype=torch.bool, device=device)
    for rank, start in np.ndindex(1 if targeted else RIVALS, 1 + RANDOM_STARTS):
        drawn = [2 * torch.rand(len(x), *shape, generator=generator).to(device) - 1 for shape in shapes]
        points = [_inside(bool(start) * point, ball) for point, ball in zip(drawn, is_ball, strict=True)]
        velocities = [torch.zeros_like(point) for point in points]
        for step in range(STEPS + 1):
            params = [point.requires_grad_() * radius for point, radius in zip(points, radii, strict=True)]
            logits = network(threat.render(images, params, PixelRange(0.0, 1.0)))
            broken |= (logits.argmax(1) == labels[:, 0]) == targeted
            own, others = logits.gather(1, labels), logits.scatter(1, labels, -torch.inf)
            loss = others.amax(1, keepdim=True) - own if targeted else own - logits.gather(1, nearest[:, [rank]])
            length = FIRST_STEP * (1 + math.cos(math.pi * step / STEPS)) / 2
            for index, slope in enumerate(torch.autograd.grad(loss.sum(), points)):
                velocities[index] = velocity = MOMENTUM * velocities[index] + _unit(slope)
                way = _unit(velocity) if is_ball[index] else velocity.sign()
                points[index] = _inside(points[index].detach() - length * way, is_ball[index])
    return broken.cpu().numpy()


def _length(values: Tensor) -> Tensor:
    return torch.linalg.vector_norm(values, dim=tuple(range(1, values.ndim)), keepdim=True)


def _unit(values: Tensor) -> Tensor:
    return values / (_length(values) + 1e-30)


def _inside(point: Tensor, is_ball: bool) -> Tensor:
    return point / _length(point).clamp(min=1) if is_ball else point.clamp(-1, 1)


def check_survivors(
    classifier: PyTorchClassifier, threat: Threat, x: np.ndarray, y: np.ndarray, **options: Any
) -> pd.DataFrame:
    """A row for each image: the outcome of our search, and whether the reference then breaks a survivor."""
    attack = ComposedAttack(classifier, threat, verbose=False, **options)
    result, by_reference = attack.run(x, y), np.zeros(len(x), bool)
    if (alive := ~result.success).any():
        by_reference[alive] = reference(classifier, threat, x[alive], y[alive], attack.targeted)
    columns = {name: getattr(result, name) for name in ("success", "gradient_passes", "forward_passes")}
    return pd.DataFrame(columns).assign(reference_success=by_reference)


def compare(network: str, threat: Threat, rows: slice, targeted: bool) -> dict[str, Any]:
    x, y = (values[rows] for values in CASES[network].test_set())
    y = (y + 1 + np.arange(len(y)) % 9) % 10 if targeted else y
    found = check_survivors(CASES[network].classifier(), threat, x, y, targeted=targeted)
    return {
        "Network": network,
        "Threat": repr(threat),
        "Targeted": "yes" if targeted else "",
        "Survivors": (~found["success"]).sum(),
        "The reference breaks": found["reference_success"].sum(),
        "Passes": f"{(2 * found['gradient_passes'] + found['forward_passes']).mean():.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first test image")
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--only", type=int, nargs="+", default=range(len(THREATS)), help="rows of the table")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = slice(args.first, args.first + args.images)
    chosen = [case for row, case in enumerate(THREATS.items()) if row in args.only]
    table = [compare(name, threat, rows, targeted) for (name, _), threat in chosen for targeted in (False, True)]
    show(f"The reference attack on our survivors of {args.images} images", table)


if __name__ == "__main__":
    main()
