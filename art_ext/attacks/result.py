"""What an attack returns."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from art_ext.image_format import ImageFormat
from art_ext.inputs import as_array
from art_ext.saving import save_images
from art_ext.threats import Flow, Threat


@dataclass(frozen=True, eq=False, repr=False)
class AttackResult:
    """Adversarial images and how they were made. Every array has the image on its first axis.

    :ivar x_adv: float32, in the layout of `x`.
    :ivar success: Whether the estimator's `predict` meets the goal on `x_adv`.
    :ivar prediction: The class that the estimator gives `x_adv`.
    :ivar params: One array per stage of the threat, in that stage's units.
    :ivar gradient_passes: Forward and backward passes through the model.
    :ivar forward_passes: Passes without a backward one.
    :ivar phase: The name of the phase that broke the image, or "" for a survivor.
    :ivar between_levels: Successes on 8-bit images that, rounded to 8 bits, no longer fool the model or pass `eps`.
    :ivar scale: The least `s` for which `threat * s` holds the success: 0 if it took no change, `inf` for a survivor.
    :ivar precision: The type in which most steps ran, such as "bfloat16".
    """

    x_adv: np.ndarray
    success: np.ndarray
    prediction: np.ndarray
    params: tuple[np.ndarray, ...]
    gradient_passes: np.ndarray
    forward_passes: np.ndarray
    phase: np.ndarray
    between_levels: np.ndarray
    scale: np.ndarray
    threat: Threat
    image_format: ImageFormat
    mask: np.ndarray | None
    device: torch.device
    batch_size: int
    precision: str = ""

    def __repr__(self) -> str:
        phases = ", ".join(f"{count} {name}" for name, count in Counter(self.phase[self.success]).most_common())
        passes = 2 * self.gradient_passes + self.forward_passes
        return (
            f"<AttackResult under {self.threat!r}\n"
            f"  {self.success.sum()} of {len(self.success)} images meet the goal{phases and f': {phases}'}\n"
            f"  {self.between_levels.sum()} of those do not once saved\n"
            f"  {passes.sum() / max(1, len(passes)):.1f} passes an image, and at most {passes.max(initial=0)}>"
        )

    @property
    def flow(self) -> np.ndarray:
        """The offset of every pixel under the threat's `Flow`, (N, 2, H, W): zero without one, the sum of several."""
        height, width = self.image_format.image_shape[1:]
        total = np.zeros((len(self.x_adv), 2, height, width), np.float32)
        for stage, values in zip(self.threat.stages, self.params, strict=True):
            if isinstance(stage, Flow):
                params = torch.from_numpy(values)
                total += stage.field(
                    self.image_format.inward(params) if stage.pixelwise else params, height, width
                ).numpy()
        return total

    def replay(self, x: Any) -> np.ndarray:
        """Apply `params` to `x`. For the images that were attacked, that gives `x_adv`."""
        images = as_array(x)
        if images.shape != self.x_adv.shape and (len(images) or len(self.x_adv)):
            raise ValueError(f"`x` has shape {images.shape}; pass images like those attacked, {self.x_adv.shape}.")
        device, load = replay_device(self.device, torch.cuda.device_count()), self.image_format.load
        replayed, pixel_range = np.empty_like(self.x_adv), self.image_format.pixel_range(device)
        for start in range(0, len(images), self.batch_size):
            rows = slice(start, start + self.batch_size)
            params = [
                load(values[rows], device) if stage.pixelwise else torch.tensor(values[rows], device=device).float()
                for stage, values in zip(self.threat.stages, self.params, strict=True)
            ]
            mask = None if self.mask is None else load(self.mask[rows], device, bool)
            image = self.threat.render(load(images[rows], device), params, pixel_range, mask)
            replayed[rows] = self.image_format.unload(image)
        return replayed

    def save_images(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write `x_adv` as one PNG for each image, and return the paths in order."""
        return save_images(self.x_adv, self.image_format, folder)


def replay_device(device: torch.device, gpus: int) -> torch.device:
    """Rounding is the same only on the attack's own device, but a stored result must replay without it too."""
    return torch.device("cpu") if device.type == "cuda" and (device.index or 0) >= gpus else device
