"""How far automatic verdicts agree with people's, with 95% intervals."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Final

from roadtest.analysis.estimates import SingleUnits, Z, clustered, percentile, wilson
from roadtest.analysis.results import UNKNOWN, Metric

_DRAWS: Final = 4000
_CELLS: Final = ((True, True), (True, False), (False, True), (False, False))
_FEWEST_FOR_BIAS: Final = 5


@dataclass(frozen=True, slots=True)
class Item:
    """One thing that both a person and a grader may have judged. True is a pass, and None is no answer."""

    id: str
    human: bool | None
    automatic: bool | None
    swapped: bool | None = None
    """The automatic verdict in the other order, mapped back."""
    earlier: bool | None = None
    """The automatic verdict before the judge was run again."""
    counts: bool = True
    """False if it was not drawn at random."""
    task: str | None = None
    length: float | None = None
    reason: str = ""
    note: str = ""


def rate(cases: Iterable[tuple[str | None, bool]]) -> Metric:
    """The share of hits among `(task, hit)` pairs. The cases of one task do not count as independent."""
    tasks: defaultdict[str | None, list[bool]] = defaultdict(list)
    for task, hit in cases:
        tasks[task].append(hit)
    n, hits = sum(map(len, tasks.values())), sum(map(sum, tasks.values()))
    if not n:
        return UNKNOWN
    alone = tasks.pop(None, [])
    units = [(sum(each) / len(each), float(len(each))) for each in tasks.values()]
    _, low, high = clustered(units, SingleUnits(sum(alone), len(alone), len(alone)), n)
    return Metric(hits / n, n, low, high)


def agreement(items: Sequence[Item]) -> Metric:
    return rate((item.task, item.human == item.automatic) for item in items)


def kappa(items: Sequence[Item]) -> Metric:
    """Cohen's. The interval comes from seeded draws of the table's shares, so it never has zero width."""
    table = Counter((item.human, item.automatic) for item in items)
    counts = [table[cell] for cell in _CELLS]
    if (value := _kappa(counts)) is None:
        return Metric(None, len(items))
    worth, draw = _independence(agreement(items)), random.Random(0).gammavariate
    draws = sorted(_kappa([draw(count * worth + 0.5, 1) for count in counts]) or 0 for _ in range(_DRAWS))
    return Metric(value, len(items), min(percentile(draws, 0.025), value), max(percentile(draws, 0.975), value))


def _kappa(table: Sequence[float]) -> float | None:
    both, only_human, only_automatic, neither = table
    room = (both + only_human) * (only_human + neither) + (both + only_automatic) * (only_automatic + neither)
    return 2 * (both * neither - only_human * only_automatic) / room if room else None


def _independence(agreed: Metric) -> float:
    """What one label is worth, going by how much its task's other labels widened the interval of agreement."""
    low, high = wilson(agreed.value or 0, agreed.n)
    return min(((high - low) / ((agreed.high or 0) - (agreed.low or 0))) ** 2, 1)


def length_bias(items: Sequence[Item]) -> Metric:
    """How much more often the longer half passes than the shorter half, among answers that people rated alike."""
    gap = centre = variance = weights = 0.0
    n = 0
    for label in (True, False):
        short, long = _halves([item for item in items if item.human is label])
        if min(len(short), len(long)) < _FEWEST_FOR_BIAS:
            continue
        weight = len(short) * len(long) / (len(short) + len(long))
        weights, n = weights + weight, n + len(short) + len(long)
        for sign, half in ((1, long), (-1, short)):
            tempered = (sum(half) + 1) / (len(half) + 2)  # as Agresti and Caffo do
            gap += sign * weight * sum(half) / len(half)
            centre += sign * weight * tempered
            variance += weight**2 * tempered * (1 - tempered) / (len(half) + 2)
    if not n:
        return UNKNOWN
    gap, centre, reach = gap / weights, centre / weights, Z * math.sqrt(variance) / weights
    return Metric(gap, n, max(min(centre - reach, gap), -1), min(max(centre + reach, gap), 1))


def _halves(items: Sequence[Item]) -> tuple[list[bool], list[bool]]:
    """The automatic verdicts on either side of the median length. Ties go wherever they leave the halves more even."""
    sized = [(item.length, bool(item.automatic)) for item in items if item.length is not None]
    middle = median(length for length, _ in sized) if sized else 0
    short = [passed for length, passed in sized if length < middle]
    long = [passed for length, passed in sized if length > middle]
    min(short, long, key=len).extend(passed for length, passed in sized if length == middle)
    return short, long
