"""Reads and writes Anthropic's messages format. Blocks that turn up in logs are read by `parts`."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any
from uuid import uuid4

from roadtest.core.tools import ToolInfo
from roadtest.traces.fields import count, data, mapping, name, objects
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
from roadtest.traces.usage import model_step

NAME = "anthropic"
CALL_ID = "id"

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
_STREAMED_TEXT = ("text", "thinking", "signature")


def read_response(response: dict[str, Any], author: str) -> Completion:
    """Reads a whole response from the model `author`. Raises ValueError if it holds no reply."""
    blocks = objects(response.get("content"), "content")
    if not blocks and (response.get("content") is None or response.get("stop_reason") is None):
        raise ValueError("no content")
    uses = [block for block in blocks if block.get("type") == "tool_use"]
    reply = AssistantMessage(
        content=text_of(blocks),
        calls=tuple(ToolCall(name(use.get("id")) or "", name(use.get("name")) or "", use.get("input")) for use in uses),
        unfinished=unfinished_reason(response.get("stop_reason"), has_calls=bool(uses)),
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


# The rest is what the proxy needs. `models.codecs.Codec` describes each function.


def write_history(messages: Sequence[Message]) -> list[dict[str, Any]]:
    return list(write_request(messages, (), "")["messages"])


def write_response(text: str, model: str) -> dict[str, Any]:
    head = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "model": model}
    end = {"stop_reason": "end_turn", "stop_sequence": None, "usage": {"input_tokens": 0, "output_tokens": 0}}
    return {**head, "content": [{"type": "text", "text": text}], **end}


def write_error(status: int, message: str) -> dict[str, Any]:
    return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}}


def read_history(request: dict[str, Any]) -> list[dict[str, Any]]:
    if request.get("messages") is None:
        raise ValueError("no messages")
    return objects(request["messages"], "messages")


def with_history(request: dict[str, Any], items: list[dict[str, Any]]) -> dict[str, Any]:
    """Joins neighbouring turns of one role where they hold calls or results, which must share a turn."""
    turns: list[dict[str, Any]] = []
    for item in items:
        is_same_role = bool(turns) and turns[-1].get("role") == item.get("role")
        both = [*_blocks(turns[-1]), *_blocks(item)] if is_same_role else []
        if any(block.get("type") in ("tool_use", "tool_result") for block in both):
            turns[-1] = {**turns[-1], "content": both}
        else:
            turns.append(item)
    return {**request, "messages": turns}


def _blocks(item: dict[str, Any]) -> list[dict[str, Any]]:
    content = item.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else objects(content, "content")


def is_reply(item: dict[str, Any]) -> bool:
    return item.get("role") == "assistant"


def reply_items(response: dict[str, Any], request: dict[str, Any]) -> list[dict[str, Any]]:
    """Leaves out blocks of blank text, which are refused in a request."""
    blocks = [block for block in _blocks(response) if block.get("type") != "text" or text_of([block]).strip()]
    return [{"role": "assistant", "content": blocks}]


def call_entries(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [block for item in items for block in _blocks(item) if block.get("type") == "tool_use"]


def with_calls(items: list[dict[str, Any]], entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    others = [block for block in _blocks(items[-1]) if block.get("type") != "tool_use"]
    return [*items[:-1], {**items[-1], "content": [*others, *entries]}]


def without_calls(response: dict[str, Any], ids: Collection[str]) -> dict[str, Any]:
    kept = [block for block in _blocks(response) if block.get("type") != "tool_use" or block.get("id") not in ids]
    return {**response, "content": kept}


def with_results(item: dict[str, Any], results: Mapping[str, ToolMessage]) -> dict[str, Any]:
    def replaced(block: dict[str, Any]) -> dict[str, Any]:
        result = results.get(str(block.get("tool_use_id")))
        return block if result is None else {**block, "content": result.content, "is_error": result.failed}

    return {**item, "content": list(map(replaced, _blocks(item)))} if isinstance(item.get("content"), list) else item


def ends_reply(event: dict[str, Any]) -> bool:
    return event.get("type") == "message_stop" or bool(mapping(event.get("delta")).get("stop_reason"))


def read_stream(events: list[dict[str, Any]]) -> dict[str, Any]:
    response: dict[str, Any] = {"role": "assistant"}
    blocks: dict[int | None, dict[str, Any]] = {}
    deltas: defaultdict[int | None, list[dict[str, Any]]] = defaultdict(list)
    for event in events:
        match event.get("type"):
            case "message_start":
                response |= mapping(event.get("message"))
            case "content_block_start":
                blocks[count(event.get("index"))] = mapping(event.get("content_block"))
            case "content_block_delta":
                deltas[count(event.get("index"))].append(mapping(event.get("delta")))
            case "message_delta":
                usage = {key: value for key, value in mapping(event.get("usage")).items() if value is not None}
                response |= {**mapping(event.get("delta")), "usage": mapping(response.get("usage")) | usage}
            case "error":
                response["error"] = event.get("error") or event
    content = [_join_block(block, deltas[index]) for index, block in blocks.items()]
    return {**response, "content": [*_blocks(response), *content]}


def _join_block(start: dict[str, Any], deltas: list[dict[str, Any]]) -> dict[str, Any]:
    block = dict(start)
    for key in _STREAMED_TEXT:
        if pieces := [str(delta[key]) for delta in deltas if key in delta]:
            block[key] = (block.get(key) or "") + "".join(pieces)
    if arguments := "".join(str(delta.get("partial_json") or "") for delta in deltas):
        block["input"] = data(arguments)
    if citations := [delta["citation"] for delta in deltas if "citation" in delta]:
        block["citations"] = citations
    return block


def write_stream(response: dict[str, Any]) -> list[dict[str, Any]]:
    end = {key: response.get(key) for key in ("stop_reason", "stop_sequence")}
    events: list[dict[str, Any]] = [
        {"type": "message_start", "message": {**response, "content": [], **dict.fromkeys(end)}}
    ]
    for index, block in enumerate(_blocks(response)):
        texts = [key for key in _STREAMED_TEXT if isinstance(block.get(key), str)]
        start = {**block, **dict.fromkeys(texts, "")}
        deltas = [{"type": f"{key}_delta", key: block[key]} for key in texts]
        if "input" in block:
            start["input"] = {}
            deltas.append({"type": "input_json_delta", "partial_json": json.dumps(block["input"], ensure_ascii=False)})
        parts: list[dict[str, Any]] = [{"type": "content_block_start", "content_block": start}]
        parts += [{"type": "content_block_delta", "delta": delta} for delta in deltas]
        events += [{**part, "index": index} for part in (*parts, {"type": "content_block_stop"})]
    usage = response.get("usage") or {"output_tokens": 0}
    return [*events, {"type": "message_delta", "delta": end, "usage": usage}, {"type": "message_stop"}]
