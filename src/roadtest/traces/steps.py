"""Read a list of steps, as a team logs them or an agent returns them. It may also hold chat messages."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any, Final

import msgspec

from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, ModelStep, Step, StepError, ToolStep, UserStep
from roadtest.core.usage import drop_absurd_usage
from roadtest.core.values import Json, show
from roadtest.traces.events import Event, Result, call, paired, result, settle
from roadtest.traces.fields import amount, count, first, in_step, mapping, name, seconds, words
from roadtest.traces.messages import is_message, langchain, pydantic_ai, read_message
from roadtest.traces.messages.parts import read_content
from roadtest.traces.messages.pieces import joined
from roadtest.traces.outcomes import DEFAULTS, Options, error_of
from roadtest.traces.stops import asks_for_tools, is_unfinished, stop_reason
from roadtest.traces.usage import model_step

_KINDS: Final = {
    **dict.fromkeys(("user_input", "user", "user_message"), "user"),
    **dict.fromkeys(("agent_output", "answer", "final_answer", "assistant", "output", "response"), "answer"),
    **dict.fromkeys(("model_call", "llm_call", "model", "llm"), "model"),
    **dict.fromkeys(("tool_call", "tool", "tool_use"), "call"),
    **dict.fromkeys(("tool_result", "tool_output", "tool_response"), "result"),
    **dict.fromkeys(("thought", "think", "thinking", "reasoning", "plan", "planning", "system"), "silent"),
}
_TOOL: Final = ("tool", "tool_name", "name")
_ARGS: Final = ("params", "input", "args", "arguments", "parameters", "tool_input")
_WORKED: Final = ("success", "ok", "succeeded", "completed")
_FAILED: Final = ("error", "failed", "failure", "fail", "timeout")


class UnknownStep(ValueError):
    """A step of a type that roadtest does not know."""


def read_steps(steps: Any, options: Options = DEFAULTS) -> list[Step]:
    """Read the `steps` that an agent returned. Raises ValueError, naming the step, if one cannot be read."""
    if isinstance(steps, dict):
        steps = next((steps[key] for key in ("steps", "messages", "items") if key in steps), [steps])
    if not isinstance(steps, list):
        raise ValueError(
            Text(f"steps should be a list, not {show(steps, 60)}", f"steps 应是列表，而不是 {show(steps, 60)}")
        )
    events: list[Event] = []
    for number, item in joined(steps):
        try:
            events += read_step(item, options)
        except ValueError as error:
            raise ValueError(in_step(number, error)) from None
    read, strays = paired(events, options)
    if strays:
        raise ValueError(
            Text(
                f"the result {show(strays[0].value, 60)} answers no call among the steps",
                f"结果 {show(strays[0].value, 60)} 找不到对应的调用",
            )
        )
    if steps and _is_framework_history(steps[-1]) and any(isinstance(step, UserStep) for step in read):
        for step in takewhile(lambda step: isinstance(step, ToolStep), reversed(read)):
            if isinstance(step, ToolStep) and step.executed and step.captured == "attempt":
                step.stage = "proposed"
    from_zero(read)
    return read


def _is_framework_history(item: dict[str, Any]) -> bool:
    """Whether a message is a framework's own. These keep every result, so a last call without one is paused."""
    return langchain.claims(item) or pydantic_ai.claims(item) or str(item.get("type")).startswith("function_call")


def from_zero(steps: list[Step]) -> float | None:
    """Make the steps' times count from the earliest one, and return that time.

    A step that has only a latency (an `end` and no `start`) follows the step before it. So does a step whose timestamp
    is the whole second in which that step ended, since so coarse a clock cannot show an overlap.
    """
    zero = min((step.start for step in steps if step.start is not None), default=None)
    reached = 0.0
    for step in steps:
        if step.start is None and step.end is None:
            continue
        start = reached if step.start is None else step.start - (zero or 0)
        if step.start is not None and step.start % 1 == 0 and start < reached < start + 1:
            start = reached
        step.end = None if step.end is None else round(start + step.end - (step.start or 0), 6)
        step.start = round(start, 6)
        reached = max(reached, step.end or step.start)
    return zero


def read_step(item: Json, options: Options) -> list[Event]:
    """Read one step or message as events."""
    if not isinstance(item, dict):
        raise ValueError(
            Text(f"a step should be an object, not {show(item, 60)}", f"步骤应是对象，而不是 {show(item, 60)}")
        )
    named = first(item, "step_type", "type")
    if "step_type" not in item and "tool" not in item and is_message(item):
        return read_message(item)
    if named is None and item.get("kind") in ("user", "answer", "model", "tool"):
        step: Step = msgspec.convert(item, Step)
        drop_absurd_usage(step)
        if isinstance(step, ToolStep) and not item.keys() & {"result", "error", "captured"}:
            step.captured = "attempt"
        return [step]
    kind = _KINDS.get(str(named).lower())
    if kind in (None, "silent") and first(item, "tool", "tool_name") is not None:
        kind = "call"
    if kind is None:
        raise UnknownStep(
            Text(
                f"not a step or a message of any known shape: {show(item, 80)}",
                f"不是已知形式的步骤或消息：{show(item, 80)}",
            )
        )
    return [_timed(event, item) for event in _events(item, kind, options)]


