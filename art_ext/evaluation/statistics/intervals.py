"""95% confidence intervals for shares and for statistics of a sample."""

from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

Z = NormalDist().inv_cdf(0.975)
FEWEST_FOR_A_MEAN = 10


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


def median_interval(values: ArrayLike) -> tuple[float, float]:
    """Two of the values, whose ranks enclose the median with at least 95% for any distribution; NaN for under six.

    >>> median_interval(range(1, 11))
    (2.0, 9.0)
    """
    sample = np.sort(np.asarray(values, dtype=np.float64))
    rank = int(stats.binom.ppf(0.025, len(sample), 0.5)) if len(sample) else 0
    if rank == 0 or np.isnan(sample[-1]):
        return np.nan, np.nan
    return float(sample[rank - 1]), float(sample[-rank])


def mean_interval(values: ArrayLike) -> tuple[float, float]:
    """Student's 95% interval, widened by Hall's (1992) correction for skew; NaN for under ten values."""
    sample = np.asarray(values, dtype=np.float64)
    if (count := len(sample)) < FEWEST_FOR_A_MEAN or not np.isfinite(sample).all():
        return np.nan, np.nan
    mean, deviation = sample.mean(), sample.std(ddof=1)
    ends = np.array([1, -1]) * stats.t.ppf(0.975, count - 1) / np.sqrt(count)
    if deviation > 1e-12 * abs(mean) and abs(skew := stats.skew(sample, bias=False)) > 1e-6:
        ends = np.append(ends, 3 / skew * (np.cbrt(1 + skew * (ends - skew / (6 * count))) - 1))
    return float(mean - deviation * ends.max()), float(mean - deviation * ends.min())
