"""What an attack returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from art_ext.inputs import as_array
from art_ext.layout import Layout
from art_ext.threats import Threat


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that it takes, beside the images and the parameters, to make the adversarial images."""

    threat: Threat
    layout: Layout
    clip_values: np.ndarray | None
    levels: int | None
    mask: np.ndarray | None

    def load_mask(self, rows: slice, device: torch.device) -> Tensor | None:
        return None if self.mask is None else self.layout.load(self.mask[rows], device, bool)

    def unload_params(self, params: list[Tensor]) -> list[np.ndarray]:
        pairs = zip(self.threat.stages, params, strict=True)
        return [self.layout.unload(values) if stage.pixelwise else values.cpu().numpy() for stage, values in pairs]

    def render(self, x: np.ndarray, params: list[np.ndarray], rows: slice, device: torch.device) -> np.ndarray:
        tensors = [
            self.layout.load(values, device) if stage.pixelwise else torch.tensor(values, device=device).float()
            for stage, values in zip(self.threat.stages, params, strict=True)
        ]
        pixel_range = self.layout.pixel_range(self.clip_values, self.levels, device)
        image = self.threat.render(self.layout.load(x, device), tensors, pixel_range, self.load_mask(rows, device))
        return self.layout.unload(image)


@dataclass(frozen=True, eq=False)
class AttackResult:
    """Adversarial images and how they were made. Every array has the image on its first axis.

    :ivar x_adv: float32, in the layout of `x`.
    :ivar success: Whether the estimator's `predict` meets the goal on `x_adv`.
    :ivar params: One array per stage of the threat, in that stage's units.
    :ivar gradient_passes: Forward and backward passes through the model.
    :ivar forward_passes: Passes without a backward one.
    """

    x_adv: np.ndarray
    success: np.ndarray
    params: tuple[np.ndarray, ...]
    gradient_passes: np.ndarray
    forward_passes: np.ndarray
    recipe: Recipe = field(repr=False)
    device: torch.device = field(repr=False)
    batch_size: int = field(repr=False)

    @property
    def threat(self) -> Threat:
        return self.recipe.threat

    def replay(self, x: Any) -> np.ndarray:
        """Apply `params` to `x`. For the images that were attacked, that gives `x_adv`."""
        images = as_array(x)
        if images.shape != self.x_adv.shape and (len(images) or len(self.x_adv)):
            raise ValueError(f"`x` has shape {images.shape}; pass images like those attacked, {self.x_adv.shape}.")
        # Rounding is the same only on the same device, but a stored result must replay without it too.
        device = self.device if torch.cuda.is_available() else torch.device("cpu")
        replayed = np.empty_like(self.x_adv)
        for start in range(0, len(images), self.batch_size):
            rows = slice(start, start + self.batch_size)
            replayed[rows] = self.recipe.render(images[rows], [p[rows] for p in self.params], rows, device)
        return replayed
