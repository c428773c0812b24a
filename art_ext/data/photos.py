"""The labelled photographs of the NIPS 2017 adversarial competition (Kurakin et al., 2018), all CC BY 2.0."""

from numbers import Integral

import numpy as np
import pandas as pd

from art_ext.data.files import fetch
from art_ext.data.pictures import CentreCrop, read_image

PHOTO_COUNT, SIDE = 100, 224


def load_photos(count: int = PHOTO_COUNT) -> tuple[np.ndarray, np.ndarray]:
    """Load the first photographs, up to 100, resized from 299 to 224 px, with their ImageNet classes.

    ``fetch("photos/images.csv")`` gives the table with each one's author and licence.

    :return: float32 images (N, 3, 224, 224) in [0, 1], on whole levels, and int64 labels (N,).
    """
    if not isinstance(count, Integral) or not 0 <= count <= PHOTO_COUNT:
        raise ValueError(f"count must be a whole number from 0 to {PHOTO_COUNT}, got {count!r}.")
    table = pd.read_csv(fetch("photos/images.csv"), dtype={"ImageId": str}).head(count)
    pixels = np.empty((count, 3, SIDE, SIDE), np.uint8)
    for index, name in enumerate(table["ImageId"]):
        pixels[index] = read_image(fetch(f"photos/images/{name}.png"), CentreCrop((SIDE, SIDE)))
    # The table counts classes from 1.
    return np.divide(pixels, 255, dtype=np.float32), table["TrueLabel"].to_numpy(np.int64) - 1
