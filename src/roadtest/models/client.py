"""Sends requests to a model, retries them, and records every attempt."""

import asyncio
import json
import time
from collections.abc import Sequence
from typing import Any, Self

from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception,
    stop_after_attempt,
    wait_exponential,
    wait_random,
)

from roadtest.core import jsonio
from roadtest.core.errors import InfraError, InputError, require
from roadtest.core.text import Text, cut
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import ModelStep
from roadtest.core.usage import TOKEN_FIELDS
from roadtest.models.codecs import ModelRequest
from roadtest.models.endpoint import endpoint_of
from roadtest.models.errors import ModelError, completion_of, is_providers_stop, unfinished_text
from roadtest.models.exchange import Exchange, HttpReply, Recording
from roadtest.models.prices import cost_of, window_of
from roadtest.models.providers import provider_of
from roadtest.models.rate_limit import RateLimiter
from roadtest.suite.spec.models import ModelSpec
from roadtest.traces.messages.neutral import AssistantMessage, Completion, Message, UserMessage

MAX_RETRY_WAIT = 60.0
"""If a provider asks for a longer wait than this many seconds, the request is not retried."""
_MAX_ERROR_CHARS = 400
_BACKOFF = wait_exponential(multiplier=0.5, max=8) + wait_random(0, 0.25)
_CHECK_SECONDS = 20.0
_ABOUT_ONE_REPLY = ("MALFORMED_CALL", "CONTENT_FILTERED")
_CHECK_SETTINGS = Text(
    "cannot be used as it is set up; check its settings and its server", "按当前配置无法使用；请检查其设置和服务端"
)
_SET_UP_ADVICE = {
    "UNAUTHORIZED": Text("refused the credentials; check `api_key`", "拒绝了凭据；请检查 `api_key`"),
    "OUT_OF_CREDIT": Text("is out of credit, or over the account's spending limit", "余额不足，或已超出账户的消费上限"),
    "NOT_FOUND": Text("was not found; check `model` and `base_url`", "不存在；请检查 `model` 和 `base_url`"),
}


class ModelCallHooks:
    """Records a step for each attempt, including failed ones. A subclass can change the clock or inject faults."""

    def __init__(self) -> None:
        self.steps: list[ModelStep] = []
        self.recording: Recording | None = None
        self._began = time.monotonic()

    def now(self) -> float:
        return time.monotonic() - self._began

    def record(self, step: ModelStep) -> None:
        self.steps.append(step)

    async def queue(self, limiter: RateLimiter) -> None:
        """Waits for the rate limiter."""
        await limiter.wait()

    async def back_off(self, seconds: float, error: ModelError) -> None:
        """Waits before a retry."""
        await asyncio.sleep(seconds)

    def intercept(self, spec: ModelSpec) -> Completion | None:
        """Runs before each attempt. It may raise ModelError, or answer in the provider's place."""
        return None


