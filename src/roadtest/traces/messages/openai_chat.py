"""Reads and writes OpenAI's chat completions format, which DeepSeek, Qwen, vLLM and Ollama also use.

The log importer and the model client share these functions, so both find the same calls in a message.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any
from uuid import uuid4

from roadtest.core.tools import ToolInfo
from roadtest.traces.fields import data, first, mapping, name, objects
from roadtest.traces.messages.neutral import (
    AssistantMessage,
    Completion,
    Message,
    SystemMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from roadtest.traces.messages.parts import text_of
from roadtest.traces.usage import model_step

_FAILED = ("error", "insufficient_system_resource")


def read_tool_calls(message: dict[str, Any]) -> list[ToolCall]:
    """Reads an assistant message's `tool_calls`, or its older `function_call`. Raises ValueError if malformed."""
    listed = data(first(message, "tool_calls", "toolCalls"))
    entries = objects(listed or mapping(message.get("additional_kwargs")).get("tool_calls") or None, "tool_calls")
    if not entries and message.get("function_call"):
        entries = [mapping(message["function_call"])]
    return [_read_tool_call(entry) for entry in entries]


def _read_tool_call(entry: dict[str, Any]) -> ToolCall:
    """Reads one call, either nested under `function` as OpenAI writes it, or flat as frameworks log it."""
    inner = mapping(first(entry, "function", "custom")) or entry
    tool = first(inner, "name", "toolName", "tool_name")
    arguments = first(inner, "arguments", "args", "input", "parameters")
    if entry.get("custom") is not None:
        arguments = {"input": arguments}
    id = name(first(entry, "id", "toolCallId", "tool_call_id"))
    return ToolCall(id or "", tool if isinstance(tool, str) else "", arguments, entry.get("extra_content"))


def first_choice(response: dict[str, Any]) -> dict[str, Any]:
    """Returns a response's first choice, or an empty one if it has none."""
    return next(iter(objects(response.get("choices"), "choices")), {})


def read_response(response: dict[str, Any], author: str) -> Completion:
    """Reads a whole response from the model `author`. Raises ValueError if it holds no reply."""
    choice = first_choice(response)
    message = choice.get("message")
    if not isinstance(message, dict) or choice.get("finish_reason") in _FAILED:
        raise ValueError("no choices")
    content = message.get("content")
    if not isinstance(content, str | list | None):
        raise ValueError("the content is neither text nor a list of parts")
    reply = AssistantMessage(
        content=text_of(content) or text_of(message.get("refusal")),
        calls=tuple(_with_unique_ids(read_tool_calls(message))),
        truncated=choice.get("finish_reason") == "length",
        author=author,
        private=message.get("reasoning_content"),
    )
    return Completion(reply, model_step(response.get("usage"), id=response.get("id")))


def _with_unique_ids(calls: list[ToolCall]) -> Iterator[ToolCall]:
    """Gives a new id to each call whose id is missing or repeated, as it is on some servers."""
    seen = {""}
    for call in calls:
        yield replace(call, id=f"call_{uuid4().hex[:12]}") if call.id in seen else call
        seen.add(call.id)


def write_request(messages: Sequence[Message], tools: Sequence[ToolInfo], model: str, author: str) -> dict[str, Any]:
    """Builds a request's `messages` and `tools`. Reasoning is sent back only with the messages that `author` wrote."""
    request: dict[str, Any] = {"messages": []}
    for message in messages:
        match message:
            case SystemMessage():
                written = {"role": "system", "content": message.content}
            case UserMessage():
                written = {"role": "user", "content": message.content}
            case ToolMessage():
                written = {"role": "tool", "tool_call_id": message.call_id, "content": message.content}
            case AssistantMessage():
                written = _write_assistant(message, model, with_reasoning=bool(tools) and message.author == author)
        request["messages"].append(written)
    if tools:
        request["tools"] = [_write_tool(tool) for tool in tools]
    return request


def _write_assistant(message: AssistantMessage, model: str, *, with_reasoning: bool) -> dict[str, Any]:
    written: dict[str, Any] = {"role": "assistant", "content": message.content or (None if message.calls else "")}
    # DeepSeek refuses a tool loop without `reasoning_content`, even on calls that another model made.
    if with_reasoning and message.private is not None:
        written["reasoning_content"] = message.private
    elif not with_reasoning and message.calls and "deepseek" in model.lower():
        written["reasoning_content"] = ""
    for call in message.calls:
        # Servers parse earlier arguments again, and refuse the whole request if they are not JSON.
        function = {"name": call.name, "arguments": json.dumps(call.args or {}, ensure_ascii=False)}
        entry = {"id": call.id, "type": "function", "function": function}
        if with_reasoning and call.private:
            entry["extra_content"] = call.private
        written.setdefault("tool_calls", []).append(entry)
    return written


def _write_tool(tool: ToolInfo) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {}, **(tool.parameters or {})}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}
