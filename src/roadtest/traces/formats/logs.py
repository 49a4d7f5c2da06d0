"""Read logs that hold a whole conversation in each record: plain traces, message lists, tau-bench and ATIF."""

import re
from collections.abc import Iterator
from typing import Any

from roadtest.core.trace import AnswerStep, Ending, ModelStep, Origin, ToolStep, Trace, Usage, UserStep
from roadtest.core.values import Json, is_number, show
from roadtest.traces import gaps
from roadtest.traces.events import Event, Result, call, paired, result
from roadtest.traces.fields import (
    amount,
    count,
    data,
    first,
    flag,
    iso,
    labels,
    mapping,
    moment,
    name,
    objects,
    seconds,
    words,
)
from roadtest.traces.hidden import has_action, is_placeholder, is_printed_response, tools_in
from roadtest.traces.messages import is_message, read_messages
from roadtest.traces.messages.parts import read_content
from roadtest.traces.messages.pieces import joined
from roadtest.traces.outcomes import Options, error_of
from roadtest.traces.steps import UnknownStep, ends_without_content, from_zero, read_step
from roadtest.traces.stops import stop_reason
from roadtest.traces.usage import model_step

_HISTORY_KEYS = ("messages", "all_messages", "items", "input", "contents", "history", "conversation")
_REPLY_KEYS = ("response", "completion", "output")
_OTHER_REPLY_KEYS = ("outputs", "result", "reply", "response_body", "raw_response", "new_items", "new_messages")
"""These are read only if they hold messages, since logs use the same words for other things."""
_NOT_WHAT_HAPPENED = re.compile(r"(?i)expect|reference|truth|gold|ideal|target|^(?:tools|functions|final_state)$")
_TAU2_ENDINGS: dict[str, Ending] = {
    "max_steps": "over_steps",
    "timeout": "over_time",
    "agent_error": "crashed",
    "user_error": "user_failed",
    "infrastructure_error": "outage",
}


def is_plain(record: dict[str, Any]) -> bool:
    """Recognise the plain format: an object with `steps`."""
    return "steps" in record and not (isinstance(record["steps"], int | None) and "messages" in record)


def read_plain(record: dict[str, Any], options: Options) -> Iterator[Trace]:
    yield plain_trace(record, options, "plain")


def plain_trace(record: dict[str, Any], options: Options, format: str) -> Trace:
    record = record | {"steps": data(record["steps"])}  # a table's cell holds them as text
    if not isinstance(record["steps"], list):
        raise ValueError(f"steps should be a list, not {show(record['steps'], 60)}")
    events: list[Event] = []
    unknown: list[str] = []
    unread: list[Json] = []
    for number, item in joined(record["steps"]):
        try:
            events += (read := read_step(item, options))
            if isinstance(item, dict) and all(type(event) is ModelStep for event in read) and "role" not in item:
                unread += [item[key] for key in (*_REPLY_KEYS, "content") if key in item]
        except UnknownStep as error:  # a team's own kind of step must not cost it the trace
            unknown.append(f"step {number}: {error}")
        except ValueError as error:
            raise ValueError(f"step {number}: {error}") from None
    if unknown and not events:
        raise ValueError(unknown[0])
    trace = build_trace(events, record, options, format)
    if trace.answers_known and record.get("output") is None and ends_without_content(record["steps"]):
        trace.output, trace.answers_known = None, False
        trace.warnings.append(gaps.NO_ANSWERS)
    if not trace.calls and any(isinstance(text, str) and has_action(text) for text in unread):
        gaps.lose_calls(trace, gaps.TEXT_ACTIONS)
    for cause in unknown[:3] + _unread_calls(record | {"steps": unread}, events):
        gaps.lose_calls(trace, gaps.unreadable(cause))
    return trace