def _events(item: dict[str, Any], kind: str, options: Options) -> Iterator[Event]:
    content = first(item, "content", "text", "message", "output" if kind == "answer" else "input")
    if kind == "call":
        yield _call(item, options)
    elif kind == "result":
        value = first(item, "output", "result", "content")
        outcome = result(first(item, "tool_call_id", "tool_use_id", "call_id"), first(item, *_TOOL), value)
        outcome.error = _error(item, value)
        yield outcome
    elif kind == "model":
        yield _model(item)
    elif kind in ("user", "answer"):
        if content is not None:
            yield from _speech(content, UserStep if kind == "user" else AnswerStep)
        elif item.keys().isdisjoint(("content", "text", "message", "output", "input", "tool_calls")):
            raise ValueError(
                Text(
                    f"a step of type {show(first(item, 'step_type', 'type'))} needs `content`",
                    f"类型为 {show(first(item, 'step_type', 'type'))} 的步骤需要 `content`",
                )
            )
    if kind != "call" and isinstance(listed := item.get("tool_calls"), list) and any(map(mapping, listed)):
        yield from read_message({"role": "assistant", "tool_calls": listed})


def ends_without_content(steps: list[Json]) -> bool:
    """Whether the last step is an answer whose content is null, as it is when a logger does not keep it."""
    last = mapping(steps[-1]) if steps else {}
    is_answer = _KINDS.get(str(first(last, "step_type", "type")).lower()) == "answer"
    return is_answer and first(last, "content", "text", "message", "output") is None and not last.get("tool_calls")


def _speech(content: Json, speaker: type[UserStep | AnswerStep]) -> list[Event]:
    """Read what the user or the agent said. It may be a provider's whole message, with calls in it."""
    if isinstance(content, dict) and content.get("role") in ("user", "assistant") and "content" in content:
        return read_message(content)
    blocks = [mapping(part).get("type") for part in content] if isinstance(content, list) else []
    if any(kind in ("text", "tool_use", "tool_result", "tool_call") for kind in blocks):
        return read_content(content, speaker)
    return [speaker(content=words(content))]


def _call(item: dict[str, Any], options: Options) -> ToolStep:
    inner = mapping(item.get("function"))
    args = first(item, *_ARGS) if not inner else inner.get("arguments")
    step = call(first(item, *_TOOL) or inner.get("name"), args, first(item, "tool_call_id", "call_id", "id"))
    status = item.get("result") if item.get("result") in (*_WORKED, *_FAILED) else None
    if "output" in item or (item.get("result") is not None and status is None):
        settle(step, result(None, None, item["output"] if "output" in item else item["result"]), options)
    elif status or "error" in item or item.get("status") in _WORKED or item.get("success") is True:
        step.captured = "status"
    if error := _error({**item, "status": status or item.get("status")}, step.result):
        step.error = error
        step.captured = "result" if step.captured == "result" else "status"
    if item.get("stage") in ("proposed", "denied"):
        step.stage, step.error = item["stage"], None
    step.approved = item.get("approved") is True
    if not isinstance(item.get("is_correct"), bool | None):
        raise ValueError(
            Text(
                f"is_correct should be true or false, not {show(item['is_correct'], 40)}",
                f"is_correct 应是 true 或 false，而不是 {show(item['is_correct'], 40)}",
            )
        )
    step.is_correct, step.cost_usd = item.get("is_correct"), amount(item.get("cost_usd"))
    return step


def _error(item: dict[str, Any], value: Json) -> StepError | None:
    if item.get("error") and item["error"] is not True:
        return error_of(item["error"])
    if item.get("error") or item.get("is_error") or item.get("status") in _FAILED or item.get("success") is False:
        return error_of(value, "TIMEOUT" if item.get("status") == "timeout" else None)
    return None


def _model(item: dict[str, Any]) -> ModelStep:
    tokens = mapping(first(item, "usage", "tokens", "usage_metadata", "usageMetadata"))
    short = ("input", "output", "prompt", "completion", "total", "cached", "thinking")
    sides = {f"{side}_tokens": tokens[side] for side in short if side in tokens}
    step = model_step({**item, **tokens, **sides}, item.get("model"), item.get("response_id"))
    step.error, step.context_window = _error(item, None), count(item.get("context_window"))
    if is_unfinished(reason := stop_reason(item)) or asks_for_tools(reason):
        step.stop_reason = reason
    return step


def _timed(event: Event, item: dict[str, Any]) -> Event:
    """Set an event's times and agent. A step's timestamp is when it began."""
    at, latency = seconds(first(item, "timestamp", "start_time")), amount(first(item, "latency_ms", "duration_ms"))
    if isinstance(event, Result):
        event.end = at
    else:
        event.start, event.agent = at, name(item.get("agent")) or event.agent
        event.end = seconds(item.get("end_time")) if latency is None else (at or 0) + latency / 1000
    return event
