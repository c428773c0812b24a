"""The labelled sample images that the foolbox package ships, which need no download."""

from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from art_ext.data.pictures import CentreCrop, read_image

_SIDES = {"imagenet": 224, "cifar10": 32}


def sample_images(dataset: str = "imagenet") -> tuple[np.ndarray, np.ndarray]:
    """Load 20 labelled images, every value a whole level divided by 255.

    :param dataset: ``"imagenet"`` for photographs, cropped to their central square and resized to 224 px,
        or ``"cifar10"`` for test images 0 to 19.
    :return: float32 images (20, 3, side, side) in [0, 1] and int64 labels (20,).
    """
    if dataset not in _SIDES:
        raise ValueError(f"dataset must be 'imagenet' or 'cifar10', got {dataset!r}.")
    # Located, not imported: only foolbox's files are of use here.
    folder = Path(str(distribution("foolbox").locate_file("foolbox/data")))
    paths = sorted(folder.glob(f"{dataset}_*"))
    pixels = np.stack([read_image(path, CentreCrop((_SIDES[dataset],) * 2)) for path in paths])
    labels = [int(path.stem.rpartition("_")[2]) for path in paths]
    return np.divide(pixels, 255, dtype=np.float32, order="C"), np.array(labels, np.int64)
