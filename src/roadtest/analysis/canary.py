"""Compares two versions in production, measure by measure, and decides whether the candidate may roll out."""

import math
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from msgspec import Struct

from roadtest.analysis.counts import SCALE
from roadtest.analysis.estimates import percentile
from roadtest.analysis.metrics import METRICS
from roadtest.analysis.obligations import broken, decide, met, still_open
from roadtest.analysis.results import UNKNOWN, Gate, Metric, Obligation
from roadtest.analysis.sequential import Moments, Rate, mean_evidence, quantile_evidence, rate_evidence
from roadtest.analysis.signals import STANDARD, SignalSum
from roadtest.analysis.traffic import AMOUNTS, PERCENTS, RATES, RULE_PREFIX, Share, VersionData, rate_of, title_of
from roadtest.analysis.wording import listed, percent
from roadtest.core.text import Text
from roadtest.suite.spec.suite import Gates

Status = Literal["regressed", "improved", "not_worse", "changed", "inconclusive"]
"""`changed` is for a business signal, of which only the user knows whether more is better."""

ALPHA = 0.05
MARGIN = 0.05
"""By default, a rate is not worse once it is shown to have risen by less than this."""
GROWTH = 0.2
"""The same for latency, tokens and cost, as a share of the baseline's, unless `gates.max_growth` sets one."""

_SHARES = len(RATES) + len(AMOUNTS) * len(PERCENTS) + len(STANDARD) + 1
"""ALPHA is split into this many equal shares: one for each measure, and one for the single rules together."""
_NOISE = {"latency": 0.05, "tokens": 1.0, "cost": 1e-6}
"""Growth that never matters, in seconds, tokens and dollars."""
_CLEAR = math.log(1 / ALPHA)
"""Passing needs every measure to be cleared, so each may be tested at the whole of ALPHA."""
_MIN_FOR_MEANS = 30
_MAX_GROWTH_OF_TRAFFIC = 10_000


class Change(Struct, frozen=True, kw_only=True):
    baseline: Metric
    candidate: Metric
    status: Status
    p_value: float | None
    """That the candidate is worse, corrected for all measures and all looks. None if a version lacks the measure."""


class VersionTest(Struct, frozen=True, kw_only=True):
    baseline: str
    candidate: str
    measures: dict[str, Change]
    """Safety first, then rules, crashes, tool errors, latency and spending."""
    signals: dict[str, Change]
    gate: Gate
    conclusion: Text

    @property
    def regressed(self) -> bool:
        return self.gate.status == "blocked"


@dataclass(frozen=True)
class Limits:
    """What the candidate is held to."""

    margin: float = MARGIN
    gates: Gates = field(default_factory=Gates)
    has_suite: bool = True

    @property
    def max_unchecked(self) -> float:
        """The share of traces whose rules may go unchecked: none, unless the suite says so itself."""
        return self.gates.max_unchecked if "max_unchecked" in self.gates.model_fields_set else 0.0


@dataclass(frozen=True)
class _RateTest:
    """Compares the share of traces in which something bad happened. An unknown trace never helps either claim."""

    name: str
    old: Share
    new: Share
    margin: float
    safety: bool = False
    shares: int = _SHARES

    @property
    def metrics(self) -> tuple[Metric, Metric]:
        return rate_of(self.name, self.old), rate_of(self.name, self.new)

    @property
    def allowance(self) -> Text:
        points = f"{self.margin * 100:g}"
        return Text(f"{points} points", f"{points} 个百分点")

    @property
    def more_unsafe(self) -> bool:
        """Whether the candidate has shown a larger share of safety events, for which there is no margin."""
        return self.safety and self.new.yes * sum(self.old) > self.old.yes * sum(self.new)

    def worse(self, copies: float = 1) -> float:
        old, new = self.old, self.new
        return rate_evidence(Rate(old.yes * copies, old.known * copies), Rate(new.yes * copies, sum(new) * copies))

    def is_worse(self, copies: float = 1) -> bool:
        return self.worse(copies) >= math.log(self.shares / ALPHA)

    def is_clear(self, copies: float = 1) -> bool:
        return not self.more_unsafe and self._below(self.margin, copies) >= _CLEAR

    def is_better(self) -> bool:
        return self._below(0, 1) >= math.log(self.shares / ALPHA)

    def _below(self, margin: float, copies: float) -> float:
        old, new = self.old, self.new
        at_worst = Rate((new.yes + new.unknown) * copies, sum(new) * copies)
        return rate_evidence(at_worst, Rate(old.yes * copies, sum(old) * copies), -margin)


