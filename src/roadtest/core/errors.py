"""roadtest's own exceptions, the wording that they share, and classifying other libraries' exceptions."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType
from typing import Literal

from roadtest.core.text import Text, joined, verbatim


class ToolError(Exception):
    """A tool's failure, with an error code. Tools raise it, and so do `Session.call` and `Session.acall`."""

    def __init__(self, code: str, message: str = "", retry_after: float | None = None) -> None:
        super().__init__(code, message, retry_after)
        self.code = code
        self.message = message
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.code}: {self.message}" if self.message else str(self.code)


class InfraError(Exception):
    """The environment failed, not the agent. The trial is retried, then left out of the scores."""

    @property
    def text(self) -> Text:
        return _text_argument(self) or verbatim(str(self))


class Unevaluable(Exception):
    """A check lacks the evidence to say yes or no. `reason` says what is missing."""

    def __init__(self, reason: Text) -> None:
        super().__init__(reason)
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Problem:
    """One mistake in the user's input, with its place where that is known."""

    message: str
    file: str | None = None
    line: int | None = None
    key: str | None = None
    """The suite's key that it is about. A worker sets this in place of `line`, which only the parent knows."""
    message_zh: str | None = None

    @classmethod
    def of(cls, message: Text | str, file: str | None = None, line: int | None = None) -> "Problem":
        """Makes a problem from a message in both languages, or in English alone."""
        return cls(str(message), file, line, message_zh=message.zh if isinstance(message, Text) else None)

    @property
    def text(self) -> Text:
        """The place and the message, in both languages."""
        place = "" if self.file is None else f"{self.file}:{self.line}: " if self.line else f"{self.file}: "
        return Text(place + self.message, place + (self.message_zh or self.message))

    def __str__(self) -> str:
        return self.text.en


class InputError(Exception):
    """Bad input or usage. The command line prints each of its `problems` and exits with status 2.

    A message that a viewer page or a report can show must be a `Text`.
    """

    def __init__(self, *problems: Problem | Text | str) -> None:
        super().__init__(*problems)
        self.problems = [each if isinstance(each, Problem) else Problem.of(each) for each in problems]

    @property
    def text(self) -> Text:
        return joined((each.text for each in self.problems), "\n", "\n")

    def __str__(self) -> str:
        return self.text.en


def suggest_text(name: str, valid: Iterable[str]) -> Text:
    """Returns a hint to append to a message about an unknown name: the nearest valid name, or else all of them."""
    names = sorted(valid)
    if close := get_close_matches(name, names, n=1, cutoff=0.6):
        return Text(f"; did you mean {close[0]!r}?", f"；是否想写 {close[0]!r}？")
    if not names:
        return verbatim("")
    shown = [*names[:25], "…"] if len(names) > 25 else names
    return Text(f"; choose from {', '.join(shown)}", f"；可选：{'、'.join(shown)}")


def suggest(name: str, valid: Iterable[str]) -> str:
    """`suggest_text` in English."""
    return suggest_text(name, valid).en


def describe(error: BaseException) -> str:
    """Formats an exception as `Type: message`."""
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def describe_text(error: BaseException) -> Text:
    """`describe` in both languages. An exception from other code keeps its own words."""
    own = _own_text(error)
    return verbatim(describe(error)) if own is None or own.en == own.zh else Text(describe(error), own.zh)


def message_of(error: BaseException) -> Text:
    """An exception's message in both languages. An exception from other code keeps its own words."""
    return _own_text(error) or verbatim(str(error))


def _own_text(error: BaseException) -> Text | None:
    return error.text if isinstance(error, InputError | InfraError) else _text_argument(error)


def _text_argument(error: BaseException) -> Text | None:
    """The `Text` with which roadtest raised an exception."""
    return next((each for each in error.args if isinstance(each, Text)), None)


def require(module: str, *, extra: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f'this needs the {extra!r} extra ({error}); in roadtest\'s checkout, run: pip install ".[{extra}]"'
        ) from None


ExceptionKind = Literal["timeout", "connection", "rate_limit", "credentials", "unavailable", "other"]

_KIND_BY_STATUS: dict[int, ExceptionKind] = {
    401: "credentials",
    402: "unavailable",  # the account is out of credit
    403: "credentials",
    408: "timeout",
    429: "rate_limit",
    504: "timeout",
}
_KIND_BY_NAME: dict[ExceptionKind, tuple[str, ...]] = {
    "timeout": ("timeout", "deadlineexceeded"),
    "rate_limit": ("ratelimit",),
    "connection": ("connection", "transport", "network", "protocol", "brokenpipe", "disconnect", "servicerequest"),
}


def classify_exception(error: BaseException) -> ExceptionKind:
    """Says what kind of failure an exception stands for. Its HTTP status decides first, and then its class names."""
    status = http_status(error)
    if status in _KIND_BY_STATUS:
        return _KIND_BY_STATUS[status]
    names = " ".join(cls.__name__ for cls in type(error).__mro__).lower()
    for kind, words in _KIND_BY_NAME.items():
        if any(word in names for word in words):
            return kind
    return "unavailable" if 500 <= status < 600 else "other"


def http_status(error: BaseException) -> int:
    """Returns an exception's HTTP status from wherever the common SDKs keep it, or 0."""
    response = getattr(error, "response", None)
    candidates = (
        getattr(error, "status_code", None),
        getattr(response, "status_code", None),
        getattr(error, "code", None),  # Google's SDKs and urllib
        response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None,  # botocore
    )
    return next((status for status in candidates if isinstance(status, int)), 0)
