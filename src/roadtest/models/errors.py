"""Turns a provider's HTTP errors into provider-independent error codes."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from roadtest.core.errors import InfraError
from roadtest.models.codecs import Codec
from roadtest.models.exchange import Outcome
from roadtest.traces.messages.neutral import Completion

_BY_STATUS = {
    401: "UNAUTHORIZED",
    402: "OUT_OF_CREDIT",
    403: "UNAUTHORIZED",
    404: "NOT_FOUND",
    405: "NOT_FOUND",
    408: "TIMEOUT",
    409: "UNAVAILABLE",
    429: "RATE_LIMITED",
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
_PERMANENT = frozenset({"UNAUTHORIZED", "OUT_OF_CREDIT", "NOT_FOUND", "BAD_REQUEST"})
_NO_CREDIT = re.compile("insufficient_quota|credit balance|Arrearage")
"""How providers report an empty balance: OpenAI with status 429, Anthropic and Qwen with 400."""


class ModelError(InfraError):
    """A failed request to a model. `Model` masks keys, headers and addresses in the message before raising it."""

    def __init__(self, code: str, message: str = "", retry_after: float | None = None, injected: bool = False) -> None:
        super().__init__(code, message, retry_after, injected)
        self.code = code
        self.message = message
        self.retry_after = retry_after
        self.injected = injected

    def __str__(self) -> str:
        return f"{self.code}: {self.message}" if self.message else self.code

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
        raise ModelError("NO_REPLY", f"HTTP {outcome.status} with no reply: {body}")
    raise from_status(outcome.status, body, dict(outcome.headers))


def status_of(code: str) -> int:
    """Returns the HTTP status with which a provider reports this error."""
    return _STATUSES.get(code, 500)


def from_status(status: int, body: str, headers: Mapping[str, str]) -> ModelError:
    code = _BY_STATUS.get(status, "BAD_REQUEST" if 400 <= status < 500 else "UNAVAILABLE")
    if status in (400, 429) and _NO_CREDIT.search(body):
        code = "OUT_OF_CREDIT"
    return ModelError(code, f"HTTP {status}: {body}", retry_after(headers))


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
