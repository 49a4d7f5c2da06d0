"""Thresholds on metrics and limits on growth: whether they are well formed, and how a run measures up."""

from collections.abc import Iterator
from typing import Literal

from roadtest.analysis import formulas
from roadtest.analysis.comparison import MEASURES, Measure, PairedRuns
from roadtest.analysis.metrics import METRICS, describe, measure, trials_needed
from roadtest.analysis.results import UNKNOWN, Metric, ThresholdResult
from roadtest.analysis.signals import PREFIX, STANDARD
from roadtest.analysis.slices import Slice
from roadtest.analysis.wording import counted, percent
from roadtest.core.errors import suggest
from roadtest.core.run import TIERS, Run, Tier
from roadtest.core.text import Text
from roadtest.suite.spec.suite import Gates, Threshold

Outcome = Literal["met", "missed", "unknown", "skipped"]

ROUNDING = 1e-9
"""A value this close to its bound, as a share of the bound, is on it: 0.1 + 0.7 meets `min: 0.8`."""

_FROM_OUTCOMES = (
    "first_try_rate",
    "tool_failure_rate",
    "invalid_argument_share",
    "retry_success_rate",
    "error_recovery_rate",
)
_FROM_ARGUMENTS = ("schema_pass_rate", "argument_accuracy", "loops", "repeated_call_rate", "context_use_rate")
MEASURES_ZH: dict[str, str] = {"steps": "步数", "latency": "耗时", "tokens": "token 用量", "cost": "费用"}


def gate_problems(gates: Gates) -> Iterator[tuple[tuple[str | int, ...], str]]:
    """Yields each mistake in the gates, with its path of keys under `gates`."""
    for index, threshold in enumerate(gates.thresholds):
        at = ("thresholds", index)
        name, low, high = threshold.metric, threshold.min, threshold.max
        info = describe(name)
        if standard := name.startswith(PREFIX) and STANDARD.get(name.removeprefix(PREFIX)):
            yield (*at, "metric"), f"the metric of this signal is named {standard!r}"
        elif info is None:
            yield (*at, "metric"), f"unknown metric {name!r}{suggest(name, [*METRICS, 'pass^3', 'pass@3'])}"
        if low is None and high is None:
            yield at, f"the threshold on {name} needs a min or a max"
        elif low is not None and high is not None and low > high:
            yield (*at, "min"), f"min {low:g} is above max {high:g}, so nothing can meet this threshold"
        for key, bound in (("min", low), ("max", high)):
            if info and info.unit == "rate" and bound is not None and not 0 <= bound <= 1:
                yield (*at, key), f"{name} is a share from 0 to 1, so {key} cannot be {bound:g}; write 90% as 0.9"


def selects(threshold: Threshold, tags: frozenset[str] | list[str], tier: Tier) -> bool:
    """Whether a threshold applies to a task with these tags and this tier."""
    if threshold.tag is not None and threshold.tag.casefold() not in map(str.casefold, tags):
        return False
    return threshold.tier is None or TIERS.index(tier) <= TIERS.index(threshold.tier)


def covers_failures(threshold: Threshold) -> bool:
    """Whether a threshold says how many trials may fail, so that one failure no longer blocks."""
    name = threshold.metric
    return threshold.min is not None and (name == "pass_rate" or ("^" in name and trials_needed(name) is not None))


def covers_crashed_traffic(threshold: Threshold) -> bool:
    """Whether it says how many traces without a task may crash. Such traffic has no pass rate to limit."""
    if threshold.metric == "completion_rate":
        return threshold.min is not None
    return threshold.metric == "crash_rate" and threshold.max is not None


def left_out(threshold: Threshold, run: Run, *, has_trials: bool) -> bool:
    """Whether the run's selection leaves out all of a threshold's tasks, so that it is skipped.

    A threshold on a tag that no task has is not skipped, since the tag may be misspelt.
    """
    if run.planned is None:  # traces from outside were not selected, so what they lack is missing
        return False
    chosen = run.selection.tier or (
        "extended" if any(info.tier == "extended" for info in run.tasks.values()) else "full"
    )
    if threshold.tier and TIERS.index(chosen) < TIERS.index(threshold.tier):
        return True
    if has_trials or any(info.planned and selects(threshold, info.tags, info.tier) for info in run.tasks.values()):
        return False
    return threshold.tier is not None if threshold.tag is None else threshold.tag in run.suite_tags


def check_threshold(threshold: Threshold, run: Run, whole: Slice, gates: Gates) -> ThresholdResult:
    """Measures a threshold's metric on the trials that it selects, and says how it came out."""
    groups = [group for group in whole.groups if selects(threshold, group.tags, group.tier)]
    metric, unchecked = UNKNOWN, 0
    outcome: Outcome = "skipped"
    if not left_out(threshold, run, has_trials=bool(groups)):
        data = whole if len(groups) == len(whole.groups) else whole.part(groups)
        metric = measure(data, threshold.metric, gates.score)
        outcome = "unknown" if metric.value is None else _outcome(metric.value, threshold.min, threshold.max)
        if outcome == "missed" and _could_still_be_met(threshold, data):
            outcome, unchecked = "unknown", data.total.unevaluated
        elif outcome == "met":
            missing = _trials_without_evidence(threshold.metric, metric, data)
            if missing > gates.max_unchecked * data.total.active * (1 + ROUNDING):
                outcome, unchecked = "unknown", missing
    return ThresholdResult(
        metric=threshold.metric,
        min=threshold.min,
        max=threshold.max,
        tag=threshold.tag,
        tier=threshold.tier,
        value=metric.value,
        n=metric.n,
        unchecked=unchecked,
        outcome=outcome,
        text=_threshold_text(threshold, metric.value, outcome, unchecked),
    )


