"""Counts production traces: how their rules came out, what went wrong in them, and what they took and cost."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from roadtest.analysis.estimates import percentile, wilson
from roadtest.analysis.metrics import METRICS, describe
from roadtest.analysis.results import UNKNOWN, Metric
from roadtest.analysis.signals import Signals, add_signals, over_all_traces
from roadtest.core.text import Text, verbatim
from roadtest.core.trial import Trial

RATES = ("safety_event_rate", "rule_breach_rate", "crash_rate", "completion_rate", "failure_rate", "tool_error_rate")
"""Each is a share of traces."""
AMOUNTS = ("latency", "tokens", "cost")
PERCENTS = (50, 95)
RULE_PREFIX = "rule."

_TITLES = {
    "safety_event_rate": Text("Safety events", "安全事件"),
    "rule_breach_rate": Text("Rule broken", "违反规则"),
    "failure_rate": Text("Outcome failed", "结果失败"),
    "tool_error_rate": Text("Tool errors", "工具报错"),
    **{f"tokens_p{each}": Text(f"Tokens P{each}", f"token 用量 P{each}") for each in PERCENTS},
    **{f"cost_p{each}": Text(f"Cost P{each}", f"费用 P{each}") for each in PERCENTS},
}


def title_of(measure: str) -> Text:
    if measure.startswith(RULE_PREFIX):
        rule = measure.removeprefix(RULE_PREFIX)
        return Text(f"Rule {rule}", f"规则 {rule}")
    return _TITLES.get(measure) or (info.title if (info := describe(measure)) else verbatim(measure))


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
        if results or trace.unsafe:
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


def problems_of(trial: Trial) -> dict[str, bool | None]:
    """Says whether a trace counts against each rate that applies to it and needs no rule. None is unknown."""
    trace, origin = trial.trace, trial.trace.origin
    crashed, whole = trace.ending == "crashed", trace.span_status is None
    problems: dict[str, bool | None] = {"crash_rate": crashed or (None if trace.root_missing and not whole else False)}
    problems["completion_rate"] = not trial.facts.completed if whole or crashed else None
    if any(check.section != "rules" for check in trial.checks):  # it was graded by a task
        problems["failure_rate"] = trial.failed if trial.scored else None
    elif origin and origin.success is not None:
        problems["failure_rate"] = not origin.success
    outcomes = {call.succeeded for call in trace.calls if call.executed and not call.injected}
    problems["tool_error_rate"] = False in outcomes or (False if trace.calls_known and None not in outcomes else None)
    return problems


def rate_of(name: str, unwanted: Share) -> Metric:
    """Returns a rate over the traces in which it is known, from the count of its unwanted outcome."""
    if not unwanted.known:
        return UNKNOWN
    hits = unwanted.no if name in METRICS and METRICS[name].better == "higher" else unwanted.yes
    return Metric(hits / unwanted.known, unwanted.known, *wilson(hits / unwanted.known, unwanted.known))


@dataclass(frozen=True)
class VersionData:
    """The figures of one version's traces."""

    name: str
    traces: int
    rules: RuleCounts
    rates: dict[str, Share]
    amounts: dict[str, Sequence[float]]
    """The values of each amount, sorted."""
    signals: Signals

    def rule(self, name: str) -> Share:
        return Share.of(self.rules.by_rule.get(name, Counter()))

    @property
    def metrics(self) -> dict[str, Metric]:
        """The metrics that are known, safety first and signals last."""
        found = {name: rate_of(name, share) for name, share in self.rates.items() if share.known}
        for amount, values in self.amounts.items():
            for each in PERCENTS if values else ():
                found[f"{amount}_p{each}"] = Metric(percentile(values, each / 100), len(values))
        names = [name for name in METRICS if name in self.signals] + sorted(self.signals.keys() - METRICS.keys())
        return found | {name: self.signals[name].metric for name in names}


class TrafficSum:
    """Adds up the traces of one version, one at a time."""

    def __init__(self) -> None:
        self.signals: Signals = {}
        self._rules = Counter[TraceRules]()
        self._problems = defaultdict[str, Counter[bool | None]](Counter)
        self._amounts = {name: array("d") for name in AMOUNTS}

    def add(self, trial: Trial, rules: TraceRules) -> None:
        trace = trial.trace
        self._rules[rules] += 1
        for name, happened in problems_of(trial).items():
            self._problems[name][happened] += 1
        add_signals(self.signals, trace.signals)
        if trace.root_missing and trace.span_status:
            return  # its time and spending so far are only a part
        for name, value in zip(AMOUNTS, (trace.seconds, trace.usage.total_tokens, trace.usage.cost_usd), strict=True):
            if value is not None and 0 <= value < 1e100:
                self._amounts[name].append(value)

    def result(self, name: str, current: CurrentRules, events: Iterable[str]) -> VersionData:
        rules, traces = count_rules(self._rules, current), self._rules.total()
        counts = {**self._problems, "safety_event_rate": rules.unsafe, "rule_breach_rate": rules.broken}
        return VersionData(
            name=name,
            traces=traces,
            rules=rules,
            rates={rate: Share.of(counts.get(rate, Counter())) for rate in RATES},
            amounts={amount: array("d", sorted(values)) for amount, values in self._amounts.items()},
            signals=over_all_traces(self.signals, events, traces),
        )
