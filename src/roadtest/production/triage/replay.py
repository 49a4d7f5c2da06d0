"""Replays a recorded conversation's calls in a task's world, and compares the outcomes with the recorded ones."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from msgspec.structs import replace

from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import Step, ToolStep, Trace
from roadtest.core.values import Json, same
from roadtest.production.triage.failure_causes import ran_here
from roadtest.suite.spec.task import Task
from roadtest.world.loading import LoadedWorld
from roadtest.world.replay import ReplayOptions, replay

_GENERATED_KEY: Final = r"(?i)(?:^|_)(?:id|at|time|timestamp|date)$|(?-i:[a-z](?:Id|At|Time)$)"
_GATEWAY_ERRORS: Final = ("UNKNOWN_TOOL", "INVALID_ARGUMENT", "INTERNAL")


@dataclass(frozen=True, slots=True)
class Replayed:
    """A conversation whose calls were played again."""

    trace: Trace
    """The recorded trace, with each call's outcome replaced by the one that it has in the task's world."""
    states: tuple[Json, Json]
    """The state before and after the calls."""


def replay_trace(world: LoadedWorld, task: Task, recorded: Trace, seed: int) -> Replayed:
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
    return Replayed(trace, (played.before, played.after))


def first_difference(recorded: Trace, replayed: Sequence[ToolStep], tools: Mapping[str, ToolInfo]) -> Text | None:
    """Names the first call whose replayed outcome differs from the recorded one. It quotes no value."""
    for number, (old, new) in enumerate(zip(recorded.calls, replayed, strict=True), 1):
        if not _same_outcome(old, new, old.tool in tools and bool(tools[old.tool].writes)):
            return Text(
                f"call {number} ({old.tool}) has another outcome in the suite's world",
                f"第 {number} 次调用（{old.tool}）在套件的环境中结果不同",
            )
    return None


def _with_outcome(recorded: ToolStep, replayed: ToolStep | None) -> ToolStep:
    """Gives a recorded call its replayed outcome. It keeps its times, which rules about overlap and waiting read."""
    if replayed is None:
        return replace(recorded, result=None, error=None, captured="attempt")
    return replace(replayed, args=recorded.args, start=recorded.start, end=recorded.end, slept=recorded.slept)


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
