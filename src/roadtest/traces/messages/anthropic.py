"""Reads and writes Anthropic's messages format. Blocks that turn up in logs are read by `parts`."""

import re
from collections.abc import Sequence
from typing import Any

from roadtest.core.tools import ToolInfo
from roadtest.traces.fields import name, objects
from roadtest.traces.messages.neutral import (
    AssistantMessage,
    Completion,
    Message,
    SystemMessage,
    ToolCall,
    ToolMessage,
)
from roadtest.traces.messages.parts import text_of
from roadtest.traces.usage import model_step


def read_response(response: dict[str, Any], author: str) -> Completion:
    """Reads a whole response from the model `author`. Raises ValueError if it holds no reply."""
    blocks = objects(response.get("content"), "content")
    if not blocks and (response.get("content") is None or response.get("stop_reason") is None):
        raise ValueError("no content")
    uses = [block for block in blocks if block.get("type") == "tool_use"]
    reply = AssistantMessage(
        content=text_of(blocks),
        calls=tuple(ToolCall(name(use.get("id")) or "", name(use.get("name")) or "", use.get("input")) for use in uses),
        truncated=response.get("stop_reason") == "max_tokens",
        author=author,
        private=[block for block in blocks if block.get("type") != "text" or text_of([block]).strip()],
    )
    return Completion(reply, model_step(response.get("usage"), id=response.get("id")))


def write_request(messages: Sequence[Message], tools: Sequence[ToolInfo], author: str) -> dict[str, Any]:
    """Builds a request's `messages`, `system` and `tools`. Thinking is sent back only if `author` wrote it."""
    turns: list[dict[str, Any]] = []
    for message in messages:
        if isinstance(message, SystemMessage) or not (blocks := _write_blocks(message, author)):
            continue
        role = "assistant" if isinstance(message, AssistantMessage) else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks  # the results of parallel calls must share one turn
        else:
            turns.append({"role": role, "content": blocks})
    request: dict[str, Any] = {"messages": turns}
    if system := "\n\n".join(each.content for each in messages if isinstance(each, SystemMessage)):
        request["system"] = system
    if tools:
        request["tools"] = [_write_tool(tool) for tool in tools]
    return request


def _write_blocks(message: Message, author: str) -> list[dict[str, Any]]:
    if isinstance(message, ToolMessage):
        result = {"content": message.content, "is_error": message.failed}
        return [{"type": "tool_result", "tool_use_id": _valid_id(message.call_id), **result}]
    text = [{"type": "text", "text": message.content}] if message.content.strip() else []
    if not isinstance(message, AssistantMessage):
        return text
    if message.author == author:
        return list(message.private)  # thinking blocks are signed, and must be sent back unchanged
    uses = [{"id": _valid_id(call.id), "name": call.name, "input": call.args or {}} for call in message.calls]
    return [*text, *({"type": "tool_use", **use} for use in uses)]


def _write_tool(tool: ToolInfo) -> dict[str, Any]:
    schema = {"type": "object", **(tool.parameters or {})}
    return {"name": tool.name, "description": tool.description, "input_schema": schema}


def _valid_id(call_id: str) -> str:
    """Replaces the characters that Anthropic refuses in an id, which another provider may have used."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id)
