"""Tell from a model's stop reason whether its reply is finished."""

import re
from typing import Any, Final

from roadtest.core.values import Json
from roadtest.traces.fields import data, first, mapping

NO_STOP_REASON: Final = "its stream has no finish reason"
"""Stands for the stop reason of a streamed reply whose last chunk is missing."""
_TOOLS: Final = "tool_?calls?|tool_?use|function_?call"
_DONE: Final = "stop_sequence|stop|end_turn|completed?|eos_token|eos|end|finished|done|normal|success|1"
_NOT_GIVEN: Final = "null|none|unknown|(?:finish_reason_)?unspecified"
_KEYS: Final = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")


def is_unfinished(reason: str | None) -> bool:
    """Whether a stop reason is given, and means neither "done" nor "call these tools"."""
    # LangChain joins the reasons of streamed chunks, as in "stopstop".
    return reason is not None and not re.fullmatch(f"(?:{_TOOLS}|{_DONE}|{_NOT_GIVEN})*", _normalised(reason))


def asks_for_tools(reason: str | None) -> bool:
    """Whether a model stopped in order to call tools."""
    return reason is not None and re.fullmatch(f"(?:{_TOOLS})+", _normalised(reason)) is not None


def stop_reason(*holders: dict[str, Any]) -> str | None:
    """Return the first stop reason in these parts of a logged reply."""
    return next((found for each in holders if (found := reason_text(first(each, *_KEYS)))), None)


def reason_text(value: Json) -> str | None:
    """Read a stop reason, also from a list with one for each choice, or from Vercel's `{unified, raw}`."""
    value = data(value)
    if isinstance(value, list):
        value = value[0] if value else None
    if isinstance(value, dict):
        value = first(mapping(value), "unified", "type", "reason")
    return str(value)[:80] if value else None


def _normalised(reason: str) -> str:
    """Normalises a stop reason, dropping JSON quotes and an enum's class name."""
    return reason[:80].lower().strip("\"' ").rpartition(".")[2].replace("-", "_")
