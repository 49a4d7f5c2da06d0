"""Replays tool calls for `audit` and `contracts` in a child process, so that no tool can hang or end the command."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty
from typing import Self

from roadtest.core.diff import Change, apply
from roadtest.core.errors import InputError
from roadtest.core.modules import describe_with_location
from roadtest.core.processes import ChildProcess, ParentConnection, ProcessGroup, connect_to_parent, describe_exit
from roadtest.core.text import Text, with_detail
from roadtest.core.trace import StateRecord, ToolStep
from roadtest.core.values import MISSING, Json, merge_patch
from roadtest.runner.attempt import SETUP_SECONDS
from roadtest.suite.spec.suite import SuiteSpec
from roadtest.suite.spec.task import Reference, ReferenceCall, Task
from roadtest.suite.spec.world import WorldSpec
from roadtest.world.loading import LoadedWorld, load_world
from roadtest.world.replay import ReplayOptions, replay
from roadtest.world.state import Sandbox
from roadtest.world.suite_loading import Suite

NOT_RESET = Text("it would write to a system that nothing resets", "这会写入一个无法重置的系统")
ADD_RESET_HOOK = Text(
    "give the world a `setup` or `teardown` hook that resets it", "为环境添加负责重置的 `setup` 或 `teardown` 钩子"
)
_FIX_WORLD = Text("fix the world, or raise --timeout, and run again", "修复环境或调大 --timeout 后重新运行")
_TEAR_DOWN_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class Script:
    """Calls to make in a fresh world, from the start of a task. The flags are those of `ReplayOptions`."""

    task: Task
    calls: list[ReferenceCall]
    faults: bool = False
    record_effects: bool = False
    validate: bool = True


@dataclass(frozen=True, slots=True)
class ScriptResult:
    calls: list[ToolStep] = field(default_factory=list)
    """Calls of the agent's own tools are taken to succeed, with an unknown result."""
    effects: list[list[Change]] = field(default_factory=list)
    state: StateRecord | None = None
    before: Json = MISSING
    lost: Text | None = None
    """Why the calls were not all made, or their effects not read."""
    hung: bool = False
    """The result was lost because a call did not return."""
    died: bool = False
    """The result was lost because a call ended its process."""
    mid_call: bool = False
    """The result was lost because the world failed during a call, rather than in set-up or teardown."""

    @property
    def changes(self) -> list[Change]:
        return self.state.changes if self.state else []

    @property
    def after(self) -> Json:
        return apply(self.before, self.changes)

    @property
    def next_step(self) -> Text:
        """What the user can do about a lost result."""
        return ADD_RESET_HOOK if self.lost == NOT_RESET else _FIX_WORLD


@dataclass(frozen=True, slots=True)
class _CallStarted:
    """Tells the parent which call is running, so that it can apply the time limit."""

    number: int
    """From 1. With 0, no call is running: the world is being set up, read or torn down."""


@dataclass(slots=True)
class _ScriptFinished:
    calls: list[ToolStep] = field(default_factory=list)
    effects: list[list[Change]] = field(default_factory=list)
    state: StateRecord | None = None
    fixture: Json = None
    """The starting state, unless the parent has it already."""
    outage: Text | None = None
    mid_call: bool = False


