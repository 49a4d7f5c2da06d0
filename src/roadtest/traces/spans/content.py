"""Read the messages that went into a span and came out of it."""

import re
from collections.abc import Iterator
from typing import Any, Final

from roadtest.core.values import Json
from roadtest.traces.events import Event
from roadtest.traces.fields import data, first, mapping
from roadtest.traces.hidden import is_placeholder, is_printed_response, listed_calls, tools_in
from roadtest.traces.messages import is_message, read_messages
from roadtest.traces.messages.parts import is_block, text_of
from roadtest.traces.messages.pieces import joined
from roadtest.traces.spans.conventions import INPUT, OUTPUT, captured
from roadtest.traces.spans.span import Span
from roadtest.traces.stops import stop_reason

_HOLDERS: Final = (
    *("messages", "contents", "generations", "candidates", "message", "update", "new_message", "kwargs"),
    *("input", "inputs", "output", "outputs", "content", "response"),
)
_TEXTS: Final = {
    "user": ("prompt", "prompts", "input", "inputs", "query", "question", "message", "task", "args", "kwargs"),
    "assistant": ("output", "outputs", "answer", "final_output", "result", "response", "text", "generations", "raw"),
}
_EVENT_ROLES: Final = {
    "gen_ai.user.message": "user",
    "gen_ai.assistant.message": "assistant",
    "gen_ai.tool.message": "tool",
}
_REPEATED_ROLES: Final = re.compile(r"(?i)tool[-_](?:call|response)$")
_SENTENCES: Final = re.compile(r"(?s)\S.+[.!?:。！？：]")
_INDEXED: Final = re.compile(r"(\d+)\.(?:message\.)?(?:(tool_calls|contents)\.(\d+)\.)?(.+)")


def inputs(span: Span) -> list[Event] | None:
    """Return a span's input messages, or None if they were not captured. Raises ValueError if one is unreadable."""
    whole = _find_messages(
        captured(span, ("gen_ai.input.messages", "ai.prompt.messages", "gcp.vertex.agent.llm_request"))
    )
    whole = whole or list(_logged(span, outputs=False))
    if not whole and not span.dropped:
        whole = _indexed(span, "llm.input_messages.") or _indexed(span, "gen_ai.prompt.")
        if len(whole) < 2:  # instrumentors flatten only the first message of a chain's input
            whole = _find_messages(captured(span, INPUT)) or whole
    return _read(whole or _messages_or_text(captured(span, INPUT), "user") or _crew_tasks(span))


def outputs(span: Span) -> list[Event] | None:
    """Return a span's output messages, as `inputs` does. Of several choices, the first is used."""
    whole = _find_messages(captured(span, ("gen_ai.output.messages", "gcp.vertex.agent.llm_response")))
    whole = whole or list(_logged(span, outputs=True)) or _vercel(span)
    whole = whole or _indexed(span, "llm.output_messages.") or _indexed(span, "gen_ai.completion.")
    return _read(_one_reply(whole or _reply_in(captured(span, OUTPUT))))


def _reply_in(output: Json) -> list[Any]:
    """Return the reply in a span's general output attribute. One that may hold unread calls counts as not captured."""
    if is_printed_response(unquoted(output)):
        return []
    messages = _messages_or_text(output, "assistant")
    has_only_text = all(_only_text(each) is not None for each in messages)
    return [] if has_only_text and not _find_messages(output) and any(tools_in(output)) else messages


def _one_reply(messages: list[Any]) -> list[Any]:
    """Join the texts of output messages that are the chunks of a stream, and keep only the first of several choices."""
    if len(messages) < 2 or any(each.get("role") != "assistant" for each in messages):
        return messages
    texts = [_only_text(each) for each in messages]
    if all(texts) and all(map(stop_reason, messages)):
        return messages[:1]
    count = next((at for at, text in enumerate(texts) if text is None), len(texts))
    chunks = [text or "" for text in texts[:count]]
    if count < 2 or all(_SENTENCES.fullmatch(text) for text in chunks):
        return messages
    reply = {"role": "assistant", "content": "".join(chunks), "finish_reason": stop_reason(messages[count - 1])}
    return [reply, *messages[count:]]


