"""Read a log of a conversation's messages, in any provider's or framework's form, with the response beside them."""

from collections.abc import Iterator
from typing import Any

from roadtest.core.text import Text
from roadtest.core.trace import ModelStep, ToolStep, Trace, UserStep
from roadtest.core.values import Json, show
from roadtest.traces import gaps
from roadtest.traces.events import Event, Result
from roadtest.traces.fields import (
    data,
    first,
    mapping,
)
from roadtest.traces.formats.plain import REPLY_KEYS, build_trace, unread_calls
from roadtest.traces.hidden import is_placeholder, is_printed_response
from roadtest.traces.messages import is_message, read_messages
from roadtest.traces.messages.pieces import joined
from roadtest.traces.outcomes import Options
from roadtest.traces.stops import stop_reason

_HISTORY_KEYS = ("messages", "all_messages", "items", "input", "contents", "history", "conversation")
_OTHER_REPLY_KEYS = ("outputs", "result", "reply", "response_body", "raw_response", "new_items", "new_messages")
"""These are read only if they hold messages, since logs use the same words for other things."""


def _history(record: dict[str, Any]) -> list[Any] | None:
    for holder in (record, mapping(record.get("request"))):
        for key in _HISTORY_KEYS:
            if isinstance(found := data(holder.get(key)), list) and any(map(is_message, found[:20])):
                return found
    return None


def claims(record: dict[str, Any]) -> bool:
    """Recognise a list of messages, in an object that may also hold the response and the plain format's fields."""
    return _history(record) is not None


def read(record: dict[str, Any], options: Options) -> Iterator[Trace]:
    messages = _history(record) or []
    events = read_messages(messages)
    fields = {key: value for key, value in record.items() if key != "request" and data(value) != messages}
    fields["model"] = first(mapping(record.get("request")) | record, "model", "modelId", "model_name")
    beside = {key: value for key, value in record.items() if key not in (*_HISTORY_KEYS, "role", "type")}
    unread = []
    for key in (*REPLY_KEYS, *_OTHER_REPLY_KEYS):
        reply = data(fields.get(key))
        if replies := _replies_in(reply):
            events = _continued(events, read_messages(replies, f"`{key}`, "))
            del fields[key]
        elif key not in REPLY_KEYS or not reply:
            continue
        elif is_placeholder(reply) or is_printed_response(reply) or (key != "output" and _is_object(fields[key])):
            shown = show(fields.pop(key), 60)
            unread.append(Text(f"`{key}` has an unknown shape: {shown}", f"`{key}` 的结构无法识别：{shown}"))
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
    for cause in unread + unread_calls(fields | {"messages": [fields.get("messages"), said]}, events):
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
