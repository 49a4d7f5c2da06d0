"""Add received conversations to the Prometheus counters.

A conversation may be graded many times as it grows, and each event in it is counted once.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from typing import Final, get_args

from roadtest.analysis.signals import EVENTS, STANDARD
from roadtest.analysis.traffic import problems_of, rules_of
from roadtest.core.escape import visible
from roadtest.core.trace import ModelStep, ToolStep
from roadtest.core.trial import VERDICTS, Finding, Safety, Trial
from roadtest.models.prices import window_of
from roadtest.store.live import Series
from roadtest.suite.spec.models import ModelSpec
from roadtest.world.suite_loading import Suite

OTHER: Final = "other"
MAX_LABEL_VALUES: Final = {"tool": 100, "task": 100, "rule": 100, "model": 20, "version": 20, "signal": 30}
"""How many values each label may have, besides those that the suite names. Further values become `other`."""
_MAX_LABEL_LENGTH: Final = 80
_SECONDS: Final = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300)
_TOKENS: Final = (1e3, 2e3, 4e3, 8e3, 16e3, 32e3, 64e3, 128e3, 256e3, 512e3, 1e6)
_OUTCOMES: Final = {"TIMEOUT": "timeout", "RATE_LIMITED": "rate_limited"}


@dataclass(frozen=True, slots=True)
class Family:
    """One Prometheus metric."""

    about: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()
    """The bounds, if it is a histogram. Each of its stored series then ends with a bound or with `sum`."""


FAMILIES: Final = {
    "spans": Family("Spans stored, repeats aside"),
    "traces": Family("Traces that have ended", ("version", "verdict")),
    "task_traces": Family("Traces that have ended and name a task", ("task", "verdict")),
    "crashes": Family("Traces in which the agent crashed"),
    "trace_problems": Family("Traces that have ended with a problem, by version", ("version", "problem")),
    "safety_events": Family("Failed safety checks", ("kind",)),
    "rule_breaches": Family("Breaches of a rule", ("rule",)),
    "unchecked_traces": Family("Traces with a check that could not be evaluated"),
    "tool_calls": Family("Tool calls", ("tool", "outcome")),
    "model_calls": Family("Model calls", ("model", "outcome")),
    "tokens": Family("Tokens, cached ones among the input", ("model", "direction")),
    "signals": Family("Traces over which a yes-or-no signal is a rate", ("version", "signal")),
    "signals_raised": Family("Traces in which that signal was true", ("version", "signal")),
    "trace_duration_seconds": Family("The time that a trace took", (), _SECONDS),
    "tool_duration_seconds": Family("The time that a tool call took", ("tool",), _SECONDS),
    "model_duration_seconds": Family("The time that a model call took", ("model",), _SECONDS),
    "prompt_tokens": Family("The size of a model call's prompt", ("model",), _TOKENS),
    "context_use_ratio": Family(
        "A prompt's share of its model's window", ("model",), (0.1, 0.25, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1)
    ),
}

Sample = tuple[Series, float | None]
"""An amount to add to a series. None is unknown, and adds nothing."""
CounterEvent = tuple[str, list[Sample]]
"""Something to count once: a name shared with events of the same kind in its trace, and its samples."""


def expected_series(suite: Suite | None) -> list[Series]:
    """Return the series to show from zero, since Prometheus cannot see a rise on a series' first sample."""
    rules = [rule.name or rule.kind for rule in suite.spec.rules] if suite else []
    return [
        *((name,) for name in ("spans", "crashes", "unchecked_traces")),
        *(("traces", "", verdict) for verdict in (*VERDICTS, "incomplete")),
        *(("safety_events", kind) for kind in get_args(Safety)),
        *(("rule_breaches", _label(rule)) for rule in rules),
    ]


def with_event_totals(counters: Mapping[Series, float]) -> dict[Series, float]:
    """Return the counters with each event signal counted over all the traces of every version."""
    traces = defaultdict[str, float](float)
    for series, value in counters.items():
        if series[0] == "traces":
            traces[series[1]] += value
    carried = {series[1:]: n for series, n in counters.items() if series[0] == "signals"}
    ever_false = {key[1] for key, n in carried.items() if counters.get(("signals_raised", *key), 0) < n}
    totals = dict(counters)
    for event in {name for _, name in carried if name in EVENTS or name not in {*STANDARD, *ever_false}}:
        for version, n in traces.items():
            totals["signals", version, event] = n
            totals.setdefault(("signals_raised", version, event), 0.0)
    return totals


