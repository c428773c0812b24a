"""Models of human vision that share nothing with SSIM or LPIPS, from their authors' packages."""

import functools
import math
from numbers import Real
from typing import Any, Unpack

import torch
from torch import Tensor

from art_ext.metrics.pairs import FormatKeywords, measure_pairs, require_size

FLIP_PIXELS_PER_DEGREE, CVVDP_PIXELS_PER_DEGREE = 67.02064327658226, 37.842503853602885
"""The packages' own: a 4K monitor 0.7 m wide from 0.7 m, and a 24-inch full-HD one from twice its height."""
DISPLAY = "standard_fhd"
EQUAL_JOD, CVVDP_LEAST_SIDE = 10, 8
MISSING = 'FLIP and ColorVideoVDP come with an extra. Run: pip install "art-ext[judges]"'


def flip(
    x: Any, x_adv: Any, pixels_per_degree: float = FLIP_PIXELS_PER_DEGREE, **image_format: Unpack[FormatKeywords]
) -> Any:
    """FLIP's mean error (Andersson et al. 2020) of each pair of sRGB images: 0 if equal, up to 1. It has no gradient.

    :param pixels_per_degree: Of visual angle. Fewer stands for a nearer or a magnified image.
    """
    _check_view(pixels_per_degree)
    try:
        from flip_evaluator import evaluate
    except ImportError as error:
        raise ImportError(MISSING) from error

    def errors(clean: Tensor, changed: Tensor) -> Tensor:
        arrays = (
            _rgb(each, "FLIP").detach().permute(0, 2, 3, 1).contiguous().cpu().numpy() for each in (clean, changed)
        )
        view = {"ppd": float(pixels_per_degree)}
        pairs = zip(*arrays, strict=True)
        return clean.new_tensor([evaluate(a, b, "LDR", applyMagma=False, parameters=dict(view))[1] for a, b in pairs])

    return measure_pairs(errors, x, x_adv, **image_format)


def cvvdp(
    x: Any, x_adv: Any, pixels_per_degree: float = CVVDP_PIXELS_PER_DEGREE, **image_format: Unpack[FormatKeywords]
) -> Any:
    """ColorVideoVDP's quality (Mantiuk et al. 2024) of each pair of sRGB images, in JOD: 10 if equal, and less if not.

    The display gives 200 cd/m² at a contrast of 1000 to 1, in an office with 250 lux.

    :param pixels_per_degree: Of visual angle. Fewer stands for a nearer or a magnified image.
    """
    _check_view(pixels_per_degree)
    return measure_pairs(functools.partial(jod, pixels_per_degree=pixels_per_degree), x, x_adv, **image_format)


def jod(x: Tensor, x_adv: Tensor, pixels_per_degree: float = CVVDP_PIXELS_PER_DEGREE) -> Tensor:
    """`cvvdp` of (N, C, H, W) tensors in [0, 1]."""
    require_size(x, CVVDP_LEAST_SIDE, "ColorVideoVDP")
    x, x_adv = _rgb(x, "ColorVideoVDP"), _rgb(x_adv, "ColorVideoVDP")
    if x_adv.requires_grad:
        # The package's gradient is NaN at some pixels.
        x_adv.register_hook(lambda slope: slope.nan_to_num(0.0, 0.0, 0.0))
    with torch.autocast(x.device.type, enabled=False):
        return _observer(float(pixels_per_degree), x.device).predict(x_adv, x, dim_order="BCHW")[0].reshape(len(x))


@functools.lru_cache(8)
@torch.inference_mode(False)
def _observer(pixels_per_degree: float, device: torch.device) -> Any:
    try:
        import pycvvdp
    except ImportError as error:
        raise ImportError(MISSING) from error
    geometry = pycvvdp.vvdp_display_geometry((1920, 1080), ppd=pixels_per_degree)
    return pycvvdp.cvvdp(DISPLAY, display_geometry=geometry, quiet=True, device=device)


def _rgb(images: Tensor, metric: str) -> Tensor:
    if images.shape[1] not in (1, 3):
        raise ValueError(f"{metric} needs grey or RGB images, got {images.shape[1]} channels. Use ssim instead.")
    return images.float().clamp(0, 1).expand(-1, 3, -1, -1)


def _check_view(pixels_per_degree: Any) -> None:
    if not isinstance(pixels_per_degree, Real) or not 1 <= float(pixels_per_degree) < math.inf:
        raise ValueError(f"`pixels_per_degree` must be a number from 1 up, such as 60, got {pixels_per_degree!r}.")
