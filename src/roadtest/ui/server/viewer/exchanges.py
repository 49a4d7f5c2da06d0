"""A trial's recorded model calls as a reader follows them: what each request added, and the reply."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final

from roadtest.core.jsonio import loads
from roadtest.core.text import Text, cut
from roadtest.core.trace import ModelStep
from roadtest.core.values import show
from roadtest.models.codecs import CODECS
from roadtest.models.recording import UNANSWERED, RecordedCall, RecordedTrial, Role
from roadtest.ui.report import words
from roadtest.ui.report.words import Words

MAX_EXCHANGES: Final = 100
_MAX_CHARS: Final = 6000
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
        codec, *lines = recording.request_text(call).rstrip("\n").split("\n")
        entries = [loads(line, dict) for line in lines]
        settings = {key: value for entry in entries if len(entry) == 1 for key, value in entry.items()}
        messages = [entry for entry in entries if len(entry) > 1]
        old_settings, old_messages = earlier.get(call.role, ({}, []))
        earlier[call.role] = settings, messages
        repeated = len(old_messages) if messages[: len(old_messages)] == old_messages else 0
        changed = {key: value for key, value in settings.items() if value not in ([], old_settings.get(key))}
        sent = [(key, _text(value)) for key, value in changed.items() if key not in ("model", "sent to")]
        sent += map(_message, messages[repeated:])
        yield Exchange(call, _CALLERS[call.role], settings.get("model"), sent, repeated, *_reply(codec, call))


def _message(item: dict[str, Any]) -> tuple[str, str]:
    """Returns a message's role and its content. One that also has tool calls or the like is shown whole."""
    rest = {key: value for key, value in item.items() if key not in ("role", "type", "tool_call_id") and value}
    return str(item.get("role") or item.get("type") or ""), _text(rest["content"] if [*rest] == ["content"] else rest)


def _reply(codec_name: str, call: RecordedCall) -> tuple[Words, ModelStep | None]:
    if call.status == UNANSWERED:
        return Text("No reply came before the trial ran out of time.", "试验超时前没有收到回复。"), None
    body = loads(call.reply, object)
    codec = next((each for each in CODECS.values() if codec_name == each.NAME), None)
    if codec is not None and call.status == 200 and isinstance(body, dict):
        with suppress(ValueError):
            completion = codec.read_response(body, "")
            calls = [f"{each.name}({each.written})" for each in completion.message.calls]
            return _text("\n".join(filter(None, [completion.message.content, *calls]))), completion.usage
    return _text(body), None


def _text(value: Any) -> str:
    return cut(value, _MAX_CHARS) if isinstance(value, str) else show(value, _MAX_CHARS)
