"""How far a flow is from smooth."""

from typing import Any

import numpy as np
import torch


def flow_roughness(flow: Any) -> Any:
    """The mean distance, in pixels, between the offsets of neighbouring pixels: 0 for a plain shift.

    :param flow: The offset of every pixel, (N, 2, H, W), such as `result.flow`. A tensor gives a tensor.

    >>> flow_roughness(np.tile([0.0, 1.0], (1, 2, 1, 2))).round(3)
    array([1.414])
    """
    offsets = flow if isinstance(flow, torch.Tensor) else torch.tensor(np.array(flow, np.float64), device="cpu")
    if offsets.ndim != 4 or offsets.shape[1] != 2:
        raise ValueError(f"`flow` must have the shape (N, 2, H, W), got {tuple(offsets.shape)}. Pass `result.flow`.")
    distances = torch.cat([torch.linalg.vector_norm(offsets.diff(dim=axis), dim=1).flatten(1) for axis in (2, 3)], 1)
    return distances.mean(1) if isinstance(flow, torch.Tensor) else distances.mean(1).numpy()