@dataclass(frozen=True)
class _AmountTest:
    """Compares a percentile of latency, tokens or cost. It is worse only if it also grew by more than is allowed."""

    name: str
    old: Sequence[float]
    new: Sequence[float]
    share: float
    growth: float
    noise: float
    safety: bool = False
    shares: int = _SHARES

    @property
    def metrics(self) -> tuple[Metric, Metric]:
        old, new = (
            Metric(percentile(each, self.share), len(each)) if each else UNKNOWN for each in (self.old, self.new)
        )
        return old, new

    @property
    def allowance(self) -> Text:
        return Text(percent(self.growth), percent(self.growth))

    @cached_property
    def _allowed(self) -> Sequence[float]:
        return array("d", (each * (1 + self.growth) + self.noise for each in self.old))

    def worse(self, copies: float = 1) -> float:
        return quantile_evidence(self.old, self.new, self.share, copies)

    def is_worse(self, copies: float = 1) -> bool:
        over = percentile(self.new, self.share) > percentile(self._allowed, self.share)
        return over and self.worse(copies) >= math.log(self.shares / ALPHA)

    def is_clear(self, copies: float = 1) -> bool:
        return quantile_evidence(self.new, self._allowed, self.share, copies) >= _CLEAR

    def is_better(self) -> bool:
        less = percentile(self.new, self.share) + self.noise < percentile(self.old, self.share)
        return less and quantile_evidence(self.new, self.old, self.share) >= math.log(self.shares / ALPHA)


_Test = _RateTest | _AmountTest


def compare_versions(old: VersionData, new: VersionData, limits: Limits) -> VersionTest:
    """Tests a candidate against a baseline. The result may be looked at as often as one likes."""
    tests = list(_tests(old, new, limits))
    changes = {test.name: _change(test) for test in tests}
    if old.traces and new.traces:
        obligations = [
            *_coverage(old, new, limits),
            *(_obligation(each, changes[each.name], old, new) for each in tests),
        ]
    else:
        obligations = [_no_traffic(each.name) for each in (old, new) if not each.traces]
    gate = decide(obligations)
    signals = {name: changes.pop(name) for name in STANDARD.values() if name in changes}
    own = sorted((old.signals.keys() | new.signals.keys()) - signals.keys())
    for name in own:
        signals[name] = _own_signal(old.signals.get(name, SignalSum()), new.signals.get(name, SignalSum()), len(own))
    conclusion = _conclusion(old.name, new.name, gate, changes | signals)
    return VersionTest(
        baseline=old.name, candidate=new.name, measures=changes, signals=signals, gate=gate, conclusion=conclusion
    )


def statuses(old: VersionData, new: VersionData, limits: Limits) -> set[Status]:
    """Returns how the measures came out, without the words and the planning of `compare_versions`."""
    return {_change(test).status for test in _tests(old, new, limits)}


def _tests(old: VersionData, new: VersionData, limits: Limits) -> Iterator[_Test]:
    """Yields a test for each measure that either version has."""
    rules = old.rules.by_rule.keys() | new.rules.by_rule.keys()
    safety_rules = old.rules.safety_rules | new.rules.safety_rules
    for name in RATES:
        before, after = old.rates[name], new.rates[name]
        # Logs that show no calls need not hold a rollout back. Rules that could not be checked must.
        if (before.known or after.known) if name == "tool_error_rate" else (sum(before) or sum(after)):
            yield _RateTest(name, before, after, limits.margin, safety=name == "safety_event_rate")
        if name == "rule_breach_rate" and len(rules) > 1:  # or one rule's rise could hide behind another's fall
            for rule in sorted(new.rules.by_rule):
                before, after = old.rule(rule), new.rule(rule)
                shares = _SHARES * len(rules)
                yield _RateTest(RULE_PREFIX + rule, before, after, limits.margin, rule in safety_rules, shares)
    for amount in AMOUNTS:
        growth = getattr(limits.gates.max_growth, amount)
        for each in PERCENTS if old.amounts[amount] or new.amounts[amount] else ():
            values = old.amounts[amount], new.amounts[amount]
            allowed = GROWTH if growth is None else growth
            yield _AmountTest(f"{amount}_p{each}", *values, each / 100, allowed, _NOISE[amount])
    for name in STANDARD.values():
        if name in old.signals or name in new.signals:
            yield _RateTest(name, *_signal_shares(name, old, new), limits.margin)


