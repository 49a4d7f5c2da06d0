"""Copies of records with a change applied to whatever came from outside: words, arguments, results and errors."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from roadtest.core.text import Text
from roadtest.core.trace import ModelStep, Step, ToolStep, Trace
from roadtest.core.trial import Finding, Trial
from roadtest.core.values import Json

if TYPE_CHECKING:
    from roadtest.traces.spans import Span

S = TypeVar("S", bound=Struct)
Change = Callable[[Json], Json]


def _changed(record: S, change: Change, *fields: str) -> S:
    return replace(record, **{name: change(getattr(record, name)) for name in fields})


def _text(text: Text, change: Change) -> Text:
    return _changed(text, change, "en", "zh")


def _step(step: Step, change: Change) -> Step:
    if not isinstance(step, ToolStep | ModelStep):
        return _changed(step, change, "content")
    step = replace(step, error=step.error and _changed(step.error, change, "code", "message"))
    return _changed(step, change, "args", "result", "real_result") if isinstance(step, ToolStep) else step


def of_trace(trace: Trace, change: Change) -> Trace:
    new = _changed(trace, change, "output", "error", "final_state", "unanswered", "signals", "masked_outcomes")
    new.steps = [_step(step, change) for step in trace.steps]
    new.warnings = [_text(each, change) for each in trace.warnings]
    if trace.origin is not None:
        new.origin = _changed(trace.origin, change, "id", "place", "tags", "conversation_id", "metadata")
    if trace.state is not None:
        new.state = _changed(trace.state, change, "patch", "queries")
        new.state.changes = [
            replace(_changed(each, change, "before", "after"), path=tuple(change(list(each.path))))
            for each in trace.state.changes
        ]
    return new


def _finding(finding: Finding, change: Change) -> Finding:
    new = _changed(finding, change, "message", "message_zh", "diff")
    new.cause = finding.cause and _text(finding.cause, change)
    return new


def of_trial(trial: Trial, change: Change) -> Trial:
    new = _changed(trial, change, "id", "tags", "metadata")
    new.trace = of_trace(trial.trace, change)
    new.findings = [_finding(each, change) for each in trial.findings]
    new.checks = [_changed(each, change, "reason") for each in trial.checks]
    new.attempts = [replace(each, trace=of_trace(each.trace, change)) for each in trial.attempts]
    return new


def of_span(span: "Span", change: Change) -> "Span":
    new = _changed(span, change, "name", "attributes", "error")
    new.events = [_changed(each, change, "name", "attributes") for each in span.events]
    return new
