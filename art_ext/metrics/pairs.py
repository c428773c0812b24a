"""What every metric does with its input: convert, check, scale, and measure in chunks."""

from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor

from art_ext.image_format import RANGE_TOLERANCE, ImageFormat

CHUNK_VALUES, GPU_CHUNK_VALUES = 2**19, 2**23
"""A CPU is fastest while a chunk fits its cache. A GPU takes 55 images of 224 px at once."""


class FormatKeywords(TypedDict, total=False):
    """The keywords that every metric takes."""

    clip_values: Any
    channels_first: bool
    estimator: Any


def measure_pairs(
    metric: Callable[[Tensor, Tensor], Tensor],
    x: Any,
    x_adv: Any,
    *,
    scaled: bool = True,
    clip_values: Any = None,
    channels_first: bool | None = None,
    estimator: Any = None,
) -> Any:
    """Apply ``metric`` to float64 (N, C, H, W) chunks, which are mapped to [0, 1] if ``scaled``."""
    tensors = [images for images in (x_adv, x) if isinstance(images, Tensor)]
    x, x_adv = (images if isinstance(images, Tensor) else np.asarray(images) for images in (x, x_adv))
    _check_shapes(tuple(x.shape), tuple(x_adv.shape))
    if clip_values is None:
        clip_values = (0.0, 1.0) if estimator is None else estimator.clip_values
    if clip_values is None and scaled:
        raise ValueError(
            "This metric needs the pixel range, and the estimator's clip_values is None. Pass clip_values=(low, high)."
        )
    if channels_first is None:
        channels_first = getattr(estimator, "channels_first", True)
    device = tensors[0].device if tensors else torch.device(getattr(estimator, "device", "cpu"))
    image_format = ImageFormat.of(tuple(x.shape[1:]), channels_first, clip_values)
    bounds = None if image_format.bounds is None else _to_tensor(image_format.bounds, device)

    def prepare(name: str, images: Any) -> Tensor:
        chunk = _to_tensor(images, device)
        if not chunk.isfinite().all():
            raise ValueError(f"{name} holds NaN or infinite pixels. Remove or repair those images.")
        if bounds is not None:
            unit = (chunk - bounds[0]) / (bounds[1] - bounds[0])
            if ((unit - 0.5).abs() > 0.5 + RANGE_TOLERANCE).any():
                raise ValueError(
                    f"{name} has pixels from {chunk.min().item():g} to {chunk.max().item():g}, outside the "
                    f"range {bounds[0].min().item():g} to {bounds[1].max().item():g}. Pass the images' "
                    "range as clip_values=(low, high), or clip them."
                )
            chunk = unit if scaled else chunk
        return image_format.inward(chunk)

    step = max(1, (CHUNK_VALUES if device.type == "cpu" else GPU_CHUNK_VALUES) // int(np.prod(x.shape[1:])))
    chunks = [
        metric(prepare("x", x[start : start + step]), prepare("x_adv", x_adv[start : start + step]))
        for start in range(0, len(x), step)
    ]
    values = torch.cat(chunks) if chunks else torch.zeros(0, device=device)
    if tensors:
        return values.to(torch.promote_types(tensors[0].dtype, torch.float32))
    return values.double().cpu().numpy()


def require_size(images: Tensor, side: int, metric: str) -> None:
    """Refuse (N, C, H, W) images with fewer than ``side`` rows or columns."""
    height, width = images.shape[2:]
    if min(height, width) < side:
        raise ValueError(
            f"{metric} needs images of at least {side} x {side} pixels, got {height} x {width}. Check "
            "channels_first if that is not their size; otherwise enlarge them or use l2, linf or psnr."
        )


def _check_shapes(clean: tuple[int, ...], adversarial: tuple[int, ...]) -> None:
    if clean != adversarial:
        raise ValueError(f"x and x_adv must have the same shape, got {clean} and {adversarial}.")
    if len(clean) != 4 or 0 in clean[1:]:
        raise ValueError(
            f"Expected images of shape (N, C, H, W) or (N, H, W, C), got {clean}. Use x[None] for a "
            "single image and x[:, None] for grey images without a channel axis."
        )


def _to_tensor(values: Any, device: torch.device) -> Tensor:
    if not isinstance(values, Tensor):
        values = torch.from_numpy(np.array(values, dtype=np.float64, order="C"))
    return values.to(device, torch.float64)
