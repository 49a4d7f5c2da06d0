"""The three wire formats in which agents talk to models, and a request in any of them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, Protocol, Self

from roadtest.core.jsonio import dumps, loads
from roadtest.traces.fields import mapping, name, objects
from roadtest.traces.messages import anthropic, openai_chat, openai_responses
from roadtest.traces.messages.neutral import Completion, Message, ToolMessage

Body = dict[str, Any]
"""A request, a response, a stream's event or an item of a conversation, as JSON in a provider's format."""


class Codec(Protocol):
    """A module of `traces.messages` that holds one wire format. No function changes its arguments."""

    NAME: str
    CALL_ID: str
    """The key of a call's id in an entry of `call_entries`."""

    def read_response(self, response: Body, author: str) -> Completion:
        """Reads a whole response. Raises ValueError if it holds no reply."""

    def write_response(self, text: str, model: str) -> Body:
        """Builds a response that says `text` and used no tokens."""

    def write_error(self, status: int, message: str) -> Body:
        """Builds the body that the provider sends with this HTTP status."""

    def read_stream(self, events: list[Body]) -> Body:
        """Joins the events of a stream, or of its beginning, into the response that would have been sent whole."""

    def write_stream(self, response: Body) -> list[Body]:
        """The reverse of `read_stream`."""

    def ends_reply(self, event: Body) -> bool:
        """Whether the model has finished with this event. The usage may still follow."""

    def read_history(self, request: Body) -> list[Body]:
        """Returns the items of a request's conversation. Raises ValueError if it is malformed."""

    def write_history(self, messages: Sequence[Message]) -> list[Body]:
        """Converts messages to items of a conversation."""

    def with_history(self, request: Body, items: list[Body]) -> Body:
        """Returns the request with another conversation."""

    def is_reply(self, item: Body) -> bool:
        """Whether the model wrote this item of a conversation."""

    def reply_items(self, response: Body, request: Body) -> list[Body]:
        """Returns the items by which the next request repeats a response, with its reasoning and signatures."""

    def call_entries(self, items: list[Body]) -> list[Body]:
        """Returns the calls of the agent's functions in these items: the objects themselves, not copies."""

    def with_calls(self, items: list[Body], entries: list[Body]) -> list[Body]:
        """Returns the items of one reply with other calls."""

    def without_calls(self, response: Body, ids: Collection[str]) -> Body:
        """Returns a response without some of its calls."""

    def with_results(self, item: Body, results: Mapping[str, ToolMessage]) -> Body:
        """Returns an item with the results of these calls replaced."""


CODECS: Final[Mapping[str, Codec]] = {
    "chat/completions": openai_chat,
    "responses": openai_responses,
    "messages": anthropic,
}
"""By the end of the URL's path, as `paths.model_api` gives it."""


@dataclass(frozen=True, slots=True)
class ModelRequest:
    codec: Codec
    body: Body
    original: bytes | None = None
    """The bytes that the agent sent, if nothing has been changed."""
    url: str = field(default="", repr=False)
    """Where it goes. It is set just before the request is sent, and may hold a secret."""

    @classmethod
    def read(cls, codec: Codec, data: bytes) -> Self:
        """Parses a request's body. Raises ValueError if it is not in the codec's format."""
        request = cls(codec, loads(data, dict), data)
        codec.read_history(request.body)
        return request

    @property
    def encoded(self) -> bytes:
        return dumps(self.body) if self.original is None else self.original

    @property
    def model(self) -> str | None:
        return name(self.body.get("model"))

    @property
    def streamed(self) -> bool:
        return self.body.get("stream") is True

    @property
    def history(self) -> list[Body]:
        return self.codec.read_history(self.body)

    @property
    def tools(self) -> dict[str, Body | None]:
        """The tools on offer, each with the JSON Schema of its arguments if it has one."""
        return dict(_offered(objects(self.body.get("tools") or self.body.get("functions"), "tools")))

    @property
    def forces_a_call(self) -> bool:
        """Whether `tool_choice` leaves the model no way to answer with text."""
        choice = self.body.get("tool_choice")
        mode = choice.get("mode") or choice.get("type") if isinstance(choice, dict) else choice
        return mode in ("required", "any", "tool", "function", "custom")

    def without_tools(self, names: Collection[str]) -> "ModelRequest":
        kept = [entry for entry in self.body.get("tools") or () if _tool_name(entry) not in names]
        about_tools = ("tools", "tool_choice", "parallel_tool_calls")
        body = {**self.body, "tools": kept} if kept else {k: v for k, v in self.body.items() if k not in about_tools}
        return ModelRequest(self.codec, body)


def _definition(entry: Body) -> Body:
    return mapping(entry.get("function") or entry.get("custom")) or entry


def _tool_name(entry: Body) -> str:
    """A tool that is built into the provider has only a type."""
    return name(_definition(entry).get("name")) or str(entry.get("type")).removesuffix("_preview")


def _offered(entries: list[Body]) -> Iterator[tuple[str, Body | None]]:
    for entry in entries:
        if entry.get("type") == "namespace":
            yield from _offered(objects(entry.get("tools"), "tools"))
        else:
            definition = _definition(entry)
            yield _tool_name(entry), mapping(definition.get("parameters") or definition.get("input_schema")) or None
