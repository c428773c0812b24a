"""Check the supplement's lemmas and theorem on real images, against the ``Flow`` that the attacks use."""

from itertools import product

import numpy as np
import pandas as pd
import torch

from art_ext import Delta, Flow, theory
from art_ext.threats import PixelRange
from report.experiments.contrast import DELTA_LEVELS, FLOW_PIXELS

# Unlike 0.775, this ε makes δ/ε a whole number of levels, so that E_max can equal it.
TIE_PIXELS = 0.5
ROUNDING = 1e-6


def check_lemmas(levels: np.ndarray, start: int, seed: int) -> pd.DataFrame:
    """A row per image. Pixels are counted once per channel, and errors are in levels."""
    rows = [
        {"image": index, **_check_image(image, np.random.default_rng([seed, index]))}
        for index, image in enumerate(levels, start)
    ]
    return pd.DataFrame(rows)


def _check_image(image: np.ndarray, random: np.random.Generator) -> dict[str, float]:
    batch = image[None]
    low = theory.low_contrast(batch, DELTA_LEVELS, FLOW_PIXELS)[0]
    high = theory.high_contrast(batch, DELTA_LEVELS, FLOW_PIXELS)[0]
    reach, contrast = _reach(image, FLOW_PIXELS), theory.c_max(batch)[0]
    ties = theory.e_max(batch)[0] == DELTA_LEVELS / TIE_PIXELS
    return {
        "lemma1_error": _lemma1_error(image, random.uniform(0, FLOW_PIXELS, (2, *image.shape[1:]))),
        "low": low.sum(),
        "lemma2_violations": (reach[low] >= DELTA_LEVELS).sum(),
        "reach_per_contrast": (reach / np.maximum(contrast, 1)).max(),
        "high": high.sum(),
        "lemma3_violations": (reach[high] <= DELTA_LEVELS).sum(),
        "ties": ties.sum(),
        "ties_within_delta": (_reach(image, TIE_PIXELS)[ties] < DELTA_LEVELS + ROUNDING).sum(),
        "meets_conditions": bool(low.any() and high.any()),
        "witnessed": bool(low.any() and high.any() and _is_witnessed(image)),
    }


def _warp(image: np.ndarray, flow: np.ndarray) -> np.ndarray:
    x, offsets = (torch.tensor(array[None], dtype=torch.float64) for array in (image, flow))
    return Flow(1).apply(x, offsets, PixelRange())[0].numpy()


def _lemma1_error(image: np.ndarray, flow: np.ndarray) -> float:
    x = image.astype(float)
    x00, x10, x01, x11 = x[:, :-1, :-1], x[:, :-1, 1:], x[:, 1:, :-1], x[:, 1:, 1:]
    h, v = flow[:, :-1, :-1]
    formula = x00 + (x10 - x00) * (1 - v) * h + (x01 - x00) * v * (1 - h) + (x11 - x00) * v * h
    return float(np.abs(_warp(image, flow)[:, :-1, :-1] - formula).max())


def _reach(image: np.ndarray, pixels: float) -> np.ndarray:
    """How far a flow can move each pixel: the extremes lie at offsets of -ε, 0 or ε on each axis."""
    plane = np.ones(image.shape[1:])
    flows = [np.multiply.outer(offset, plane) for offset in product((-pixels, 0, pixels), repeat=2)]
    return np.max([np.abs(_warp(image, flow) - image) for flow in flows], axis=0)


def _is_witnessed(image: np.ndarray) -> bool:
    """Whether the combined threat makes an image that lies beyond each part's reach in some pixel."""
    found = theory.witness(image, DELTA_LEVELS, FLOW_PIXELS)
    x, *params = (torch.tensor(a[None], dtype=torch.float64) for a in (image, found.addition, found.flow))
    made = (Delta(DELTA_LEVELS) >> Flow(FLOW_PIXELS)).render(x, params, PixelRange(0, 255)).numpy()
    least, greatest = theory.flow_interval(image[None], FLOW_PIXELS)
    beyond_flow = np.maximum(made - greatest, least - made).max()
    return bool(min(beyond_flow, np.abs(made - image).max() - DELTA_LEVELS) > ROUNDING)
