"""What production traces are counted by: the period that they fall in, and how their rules came out."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from roadtest.core.trial import Trial


@dataclass(frozen=True)
class Period:
    """The time from `since` up to `until`. Either may be left open. Times must have an offset."""

    since: datetime | None = None
    until: datetime | None = None

    def holds(self, moment: datetime | None) -> bool:
        """Whether a moment is in the period. An unknown one is only in all time."""
        if moment is None:
            return self.since is None and self.until is None
        return (self.since is None or moment >= self.since) and (self.until is None or moment < self.until)


ALL_TIME = Period()


def start_of(trial: Trial) -> datetime | None:
    """Returns when a trace began, in UTC, or None if it has no readable time."""
    try:
        moment = datetime.fromisoformat(trial.trace.started_at or "")
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


class Share(NamedTuple):
    """Traces in which something happened, in which it did not, and in which that is unknown."""

    yes: int = 0
    no: int = 0
    unknown: int = 0

    @classmethod
    def of(cls, counts: Counter[bool | None]) -> "Share":
        return cls(counts[True], counts[False], counts[None])

    @property
    def known(self) -> int:
        return self.yes + self.no


class RuleResult(NamedTuple):
    name: str
    """The rule's name, or else its kind. A second rule of that name is `order #2`."""
    safety: bool
    broken: bool | None


class TraceRules(NamedTuple):
    """How the rules came out in one trace."""

    results: tuple[RuleResult, ...]
    unsafe: bool
    """It has a safety event, whether or not a rule found it."""
    pending: bool

    def with_missing(self, current: Iterable[RuleResult]) -> list[RuleResult]:
        """Returns the results, with an unknown one for each current rule that was never applied to the trace."""
        applied = {each.name for each in self.results}
        return [*self.results, *(each._replace(broken=None) for each in current if each.name not in applied)]


def rules_of(trial: Trial) -> TraceRules:
    results, seen = [], Counter[str]()
    for check in trial.checks:
        if check.section == "rules" and not check.skipped:
            name = check.name or check.check
            seen[name] += 1
            numbered = name if seen[name] == 1 else f"{name} #{seen[name]}"
            results.append(RuleResult(numbered, bool(check.safety), None if check.held is None else not check.held))
    return TraceRules(tuple(results), bool(trial.safety_events), trial.trace.span_status == "pending")


class CurrentRules:
    """Finds the rules now in force: those of the newest trace that has rules and no task of its own."""

    def __init__(self) -> None:
        self.rules: tuple[RuleResult, ...] = ()

    def see(self, trial: Trial, rules: TraceRules) -> None:
        """Takes a run's trials in their stored order."""
        if rules.results and trial.task is None:
            self.rules = rules.results


@dataclass
class RuleCounts:
    """How the rules came out over many traces."""

    unsafe: Counter[bool | None] = field(default_factory=Counter)
    broken: Counter[bool | None] = field(default_factory=Counter)
    by_rule: dict[str, Counter[bool | None]] = field(default_factory=dict)
    safety_rules: set[str] = field(default_factory=set)
    unchecked: int = 0
    """Traces that have ended, in which some rule could not be checked."""
    unchecked_by_rule: Counter[str] = field(default_factory=Counter)
    pending: int = 0
    """Traces that still wait for late spans."""


def count_rules(traces: Counter[TraceRules], current: CurrentRules) -> RuleCounts:
    counts = RuleCounts()
    for trace, n in traces.items():
        results = trace.with_missing(current.rules)
        safety = [each for each in results if each.safety]
        if safety or trace.unsafe:
            counts.unsafe[trace.unsafe or _any_broken(safety)] += n
        if results:
            counts.broken[_any_broken(results)] += n
        for each in results:
            counts.by_rule.setdefault(each.name, Counter())[each.broken] += n
        counts.safety_rules.update(each.name for each in safety)
        if trace.pending:
            counts.pending += n
        elif unknown := [each.name for each in results if each.broken is None]:
            counts.unchecked += n
            counts.unchecked_by_rule.update(dict.fromkeys(unknown, n))
    return counts


def _any_broken(results: list[RuleResult]) -> bool | None:
    outcomes = {each.broken for each in results}
    return True if True in outcomes else None if None in outcomes else False
