"""Production traffic by version and time window, and a test between two versions for a canary or an A/B trial."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import Struct

from roadtest.analysis.canary import MARGIN, Limits, VersionTest, compare_versions
from roadtest.analysis.results import SCHEMA_VERSION, Metric, public
from roadtest.analysis.signals import Signals, add_signals, events_in
from roadtest.analysis.slices import natural_order, slice_name
from roadtest.analysis.traffic import ALL_TIME, CurrentRules, Period, TrafficSum, VersionData, rules_of, start_of
from roadtest.core.errors import InputError
from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.core.trial import Trial
from roadtest.suite.spec.suite import Gates

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class TrafficFilter:
    """What to look at."""

    window: timedelta | None = None
    period: Period = ALL_TIME
    versions: tuple[str, str] | None = None
    """The baseline and the candidate to test."""
    margin: float = MARGIN

    def __post_init__(self) -> None:
        if self.versions and self.versions[0] == self.versions[1]:
            raise InputError(
                Text(
                    f"name two different versions to compare, not {self.versions[0]!r} twice",
                    f"请选择两个不同的版本，而不是两次 {self.versions[0]!r}",
                )
            )
        if not 0 < self.margin < 1:
            raise InputError(
                Text(
                    f"a margin is a share between 0 and 1, not {self.margin:g}; write 5 points as 0.05",
                    f"容差应是 0 到 1 之间的比例，而不是 {self.margin:g}；5 个百分点写作 0.05",
                )
            )


class Traffic(Struct, frozen=True, kw_only=True):
    version: str
    start: str | None = None
    """When its window begins, in UTC; None for a version's total."""
    traces: int
    unchecked: int
    """Traces that have ended, in which some rule could not be checked."""
    pending: int
    """Traces that still wait for late spans."""
    metrics: dict[str, Metric]
    """Only those that are known."""


class OnlineReport(Struct, frozen=True, kw_only=True):
    versions: list[Traffic]
    windows: list[Traffic]
    """By time, then by version."""
    undated: int
    """Traces that have no time. They are in no window, and in no total either if a period was asked for."""
    has_suite: bool
    test: VersionTest | None

    @property
    def exit_code(self) -> int:
        """1 if the tested version is worse, 3 if there is too little evidence to tell, and otherwise 0."""
        return self.test.gate.exit_code if self.test else 0

    def to_dict(self) -> dict[str, Any]:
        return {"schema_version": SCHEMA_VERSION, **public(self)}


def online_report(run: Run, trials: Iterable[Trial], wanted: TrafficFilter) -> OnlineReport:
    totals = defaultdict[str, TrafficSum](TrafficSum)
    windows = defaultdict[tuple[datetime, str], TrafficSum](TrafficSum)
    all_signals: Signals = {}
    current, undated = CurrentRules(), 0
    for trial in trials:
        if trial.confirmation:
            continue
        moment, rules, version = start_of(trial), rules_of(trial), slice_name(trial, "version")
        undated += moment is None
        current.see(trial, rules)
        add_signals(all_signals, trial.trace.signals)
        if wanted.period.holds(moment):
            totals[version].add(trial, rules)
            if moment and wanted.window:
                windows[moment - (moment - _EPOCH) % wanted.window, version].add(trial, rules)
    events = events_in(all_signals)
    versions = {name: totals[name].result(name, current, events) for name in sorted(totals, key=natural_order)}
    test = None
    if wanted.versions:
        old, new = (versions.get(name) or TrafficSum().result(name, current, ()) for name in wanted.versions)
        test = compare_versions(old, new, Limits(wanted.margin, Gates.model_validate(run.gates), run.suite is not None))
    return OnlineReport(
        versions=[_traffic(each) for each in versions.values()],
        windows=[
            _traffic(windows[start, name].result(name, current, events), start.isoformat())
            for start, name in sorted(windows, key=lambda key: (key[0], natural_order(key[1])))
        ],
        undated=undated,
        has_suite=run.suite is not None,
        test=test,
    )


def _traffic(data: VersionData, start: str | None = None) -> Traffic:
    return Traffic(
        version=data.name,
        start=start,
        traces=data.traces,
        unchecked=data.rules.unchecked,
        pending=data.rules.pending,
        metrics=data.metrics,
    )
