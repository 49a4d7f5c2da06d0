"""Slices of a run: its trials summed by task and grouped by tag, tier, turns, version or any metadata key."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from operator import add, mul

from msgspec.structs import astuple

from roadtest.analysis.counts import Counts
from roadtest.analysis.estimates import percentile
from roadtest.analysis.signals import Signals, add_signals, events_in, merged, over_all_traces
from roadtest.core.run import TaskInfo, Tier
from roadtest.core.trace import ModelStep, ToolStep, Trace, UserStep
from roadtest.core.trial import Trial
from roadtest.core.values import show

Row = tuple[int, ...]
Phrasings = dict[int, list[int]]
"""Passes and scored trials for each utterance."""

_NOTHING: Row = astuple(Counts())
_MAX_SECONDS = 1e30
"""Seconds beyond any real trial, and still within single precision."""
_PRECISE = ("latency", "context")
PERCENTILES = (50, 95, 99)


class _Series(dict[str, "array[float]"]):
    """Lists of measured values, by name. Per-tool latencies are kept in single precision to save memory."""

    def __missing__(self, name: str) -> "array[float]":
        values = self[name] = array("d" if name in _PRECISE else "f")
        return values


class TrialGroup:
    """The trials that share their tags, their tier and their place in each breakdown."""

    def __init__(self, tags: frozenset[str], tier: Tier, slice_names: tuple[str, ...]) -> None:
        self.tags, self.tier, self.slice_names = tags, tier, slice_names
        self.rows: dict[str | None, Row] = {}
        self.squares = _NOTHING
        """The squared counts of the trials with no task, which the intervals need."""
        self.series = _Series()
        self.signals: Signals = {}
        self.without_outcomes = self.without_args = 0
        """How many of the measured trials may have a call whose outcome, or whose arguments, were not captured."""
        self.has_recorded_success = False
        """Whether a log said of some trace that it succeeded or failed."""

    def add(self, task: str | None, counts: Counts) -> None:
        if task is None and not counts.ruled:  # a trace that was received with no suite has kept no rule
            counts.compliant = counts.compliant_n = 0
        row = astuple(counts)
        self.rows[task] = tuple(map(add, self.rows.get(task, _NOTHING), row))
        if task is None:
            self.squares = tuple(map(add, self.squares, map(mul, row, row)))

    def measure(self, trace: Trace, calls: list[ToolStep], models: list[ModelStep]) -> None:
        """Keeps a trial's signals, and the values that percentiles are computed from."""
        series = self.series
        unknown = not trace.calls_known
        self.without_outcomes += unknown or any(call.executed and call.succeeded is None for call in calls)
        self.without_args += unknown or any(call.args is None for call in calls)
        if trace.calls_known:
            series["steps"].append(len(calls))
        if trace.origin and trace.origin.success is not None:
            self.has_recorded_success = True
        if trace.signals:
            add_signals(self.signals, trace.signals)
        if uses := [
            step.input_tokens / step.context_window for step in models if step.input_tokens and step.context_window
        ]:
            series["context"].append(max(uses))
        if trace.seconds is not None and abs(trace.seconds) < _MAX_SECONDS:
            series["latency"].append(trace.seconds)
            if calls or models:
                self._split_latency(trace.seconds, calls, models)

    def _split_latency(self, seconds: float, calls: list[ToolStep], models: list[ModelStep]) -> None:
        series = self.series
        call_spans, model_spans = _spans(calls), _spans(models)
        if model_spans:
            series["latency.model"].append(_covered(model_spans))
        if call_spans:
            by_tool: dict[str, float] = {}
            for call, (start, end) in zip(calls, call_spans, strict=True):
                if call.error is None or call.error.code != "UNKNOWN_TOOL":
                    by_tool[call.tool] = by_tool.get(call.tool, 0.0) + end - start
            for tool, spent in by_tool.items():
                series["latency.tool." + tool].append(spent)
            series["latency.tools"].append(_covered(call_spans))
        if call_spans is not None and model_spans is not None:
            series["latency.rest"].append(max(seconds - _covered(call_spans + model_spans), 0.0))


def _spans(steps: list[ToolStep] | list[ModelStep]) -> list[tuple[float, float]] | None:
    """Returns the start and end of each step, or None if any step was not timed."""
    spans = []
    for step in steps:
        if step.start is None or step.end is None or not 0 <= step.end - step.start < _MAX_SECONDS:
            return None
        spans.append((step.start, step.end))
    return spans


