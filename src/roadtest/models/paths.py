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
_SERVICES = re.compile(
    r"(?:/embeddings|/moderations|/rerank|/(?:api|v\d)/embed|:(?:batchE|e)mbedContents?|/messages/count_tokens"
    r"|/audio/(?:speech|transcriptions|translations)|/images/(?:generations|edits|variations))/?$"
)
_SDK_SERVICES = re.compile(
    r"/(?:assistants|batches|containers|conversations|files|messages|models|responses|threads|uploads"
    r"|vector_stores|videos)(?:/|$)"
)
"""Any API may have these paths, so they count only in a request from a provider's SDK."""
_SOCKET_EVENT = re.compile(
    rb'"type":\s*"(?:response\.create|conversation\.item\.create|input_audio_buffer\.append)"'
    rb'|^\{\s*"(?:client_?[cC]ontent|realtime_?[iI]nput)"'
)
"""What makes a model reply on OpenAI's Responses and Realtime sockets, and on Gemini's Live API."""

UNREAD = "unread"
"""The API of a model whose format roadtest does not read."""
SERVICE = "service"
"""Any other API of a model's provider, such as embeddings."""


def model_api(method: str, path: str, headers: Container[str], body: bytes | None) -> str | None:
    """Returns a key of `codecs.CODECS`, UNREAD or SERVICE, or None if the request is not for a model's provider."""
    if method == "POST" and (api := _conversation_api(path, headers, body)) is not None:
        return api
    is_from_sdk = "x-stainless-lang" in headers or "anthropic-version" in headers
    return SERVICE if _SERVICES.search(path) or (is_from_sdk and _SDK_SERVICES.search(path)) else None


def _conversation_api(path: str, headers: Container[str], body: bytes | None) -> str | None:
    """Chat and survey services also have `/messages` and `/responses`, so for those the path is not enough."""
    if (found := _READ.search(path)) is None:
        return UNREAD if _OTHER_FORMATS.search(path) else None
    if found[1] == "chat/completions" or "anthropic-version" in headers:
        return found[1]
    is_standard = found[1] == "responses" and ("x-stainless-lang" in headers or path.endswith("/v1/responses"))
    history_key = b'"input"' if found[1] == "responses" else b'"messages"'
    return found[1] if is_standard or (body and b'"model"' in body and history_key in body) else None


def is_model_event(message: bytes) -> bool:
    """Whether a WebSocket message asks a model for a reply."""
    return _SOCKET_EVENT.search(message) is not None


def may_be_model(path: str) -> bool:
    """A quick test on the path alone, which every request that `model_api` knows passes."""
    return may_be_conversation(path) or bool(_SERVICES.search(path) or _SDK_SERVICES.search(path))


def may_be_conversation(path: str) -> bool:
    """The same test without the provider's other services."""
    return bool(_READ.search(path) or _OTHER_FORMATS.search(path))
