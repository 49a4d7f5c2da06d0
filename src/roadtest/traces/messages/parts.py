"""Reads a message's content: text, or the blocks of Anthropic, Gemini, Bedrock, Vercel and OpenTelemetry GenAI."""

import re
from collections.abc import Iterator
from typing import Any

from roadtest.core.trace import AnswerStep, ToolStep, UserStep
from roadtest.core.values import Json, show
from roadtest.traces.events import Event, approval, call, result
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
    """Reads the calls and results in a message's content. Its text becomes one step of the type `speaker`."""
    if content is None:
        return []
    if isinstance(content, dict) and "type" not in content and content.keys().isdisjoint(_KEYED_CALLS):
        content = words(content)  # a structured answer
    texts: list[str] = []
    events: list[Event] = []
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict) and (found := list(_tool_events(part))):
            events += found
        else:
            texts.append(_part_text(part))
    if speaker is not None and (text := "\n".join(filter(None, texts))).strip():
        # Put the text after any results and before the first call.
        place = next((at for at, event in enumerate(events) if isinstance(event, ToolStep)), len(events))
        events.insert(place, speaker(content=text))
    return events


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
        raise ValueError(f"cannot read a block of type {show(first(part, *_TYPE))}, which may be a tool call")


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
