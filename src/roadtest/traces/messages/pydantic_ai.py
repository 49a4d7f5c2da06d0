"""Reads pydantic-ai's `ModelRequest` and `ModelResponse`, as `all_messages_json` writes them."""

from collections.abc import Iterator
from typing import Any

from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, UserStep
from roadtest.traces.events import Event, Result, call, result
from roadtest.traces.fields import first, objects, seconds
from roadtest.traces.messages.parts import read_content
from roadtest.traces.outcomes import error_of
from roadtest.traces.usage import model_step


def claims(item: dict[str, Any]) -> bool:
    return item.get("kind") in ("request", "response") and "parts" in item


def read(item: dict[str, Any]) -> Iterator[Event]:
    sent = seconds(item.get("timestamp"))
    if item["kind"] == "response":
        step = model_step(item.get("usage"), item.get("model_name"), first(item, "provider_response_id", "vendor_id"))
        if (asked := seconds(item.get("request_timestamp"))) is not None and sent is not None:
            step.start, step.end = asked, max(asked, sent)
        yield step
    for part in objects(item["parts"], "parts"):
        at = seconds(part.get("timestamp")) or sent
        for event in _part(part, str(part.get("part_kind"))):
            if isinstance(event, Result):
                event.end = at
            else:
                event.start = at
            yield event


def _part(part: dict[str, Any], kind: str) -> Iterator[Event]:
    id, tool, content = part.get("tool_call_id"), part.get("tool_name"), part.get("content")
    if kind == "user-prompt":
        yield from read_content(content, UserStep)
    elif kind == "text":
        yield from read_content(content, AnswerStep)
    elif kind.endswith("tool-call"):
        yield call(tool, part.get("args") or {}, id)
    elif kind.endswith("tool-return"):
        outcome = result(id, tool, content, failed=part.get("outcome") not in (None, "success"))
        outcome.stage = "denied" if part.get("outcome") == "denied" else "executed"
        yield outcome
    elif kind == "retry-prompt" and tool:
        outcome = result(id, tool, content)
        outcome.error = error_of(content, "INVALID_ARGUMENT" if isinstance(content, list) else None)
        yield outcome
    elif tool:
        raise ValueError(
            Text(
                f"cannot read a part of kind {kind!r}, which names the tool {tool!r}",
                f"无法读取类型为 {kind!r} 的片段，其中提到了工具 {tool!r}",
            )
        )
