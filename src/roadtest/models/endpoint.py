"""Works out a model's address and API key. A key is sent only to the provider that it belongs to."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from roadtest.core.errors import InputError
from roadtest.core.jsonio import digest
from roadtest.suite.spec.models import ModelSpec, Provider

_MODEL_PREFIXES: dict[Provider, str] = {"openai": r"gpt-|chatgpt-|o\d|ft:", "anthropic": "claude"}
NO_KEY = "none"
"""The SDKs require a key. Servers that need none, such as Ollama, ignore it."""
_SECRET_HEADER = re.compile("auth|key|token|secret|cookie", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class ModelEndpoint:
    provider: Provider
    base_url: str | None = field(repr=False)
    """None for the provider's default address."""
    api_key: str = field(repr=False)
    identity: str
    """A hash of the provider, the address and the model."""
    secrets: tuple[str, ...] = field(repr=False)

    def hide(self, text: str) -> str:
        """Masks the key, the address and secret headers in a text."""
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text


def endpoint_of(spec: ModelSpec) -> ModelEndpoint:
    """Resolves a model's provider, address and key. Raises InputError if one is missing or malformed."""
    provider = _provider(spec)
    base_url = spec.base_url if spec.base_url is not None else os.environ.get(f"{provider.upper()}_BASE_URL") or None
    if base_url is not None and not _is_web_address(base_url):
        raise InputError(f"model {spec.model!r}: base_url must be an address that starts with http:// or https://")
    if spec.api is not None and provider != "openai":
        raise InputError(f"model {spec.model!r}: `api` chooses between OpenAI's APIs, but the provider is {provider}")
    key = _key(spec, provider)
    if not all(text.isascii() and text.isprintable() for text in (key, *spec.headers, *spec.headers.values())):
        raise InputError(f"model {spec.model!r}: api_key and headers may hold only ASCII, with no line break")
    query = parse_qsl(urlsplit(base_url or "").query)
    private = [value for name, value in (*spec.headers.items(), *query) if _SECRET_HEADER.search(name)]
    secrets = {key, base_url, *private, *(value.rpartition(" ")[2] for value in private)} - {NO_KEY}
    longest_first = sorted((text for text in secrets if text and len(text) >= 4), key=len, reverse=True)
    return ModelEndpoint(provider, base_url, key, digest([provider, base_url, spec.model]), tuple(longest_first))


def without_credentials(text: str, headers: Iterable[tuple[str, str]]) -> str:
    """Masks the values of a request's secret headers in a text, such as an error that echoes the key."""
    secrets = {value.rpartition(" ")[2] for name, value in headers if _SECRET_HEADER.search(name)}
    for secret in sorted((each for each in secrets if len(each) >= 4), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _provider(spec: ModelSpec) -> Provider:
    if spec.provider is not None or spec.base_url is not None:
        return spec.provider or "openai"
    for provider, pattern in _MODEL_PREFIXES.items():
        if re.match(pattern, spec.model):
            return provider
    if os.environ.get("OPENAI_BASE_URL"):
        return "openai"
    raise InputError(
        f"model {spec.model!r}: give its `base_url`, or write `provider: openai` or `provider: anthropic` "
        "to use that provider's own service"
    )


def _key(spec: ModelSpec, provider: Provider) -> str:
    if key := (spec.api_key or "").strip():
        return key
    if spec.base_url is not None:
        return NO_KEY
    variable = f"{provider.upper()}_API_KEY"
    if key := os.environ.get(variable, "").strip():
        return key
    raise InputError(f"model {spec.model!r}: set the environment variable {variable}, or give `api_key`")


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False
