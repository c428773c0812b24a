"""A plain way to make a success less visible, as a yardstick: Adam on log distance + multiplier x margin."""

from collections.abc import Callable

import numpy as np
import torch
from art.estimators.classification import PyTorchClassifier
from torch import Tensor

from art_ext import AttackResult
from art_ext.image_format import PixelRange
from benchmarks import peers

FIRST_RATE, LAST_RATE = 0.3, 0.009


def lagrangian(
    classifier: PyTorchClassifier,
    x: np.ndarray,
    y: np.ndarray,
    found: AttackResult,
    distance: Callable[[Tensor, Tensor], Tensor],
    steps: int,
) -> np.ndarray:
    """The quietest success on the way from each of `found`'s. Like ours, it must also hold in an 8-bit file."""
    network, device = peers.network(classifier), classifier.device
    images, labels = torch.tensor(x, device=device), torch.tensor(y, device=device)[:, None]
    radii = [torch.tensor(np.asarray(stage.bounds()[1], np.float32), device=device) for stage in found.threat.stages]
    points = [(torch.tensor(p, device=device) / r).requires_grad_() for p, r in zip(found.params, radii, strict=True)]

    def margin_of(images: Tensor) -> Tensor:
        logits = network(images)
        return logits.gather(1, labels)[:, 0] - logits.scatter(1, labels, -torch.inf).amax(1)

    with torch.no_grad():
        clean, best = margin_of(images), torch.tensor(found.x_adv, device=device)
        least, multiplier = distance(images, best), torch.full_like(clean, 3)
    adam = torch.optim.Adam(points, betas=(0.8, 0.99))
    for rate in np.geomspace(FIRST_RATE, LAST_RATE, steps):
        x_adv = found.threat.render(images, [p * r for p, r in zip(points, radii, strict=True)], PixelRange(0.0, 1.0))
        size, margin = distance(images, x_adv), margin_of(x_adv) / clean
        with torch.no_grad():
            if (better := (margin < 0) & (size < least)).any():
                better &= margin_of((255 * x_adv).round() / 255) < 0
            best[better], least[better] = x_adv[better], size[better]
            multiplier *= (3 * margin).exp().clamp(0.85, 1.15)
            weight = multiplier * (1 + 10 * margin).clamp(0, 3)
        slopes = torch.autograd.grad((size.clamp(min=1e-12).log() + weight * margin).sum(), points)
        for point, slope in zip(points, slopes, strict=True):
            point.grad = slope.nan_to_num(0.0)
        adam.param_groups[0]["lr"] = rate
        adam.step()
        for point in points:
            point.data.clamp_(-1, 1)
    return best.cpu().numpy()