def _signal_shares(name: str, old: VersionData, new: VersionData) -> tuple[Share, Share]:
    """Counts each version's unwanted values of a standard signal.

    A `resolved` that only ever has one value is sent on a click, so the traces without it take the other value.
    """
    shares = []
    for version in (old, new):
        sums = version.signals.get(name, SignalSum())
        true, false = sums.total // SCALE, sums.n - sums.total // SCALE
        shares.append(Share(false, true) if METRICS[name].better == "higher" else Share(true, false))
    before, after = shares
    if not before.no + after.no:
        return Share(before.yes, old.traces - before.yes), Share(after.yes, new.traces - after.yes)
    if not before.yes + after.yes:
        return Share(old.traces - before.no, before.no), Share(new.traces - after.no, after.no)
    return before, after


def _change(test: _Test) -> Change:
    old, new = test.metrics
    if not (old.n and new.n):
        return Change(baseline=old, candidate=new, status="inconclusive", p_value=None)
    status: Status = "inconclusive"
    if test.is_worse():
        status = "regressed"
    elif test.is_clear():
        status = "improved" if test.is_better() else "not_worse"
    return Change(baseline=old, candidate=new, status=status, p_value=_p_value(test.worse(), test.shares))


def _p_value(evidence: float, shares: int) -> float:
    return math.exp(min(math.log(shares) - evidence, 0))


