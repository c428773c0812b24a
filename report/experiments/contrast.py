"""Count the low- and high-contrast pixels of each image, as the supplement's Figure 3 does."""

import numpy as np
import pandas as pd

from art_ext import theory
from art_ext.data import sample_images
from report.experiments.attacks import to_levels

DELTA_LEVELS = 8
# The supplement does not say whether ε is the flow in pixels or the number that its library calls so.
FLOW_PIXELS, LITERAL_FLOW = 0.775, 0.05
BLUE = slice(2, 3)
CHANNELS = {"blue": BLUE, "any": slice(None)}
PHOTOGRAPH = 17


def count_pixels(levels: np.ndarray, start: int) -> pd.DataFrame:
    """A row per image, reading of ε and choice of channels, with the pixels that meet each condition."""
    tables = []
    for pixels in (FLOW_PIXELS, LITERAL_FLOW):
        low = theory.low_contrast(levels, DELTA_LEVELS, pixels)
        high = theory.high_contrast(levels, DELTA_LEVELS, pixels)
        masks = {
            "low": low,
            "high": high,
            "either": low | high,
            "high_or_equal": theory.high_contrast(levels, DELTA_LEVELS, pixels, strict=False),
            "addition_further": theory.addition_goes_further(levels, DELTA_LEVELS, pixels),
            "flow_further": theory.flow_goes_further(levels, DELTA_LEVELS, pixels),
        }
        for name, channels in CHANNELS.items():
            keys = {"flow_pixels": pixels, "channels": name, "image": start + np.arange(len(levels))}
            counts = {kind: mask[:, channels].any(1).sum((1, 2)) for kind, mask in masks.items()}
            tables.append(pd.DataFrame(keys | counts))
    return pd.concat(tables, ignore_index=True)


def photograph_masks() -> dict[str, np.ndarray]:
    photograph = to_levels(sample_images("imagenet")[0][[PHOTOGRAPH]])
    return {
        "photograph": photograph,
        "low": theory.low_contrast(photograph[:, BLUE], DELTA_LEVELS, FLOW_PIXELS),
        "high": theory.high_contrast(photograph[:, BLUE], DELTA_LEVELS, FLOW_PIXELS),
    }
