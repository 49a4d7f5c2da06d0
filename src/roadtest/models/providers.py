"""Connects each provider's SDK to its message format."""

import re
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any
from urllib.parse import parse_qsl

from roadtest.core.tools import ToolInfo
from roadtest.models.codecs import Codec
from roadtest.models.endpoint import NO_KEY, ModelEndpoint
from roadtest.suite.spec.models import ModelSpec
from roadtest.traces.messages import anthropic, openai_chat, openai_responses
from roadtest.traces.messages.neutral import Message

ANTHROPIC_MAX_TOKENS = 8192
"""Anthropic's API requires a limit, and has no default."""
_WANTS_NEW_LIMIT = re.compile(r"(unsupported|not supported|\buse\b).{,120}max_completion_tokens", re.IGNORECASE)
_AZURE_ADDRESS = re.compile(r"[?&]api-version=|/openai/deployments/|\.azure\.(com|cn|us)/")


class OpenAIChat:
    """OpenAI's chat completions API, at OpenAI or at any compatible server."""

    codec: Codec = openai_chat
    path = "/chat/completions"

    def __init__(self, sdk: ModuleType, spec: ModelSpec, endpoint: ModelEndpoint) -> None:
        self._spec = spec
        self._author = endpoint.identity
        self._refusal: type[Exception] = sdk.BadRequestError
        self._renames_limit = False
        address, query = _split(endpoint.base_url, self.path)
        self.client = sdk.AsyncOpenAI(
            api_key=endpoint.api_key,
            base_url=address,
            default_query=query,
            default_headers=_azure_key(endpoint, spec.headers) | spec.headers,
            timeout=spec.timeout,
            max_retries=0,
        )

    async def create(self, **request: Any) -> Any:
        """Sends a request. A server that asks for the new name of the token limit, as Azure does, gets it."""
        create = self.client.chat.completions.with_raw_response.create
        if "max_tokens" not in request:
            return await create(**request)
        if not self._renames_limit:
            try:
                return await create(**request)
            except self._refusal as error:
                if not _WANTS_NEW_LIMIT.search(str(error)):
                    raise
                self._renames_limit = True
        return await create(max_completion_tokens=request.pop("max_tokens"), **request)

    def request(self, messages: Sequence[Message], tools: Sequence[ToolInfo]) -> dict[str, Any]:
        request = openai_chat.write_request(messages, tools, self._spec.model, self._author)
        if self._spec.max_tokens is not None:
            # OpenAI's reasoning models refuse the old name, and many other servers ignore the new one.
            at_openai = self.client.base_url.host == "api.openai.com"
            request["max_completion_tokens" if at_openai else "max_tokens"] = self._spec.max_tokens
        return request


class OpenAIResponses(OpenAIChat):
    """OpenAI's Responses API. Each request holds the whole conversation."""

    codec: Codec = openai_responses
    path = "/responses"

    async def create(self, **request: Any) -> Any:
        return await self.client.responses.with_raw_response.create(**request)

    def request(self, messages: Sequence[Message], tools: Sequence[ToolInfo]) -> dict[str, Any]:
        request = openai_responses.write_request(messages, tools, self._author)
        return request if self._spec.max_tokens is None else {**request, "max_output_tokens": self._spec.max_tokens}


class AnthropicMessages:
    """Anthropic's messages API."""

    codec: Codec = anthropic

    def __init__(self, sdk: ModuleType, spec: ModelSpec, endpoint: ModelEndpoint) -> None:
        self._spec = spec
        self._author = endpoint.identity
        address, query = _split(endpoint.base_url, "/v1/messages")
        self.client = sdk.AsyncAnthropic(
            api_key=endpoint.api_key,
            base_url=address and address.removesuffix("/v1"),  # the SDK adds it
            default_query=query,
            default_headers=spec.headers,
            timeout=spec.timeout,
            max_retries=0,
            open_telemetry=False,  # otherwise the judge's and the user's requests would be read as the agent's
        )
        self.create = self.client.messages.with_raw_response.create

    def request(self, messages: Sequence[Message], tools: Sequence[ToolInfo]) -> dict[str, Any]:
        request = anthropic.write_request(messages, tools, self._author)
        return {**request, "max_tokens": self._spec.max_tokens or ANTHROPIC_MAX_TOKENS}


def _split(base_url: str | None, path: str) -> tuple[str | None, dict[str, str]]:
    """Returns an address without the `path` that the SDK adds, and its query, such as Azure's `api-version`."""
    if base_url is None:
        return None, {}
    address, _, query = base_url.partition("?")
    return address.rstrip("/").removesuffix(path), dict(parse_qsl(query, keep_blank_values=True))


def _azure_key(endpoint: ModelEndpoint, headers: Mapping[str, str]) -> dict[str, str]:
    """Azure takes a key in a header of its own. A token from Entra ID, which is a JWT, goes only in the usual one."""
    is_azure = _AZURE_ADDRESS.search(endpoint.base_url or "")
    is_key = endpoint.api_key != NO_KEY and not endpoint.api_key.startswith("eyJ")
    return {"api-key": endpoint.api_key} if is_azure and is_key and "api-key" not in map(str.lower, headers) else {}


def provider_of(sdk: ModuleType, spec: ModelSpec, endpoint: ModelEndpoint) -> OpenAIChat | AnthropicMessages:
    if endpoint.provider == "anthropic":
        return AnthropicMessages(sdk, spec, endpoint)
    return (OpenAIResponses if spec.api == "responses" else OpenAIChat)(sdk, spec, endpoint)
