"""Recognise what a log hides: placeholders, calls written as text, and calls in fields that no format reads."""

import re
from collections.abc import Iterator
from typing import Any, Final

from roadtest.core.values import Json
from roadtest.traces.fields import data, first, mapping, name

_PLACEHOLDER: Final = re.compile(
    r"\W{1,3}(?:redacted|masked|hidden)\W{1,3}|__REDACTED__|redacted-by-litellm|<not (?:specified|serializable)>"
    r"|<truncated due to size exceeding limit>|<fully masked due to failed mask function>",
    re.IGNORECASE,
)
_ACTIONS: Final = (
    # Tags and special tokens, which servers leave in the text when they do not parse a model's calls.
    r"<[|｜]?(?:\w+[:｜])?(?i:tool[_▁]?calls?|tool_use|function_?calls?|use_mcp_tool|execute_\w+)[>|▁_ ]",
    r"<function=|<invoke name=|\[TOOL_(?:CALLS|REQUEST)]|<\|(?:python_tag|action_start|START_ACTION)\|>",
    r"✿FUNCTION✿|\bto=functions\.\w|^functools\[",
    # Code agents.
    r"```(?:tool_code|tool_call|mswea_bash_command)|<end_code>|\AThought:(?s:.*)^<code>",
    # ReAct.
    r"^\**Action ?\d*\**:\**[^\n]+\n\s*\**Action Input|^Action ?\d*: ?(?!Finish)\w+[\[(]",
    r'^Action ?\d*:\s*(?:```(?:json)?\s*)?\{(?!\s*"action":\s*"Final Answer")',
    # A call as JSON, or as a Python list.
    r'\{\s*"(?:name|tool|tool_name|function|action)":\s*"(?!Final Answer")[^"\n]+",\s*'
    r'"(?:arguments|args|parameters|params|action_input|tool_input)":',
    r'\A\s*\{\s*"(?:tool|function)_calls?":\s*\[?\s*\{|\A\s*\[[\w.]+\((?:\w+=.*)?\)]\s*\Z',
)
_ACTION: Final = re.compile("|".join(_ACTIONS), re.MULTILINE)
_OBSERVATION: Final = re.compile(
    r"\s*(?:(?i:observation ?\d*|tool[ _](?:result|output|response)|execution logs):|exitcode: \d|EXECUTION RESULT of"
    r"|<(?:returncode|tool_response|tool_result|function_results|observation)>|\[\w+[^\n]{0,300}] Result:)"
)
_PRINTED_RESPONSE: Final = re.compile(
    r"\s*(?:\[?\w*(?:Completion|Message|Response|Chunk|Block)\(\s*\w+=|content=(?s:.*) additional_kwargs=\{"
    r"|(?:event: \S+\s+)?data: ?\{)"
)
_CUT_RESPONSE: Final = re.compile(r"""\s*[\[{](?s:.*)["'](?:choices|candidates|generations|messages|role)["']:""")
_CALL_KEY: Final = re.compile(r"(?i)(?:tool|function)_?(?:calls?|uses?|invocations|execution_?requests)|executed_tools")
_CALL_OR_SUMMARY_KEY: Final = re.compile(_CALL_KEY.pattern + "|tools_?(?:called|used)")
"""A summary may repeat calls that were made earlier, so it is never read as calls of its own."""
_CALL_TYPES: Final = ("tool_use", "tool_call", "function_call")


def is_placeholder(value: Json) -> bool:
    """Whether a value is what a logger writes in place of content that it does not keep."""
    return isinstance(value, str) and _PLACEHOLDER.fullmatch(value) is not None


def has_action(text: str) -> bool:
    """Whether a model's text holds a tool call."""
    return _ACTION.search(text) is not None


def is_observation(text: str) -> bool:
    """Whether a message in the user's role is really a tool's output."""
    return _OBSERVATION.match(text) is not None


def is_printed_response(value: Json) -> bool:
    """Whether a text is a provider's whole response that cannot be parsed: a repr, a raw stream, or JSON cut short."""
    if not isinstance(value, str):
        return False
    return bool(_PRINTED_RESPONSE.match(value) or (_CUT_RESPONSE.match(value) and data(value) is value))


def listed_calls(fields: dict[str, Any], keys: re.Pattern[str] = _CALL_KEY) -> Iterator[dict[str, Any]]:
    """Yield the calls that an object lists under any usual key, such as `function_calls`."""
    for key, value in fields.items():
        if value and keys.fullmatch(key) and isinstance(value := data(value), list | dict):
            for each in value if isinstance(value, list) else [value]:
                yield {"name": first(each, "tool", "type"), **each} if isinstance(each, dict) else {"name": each}


def tools_in(value: Json) -> Iterator[str | None]:
    """Yield the tool of each call at any depth of a value of unknown shape. None stands for a call with no name."""
    value = data(value)
    if isinstance(value, dict):
        for call in [value] if value.get("type") in _CALL_TYPES else listed_calls(value, _CALL_OR_SUMMARY_KEY):
            yield name(first(mapping(call.get("function")) or call, "tool_name", "toolName", "name", "tool"))
        value = [item for key, item in value.items() if not _CALL_OR_SUMMARY_KEY.fullmatch(key)]
    if isinstance(value, list):
        for item in value:
            yield from tools_in(item)
