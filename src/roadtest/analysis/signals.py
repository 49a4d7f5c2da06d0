"""Sums of the feedback signals that traces carry, and the metrics that they give."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from roadtest.analysis.counts import SCALE, scaled
from roadtest.analysis.estimates import wilson
from roadtest.analysis.results import UNKNOWN, Metric

STANDARD = {
    "resolved": "resolution_rate",
    "takeover": "takeover_rate",
    "corrected": "correction_rate",
    "undone": "undo_rate",
    "retried": "user_retry_rate",
    "thumbs_down": "thumbs_down_rate",
}
EVENTS = STANDARD.keys() - {"resolved"}
"""The standard signals that are sent when something happens, so that a trace without one did not have it."""
PREFIX = "signal."

_EVENT_METRICS = {STANDARD[name] for name in EVENTS}


@dataclass(slots=True)
class SignalSum:
    """The running sums of one signal. `total` is in units of 1/SCALE, and `squares` in the square of that."""

    n: int = 0
    total: int = 0
    squares: int = 0
    binary: bool = True
    always_true: bool = True

    @property
    def metric(self) -> Metric:
        if not self.n:
            return UNKNOWN
        mean = self.total / (self.n * SCALE)
        return Metric(mean, self.n, *wilson(mean, self.n)) if self.binary else Metric(mean, self.n)


Signals = dict[str, SignalSum]
"""By metric name."""


def add_signals(sums: Signals, signals: Mapping[str, Any]) -> None:
    """Adds a trace's signals to the sums. Only booleans and numbers count."""
    for name, value in signals.items():
        if not isinstance(value, int | float) or not abs(value) < 1e100:
            continue
        amount = scaled(bool(value) if name in STANDARD else value) or 0
        entry = sums.setdefault(STANDARD.get(name) or PREFIX + name, SignalSum())
        entry.n += 1
        entry.total += amount
        entry.squares += amount * amount
        entry.binary = entry.binary and amount in (0, SCALE)
        entry.always_true = entry.always_true and value is True


def merged(parts: Iterable[Signals]) -> Signals:
    sums: Signals = {}
    for part in parts:
        for name, each in part.items():
            entry = sums.setdefault(name, SignalSum())
            entry.n += each.n
            entry.total += each.total
            entry.squares += each.squares
            entry.binary = entry.binary and each.binary
            entry.always_true = entry.always_true and each.always_true
    return sums


def events_in(whole: Signals) -> frozenset[str]:
    """Names a run's event signals: the standard ones that it has, and the user's own that are only ever true."""
    return frozenset(
        name for name, each in whole.items() if name in _EVENT_METRICS or (name.startswith(PREFIX) and each.always_true)
    )


def over_all_traces(sums: Signals, events: Iterable[str], traces: int) -> Signals:
    """Returns the sums with each event counted over all the traces, also where none of them has it."""
    return sums | {name: replace(sums.get(name, SignalSum()), n=traces) for name in events if traces}
