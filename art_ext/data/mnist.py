"""Reads MNIST's test set (LeCun, Cortes and Burges)."""

import gzip

import numpy as np

from art_ext.data.files import fetch


def load_mnist() -> tuple[np.ndarray, np.ndarray]:
    """The 10,000 test images, float32 (N, 1, 28, 28) in [0, 1], and their int64 labels."""
    pixels, labels = (
        np.frombuffer(gzip.decompress(fetch(f"mnist/t10k-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return np.divide(pixels.reshape(-1, 1, 28, 28), 255, dtype=np.float32), labels.astype(np.int64)