def _could_still_be_met(threshold: Threshold, data: Slice) -> bool:
    """Whether a missed floor on passes would be met if the trials that could not be evaluated had passed."""
    name = "pass^1" if threshold.metric == "pass_rate" else threshold.metric
    if not (k := trials_needed(name)) or not data.total.unevaluated:
        return False
    best = formulas.passes(k, every="^" in name, at_best=True)(data).value
    return best is not None and _outcome(best, threshold.min, threshold.max) == "met"


def _trials_without_evidence(name: str, metric: Metric, data: Slice) -> int:
    """How many of the trials that were not lost lack what a metric is measured from."""
    info, counts = describe(name), data.total
    if info is None or name in ("ungraded_rate", "error_infra_rate", "completion_rate", "timeout_rate", "crash_rate"):
        return 0
    if info.layer == "online" or name == "rule_compliance_rate":
        return counts.active - metric.n
    if name.startswith("latency_"):
        return counts.active - counts.seconds_n
    if name in ("model_error_rate", "context_window_use"):
        return counts.active - counts.model_calls_n
    if name in _FROM_OUTCOMES:
        return sum(group.without_outcomes for group in data.groups)
    if name in _FROM_ARGUMENTS:
        return sum(group.without_args for group in data.groups)
    if name in ("satisfaction", "progress"):
        return counts.ungraded + int(getattr(counts, f"{name}_unknown"))
    if info.layer == "trajectory":
        return counts.active - counts.steps_n
    return counts.ungraded if info.layer in ("result", "score") else 0


def _outcome(value: float, low: float | None, high: float | None) -> Outcome:
    if low is not None and value < low - abs(low) * ROUNDING:
        return "missed"
    return "missed" if high is not None and value > high + abs(high) * ROUNDING else "met"


def subject(threshold: Threshold) -> Text:
    """Names a threshold's metric, with its tag and tier."""
    scope = [(key, value) for key, value in (("tag", threshold.tag), ("tier", threshold.tier)) if value]
    if not scope:
        return Text(threshold.metric, threshold.metric + " ")
    en = ", ".join(f"{key} {value}" for key, value in scope)
    zh = "，".join(f"{'标签' if key == 'tag' else '层级'} {value}" for key, value in scope)
    return Text(f"{threshold.metric} ({en})", f"{threshold.metric}（{zh}）")


def _threshold_text(threshold: Threshold, value: float | None, outcome: Outcome, unchecked: int) -> Text:
    what = subject(threshold)
    bounds = [(threshold.min, "at least", "不低于"), (threshold.max, "at most", "不高于")]
    en = " and ".join(f"{words} {bound:g}" for bound, words, _ in bounds if bound is not None)
    zh = "且".join(f"{words} {bound:g}" for bound, _, words in bounds if bound is not None)
    if outcome == "skipped":
        return Text(f"{what.en} is skipped: this run leaves out its tasks", f"{what.zh}已跳过：本次运行不包含对应任务")
    if value is None:
        return Text(f"{what.en} is unknown, and must be {en}", f"{what.zh}无法得出，要求{zh}")
    shown = f"{float(f'{value:.4g}'):g}"
    if unchecked:
        return Text(
            f"{what.en} is {shown} and must be {en}, but {counted(unchecked, 'trial')} could not be checked for it",
            f"{what.zh}为 {shown}，要求{zh}，但有 {unchecked} 次试验无法检查这项指标",
        )
    if outcome == "met":
        return Text(f"{what.en} is {shown}, which is {en}", f"{what.zh}为 {shown}，满足{zh} 的要求")
    if float(shown) in (threshold.min, threshold.max):
        shown = f"{value:.10g}"
    return Text(f"{what.en} is {shown}, but must be {en}", f"{what.zh}为 {shown}，要求{zh}")


def check_growth(gates: Gates, paired: PairedRuns | None) -> Iterator[ThresholdResult]:
    """Yields how each limit on growth against the baseline came out."""
    for name in MEASURES:
        if (limit := getattr(gates.max_growth, name)) is not None:
            value, outcome, text = _growth(name, limit, paired, gates.max_unchecked)
            n = len(paired.strata) if paired and outcome != "unknown" else 0
            yield ThresholdResult(metric=name, growth=True, max=limit, value=value, n=n, outcome=outcome, text=text)


def _growth(
    name: Measure, limit: float, paired: PairedRuns | None, max_unchecked: float
) -> tuple[float | None, Outcome, Text]:
    zh, most = MEASURES_ZH[name], percent(limit)
    if paired is None:
        text = Text(f"the limit on growth in {name} is skipped: there is no baseline", f"没有基线，已跳过{zh}增长上限")
        return None, "skipped", text
    growth = paired.growth(name)
    old, new = growth.baseline, growth.candidate
    if old is None or new is None:
        text = Text(
            f"growth in {name} is unknown, and must be at most {most}", f"{zh}的增长无法得出，要求不超过 {most}"
        )
        return None, "unknown", text
    change = "" if growth.change is None else f" ({growth.change:+.1%})"
    text = Text(
        f"{name} a trial went from {old:.4g} to {new:.4g}{change}; the limit on growth is {most}",
        f"每次试验的{zh}从 {old:.4g} 变为 {new:.4g}{change}，增长上限为 {most}",
    )
    outcome = _outcome(new, None, old * (1 + limit))
    missing, due = paired.unmeasured(name)
    if outcome == "met" and missing > max_unchecked * due * (1 + ROUNDING):
        en = f"{text.en}, but {missing} of {due} trials did not report it"
        return growth.change, "unknown", Text(en, f"{text.zh}，但 {due} 次试验中有 {missing} 次没有报告")
    return growth.change, outcome, text
