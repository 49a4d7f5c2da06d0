"""Reads a message's content: text, or the blocks of Anthropic, Gemini, Bedrock, Vercel and OpenTelemetry GenAI."""

import re
from collections.abc import Iterator
from typing import Any

from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, ToolStep, UserStep
from roadtest.core.values import Json, show
from roadtest.traces.events import Event, Result, approval, call, result
from roadtest.traces.fields import first, mapping, words

_ID = ("tool_use_id", "tool_call_id", "toolCallId", "toolUseId", "call_id", "id")
_NAME = ("name", "toolName", "tool_name")
_ARGS = ("input", "arguments", "args", "tool_kwargs")
_TYPE = ("type", "block_type", "content_type")
_VALUE = ("content", "response", "result", "output")
_KEYED_CALLS = ("function_call", "functionCall", "toolUse")
_KEYED_RESULTS = ("function_response", "functionResponse", "toolResult")
_TEXT = (None, "text", "input_text", "output_text", "refusal")


def read_content(content: Json, speaker: type[UserStep | AnswerStep] | None) -> list[Event]:
    """Reads the text, calls and results in a message's content. The text becomes steps of the type `speaker`."""
    if content is None:
        return []
    if isinstance(content, dict) and "type" not in content and content.keys().isdisjoint(_KEYED_CALLS):
        content = words(content)  # a structured answer
    events: list[Event] = []
    for parts in _replies(content if isinstance(content, list) else [content]):
        events += _read_reply(parts, speaker)
    return events


def _replies(parts: list[Any]) -> Iterator[list[Any]]:
    """Splits a message into the model's replies. A Vercel UI message holds several, and marks where each starts."""
    has_marks = any(isinstance(part, dict) and part.get("type") == "step-start" for part in parts)
    reply: list[Any] = []
    for part in parts:
        if reply and _starts_reply(part, reply[-1], has_marks=has_marks):
            yield reply
            reply = []
        reply.append(part)
    yield reply


def _starts_reply(part: Json, previous: Json, *, has_marks: bool) -> bool:
    if has_marks:
        return isinstance(part, dict) and part.get("type") == "step-start"
    if (before := _invocation_in(previous)) is None:
        return False
    return (now := _invocation_in(part)) is None or now.get("step") != before.get("step")


def _read_reply(parts: list[Any], speaker: type[UserStep | AnswerStep] | None) -> list[Event]:
    """Text comes after the results that precede it, and before the calls whose results its writer had not seen."""
    events: list[Event] = []
    later_results: list[Event] = []
    texts: list[str] = []

    def add_text() -> None:
        if speaker is not None and (text := "\n".join(filter(None, texts))).strip():
            place = len(events)
            while place and isinstance(events[place - 1], ToolStep):
                place -= 1
            events.insert(place, speaker(content=text))
        texts.clear()

    for part in parts:
        if not (found := list(_tool_events(part)) if isinstance(part, dict) else []):
            texts.append(_part_text(part))
        for event in found:
            if isinstance(event, Result) and _invocation_in(part) is not None and not part.get("providerExecuted"):
                later_results.append(event)  # the tool ran once the reply was whole
                continue
            if isinstance(event, Result) and speaker is AnswerStep:
                add_text()
            events.append(event)
    add_text()
    return events + later_results


def _invocation_in(part: Json) -> dict[str, Any] | None:
    """Returns the call in a part of a Vercel UI message, which holds it together with its outcome."""
    if not isinstance(part, dict):
        return None
    return mapping(part.get("toolInvocation")) or (part if "toolCallId" in part and "state" in part else None)


def text_of(content: Json) -> str:
    """Joins the text of a message's content, leaving out thoughts, images and calls."""
    if content is None:
        return ""
    return "".join(map(_part_text, content if isinstance(content, list) else [content]))


def _part_text(part: Json) -> str:
    if not isinstance(part, dict):
        return words(part)
    if first(part, *_TYPE) not in _TEXT or part.get("thought"):
        return ""
    return words(first(part, "text", "content", "refusal") or "")


def is_block(value: Json) -> bool:
    """Whether a value is a provider's content block, and not an item of a structured answer."""
    if not isinstance(value, dict):
        return False
    if "type" not in value:
        return len(value) == 1 and not value.keys().isdisjoint(("text", *_KEYED_CALLS, *_KEYED_RESULTS))
    return value["type"] in ("text", "tool_use", "tool_result") or (value["type"] == "function" and "function" in value)


