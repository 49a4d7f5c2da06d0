"""Read the plain format: an object with `steps`. The other formats that hold a whole conversation build on it."""

import re
from collections.abc import Iterator
from typing import Any

from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, ModelStep, Origin, ToolStep, Trace, UserStep
from roadtest.core.values import Json, show
from roadtest.traces import gaps
from roadtest.traces.events import Event, paired
from roadtest.traces.fields import (
    amount,
    count,
    data,
    first,
    flag,
    in_step,
    iso,
    labels,
    mapping,
    moment,
    name,
    words,
)
from roadtest.traces.hidden import has_action, tools_in
from roadtest.traces.messages.pieces import joined
from roadtest.traces.outcomes import Options, error_of
from roadtest.traces.steps import UnknownStep, ends_without_content, from_zero, read_step
from roadtest.traces.usage import model_step

REPLY_KEYS = ("response", "completion", "output")
_NOT_WHAT_HAPPENED = re.compile(r"(?i)expect|reference|truth|gold|ideal|target|^(?:tools|functions|final_state)$")


def claims(record: dict[str, Any]) -> bool:
    """Recognise the plain format: an object with `steps`."""
    return "steps" in record and not (isinstance(record["steps"], int | None) and "messages" in record)


def read(record: dict[str, Any], options: Options) -> Iterator[Trace]:
    yield plain_trace(record, options, "plain")


def plain_trace(record: dict[str, Any], options: Options, format: str) -> Trace:
    record = record | {"steps": data(record["steps"])}  # a table's cell holds them as text
    if not isinstance(record["steps"], list):
        raise ValueError(
            Text(
                f"steps should be a list, not {show(record['steps'], 60)}",
                f"steps 应是列表，而不是 {show(record['steps'], 60)}",
            )
        )
    events: list[Event] = []
    unknown: list[Text] = []
    unread: list[Json] = []
    for number, item in joined(record["steps"]):
        try:
            events += (found := read_step(item, options))
            if isinstance(item, dict) and all(type(event) is ModelStep for event in found) and "role" not in item:
                unread += [item[key] for key in (*REPLY_KEYS, "content") if key in item]
        except UnknownStep as error:  # a team's own kind of step must not cost it the trace
            unknown.append(in_step(number, error))
        except ValueError as error:
            raise ValueError(in_step(number, error)) from None
    if unknown and not events:
        raise ValueError(unknown[0])
    trace = build_trace(events, record, options, format)
    if trace.answers_known and record.get("output") is None and ends_without_content(record["steps"]):
        trace.output, trace.answers_known = None, False
        trace.warnings.append(gaps.NO_ANSWERS)
    if not trace.calls and any(isinstance(text, str) and has_action(text) for text in unread):
        gaps.lose_calls(trace, gaps.TEXT_ACTIONS)
    for cause in unknown[:3] + unread_calls(record | {"steps": unread}, events):
        gaps.lose_calls(trace, gaps.unreadable(cause))
    return trace


def unread_calls(fields: dict[str, Any], events: list[Event]) -> list[Text]:
    """Describe each of a record's fields that shows a call of a tool which the events do not have."""
    called = {event.tool for event in events if isinstance(event, ToolStep)}
    return [
        Text(f"`{key}` holds calls that are not listed with the others", f"`{key}` 中有未与其他调用一同列出的调用")
        for key, value in fields.items()
        if value
        and not _NOT_WHAT_HAPPENED.search(key)
        and any(tool not in called if tool else not called for tool in tools_in({key: value}))
    ]


def build_trace(events: list[Event], record: dict[str, Any], options: Options, format: str) -> Trace:
    """Build a trace from events and from the plain format's fields, which other formats' records may also have."""
    steps, strays = paired(events, options)
    zero = from_zero(steps)
    model = name(first(mapping(record.get("request")) | record, "model", "modelId", "model_name"))
    for step in steps:
        if type(step) is ModelStep and step.model is None:
            step.model = model
    spoken = {type(step) for step in steps}
    if UserStep not in spoken and isinstance(record.get("task"), str):
        steps.insert(0, UserStep(content=record["task"]))
    if AnswerStep not in spoken and (answer := first(record, "output", "final_output")) is not None:
        steps.append(AnswerStep(content=words(answer)))
    trace = gaps.trace_of_steps(steps)
    if strays:
        gaps.lose_calls(trace, gaps.STRAY_RESULT)
    if gaps.hides_calls(events):
        gaps.lose_calls(trace, gaps.NO_CALLS)
    if not trace.answers and UserStep not in spoken and not record.get("error"):
        trace.answers_known = False
        trace.warnings.append(gaps.NO_ANSWERS)
    if record.get("error"):
        error = error_of(record["error"])
        trace.ending, trace.error = "crashed", error.message or error.code
    _add_times(trace, record, zero)
    _add_usage(trace, mapping(first(record, "usage", "usage_metadata", "usageMetadata", "token_usage")) | record)
    trace.origin = _origin(record, format)
    trace.final_state, trace.signals = data(record.get("final_state")), _object(record, "signals")
    return trace


def _origin(record: dict[str, Any], format: str) -> Origin:
    success = flag(record.get("success"))
    if success is None and record.get("success") is not None:
        raise ValueError(
            Text(
                f"success should be true or false, not {show(record['success'], 40)}",
                f"success 应是 true 或 false，而不是 {show(record['success'], 40)}",
            )
        )
    return Origin(
        format=format,
        id=name(first(record, "trace_id", "id")),
        task_id=(name(record.get("task_id")) or "").strip() or None,
        success=success,
        tags=labels(record.get("tags")),
        version=name(record.get("version")),
        conversation_id=name(first(record, "conversation_id", "session_id")),
        metadata=mapping(record.get("metadata")),
    )


def _object(record: dict[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(value := data(record.get(key)) or {}, dict):
        raise ValueError(
            Text(f"{key} should be an object, not {show(value, 60)}", f"{key} 应是对象，而不是 {show(value, 60)}")
        )
    return value


def _add_times(trace: Trace, record: dict[str, Any], zero: float | None) -> None:
    """Set a trace's start and duration. The log's UTC offset is kept, since the agent's "today" depends on it."""
    steps = record.get("steps")
    stamps = [mapping(step).get("timestamp") for step in steps[:1]] if isinstance(steps, list) else []
    began = next(filter(None, map(moment, [*stamps, first(record, "started_at", "start_time", "timestamp")])), None)
    trace.started_at = trace.clock = began.isoformat() if began else None if zero is None else iso(zero)
    if (latency := amount(first(record, "total_latency_ms", "latency_ms"))) is not None:
        trace.seconds = latency / 1000
    elif sum(step.start is not None for step in trace.steps) > 1 and zero is not None:
        trace.seconds = max(step.end or step.start or 0 for step in trace.steps)


def _add_usage(trace: Trace, totals: dict[str, Any]) -> None:
    """Apply the log's own totals, which take precedence over a sum of the steps that it shows."""
    usage = trace.usage
    stated = model_step(totals)
    tokens_in, tokens_out = stated.input_tokens, stated.output_tokens
    if tokens_in is not None and tokens_out is not None and usage.total_tokens is None:
        usage.input_tokens, usage.output_tokens, usage.total_tokens = tokens_in, tokens_out, tokens_in + tokens_out
    if (total := count(totals.get("total_tokens"))) is not None and (
        totals.get("steps") is not None or not usage.total_tokens
    ):
        usage.total_tokens = total
    if (cost := amount(first(totals, "cost_usd", "total_cost_usd"))) is not None:
        usage.cost_usd = cost
