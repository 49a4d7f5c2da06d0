"""Reads and writes OpenAI's chat completions format, which DeepSeek, Qwen, vLLM and Ollama also use.

The log importer, the model client and the proxy share these functions, so all find the same calls in a message.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any
from uuid import uuid4

from roadtest.core.tools import ToolInfo
from roadtest.traces.fields import count, data, first, mapping, name, objects
from roadtest.traces.messages.neutral import (
    AssistantMessage,
    Completion,
    Message,
    SystemMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
    unfinished_reason,
)
from roadtest.traces.messages.parts import text_of
from roadtest.traces.usage import model_step

NAME = "openai_chat"
CALL_ID = "id"

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks", "extra_content")
"""As DeepSeek, vLLM and Ollama, OpenRouter, LiteLLM and Gemini name a message's reasoning or its signature."""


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
    message = mapping(choice.get("message"))
    calls = tuple(_with_unique_ids(read_tool_calls(message)))
    unfinished = unfinished_reason(_finish_reason(choice), has_calls=bool(calls))
    if not isinstance(choice.get("message"), dict) and unfinished is None:  # a filtered choice may have no message
        raise ValueError("no choices")
    content = message.get("content")
    if not isinstance(content, str | list | None):
        raise ValueError("the content is neither text nor a list of parts")
    reply = AssistantMessage(
        content=text_of(content) or text_of(message.get("refusal")),
        calls=calls,
        unfinished=unfinished,
        author=author,
        private=_reasoning(message),
    )
    return Completion(reply, model_step(response.get("usage"), id=response.get("id")))


def _finish_reason(choice: dict[str, Any]) -> Any:
    """OpenRouter reports a malformed call as "error" or "stop", and keeps the provider's own reason beside it."""
    native = choice.get("native_finish_reason")
    if isinstance(native, str) and native.upper() in ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"):
        return native
    return "error" if choice.get("error") else choice.get("finish_reason")


