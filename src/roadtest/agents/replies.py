"""Reading an agent's answer to one turn: plain text, or a report that also lists its steps and spending."""

import json
import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from roadtest.core.errors import message_of
from roadtest.core.jsonio import encoded_within_size
from roadtest.core.text import Text, with_detail
from roadtest.core.trace import Step, ToolStep
from roadtest.core.usage import checked_amount
from roadtest.core.values import MISSING, Json, plain, show
from roadtest.traces.fields import name, parse
from roadtest.traces.steps import read_steps

_REPORT_KEYS = ("steps", "latency_ms", "total_tokens", "cost_usd")
_ANSWER_KEYS = frozenset(
    {"answer", "final_answer", "final_output", "response", "reply", "result", "text", "content", "message"}
)
_CALL_KEYS = frozenset({"tool", "tool_name", "tool_calls", "tool_call_id", "function_call", "role"})
_REPORT_START = re.compile(r'\s*\{\s*"(?:output|steps)"\s*:')
_LISTED_CALL = re.compile(r'"steps"\s*:\s*\[.*?"tool(?:_name|_calls?)?"', re.DOTALL)
_MAX_OBJECTS = 200


class UnreadableAnswer(ValueError):
    """A report that cannot be read. It is the agent's crash, since reading it as text could hide a call."""


@dataclass(slots=True)
class Reply:
    """An agent's answer to one turn."""

    output: str
    steps: list[Step] | None = None
    """Every call of the turn. None if the agent did not list them."""
    latency_ms: float | None = None
    total_tokens: int | None = None
    cost_usd: float | None = None
    agent: str | None = None
    """The name of the agent that gave the answer, in an application that has several."""


def read_reply(value: Any) -> Reply:
    """Reads what an agent returned. Raises UnreadableAnswer."""
    try:
        encoded_within_size(value := plain(value), "the agent's answer")
        if isinstance(value, str) and '"steps"' in value and _is_report(parsed := parse_json(value)):
            value = parsed
        return _read_report(value) if _is_report(value) else Reply(_as_text(value))
    except ValueError as error:
        raise UnreadableAnswer(message_of(error)) from None


def read_text(text: str) -> Reply:
    """Reads a program's output or a service's response. A report may follow log lines. Raises UnreadableAnswer."""
    is_object = text.lstrip().startswith("{")
    if is_object and (value := parse_json(text)) is not MISSING:
        return read_reply(value) if _is_report(value) else Reply(text)
    for report, end in _reports_in(text):
        if not text[end:].strip():
            return read_reply(report)
        if isinstance(steps := report["steps"], list) and any(isinstance(step, dict) for step in steps):
            raise UnreadableAnswer(
                Text(
                    "other output follows the JSON report; write logs to standard error",
                    "JSON 报告之后还有其他输出；请把日志写到标准错误",
                )
            )
    if _REPORT_START.match(text) or (is_object and _LISTED_CALL.search(text)):
        raise UnreadableAnswer(
            Text(
                f"the answer starts as a JSON report but is not valid JSON: {show(text, 200)}",
                f"回答以 JSON 报告开头，但不是合法的 JSON：{show(text, 200)}",
            )
        )
    return Reply(text)


def parse_json(text: str) -> Json:
    """Parses JSON, or returns MISSING if the text is not JSON."""
    with suppress(ValueError):
        return parse(text)
    return MISSING


def _is_report(value: Any) -> bool:
    """Tells a report from a structured answer, such as a recipe, that happens to have `steps`.

    An object is a report if it has `output`, if its `steps` hold a call, or if they are readable as an agent's steps
    and stand beside a key such as `answer`.
    """
    if not isinstance(value, Mapping):
        return False
    if "output" in value:
        return True
    if not isinstance(listed := value.get("steps"), list | dict):
        return False
    try:
        steps = read_steps(listed)
    except ValueError:
        return any(map(_looks_like_call, listed if isinstance(listed, list) else [listed]))
    return any(isinstance(step, ToolStep) for step in steps) or not _ANSWER_KEYS.isdisjoint(value)


def _looks_like_call(item: Json) -> bool:
    if not isinstance(item, dict):
        return False
    kind = str(item.get("type") or item.get("step_type"))
    return kind.startswith(("tool", "function")) or not _CALL_KEYS.isdisjoint(item)


def _read_report(report: Mapping[str, Any]) -> Reply:
    try:
        steps = None if report.get("steps") is None else read_steps(report["steps"])
    except ValueError as error:
        raise ValueError(
            with_detail(Text("the agent's `steps` cannot be read", "无法读取智能体返回的 `steps`"), message_of(error))
        ) from None
    tokens = _amount(report, "total_tokens")
    return Reply(
        output=_as_text(_answer_in(report)),
        steps=steps,
        latency_ms=_amount(report, "latency_ms"),
        total_tokens=None if tokens is None else int(tokens),
        cost_usd=_amount(report, "cost_usd"),
        agent=name(report.get("agent")),
    )


def _answer_in(report: Mapping[str, Any]) -> Json:
    """Returns `output`, or else what the report holds besides its steps and spending."""
    if "output" in report:
        return report["output"]
    rest = {key: value for key, value in report.items() if key not in _REPORT_KEYS}
    return rest if len(rest) > 1 else next(iter(rest.values()), None)


def _reports_in(text: str) -> Iterator[tuple[dict[str, Json], int]]:
    """Yields each report with `steps` that starts a line, and the index at which it ends. The last comes first."""
    if '"steps"' not in text:
        return
    for start in reversed(deque(re.finditer(r"(?m)^\{", text), _MAX_OBJECTS)):
        with suppress(ValueError, RecursionError):
            _, end = json.JSONDecoder().raw_decode(text, start.start())
            if _is_report(value := parse_json(text[start.start() : end])) and "steps" in value:
                yield value, end


def _as_text(value: Json) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _amount(report: Mapping[str, Any], key: str) -> float | None:
    return None if report.get(key) is None else checked_amount(report[key], key, "the agent's ")
