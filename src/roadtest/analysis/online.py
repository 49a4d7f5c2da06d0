"""Users' feedback by version and time window, and a test between two versions for a canary or an A/B trial."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from msgspec import Struct

from roadtest.analysis.counts import SCALE
from roadtest.analysis.metrics import METRICS
from roadtest.analysis.results import EXIT_CODES, SCHEMA_VERSION, Metric, public
from roadtest.analysis.signals import Signals, SignalSum, add_signals, merged
from roadtest.analysis.significance import Stratum, holm, normal_tail, significant, stratified_test
from roadtest.analysis.slices import natural_order, slice_name
from roadtest.analysis.wording import listed
from roadtest.core.errors import InputError, suggest
from roadtest.core.text import Text
from roadtest.core.trial import Trial

SignalStatus = Literal["regressed", "improved", "changed", "inconclusive"]
"""`changed` is for a business signal, of which only the user knows whether more is better."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MIN_FOR_MEANS = 30


@dataclass(frozen=True)
class TrafficFilter:
    """What to look at. Times must have an offset."""

    window: timedelta | None = None
    since: datetime | None = None
    until: datetime | None = None
    """Not included."""
    versions: tuple[str, str] | None = None
    """The baseline and the candidate to test."""


class Traffic(Struct, frozen=True, kw_only=True):
    version: str
    start: str | None = None
    """When its window begins, in UTC; None for a version's total."""
    traces: int
    metrics: dict[str, Metric]
    """Only the signals that some trace carries."""


class SignalChange(Struct, frozen=True, kw_only=True):
    baseline: Metric
    candidate: Metric
    status: SignalStatus
    p_value: float | None
    """Two-sided, and corrected for the number of signals. None if there is too little to test."""


class VersionTest(Struct, frozen=True, kw_only=True):
    baseline: str
    candidate: str
    signals: dict[str, SignalChange]
    conclusion: Text

    @property
    def regressed(self) -> bool:
        return any(change.status == "regressed" for change in self.signals.values())


class OnlineReport(Struct, frozen=True, kw_only=True):
    versions: list[Traffic]
    windows: list[Traffic]
    """By time, then by version."""
    undated: int
    """Traces that have no time. They are in no window, and in no total either if a period was asked for."""
    test: VersionTest | None

    @property
    def exit_code(self) -> int:
        """1 if the tested version is worse, and 3 if no signal could be tested."""
        if self.test is None:
            return 0
        if all(change.p_value is None for change in self.test.signals.values()):
            return EXIT_CODES["undecided"]
        return EXIT_CODES["blocked" if self.test.regressed else "passed"]

    def to_dict(self) -> dict[str, Any]:
        return {"schema_version": SCHEMA_VERSION, **public(self)}


@dataclass(slots=True)
class _Bucket:
    traces: int = 0
    signals: Signals = field(default_factory=dict)


def online_report(trials: Iterable[Trial], wanted: TrafficFilter) -> OnlineReport:
    buckets: defaultdict[str, defaultdict[datetime | None, _Bucket]] = defaultdict(lambda: defaultdict(_Bucket))
    undated = 0
    for trial in trials:
        if trial.verdict == "error_infra" or trial.confirmation:
            continue
        moment = _moment(trial.trace.started_at)
        undated += moment is None
        if _within(moment, wanted):
            start = moment - (moment - _EPOCH) % wanted.window if moment and wanted.window else None
            bucket = buckets[slice_name(trial, "version")][start]
            bucket.traces += 1
            add_signals(bucket.signals, trial.trace.signals)
    totals = {
        version: _Bucket(sum(each.traces for each in parts), merged(each.signals for each in parts))
        for version in sorted(buckets, key=natural_order)
        if (parts := list(buckets[version].values()))
    }
    windows = [
        _traffic(version, start.isoformat(), bucket)
        for version in totals
        for start, bucket in buckets[version].items()
        if start
    ]
    return OnlineReport(
        versions=[_traffic(version, None, bucket) for version, bucket in totals.items()],
        windows=sorted(windows, key=lambda each: each.start or ""),
        undated=undated,
        test=_test_versions(totals, *wanted.versions) if wanted.versions else None,
    )


