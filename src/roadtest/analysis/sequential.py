"""Tests of two samples that stay valid however often one looks at the growing data.

Each function returns the logarithm of an e-value. If the claim is false, the chance that the e-value ever reaches
1/alpha is at most alpha (Ville's inequality), whatever the sizes of the samples and the order in which they grow.
The e-value is the product of one beta-binomial mixture martingale for each sample, at the parameters that fit best
among those for which the claim is false. See Howard and Ramdas, "Sequential estimation of quantiles with applications
to A/B testing and best-arm identification" (2022).
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

_NEVER = 1 / 3
"""The prior weight of a rate of exactly zero, which is common for breaches and crashes."""
_QUANTILE_PRIOR = 20
"""The prior's weight in observations. Any value is valid; this one suits hundreds or thousands of traces."""
_MEAN_PRIOR = 50
_SEARCH_STEPS = 50


class Rate(NamedTuple):
    hits: float
    n: float


class Moments(NamedTuple):
    mean: float
    variance: float
    n: int


def rate_evidence(low: Rate, high: Rate, gap: float = 0.0) -> float:
    """Evidence that the rate of `high` exceeds that of `low` by more than `gap`, which may be negative."""
    if not (low.n and high.n) or high.hits / high.n - low.hits / low.n <= gap:
        return -math.inf

    def fit(rate: float) -> float:
        return _log_likelihood(low, rate) + _log_likelihood(high, rate + gap)

    left, right = max(0.0, -gap), min(1.0, 1.0 - gap)
    if not gap:
        left = right = (low.hits + high.hits) / (low.n + high.n)
    for _ in range(_SEARCH_STEPS if gap else 0):  # a ternary search, since `fit` is concave
        third = (right - left) / 3
        left, right = (left + third, right) if fit(left + third) < fit(right - third) else (left, right - third)
    return _log_marginal(low) + _log_marginal(high) - fit((left + right) / 2)


def _log_likelihood(sample: Rate, rate: float) -> float:
    parts = ((sample.hits, rate), (sample.n - sample.hits, 1 - rate))
    return sum(count * math.log(max(chance, 1e-300)) for count, chance in parts)


def _log_marginal(sample: Rate) -> float:
    """The likelihood averaged over a prior that mixes Jeffreys' with a point at zero."""
    spread = math.log(1 - _NEVER) + _log_beta(sample.hits + 0.5, sample.n - sample.hits + 0.5) - math.log(math.pi)
    return spread if sample.hits else math.log(_NEVER + math.exp(spread))


def quantile_evidence(low: Sequence[float], high: Sequence[float], share: float, copies: float = 1) -> float:
    """Evidence that the quantile of `high` at this share is above that of `low`. Both must be sorted.

    It assumes nothing about the distributions. `copies` counts each value that many times, for planning.
    """
    if not (low and high):
        return -math.inf

    def against(below: float, n: int) -> float:
        """Evidence against a value being the quantile, given how many of the `n` lie below it."""
        hits, misses = below * copies, (n - below) * copies
        a, b = share * _QUANTILE_PRIOR, (1 - share) * _QUANTILE_PRIOR
        return _log_beta(a + hits, b + misses) - _log_beta(a, b) - _log_likelihood(Rate(hits, hits + misses), share)

    # The counts at which `against` is least. Evidence counts only on one side of them, and ties count against it.
    low_middle, high_middle = (math.ceil(share * (len(each) * copies - 1)) / copies for each in (low, high))
    least = against(len(low), len(low)) + against(high_middle, len(high))
    for at in range(min(int(low_middle), len(low) - 1), len(low)):
        low_below, high_below = max(bisect_left(low, low[at]), low_middle), bisect_right(high, low[at])
        least = min(least, against(low_below, len(low)) + against(min(high_below, high_middle), len(high)))
        if high_below >= high_middle:
            break
    return least


def mean_evidence(one: Moments, other: Moments) -> float:
    """Evidence that two means differ, by a normal mixture. Unlike the tests above, it holds only for large samples."""
    gap, variance = one.mean - other.mean, one.variance / one.n + other.variance / other.n
    if not variance:
        return math.inf if gap else -math.inf
    weight = min(one.n, other.n) / _MEAN_PRIOR
    return (gap * gap / variance * weight / (1 + weight) - math.log1p(weight)) / 2


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
