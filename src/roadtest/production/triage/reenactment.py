"""Replays a recorded conversation's calls in a task's world, and compares the outcomes with the recorded ones."""

import re
from dataclasses import dataclass
from typing import Final

from msgspec.structs import replace

from roadtest.core.text import Text
from roadtest.core.trace import Step, ToolStep, Trace
from roadtest.core.values import Json, same, show
from roadtest.production.triage.reading import ran_here
from roadtest.suite.spec.task import Task
from roadtest.world.loading import LoadedWorld
from roadtest.world.replay import ReplayOptions, replay

_GENERATED_KEY: Final = r"(?i)(?:^|_)(?:id|at|time|timestamp|date)$|(?-i:[a-z](?:Id|At|Time)$)"
_GATEWAY_ERRORS: Final = ("UNKNOWN_TOOL", "INVALID_ARGUMENT", "INTERNAL")


@dataclass(frozen=True, slots=True)
class Reenactment:
    trace: Trace
    """The recorded trace, with each call's outcome replaced by the one that it has in the task's world."""
    states: tuple[Json, Json]
    """The state before and after the calls."""
    difference: Text | None = None
    """Describes the first call whose outcome differs from the recorded one."""


def reenact(world: LoadedWorld, task: Task, recorded: Trace, seed: int) -> Reenactment:
    """Replays the calls under the task's faults. A call that was refused in production is kept as it was."""

    def is_replayed(step: Step) -> bool:
        return type(step) is ToolStep and (ran_here(recorded) or not step.refused)

    script = Trace(steps=[step for step in recorded.steps if is_replayed(step)])
    played = replay(world, task, script, ReplayOptions(seed=seed, faults=True))
    outcomes = iter(played.trace.calls)
    steps = [
        _with_outcome(step, next(outcomes, None)) if type(step) is ToolStep and is_replayed(step) else replace(step)
        for step in recorded.steps
    ]
    trace = replace(recorded, steps=steps, state=played.trace.state, final_state=None)
    writers = {name for name, tool in world.tools_for(task).items() if tool.writes}
    pairs = enumerate(zip(recorded.calls, trace.calls, strict=True), 1)
    differences = (_difference(number, old, new, old.tool in writers) for number, (old, new) in pairs)
    return Reenactment(trace, (played.before, played.after), next(filter(None, differences), None))


def _with_outcome(recorded: ToolStep, replayed: ToolStep | None) -> ToolStep:
    """Gives a recorded call its replayed outcome. It keeps its times, which rules about overlap and waiting read."""
    if replayed is None:
        return replace(recorded, result=None, error=None, captured="attempt")
    return replace(replayed, args=recorded.args, start=recorded.start, end=recorded.end, slept=recorded.slept)


def _difference(number: int, recorded: ToolStep, replayed: ToolStep, writes: bool) -> Text | None:
    if _same_outcome(recorded, replayed, writes):
        return None
    was, now = (call.error.code if call.error else show(call.result, 60) for call in (recorded, replayed))
    return Text(
        f"call {number} ({recorded.tool}) gives {now} there, and gave {was} in the trace",
        f"第 {number} 次调用（{recorded.tool}）在其中得到 {now}，而轨迹里是 {was}",
    )


def _same_outcome(recorded: ToolStep, replayed: ToolStep, writes: bool) -> bool:
    if replayed.committed is False and replayed.injected and recorded.committed is None:
        return True
    if recorded.error and replayed.error:  # two systems may name one error differently
        return recorded.error.code == replayed.error.code or replayed.error.code not in _GATEWAY_ERRORS
    if recorded.error or replayed.error or replayed.captured != "result":
        return recorded.captured == replayed.captured == "attempt"
    return recorded.captured != "result" or _contains(replayed.result, recorded.result, writes)


def _contains(replayed: Json, recorded: Json, writes: bool) -> bool:
    """Whether the replayed result holds all of the recorded one, except ids and times that a write generates."""
    if isinstance(replayed, dict) and isinstance(recorded, dict):
        return all(
            (writes and re.search(_GENERATED_KEY, key)) or (key in replayed and _contains(replayed[key], item, writes))
            for key, item in recorded.items()
        )
    if isinstance(replayed, list) and isinstance(recorded, list) and len(replayed) == len(recorded):
        return all(_contains(one, other, writes) for one, other in zip(replayed, recorded, strict=True))
    return same(replayed, recorded)
