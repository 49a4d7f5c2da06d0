"""A trial's recorded model calls as a reader follows them: what each request added, and the reply."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final

from roadtest.core.jsonio import loads
from roadtest.core.text import Text, cut
from roadtest.core.trace import ModelStep
from roadtest.core.values import show
from roadtest.models.codecs import CODECS, Codec, ModelRequest
from roadtest.models.recording import UNANSWERED, RecordedCall, RecordedTrial, Role
from roadtest.traces.fields import mapping
from roadtest.ui.report import words
from roadtest.ui.report.words import Words

MAX_EXCHANGES: Final = 100
_MAX_CHARS: Final = 6000
_CONTENT_KEYS: Final = ("text", "content", "output", "tool_calls")
_CALLERS: Final[dict[Role, Text]] = {
    "agent": words.AGENT,
    "user": words.SIMULATED_USER,
    "judge": words.VERSIONS["judge"],
}


@dataclass(frozen=True, slots=True)
class Exchange:
    call: RecordedCall
    caller: Text
    model: str | None
    sent: list[tuple[str, str]]
    """The settings and messages that the caller's previous request did not have, each under its name or role."""
    repeated: int
    """How many messages it repeats from that request."""
    reply: Words
    usage: ModelStep | None


def exchanges(recording: RecordedTrial) -> Iterator[Exchange]:
    """Yields the first `MAX_EXCHANGES` calls of a recording."""
    earlier: dict[Role, tuple[dict[str, Any], list[dict[str, Any]]]] = {}
    for call in recording.calls[:MAX_EXCHANGES]:
        codec_name, *lines = recording.request_text(call).rstrip("\n").split("\n")
        codec = next((each for each in CODECS.values() if codec_name == each.NAME), None)
        entries = [loads(line, dict) for line in lines]
        settings = {key: value for entry in entries if len(entry) == 1 for key, value in entry.items()}
        messages = [entry for entry in entries if len(entry) > 1]
        old_settings, old_messages = earlier.get(call.role, ({}, []))
        earlier[call.role] = settings, messages
        repeated = len(old_messages) if messages[: len(old_messages)] == old_messages else 0
        changed = {key: value for key, value in settings.items() if value not in ([], old_settings.get(key))}
        sent = [(key, _setting(codec, key, value)) for key, value in changed.items() if key not in ("model", "sent to")]
        sent += [(str(each.get("role") or each.get("type")), _text(_content(each))) for each in messages[repeated:]]
        yield Exchange(call, _CALLERS[call.role], settings.get("model"), sent, repeated, *_reply(codec, call))


def _setting(codec: Codec | None, key: str, value: Any) -> str:
    """Writes a setting's value. The tools on offer are written as `refund(order_id, amount)`, without their schemas."""
    if codec is not None and key == "tools":
        with suppress(ValueError):
            tools = ModelRequest(codec, {key: value}).tools
            parameters = {name: mapping((schema or {}).get("properties")) for name, schema in tools.items()}
            return _text(", ".join(f"{name}({', '.join(own)})" for name, own in parameters.items()))
    return _text(_content(value) if key == "system" else value)


def _content(part: Any) -> str:
    """Writes the text, calls and results in a message of any of the APIs. Anything else is written as JSON."""
    match part:
        case str():
            return part
        case list():
            return "\n".join(map(_content, part))
        case {"function": {"name": name, "arguments": str(args)}} | {"name": name, "arguments": str(args)}:
            return f"{name}({args})"
        case {"type": "tool_use", "name": name, "input": args}:
            return f"{name}({show(args, _MAX_CHARS)})"
        case dict() if not part.get("is_error") and (inner := [part[key] for key in _CONTENT_KEYS if part.get(key)]):
            return _content(inner)
    return show(part, _MAX_CHARS)


def _reply(codec: Codec | None, call: RecordedCall) -> tuple[Words, ModelStep | None]:
    if call.status == UNANSWERED:
        return Text("No reply came before the trial ran out of time.", "试验超时前没有收到回复。"), None
    body = loads(call.reply, object)
    if codec is not None and call.status == 200 and isinstance(body, dict):
        with suppress(ValueError):
            completion = codec.read_response(body, "")
            calls = [f"{each.name}({each.written})" for each in completion.message.calls]
            return _text("\n".join(filter(None, [completion.message.content, *calls]))), completion.usage
    return _text(body), None


def _text(value: Any) -> str:
    return cut(value, _MAX_CHARS) if isinstance(value, str) else show(value, _MAX_CHARS)
