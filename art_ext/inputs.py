"""Checks on what callers pass in. Each error names the cause and the remedy."""

from numbers import Integral
from typing import Any

import numpy as np
import torch
from art.estimators.classification import PyTorchClassifier

from art_ext.image_format import SAVED_LEVELS, ImageFormat


def as_array(value: Any) -> np.ndarray:
    """A NumPy view of an array or tensor, or a new array from a list of either."""
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    if isinstance(value, list | tuple) and any(isinstance(item, torch.Tensor) for item in value):
        value = [as_array(item) for item in value]
    return np.asarray(value)


def _numeric(name: str, value: Any) -> np.ndarray:
    try:
        array = as_array(value)
    except ValueError as error:
        raise ValueError(f"The entries of `{name}` differ in shape. Bring them all to one size.") from error
    if array.dtype.kind not in "biuf":
        raise TypeError(f"`{name}` holds {array.dtype} values. Pass an array, tensor or list of real numbers.")
    return array


def resolution_of(x: Any) -> float:
    """The relative precision of images in half precision, which cannot hold k/255 closely. Zero for any others."""
    kind = str(getattr(x, "dtype", "")).removeprefix("torch.")
    return torch.finfo(getattr(torch, kind)).eps / 2 if kind in ("float16", "bfloat16") else 0.0


def check_count(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"`{name}` must be a whole number, got {value!r}.")
    if int(value) < least:
        raise ValueError(f"`{name}` must be at least {least}, got {value}.")


def check_precision(precision: object) -> None:
    if precision not in ("auto", "float32"):
        raise ValueError(f'`precision` must be "auto" or "float32", got {precision!r}.')


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"`{name}` must be True or False, got {value!r}.")


def format_of(x: np.ndarray, classifier: PyTorchClassifier, levels: int | None = None) -> ImageFormat:
    """The format of images like `x` for this classifier. uint8 images bring their own levels and range."""
    clip_values = classifier.clip_values
    if x.dtype == np.uint8:
        clip_values, levels = (0, 255) if clip_values is None else clip_values, levels or SAVED_LEVELS
    if levels is not None and clip_values is None:
        raise ValueError("`levels` divides the pixel range, but the estimator has none. Give it `clip_values`.")
    return ImageFormat.of(x.shape[1:], classifier.channels_first, clip_values, levels)


def check_images(x: Any, classifier: PyTorchClassifier) -> np.ndarray:
    """`x` as an array, uncopied where possible, once its layout and values are known to suit the classifier."""
    images = _numeric("x", x)
    if images.shape == (0,):
        images = images.reshape(0, *classifier.input_shape)
    _check_layout(images, classifier)
    if len(images) == 0:
        return images
    with np.errstate(over="ignore"):
        least, most = images.min(0).astype(np.float32), images.max(0).astype(np.float32)
    if not (np.isfinite(least).all() and np.isfinite(most).all()):
        raise ValueError("`x` holds NaN or infinite values. Remove or repair those images.")
    if (bounds := format_of(images, classifier).bounds) is not None:
        low, high = bounds
        slack = 1e-6 * (high - low)
        if (least < low - slack).any() or (most > high + slack).any():
            raise ValueError(
                f"`x` spans [{least.min():g}, {most.max():g}], with pixels outside the estimator's `clip_values` "
                f"[{low.min():g}, {high.max():g}]. Rescale `x` or correct `clip_values`. ART's AWP and OAAT "
                "trainers cause this by passing validation images already standardised: with them, normalise "
                "inside the model instead of in `preprocessing`."
            )
    return images


def _check_layout(images: np.ndarray, classifier: PyTorchClassifier) -> None:
    expected, shape = tuple(classifier.input_shape), images.shape[1:]
    if len(shape) != len(expected) or len(shape) not in (2, 3):
        raise ValueError(
            f"`x` has shape {images.shape} and the estimator's `input_shape` is {expected}. Pass a batch of "
            "images, (N, C, H, W), (N, H, W, C) or (N, H, W), to match; for a single image, pass `x[None]`."
        )
    if len(shape) == 2:
        return
    axis, other = (0, 2) if classifier.channels_first else (2, 0)
    if shape[axis] != expected[axis] or _looks_transposed(shape[axis], shape[1], shape[other], classifier):
        layout = "(N, C, H, W)" if classifier.channels_first else "(N, H, W, C)"
        raise ValueError(
            f"`x` has shape {images.shape}, but an estimator with `channels_first={classifier.channels_first}` "
            f"and `input_shape={expected}` takes {layout}. Transpose `x`, or correct those two settings."
        )


def _looks_transposed(channels: int, middle: int, side: int, classifier: PyTorchClassifier) -> bool:
    """Whether what the layout takes for a `side` is more likely the channels. The first convolution may tell."""
    model = getattr(classifier, "model", None)
    layers = model.modules() if isinstance(model, torch.nn.Module) else ()
    taken = next((layer.in_channels for layer in layers if isinstance(layer, torch.nn.Conv2d)), None)
    if channels <= 4 or taken == channels:
        return False
    return taken == side or side <= 4 < middle or side < channels == middle


def as_labels(y: Any, count: int, nb_classes: int) -> np.ndarray:
    """Class indices (N,) from indices, (N,) or (N, 1), or from one-hot or probability rows."""
    labels = np.atleast_1d(_numeric("y", y))
    if len(labels) != count:
        raise ValueError(f"`y` has {len(labels)} labels for {count} images. Pass one label per image.")
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim > 1:
        if labels.shape[1:] != (nb_classes,):
            raise ValueError(
                f"`y` has shape {labels.shape}. Pass class indices ({count},) or one-hot rows ({count}, {nb_classes})."
            )
        winners = (labels == labels.max(1, keepdims=True)).sum(1)
        valid = (winners == 1) & (labels.min(1) >= 0) & np.isclose(labels.sum(1), 1, atol=1e-2)
        if not valid.all():
            raise ValueError(
                f"Row {valid.argmin()} of `y` does not name one class. Pass one-hot labels or class indices."
            )
        return labels.argmax(1).astype(np.int64)
    valid = np.isin(labels, np.arange(nb_classes))
    if not valid.all():
        raise ValueError(
            f"`y` holds the label {labels[valid.argmin()]}, which is out of range for {nb_classes} classes. "
            f"Pass whole numbers from 0 to {nb_classes - 1}."
        )
    return labels.astype(np.int64)


def as_mask(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A boolean copy of the mask, broadcast to the images' `shape`. False means that a pixel stays as it is."""
    values = _numeric("mask", mask)
    if values.size and not values.min() >= 0:
        raise ValueError("`mask` holds negative or NaN values. Pass booleans, or zero where pixels must stay.")
    if values.ndim == len(shape) and len(values) not in (1, shape[0]):
        raise ValueError(
            f"`mask` has {len(values)} rows for {shape[0]} images. Pass one per image, or one for all. ART's "
            "AutoAttack drops images without dropping their masks, so give it a shared mask."
        )
    try:
        return np.broadcast_to(values > 0, shape)
    except ValueError:
        raise ValueError(
            f"`mask` has shape {values.shape}, which does not broadcast to `x`, {shape}. Give it the layout of `x`."
        ) from None