def _kind(part: dict[str, Any]) -> str:
    """Returns a block's type. It is inferred for blocks that were dataclasses, as in the Claude Agent SDK."""
    if kind := first(part, *_TYPE):
        return str(kind).replace("-", "_")
    if "tool_use_id" in part:
        return "tool_result"
    return "tool_use" if "name" in part and not part.keys().isdisjoint(_ARGS) else ""


def _tool_events(part: dict[str, Any]) -> Iterator[Event]:
    """Yields a block's calls and results. Raises ValueError for an unknown block that may be a call."""
    kind = _kind(part)
    if isinstance(inner := first(part, *_KEYED_CALLS), dict):
        yield call(first(inner, *_NAME), first(inner, *_ARGS) or {}, first(inner, *_ID))
    elif isinstance(inner := first(part, *_KEYED_RESULTS), dict):
        yield _result(inner)
    elif not kind and (inner := mapping(first(part, "toolCall", "tool_call", "tool_use"))):
        yield call(first(inner, *_NAME, "toolType", "tool_type"), first(inner, *_ARGS), first(inner, *_ID))
    elif not kind and (inner := mapping(first(part, "toolResponse", "tool_response", "tool_result"))):
        yield _result(inner)
    elif inner := mapping(first(part, "executableCode", "executable_code")):  # Gemini runs the code itself
        yield call("code_execution", {"code": inner.get("code")}, inner.get("id"))
    elif inner := mapping(first(part, "codeExecutionResult", "code_execution_result")):
        failed = not str(inner.get("outcome")).endswith("OK")
        yield result(inner.get("id"), "code_execution", inner.get("output"), failed=failed)
    elif kind == "tool_approval_request":
        yield approval(
            part.get("approvalId"), part.get("toolCallId") or mapping(part.get("toolCall")).get("toolCallId")
        )
    elif kind == "tool_approval_response":
        yield approval(part.get("approvalId"), approved=part.get("approved"))
    elif kind.endswith(("tool_use", "tool_call")) or kind in ("function_call", "function"):
        inner = mapping(first(part, "function", "server_tool_call")) or part
        yield call(first(part, *_NAME) or first(inner, *_NAME), first(inner, *_ARGS), first(part, *_ID))
    elif kind.endswith(("tool_result", "tool_call_response", "function_result", "tool_error")):
        yield _result(part, failed=kind.endswith("error"))
    elif "toolCallId" in part or "toolInvocation" in part:
        yield from _invocation(mapping(part.get("toolInvocation")) or part)
    elif re.search("(?i)tool|function|call", kind) and not re.search("(?i)approval|reference|definition", kind):
        raise ValueError(
            Text(
                f"cannot read a block of type {show(first(part, *_TYPE))}, which may be a tool call",
                f"无法读取类型为 {show(first(part, *_TYPE))} 的内容块，它可能是一次工具调用",
            )
        )


def _result(part: dict[str, Any], *, failed: bool = False) -> Event:
    value = first(part, *_VALUE, "error")
    is_denied = isinstance(value, dict) and "toolCallId" in part and value.get("type") == "execution-denied"
    failed = failed or first(part, "is_error", "isError") is True or part.get("status") == "error"
    if isinstance(value, dict) and "toolCallId" in part and "type" in value and value.keys() & {"value", "reason"}:
        failed = failed or str(value["type"]).startswith("error")
        value = first(value, "value", "reason")
    elif isinstance(value, list) and "toolUseId" in part and len(value) == 1:
        value = first(mapping(value[0]), "json", "text") or value
    elif isinstance(value, dict) and str(value.get("type")).endswith("tool_result_error"):
        failed = True
    outcome = result(first(part, *_ID), first(part, *_NAME), value, failed=failed)
    outcome.captured = not part.keys().isdisjoint(_VALUE)
    outcome.stage = "denied" if is_denied else "executed"
    return outcome


def _invocation(part: dict[str, Any]) -> Iterator[Event]:
    """Reads a Vercel UI part, which holds a call together with its outcome."""
    tool = part.get("toolName") or str(part.get("type") or "").removeprefix("tool-")
    yield call(tool, first(part, *_ARGS), part.get("toolCallId"))
    if part.get("state") == "output-denied":
        yield approval(part.get("toolCallId"), part.get("toolCallId"), approved=False)
    elif asked := mapping(part.get("approval")):
        yield approval(asked.get("id"), part.get("toolCallId"), asked.get("approved"))
    if part.get("state") in ("result", "output-available", "output-error"):
        value = first(part, "output", "result", "errorText")
        yield result(part.get("toolCallId"), tool, value, failed=part["state"] == "output-error")