class ToolRunner:
    """The parent's side: sends scripts to the child, and replaces it if it hangs or dies.

    Entering it as a context manager checks the world's configuration.
    """

    def __init__(self, suite: Suite, timeout: float) -> None:
        self._suite, self._source, self._timeout = suite, suite.world.source, timeout
        self._group = ProcessGroup(_TEAR_DOWN_SECONDS if self._source.external else 1.0)
        self._child: ChildProcess | None = None
        self._fixture: Json = MISSING
        self._clean_up = contextlib.ExitStack()

    def __enter__(self) -> Self:
        try:
            self.warnings = self._source.preflight(self._suite.tasks)
        except InputError as error:
            placed = (each if each.file else self._suite.problem(("world",), each.message) for each in error.problems)
            raise InputError(*placed) from None
        self._clean_up.enter_context(self._group)
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self._clean_up:
            self._stop(0 if error else _TEAR_DOWN_SECONDS)

    def play(self, script: Script) -> ScriptResult:
        """Replays a script and waits for its result. It makes no write in a world that nothing resets."""
        if not self._source.resets:
            tools = self._suite.world.toolbox(script.task)
            if any(call.tool in tools and tools[call.tool].info.writes for call in script.calls):
                return ScriptResult(lost=NOT_RESET)
        key, calling = os.urandom(16).hex(), 0
        child = self._running_child()
        child.send((script, key))
        while True:
            try:
                message = child.receive(self._timeout if calling else SETUP_SECONDS)
            except Empty:
                return self._lost_with_process(script, key, calling, hung=True)
            if message is None:
                return self._lost_with_process(script, key, calling, hung=False)
            if isinstance(message, _ScriptFinished):
                return self._result(message)
            calling = message.number

    def _result(self, done: _ScriptFinished) -> ScriptResult:
        if done.fixture is not None:
            self._fixture = done.fixture
        if done.outage is not None:
            why = with_detail(Text("the world failed", "环境故障"), done.outage)
            return ScriptResult(done.calls, lost=why, mid_call=done.mid_call)
        if done.state is None:
            return ScriptResult(done.calls)
        before = merge_patch(self._fixture, done.state.patch) if done.state.patch else self._fixture
        return ScriptResult(done.calls, done.effects, done.state, before)

    def _lost_with_process(self, script: Script, key: str, calling: int, *, hung: bool) -> ScriptResult:
        status = self._stop(0 if hung else 1)
        self._source.abandon(script.task, key)
        if not calling:
            how = "hung" if hung else describe_exit(status).en
            raise InputError(self._suite.problem(("world",), f"the process that was setting up the world {how}"))
        tool = script.calls[calling - 1].tool
        if hung:
            limit = f"{self._timeout:g}"
            why = Text(f"{tool} did not answer within {limit} s", f"{tool} 在 {limit} 秒内没有返回")
        else:
            why = Text(f"{tool} ended its process, which {describe_exit(status)}", f"{tool} 导致进程退出（{status}）")
        return ScriptResult(lost=why, hung=hung, died=not hung)

    def _running_child(self) -> ChildProcess:
        if self._child is None:
            self._child, self._fixture = self._group.start(__name__), self._suite.world.fixture
            self._child.send((self._suite.spec, self._suite.folder))
        return self._child

    def _stop(self, patience: float) -> int:
        child, self._child = self._child, None
        return child.stop(patience) if child else 0


class _ScriptServer:
    """The child's side: replays each script that it is sent."""

    def __init__(self, spec: SuiteSpec, world: LoadedWorld, parent: ParentConnection) -> None:
        self._world, self._parent = world, parent
        self._is_mcp = isinstance(spec.world, WorldSpec) and spec.world.mcp is not None
        self._open: tuple[Task, Sandbox] | None = None
        self._sent_digest = world.source.fixture.digest if world.source.fixture else None

    def play(self, script: Script, key: str) -> _ScriptFinished:
        done = _ScriptFinished()
        try:
            self._replay(script, self._sandbox(script.task, key), done)
            if not (self._is_mcp and self._wrote_nothing(script.task, done)):
                self.close()
        except (Exception, SystemExit) as error:
            done.outage = done.outage or describe_with_location(error)
            with contextlib.suppress(Exception, SystemExit):
                self.close()
        return done

    def close(self) -> None:
        opened, self._open = self._open, None
        if opened:
            opened[1].close()

    def _sandbox(self, task: Task, key: str) -> Sandbox:
        """Opens a sandbox, or reuses an MCP server that nothing wrote to, since starting one takes a second or more."""
        if self._open and self._open[0].setup != task.setup:
            self.close()
        self._open = self._open or (task, self._world.source.open(task, key))
        return self._open[1]

    def _wrote_nothing(self, task: Task, done: _ScriptFinished) -> bool:
        tools = self._world.tools_for(task)
        wrote = any(call.committed and tools[call.tool].writes for call in done.calls)
        return not (done.outage or wrote or (done.state and done.state.changes))

    def _replay(self, script: Script, sandbox: Sandbox, done: _ScriptFinished) -> None:
        options = ReplayOptions(
            faults=script.faults,
            validate=script.validate,
            record_effects=script.record_effects,
            assume_agent_tools=True,
            sandbox=sandbox,
            around_call=self._announce,
        )
        played = replay(self._world, script.task, Reference(calls=script.calls), options)
        done.calls, done.effects, done.state = played.trace.calls, played.effects, played.trace.state
        if played.trace.ending != "answered":
            done.outage, done.mid_call = played.trace.error_text, True
        elif sandbox.fixture and sandbox.fixture.digest != self._sent_digest:
            done.fixture, self._sent_digest = sandbox.fixture.value, sandbox.fixture.digest

    @contextlib.contextmanager
    def _announce(self, number: int) -> Iterator[None]:
        self._parent.send(_CallStarted(number))
        yield
        self._parent.send(_CallStarted(0))


def _serve(spec: SuiteSpec, folder: Path, parent: ParentConnection) -> None:
    world = load_world(spec, folder)
    server = _ScriptServer(spec, world, parent)
    try:
        for script, key in parent:
            parent.send(server.play(script, key))
    finally:
        with contextlib.suppress(Exception, SystemExit):
            server.close()
        world.close()


def main() -> None:
    """The entry point of the child process."""
    parent = connect_to_parent()
    if init := next(iter(parent), None):
        _serve(init[0], init[1], parent)
    os._exit(0)  # a tool may have left a thread running
