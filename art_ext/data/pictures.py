"""Reads an image file, whatever its mode, depth and orientation."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps
from pillow_heif import register_heif_opener

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "HEIF", "PPM")
MOST_PIXELS = 2**21
"""Enough for 1920 x 1080. Attacking and measuring one such image already takes gigabytes."""
UPRIGHT = dict(zip((2, 4, 8, 3, 6, 5, 7), Image.Transpose, strict=True))
"""What undoes each EXIF orientation."""
Resize = Callable[[Image.Image], np.ndarray]
"""From a picture to the levels (C, H, W), 0 to 255, that a model is to see."""

register_heif_opener()


class TooLargeError(ValueError):
    """An image is beyond `MOST_PIXELS`."""


def check_size(sides: Sequence[int], subject: object) -> None:
    if sides[0] * sides[1] > MOST_PIXELS:
        raise TooLargeError(
            f"{subject} has {sides[0]} x {sides[1]} pixels, and the limit is {MOST_PIXELS:,}. Resize to what the "
            "model was trained on, with `size` in `image_folder` or --size in the command."
        )


@dataclass(frozen=True)
class CentreCrop:
    """Crops the centre to the shape of (height, width), and resizes it bicubically."""

    size: tuple[int, ...]

    def __call__(self, image: Image.Image) -> np.ndarray:
        return _levels(ImageOps.fit(image, (self.size[1], self.size[0]), Image.Resampling.BICUBIC))


def read_image(path: Path, resize: Resize | None, grey: bool = False, bits: int | None = None) -> np.ndarray:
    """Levels (C, H, W) from 0 to 255, upright and without alpha.

    :param bits: How many of the bits of a 16-bit file are in use.
    :raises OSError: With the file's name, if it cannot be read.
    """
    Image.init()
    try:
        with Image.open(path, formats=[name for name in FORMATS if name in Image.OPEN]) as file:
            if resize is None:
                check_size(file.size[::-1], path)
            image = _eight_bit(file, bits).convert("L" if grey else "RGB")
            # Faulty EXIF data must not cost an intact image.
            with contextlib.suppress(Exception):
                image = image.transpose(UPRIGHT[file.getexif()[ExifTags.Base.Orientation]])
    except TooLargeError:
        raise
    # Pillow's decoders raise many kinds of error on a damaged file.
    except Exception as error:
        raise OSError(f"Could not read the image {path}: {error}") from error
    return (resize or _levels)(image)


def _levels(image: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def _eight_bit(image: Image.Image, bits: int | None) -> Image.Image:
    """Pillow's own conversion would clip deeper grey pixels at 255 instead of scaling them."""
    if image.mode == "P":
        return image.convert("RGBA")
    if not image.mode.startswith(("I", "F")):
        # Of 16-bit colour, Pillow reads only the upper 8 bits.
        is_deep = any(";16" in str(tile.args) and "BGR" not in str(tile.args) for tile in getattr(image, "tile", ()))
        if is_deep and bits != 16 and (bits or np.asarray(image.convert("RGB")).max() in range(1, 16)):
            raise ValueError("its colours use only the lower of 16 bits. Scale them up or, if it is dark, pass bits=16")
        return image
    values, top = np.asarray(image), 1 if image.mode == "F" else 2 ** (bits or 16) - 1
    if not 0 <= values.min() <= values.max() <= top:
        raise ValueError(f"its pixels lie outside [0, {top}], so their range is unknown")
    if image.mode != "F" and bits is None and 0 < values.max() < 2**12:
        raise ValueError(
            f"its brightest pixel is {values.max()} of {top}, so it may hold 12-bit data. Say how many bits are in "
            "use, as in bits=12 or --bits 12, or 16 if it is just dark"
        )
    scaled = np.multiply(values, 255 / top, dtype=np.float32)
    return Image.fromarray(np.rint(scaled, out=scaled).astype(np.uint8))
