"""Turns a provider's errors into provider-independent codes, and says who is to blame for each."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal

from roadtest.core.errors import InfraError, classify_exception, describe, http_status
from roadtest.core.text import Text, verbatim, with_detail
from roadtest.core.trace import StepError
from roadtest.models.codecs import Codec
from roadtest.models.error_messages import code_in_message
from roadtest.models.exchange import Outcome
from roadtest.traces.fields import mapping
from roadtest.traces.messages.neutral import Completion

Culprit = Literal["agent", "environment", "configuration"]

_BY_STATUS = {
    401: "UNAUTHORIZED",
    402: "OUT_OF_CREDIT",
    403: "UNAUTHORIZED",
    404: "NOT_FOUND",
    405: "NOT_FOUND",
    407: "UNAUTHORIZED",
    408: "TIMEOUT",
    409: "UNAVAILABLE",
    410: "NOT_FOUND",
    424: "UNAVAILABLE",
    429: "RATE_LIMITED",
    498: "UNAVAILABLE",  # Groq is out of capacity
    499: "UNAVAILABLE",
    504: "TIMEOUT",
}
_STATUSES = {
    **{code: status for status, code in reversed(_BY_STATUS.items())},
    "BAD_REQUEST": 400,
    "INVALID_ARGUMENT": 400,
    "PERMISSION_DENIED": 403,
    "UNAVAILABLE": 503,
    "TIMEOUT": 504,
}
_AGENTS_FAULT = frozenset({"BAD_REQUEST", "MALFORMED_CALL", "CONTENT_FILTERED"})
_BAD_CONFIGURATION = frozenset({"UNAUTHORIZED", "MISCONFIGURED"})
_PERMANENT = _AGENTS_FAULT | _BAD_CONFIGURATION | {"OUT_OF_CREDIT", "NOT_FOUND"}
BROKE_OFF = "the stream broke off"
"""Stands for the stop reason of a stream that the server ended without giving one."""
_PROVIDERS_STOPS = ("error", "abort", "insufficient_system_resource", "network_error", "server_timeout", BROKE_OFF)


class ModelError(InfraError):
    """A failed request to a model. `Model` masks keys, headers and addresses in the message before raising it."""

    def __init__(
        self, code: str, message: Text | str = "", retry_after: float | None = None, injected: bool = False
    ) -> None:
        super().__init__(code, message, retry_after, injected)
        self.code = code
        self.message = verbatim(message) if isinstance(message, str) else message
        self.retry_after = retry_after
        self.injected = injected

    def __str__(self) -> str:
        return self.text.en

    @property
    def text(self) -> Text:
        return with_detail(self.code, self.message) if self.message.en else verbatim(self.code)

    def as_step_error(self) -> StepError:
        message = self.message
        return StepError(
            code=self.code, message=message.en, message_zh=message.translation, retry_after=self.retry_after
        )

    @property
    def retryable(self) -> bool:
        """Whether the same request could succeed later."""
        return self.code not in _PERMANENT


def completion_of(codec: Codec, outcome: Outcome, author: str) -> Completion:
    """Reads a provider's reply. Raises ModelError if it is an error, or holds no message."""
    response, is_success = outcome.response, 200 <= outcome.status < 300
    if is_success and response is not None and not response.get("error"):
        with suppress(ValueError, RecursionError):
            return codec.read_response(response, author)
    # Without JSON escapes, Chinese is readable and an echoed key can be masked.
    body = outcome.text if response is None else json.dumps(response, ensure_ascii=False)
    if is_success:
        code = _code_of_embedded((response or {}).get("error"))
        raise ModelError(
            code, Text(f"HTTP {outcome.status} with no reply: {body}", f"HTTP {outcome.status}，但没有回复：{body}")
        )
    code = _code_of(outcome.status, body)
    raise ModelError(code, f"HTTP {outcome.status}: {body}", retry_after(dict(outcome.headers)))


def _code_of(status: int, body: str) -> str:
    by_status = _BY_STATUS.get(status, "BAD_REQUEST" if 400 <= status < 500 else "UNAVAILABLE")
    return code_in_message(status, body) or by_status


def _code_of_embedded(error: object) -> str:
    """Reads an error that came with status 200, as in a stream. OpenRouter and vLLM put the real status in it."""
    status, text = mapping(error).get("code"), json.dumps(error, ensure_ascii=False)
    if isinstance(status, int) and 400 <= status < 600:
        return _code_of(status, text)
    return code_in_message(200, text) or "NO_REPLY"


def culprit_of(code: str) -> Culprit:
    """Says who is to blame for a failed request with this code."""
    return "agent" if code in _AGENTS_FAULT else "configuration" if code in _BAD_CONFIGURATION else "environment"


def culprit_of_exception(error: BaseException) -> Culprit | None:
    """Says who is to blame for an exception from a provider's SDK. Returns None if the exception does not tell."""
    if code := code_in_message(http_status(error), f"{describe(error)} {getattr(error, 'body', '')}"):
        return culprit_of(code)
    kind = classify_exception(error)
    return None if kind == "other" else "configuration" if kind == "credentials" else "environment"


def is_providers_stop(reason: str | None) -> bool:
    """Whether a reply is unfinished because the server failed, and not because of anything that the model wrote."""
    return reason is not None and reason.lower() in _PROVIDERS_STOPS


def unfinished_text(reason: str) -> Text:
    """Says why a reply is no answer."""
    if reason.lower() in ("length", "max_tokens", "max_output_tokens"):
        return Text(
            f"reply was cut off at the token limit ({reason}); raise `max_tokens`",
            f"回复因达到 token 上限被截断（{reason}）；请调大 `max_tokens`",
        )
    return Text(f"reply did not finish ({reason})", f"回复未完成（{'数据流中断' if reason == BROKE_OFF else reason}）")


def status_of(code: str) -> int:
    """Returns the HTTP status with which a provider reports this error."""
    return _STATUSES.get(code, 500)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Returns the seconds that a response asks us to wait. Headers give milliseconds, seconds or a date."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(headers.get(name, "")) * unit):
                return max(seconds, 0)
    with suppress(ValueError):
        moment = parsedate_to_datetime(headers.get("retry-after", ""))
        return max((moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds(), 0)
    return None