class Model:
    """A client for one model, used on one event loop. The constructor raises InputError for a bad configuration."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self._endpoint = endpoint_of(spec)
        self._sdk = require(self._endpoint.provider, extra="models")
        self._provider = provider_of(self._sdk, spec, self._endpoint)
        self._window = window_of(spec)
        rate = spec.requests_per_minute
        self._limiter = RateLimiter(self._endpoint.identity, rate) if rate else None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._provider.client.close()

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolInfo] = (), hooks: ModelCallHooks | None = None
    ) -> AssistantMessage:
        """Returns the model's next message, never from a cache. Raises ModelError if every attempt fails."""
        hooks = hooks or ModelCallHooks()
        request = _encodable(self._provider.request(messages, tools))
        retrying = _retry_policy(self.spec.max_retries, hooks)
        return await retrying(self._attempt, request, hooks)

    async def _attempt(self, request: dict[str, Any], hooks: ModelCallHooks) -> AssistantMessage:
        """Makes one attempt, and records it whether it succeeds or fails."""
        spec, codec, recording = self.spec, self._provider.codec, hooks.recording
        step = ModelStep(model=spec.model, context_window=self._window, start=hooks.now())
        extra = spec.extra_body if spec.temperature is None else {"temperature": spec.temperature, **spec.extra_body}
        whole = ModelRequest(codec, {"model": spec.model, **request, **extra}, url=str(self._provider.client.base_url))
        try:
            if (completion := hooks.intercept(self.spec)) is not None:
                step.injected = True
            else:
                if self._limiter is not None and not (recording and recording.has_reply(whole)):
                    await hooks.queue(self._limiter)
                    step.start = hooks.now()
                exchange = Exchange(whole, recording, hide=self._endpoint.hide)
                await (await exchange.send(lambda _: self._post(request, extra))).read_all()
                assert exchange.outcome is not None
                step.replayed = exchange.outcome.replayed
                completion = completion_of(codec, exchange.outcome, self._endpoint.identity)
            for name in ("id", *TOKEN_FIELDS):
                setattr(step, name, getattr(completion.usage, name))
            step.cost_usd = cost_of(self.spec, step)
            if recording is not None:
                recording.count_cost(step.cost_usd, replayed=step.replayed)
            if (reason := completion.message.unfinished) and is_providers_stop(reason):
                raise ModelError("NO_REPLY", Text("the ", "") + unfinished_text(reason))
        except ModelError as error:
            step.end, step.injected = hooks.now(), error.injected
            failure = ModelError(error.code, error.message.map(self._safe_message), error.retry_after, error.injected)
            step.error = failure.as_step_error()
        else:
            step.end, step.stop_reason = hooks.now(), completion.message.unfinished
            hooks.record(step)
            return completion.message
        hooks.record(step)
        raise failure  # outside `except`, so that it is not chained to an exception that may quote the key

    async def _post(self, request: dict[str, Any], extra: dict[str, Any]) -> HttpReply:
        spec, sdk = self.spec, self._sdk
        try:
            async with asyncio.timeout(spec.timeout):  # the SDK's time-out restarts at each keep-alive byte
                response = (await self._provider.create(model=spec.model, extra_body=extra, **request)).http_response
                await response.aread()
        except (TimeoutError, sdk.APITimeoutError):
            raise ModelError(
                "TIMEOUT", Text(f"no reply within {spec.timeout:g} s", f"{spec.timeout:g} 秒内没有回复")
            ) from None
        except sdk.APIStatusError as error:
            response = error.response
        except sdk.APIError as error:
            kind = type(error.__cause__ or error).__name__
            raise ModelError("UNAVAILABLE", Text(f"no connection ({kind})", f"无法连接（{kind}）")) from None
        headers = [(name, value) for name, value in response.headers.multi_items() if name.startswith("retry-after")]
        return HttpReply(response.status_code, headers, response.content)

    def _safe_message(self, message: str) -> str:
        return cut(" ".join(self._endpoint.hide(message).split()), _MAX_ERROR_CHARS)


def _retry_policy(max_retries: int, hooks: ModelCallHooks) -> AsyncRetrying:
    """Retries temporary failures, after the wait that the provider asks for or else with exponential backoff."""
    last_error: ModelError

    def should_retry(error: BaseException) -> bool:
        nonlocal last_error
        if not isinstance(error, ModelError):
            return False
        last_error = error
        return error.retryable and (error.retry_after or 0) <= MAX_RETRY_WAIT

    def wait(state: RetryCallState) -> float:
        return _BACKOFF(state) if last_error.retry_after is None else last_error.retry_after

    async def sleep(seconds: float) -> None:
        await hooks.back_off(float(seconds), last_error)

    stop = stop_after_attempt(max_retries + 1)
    return AsyncRetrying(retry=retry_if_exception(should_retry), stop=stop, wait=wait, sleep=sleep, reraise=True)


def _encodable(request: dict[str, Any]) -> dict[str, Any]:
    """Replaces each lone surrogate, which the SDKs cannot send, with a question mark."""
    return jsonio.loads(json.dumps(request, ensure_ascii=False).encode("utf-8", "replace"), dict)


async def ask(spec: ModelSpec, messages: Sequence[Message], hooks: ModelCallHooks | None = None) -> AssistantMessage:
    """Sends one request over a new connection, and returns the reply."""
    async with Model(spec) as model:
        return await model.complete(messages, hooks=hooks)


def set_up_error(spec: ModelSpec, error: ModelError) -> InputError:
    """Returns the error that stops a run, because of the model's settings, account or server."""
    advice = _SET_UP_ADVICE.get(error.code, _CHECK_SETTINGS)
    return InputError(Text(f"model {spec.model!r} {advice.en}. ", f"模型 {spec.model!r} {advice.zh}。") + error.message)


async def check_model(spec: ModelSpec) -> Text | None:
    """Sends a small test request. Raises InputError if no request can succeed, and returns other failures as text."""
    once = {"max_retries": 0, "timeout": min(spec.timeout, _CHECK_SECONDS)}
    try:
        await ask(spec.model_copy(update=once), [UserMessage("Reply with the word OK.")])
    except InfraError as error:
        if isinstance(error, ModelError) and not error.retryable and error.code not in _ABOUT_ONE_REPLY:
            raise set_up_error(spec, error) from None
        return Text(
            f"model {spec.model!r} did not answer a test request. {error}",
            f"模型 {spec.model!r} 没有响应测试请求。{error.text.zh}",
        )
    return None