def _unread_calls(fields: dict[str, Any], events: list[Event]) -> list[str]:
    """Describe each of a record's fields that shows a call of a tool which the events do not have."""
    called = {event.tool for event in events if isinstance(event, ToolStep)}
    return [
        f"`{key}` holds calls that are not listed with the others"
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
        raise ValueError(f"success should be true or false, not {show(record['success'], 40)}")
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
        raise ValueError(f"{key} should be an object, not {show(value, 60)}")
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


def _history(record: dict[str, Any]) -> list[Any] | None:
    for holder in (record, mapping(record.get("request"))):
        for key in _HISTORY_KEYS:
            if isinstance(found := data(holder.get(key)), list) and any(map(is_message, found[:20])):
                return found
    return None


def is_messages(record: dict[str, Any]) -> bool:
    """Recognise a list of messages, in an object that may also hold the response and the plain format's fields."""
    return _history(record) is not None


def read_messages_record(record: dict[str, Any], options: Options) -> Iterator[Trace]:
    messages = _history(record) or []
    events = read_messages(messages)
    fields = {key: value for key, value in record.items() if key != "request" and data(value) != messages}
    fields["model"] = first(mapping(record.get("request")) | record, "model", "modelId", "model_name")
    beside = {key: value for key, value in record.items() if key not in (*_HISTORY_KEYS, "role", "type")}
    unread = []
    for key in (*_REPLY_KEYS, *_OTHER_REPLY_KEYS):
        reply = data(fields.get(key))
        if replies := _replies_in(reply):
            events = _continued(events, read_messages(replies, f"`{key}`, message"))
            del fields[key]
        elif key not in _REPLY_KEYS or not reply:
            continue
        elif is_placeholder(reply) or is_printed_response(reply) or (key != "output" and _is_object(fields[key])):
            unread.append(f"`{key}` has an unknown shape: {show(fields.pop(key), 60)}")
        elif isinstance(reply, str) and isinstance(events[-1] if events else None, UserStep | Result):
            text = {"role": "assistant", "content": reply, "finish_reason": record.get("finish_reason")}
            events += read_messages([text])
        else:
            fields.setdefault("output", fields[key])
    if is_message(beside) and beside.keys() & {"choices", "candidates"}:
        events = _continued(events, read_messages([beside]))
    trace = build_trace(events, fields, options, "messages")
    if any(_has_text_action(message) for message in messages) or (not trace.calls and _lists_actions(record)):
        gaps.lose_calls(trace, gaps.TEXT_ACTIONS)
    has_reply = record.get("error") or any(not isinstance(step, UserStep) for step in trace.steps)
    if not unread and (not has_reply or any(_is_emptied(message) for _, message in joined(messages))):
        gaps.lose_calls(trace, gaps.NO_CALLS)
    if unread or not has_reply:
        trace.answers_known = False
    said = [each | {"content": None} for each in map(mapping, messages) if each.get("role") == "assistant"]
    for cause in unread + _unread_calls(fields | {"messages": [fields.get("messages"), said]}, events):
        gaps.lose_calls(trace, gaps.unreadable(cause))
    yield trace


def _is_object(value: Json) -> bool:
    return isinstance(data(value), dict) or not isinstance(value, str)


def _replies_in(value: Json) -> list[Any]:
    """Return the messages in a logged response, which may be a graph's state or the `body` of an HTTP response."""
    if isinstance(value, dict) and not is_message(value):
        return _replies_in(data(first(value, "body", "messages")))
    replies = value if isinstance(value, list) else [value]
    return replies if any(map(is_message, replies)) else []


def _continued(history: list[Event], reply: list[Event]) -> list[Event]:
    """Join a history and a reply that may begin by repeating its end. Of two copies, the one with usage is kept."""
    old, new = _marks(history), _marks(reply)
    old_marks, new_marks = list(old.values()), list(new.values())
    for start, at in enumerate(old):
        if new_marks[:1] == [old[at]] and old_marks[start:] == new_marks[: len(old) - start]:
            if not any(isinstance(event, ModelStep) for event in reply):
                return history + reply[list(new)[len(old) - start - 1] + 1 :]
            return history[: at - (at > 0 and isinstance(history[at - 1], ModelStep))] + reply
    return history + reply


def _marks(events: list[Event]) -> dict[int, tuple[object, ...]]:
    """Return what identifies each message, call and result, by its position."""
    marks: dict[int, tuple[object, ...]] = {}
    for at, event in enumerate(events):
        if isinstance(event, ToolStep):
            marks[at] = (event.tool, event.id, event.args)
        elif not isinstance(event, ModelStep):
            marks[at] = (type(event), event.id if isinstance(event, Result) else event.content)
    return marks


def _is_emptied(message: Json) -> bool:
    """Whether a reply has null content and nothing else, as when a logger keeps only `role` and `content`."""
    if not isinstance(message, dict) or message.get("role") != "assistant" or message.get("content", "") is not None:
        return False
    has_other = stop_reason(message) or first(message, "reasoning", "reasoning_content", "audio")
    return not has_other and all(isinstance(event, ModelStep) for event in read_messages([message]))


def _has_text_action(message: Json) -> bool:
    """SWE-agent keeps the command that it parsed from a reply in `action`, and mini-swe-agent in `extra`."""
    fields = message if isinstance(message, dict) else {}
    action = first(fields, "action") or mapping(fields.get("extra")).get("actions")
    return bool(action) and fields.get("role") == "assistant" and not fields.get("tool_calls")


def _lists_actions(record: dict[str, Any]) -> bool:
    listed = first(record, "trajectory", "actions", "intermediate_steps")
    return isinstance(listed, list) and any(not isinstance(each, dict) or "role" not in each for each in listed)


def is_tau(record: dict[str, Any]) -> bool:
    """Recognise a result of tau-bench (`traj` and `reward`) or of tau2 (a simulation and its `reward_info`)."""
    return "traj" in record or (
        "task_id" in record
        and not record.keys().isdisjoint(("reward_info", "termination_reason"))
        and "steps" not in record
    )


def read_tau(record: dict[str, Any], options: Options) -> Iterator[Trace]:
    yield _tau(record, options) if "traj" in record else _tau2(record, options)


def _tau(record: dict[str, Any], options: Options) -> Trace:
    info = mapping(record.get("info"))
    fields = {"task_id": record.get("task_id"), "success": _solved(record.get("reward")), "error": info.get("error")}
    trace = build_trace(read_messages(objects(record["traj"], "traj")), fields, options, "tau-bench")
    trace.user_usage = _cost_as_usage(info.get("user_cost"))
    return trace


def _tau2(record: dict[str, Any], options: Options) -> Trace:
    if record.get("messages") is None:
        raise ValueError("the simulation has no messages")
    fields = {key: record.get(key) for key in ("id", "task_id", "start_time")}
    fields |= {
        "success": _solved(mapping(record.get("reward_info")).get("reward")),
        "cost_usd": record.get("agent_cost"),
    }
    trace = build_trace(read_messages(list(_agent_messages(record["messages"]))), fields, options, "tau2")
    trace.seconds, trace.user_usage = amount(record.get("duration")), _cost_as_usage(record.get("user_cost"))
    if ending := _TAU2_ENDINGS.get(reason := str(record.get("termination_reason"))):
        trace.ending, trace.error = ending, reason
    return trace


def _agent_messages(messages: Json) -> Iterator[dict[str, Any]]:
    """Yield a tau2 simulation's messages, without the results of the simulated user's own tool calls."""
    for message in objects(messages, "messages"):
        if message.get("role") != "tool":
            yield {"model": mapping(message.get("raw_data")).get("model"), **message}
        elif "tool_messages" in message:
            yield from _agent_messages(message["tool_messages"])
        elif message.get("requestor") != "user":
            yield {**message, "tool_call_id": first(message, "id", "tool_call_id")}


def _solved(reward: Json) -> bool | None:
    if reward is not None and not is_number(reward):
        raise ValueError(f"the reward should be a number, not {show(reward, 40)}")
    return None if reward is None else bool(reward >= 1 - 1e-6)


def _cost_as_usage(cost: Json) -> Usage | None:
    return None if amount(cost) is None else Usage(cost_usd=amount(cost))


def is_atif(record: dict[str, Any]) -> bool:
    """Recognise the Agent Trajectory Interchange Format, which Harbor writes."""
    return str(record.get("schema_version")).startswith("ATIF")


def read_atif(record: dict[str, Any], options: Options) -> Iterator[Trace]:
    if record.get("steps") is None:
        raise ValueError("the trajectory has no steps")
    elsewhere: list[str] = []
    fields = {
        "id": first(record, "trajectory_id", "session_id"),
        "session_id": record.get("session_id"),
        "version": mapping(record.get("agent")).get("version"),
    }
    trace = build_trace(list(_atif_events(record, elsewhere)), fields, options, "atif")
    totals = mapping(record.get("final_metrics"))
    tokens_in, tokens_out = count(totals.get("total_prompt_tokens")), count(totals.get("total_completion_tokens"))
    if tokens_in is not None and tokens_out is not None:
        trace.usage = Usage(
            input_tokens=tokens_in,
            output_tokens=tokens_out,
            total_tokens=tokens_in + tokens_out,
            cost_usd=trace.usage.cost_usd,
        )
    trace.usage.cost_usd = amount(totals.get("total_cost_usd")) or trace.usage.cost_usd
    for where in elsewhere[:3]:
        gaps.lose_calls(trace, gaps.unreadable(f"it goes on in {where}"))
    if not trace.calls and any(step["source"] == "agent" and step.get("observation") for step in record["steps"]):
        gaps.lose_calls(trace, gaps.unreadable("its steps have observations, but none lists its tool calls"))
    yield trace


def _atif_events(record: dict[str, Any], elsewhere: list[str]) -> Iterator[Event]:
    """Yield a trajectory's events, a sub-agent's after the step that started it.

    References to parts that are in other files are added to `elsewhere`.
    """
    model = mapping(record.get("agent")).get("model_name")
    embedded = objects(record.get("subagent_trajectories"), "subagent_trajectories")
    waiting = {name(first(each, "trajectory_id", "session_id")) or at: each for at, each in enumerate(embedded)}
    for number, step in enumerate(objects(record.get("steps"), "steps"), 1):
        try:
            seen = objects(mapping(step.get("observation")).get("results"), "results")
            yield from _atif_step(step, seen, model)
            references = [ref for each in seen for ref in objects(each.get("subagent_trajectory_ref"), "references")]
        except ValueError as error:
            raise ValueError(f"step {number}: {error}") from None
        for reference in references:
            if inner := waiting.pop(name(first(reference, "trajectory_id", "session_id")) or "", None):
                yield from _subagent_events(inner, elsewhere)
            else:
                elsewhere.append(show(first(reference, "trajectory_path", "trajectory_id", "session_id")))
    for inner in waiting.values():
        yield from _subagent_events(inner, elsewhere)
    if record.get("continued_trajectory_ref"):
        elsewhere.append(show(record["continued_trajectory_ref"]))


def _subagent_events(record: dict[str, Any], elsewhere: list[str]) -> Iterator[Event]:
    """Yield a sub-agent's calls, without its messages."""
    return (event for event in _atif_events(record, elsewhere) if not isinstance(event, UserStep | AnswerStep))


def _atif_step(step: dict[str, Any], seen: list[dict[str, Any]], model: Any) -> Iterator[Event]:
    source = step.get("source")
    if source not in ("user", "agent", "system"):
        raise ValueError(f"unknown source {show(source, 40)}")
    events: list[Event] = []
    if source == "agent" and step.get("metrics") and not step.get("is_copied_context"):
        events.append(model_step(step["metrics"], step.get("model_name") or model))
    if source != "system":
        events += read_content(step.get("message"), UserStep if source == "user" else AnswerStep)
    calls = [
        call(each.get("function_name"), each.get("arguments"), each.get("tool_call_id"))
        for each in objects(step.get("tool_calls"), "tool_calls")
    ]
    for event in (*events, *calls):
        if not isinstance(event, Result):
            event.start = seconds(step.get("timestamp"))
        yield event
    named = [each for each in seen if each.get("source_call_id")]
    yield from (result(each["source_call_id"], None, each.get("content")) for each in named)
    # Results that name no call belong to the last ones: a terminal is read once, after a batch of commands.
    open_calls = [each for each in calls if all(each.id != name(other["source_call_id"]) for other in named)]
    unnamed = [each for each in seen if not each.get("source_call_id")]
    pairs = list(zip(reversed(open_calls), reversed(unnamed), strict=False))
    yield from (result(asked.id, asked.tool, each.get("content")) for asked, each in reversed(pairs))
