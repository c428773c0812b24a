"""What a flow and an addition can each do to a pixel: the mathematics of Jordan et al.'s supplement.

Images are (N, C, H, W) arrays or tensors, and results are NumPy arrays of that shape. Each channel is
treated on its own, and neighbours outside the image do not count. ``delta`` is δ in the units of ``x``
(8 for uint8, 8/255 for [0, 1]) and ``pixels`` is the flow budget ε. Two quantities that differ only by
floating-point rounding count as equal, so 8-bit images give the same masks on either scale.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

Images = np.ndarray | torch.Tensor

_SQUARE = np.ones((1, 1, 3, 3), bool)
_CROSS = ndimage.generate_binary_structure(2, 1)[None, None]
_FLOAT32_EPS = float(np.finfo(np.float32).eps)
_VALUES_PER_CHUNK = 2**18


def c_max(x: Images) -> np.ndarray:
    """Definition 1: each pixel's greatest absolute difference from its eight neighbours, as float64."""
    return _in_chunks(lambda part: _contrast(part, _SQUARE), _as_images(x))


def e_max(x: Images) -> np.ndarray:
    """Definition 1: the same over the four neighbours that share an edge with the pixel."""
    return _in_chunks(lambda part: _contrast(part, _CROSS), _as_images(x))


def low_contrast(x: Images, delta: float, pixels: float) -> np.ndarray:
    """Lemma 2's condition, C_max < δ / 2ε: no flow moves these pixels as far as δ. Needs ε ≤ 1."""
    _check_subpixel(pixels)
    return _compare(x, delta, pixels, lambda part: 2 * pixels * _contrast(part, _SQUARE)) < 0


def high_contrast(x: Images, delta: float, pixels: float, *, strict: bool = True) -> np.ndarray:
    """Lemma 3's condition, E_max > δ / ε: a flow moves these pixels further than δ. Needs ε ≤ 1.

    :param strict: ``False`` gives the ≥ that Theorem 1 is printed with, which is too weak for its claim.
    """
    _check_subpixel(pixels)
    sign = _compare(x, delta, pixels, lambda part: pixels * _contrast(part, _CROSS))
    return sign > 0 if strict else sign >= 0


