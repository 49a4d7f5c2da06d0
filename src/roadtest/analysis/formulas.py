"""The formulas of the metrics. Each is a function from a slice to a value."""

import math
from collections.abc import Callable
from operator import attrgetter

from roadtest.analysis.counts import SCALE, Counts
from roadtest.analysis.estimates import SingleUnits, all_of, clustered
from roadtest.analysis.results import UNKNOWN, Metric
from roadtest.analysis.slices import Slice

Formula = Callable[[Slice], Metric]

PHRASING_REPEATS = 3


def rate(top: str, bottom: str | None = None, scale: int = 1) -> Formula:
    """A count divided by another, by default by its own `_n`, with a 95% interval over tasks."""
    pick = attrgetter(top, bottom or f"{top}_n")

    def formula(data: Slice) -> Metric:
        hits, n = pick(data.total)
        if not n:
            return UNKNOWN
        units = [(part / (whole * scale), whole) for part, whole in map(pick, data.tasks.values()) if whole]
        taskless_hits, taskless_n = pick(data.taskless)
        _, low, high = clustered(
            units, SingleUnits(taskless_hits / scale, taskless_n, pick(data.taskless_squares)[1]), n
        )
        return Metric(hits / (n * scale), n, low, high)

    return formula


def mean(name: str, scale: int = 1) -> Formula:
    def formula(data: Slice) -> Metric:
        n = getattr(data.total, f"{name}_n")
        return Metric(getattr(data.total, name) / (n * scale), n) if n else UNKNOWN

    return formula


def total(name: str, among: str) -> Formula:
    def formula(data: Slice) -> Metric:
        n = getattr(data.total, among)
        return Metric(getattr(data.total, name), n) if n else UNKNOWN

    return formula


def quantile(series: str, percent: int) -> Formula:
    return lambda data: Metric(*data.percentile(series, percent))


def per_success(name: str, scale: int = 1) -> Formula:
    """A total divided by the passed trials. Unknown if any trial did not report its part."""

    def formula(data: Slice) -> Metric:
        counts = data.total
        if not counts.passes or getattr(counts, f"{name}_n") < counts.active:
            return UNKNOWN
        return Metric(getattr(counts, name) / (counts.passes * scale), counts.passes)

    return formula


def signal(name: str) -> Formula:
    return lambda data: data.signals[name].metric if name in data.signals else UNKNOWN


def passes(k: int, *, every: bool, at_best: bool = False) -> Formula:
    """pass^k if `every` one of k trials must pass, and otherwise pass@k.

    A trial with a check that could not be evaluated counts as not passed, or as passed for the value `at_best`.
    """

    def hits_and_n(counts: Counts) -> tuple[int, int]:
        return counts.passes + counts.unevaluated * at_best, counts.scored + counts.unevaluated

    def chance(hits: int, n: int) -> float:
        return all_of(hits, n, k) if every else 1 - all_of(n - hits, n, k)

    def formula(data: Slice) -> Metric:
        tasks = {task: pair for task, counts in data.tasks.items() if (pair := hits_and_n(counts))[1]}
        taskless_hits, taskless_n = hits_and_n(data.taskless)
        if not data.total.scored or (taskless_n and k > 1) or any(n < k for _, n in tasks.values()):
            return UNKNOWN
        units = [(chance(*pair), data.weight(task)) for task, pair in tasks.items()]
        n = hits_and_n(data.total)[1]
        value, low, high = clustered(units, SingleUnits(taskless_hits, taskless_n, taskless_n), n)
        return Metric(value, n, low, high)

    return formula


def phrasing_gap(data: Slice) -> Metric:
    gaps = []
    for task in data.tasks:
        shares = [hits / n for hits, n in data.phrasings.get(task, {}).values() if n >= PHRASING_REPEATS]
        if len(shares) > 1:
            gaps.append(max(shares) - min(shares))
    return Metric(math.fsum(gaps) / len(gaps), len(gaps)) if gaps else UNKNOWN


def path_overhead(data: Slice) -> Metric:
    counts = data.total
    return Metric(counts.path_calls / counts.reference_calls, counts.path_trials) if counts.reference_calls else UNKNOWN


def rule_compliance(data: Slice) -> Metric:
    """The share of trials that kept every rule. Unknown if there were no rules."""
    return rate("compliant")(data) if data.total.ruled else UNKNOWN


def model_calls_per_success(data: Slice) -> Metric:
    return per_success("model_calls")(data) if data.total.model_calls else UNKNOWN


progress = rate("progress", scale=SCALE)
