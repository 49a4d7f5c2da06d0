"""Connects each provider's SDK to its message format."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from roadtest.core.tools import ToolInfo
from roadtest.models.endpoint import ModelEndpoint
from roadtest.suite.spec.models import ModelSpec
from roadtest.traces.messages import anthropic, openai_chat
from roadtest.traces.messages.neutral import Completion, Message

ANTHROPIC_MAX_TOKENS = 8192
"""Anthropic's API requires a limit, and has no default."""


class OpenAIChat:
    """OpenAI's chat completions API, at OpenAI or at any compatible server."""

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

    def read(self, response: dict[str, Any]) -> Completion:
        return openai_chat.read_response(response, self._author)


class AnthropicMessages:
    """Anthropic's messages API."""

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

    def read(self, response: dict[str, Any]) -> Completion:
        return anthropic.read_response(response, self._author)
