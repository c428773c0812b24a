"""Between the caller's image layout and the (N, C, H, W) that threats and solvers use."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from art_ext.threats import PixelRange


@dataclass(frozen=True)
class Layout:
    """The shape of one of the caller's images: (C, H, W), (H, W, C), or (H, W) for grey ones."""

    shape: tuple[int, ...]
    channels_first: bool

    @property
    def image_shape(self) -> tuple[int, ...]:
        """(C, H, W)."""
        if len(self.shape) == 2:
            return (1, *self.shape)
        return self.shape if self.channels_first else (self.shape[2], *self.shape[:2])

    def inward(self, batch: Tensor) -> Tensor:
        if batch.ndim == 3:
            return batch[:, None]
        return batch if self.channels_first else batch.movedim(3, 1)

    def outward(self, batch: Tensor) -> Tensor:
        if len(self.shape) == 2:
            return batch.squeeze(1)
        return batch if self.channels_first else batch.movedim(1, 3)

    def load(self, batch: np.ndarray, device: torch.device, dtype: type = np.float32) -> Tensor:
        """A copy of the caller's batch on the device, as (N, C, H, W)."""
        return self.inward(torch.from_numpy(np.array(batch, dtype, order="C")).to(device)).contiguous()

    def unload(self, batch: Tensor) -> np.ndarray:
        return self.outward(batch.detach()).contiguous().cpu().numpy()

    def clip_bounds(self, clip_values: np.ndarray) -> np.ndarray:
        """An estimator's `clip_values` as (2, *shape). A flat list as long as the channels is per channel."""
        bounds = np.asarray(clip_values, np.float32)
        if bounds.shape[1:] == self.image_shape[:1] and len(self.shape) == 3 and self.channels_first:
            bounds = bounds[:, :, None, None]
        elif bounds[0].size == np.prod(self.shape):
            bounds = bounds.reshape(2, *self.shape)
        try:
            return np.concatenate([np.broadcast_to(bound, (1, *self.shape)) for bound in bounds])
        except ValueError:
            raise ValueError(
                f"The estimator's `clip_values` have shape {bounds.shape[1:]}, which does not fit images of "
                f"shape {self.shape}. Give two numbers, or two arrays with one entry per channel."
            ) from None

    def pixel_range(self, clip_values: np.ndarray | None, levels: int | None, device: torch.device) -> PixelRange:
        if clip_values is None:
            return PixelRange()
        low, high = self.load(self.clip_bounds(clip_values), device).split(1)
        return PixelRange(low, high, levels)