def flow_interval(x: Images, pixels: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest value that ``Flow(pixels)`` can give each pixel, for any ε.

    A flow reaches every value between the two, which are float64 in the units of ``x``.
    """
    _check_budget("pixels", pixels)
    images = _as_images(x)
    least = _in_chunks(lambda part: -_flow_maximum(-part, pixels), images)
    return least, _in_chunks(lambda part: _flow_maximum(part, pixels), images)


def addition_goes_further(x: Images, delta: float, pixels: float) -> np.ndarray:
    """Mark exactly the pixels that no flow moves as far as δ, for any ε. Includes ``low_contrast``."""
    return _compare(x, delta, pixels, lambda part: _flow_reach(part, pixels)) < 0


def flow_goes_further(x: Images, delta: float, pixels: float) -> np.ndarray:
    """Mark exactly the pixels that a flow moves further than δ, for any ε. Includes ``high_contrast``."""
    return _compare(x, delta, pixels, lambda part: _flow_reach(part, pixels)) > 0


@dataclass(frozen=True, eq=False)
class Witness:
    """An image that ``Delta(delta) >> Flow(pixels)`` reaches and neither part does, with the proof.

    :param image: The witness (C, H, W), float64 in the units of the original.
    :param addition: The parameters of ``Delta`` (C, H, W), zero except at ``p``.
    :param flow: The parameters of ``Flow`` (2, H, W), columns first, zero except at ``q``.
    :param p: Channel, row and column of the low-contrast pixel.
    :param q: Channel, row and column of the high-contrast pixel.
    :param beyond_flow: How far ``image[p]`` lies outside the original's ``flow_interval``. Positive.
    :param beyond_addition: By how much the change at ``q`` exceeds δ. Positive.
    """

    image: np.ndarray
    addition: np.ndarray
    flow: np.ndarray
    p: tuple[int, ...]
    q: tuple[int, ...]
    beyond_flow: float
    beyond_addition: float


def witness(image: Images, delta: float, pixels: float) -> Witness:
    """Build Theorem 1's witness for one image (C, H, W): add at a flat pixel and flow at a sharp one.

    The flow moves all channels together, and the witness stays between the image's own least and
    greatest values, so it survives clipping.

    :raises ValueError: If the image has no low-contrast pixel, or no high-contrast pixel elsewhere.
    """
    if np.ndim(image) != 3:
        raise ValueError(f"witness takes one image (C, H, W), got shape {np.shape(image)}. Pass x[i].")
    batch = _as_images(_as_array(image)[None])
    low, high = low_contrast(batch, delta, pixels)[0], high_contrast(batch, delta, pixels)[0]
    x = batch[0].astype(np.float64)
    least, greatest = (bound[0] for bound in flow_interval(batch, pixels))
    raised, lowered = np.minimum(x + delta, x.max()), np.maximum(x - delta, x.min())
    above, below = raised - greatest, least - lowered

    pair = _best_pair(np.where(low, np.maximum(above, below), 0), np.where(high, e_max(batch)[0], 0))
    if pair is None:
        raise ValueError(
            "Theorem 1 needs a low-contrast and a high-contrast pixel in different places. With "
            f"delta={delta:g} and pixels={pixels:g} this image has {low.sum()} low and {high.sum()} high. "
            "Check that delta is in the image's units, or choose another image or budget."
        )
    p, q = pair

    result = x.copy()
    result[p] = raised[p] if above[p] >= below[p] else lowered[p]
    addition = np.clip(result - x, -delta, delta)

    _, row, column = q
    down, right = _steepest_step(x, q)
    flow = np.zeros((2, *x.shape[1:]))
    flow[:, row, column] = pixels * right, pixels * down
    # Lemma 1 along one axis.
    result[:, row, column] += pixels * (result[:, row + down, column + right] - result[:, row, column])

    beyond_flow = max(result[p] - greatest[p], least[p] - result[p])
    return Witness(result, addition, flow, p, q, float(beyond_flow), float(abs(result[q] - x[q]) - delta))


def _best_pair(first: np.ndarray, second: np.ndarray) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """Return a high-scoring entry of each (C, H, W) array, both positive and in different places."""
    for p in _best_two_places(first):
        for q in _best_two_places(second):
            if p[1:] != q[1:]:
                return p, q
    return None


def _best_two_places(score: np.ndarray) -> list[tuple[int, ...]]:
    best = score.max(axis=0)
    rows, columns = np.unravel_index(np.argsort(-best, axis=None, kind="stable")[:2], best.shape)
    places = zip(rows.tolist(), columns.tolist(), strict=True)
    return [(int(score[:, i, j].argmax()), i, j) for i, j in places if best[i, j] > 0]


def _steepest_step(x: np.ndarray, pixel: tuple[int, ...]) -> tuple[int, int]:
    channel, row, column = pixel
    plane = np.pad(x[channel], 1, mode="edge")
    steps = [(0, 1), (1, 0), (0, -1), (-1, 0)]
    return max(steps, key=lambda step: abs(plane[row + 1 + step[0], column + 1 + step[1]] - x[pixel]))


def _contrast(x: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    # Repeating the border only repeats the pixel itself or a neighbour that counts already.
    rise = ndimage.maximum_filter(x, footprint=neighbours, mode="nearest") - x
    return np.maximum(rise, x - ndimage.minimum_filter(x, footprint=neighbours, mode="nearest"))


def _flow_reach(x: np.ndarray, pixels: float) -> np.ndarray:
    return np.maximum(_flow_maximum(x, pixels) - x, x + _flow_maximum(-x, pixels))


def _flow_maximum(x: np.ndarray, pixels: float) -> np.ndarray:
    """Bilinear interpolation peaks at a cell's corner, so each axis needs only ±ε and the whole offsets."""
    pixels = min(pixels, max(x.shape[2:]))
    window = 2 * int(pixels) + 1
    ends = (-pixels, pixels)

    def along(values: np.ndarray, axis: int) -> np.ndarray:
        return ndimage.maximum_filter1d(values, window, axis, mode="nearest")

    greatest = along(along(x, 2), 3)
    for offset in ends:
        rows, columns = _sample(x, offset, 2), _sample(x, offset, 3)
        for candidate in (along(rows, 3), along(columns, 2), *(_sample(rows, end, 3) for end in ends)):
            np.maximum(greatest, candidate, out=greatest)
    return greatest


def _sample(x: np.ndarray, offset: float, axis: int) -> np.ndarray:
    """Interpolate ``offset`` pixels along one axis, with samples held inside the image."""
    fraction, whole = math.modf(offset)
    index = np.arange(x.shape[axis]) + int(whole)
    near, far = x.take(index, axis, mode="clip"), x.take(index + int(np.sign(offset)), axis, mode="clip")
    return near + abs(fraction) * (far - near)


def _compare(x: Images, delta: float, pixels: float, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return the sign of ``change(x) - delta``, which is 0 where rounding could explain the difference."""
    _check_budget("delta", delta)
    _check_budget("pixels", pixels)
    images = _as_images(x)
    if images.dtype.kind == "f":
        # float64 images have often been float32 before.
        rounding = max(float(np.finfo(images.dtype).eps), _FLOAT32_EPS)
    elif 0 < delta < 1:
        raise ValueError(
            f"x is {images.dtype}, so delta counts whole levels, but it is {delta:g}. "
            "Pass 8 instead of 8/255, or divide x by 255."
        )
    else:
        rounding = 0.0

    def sign(part: np.ndarray) -> np.ndarray:
        # Centred pixels near zero still carry the rounding of the range they came from.
        magnitude = np.abs(part).max(axis=(1, 2, 3), keepdims=True, initial=min(1, 255 * float(delta)))
        slack = 4 * min(pixels, 1) * rounding * magnitude + 2 * _FLOAT32_EPS * delta
        excess = change(part) - delta
        return (excess > slack).astype(np.int8) - (excess < -slack)

    return _in_chunks(sign, images)


def _in_chunks(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    """Apply a function in float64, a few images at a time to keep its temporaries small."""
    step = max(1, _VALUES_PER_CHUNK // math.prod(x.shape[1:]))
    result = np.empty(x.shape, function(x[:0].astype(np.float64)).dtype)
    for start in range(0, len(x), step):
        part = x[start : start + step].astype(np.float64)
        if not np.isfinite(part).all():
            raise ValueError("x holds NaN or infinite values. Pass finite pixels.")
        result[start : start + step] = function(part)
    return result


def _as_array(x: Images) -> np.ndarray:
    return x.numpy(force=True) if isinstance(x, torch.Tensor) else np.asarray(x)


def _as_images(x: Images) -> np.ndarray:
    images = _as_array(x)
    if images.dtype.kind not in "uif":
        raise TypeError(f"x must hold integers or floats, got {images.dtype}.")
    if images.ndim != 4 or 0 in images.shape[1:]:
        raise ValueError(f"x must be shaped (N, C, H, W), got {images.shape}. For one image, pass x[None].")
    if images.shape[1] > 4 and images.shape[3] in (1, 3):
        raise ValueError(f"x of shape {images.shape} looks channels-last. Pass x.transpose(0, 3, 1, 2).")
    return images


def _check_budget(name: str, value: float) -> None:
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and not negative, got {value}.")


def _check_subpixel(pixels: float) -> None:
    if pixels > 1:
        raise ValueError(
            f"Lemmas 2 and 3 hold only for a flow of at most 1 pixel, got pixels={pixels:g}. "
            "flow_interval, flow_goes_further and addition_goes_further take any budget."
        )
