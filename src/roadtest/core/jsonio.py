"""Encoding, decoding and hashing JSON. Uses msgspec, and the standard library for text with lone surrogates."""

import hashlib
import json
import re
from functools import cache
from typing import Any, TypeVar

import msgspec

from roadtest.core.text import Text
from roadtest.core.values import WrittenFloat, plain

T = TypeVar("T")

MAX_VALUE_BYTES = 16 << 20
"""The limit on one call's arguments, one result, or one answer of an agent's."""


def _encodable(value: Any) -> Any:
    """Convert what msgspec cannot encode. A number keeps the user's spelling, unless JSON forbids it, as with `.5`."""
    if isinstance(value, WrittenFloat) and not value.text.startswith((".", "-.")):
        return msgspec.Raw(value.text.encode())
    return plain(value)


_encode = msgspec.json.Encoder(enc_hook=_encodable).encode


def dumps(value: Any) -> bytes:
    """Encodes a struct or a plain value as UTF-8 JSON. NaN and infinities become null."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        text = json.dumps(plain(msgspec.to_builtins(value, enc_hook=plain)), ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-8", "backslashreplace")  # which writes a surrogate as JSON does


def encoded_within_size(value: Any, what: str) -> bytes:
    """Like `dumps`, but raises ValueError for a value too large to keep in a trace. `what` names the value."""
    if (size := len(data := dumps(value))) > MAX_VALUE_BYTES:
        found, limit = f"{size / (1 << 20):.1f} MB", f"{MAX_VALUE_BYTES >> 20} MB"
        raise ValueError(Text(f"{what}: {found} is over the limit of {limit}", f"内容有 {found}，超出 {limit} 的上限"))
    return data


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


def loads(data: bytes | str, kind: type[T]) -> T:
    """Decodes JSON as the type `kind`. Raises ValueError if it does not fit that type."""
    try:
        return _decoder(kind).decode(data)  # type: ignore[no-any-return,arg-type]
    except (msgspec.DecodeError, UnicodeError):
        return msgspec.convert(json.loads(data), kind)


def digest(value: Any) -> str:
    """A short hash of bytes or of a JSON value, whatever the order of its keys."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True, default=plain).encode()
    return hashlib.sha256(data).hexdigest()[:16]


_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_COMMENTS = re.compile(rf"{_STRING}|(//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z))")
_TRAILING_COMMAS = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])")


def blank_comments(text: str) -> str:
    """Replace the comments and trailing commas in hand-written JSON with spaces, so that the rest keeps its place.

    A JSON5 parser is no substitute: it silently reads the regular expression `"\\d+"` as `d+`, where JSON refuses it.
    """

    def blank(found: re.Match[str]) -> str:
        return re.sub(".", " ", found[1]) if found[1] else found[0]

    return _TRAILING_COMMAS.sub(blank, _COMMENTS.sub(blank, text))


def has_comments(text: str) -> bool:
    """Tell whether JSON text has a comment. The `//` of a URL without quotes does not count."""
    return any(found[1] and text[found.start() - 1 : found.start()] != ":" for found in _COMMENTS.finditer(text))
