"""Reads logged messages that have a `role`: OpenAI chat, Anthropic, Gemini, Vercel and OpenTelemetry GenAI."""

from collections.abc import Iterator
from typing import Any

from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, ToolStep, UserStep
from roadtest.core.values import Json, show
from roadtest.traces.events import Event, Result, call, result
from roadtest.traces.fields import amount, first, mapping, objects, seconds
from roadtest.traces.hidden import listed_calls
from roadtest.traces.messages import openai_chat
from roadtest.traces.messages.parts import read_content
from roadtest.traces.usage import model_step


def claims(item: dict[str, Any]) -> bool:
    return isinstance(item.get("role"), str) or _reply_in(item) is not None


def _reply_in(response: dict[str, Any]) -> dict[str, Any] | None:
    """Returns the reply in a whole response of OpenAI, Gemini, Bedrock, Ollama or Cohere, with its usage."""
    about = {
        "usage": first(response, "usage", "usageMetadata", "usage_metadata"),
        "model": first(response, "model", "modelVersion", "model_version"),
        "id": first(response, "id", "responseId", "response_id"),
    }
    if isinstance(choices := response.get("choices"), list):
        choice = mapping(choices[0]) if choices else {}
        return (mapping(first(choice, "message", "delta")) or {"content": choice.get("text")}) | about
    if "contents" in response or "messages" in response:
        return None
    if isinstance(candidates := response.get("candidates"), list):
        return mapping(mapping(next(iter(candidates), None)).get("content")) | about
    if first(response, "promptFeedback", "prompt_feedback"):
        return about
    if isinstance(output := response.get("output"), dict) and "role" in mapping(output.get("message")):
        return output["message"] | about if response.keys() & {"stopReason", "usage"} else None
    if isinstance(message := response.get("message"), dict) and response.keys() & {"done", "finish_reason"}:
        return message | about | ({"usage": response} if "eval_count" in response else {})
    return None


def read(item: dict[str, Any]) -> Iterator[Event]:
    if not isinstance(item.get("role"), str):
        objects(first(item, "choices", "candidates"), "choices")
        yield from _assistant(_reply_in(item) or {})
        return
    at = seconds(item.get("timestamp"))
    for event in _by_role(item):
        if isinstance(event, Result):
            event.end = at
        else:
            event.start = at
        yield event


def _by_role(item: dict[str, Any]) -> Iterator[Event]:
    role = item["role"].lower().rpartition(".")[2]  # an enum may have been written with its class
    if role in ("assistant", "model", "ai", "agent", "bot", "chatbot"):
        yield from _assistant(item)
    elif role in ("user", "human", "customer"):
        yield from read_content(_content(item), UserStep)
    elif role in ("tool", "function"):
        yield from _tool(item)
    elif role not in ("system", "developer"):
        raise ValueError(Text(f"unknown role {show(role, 40)}", f"未知的角色 {show(role, 40)}"))


def _content(item: dict[str, Any]) -> Json:
    if parts := item.get("parts") or item.get("blocks") or item.get("items"):
        return parts
    content = first(item, "content", "contents", "text", "refusal")
    return content["parts"] if isinstance(content, dict) and isinstance(content.get("parts"), list) else content


def _assistant(item: dict[str, Any]) -> Iterator[Event]:
    if usage := first(item, "usage", "usage_metadata", "usageMetadata"):
        step = model_step(usage, item.get("model"), item.get("id"))
        step.cost_usd = step.cost_usd or amount(item.get("cost"))
        yield step
    events = read_content(_content(item), AnswerStep)
    if not any(isinstance(event, ToolStep) for event in events):  # Vercel's UI messages, before they had parts
        events += read_content(item.get("toolInvocations"), None)
    yield from events
    inline = {event.id for event in events if isinstance(event, ToolStep)} - {None}
    calls = openai_chat.read_tool_calls(item)
    if not calls and not any(isinstance(event, ToolStep) for event in events):
        calls = openai_chat.read_tool_calls({"tool_calls": list(listed_calls(item))})
    for listed in calls:
        if listed.id not in inline:
            yield call(listed.name or None, listed.arguments, listed.id)


def _tool(item: dict[str, Any]) -> Iterator[Event]:
    content = _content(item)
    if "tool_call_id" not in item and _is_definition(content):
        return
    call_id = first(item, "tool_call_id", "toolCallId", "call_id")
    call_id = mapping(item.get("additional_kwargs")).get("tool_call_id") if call_id is None else call_id
    events = read_content(content, None) if isinstance(content, list) else []
    if blocks := [each for each in events if isinstance(each, Result)]:
        yield from blocks
        return
    if "parts" in item or "blocks" in item:
        content = "\n".join(step.content for step in read_content(content, UserStep) if isinstance(step, UserStep))
    failed = item.get("status") == "error" or any(map(item.get, ("is_error", "error", "tool_call_error")))
    outcome = result(call_id, item.get("name"), item.get("error") if content is None else content, failed=failed)
    outcome.captured = content is not None or "content" in item
    yield outcome


def _is_definition(content: Json) -> bool:
    """Whether the content describes a tool. Langfuse lists the available tools among the messages."""
    return isinstance(content, dict) and bool(
        {"parameters", "input_schema"} & {*mapping(content.get("function")), *content}
    )
