"""What is said to a model and what it says back, in no provider's format."""

import json
from dataclasses import dataclass
from typing import Any, NoReturn

from roadtest.core.values import Json, plain


@dataclass(frozen=True, slots=True)
class SystemMessage:
    content: str


@dataclass(frozen=True, slots=True)
class UserMessage:
    content: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    args: dict[str, Any] | None
    """None if the model wrote something other than a JSON object."""
    written: str = ""
    """What it wrote in that case."""


@dataclass(frozen=True, slots=True)
class AssistantMessage:
    content: str = ""
    calls: tuple[ToolCall, ...] = ()
    truncated: bool = False
    """The reply was cut off at the token limit."""
    author: str | None = None
    """Which endpoint and model wrote it. Only that one is sent `private` again."""
    private: Json = None
    """Reasoning and signatures that the provider wants back with the message, in its own format."""


@dataclass(frozen=True, slots=True)
class ToolMessage:
    call_id: str
    content: str
    failed: bool = False


Message = SystemMessage | UserMessage | AssistantMessage | ToolMessage


@dataclass(frozen=True, slots=True)
class Tokens:
    input: int | None = None
    """Tokens read from and written to the provider's cache included."""
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None


@dataclass(frozen=True, slots=True)
class Completion:
    """A provider's response."""

    message: AssistantMessage
    tokens: Tokens
    id: str | None = None


def read_call(id: str, name: str, arguments: Json) -> ToolCall:
    """A call whose arguments came as JSON text, as an object, or as nothing at all."""
    if arguments is None or (isinstance(arguments, str) and not arguments.strip()):
        return ToolCall(id, name, {})
    written = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    try:
        args = plain(json.loads(written, parse_constant=_refuse))
    except (ValueError, RecursionError):
        args = None
    return ToolCall(id, name, args) if isinstance(args, dict) else ToolCall(id, name, None, written)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def without_thoughts(content: str) -> str:
    """A reply without the reasoning that some servers leave in front of it. The opening tag may be in the prompt."""
    _, closed, rest = content.partition("</think>")
    if closed:
        return rest.strip()
    return "" if content.lstrip().startswith("<think>") else content.strip()
