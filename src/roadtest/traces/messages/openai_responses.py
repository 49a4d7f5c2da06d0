"""Reads and writes the format of OpenAI's Responses API. The OpenAI Agents SDK keeps its history in the same items."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any
from uuid import uuid4

from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import ToolStep
from roadtest.traces.events import Event, call, result
from roadtest.traces.fields import first, mapping, name, objects
from roadtest.traces.messages import chat, openai_chat
from roadtest.traces.messages.neutral import (
    AssistantMessage,
    Completion,
    Message,
    SystemMessage,
    ToolCall,
    ToolMessage,
    unfinished_reason,
)
from roadtest.traces.messages.parts import text_of
from roadtest.traces.outcomes import error_of
from roadtest.traces.usage import model_step

NAME = "openai_responses"
CALL_ID = "call_id"

_CALLS = ("function_call", "custom_tool_call")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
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
        raise ValueError(
            Text(f"cannot read an item of type {item.get('type')!r}", f"无法读取类型为 {item.get('type')!r} 的条目")
        )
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


def read_response(response: dict[str, Any], author: str) -> Completion:
    """Reads a whole response from the model `author`. Raises ValueError if it holds no reply."""
    items = objects(response.get("output"), "output")
    if response.get("output") is None or response.get("status") in ("failed", "cancelled", "queued"):
        raise ValueError("no output")
    reply = AssistantMessage(
        content="".join(text_of(item.get("content")) for item in items if item.get("type") == "message"),
        calls=tuple(map(_read_call, call_entries(items))),
        unfinished=unfinished_reason(_status(response, items), has_calls=bool(call_entries(items))),
        author=author,
        private=items,
    )
    return Completion(reply, model_step(response.get("usage"), id=response.get("id")))


def _status(response: dict[str, Any], items: list[dict[str, Any]]) -> Any:
    """Returns how a response ended. Some servers call it completed, and mark only the item that was cut off."""
    written = [item for item in items if item.get("type") in ("message", *_CALLS)]
    is_cut = any(item.get("status") == "incomplete" for item in written)
    reason = mapping(response.get("incomplete_details")).get("reason")
    return reason or ("incomplete" if is_cut else response.get("status"))


def _read_call(item: dict[str, Any]) -> ToolCall:
    arguments = item.get("arguments") if item["type"] == "function_call" else {"input": item.get("input")}
    return ToolCall(name(item.get("call_id")) or "", name(item.get("name")) or "", arguments)


def write_request(messages: Sequence[Message], tools: Sequence[ToolInfo], author: str) -> dict[str, Any]:
    """Builds a request's `input` and `tools`. Reasoning is sent back only with the messages that `author` wrote."""
    request: dict[str, Any] = {"input": [item for message in messages for item in _write_items(message, author)]}
    if tools:
        request["tools"] = [_write_tool(tool) for tool in tools]
    return request


def _write_items(message: Message, author: str) -> list[dict[str, Any]]:
    if isinstance(message, ToolMessage):
        return [{"type": "function_call_output", "call_id": message.call_id, "output": message.content}]
    if not isinstance(message, AssistantMessage):
        return [{"role": "system" if isinstance(message, SystemMessage) else "user", "content": message.content}]
    if message.author == author:
        return list(message.private)
    items: list[dict[str, Any]] = [{"role": "assistant", "content": message.content}] if message.content else []
    for each in message.calls:
        arguments = json.dumps(each.args or {}, ensure_ascii=False)
        items.append({"type": "function_call", "call_id": each.id, "name": each.name, "arguments": arguments})
    return items


def _write_tool(tool: ToolInfo) -> dict[str, Any]:
    """Turns off strict mode, which is the default here and makes every argument required."""
    parameters = {"type": "object", "properties": {}, **(tool.parameters or {})}
    head = {"type": "function", "name": tool.name, "description": tool.description}
    return {**head, "parameters": parameters, "strict": False}


# The rest is what the proxy needs. `models.codecs.Codec` describes each function.


def write_history(messages: Sequence[Message]) -> list[dict[str, Any]]:
    return list(write_request(messages, (), "")["input"])


