"""Reads message lists in the format of any provider or framework. One list may mix formats.

`openai_chat`, `openai_responses` and `anthropic` each hold one provider's wire format.
"""

from typing import Any

from roadtest.core.values import Json, show
from roadtest.traces.events import Event
from roadtest.traces.messages import chat, langchain, openai_responses, pydantic_ai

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
                return list(read(item))
    raise ValueError(f"not a step or a message of any known shape: {show(item, 80)}")


def read_messages(items: list[Any], what: str = "message") -> list[Event]:
    """Reads a list of messages. An error names the position of the message that caused it."""
    events: list[Event] = []
    for number, item in enumerate(items, 1):
        try:
            events += read_message(item)
        except ValueError as error:
            raise ValueError(f"{what} {number}: {error}") from None
    return events
