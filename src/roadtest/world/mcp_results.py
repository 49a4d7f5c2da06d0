"""What an MCP server says of its tools and answers to a call, in roadtest's terms."""

import json
import re

from mcp import MCPError, types

from roadtest.core.errors import ToolError
from roadtest.core.tools import ToolInfo
from roadtest.core.values import Json, is_number, show

_PROTOCOL_CODES = {
    types.INVALID_PARAMS: "INVALID_ARGUMENT",
    types.METHOD_NOT_FOUND: "UNKNOWN_TOOL",
    types.INTERNAL_ERROR: "INTERNAL",
}
_PYTHON_SDK_PREFIX = r"^(?:Error executing tool [^\s:]+(?:: |$))+"


def tool_info(tool: types.Tool) -> ToolInfo:
    """Converts a tool that an MCP server lists. It counts as writing unless the server says that it is read-only."""
    hints = tool.annotations or types.ToolAnnotations()
    return ToolInfo(
        name=tool.name,
        description=tool.description or "",
        parameters=tool.input_schema,
        writes=hints.read_only_hint is not True,
        idempotent=hints.idempotent_hint is True,
    )


def result_of(answer: types.CallToolResult) -> Json:
    """Converts a server's answer to a tool result. Raises ToolError if the answer is an error.

    The result is the structured content, or else the text, which is parsed if it is a JSON object or list.
    """
    parts = [
        _parsed(part.text) if isinstance(part, types.TextContent) else part.model_dump(by_alias=True, exclude_none=True)
        for part in answer.content
    ]
    shown, structured = parts[0] if len(parts) == 1 else parts or None, answer.structured_content
    if answer.is_error:
        raise _tool_error(shown if structured is None else structured)
    if structured is None:
        return shown
    # The Python SDK wraps any result that is not an object, but leaves the text as it was.
    is_wrapped = isinstance(structured, dict) and structured.keys() == {"result"} and shown != structured
    return structured["result"] if is_wrapped else structured


def protocol_error(error: MCPError) -> ToolError:
    return _tool_error(error.message, _PROTOCOL_CODES.get(error.code, "TOOL_ERROR"))


def _parsed(text: str) -> Json:
    try:
        return json.loads(text, parse_constant=str) if text.lstrip().startswith(("{", "[")) else text
    except (ValueError, RecursionError):
        return text


def _tool_error(reported: Json, code: str = "TOOL_ERROR") -> ToolError:
    """Builds a ToolError from a server's error, using the code in it if there is one."""
    if isinstance(reported, str):
        text = re.sub(_PYTHON_SDK_PREFIX, "", reported)
        if reported and not text:  # that SDK hides the cause of a crash
            return ToolError("INTERNAL", reported)
        if re.match(r"\d+ validation errors? for |(?:MCP error -32602|Input validation error): ", text):
            return ToolError("INVALID_ARGUMENT", text)
        if found := re.match(r"([A-Z][A-Z0-9_]{2,})(?::\s*|$)", text):
            return ToolError(found[1], text[found.end() :])
        reported = _parsed(text)
    body = reported["error"] if isinstance(reported, dict) and isinstance(reported.get("error"), dict) else reported
    if isinstance(body, dict) and isinstance(body.get("code"), str):
        wait = body.get("retry_after")
        return ToolError(body["code"], str(body.get("message", "")), wait if is_number(wait) else None)
    return ToolError(code, reported if isinstance(reported, str) else show(reported, 2000))