def write_response(text: str, model: str) -> dict[str, Any]:
    head = {"id": f"resp_{uuid4().hex}", "object": "response", "created_at": 0, "model": model, "status": "completed"}
    message = {"type": "message", "id": f"msg_{uuid4().hex}", "role": "assistant", "status": "completed"}
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    return {
        **head,
        "output": [{**message, "content": [{"type": "output_text", "text": text, "annotations": []}]}],
        "usage": {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0, **details},
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def write_error(status: int, message: str) -> dict[str, Any]:
    return openai_chat.write_error(status, message)


def read_history(request: dict[str, Any]) -> list[dict[str, Any]]:
    given = request.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else objects(given, "input")


def with_history(request: dict[str, Any], items: list[dict[str, Any]]) -> dict[str, Any]:
    """Gives the result of a custom tool the type that its call asks for."""
    custom = {item.get("call_id") for item in items if item.get("type") == "custom_tool_call"}
    typed = [
        {**item, "type": "custom_tool_call_output"} if "output" in item and item.get("call_id") in custom else item
        for item in items
    ]
    return {**request, "input": typed}


def is_reply(item: dict[str, Any]) -> bool:
    kind = str(item.get("type"))
    return item.get("role") == "assistant" or kind in ("reasoning", "item_reference") or kind.endswith("_call")


def reply_items(response: dict[str, Any], request: dict[str, Any]) -> list[dict[str, Any]]:
    """Leaves out reasoning that the provider neither stored nor gave out, and so could not read again."""
    items = objects(response.get("output"), "output")
    if request.get("store") is not False:
        return items
    return [item for item in items if item.get("type") != "reasoning" or first(item, "encrypted_content", "content")]


def call_entries(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [item for item in items if item.get("type") in _CALLS]


def with_calls(items: list[dict[str, Any]], entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    referenced = {entry.get("id") for entry in entries} - {None}
    return [*(item for item in items if item.get("type") not in _CALLS and item.get("id") not in referenced), *entries]


def without_calls(response: dict[str, Any], ids: Collection[str]) -> dict[str, Any]:
    return {**response, "output": [item for item in response["output"] if item.get("call_id") not in ids]}


def with_results(item: dict[str, Any], results: Mapping[str, ToolMessage]) -> dict[str, Any]:
    replaced = results.get(str(item.get("call_id"))) if "output" in item else None
    return item if replaced is None else {**item, "output": replaced.content}


def ends_reply(event: dict[str, Any]) -> bool:
    return event.get("type") in _LAST_EVENTS


def read_stream(events: list[dict[str, Any]]) -> dict[str, Any]:
    """The last event holds the whole response. Without it, or if its output is empty, the finished items are used."""
    response: dict[str, Any] = {}
    items = []
    for event in events:
        response = mapping(event.get("response")) or response
        if event.get("type") == "response.output_item.done":
            items.append(event.get("item"))
        elif event.get("type") == "error":
            response = {**response, "status": "failed", "error": event.get("error") or event}
    return {**response, "object": "response", "output": response.get("output") or items}


def write_stream(response: dict[str, Any]) -> list[dict[str, Any]]:
    started: dict[str, Any] = {**response, "status": "in_progress", "output": [], "usage": None}
    events: list[dict[str, Any]] = [{"type": "created", "response": started}]
    for index, item in enumerate(response["output"]):
        events += [{**event, "output_index": index} for event in _item_events(item)]
    events.append({"type": response.get("status") or "completed", "response": response})
    return [{**event, "type": f"response.{event['type']}", "sequence_number": at} for at, event in enumerate(events)]


def _item_events(item: dict[str, Any]) -> Iterator[dict[str, Any]]:
    place = {"item_id": item.get("id")}
    if item.get("type") == "message":
        yield {"type": "output_item.added", "item": {**item, "content": []}}
        for index, part in enumerate(item["content"]):
            at, is_text = {**place, "content_index": index}, part.get("type") == "output_text"
            yield {"type": "content_part.added", **at, "part": {**part, "text": ""} if is_text else part}
            if is_text:
                yield {"type": "output_text.delta", **at, "delta": part["text"], "logprobs": []}
                yield {"type": "output_text.done", **at, "text": part["text"], "logprobs": []}
            yield {"type": "content_part.done", **at, "part": part}
    elif item.get("type") == "function_call":
        yield {"type": "output_item.added", "item": {**item, "arguments": ""}}
        yield {"type": "function_call_arguments.delta", **place, "delta": item["arguments"]}
        yield {"type": "function_call_arguments.done", **place, "name": item["name"], "arguments": item["arguments"]}
    else:
        yield {"type": "output_item.added", "item": item}
    yield {"type": "output_item.done", "item": item}