def _only_text(message: dict[str, Any]) -> str | None:
    """Return the text of a message that holds nothing else."""
    if not message.keys() <= {"role", "content", "contents", "parts", "finish_reason"}:
        return None
    content = first(message, "parts", "content", "contents")
    is_text = isinstance(content, list) and all(mapping(part).get("type") == "text" for part in content)
    return text_of(content) if is_text or isinstance(content, str) else None


def returned(span: Span) -> list[Event]:
    """Return the messages that an agent or chain returned, often its whole history. Plain text is not included."""
    return _read(_find_messages(captured(span, ("pydantic_ai.all_messages", "gen_ai.output.messages", *OUTPUT)))) or []


def _read(messages: list[Any]) -> list[Event] | None:
    """Read messages, leaving out those in which smolagents repeats its calls and results as prose."""
    kept = [_decoded(each) for _, each in joined(messages) if not _REPEATED_ROLES.search(str(each.get("role")))]
    return read_messages(kept) if kept else None


def _decoded(message: dict[str, Any]) -> dict[str, Any]:
    """Parse a message's content blocks where a platform has stored them as JSON text."""
    blocks = data(text) if isinstance(text := message.get("content"), str) and message.get("role") != "tool" else None
    if "role" in message and isinstance(blocks, list) and blocks and all(map(is_block, blocks)):
        return {**message, "content": blocks}
    listed = {key: message[key] for key in ("parts", "tool_calls") if isinstance(message.get(key), list)}
    return message | {key: list(map(_without_blank_arguments, items)) for key, items in listed.items()}


def _without_blank_arguments(call: Json) -> Json:
    """Instrumentors that see only the start of a streamed call record "" for its arguments. They are unknown."""
    if not isinstance(call, dict):
        return call
    if isinstance(call.get("function"), dict):
        return call | {"function": _without_blank_arguments(call["function"])}
    return call | {"arguments": None} if call.get("arguments") == "" else call


def _crew_tasks(span: Span) -> list[Any]:
    tasks = data(span.attributes.get("crew_tasks"))
    described = [mapping(task).get("description") for task in tasks] if isinstance(tasks, list) else []
    return [{"role": "user", "content": text} for text in described if text]


def text_in(value: Json, role: str, depth: int = 0) -> str | None:
    """Return the single text in a function's input or output, if there is one."""
    value = data(unquoted(value))
    if isinstance(value, list) and len(value) == 1 and depth < 5:
        return text_in(value[0], role, depth + 1)
    if isinstance(value, dict) and depth < 5:
        inner = next((value[key] for key in _TEXTS[role] if value.get(key)), None)
        return text_in(inner, role, depth + 1)
    return value if isinstance(value, str) and value.strip() else None


def unquoted(value: Json) -> Json:
    """Decode text that was encoded as a JSON string."""
    if isinstance(value, str) and len(value) > 1 and value[0] == value[-1] == '"':
        inner = data(f"[{value}]")
        return inner[0] if isinstance(inner, list) and len(inner) == 1 else value
    return value


def _messages_or_text(value: Json, role: str) -> list[Any]:
    """Return the messages in a value, or else its text or content as one message of this role."""
    if messages := _find_messages(value):
        return messages
    value = data(unquoted(value))
    if (
        role == "assistant"
        and isinstance(value, dict)
        and (value.keys() & {"tool_calls", "toolCalls", "content"} or any(listed_calls(value)))
    ):
        return [{**value, "role": role}]
    if isinstance(value, list) and value and all(isinstance(part, dict) and "type" in part for part in value):
        return [{"role": role, "content": value}]
    if role == "assistant" and isinstance(value, list) and value and all("toolName" in mapping(one) for one in value):
        return [{"role": role, "tool_calls": value}]
    return [{"role": role, "content": text}] if (text := text_in(value, role)) else []


