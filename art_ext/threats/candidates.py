"""Points to try in a box of a few dimensions."""

import itertools

import numpy as np
from scipy.stats import qmc

SPREAD = 256


def corners_then_spread(bound: np.ndarray) -> np.ndarray:
    """The corners of ±`bound`, then an even spread that favours its faces, where most worst cases lie."""
    free = np.flatnonzero(bound)
    corners = np.array(list(itertools.product((-1.0, 1.0), repeat=len(free))))
    spread = qmc.Sobol(len(free), scramble=False).random(SPREAD)[2:]
    units = np.concatenate([corners, np.clip(1.5 * (2 * spread - 1), -1, 1)])
    units = units[np.sort(np.unique(units, axis=0, return_index=True)[1])]
    points = np.zeros((len(units), len(bound)))
    points[:, free] = units * bound[free]
    return points