def _covered(spans: list[tuple[float, float]]) -> float:
    """Returns the time during which at least one of the intervals was under way."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        if end > reached:
            total += end - (start if start > reached else reached)
            reached = end
    return total


def _summed(rows: list[Row]) -> Counts:
    return Counts(*(rows[0] if len(rows) == 1 else map(sum, zip(*rows, strict=True))))


@dataclass
class Slice:
    """A set of trial groups, such as a whole run or one tag, on which metrics are computed."""

    groups: list[TrialGroup]
    infos: Mapping[str, TaskInfo]
    phrasings: Mapping[str, Phrasings]
    whole: "Slice | None" = None
    """The slice that this one is a part of."""
    _percentiles: dict[str, tuple[int, dict[int, float]]] = field(default_factory=dict)

    @cached_property
    def tasks(self) -> dict[str, Counts]:
        rows: defaultdict[str, list[Row]] = defaultdict(list)
        for group in self.groups:
            for task, row in group.rows.items():
                if task is not None:
                    rows[task].append(row)
        return {task: _summed(rows[task]) for task in sorted(rows)}

    @cached_property
    def taskless(self) -> Counts:
        """The trials with no task."""
        return _summed([group.rows[None] for group in self.groups if None in group.rows])

    @cached_property
    def taskless_squares(self) -> Counts:
        return _summed([group.squares for group in self.groups])

    @cached_property
    def total(self) -> Counts:
        return _summed([row for group in self.groups for row in group.rows.values()])

    @property
    def could_only_fail(self) -> bool:
        """Whether these are traces with no task or outcome, of which only those that went wrong are scored."""
        total = self.total
        could_pass = self.tasks or total.passes or any(group.has_recorded_success for group in self.groups)
        return bool(total.ungraded) and not could_pass

    @cached_property
    def signals(self) -> Signals:
        return over_all_traces(merged(group.signals for group in self.groups), self._events, self.total.active)

    @cached_property
    def _events(self) -> frozenset[str]:
        return self.whole._events if self.whole else events_in(merged(group.signals for group in self.groups))

    @cached_property
    def series_names(self) -> set[str]:
        return {name for group in self.groups for name in group.series}

    def weight(self, task: str) -> float:
        return self.infos[task].weight if task in self.infos else 1.0

    def percentile(self, series: str, percent: int) -> tuple[float | None, int]:
        """Returns a percentile of a series, and how many values the series has."""
        if series not in self._percentiles:
            ordered = sorted(chain.from_iterable(group.series.get(series, ()) for group in self.groups))
            figures = 15 if series in _PRECISE else 7
            values = {each: float(f"{percentile(ordered, each / 100):.{figures}g}") for each in PERCENTILES if ordered}
            self._percentiles[series] = len(ordered), values
        n, values = self._percentiles[series]
        return values.get(percent), n

    def part(self, groups: list[TrialGroup]) -> "Slice":
        return Slice(groups, self.infos, self.phrasings, self)


NO_VALUE = "(none)"

_TURNS = ((1, "1"), (2, "2"), (3, "3"), (5, "4-5"), (10, "6-10"))
_CONTEXT = ((2_000, "0-2k"), (8_000, "2k-8k"), (32_000, "8k-32k"), (128_000, "32k-128k"))


def largest_prompt(models: Iterable[ModelStep]) -> int | None:
    return max((step.input_tokens for step in models if step.input_tokens is not None), default=None)


def slice_name(trial: Trial, key: str) -> str:
    """Returns the name of the trial's slice when a report is broken down by `key`.

    `metadata.turns` names a metadata key that a built-in key of the same name would hide.
    """
    trace = trial.trace
    if key == "turns":
        return _band(sum(type(step) is UserStep for step in trace.steps) or None, _TURNS, "11+")
    if key == "context":
        return _band(largest_prompt(step for step in trace.steps if type(step) is ModelStep), _CONTEXT, "128k+")
    if key == "version" and trace.origin and trace.origin.version:
        return trace.origin.version
    name = key.removeprefix("metadata.")
    value = trial.metadata.get(name, trace.origin.metadata.get(name) if trace.origin else None)
    if value is None:
        return NO_VALUE
    return value if isinstance(value, str) else show(value)


def _band(value: int | None, bands: tuple[tuple[int, str], ...], above: str) -> str:
    if value is None:
        return NO_VALUE
    return next((name for limit, name in bands if value <= limit), above)


def natural_order(place: str) -> tuple[bool, list[tuple[int, str]]]:
    """Sorts `2k-8k` before `128k+` and `v9` before `v10`."""
    parts = re.split(r"([0-9]+)", place)
    return place == NO_VALUE, [(len(part) if index % 2 else 0, part) for index, part in enumerate(parts)]