def _find_messages(value: Json, depth: int = 0) -> list[Any]:
    """Return the messages in a request, a response or a graph's state, however they are wrapped."""
    value = data(unquoted(value))
    if depth > 8:
        return []
    if isinstance(value, list):
        if len(value) == 2 and value[0] in ("user", "human", "assistant", "ai", "system") and type(value[1]) is str:
            return [{"role": value[0], "content": value[1]}]
        return [message for item in value for message in _find_messages(item, depth + 1)]
    if not isinstance(value, dict):
        return []
    if looped := value.get("automatic_function_calling_history"):  # Gemini's client ran the tools itself
        return _find_messages([looped, value | {"automatic_function_calling_history": None}], depth + 1)
    if is_message(value):
        return [value]
    if isinstance(value.get("message"), dict) and (reason := stop_reason(value, mapping(value.get("generation_info")))):
        return [{**each, "finish_reason": reason} for each in _find_messages(value["message"], depth + 1)]
    return next((found for key in _HOLDERS if key in value and (found := _find_messages(value[key], depth + 1))), [])


def _indexed(span: Span, prefix: str) -> list[Any]:
    """Rebuild messages that were flattened into one attribute for each field."""
    messages: dict[int, dict[str, Any]] = {}
    for key, value in span.attributes.items():
        if key.startswith(prefix) and (found := _INDEXED.fullmatch(key, len(prefix))) and not is_placeholder(value):
            at, group, inner, field = found.groups()
            target = messages.setdefault(int(at), {})
            if group:
                target = target.setdefault(f"{group}.", {}).setdefault(int(inner), {})
            elif field.startswith("function_call"):
                target = target.setdefault("function_call.", {}).setdefault(0, {})
                field = field.removeprefix("function_call_")
            target[field.rpartition(".")[2]] = value
    role = "user" if "input" in prefix or "prompt" in prefix else "assistant"
    built = [_unflattened(messages[at], role) for at in sorted(messages)]
    return [message for message in built if message.keys() & {"content", "contents", "tool_calls"}]


def _unflattened(fields: dict[str, Any], role: str) -> dict[str, Any]:
    message: dict[str, Any] = {"role": role} | {key: value for key, value in fields.items() if not key.endswith(".")}
    for group, key in (("function_call.", "tool_calls"), ("tool_calls.", "tool_calls"), ("contents.", "contents")):
        if group in fields:
            message[key] = [fields[group][at] for at in sorted(fields[group])]
    if "contents" in message and "tool_calls" in message:
        message["contents"] = [part for part in message["contents"] if part.get("type") != "tool_use"]
    if "tool_call_id" in message:  # Anthropic's results travel in a user message
        message["role"] = "tool"
    elif isinstance(blocks := data(message.get("content")), list) and all("type" in mapping(each) for each in blocks):
        message["content"] = blocks
    return message


def _vercel(span: Span) -> list[Any]:
    text = first(span.attributes, "ai.response.text", "ai.response.object", "ai.result.text")
    calls = first(span.attributes, "ai.response.toolCalls", "ai.result.toolCalls")
    return [{"role": "assistant", "content": text, "tool_calls": calls}] if text is not None or calls else []


def _logged(span: Span, *, outputs: bool) -> Iterator[Any]:
    """Yield the messages in span events, as GenAI's earlier conventions and Logfire record them."""
    logged = [(event.name, event.attributes) for event in span.events]
    if isinstance(copied := data(span.attributes.get("events")), list):
        logged += [(str(mapping(each).get("event.name")), mapping(each)) for each in copied]
    for event, attributes in logged:
        fields = attributes | mapping(attributes.get("gen_ai.event.content"))
        if event == "gen_ai.choice" and outputs:
            inner = data(fields.get("message"))
            yield _logged_message(inner if isinstance(inner, dict) else {**fields, "content": inner}, "assistant")
        elif event in _EVENT_ROLES and not outputs:
            yield _logged_message(fields, _EVENT_ROLES[event])
        else:
            keys = (
                ("gen_ai.output.messages", "gen_ai.completion")
                if outputs
                else ("gen_ai.input.messages", "gen_ai.prompt")
            )
            yield from _find_messages(first(fields, *keys))


def _logged_message(fields: dict[str, Any], role: str) -> dict[str, Any]:
    message = {**fields, "role": role}
    if isinstance(blocks := data(fields.get("content")), list):
        message["content"] = blocks
    if role == "tool":
        message["tool_call_id"] = first(fields, "tool_call_id", "id")
    return message
