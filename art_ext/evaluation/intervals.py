"""95% confidence intervals for shares and for statistics of a sample."""

import functools
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

Z = NormalDist().inv_cdf(0.975)
RESAMPLES = 2000
MOST_RESAMPLED = 500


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


def paired_shares_interval(only_first: int, only_second: int, count: int) -> tuple[float, float]:
    """Bonett and Price's 95% interval for the difference of two shares of the same ``count`` trials.

    >>> np.round(paired_shares_interval(1, 7, 21), 3)
    array([-0.508, -0.013])
    """
    first, second = (only_first + 1) / (count + 2), (only_second + 1) / (count + 2)
    half = Z * np.sqrt((first + second - (first - second) ** 2) / (count + 2))
    return max(-1.0, first - second - half), min(1.0, first - second + half)


def bootstrap_interval(values: ArrayLike, statistic: Callable[..., Any] = np.median) -> tuple[float, float]:
    """The 95% percentile bootstrap interval of ``np.median`` or ``np.mean``; NaN for under two values.

    The order of the values does not matter, and they may be infinite. Above 500 values it is the limit
    that resampling tends to: binomial ranks for the median, and the normal interval for the mean.
    """
    sample = np.sort(np.asarray(values, dtype=np.float64))
    count = len(sample)
    if count < 2 or np.isnan(sample[-1]):
        return np.nan, np.nan
    if count <= MOST_RESAMPLED:
        drawn, middles = _resamples(count)
        estimates = sample[{np.median: middles, np.mean: drawn}[statistic]].mean(1)
        # scipy.stats.bootstrap interpolates between estimates, which gives NaN beside an infinite one.
        low, high = np.quantile(estimates, [0.025, 0.975], method="nearest")
    elif statistic is np.median:
        rank = int(stats.binom.ppf(0.025, count, 0.5))
        low, high = sample[rank - 1], sample[-rank]
    else:
        half = Z * stats.sem(sample) if np.isfinite(sample).all() else np.nan
        low, high = sample.mean() - half, sample.mean() + half
    return float(low), float(high)


@functools.lru_cache(1)
def _resamples(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The ranks drawn in each resample, and its middle two. Every metric of a table's row shares them."""
    drawn = np.random.default_rng(0).integers(0, count, (RESAMPLES, count))
    return drawn, np.sort(drawn.astype(np.int16))[:, [(count - 1) // 2, count // 2]]