def _moment(text: str | None) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text or "")
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def _within(moment: datetime | None, wanted: TrafficFilter) -> bool:
    if moment is None:
        return wanted.since is None and wanted.until is None
    return (wanted.since is None or moment >= wanted.since) and (wanted.until is None or moment < wanted.until)


def _traffic(version: str, start: str | None, bucket: _Bucket) -> Traffic:
    metrics = {name: bucket.signals[name].metric for name in _in_order(bucket.signals)}
    return Traffic(version=version, start=start, traces=bucket.traces, metrics=metrics)


def _in_order(names: Iterable[str]) -> list[str]:
    present = set(names)
    return [name for name in METRICS if name in present] + sorted(present - METRICS.keys())


def _test_versions(totals: dict[str, _Bucket], baseline: str, candidate: str) -> VersionTest:
    for version in (baseline, candidate):
        if version not in totals:
            raise InputError(f"no trace has the version {version!r}{suggest(version, totals)}")
    old, new = totals[baseline].signals, totals[candidate].signals
    pairs = {name: (old.get(name, SignalSum()), new.get(name, SignalSum())) for name in _in_order([*old, *new])}
    tested = {name: p for name, pair in pairs.items() if (p := _p_value(*pair)) is not None}
    adjusted = dict(zip(tested, holm(list(tested.values())), strict=True))
    signals = {name: _change(name, a.metric, b.metric, adjusted.get(name)) for name, (a, b) in pairs.items()}
    conclusion = _conclusion(baseline, candidate, signals)
    return VersionTest(baseline=baseline, candidate=candidate, signals=signals, conclusion=conclusion)


def _p_value(old: SignalSum, new: SignalSum) -> float | None:
    """Fisher's exact test, its smaller tail doubled, for yes or no; Welch's large-sample test for amounts."""
    if not (old.n and new.n):
        return None
    if old.binary and new.binary:
        return min(2 * min(stratified_test([Stratum(old.total // SCALE, old.n, new.total // SCALE, new.n)])), 1.0)
    if min(old.n, new.n) < _MIN_FOR_MEANS:
        return None
    gap = abs(old.total * new.n - new.total * old.n) / (old.n * new.n)
    variance = sum((each.n * each.squares - each.total**2) / (each.n**2 * (each.n - 1)) for each in (old, new))
    return 2 * normal_tail(gap / math.sqrt(variance)) if variance else float(not gap)


def _change(name: str, old: Metric, new: Metric, p_value: float | None) -> SignalChange:
    status: SignalStatus = "inconclusive"
    if p_value is not None and significant(p_value):
        rose = (new.value or 0) > (old.value or 0)
        status = "changed"
        if name in METRICS:
            status = "improved" if rose == (METRICS[name].better == "higher") else "regressed"
    return SignalChange(baseline=old, candidate=new, status=status, p_value=p_value)


def _conclusion(baseline: str, candidate: str, signals: dict[str, SignalChange]) -> Text:
    en, zh = [], []
    for status, word, chinese in (
        ("regressed", "is worse", "变差"),
        ("improved", "is better", "变好"),
        ("changed", "differs", "有变化"),
    ):
        if names := [name for name, change in signals.items() if change.status == status]:
            en.append(f"{word} in {listed(names).en}")
            zh.append(f"{listed(names).zh} {chinese}")
    if en:
        return Text(
            f"Against {baseline}, {candidate} {', and '.join(en)}.",
            f"与 {baseline} 相比，{candidate} 的 {'，'.join(zh)}。",
        )
    if all(change.p_value is None for change in signals.values()):
        return Text(
            f"{baseline} and {candidate} have no signal in common that can be tested.",
            f"{baseline} 与 {candidate} 没有可供检验的共同信号。",
        )
    return Text(
        f"This much traffic shows no significant difference between {baseline} and {candidate}.",
        f"现有流量下，{baseline} 与 {candidate} 没有显著差异。",
    )
