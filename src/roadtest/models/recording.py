"""The format in which one trial's model calls are kept, and when two requests count as the same."""

import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Final, Literal, Self

from msgspec import Struct

from roadtest.core.jsonio import dumps, loads
from roadtest.core.text import Text
from roadtest.core.trace import Ending, ModelCalls, Record, Replay, always
from roadtest.models.codecs import ModelRequest

Role = Literal["agent", "user", "judge"]
"""Who calls a model: the agent, the simulated user or the judge."""

VERSION: Final = 1
UNANSWERED: Final = 0
"""The status of a call whose trial ran out of time while it waited for the reply."""

_NOT_FOR_THE_MODEL = {"prompt_cache_key", "user", "safety_identifier", "metadata", "stream", "stream_options"}
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_SORTED_JSON = json.JSONEncoder(sort_keys=True, ensure_ascii=False, separators=(",", ":"))
_PLACEHOLDER = re.compile(r"\[secret:[0-9a-f]{12}\]")
_MIN_SHARED_LINE = 32
_EXCERPT_BEFORE, _EXCERPT_AFTER = 30, 50


class RecordedCall(Record, kw_only=True):
    """One request and its reply."""

    role: Role = "agent"
    request: list[tuple[int, int]]
    """The ranges of `RecordedTrial.lines` that make up the request's text."""
    status: int = 200
    reply: str = ""
    """The body as JSON: an object, or a string if it was none."""
    headers: list[tuple[str, str]] = []
    start: float = 0.0
    seconds: float = 0.0
    replayed: bool = False
    """In this trial, the reply came from an earlier recording."""


class RecordedTrial(Record, kw_only=True):
    """A trial's model calls, in the order in which they ended. Text that requests share is kept once."""

    version: int = always(VERSION)
    ending: Ending = "answered"
    lines: list[str] = []
    calls: list[RecordedCall] = []
    judge_answers: dict[str, str | None] = {}
    """By question: the answer that the judge's cache gave, or None if the judge's model was asked."""

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Raises ValueError if the data is damaged or of another version."""
        try:
            trial = loads(zlib.decompress(data), cls)
        except zlib.error as error:
            raise ValueError(str(error)) from None
        if trial.version != VERSION:
            raise ValueError(f"it has format {trial.version}, and this roadtest reads format {VERSION}")
        return trial

    def encode(self) -> bytes:
        return zlib.compress(dumps(self), 3)

    def request_text(self, call: RecordedCall) -> str:
        return "".join("".join(self.lines[start:stop]) for start, stop in call.request)

    def add_lines(self, text: str, places: dict[str, int]) -> list[tuple[int, int]]:
        """Returns a request's text as ranges of `lines`, adding the new ones. `places` indexes the known lines."""
        ranges: list[tuple[int, int]] = []
        for line in _lines_of(text):
            at = ranges[-1][1] if ranges else 0
            if self.lines[at : at + 1] != [line]:
                at = places.get(line, len(self.lines))
            if at == len(self.lines):
                self.lines.append(line)
                if len(line) >= _MIN_SHARED_LINE:  # jumping back to every short line would split the ranges
                    places[line] = at
            start = ranges.pop()[0] if ranges and ranges[-1][1] == at else at
            ranges.append((start, at + 1))
        return ranges


class AddedCall(Struct, frozen=True):
    """What one call adds to a running trial's recording. A journal keeps these, in case the worker dies."""

    call: RecordedCall
    new_lines: list[str]
    counts: ModelCalls
    replay: Replay | None


class Twin(Struct, frozen=True):
    """The recorded trial whose replies a new trial may get."""

    run: str
    """The id of the recorded run."""
    recording: bytes | None
    """An encoded `RecordedTrial`. None if the run has none of this trial."""
    passed: bool | None = None
    keep: int | None = None
    """If set, only the agent's first `keep` replies, and the simulated user's before them, are replayed."""


def request_text(request: ModelRequest) -> str:
    """Writes what a model gets of a request: a line for each setting, then one for each item of the conversation."""
    settings = request.codec.with_history(request.body, [])
    lines = [dumps({key: settings[key]}).decode() for key in sorted(settings.keys() - _NOT_FOR_THE_MODEL)]
    lines += [_SORTED_JSON.encode(item) for item in request.history]
    return "\n".join([request.codec.NAME, *lines, ""])


def _lines_of(text: str) -> Iterable[str]:
    """Splits JSON text after each line break, also an escaped one. JSON holds no NUL, so that can mark the places."""
    return filter(None, text.replace("\\n", "\\n\0").replace("\n", "\n\0").split("\0"))


def without_ignored(text: str, patterns: Sequence[str]) -> str:
    """Removes what the patterns match from each string in a request's text."""

    def remove(value: str) -> str:
        for pattern in patterns:
            value = re.sub(pattern, "", value)
        return value

    return _change_strings(text, remove) if patterns else text


def first_difference(text: str, recorded: Iterable[str]) -> Text:
    """Quotes the place where a request departs from the most similar recorded one."""

    def shared(other: str) -> int:
        return next(
            (at for at, (a, b) in enumerate(zip(text, other, strict=False)) if a != b), min(len(text), len(other))
        )

    if (nearest := max(recorded, key=shared, default=None)) is None:
        return Text("the recording has no reply left for it", "录制中已没有可用的回复")
    at = shared(nearest)
    new, old = (" ".join(each[max(at - _EXCERPT_BEFORE, 0) : at + _EXCERPT_AFTER].split()) for each in (text, nearest))
    return Text(f"it has `{new}` where the recording has `{old}`", f"请求中是 `{new}`，而录制中是 `{old}`")


class SecretMask:
    """Replaces each secret in JSON text with a placeholder, and puts it back where the same secret is known.

    A plain mask would change what a replayed model says, and would make different secrets look equal.
    """

    def __init__(self, secrets: Sequence[str]) -> None:
        # A call's arguments and its result are JSON inside a string, which may be written in ASCII.
        nested = (form for secret in secrets for form in (_escaped(secret), json.dumps(secret)[1:-1]))
        self._secrets = sorted({*secrets, *nested}, key=len, reverse=True)

    def hide(self, text: str) -> str:
        if not (found := [secret for secret in self._secrets if _escaped(secret) in text]):
            return text
        pattern = re.compile("|".join(map(re.escape, found)))
        return _change_strings(text, lambda value: pattern.sub(lambda match: _placeholder(match[0]), value))

    def restore(self, text: str) -> str | None:
        """Returns None if the text needs a secret that this process does not have."""
        if not (needed := set(_PLACEHOLDER.findall(text))):
            return text
        known = {_placeholder(secret): _escaped(secret) for secret in self._secrets}
        return _PLACEHOLDER.sub(lambda match: known[match[0]], text) if needed <= known.keys() else None


@cache
def _placeholder(secret: str) -> str:
    """Uses a slow hash, since a secret may be a password."""
    hashed = hashlib.pbkdf2_hmac("sha256", secret.encode("utf-8", "surrogatepass"), b"roadtest recording", 100_000)
    return f"[secret:{hashed.hex()[:12]}]"


def _escaped(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)[1:-1]


def _change_strings(text: str, change: Callable[[str], str]) -> str:
    return _JSON_STRING.sub(lambda match: f'"{_escaped(change(json.loads(match[0])))}"', text)