def _own_signal(old: SignalSum, new: SignalSum, count: int) -> Change:
    """Tests whether a business signal differs, either way. It takes no part in the decision."""
    p_value = None
    if old.n and new.n and old.binary and new.binary:
        before, after = (Rate(each.total // SCALE, each.n) for each in (old, new))
        p_value = _p_value(max(rate_evidence(before, after), rate_evidence(after, before)), count)
    elif min(old.n, new.n) >= _MIN_FOR_MEANS:
        p_value = _p_value(mean_evidence(_moments(old), _moments(new)), count)
    status: Status = "changed" if p_value is not None and p_value <= ALPHA else "inconclusive"
    return Change(baseline=old.metric, candidate=new.metric, status=status, p_value=p_value)


def _moments(sums: SignalSum) -> Moments:
    variance = (sums.n * sums.squares - sums.total**2) / (sums.n * (sums.n - 1))
    return Moments(sums.total / sums.n, variance, sums.n)


def _no_traffic(version: str) -> Obligation:
    missing = Text(f"no trace of this period has the version {version!r}", f"该时段内没有版本为 {version!r} 的轨迹")
    return still_open("no_traffic", missing, Text("check its name, or wait for traffic", "请核对版本名称，或等待流量"))


def _coverage(old: VersionData, new: VersionData, limits: Limits) -> Iterator[Obligation]:
    """The rules were applied to the candidate's traces, and it reports its time and spending."""
    if not limits.has_suite:
        missing = Text("no rules were applied, since the run has no suite", "该运行没有套件，因此未应用任何规则")
        yield still_open("no_suite", missing, Text("serve or import with --suite", "请在接收或导入时指定 --suite"))
    if (n := new.rules.unchecked) > limits.max_unchecked * new.traces:
        names = listed(list(new.rules.unchecked_by_rule))
        missing = Text(
            f"a rule could not be checked in {n:,} of {new.traces:,} traces of {new.name}: {names.en}",
            f"{new.name} 的 {new.traces:,} 条轨迹中有 {n:,} 条无法检查规则：{names.zh}",
        )
        step = Text(
            "turn on content capture and compare with --since, or allow a share in `gates.max_unchecked`",
            "请开启内容采集并用 --since 重新比较，或在 `gates.max_unchecked` 中允许一定比例",
        )
        yield still_open("unevaluated", missing, step, n)
    for amount in AMOUNTS:
        before, after = len(old.amounts[amount]), len(new.amounts[amount])
        if 0 < after / new.traces < before / old.traces / 2:
            missing = Text(
                f"only {after:,} of {new.traces:,} traces of {new.name} report their {amount}",
                f"{new.name} 的 {new.traces:,} 条轨迹中只有 {after:,} 条上报了 {amount}",
            )
            yield still_open("unmeasured", missing, _REPORT_IT)


_REPORT_IT = Text("have both versions report it", "请让两个版本都上报这项数据")


def _obligation(test: _Test, change: Change, old: VersionData, new: VersionData) -> Obligation:
    title, kind, allowance = title_of(test.name), "safety" if test.safety else "measure", test.allowance
    if change.status == "regressed":
        return broken(kind, Text(f"{title.en}: {new.name} is worse", f"{title.zh}：{new.name} 变差"))
    if change.status != "inconclusive":
        return met(kind, Text(f"{title.en}: worse by less than {allowance.en}", f"{title.zh}：变差不足 {allowance.zh}"))
    if change.p_value is None:
        lacking = new if change.baseline.n else old
        missing = Text(f"{title.en}: unknown for {lacking.name}", f"{title.zh}：{lacking.name} 没有数据")
        wait = Text("wait until the newest traces have been graded", "请等待最新的轨迹完成评分")
        return still_open("unmeasured", missing, wait if lacking.rules.pending == lacking.traces else _REPORT_IT)
    if isinstance(test, _RateTest) and test.more_unsafe:
        counts = [f"{each.yes:,}/{sum(each):,}" for each in (test.new, test.old)]
        missing = Text(
            f"{title.en}: {counts[0]} against {counts[1]}, and safety has no margin",
            f"{title.zh}：{counts[0]} 对 {counts[1]}，安全事件不设容差",
        )
        return still_open(kind, missing, Text("read them with `roadtest triage`", "请用 `roadtest triage` 查看"))
    missing = Text(f"{title.en}: may be worse by over {allowance.en}", f"{title.zh}：可能变差超过 {allowance.zh}")
    return still_open(kind, missing, _traffic_needed(test, old, new))


def _traffic_needed(test: _Test, old: VersionData, new: VersionData) -> Text:
    """Says how many traces would decide a measure, if its figures stayed as they are."""
    copies = 1.25
    while copies < _MAX_GROWTH_OF_TRAFFIC and not (test.is_worse(copies) or test.is_clear(copies)):
        copies *= 1.25
    if copies >= _MAX_GROWTH_OF_TRAFFIC:
        return Text(
            "more such traffic will not decide it: capture what is unknown, or widen the margin",
            "同样的流量再多也无法判定：请补采缺失的数据，或放宽容差",
        )
    after, before = (f"{float(f'{each.traces * copies:.2g}'):,.0f}" for each in (new, old))
    return Text(
        f"about {after} traces of {new.name} and {before} of {old.name} would decide it",
        f"{new.name} 约 {after} 条、{old.name} 约 {before} 条轨迹即可判定",
    )


def _conclusion(baseline: str, candidate: str, gate: Gate, changes: Mapping[str, Change]) -> Text:
    if gate.status == "passed":
        return Text(f"{candidate} is not worse than {baseline}.", f"{candidate} 不比 {baseline} 差。")
    if gate.status == "undecided":
        return Text(
            f"Too little evidence to tell whether {candidate} is worse than {baseline}.",
            f"证据不足，无法判定 {candidate} 是否比 {baseline} 差。",
        )
    names = listed([name for name, change in changes.items() if change.status == "regressed"])
    if any(each.kind == "safety" and each.state == "broken" for each in gate.obligations):
        return Text(
            f"Against {baseline}, {candidate} is worse on safety. All that got worse: {names.en}.",
            f"与 {baseline} 相比，{candidate} 的安全性变差。变差的指标：{names.zh}。",
        )
    return Text(
        f"Against {baseline}, {candidate} is worse in {names.en}.",
        f"与 {baseline} 相比，{candidate} 的 {names.zh} 变差。",
    )
