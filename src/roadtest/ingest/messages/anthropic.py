"""Anthropic's messages API."""

import re
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import msgspec
from msgspec import Struct

from roadtest.core import jsonio
from roadtest.core.tools import ToolInfo
from roadtest.ingest.messages.neutral import (
    AssistantMessage,
    Completion,
    Message,
    SystemMessage,
    Tokens,
    ToolMessage,
    read_call,
)
from roadtest.llm.endpoint import Endpoint
from roadtest.spec.models import ModelSpec

DEFAULT_MAX_TOKENS = 8192
"""This API has no default of its own."""


class _Block(Struct):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: Any = None


class _Usage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class _Response(Struct):
    content: list[dict[str, Any]]
    stop_reason: str | None = None
    usage: _Usage | None = None
    id: str | None = None


class AnthropicMessages:
    def __init__(self, sdk: ModuleType, spec: ModelSpec, endpoint: Endpoint) -> None:
        self._spec = spec
        self._endpoint = endpoint
        self.client = sdk.AsyncAnthropic(
            api_key=endpoint.api_key,
            base_url=endpoint.base_url and endpoint.base_url.rstrip("/").removesuffix("/v1"),  # the SDK adds it
            default_headers=spec.headers,
            timeout=spec.timeout,
            max_retries=0,
            open_telemetry=False,  # or the judge's and the user's requests would be read as the agent's
        )
        self.create = self.client.messages.with_raw_response.create

    def request(self, messages: Sequence[Message], tools: Sequence[ToolInfo]) -> dict[str, Any]:
        turns: list[dict[str, Any]] = []
        for message in messages:
            if isinstance(message, SystemMessage) or not (blocks := self._blocks(message)):
                continue
            role = "assistant" if isinstance(message, AssistantMessage) else "user"
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks  # the results of parallel calls must share one turn
            else:
                turns.append({"role": role, "content": blocks})
        request: dict[str, Any] = {"messages": turns, "max_tokens": self._spec.max_tokens or DEFAULT_MAX_TOKENS}
        if system := "\n\n".join(each.content for each in messages if isinstance(each, SystemMessage)):
            request["system"] = system
        if tools:
            request["tools"] = [_tool(tool) for tool in tools]
        return request

    def _blocks(self, message: Message) -> list[dict[str, Any]]:
        if isinstance(message, ToolMessage):
            result = {"content": message.content, "is_error": message.failed}
            return [{"type": "tool_result", "tool_use_id": _id(message.call_id), **result}]
        text = [{"type": "text", "text": message.content}] if message.content.strip() else []
        if not isinstance(message, AssistantMessage):
            return text
        if message.author == self._endpoint.identity:
            return list(message.private)  # thinking blocks are signed, and must come back as they were
        uses = [{"id": _id(call.id), "name": call.name, "input": call.args or {}} for call in message.calls]
        return [*text, *({"type": "tool_use", **use} for use in uses)]

    def read(self, body: bytes) -> Completion:
        """Raises ValueError if the body holds no reply."""
        response = jsonio.loads(body, _Response)
        if not response.content and response.stop_reason is None:
            raise ValueError("no content")
        blocks = msgspec.convert(response.content, list[_Block])
        message = AssistantMessage(
            content="".join(block.text for block in blocks if block.type == "text"),
            calls=tuple(read_call(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"),
            truncated=response.stop_reason == "max_tokens",
            author=self._endpoint.identity,
            private=[block for block in response.content if block["type"] != "text" or block.get("text", "").strip()],
        )
        usage = response.usage or _Usage()
        read, written = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
        total = None if usage.input_tokens is None else usage.input_tokens + (read or 0) + (written or 0)
        return Completion(message, Tokens(total, usage.output_tokens, read, written), response.id)


def _tool(tool: ToolInfo) -> dict[str, Any]:
    schema = {"type": "object", **(tool.parameters or {})}
    return {"name": tool.name, "description": tool.description, "input_schema": schema}


def _id(call_id: str) -> str:
    """Another provider's ids may hold characters that this one refuses."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id)
