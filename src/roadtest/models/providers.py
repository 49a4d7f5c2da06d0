"""Connects each provider's SDK to its message format."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from roadtest.core.tools import ToolInfo
from roadtest.models.codecs import Codec
from roadtest.models.endpoint import ModelEndpoint
from roadtest.suite.spec.models import ModelSpec
from roadtest.traces.messages import anthropic, openai_chat, openai_responses
from roadtest.traces.messages.neutral import Message

ANTHROPIC_MAX_TOKENS = 8192
"""Anthropic's API requires a limit, and has no default."""


class OpenAIChat:
    """OpenAI's chat completions API, at OpenAI or at any compatible server."""

    codec: Codec = openai_chat

    def __init__(self, sdk: ModuleType, spec: ModelSpec, endpoint: ModelEndpoint) -> None:
        self._spec = spec
        self._author = endpoint.identity
        self.client = sdk.AsyncOpenAI(
            api_key=endpoint.api_key,
            base_url=endpoint.base_url,
            default_headers=spec.headers,
            timeout=spec.timeout,
            max_retries=0,
        )
        self.create = self.client.chat.completions.with_raw_response.create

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

    def __init__(self, sdk: ModuleType, spec: ModelSpec, endpoint: ModelEndpoint) -> None:
        super().__init__(sdk, spec, endpoint)
        self.create = self.client.responses.with_raw_response.create

    def request(self, messages: Sequence[Message], tools: Sequence[ToolInfo]) -> dict[str, Any]:
        request = openai_responses.write_request(messages, tools, self._author)
        return request if self._spec.max_tokens is None else {**request, "max_output_tokens": self._spec.max_tokens}


class AnthropicMessages:
    """Anthropic's messages API."""

    codec: Codec = anthropic

    def __init__(self, sdk: ModuleType, spec: ModelSpec, endpoint: ModelEndpoint) -> None:
        self._spec = spec
        self._author = endpoint.identity
        self.client = sdk.AsyncAnthropic(
            api_key=endpoint.api_key,
            base_url=endpoint.base_url and endpoint.base_url.rstrip("/").removesuffix("/v1"),  # the SDK adds it
            default_headers=spec.headers,
            timeout=spec.timeout,
            max_retries=0,
            open_telemetry=False,  # otherwise the judge's and the user's requests would be read as the agent's
        )
        self.create = self.client.messages.with_raw_response.create

    def request(self, messages: Sequence[Message], tools: Sequence[ToolInfo]) -> dict[str, Any]:
        request = anthropic.write_request(messages, tools, self._author)
        return {**request, "max_tokens": self._spec.max_tokens or ANTHROPIC_MAX_TOKENS}


def provider_of(sdk: ModuleType, spec: ModelSpec, endpoint: ModelEndpoint) -> OpenAIChat | AnthropicMessages:
    if endpoint.provider == "anthropic":
        return AnthropicMessages(sdk, spec, endpoint)
    return (OpenAIResponses if spec.api == "responses" else OpenAIChat)(sdk, spec, endpoint)
