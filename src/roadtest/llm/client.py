"""Asking a model: one request, its retries, and a record of each attempt."""

import asyncio
import json
import random
import time
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

from roadtest.core import jsonio
from roadtest.core.errors import InfraError, InputError, require
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import ModelStep, StepError
from roadtest.ingest.messages.anthropic import AnthropicMessages
from roadtest.ingest.messages.neutral import AssistantMessage, Completion, Message, UserMessage
from roadtest.ingest.messages.openai_chat import OpenAIChat
from roadtest.llm.endpoint import endpoint_of
from roadtest.llm.errors import ModelError, from_status
from roadtest.llm.prices import cost_of, window_of
from roadtest.llm.rate_limit import RateLimiter
from roadtest.spec.models import ModelSpec

T = TypeVar("T")

MAX_RETRY_WAIT = 60.0
"""A provider that asks for more patience than this, in seconds, counts as down."""
_LONGEST_MESSAGE = 400
_CHECK_SECONDS = 20.0


class ModelCallHooks:
    """Keeps a step for each attempt, failed ones included. A subclass can also time, delay or sabotage them."""

    def __init__(self) -> None:
        self.steps: list[ModelStep] = []
        self._began = time.monotonic()

    def now(self) -> float:
        return time.monotonic() - self._began

    def record(self, step: ModelStep) -> None:
        self.steps.append(step)

    async def queue(self, limiter: RateLimiter) -> None:
        await limiter.wait()

    async def back_off(self, seconds: float, error: ModelError) -> None:
        await asyncio.sleep(seconds)

    def intercept(self, spec: ModelSpec) -> Completion | None:
        """Runs before each attempt. It may raise ModelError, or answer in the provider's place."""
        return None


class Model:
    """One model at one endpoint, for use on one event loop. Making it raises InputError if it is misconfigured."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self._endpoint = endpoint_of(spec)
        self._sdk = require(self._endpoint.provider, extra="models")
        speak = AnthropicMessages if self._endpoint.provider == "anthropic" else OpenAIChat
        self._protocol = speak(self._sdk, spec, self._endpoint)
        self._window = window_of(spec)
        self._limiter = (
            RateLimiter(self._endpoint.identity, spec.requests_per_minute) if spec.requests_per_minute else None
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._protocol.client.close()

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolInfo] = (), hooks: ModelCallHooks | None = None
    ) -> AssistantMessage:
        """The model's next message, never from a cache. Raises ModelError once the retries are spent."""
        hooks = hooks or ModelCallHooks()
        request = _encodable(self._protocol.request(messages, tools))
        for retry in range(self.spec.max_retries):
            try:
                return await self._attempt(request, hooks)
            except ModelError as error:
                wait = _backoff(retry) if error.retry_after is None else error.retry_after
                if not error.retryable or wait > MAX_RETRY_WAIT:
                    raise
                await hooks.back_off(wait, error)
        return await self._attempt(request, hooks)

    async def _attempt(self, request: dict[str, Any], hooks: ModelCallHooks) -> AssistantMessage:
        step = ModelStep(model=self.spec.model, context_window=self._window, start=hooks.now())
        try:
            if (completion := hooks.intercept(self.spec)) is not None:
                step.injected = True
            else:
                if self._limiter is not None:
                    await hooks.queue(self._limiter)
                    step.start = hooks.now()
                completion = await self._send(request)
        except ModelError as error:
            step.end, step.injected = hooks.now(), error.injected
            step.error = StepError(code=error.code, message=self._printable(error), retry_after=error.retry_after)
            failure = ModelError(error.code, step.error.message, error.retry_after, error.injected)
        else:
            tokens = completion.tokens
            step.end, step.id = hooks.now(), completion.id
            step.input_tokens, step.output_tokens, step.cached_tokens = tokens.input, tokens.output, tokens.cache_read
            step.cost_usd = cost_of(self.spec, tokens)
            hooks.record(step)
            return completion.message
        hooks.record(step)
        raise failure  # out here, so that it is not chained to an exception that echoes the key

    async def _send(self, request: dict[str, Any]) -> Completion:
        spec, sdk = self.spec, self._sdk
        extra = spec.extra_body if spec.temperature is None else {"temperature": spec.temperature, **spec.extra_body}
        try:
            async with asyncio.timeout(spec.timeout):  # the SDK's own restarts with each keep-alive byte
                response = (await self._protocol.create(model=spec.model, extra_body=extra, **request)).http_response
                body = await response.aread()
        except (TimeoutError, sdk.APITimeoutError):
            raise ModelError("TIMEOUT", f"no reply within {spec.timeout:g} s") from None
        except sdk.APIStatusError as error:
            raise from_status(error.status_code, _readable(error.response.content), error.response.headers) from None
        except sdk.APIError as error:
            raise ModelError("UNAVAILABLE", f"no connection ({type(error.__cause__ or error).__name__})") from None
        try:
            return self._protocol.read(body)
        except (ValueError, RecursionError):
            raise ModelError("NO_REPLY", f"HTTP {response.status_code} with no reply: {_readable(body)}") from None

    def _printable(self, error: ModelError) -> str:
        text = " ".join(self._endpoint.hide(error.message).split())
        return text if len(text) <= _LONGEST_MESSAGE else text[: _LONGEST_MESSAGE - 1] + "…"


def _backoff(retry: int) -> float:
    return min(0.5 * 2.0**retry, 8) * random.uniform(0.75, 1)


def _encodable(request: dict[str, Any]) -> dict[str, Any]:
    """With a question mark for each lone surrogate, which the SDKs cannot send."""
    return jsonio.loads(json.dumps(request, ensure_ascii=False).encode("utf-8", "replace"), dict)


def _readable(body: bytes) -> str:
    """A response body without JSON's escapes, so that Chinese can be read and an echoed key found."""
    try:
        return json.dumps(json.loads(body), ensure_ascii=False)
    except (ValueError, RecursionError):
        return body.decode("utf-8", "replace")


def blocking(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine to its end from any thread, whether or not an event loop is running there."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()
    return asyncio.run(work)


async def ask(spec: ModelSpec, messages: Sequence[Message], hooks: ModelCallHooks | None = None) -> AssistantMessage:
    """One question over a connection of its own. Without an event loop, write `blocking(ask(...))`."""
    async with Model(spec) as model:
        return await model.complete(messages, hooks=hooks)


async def check_model(spec: ModelSpec) -> Text | None:
    """Sends one small request. Raises InputError for a fault of configuration, and returns any other failure."""
    once = {"max_retries": 0, "timeout": min(spec.timeout, _CHECK_SECONDS)}
    try:
        await ask(spec.model_copy(update=once), [UserMessage("Reply with the word OK.")])
    except InfraError as error:
        if isinstance(error, ModelError) and error.code == "UNAUTHORIZED":
            raise InputError(
                f"model {spec.model!r} refused the credentials; check `api_key`. {error.message}"
            ) from None
        return Text(
            f"model {spec.model!r} did not answer a test request. {error}",
            f"模型 {spec.model!r} 没有响应测试请求。{error}",
        )
    return None
