"""Reads message lists in the format of any provider or framework. One list may mix formats.

`openai_chat`, `openai_responses` and `anthropic` each hold one provider's wire format.
"""

from typing import Any

from roadtest.core.errors import message_of
from roadtest.core.text import Text, with_detail
from roadtest.core.trace import ModelStep, ToolStep
from roadtest.core.values import Json, show
from roadtest.traces.events import Event
from roadtest.traces.fields import first, mapping
from roadtest.traces.messages import chat, langchain, openai_responses, pieces, pydantic_ai
from roadtest.traces.stops import NO_STOP_REASON, asks_for_tools, is_unfinished, reason_text, stop_reason

_FORMATS = (
    (pydantic_ai.claims, pydantic_ai.read),
    (langchain.claims, langchain.read),
    (openai_responses.claims, openai_responses.read),
    (chat.claims, chat.read),
)


def is_message(item: Json) -> bool:
    return isinstance(item, dict) and any(claims(item) for claims, _ in _FORMATS)


def read_message(item: Json) -> list[Event]:
    """Reads one message. Raises ValueError if its format is unknown, or if it may hold a call that cannot be read."""
    if isinstance(item, dict):
        for claims, read in _FORMATS:
            if claims(item):
                return _with_stop_reason(list(read(item)), item)
    raise ValueError(
        Text(
            f"not a step or a message of any known shape: {show(item, 80)}",
            f"不是已知形式的步骤或消息：{show(item, 80)}",
        )
    )


def read_messages(items: list[Any], place: str = "") -> list[Event]:
    """Reads a list of messages. An error names the position of the message that caused it."""
    events: list[Event] = []
    for number, item in pieces.joined(items):
        try:
            events += read_message(item)
        except ValueError as error:
            which = Text(f"{place}message {number}", f"{place}第 {number} 条消息")
            raise ValueError(with_detail(which, message_of(error))) from None
    return events


def _with_stop_reason(events: list[Event], item: dict[str, Any]) -> list[Event]:
    """Records a reply's stop reason if the reply is unfinished, or if it should hold calls and holds none."""
    if (reason := _stop_reason(item)) is None:
        return events
    if is_unfinished(reason) or (asks_for_tools(reason) and not any(type(each) is ToolStep for each in events)):
        if not events or not isinstance(events[0], ModelStep):
            events.insert(0, ModelStep())
        assert isinstance(events[0], ModelStep)
        events[0].stop_reason = reason
    return events


def _stop_reason(item: dict[str, Any]) -> str | None:
    if item.get("object") == "response":
        return reason_text(item.get("incomplete_details") or item.get("status"))
    if item.get("type") == "message" and item.get("status") == "incomplete":
        return "incomplete"
    fields = langchain.unwrapped(item) or item
    if fields.get("role") in ("user", "tool", "system"):
        return None
    alternatives = first(fields, "choices", "candidates")
    chosen = mapping(alternatives[0]) if isinstance(alternatives, list) and alternatives else {}
    blocked = first(mapping(first(item, "promptFeedback", "prompt_feedback")), "blockReason", "block_reason")
    reason = stop_reason(item, fields, chosen, mapping(fields.get("response_metadata"))) or reason_text(blocked)
    return reason or (NO_STOP_REASON if _is_stream_snapshot(item, chosen) else None)


def _is_stream_snapshot(item: dict[str, Any], choice: dict[str, Any]) -> bool:
    """Whether a reply is what an SDK has collected of a stream that never reached its last chunk."""
    if item.get("object") == "chat.completion":  # some servers give no reason for a whole reply, but they give usage
        return choice.get("finish_reason", "") is None and not item.get("usage")
    return item.get("type") == "message" and item.get("stop_reason", "") is None
