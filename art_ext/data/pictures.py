"""Reads an image file, whatever its mode, depth and orientation."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "HEIF", "PPM")


def read_image(path: Path, size: tuple[int, int] | None, grey: bool = False) -> np.ndarray:
    """uint8 (C, H, W), upright and without alpha, with the centre cropped and resized to ``size``.

    :raises OSError: With the file's name, if it cannot be read.
    """
    Image.init()
    try:
        with Image.open(path, formats=[name for name in FORMATS if name in Image.OPEN]) as file:
            image = _eight_bit(ImageOps.exif_transpose(file)).convert("L" if grey else "RGB")
    # Pillow's decoders raise many kinds of error on a damaged file.
    except Exception as error:
        raise OSError(f"Could not read the image {path}: {error}") from error
    if size is not None:
        image = ImageOps.fit(image, size[::-1], Image.Resampling.BICUBIC)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip deeper pixels at 255 instead of scaling them."""
    if image.mode == "P":
        return image.convert("RGBA")
    if not image.mode.startswith(("I", "F")):
        return image
    top = 1 if image.mode == "F" else 2**16 - 1
    unit = np.asarray(image) / top
    if not ((unit >= 0) & (unit <= 1)).all():
        raise ValueError(f"its pixels lie outside [0, {top}], so their range is unknown")
    return Image.fromarray(np.rint(255 * unit).astype(np.uint8))
