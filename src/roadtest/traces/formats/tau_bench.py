"""Read the result files of tau-bench and tau2."""

from collections.abc import Iterator
from typing import Any

from roadtest.core.text import Text
from roadtest.core.trace import Ending, Trace, Usage
from roadtest.core.values import Json, is_number, show
from roadtest.traces.fields import (
    amount,
    first,
    mapping,
    objects,
)
from roadtest.traces.formats.plain import build_trace
from roadtest.traces.messages import read_messages
from roadtest.traces.outcomes import Options

_TAU2_ENDINGS: dict[str, Ending] = {
    "max_steps": "over_steps",
    "timeout": "over_time",
    "agent_error": "crashed",
    "user_error": "user_failed",
    "infrastructure_error": "outage",
}


def claims(record: dict[str, Any]) -> bool:
    """Recognise a result of tau-bench (`traj` and `reward`) or of tau2 (a simulation and its `reward_info`)."""
    return "traj" in record or (
        "task_id" in record
        and not record.keys().isdisjoint(("reward_info", "termination_reason"))
        and "steps" not in record
    )


def read(record: dict[str, Any], options: Options) -> Iterator[Trace]:
    yield _tau(record, options) if "traj" in record else _tau2(record, options)


def _tau(record: dict[str, Any], options: Options) -> Trace:
    info = mapping(record.get("info"))
    fields = {"task_id": record.get("task_id"), "success": _solved(record.get("reward")), "error": info.get("error")}
    trace = build_trace(read_messages(objects(record["traj"], "traj")), fields, options, "tau-bench")
    trace.user_usage = _cost_as_usage(info.get("user_cost"))
    return trace


def _tau2(record: dict[str, Any], options: Options) -> Trace:
    if record.get("messages") is None:
        raise ValueError(Text("the simulation has no messages", "该模拟没有任何消息"))
    fields = {key: record.get(key) for key in ("id", "task_id", "start_time")}
    fields |= {
        "success": _solved(mapping(record.get("reward_info")).get("reward")),
        "cost_usd": record.get("agent_cost"),
    }
    trace = build_trace(read_messages(list(_agent_messages(record["messages"]))), fields, options, "tau2")
    trace.seconds, trace.user_usage = amount(record.get("duration")), _cost_as_usage(record.get("user_cost"))
    if ending := _TAU2_ENDINGS.get(reason := str(record.get("termination_reason"))):
        trace.ending, trace.error = ending, reason
    return trace


def _agent_messages(messages: Json) -> Iterator[dict[str, Any]]:
    """Yield a tau2 simulation's messages, without the results of the simulated user's own tool calls."""
    for message in objects(messages, "messages"):
        if message.get("role") != "tool":
            yield {"model": mapping(message.get("raw_data")).get("model"), **message}
        elif "tool_messages" in message:
            yield from _agent_messages(message["tool_messages"])
        elif message.get("requestor") != "user":
            yield {**message, "tool_call_id": first(message, "id", "tool_call_id")}


def _solved(reward: Json) -> bool | None:
    if reward is not None and not is_number(reward):
        raise ValueError(
            Text(
                f"the reward should be a number, not {show(reward, 40)}", f"reward 应是数字，而不是 {show(reward, 40)}"
            )
        )
    return None if reward is None else bool(reward >= 1 - 1e-6)


def _cost_as_usage(cost: Json) -> Usage | None:
    return None if amount(cost) is None else Usage(cost_usd=amount(cost))