def _reasoning(message: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of a message that hold its reasoning. Mistral puts that among the parts of the content."""
    fields = {key: message[key] for key in _REASONING_FIELDS if message.get(key) not in (None, [])}
    content = message.get("content")
    if isinstance(content, list) and any(mapping(part).get("type") == "thinking" for part in content):
        fields["content"] = content
    return fields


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
    if with_reasoning:
        written |= mapping(message.private)
    elif message.calls and "deepseek" in model.lower():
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


# The rest is what the proxy needs. `models.codecs.Codec` describes each function.


def write_history(messages: Sequence[Message]) -> list[dict[str, Any]]:
    return list(write_request(messages, (), "", "")["messages"])


def write_response(text: str, model: str) -> dict[str, Any]:
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
    head = {"id": f"chatcmpl-{uuid4().hex}", "object": "chat.completion", "created": 0, "model": model}
    return {**head, "choices": [choice], "usage": usage}


def write_error(status: int, message: str) -> dict[str, Any]:
    kind = "server_error" if status >= 500 else "requests" if status == 429 else "invalid_request_error"
    code = {401: "invalid_api_key", 402: "insufficient_quota", 429: "rate_limit_exceeded"}.get(status)
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def read_history(request: dict[str, Any]) -> list[dict[str, Any]]:
    if request.get("messages") is None:
        raise ValueError("no messages")
    return objects(request["messages"], "messages")


def with_history(request: dict[str, Any], items: list[dict[str, Any]]) -> dict[str, Any]:
    return {**request, "messages": items}


def is_reply(item: dict[str, Any]) -> bool:
    return item.get("role") == "assistant"


def reply_items(response: dict[str, Any], request: dict[str, Any]) -> list[dict[str, Any]]:
    """Leaves out the empty fields of the reply, some of which are refused in a request."""
    message = mapping(first_choice(response).get("message"))
    fields = {key: value for key, value in message.items() if value not in (None, [])}
    return [{"role": "assistant", "content": None, **fields}]


def call_entries(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [entry for item in items for entry in objects(item.get("tool_calls"), "tool_calls")]


def with_calls(items: list[dict[str, Any]], entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [*items[:-1], {**items[-1], "tool_calls": entries}]


def without_calls(response: dict[str, Any], ids: Collection[str]) -> dict[str, Any]:
    choice = first_choice(response)
    kept = [entry for entry in call_entries([choice["message"]]) if entry.get("id") not in ids]
    return {**response, "choices": [{**choice, "message": {**choice["message"], "tool_calls": kept}}]}


def with_results(item: dict[str, Any], results: Mapping[str, ToolMessage]) -> dict[str, Any]:
    result = results.get(str(item.get("tool_call_id")))
    return item if result is None else {**item, "content": result.content}


def ends_reply(event: dict[str, Any]) -> bool:
    return any(choice.get("finish_reason") for choice in objects(event.get("choices"), "choices"))


def read_stream(events: list[dict[str, Any]]) -> dict[str, Any]:
    response: dict[str, Any] = {}
    choices: dict[int, dict[str, Any]] = {}
    deltas: defaultdict[int, list[dict[str, Any]]] = defaultdict(list)
    for event in events:
        response |= {key: value for key, value in event.items() if value}
        for choice in objects(event.get("choices"), "choices"):
            index = count(choice.get("index")) or 0
            fields = {key: value for key, value in choice.items() if value is not None and key != "delta"}
            choices.setdefault(index, {"index": index, "finish_reason": None}).update(fields)
            deltas[index].append(mapping(choice.get("delta")))
    whole = [{**choices[index], "message": _join_message(deltas[index])} for index in sorted(choices)]
    return {**response, "object": "chat.completion", "choices": whole}


def _join_message(deltas: list[dict[str, Any]]) -> dict[str, Any]:
    """Some servers give every call the same index or none, so a new id with a name also starts a new call."""
    calls: list[list[dict[str, Any]]] = []
    latest: dict[int | None, list[dict[str, Any]]] = {}
    for piece in call_entries(deltas):
        index = count(piece.get("index"))
        is_named = piece.get("id") and mapping(piece.get("function")).get("name")
        if index not in latest or (is_named and latest[index][0].get("id") not in (None, "", piece["id"])):
            latest[index] = []
            calls.append(latest[index])
        latest[index].append({key: value for key, value in piece.items() if key != "index"})
    message = {"role": "assistant", "content": None, **_join([{**delta, "tool_calls": None} for delta in deltas])}
    return {**message, "tool_calls": [{"type": "function", **_join(call)} for call in calls]} if calls else message


def _join(pieces: list[dict[str, Any]]) -> dict[str, Any]:
    """Joins the pieces of an object, field by field."""
    fields: defaultdict[str, list[Any]] = defaultdict(list)
    for piece in pieces:
        for key, value in piece.items():
            if value is not None:
                fields[key].append(value)
    return {key: _join_field(key, values) for key, values in fields.items()}


def _join_field(key: str, values: list[Any]) -> Any:
    kinds = set(map(type, values))
    if kinds == {dict}:
        return _join(values)
    if kinds == {list}:
        items = [item for value in values for item in value]
        return _join_reasoning_details(items) if key == "reasoning_details" else items
    if kinds == {list, str} and key == "content":  # Mistral streams its thinking as parts, and its answer as text
        parts = [[{"type": "text", "text": value}] if isinstance(value, str) else value for value in values if value]
        return [part for each in parts for part in each]
    if kinds != {str}:
        return values[-1]
    if key in ("id", "role", "type", "format"):
        return next(filter(None, values), "")
    return "".join(dict.fromkeys(values) if key == "name" else values)  # some servers repeat the name in each piece


def _join_reasoning_details(pieces: list[Any]) -> list[dict[str, Any]]:
    """Joins the pieces of each of OpenRouter's reasoning blocks, since a signature is valid only for the whole text."""
    blocks: list[dict[str, Any]] = []
    for _, group in groupby(map(mapping, pieces), lambda piece: (piece.get("type"), piece.get("index"))):
        same = list(group)
        blocks += same if same[0].get("type") == "reasoning.encrypted" else [_join(same)]
    return blocks


def write_stream(response: dict[str, Any]) -> list[dict[str, Any]]:
    head = {key: value for key, value in response.items() if key != "usage"} | {"object": "chat.completion.chunk"}
    events = []
    for choice in response["choices"]:
        delta = {key: value for key, value in choice["message"].items() if key != "tool_calls"}
        calls = [{"tool_calls": [{**entry, "index": at}]} for at, entry in enumerate(call_entries([choice["message"]]))]
        parts = [{"delta": each, "finish_reason": None} for each in (delta, *calls)]
        parts.append({"delta": {}, **{key: value for key, value in choice.items() if key != "message"}})
        events += [{**head, "choices": [{"index": choice.get("index", 0), **part}]} for part in parts]
    return [*events, {**head, "choices": [], "usage": response["usage"]}] if response.get("usage") else events
