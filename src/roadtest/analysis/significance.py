"""Tests of whether two sets of trials differ by more than chance."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Literal, NamedTuple

ALPHA = 0.05
"""The share of unchanged agents that a test may call different."""
BREAK_ALPHA = 0.01
"""The gate spends this much of `ALPHA` on confirmed breaks of single tasks."""
REGRESSION_ALPHA = ALPHA - BREAK_ALPHA
"""The rest goes to regressions of the whole suite and of its tags."""

_MAX_EXACT_VARIANCE = 50
"""Above this, which takes hundreds of trials that differ, the normal curve stands in for the exact distribution."""
_NEGLIGIBLE = 1e-18
_ROUNDING = 1 + 1e-9

Direction = Literal["worse", "better"]


class Stratum(NamedTuple):
    """One task's passes and scored trials in each of two runs."""

    baseline_passes: int
    baseline_n: int
    candidate_passes: int
    candidate_n: int

    @property
    def varies(self) -> bool:
        """Whether the task both passed and failed, in the two runs together. Only such tasks bear on a test."""
        passes = self.baseline_passes + self.candidate_passes
        return bool(self.baseline_n and self.candidate_n) and 0 < passes < self.baseline_n + self.candidate_n


class Tails(NamedTuple):
    """One-sided p-values for the candidate."""

    worse: float
    better: float


@dataclass(frozen=True, slots=True)
class NullDistribution:
    """How the candidate's total passes would vary if the two runs did not differ."""

    tails: Tails
    """The p-values of the total that was observed."""
    possible: dict[Direction, list[float]] | None = None
    """Every p-value that any total would give, in rising order. None if they are too many to matter."""

    def attainable(self, direction: Direction, level: float) -> float:
        """The real chance of a p-value at or below `level`. With few trials it is well below `level`."""
        if self.possible is None:
            return level
        possible = self.possible[direction]
        place = bisect_right(possible, level * _ROUNDING)
        return possible[place - 1] if place else 0.0


def null_distribution(strata: Sequence[Stratum]) -> NullDistribution:
    """The exact distribution of the candidate's total passes, given how many passes each task had in both runs.

    If the runs do not differ, each task's share of them is hypergeometric, and the total is their convolution.
    """
    observed = 0
    mean = variance = 0.0
    margins = []
    for old, old_n, new, new_n in sorted(each for each in strata if each.varies):
        passes, n = old + new, old_n + new_n
        margins.append((n, passes, new_n))
        observed += new
        mean += new_n * passes / n
        variance += old_n * new_n * passes * (n - passes) / (n * n * (n - 1))
    if variance > _MAX_EXACT_VARIANCE and len(margins) > 1:
        fall, deviation = mean - observed, math.sqrt(variance)
        return NullDistribution(Tails(normal_tail((fall - 0.5) / deviation), normal_tail((-fall - 0.5) / deviation)))
    start, chances = 0, [1.0]
    for margin in margins:
        offset, part = _hypergeometric(*margin)
        dropped, chances = _trimmed(_convolved(chances, part))
        start += offset + dropped
    place = observed - start
    worse, better = math.fsum(chances[: max(place + 1, 0)]), math.fsum(chances[max(place, 0) :])
    return NullDistribution(
        Tails(min(worse, 1.0), min(better, 1.0)),
        {"worse": list(accumulate(chances)), "better": list(accumulate(reversed(chances)))},
    )


def stratified_test(strata: Sequence[Stratum]) -> Tails:
    """The exact test of whether the candidate passes less or more often than the baseline, task by task."""
    return null_distribution(strata).tails


@lru_cache(maxsize=4096)
def fisher_p_value(stratum: Stratum) -> float:
    """The one-sided p-value that the candidate is worse at this one task."""
    return stratified_test([stratum]).worse


