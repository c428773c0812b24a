"""Images as PNG files."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from art_ext.image_format import SAVED_LEVELS, ImageFormat
from art_ext.storage import StrPath, as_path, replacing


def save_images(x: np.ndarray, image_format: ImageFormat, folder: StrPath) -> list[Path]:
    """Write one 8-bit PNG per image, with each pixel at its nearest level, and return the paths in order.

    The files are ``000000.png`` and so on. None is overwritten: the numbers go on from those in the folder.
    """
    if image_format.bounds is None:
        raise ValueError("An image file needs the pixel range. Give the estimator `clip_values`.")
    if (channels := image_format.image_shape[0]) > 4:
        raise ValueError(f"A PNG holds at most 4 channels, and these images have {channels}. Use numpy.save.")
    if not np.isfinite(x).all():
        raise ValueError("The images hold NaN or infinite pixels. Remove or repair those images.")
    folder = as_path(folder)
    first = 1 + max((int(path.stem) for path in folder.glob("*.png") if path.stem.isdecimal()), default=-1)
    paths = [folder / f"{first + index:06d}.png" for index in range(len(x))]
    cpu = torch.device("cpu")
    pixel_range = image_format.pixel_range(cpu).as_saved()
    for image, path in zip(x, paths, strict=True):
        levels = pixel_range.to_levels(image_format.load(image[None], cpu))[0].round().clamp(0, SAVED_LEVELS - 1)
        with replacing(path) as file:
            Image.fromarray(levels.byte().movedim(0, 2).squeeze(2).numpy()).save(file, "PNG")
    return paths
