"""Tool results and a task's history as the text and chat messages that agents are given."""

import json
from collections.abc import Iterator
from typing import Any

from roadtest.core.errors import ToolError
from roadtest.core.trace import AnswerStep, Step, ToolStep, UserStep
from roadtest.core.values import Json
from roadtest.world.gateway import error_body


def result_text(result: Json) -> str:
    """Formats a tool's result for a model: text as it is, and anything else as JSON."""
    return result if isinstance(result, str) and result else json.dumps(result, ensure_ascii=False)


def error_text(error: ToolError) -> str:
    return result_text({"error": error_body(error)})


def outcome_text(call: ToolStep) -> str:
    return error_text(ToolError(call.error.code, call.error.message)) if call.error else result_text(call.result)


def chat_messages(steps: list[Step]) -> Iterator[dict[str, Any]]:
    """Converts steps to messages in OpenAI's chat format, which every framework reads."""
    for step in steps:
        if isinstance(step, UserStep | AnswerStep):
            yield {"role": "user" if isinstance(step, UserStep) else "assistant", "content": step.content}
        elif isinstance(step, ToolStep):
            function = {"name": step.tool, "arguments": json.dumps(step.args, ensure_ascii=False)}
            call = {"id": step.id, "type": "function", "function": function}
            yield {"role": "assistant", "content": "", "tool_calls": [call]}
            yield {"role": "tool", "tool_call_id": step.id, "content": outcome_text(step)}