def discrete_holm(tests: Sequence[NullDistribution], direction: Direction) -> list[float]:
    """Holm's adjusted p-values, in the order given, counting for each test only the p-values that it can give.

    A tag with a few trials, or in which nothing varied, then takes little or nothing from the power of the others.
    """
    p_values = [getattr(test.tails, direction) for test in tests]
    order = sorted(range(len(tests)), key=p_values.__getitem__)
    adjusted = [1.0] * len(tests)
    highest = 0.0
    for rank, index in enumerate(order):
        p_value = p_values[index]
        others = math.fsum(tests[other].attainable(direction, p_value) for other in order[rank + 1 :])
        highest = adjusted[index] = min(max(highest, p_value + others), 1.0)
        if highest == 1:
            break
    return adjusted


def at_least(count: int, chances: Sequence[float]) -> float:
    """The chance that at least `count` of some independent events happen, given the chance of each."""
    exactly = [1.0] + [0.0] * (count - 1)
    for chance in filter(None, chances):
        exactly = [now * (1 - chance) + fewer * chance for now, fewer in zip(exactly, [0.0, *exactly], strict=False)]
    return 1 - math.fsum(exactly)


def normal_tail(z: float) -> float:
    """The chance that a standard normal value is above `z`."""
    return math.erfc(z / math.sqrt(2)) / 2


@lru_cache(maxsize=1024)
def _hypergeometric(n: int, hits: int, drawn: int) -> tuple[int, tuple[float, ...]]:
    """Returns a hypergeometric distribution as its first count and the chances from there, tails cut off."""
    rest = n - hits - drawn
    mode = (drawn + 1) * (hits + 1) // (n + 2)
    up, down = [1.0], [1.0]
    for k in range(mode, min(hits, drawn)):
        if up[-1] < _NEGLIGIBLE:
            break
        up.append(up[-1] * (hits - k) * (drawn - k) / ((k + 1) * (rest + k + 1)))
    for k in range(mode, max(0, -rest), -1):
        if down[-1] < _NEGLIGIBLE:
            break
        down.append(down[-1] * k * (rest + k) / ((hits - k + 1) * (drawn - k + 1)))
    weights = down[:0:-1] + up
    total = math.fsum(weights)
    return mode - len(down) + 1, tuple(weight / total for weight in weights)


def _convolved(left: list[float], right: Sequence[float]) -> list[float]:
    width = len(left)
    result = [0.0] * (width + len(right) - 1)
    for at, chance in enumerate(right):
        result[at : at + width] = [have + chance * each for have, each in zip(result[at:], left, strict=False)]
    return result


def _trimmed(chances: list[float]) -> tuple[int, list[float]]:
    first, last = 0, len(chances)
    while chances[first] < _NEGLIGIBLE:
        first += 1
    while chances[last - 1] < _NEGLIGIBLE:
        last -= 1
    return first, chances[first:last]


def significant(p_value: float, level: float = ALPHA) -> bool:
    """Whether a p-value is at or below a level. One that equals it, as 1/20 can, is not left to rounding."""
    return p_value <= level * _ROUNDING


def detectable_drop(strata: Sequence[Stratum], level: float) -> float | None:
    """The smallest fall from the baseline, spread evenly over its passes, that the test would find at `level`.

    None if not even a fall to nothing would be found. The candidate's passes are not used, only its trials.
    """
    expected = [each.baseline_passes / each.baseline_n * each.candidate_n for each in strata]
    total = math.fsum(expected)

    def found(kept: int) -> bool:
        cut, owed = [], 0.5
        for stratum, share in zip(strata, expected, strict=True):
            owed += share * kept / total
            passes = min(int(owed), stratum.candidate_n)
            owed -= passes
            cut.append(stratum._replace(candidate_passes=passes))
        return significant(stratified_test(cut).worse, level)

    if not total or not found(0):
        return None
    low, high = 0, math.ceil(total)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if found(middle) else (low, middle)
    return (total - low) / sum(each.candidate_n for each in strata)
