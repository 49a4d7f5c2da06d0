"""Read the Agent Trajectory Interchange Format (ATIF), which Harbor writes."""

from collections.abc import Iterator
from typing import Any

from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, Trace, Usage, UserStep
from roadtest.core.values import show
from roadtest.traces import gaps
from roadtest.traces.events import Event, Result, call, result
from roadtest.traces.fields import (
    amount,
    count,
    first,
    in_step,
    mapping,
    name,
    objects,
    seconds,
)
from roadtest.traces.formats.plain import build_trace
from roadtest.traces.messages.parts import read_content
from roadtest.traces.outcomes import Options
from roadtest.traces.usage import model_step


def claims(record: dict[str, Any]) -> bool:
    """Recognise a trajectory by its `schema_version`."""
    return str(record.get("schema_version")).startswith("ATIF")


def read(record: dict[str, Any], options: Options) -> Iterator[Trace]:
    if record.get("steps") is None:
        raise ValueError(Text("the trajectory has no steps", "该轨迹没有任何步骤"))
    elsewhere: list[str] = []
    fields = {
        "id": first(record, "trajectory_id", "session_id"),
        "session_id": record.get("session_id"),
        "version": mapping(record.get("agent")).get("version"),
    }
    trace = build_trace(list(_atif_events(record, elsewhere)), fields, options, "atif")
    totals = mapping(record.get("final_metrics"))
    tokens_in, tokens_out = count(totals.get("total_prompt_tokens")), count(totals.get("total_completion_tokens"))
    if tokens_in is not None and tokens_out is not None:
        trace.usage = Usage(
            input_tokens=tokens_in,
            output_tokens=tokens_out,
            total_tokens=tokens_in + tokens_out,
            cost_usd=trace.usage.cost_usd,
        )
    trace.usage.cost_usd = amount(totals.get("total_cost_usd")) or trace.usage.cost_usd
    for where in elsewhere[:3]:
        gaps.lose_calls(trace, gaps.unreadable(Text(f"it goes on in {where}", f"后续内容在 {where} 中")))
    numbers = [number for step in record["steps"] if (number := count(step.get("step_id"))) is not None]
    if numbers and max(numbers) - min(numbers) >= len(record["steps"]):
        gaps.lose_calls(trace, gaps.unreadable(Text("its steps' numbers have a gap", "步骤编号不连续")))
    if not trace.calls and any(step["source"] == "agent" and step.get("observation") for step in record["steps"]):
        gaps.lose_calls(
            trace,
            gaps.unreadable(
                Text(
                    "its steps have observations, but none lists its tool calls",
                    "步骤中有观察结果，却都没有列出工具调用",
                )
            ),
        )
    yield trace


def _atif_events(record: dict[str, Any], elsewhere: list[str]) -> Iterator[Event]:
    """Yield a trajectory's events, a sub-agent's after the step that started it.

    References to parts that are in other files are added to `elsewhere`.
    """
    model = mapping(record.get("agent")).get("model_name")
    embedded = objects(record.get("subagent_trajectories"), "subagent_trajectories")
    waiting = {name(first(each, "trajectory_id", "session_id")) or at: each for at, each in enumerate(embedded)}
    for number, step in enumerate(objects(record.get("steps"), "steps"), 1):
        try:
            seen = objects(mapping(step.get("observation")).get("results"), "results")
            yield from _atif_step(step, seen, model)
            references = [ref for each in seen for ref in objects(each.get("subagent_trajectory_ref"), "references")]
        except ValueError as error:
            raise ValueError(in_step(number, error)) from None
        for reference in references:
            if inner := waiting.pop(name(first(reference, "trajectory_id", "session_id")) or "", None):
                yield from _subagent_events(inner, elsewhere)
            else:
                elsewhere.append(show(first(reference, "trajectory_path", "trajectory_id", "session_id")))
    for inner in waiting.values():
        yield from _subagent_events(inner, elsewhere)
    if record.get("continued_trajectory_ref"):
        elsewhere.append(show(record["continued_trajectory_ref"]))


def _subagent_events(record: dict[str, Any], elsewhere: list[str]) -> Iterator[Event]:
    """Yield a sub-agent's calls, without its messages."""
    return (event for event in _atif_events(record, elsewhere) if not isinstance(event, UserStep | AnswerStep))


def _atif_step(step: dict[str, Any], seen: list[dict[str, Any]], model: Any) -> Iterator[Event]:
    source = step.get("source")
    if source not in ("user", "agent", "system"):
        raise ValueError(Text(f"unknown source {show(source, 40)}", f"未知的 source：{show(source, 40)}"))
    events: list[Event] = []
    if source == "agent" and step.get("metrics") and not step.get("is_copied_context"):
        events.append(model_step(step["metrics"], step.get("model_name") or model))
    if source != "system":
        events += read_content(step.get("message"), UserStep if source == "user" else AnswerStep)
    calls = [
        call(each.get("function_name"), each.get("arguments"), each.get("tool_call_id"))
        for each in objects(step.get("tool_calls"), "tool_calls")
    ]
    for event in (*events, *calls):
        if not isinstance(event, Result):
            event.start = seconds(step.get("timestamp"))
        yield event
    named = [each for each in seen if each.get("source_call_id")]
    yield from (result(each["source_call_id"], None, each.get("content")) for each in named)
    # Results that name no call belong to the last ones: a terminal is read once, after a batch of commands.
    open_calls = [each for each in calls if all(each.id != name(other["source_call_id"]) for other in named)]
    unnamed = [each for each in seen if not each.get("source_call_id")]
    pairs = list(zip(reversed(open_calls), reversed(unnamed), strict=False))
    yield from (result(asked.id, asked.tool, each.get("content")) for asked, each in reversed(pairs))
