"""Reads LangChain messages, as `messages_to_dict`, `model_dump` and `dumpd` write them."""

from collections.abc import Iterator
from typing import Any

from roadtest.traces.events import Event, Result
from roadtest.traces.fields import first, mapping, name, objects
from roadtest.traces.messages import chat
from roadtest.traces.stops import stop_reason

_ROLES = {"human": "user", "ai": "assistant", "tool": "tool", "function": "tool", "system": "system", "chat": None}
_CALL_BLOCKS = ("tool_use", "tool_call", "tool_call_chunk", "function_call")


def unwrapped(item: dict[str, Any]) -> dict[str, Any] | None:
    """Returns a LangChain message's fields and its `type`, or None if the item is something else."""
    kind, fields = item.get("type"), item
    if kind == "constructor" and isinstance(path := item.get("id"), list) and path:
        kind, fields = path[-1], mapping(item.get("kwargs"))
    elif isinstance(item.get("data"), dict):
        fields = item["data"]
    if not isinstance(kind, str) or "content" not in fields or "tool" in fields:
        return None
    kind = kind.removesuffix("Chunk").removesuffix("Message").lower()
    return {**fields, "type": kind} if kind in _ROLES else None


def claims(item: dict[str, Any]) -> bool:
    return unwrapped(item) is not None


def read(item: dict[str, Any]) -> Iterator[Event]:
    fields = unwrapped(item) or {}
    message = {**fields, "role": _ROLES[fields["type"]] or str(fields.get("role"))}
    if fields["type"] == "ai":
        about, extra = mapping(fields.get("response_metadata")), mapping(fields.get("additional_kwargs"))
        calls = objects(fields.get("tool_calls"), "tool_calls")
        calls = calls + objects(fields.get("invalid_tool_calls"), "invalid_tool_calls")
        message |= {
            "tool_calls": calls,
            "function_call": extra.get("function_call"),
            "usage": fields.get("usage_metadata") or first(about, "token_usage", "usage"),
            "model": first(about, "model_name", "model"),
            "id": about.get("id"),
            "content": _without_calls(fields["content"]) if calls else fields["content"],
        }
    for event in chat.read(message):
        if fields["type"] == "ai" and not isinstance(event, Result):
            event.agent = name(fields.get("name"))
        yield event


def _without_calls(content: Any) -> Any:
    """Drops the call blocks. `tool_calls` lists the same calls, and is complete even if the reply was streamed."""
    if not isinstance(content, list):
        return content
    return [part for part in content if mapping(part).get("type") not in _CALL_BLOCKS]


def as_chunk(item: dict[str, Any]) -> dict[str, Any] | None:
    """Returns a streamed `AIMessageChunk` as a partial message. None for anything else."""
    kind = item["id"][-1:] if isinstance(item.get("id"), list) else [item.get("type")]
    if kind != ["AIMessageChunk"] or (fields := unwrapped(item)) is None:
        return None
    about = mapping(fields.get("response_metadata"))
    calls = fields.get("tool_call_chunks") or fields.get("tool_calls")
    calls = calls or mapping(fields.get("additional_kwargs")).get("tool_calls")
    return {
        "function_call": mapping(fields.get("additional_kwargs")).get("function_call") if not calls else None,
        "id": fields.get("id"),
        "model": first(about, "model_name", "model"),
        "usage": fields.get("usage_metadata") or first(about, "token_usage", "usage"),
        "content": _without_calls(fields["content"]) if calls else fields["content"],
        "tool_calls": calls,
        "finish_reason": stop_reason(about) or ("stop" if fields.get("chunk_position") == "last" else None),
        "may_be_whole": True,
    }
