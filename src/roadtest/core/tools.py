"""What is known of a tool, apart from how to run it."""

import re
from collections.abc import Mapping
from typing import Any, Final

from msgspec.structs import asdict, replace

from roadtest.core.trace import Declared, Record

_READING_VERB: Final = (
    r"(?i)(?<![a-z])(?:get|list|search|find|query|look_?up|read|fetch|check|verify|validate|calculate|think|view|show"
    r"|describe|retrieve|is|has|can|exists)(?-i:(?![a-z]))|查|搜索|获取|验证"
)
_DOES_MORE: Final = r"(?i)check[_ -]?(?:in|out)(?-i:(?![a-z]))|[_ -](?:and|or)[_ -]|(?-i:(?:And|Or)[A-Z])|并"
_WRITING_VERB: Final = (
    r"(?i)(?:^|[._:/ -])(?:add|create|update|delete|remove|set|send|mark|cancel|refund|pay|issue|book|save|write)"
    r"(?-i:(?![a-z]))"
)
_OUTPUT_TOOLS: Final = (
    r"final_result(?:_[A-Z]\w*|_(?:str|int|float|bool|list|dict)(?:_\d+)?)?"  # pydantic-ai; a union adds the type
    r"|json_tool_call"  # LiteLLM
    r"|set_model_response"  # Google's ADK
    r"|StructuredOutput"  # the Claude Agent SDK
)


def is_output_tool(tool: str) -> bool:
    """Whether a framework offers a tool of this name only to get structured output. Its arguments are the answer."""
    return re.fullmatch(_OUTPUT_TOOLS, tool) is not None


def is_named_like_a_read(tool: str) -> bool:
    """Guesses from a name such as `get_order` that a tool only reads. `check_in` and `update_list` do not."""
    reads, writes = re.search(_READING_VERB, tool), re.search(_WRITING_VERB, tool)
    return reads is not None and not (writes and writes.start() < reads.start()) and not re.search(_DOES_MORE, tool)


class ToolInfo(Record, kw_only=True):
    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None
    """The JSON Schema of its arguments, if known."""
    writes: bool | None = None
    """None if nobody said. Only False exempts the tool from `secret` checks."""
    idempotent: bool = False
    idempotency_key: str | None = None
    handoff: bool = False
    cost_usd: float | None = None
    fails_when: Any = None
    """A matcher for the results that report a failure."""

    @property
    def argument_names(self) -> list[str] | None:
        """Returns the names of the tool's arguments, or None if any name might be valid."""
        if self.parameters is None or self.parameters.get("additionalProperties") not in (None, False):
            return None
        return list(self.parameters["properties"]) if "properties" in self.parameters else None


def tool_info(name: str, declared: Declared | None, tools: Mapping[str, ToolInfo]) -> ToolInfo | None:
    """What the suite says of a tool, and for anything that it leaves unsaid, what the agent's code declares."""
    known = tools.get(name)
    if declared is None:
        return known
    known = known or ToolInfo(name=name)
    unsaid = ToolInfo(name=name)
    return replace(known, **{k: v for k, v in asdict(declared).items() if getattr(known, k) is getattr(unsaid, k)})