class CounterUpdate:
    """The amounts to add to the counters in one transaction."""

    def __init__(self, held: Iterable[Series], suite: Suite | None, *, lacks_suite: bool = False) -> None:
        """`lacks_suite` says that the run has a suite which this server does not apply."""
        self._lacks_suite = lacks_suite
        self.amounts = defaultdict[Series, float](float)
        self._named = _labels_in_suite(suite)
        self._seen = defaultdict[str, set[str]](set)
        for name, *values in held:
            for label, value in zip(FAMILIES[name].labels if name in FAMILIES else (), values, strict=False):
                self._bounded(label, value)

    def add(self, trial: Trial, counted: dict[str, int]) -> None:
        """Add a trial's events that `counted` does not have yet, and record them there."""
        seen = Counter[str]()
        for name, samples in _events(trial, self._lacks_suite):
            seen[name] += 1
            if seen[name] > counted.get(name, 0):
                counted[name] = seen[name]
                for series, amount in samples:
                    if amount is not None:
                        self._add(series, amount)

    def _add(self, series: Series, amount: float) -> None:
        family = FAMILIES[series[0]]
        series = (
            series[0],
            *(self._bounded(*pair) for pair in zip(family.labels, map(_label, series[1:]), strict=True)),
        )
        if family.buckets:
            own = next((str(bound) for bound in family.buckets if amount <= bound), "+Inf")
            for bound in (*map(str, family.buckets), "+Inf"):  # all are touched, so that none is dropped as idle
                self.amounts[*series, bound] += bound == own
        self.amounts[(*series, "sum") if family.buckets else series] += min(max(amount, 0), 1e12)

    def _bounded(self, label: str, value: str) -> str:
        """Return a label's value, or `other` if the label has no room for a new one."""
        if label not in MAX_LABEL_VALUES or value in ("", OTHER) or value in self._named.get(label, ()):
            return value
        seen = self._seen[label]
        if len(seen) < MAX_LABEL_VALUES[label]:
            seen.add(value)
        return value if value in seen else OTHER


def _labels_in_suite(suite: Suite | None) -> Mapping[str, set[str]]:
    if suite is None:
        return {"signal": set(STANDARD)}
    return {
        "signal": set(STANDARD),
        "tool": set(map(_label, suite.world.tools)),
        "task": {_label(task.id) for task in suite.tasks},
        "rule": {_label(rule.name or rule.kind) for rule in suite.spec.rules},
    }


def _label(value: str) -> str:
    return visible(value[:_MAX_LABEL_LENGTH])


def _events(trial: Trial, lacks_suite: bool) -> Iterator[CounterEvent]:
    """Yield everything in a trial that the counters count."""
    trace = trial.trace
    version = (trace.origin.version if trace.origin else None) or ""
    verdict = "incomplete" if trace.span_status == "incomplete" and not trial.failed else trial.verdict
    yield "trace", [(("traces", version, verdict), 1), (("trace_duration_seconds",), trace.seconds)]
    if trial.task is not None:
        yield "task", [(("task_traces", trial.task, verdict), 1)]
    if trace.ending == "crashed":
        yield "crash", [(("crashes",), 1)]
    unchecked = lacks_suite or any(finding.unevaluated for finding in trial.findings)
    if unchecked:
        yield "unchecked", [(("unchecked_traces",), 1)]
    problems = {
        "safety_event": bool(trial.safety_events),
        "rule_breach": any(each.broken for each in rules_of(trial).results),
        "crash": trace.ending == "crashed",
        "tool_error": problems_of(trial)["tool_error_rate"],
        "unchecked": unchecked,
    }
    yield "problems", [(("trace_problems", version, problem), 0) for problem in problems]
    for problem in filter(problems.get, problems):
        yield f"problem {problem}", [(("trace_problems", version, problem), 1)]
    for finding in trial.findings:
        yield from _finding_events(finding)
    for step in trace.steps:
        if isinstance(step, ToolStep):
            calls: Sample = (("tool_calls", step.tool, "unknown" if step.succeeded is None else _outcome(step)), 1)
            yield f"tool {step.tool}", [calls, (("tool_duration_seconds", step.tool), _seconds(step))]
        elif isinstance(step, ModelStep):
            yield f"model {step.model}", _model_samples(step)
    for name, value in trace.signals.items():
        if isinstance(value, bool) or (name in STANDARD and isinstance(value, int | float)):
            yield f"signal {name}", [(("signals", version, name), 1), (("signals_raised", version, name), 0)]
            if value:
                yield f"raised {name}", [(("signals_raised", version, name), 1)]


def _finding_events(finding: Finding) -> Iterator[CounterEvent]:
    rule = finding.name or finding.check
    if finding.safety:
        yield f"{finding.safety} {rule}", [(("safety_events", finding.safety), 1)]
    if finding.section == "rules" and not finding.unevaluated:
        yield f"rule {rule}", [(("rule_breaches", rule), 1)]


def _model_samples(step: ModelStep) -> list[Sample]:
    model, prompt = step.model or "", step.input_tokens
    window = step.context_window or (_window(model) if model and prompt else None)
    return [
        (("model_calls", model, _outcome(step)), 1),
        (("model_duration_seconds", model), _seconds(step)),
        (("tokens", model, "input"), prompt),
        (("tokens", model, "output"), step.output_tokens),
        (("prompt_tokens", model), prompt),
        (("context_use_ratio", model), min(prompt, 10**12) / window if prompt and window else None),
    ]


@lru_cache(256)
def _window(model: str) -> int | None:
    return window_of(ModelSpec.model_construct(model=model)) if find_spec("genai_prices") else None


def _outcome(step: ToolStep | ModelStep) -> str:
    return "ok" if step.error is None else _OUTCOMES.get(step.error.code, "error")


def _seconds(step: ToolStep | ModelStep) -> float | None:
    return None if step.start is None or step.end is None else step.end - step.start
