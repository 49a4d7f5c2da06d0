"""Tells a request to a model from any other HTTP request. It imports little, since every Python agent loads it."""

import re
from collections.abc import Container

_READ = re.compile(r"/(chat/completions|responses|messages)/?$")
_OTHER_FORMATS = re.compile(
    r"(?::(?:stream)?(?:generateContent|rawPredict)|/model/.+/(?:converse|invoke)[\w-]*|/api/(?:chat|generate)"
    r"|/v1/completions|/v2/chat|/aigc/[\w-]+/generation)$",
    re.IGNORECASE,
)
"""Gemini and Vertex, Bedrock, Ollama, plain completions, Cohere and DashScope."""

UNREAD = "unread"
"""The API of a model whose format roadtest does not read."""


def model_api(method: str, path: str, headers: Container[str], body: bytes | None) -> str | None:
    """Returns a key of `codecs.CODECS`, or UNREAD, or None if this is no request to a model.

    Chat and survey services also have `/messages` and `/responses`, so for those the path is not enough.
    """
    if method != "POST":
        return None
    if (found := _READ.search(path)) is None:
        return UNREAD if _OTHER_FORMATS.search(path) else None
    if found[1] == "chat/completions" or "anthropic-version" in headers:
        return found[1]
    is_standard = found[1] == "responses" and ("x-stainless-lang" in headers or path.endswith("/v1/responses"))
    history_key = b'"input"' if found[1] == "responses" else b'"messages"'
    return found[1] if is_standard or (body and b'"model"' in body and history_key in body) else None


def may_be_model(path: str) -> bool:
    """A quick test on the path alone, which every request to a model passes."""
    return bool(_READ.search(path) or _OTHER_FORMATS.search(path))
