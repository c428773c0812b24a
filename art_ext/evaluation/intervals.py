"""95% confidence intervals for shares and for statistics of a sample."""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Z = NormalDist().inv_cdf(0.975)
RESAMPLES = 2000
BATCH_VALUES = 2**21


def wilson_interval(successes: Any, count: int) -> tuple[Any, Any]:
    """Wilson's 95% interval for the share ``successes / count``, or an array of such; NaN for no trials.

    >>> np.round(wilson_interval(0, 100), 3)
    array([0.   , 0.037])
    """
    if count == 0:
        return np.nan, np.nan

    def lower_bound(hits: Any) -> Any:
        return (hits + Z * Z / 2 - Z * np.sqrt(hits * (count - hits) / count + Z * Z / 4)) / (count + Z * Z)

    return lower_bound(successes), 1 - lower_bound(count - successes)


def bootstrap_interval(
    values: ArrayLike, statistic: Callable[..., Any] = np.median, seed: int = 0
) -> tuple[float, float]:
    """The 95% percentile bootstrap interval of ``statistic(values, axis=...)``; NaN for under two values.

    The order of the values does not matter, and they may be infinite.
    """
    sample = np.sort(np.asarray(values, dtype=np.float64))
    if len(sample) < 2:
        return np.nan, np.nan
    random = np.random.default_rng(seed)
    batch = max(1, BATCH_VALUES // len(sample))
    estimates = [
        statistic(random.choice(sample, (min(batch, RESAMPLES - done), len(sample))), axis=1)
        for done in range(0, RESAMPLES, batch)
    ]
    # scipy.stats.bootstrap interpolates between estimates, which gives NaN beside an infinite one.
    low, high = np.quantile(np.concatenate(estimates), [0.025, 0.975], method="nearest")
    return float(low), float(high)
