"""Reads the items of OpenAI's Responses API, which the OpenAI Agents SDK also keeps as its history."""

from collections.abc import Iterator
from typing import Any

from roadtest.core.trace import ToolStep
from roadtest.traces.events import Event, call, result
from roadtest.traces.fields import first, mapping, objects
from roadtest.traces.messages import chat
from roadtest.traces.outcomes import error_of
from roadtest.traces.usage import model_step

_SILENT = ("reasoning", "compaction", "item_reference", "mcp_list_tools", "mcp_approval_request")
_NOT_ARGUMENTS = ("type", "id", "call_id", "status", "results", "result", "outputs")


def claims(item: dict[str, Any]) -> bool:
    kind = item.get("type")
    if item.get("object") == "response" or isinstance(item.get("raw_item"), dict):
        return True
    if not isinstance(kind, str) or "role" in item or kind in ("tool_call", "model_call", "llm_call"):
        return False
    return kind.endswith(("_call", "_call_output", "_call_result", "_approval_response")) or kind in _SILENT


def read(item: dict[str, Any]) -> Iterator[Event]:
    if item.get("object") == "response":
        yield model_step(item.get("usage"), item.get("model"), item.get("id"))
        for each in objects(item.get("output"), "output"):
            yield from _nested(each)
    elif isinstance(item.get("raw_item"), dict):
        yield from _nested(item["raw_item"])
    else:
        yield from _item(item, item["type"], first(item, "call_id", "callId", "id"))


def _nested(item: dict[str, Any]) -> Iterator[Event]:
    if not claims(item) and not chat.claims(item):
        raise ValueError(f"cannot read an item of type {item.get('type')!r}")
    return read(item) if claims(item) else chat.read(item)


def _item(item: dict[str, Any], kind: str, id: Any) -> Iterator[Event]:
    if kind == "function_call":
        yield call(item.get("name"), item.get("arguments"), id)
    elif kind == "custom_tool_call":
        yield call(item.get("name"), {"input": item.get("input")}, id)
    elif kind == "mcp_call":
        yield call(item.get("name"), item.get("arguments"), id)
        if item.get("error") or item.get("output") is not None:
            yield result(id, None, item.get("error") or item["output"], failed=bool(item.get("error")))
    elif kind.endswith(("_call_output", "_call_result")):
        output = item.get("output")
        output = [output] if mapping(output).get("type") == "text" else output
        yield result(id, None, output, failed=item.get("status") == "failed")
    elif kind.endswith("_call"):
        yield _hosted(item, kind.removesuffix("_call"), id)


def _hosted(item: dict[str, Any], tool: str, id: Any) -> ToolStep:
    """Reads a call of a built-in tool. One with a `call_id` runs at the client, and its result is a later item."""
    args = mapping(item.get("action")) or {key: value for key, value in item.items() if key not in _NOT_ARGUMENTS}
    step = call(tool, args, id)
    if "call_id" not in item and item.get("status") in ("completed", "failed"):
        step.result = first(item, "results", "outputs", "result")
        step.captured = "status" if step.result is None else "result"
        step.error = error_of(item.get("error")) if item["status"] == "failed" else None
    return step
