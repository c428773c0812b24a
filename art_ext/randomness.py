"""Repeatable draws from the global generators, which ART, dropout and data loaders use."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from scipy import stats

DRAWS = 20
"""How many times a random model is asked about one image, by default."""


def most_frequent(draws: np.ndarray) -> np.ndarray:
    """For each image, the class that most of its draws, (draws, images), gave."""
    return draws[0] if len(draws) == 1 or not draws.size else stats.mode(draws).mode


@contextmanager
def seeded(device: torch.device, *keys: int) -> Iterator[None]:
    """Seed the generators of Python, NumPy and PyTorch from `keys`, and put them back afterwards."""
    seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
    gpus = [device] if device.type == "cuda" else []
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(gpus):
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                torch.cuda.set_rng_state(torch.Generator(gpu).manual_seed(seed).get_state(), gpu)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
