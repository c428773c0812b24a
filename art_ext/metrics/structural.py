"""SSIM (Wang et al. 2004): the standard form to report, and a padded form to minimise."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from art_ext.metrics.pairs import FormatKeywords, measure_pairs, require_size

WINDOW, UNIFORM_WINDOW = 11, 7
INNER = slice(WINDOW // 2, -(WINDOW // 2))
SIGMA = 1.5
K1, K2 = 0.01, 0.03


def ssim(
    x: Any, x_adv: Any, window: Literal["gaussian", "uniform"] = "gaussian", **image_format: Unpack[FormatKeywords]
) -> Any:
    """Structural similarity of each pair: 1 for equal images, less the more they differ.

    The mean over channels and over every 11 x 11 Gaussian window that lies inside the image, as in
    scikit-image's ``structural_similarity(gaussian_weights=True, use_sample_covariance=False)``.

    :param window: ``"uniform"`` gives scikit-image's default instead: a uniform 7 x 7 window with the sample
        covariance.

    >>> x = np.full((1, 1, 16, 16), 0.5)
    >>> ssim(x, x / 2).round(4)
    array([0.8001])
    """
    if window not in ("gaussian", "uniform"):
        raise ValueError(f'window must be "gaussian" or "uniform", got {window!r}.')
    return measure_pairs(_unit_ssim if window == "gaussian" else _uniform_ssim, x, x_adv, **image_format)


def ssim_authors(x: Any, x_adv: Any, **image_format: Unpack[FormatKeywords]) -> Any:
    """SSIM as the paper's code computes it: scikit-image 0.14's default, which takes images in [0, 1] to span 2."""
    return measure_pairs(lambda a, b: _uniform_ssim(a / 2, b / 2), x, x_adv, **image_format)


def ssim_objective(x: Tensor, border_weight: float = 1.0) -> Callable[[Tensor], Tensor]:
    """A function from ``x_adv`` to 1 - padded SSIM per image, for an attack's inner loop.

    The images are mirrored at their edges, so that every pixel has the same total weight and a change
    cannot hide in the border. A call checks nothing and stays on the device.

    :param x: The clean images, (N, C, H, W) in [0, 1].
    :param border_weight: Of the windows that reach over an edge, beside the others. 0 gives standard SSIM.
    """
    ssim = PaddedSsim(x, border_weight)
    return partial(ssim.distance, ssim.reference(x))


class PaddedSsim:
    """`ssim_objective` in two halves, so that a batch can change its images without starting again."""

    def __init__(self, like: Tensor, border_weight: float) -> None:
        require_size(like, WINDOW, "SSIM")
        if not 0 <= border_weight < np.inf:
            raise ValueError(f"`border_weight` must be a finite number from 0 up, got {border_weight!r}.")
        self._dtype = torch.promote_types(like.dtype, torch.float32)
        self._exact = [_mirrored_blur(side, like.device) for side in like.shape[2:]]
        self._rows, self._columns = (blur.to(self._dtype) for blur in self._exact)
        weights = self._exact[0].new_full(like.shape[1:], border_weight)
        weights[:, INNER, INNER] = 1
        self._weights = (weights / weights.sum()).to(self._dtype)

    def reference(self, x: Tensor) -> list[Tensor]:
        x, (rows, columns) = x.detach().double(), self._exact
        mean = rows @ x @ columns
        luminance = 2 * mean.square() + K1**2
        contrast = 2 * (rows @ x.square() @ columns - mean.square()) + K2**2
        return [values.to(self._dtype) for values in (x, mean, luminance, contrast)]

    def distance(self, reference: list[Tensor], x_adv: Tensor) -> Tensor:
        return self.padded_and_standard(reference, x_adv)[0]

    def padded_and_standard(self, reference: list[Tensor], x_adv: Tensor) -> tuple[Tensor, Tensor]:
        # Libraries form SSIM from the two images' moments, which nearly cancel when the change is small.
        # In terms of the change, low precision costs a share of 1 - SSIM instead of a share of 1.
        (x, mean, luminance, contrast), rows, columns = reference, self._rows, self._columns
        with torch.autocast(x.device.type, enabled=False):
            change = x_adv - x
            shift = rows @ (change @ columns)
            shift_squared = shift * shift
            variance = rows @ ((change * change) @ columns) - shift_squared
            drift = shift * mean
            covariance = rows @ ((change * x) @ columns) - drift
            luminance_loss = shift_squared / torch.add(luminance + shift_squared, drift, alpha=2)
            contrast_loss = variance / torch.add(contrast + variance, covariance, alpha=2)
            loss = luminance_loss + contrast_loss * (1 - luminance_loss)
            return (self._weights * loss).sum((1, 2, 3)), loss.detach()[..., INNER, INNER].mean((1, 2, 3))


def _unit_ssim(x: Tensor, x_adv: Tensor) -> Tensor:
    import pytorch_msssim

    require_size(x, WINDOW, "SSIM")
    window = torch.from_numpy(_gaussian()).expand(x.shape[1], 1, 1, WINDOW)
    return pytorch_msssim.ssim(x, x_adv, data_range=1.0, size_average=False, win=window, K=(K1, K2))


def _uniform_ssim(x: Tensor, x_adv: Tensor) -> Tensor:
    """pytorch_msssim has no sample covariance."""
    require_size(x, UNIFORM_WINDOW, "SSIM")
    change, unbiased = x_adv - x, UNIFORM_WINDOW**2 / (UNIFORM_WINDOW**2 - 1)
    moments = (x, x_adv, x.square() + x_adv.square(), change.square())
    first, second, squares, change_squares = (avg_pool2d(values, UNIFORM_WINDOW, 1) for values in moments)
    means_squared, shift_squared = first.square() + second.square(), (second - first).square()
    luminance = 1 - shift_squared / (means_squared + K1**2)
    contrast = 1 - (change_squares - shift_squared) / (squares - means_squared + K2**2 / unbiased)
    return (luminance * contrast).mean((1, 2, 3))


def _gaussian() -> np.ndarray:
    weights = np.exp(-0.5 * ((np.arange(WINDOW) - WINDOW // 2) / SIGMA) ** 2)
    return weights / weights.sum()


def _mirrored_blur(side: int, device: torch.device) -> Tensor:
    """The window as a symmetric matrix, which multiplies much faster than a depthwise convolution runs."""
    from scipy.ndimage import correlate1d

    return torch.from_numpy(correlate1d(np.eye(side), _gaussian(), mode="reflect")).to(device)
