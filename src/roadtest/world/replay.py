"""Makes a fixed list of tool calls in a fresh world, with no agent."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from copy import copy
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache

from roadtest.core.diff import Change, diff
from roadtest.core.errors import InputError, ToolError, Unevaluable
from roadtest.core.text import Text, with_detail
from roadtest.core.trace import AnswerStep, StateRecord, ToolStep, Trace, UserStep
from roadtest.core.values import MISSING, Json
from roadtest.suite.spec.task import Budget, Reference, ReferenceCall, Task
from roadtest.world.declared import AmendedTool
from roadtest.world.gateway import Gateway, Request
from roadtest.world.loading import LoadedWorld
from roadtest.world.recorder import Recorder, TrialStopped
from roadtest.world.state import Sandbox, end_state


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplayOptions:
    seed: int = 0
    start: Json = MISSING
    """The state to start in, in place of the task's own starting state."""
    faults: bool = False
    """Inject the task's faults."""
    validate: bool = True
    """Reject arguments that do not fit the tool's schema, as the gateway does in a trial."""
    assume_agent_tools: bool = False
    """Take a call of one of the agent's own tools to succeed with an unknown result. Otherwise it is an error."""
    record_effects: bool = False
    """Read the state after each call, to fill `Replay.effects`."""
    sandbox: Sandbox | None = None
    """An open sandbox to use in place of a fresh one. It is left open, and its owner answers for what is written."""
    around_call: Callable[[int], AbstractContextManager[object]] = nullcontext
    """Entered around each call that runs a tool, with the call's number from 1."""


@dataclass(frozen=True, slots=True)
class Replay:
    trace: Trace
    """If the world fails during a call, the trace ends there, with the ending `outage`."""
    before: Json
    after: Json
    effects: list[list[Change]]
    """What each call changed in the state, if `record_effects` was set and the state can be read."""
    drew_random: bool
    """A tool used the trial's random numbers, so another seed may give another result."""


def replay(world: LoadedWorld, task: Task, script: Reference | Trace, options: ReplayOptions | None = None) -> Replay:
    """Makes the calls of a reference solution or a recorded trace, then gives its output as the answer.

    The world starts with the task's state and clock. The task's budget and step limit do not apply.
    Raises InputError rather than write to a system that nothing resets.
    """
    options = options or ReplayOptions()
    if script.calls and not world.source.resets and options.sandbox is None:
        raise InputError(f"replaying calls of {task.id!r} would write to a system that no `setup` or `teardown` resets")
    setup = task.setup if options.faults else task.setup.model_copy(update={"faults": []})
    unlimited = task.model_copy(update={"setup": setup, "budget": Budget(), "max_steps": len(script.calls)})
    calls: Sequence[ReferenceCall | ToolStep] = script.calls
    recorder, effects = Recorder(unlimited), list[list[Change]]()
    with _open_sandbox(world, task, options) as sandbox:
        tools = world.toolbox(task)
        if not options.validate:
            tools.update({name: _UnvalidatedTool(tool.info, tool) for name, tool in tools.items()})
        peek = sandbox.peek if sandbox.fixture else None
        gateway, state = Gateway(unlimited, tools, sandbox.state, recorder, options.seed, peek=peek), sandbox.before
        recorder.add(UserStep(content=task.user_utterances[0]))
        for number, call in enumerate(calls, 1):
            if isinstance(call, ToolStep) and not call.executed:
                recorder.add(copy(call))
                continue
            offered = task.available_tools is None or call.tool in task.available_tools
            if options.assume_agent_tools and offered and call.tool not in tools:
                recorder.add(ToolStep(tool=call.tool, args=call.args, captured="status", approved=True))
                continue
            with options.around_call(number):
                _make_call(call, gateway, recorder)
            if isinstance(made := recorder.steps[-1], ToolStep):
                made.approved = call.approved if isinstance(call, ToolStep) else True
                made.agent = call.agent if isinstance(call, ToolStep) else None
            if recorder.ending is not None:
                return Replay(recorder.trace(), sandbox.before, MISSING, effects, gateway.drew_random)
            if options.record_effects and sandbox.fixture:
                previous, state = state, sandbox.peek()
                effects.append(diff(previous, state))
        recorder.add(AnswerStep(content=script.output or ""))
        recorder.stop("answered")
        trace = recorder.trace()
        trace.state, after = _current_state(sandbox, task) if options.sandbox else end_state(sandbox, task)
        return Replay(trace, sandbox.before, after, effects, gateway.drew_random)


class _UnvalidatedTool(AmendedTool):
    def check(self, args: dict[str, Json]) -> dict[str, Any]:
        return args


def _open_sandbox(world: LoadedWorld, task: Task, options: ReplayOptions) -> AbstractContextManager[Sandbox]:
    if options.sandbox:
        return nullcontext(options.sandbox)
    return closing(world.source.open(task, os.urandom(8).hex(), options.start))


def _make_call(call: ReferenceCall | ToolStep, gateway: Gateway, recorder: Recorder) -> None:
    """Sends one call through the gateway. A recorded call keeps its turn and the time that the agent had waited."""
    turn = None
    if isinstance(call, ToolStep):
        recorder.clock.advance(max(call.slept - recorder.clock.moved, 0))
        turn = call.turn
    with suppress(ToolError, TrialStopped):
        gateway.call(Request(call.tool, call.args or {}, turn))


def _current_state(sandbox: Sandbox, task: Task) -> tuple[StateRecord | None, Json]:
    """Reads the state like `end_state`, but leaves the sandbox able to take more calls."""
    if sandbox.fixture is None:
        return None, MISSING
    now = sandbox.peek()
    changes, queries = diff(sandbox.before, now), sandbox.queries(task)
    return StateRecord(fixture=sandbox.fixture.digest, patch=sandbox.patch, changes=changes, queries=queries), now


def reference_failure(trace: Trace) -> Text | None:
    """Says why a replayed reference solution is broken, or returns None if every call succeeded."""
    for number, call in enumerate(trace.calls, 1):
        if call.error is not None:
            error = f"{call.error.code}: {call.error.message}"
            return Text(
                f"the task is broken: reference call {number} ({call.tool}) failed with {error}",
                f"任务本身有误：参考解的第 {number} 次调用（{call.tool}）失败，{error}",
            )
    if trace.ending != "answered":
        return with_detail(
            Text("the reference could not be replayed", "未能重放参考解"), trace.error_text or trace.ending
        )
    return None


class ReferenceStates:
    """Works out the state in which each task's reference solution ends, and caches it."""

    def __init__(self, world: LoadedWorld) -> None:
        self._world = world
        self._known: LRUCache[str, tuple[Task, Json, Replay]] = LRUCache(maxsize=256)

    def state(self, seed: int, task: Task, before: Json) -> Json:
        """Returns the reference's end state when it starts from `before`. Raises Unevaluable if it is broken."""
        known = self._known.get(task.id)
        if known is None or known[0] is not task or known[1] is not before or known[2].drew_random:
            played = replay(self._world, task, task.reference or Reference(), ReplayOptions(seed=seed, start=before))
            known = self._known[task.id] = (task, before, played)
        if failure := reference_failure(known[2].trace):
            raise Unevaluable(failure)
        return known[2].after
