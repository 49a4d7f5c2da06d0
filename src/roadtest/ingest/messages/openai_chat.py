"""OpenAI chat completions, as also spoken by DeepSeek, Qwen, vLLM and Ollama."""

import json
from collections.abc import Sequence
from types import ModuleType
from typing import Any
from uuid import uuid4

from msgspec import Struct, field

from roadtest.core import jsonio
from roadtest.core.tools import ToolInfo
from roadtest.ingest.messages.neutral import (
    AssistantMessage,
    Completion,
    Message,
    SystemMessage,
    Tokens,
    ToolMessage,
    UserMessage,
    read_call,
)
from roadtest.llm.endpoint import Endpoint
from roadtest.spec.models import ModelSpec


class _Function(Struct):
    name: str | None = None
    arguments: Any = None


class _Call(Struct):
    function: _Function = field(default_factory=_Function)
    id: str | None = None
    extra_content: Any = None
    """Where Gemini keeps the signature of its reasoning."""


class _Part(Struct):
    text: str | None = None


class _Message(Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _Cached(Struct):
    cached_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Cached | None = None
    prompt_cache_hit_tokens: int | None = None


class _Response(Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    id: str | None = None


class OpenAIChat:
    def __init__(self, sdk: ModuleType, spec: ModelSpec, endpoint: Endpoint) -> None:
        self._spec = spec
        self._endpoint = endpoint
        self.client = sdk.AsyncOpenAI(
            api_key=endpoint.api_key,
            base_url=endpoint.base_url,
            default_headers=spec.headers,
            timeout=spec.timeout,
            max_retries=0,
        )
        self.create = self.client.chat.completions.with_raw_response.create

    def request(self, messages: Sequence[Message], tools: Sequence[ToolInfo]) -> dict[str, Any]:
        request: dict[str, Any] = {"messages": [self._message(each, bool(tools)) for each in messages]}
        if tools:
            request["tools"] = [{"type": "function", "function": _function(tool)} for tool in tools]
        if self._spec.max_tokens is not None:
            # OpenAI's reasoning models refuse the old name, and many other servers ignore the new one.
            own = self.client.base_url.host == "api.openai.com"
            request["max_completion_tokens" if own else "max_tokens"] = self._spec.max_tokens
        return request

    def _message(self, message: Message, has_tools: bool) -> dict[str, Any]:
        match message:
            case SystemMessage():
                return {"role": "system", "content": message.content}
            case UserMessage():
                return {"role": "user", "content": message.content}
            case ToolMessage():
                return {"role": "tool", "tool_call_id": message.call_id, "content": message.content}
        own = has_tools and message.author == self._endpoint.identity
        if not own and message.calls and "deepseek" in self._spec.model.lower():
            return _assistant(message, {"reasoning": ""})  # it wants the field also on calls that it did not write
        return _assistant(message, message.private if own else {})

    def read(self, body: bytes) -> Completion:
        """Raises ValueError if the body holds no reply."""
        response = jsonio.loads(body, _Response)
        if not response.choices or response.choices[0].finish_reason in ("error", "insufficient_system_resource"):
            raise ValueError("no choices")
        said, calls = response.choices[0].message, response.choices[0].message.tool_calls or []
        _number(calls)
        text = "".join(part.text or "" for part in said.content) if isinstance(said.content, list) else said.content
        message = AssistantMessage(
            content=text or said.refusal or "",
            calls=tuple(read_call(call.id or "", call.function.name or "", call.function.arguments) for call in calls),
            truncated=response.choices[0].finish_reason == "length",
            author=self._endpoint.identity,
            private={"reasoning": said.reasoning_content, "calls": {call.id: call.extra_content for call in calls}},
        )
        usage = response.usage or _Usage()
        cached = (usage.prompt_tokens_details or _Cached()).cached_tokens or usage.prompt_cache_hit_tokens
        return Completion(message, Tokens(usage.prompt_tokens, usage.completion_tokens, cached), response.id)


def _function(tool: ToolInfo) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {}, **(tool.parameters or {})}
    return {"name": tool.name, "description": tool.description, "parameters": parameters}


def _assistant(message: AssistantMessage, private: dict[str, Any]) -> dict[str, Any]:
    sent: dict[str, Any] = {"role": "assistant", "content": message.content or (None if message.calls else "")}
    if private.get("reasoning") is not None:
        sent["reasoning_content"] = private["reasoning"]  # DeepSeek refuses a tool loop without it
    for call in message.calls:
        # Servers parse earlier arguments again, and refuse the whole request if they are not JSON.
        function = {"name": call.name, "arguments": json.dumps(call.args or {}, ensure_ascii=False)}
        entry = {"id": call.id, "type": "function", "function": function}
        if extra := private.get("calls", {}).get(call.id):
            entry["extra_content"] = extra
        sent.setdefault("tool_calls", []).append(entry)
    return sent


def _number(calls: list[_Call]) -> None:
    """Gives each call an id of its own, which some servers do not."""
    seen = set()
    for call in calls:
        if not call.id or call.id in seen:
            call.id = f"call_{uuid4().hex[:12]}"
        seen.add(call.id)
