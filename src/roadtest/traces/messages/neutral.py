"""Messages to and from a model, independent of any provider's format."""

import json
from dataclasses import dataclass
from typing import Any, NoReturn

from roadtest.core.trace import ModelStep
from roadtest.core.values import Json, plain
from roadtest.traces.stops import asks_for_tools, is_unfinished, reason_text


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
    arguments: Json
    """As the model or the log gave them: JSON text, an object, or None."""
    private: Json = None
    """Gemini's signature of the reasoning behind the call, which must be sent back with it."""

    @property
    def written(self) -> str:
        """The arguments as text."""
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments, ensure_ascii=False)

    @property
    def args(self) -> dict[str, Any] | None:
        """The arguments by name, or None if the model wrote something other than a JSON object."""
        if self.arguments is None or not self.written.strip():
            return {}
        try:
            args = plain(json.loads(self.written, parse_constant=_refuse))
        except (ValueError, RecursionError):
            return None
        return args if isinstance(args, dict) else None


@dataclass(frozen=True, slots=True)
class AssistantMessage:
    content: str = ""
    calls: tuple[ToolCall, ...] = ()
    unfinished: str | None = None
    """The stop reason, if the reply did not finish. Its text is then no answer, and its calls must not be run."""
    author: str | None = None
    """The endpoint and model that wrote it. `private` is sent back only to the same one."""
    private: Json = None
    """Reasoning and signatures that the provider wants back with the message, in its own format."""


@dataclass(frozen=True, slots=True)
class ToolMessage:
    call_id: str
    content: str
    failed: bool = False


Message = SystemMessage | UserMessage | AssistantMessage | ToolMessage


@dataclass(frozen=True, slots=True)
class Completion:
    """A provider's response."""

    message: AssistantMessage
    usage: ModelStep
    """Its id and token counts."""


def unfinished_reason(stop_reason: Json, *, has_calls: bool) -> str | None:
    """Returns the stop reason unless the reply finished. One that stopped for calls and holds none did not."""
    reason = reason_text(stop_reason)
    if asks_for_tools(reason) and not has_calls:
        return f"{reason}, with no call"
    return reason if is_unfinished(reason) else None


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def without_thoughts(content: str) -> str:
    """Removes the `<think>` block that some servers put before a reply. The opening tag may be missing."""
    _, closed, rest = content.partition("</think>")
    if closed:
        return rest.strip()
    return "" if content.lstrip().startswith("<think>") else content.strip()
