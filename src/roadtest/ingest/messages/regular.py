"""A short cut for the commonest list of all: OpenAI chat messages that hold only text, calls and their results.

It gives what the general reader gives, in one pass, and leaves any list with something else in it to that reader.
"""

from typing import Annotated, Any, Final

import msgspec
from msgspec import Meta, Struct

from roadtest.core.trace import AnswerStep, Step, ToolStep, UserStep
from roadtest.ingest.fields import arguments
from roadtest.ingest.outcomes import Options, error_in, result_of

_Name = Annotated[str, Meta(min_length=1)]


class _Function(Struct, forbid_unknown_fields=True, gc=False):
    name: _Name
    arguments: str


class _Call(Struct, forbid_unknown_fields=True, gc=False):
    id: _Name
    function: _Function
    type: str = "function"
    index: int = 0


class _Message(Struct, tag_field="role", forbid_unknown_fields=True, kw_only=True, gc=False):
    name: str | None = None


class _System(_Message, tag="system"):
    content: str


class _User(_Message, tag="user"):
    content: str


class _Assistant(_Message, tag="assistant"):
    content: str | None = None
    tool_calls: tuple[_Call, ...] | None = None
    annotations: Any = None
    refusal: None = None
    audio: None = None
    function_call: None = None


class _Tool(_Message, tag="tool"):
    tool_call_id: str
    content: str


_MESSAGES: Final = list[_System | _User | _Assistant | _Tool]


def read_regular(items: list[Any], options: Options) -> list[Step] | None:
    """None if a message has another shape, or if an id does not tell which call a result answers."""
    try:
        messages = msgspec.convert(items, _MESSAGES)
    except (msgspec.ValidationError, UnicodeError):
        return None
    steps: list[Step] = []
    waiting: dict[str, ToolStep] = {}
    turn, informed = -1, True
    for message in messages:
        if type(message) is _Tool:
            if (step := waiting.pop(message.tool_call_id, None)) is None:
                return None
            step.result = value = result_of(message.content)
            step.error, step.captured, informed = error_in(value, options), "result", True
        elif type(message) is _Assistant:
            if message.content and not message.content.isspace():
                steps.append(AnswerStep(content=message.content))
            for each in message.tool_calls or ():
                if each.id in waiting:
                    return None
                turn, informed, text = turn + informed, False, each.function.arguments
                waiting[each.id] = step = ToolStep(
                    tool=each.function.name,
                    args=arguments(text) if text else {},
                    result=None,  # quicker than their default factories
                    error=None,
                    label=None,
                    captured="attempt",
                    turn=turn,
                    id=each.id,
                )
                steps.append(step)
        elif type(message) is _User and message.content.strip():
            steps.append(UserStep(content=message.content))
            informed = True
    return steps
