"""Estimates and their 95% intervals."""

import math
from collections.abc import Sequence
from typing import NamedTuple

Z = 1.959963984540054

_PRIOR_TASKS = 4
"""How many imaginary tasks, each all passes or all failures, temper the spread that the real ones show."""


def wilson(share: float, n: float) -> tuple[float, float]:
    """Wilson's interval for a share of `n` independent observations."""
    if n <= 0:
        return 0.0, 1.0
    pull = Z * Z / n
    centre = (share + pull / 2) / (1 + pull)
    reach = Z * math.sqrt(max(share * (1 - share), 0) / n + pull / (4 * n)) / (1 + pull)
    return 0.0 if share <= 0 else max(centre - reach, 0.0), 1.0 if share >= 1 else min(centre + reach, 1.0)


class SingleUnits(NamedTuple):
    """Units that are kept only as sums, because there may be any number of them."""

    hits: float = 0
    weight: float = 0
    squared_weight: float = 0


def clustered(units: Sequence[tuple[float, float]], singles: SingleUnits, n: int) -> tuple[float, float, float]:
    """The weighted mean of `(share, weight)` units, which hold `n` observations in all, and its interval.

    It is Wilson's interval at an effective sample size. That is the number of units where each is all or nothing,
    and rises towards `n` as far as the units are seen to resemble each other.
    """
    weight = math.fsum(each for _, each in units) + singles.weight
    mean = min((math.fsum(share * each for share, each in units) + singles.hits) / weight, 1.0)
    squared = math.fsum(each * each for _, each in units)
    widest = mean * (1 - mean)
    if widest > 0 and len(units) > 1:
        spread = math.fsum((each * (share - mean)) ** 2 for share, each in units) / widest
        count = math.fsum(each for _, each in units) ** 2 / squared
        squared = min(squared, (spread * count + squared * _PRIOR_TASKS) / (count - 1 + _PRIOR_TASKS))
    return mean, *wilson(mean, min(weight * weight / (squared + singles.squared_weight), n))


def percentile(ordered: Sequence[float], share: float) -> float:
    """Interpolates linearly between the values, which must be sorted."""
    place = share * (len(ordered) - 1)
    below = int(place)
    above = min(below + 1, len(ordered) - 1)
    return ordered[below] + (ordered[above] - ordered[below]) * (place - below)


def all_of(hits: int, n: int, k: int) -> float:
    """C(hits, k) / C(n, k): the chance that `k` of `n`, drawn without replacement, are all hits."""
    if hits < k:
        return 0.0
    misses = n - hits
    if misses < k:  # the same product has a form with one factor for each miss
        hits, k = n - k, misses
    if k <= 200:
        return math.perm(hits, k) / math.perm(n, k)
    return math.exp(math.lgamma(hits + 1) - math.lgamma(hits - k + 1) - math.lgamma(n + 1) + math.lgamma(n - k + 1))
