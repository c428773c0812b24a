"""One change of colour per image."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, fields, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from art_ext.image_format import PixelRange
from art_ext.threats.base import ImageShape, Stage, as_bound
from art_ext.threats.candidates import corners_then_spread


@dataclass(frozen=True)
class Color(Stage):
    """Turn the hue, then change the saturation, the contrast and the brightness. Parameters: (N, 4), as the fields.

    :param hue: The bound on the turn of HSV's hue, in degrees.
    :param saturation: The bound on the change of HSV's saturation, as a fraction: 0.3 allows 70% to 130%.
    :param brightness: The bound on what is added to every value, as a fraction of the pixel range.
    :param contrast: The bound on the change of each value's distance from the image's mean, as a fraction.
    """

    hue: float = 0.0
    saturation: float = 0.0
    brightness: float = 0.0
    contrast: float = 0.0
    is_pose: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name in ("hue", "saturation", "brightness", "contrast"):
            bound = as_bound(name, getattr(self, name))
            if name != "hue" and bound > 1:
                raise ValueError(f"`{name}` is a fraction from 0 to 1, such as 0.2 for 20%, got {bound:g}.")
            object.__setattr__(self, name, bound)

    def shape(self, image_shape: ImageShape) -> tuple[int, ...]:
        if (self.hue or self.saturation) and image_shape[0] != 3:
            kind = "are grey" if image_shape[0] == 1 else f"have {image_shape[0]} channels"
            raise ValueError(f"Color's `hue` and `saturation` need RGB images, but these {kind}. Set both to 0.")
        return (4,)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        bound = np.array(astuple(self)[:4])
        return -bound, bound

    def apply(self, x: Tensor, params: Tensor, pixel_range: PixelRange) -> Tensor:
        if pixel_range.low is None:
            raise ValueError("Color needs the pixel range. Give the estimator `clip_values`.")
        hue, saturation, brightness, contrast = params[:, :, None, None, None].unbind(1)
        # Each step adds a change that is exactly zero at zero.
        image = original = pixel_range.to_unit(x)
        if self.hue or self.saturation:
            value, least = _over_channels(torch.maximum, image), _over_channels(torch.minimum, image)
            if self.hue:
                sixths = _hue(image, value, value - least)
                image = image + (value - least) * (_depth(sixths) - _depth(sixths + hue / 60))
            # Saturation stops at 1, where the weakest channel reaches zero.
            image = image + (image - value) * saturation.minimum(
                (least / (value - least + 1e-6)).detach().clamp(min=0) + 1e-9
            )
        image = image + contrast * (image - image.mean((1, 2, 3), keepdim=True)) + brightness
        low, high = pixel_range.limits(x)
        return x + (image - original) * (high - low)

    def scaled(self, factor: float) -> Stage:
        bounds = {field.name: factor * getattr(self, field.name) for field in fields(Color)}
        return replace(self, **{name: bound if name == "hue" else min(bound, 1) for name, bound in bounds.items()})

    def trimmed(self, image_shape: ImageShape, span: np.ndarray) -> Stage:
        return replace(self, hue=min(self.hue, 180))

    def candidates(self) -> np.ndarray:
        return corners_then_spread(self.bounds()[1])

    def paper_unit(self, image_shape: ImageShape, span: np.ndarray) -> np.ndarray:
        return np.array([np.degrees(1), 1, 1, 1])


def _over_channels(pick: Callable[[Tensor, Tensor], Tensor], image: Tensor) -> Tensor:
    red, green, blue = image.split(1, 1)
    return pick(pick(red, green), blue)


def _hue(image: Tensor, value: Tensor, chroma: Tensor) -> Tensor:
    """In sixths of a turn."""
    red, green, blue = image.split(1, 1)
    others = torch.where(green == value, blue - red + 2 * chroma, red - green + 4 * chroma)
    return torch.where(red == value, green - blue, others) / (chroma + 1e-7)


def _depth(sixths: Tensor) -> Tensor:
    """How far red, green and blue lie below the strongest of them at that hue, as a share of the chroma."""
    peaks = torch.arange(0, 6, 2, dtype=sixths.dtype, device=sixths.device)[:, None, None]
    away = sixths - peaks
    return ((away - 6 * (away / 6).round().detach()).abs() - 1).clamp(0, 1)
