"""Loading a suite's world: its tools and the source of its state."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from roadtest.core.errors import InputError
from roadtest.core.jsonio import digest, dumps
from roadtest.core.modules import forget_stale, load_object
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import ToolStep, Trace
from roadtest.core.values import MISSING, Json, plain
from roadtest.suite.spec.suite import SuiteSpec
from roadtest.suite.spec.task import Task
from roadtest.suite.spec.world import ToolSpec, WorldSpec
from roadtest.world.declared import CannedTool, DescribedTool, Mistake, declaration_problems, declare
from roadtest.world.state import JsonState, StateSource
from roadtest.world.tools import Tool
from roadtest.world.world import World


class Toolbox(dict[str, Tool]):
    """The tools that the gateway serves in one attempt at a task, by name."""

    __slots__ = ("complete", "complete_if_taken", "hidden", "unserved")

    def __init__(self, tools: Mapping[str, Tool], task: Task) -> None:
        own = {name for name, tool in tools.items() if isinstance(tool, DescribedTool)}
        shown = [name for name in tools if task.available_tools is None or name in task.available_tools]
        self.unserved = [name for name in shown if name in own and not task.single_step]
        """The names of tools that are only described, which the agent must have itself."""
        self.hidden = [name for name in tools if name not in shown and name not in own]
        """The names of the world's tools that this task does not offer."""
        super().__init__(
            (name, CannedTool(tool.info, tool.results) if isinstance(tool, CannedTool) else tool)
            for name, tool in tools.items()
            if name in shown and name not in self.unserved
        )
        self.complete = bool(tools) and not own
        """True if the agent has no other tools, so that the gateway sees every call."""
        self.complete_if_taken = bool(own) and task.single_step
        """True if the gateway sees every call provided that the agent fetches or calls these tools, and not its own."""


class LoadedWorld:
    """A suite's world after loading: its tools, with the suite's declarations applied, and its state source."""

    def __init__(
        self, tools: Mapping[str, Tool], source: StateSource, declared: Mapping[str, ToolSpec] | None = None
    ) -> None:
        self.source = source
        self._own, self._declared = tools, declared or {}
        self._tools: Mapping[str, Tool] = {}
        self.tools: Mapping[str, ToolInfo] = {}
        """Describes the suite's tools. Empty if none is known, or if an MCP server's could not be listed."""
        self._toolboxes: dict[str, tuple[Task, Toolbox]] = {}
        self._collect_tools()

    def _collect_tools(self) -> None:
        if self.source.tools is not None:
            self._tools = _with_declared({**self.source.tools, **self._own}, self._declared)
            self.tools = _infos(self._tools)
            self._toolboxes.clear()

    @property
    def has_state(self) -> bool:
        return self.source.has_state

    @property
    def fixture(self) -> Json:
        return MISSING if self.source.fixture is None else self.source.fixture.value

    @property
    def tools_version(self) -> str | None:
        """A hash of the suite's tools, canned results included."""
        canned = {name: spec.written() for name, spec in self._declared.items() if spec.canned is not None}
        known = dumps(dict(sorted(self.tools.items())))
        return digest(known + dumps(plain(canned)) if canned else known) if self.tools else None

    def tools_for(self, task: Task) -> Mapping[str, ToolInfo]:
        """Describes every tool that exists for a task, whether the agent is shown it or not. Empty if none is known."""
        if not task.tools or self.source.tools is None:
            return self.tools
        return _infos(_with_declared(self._tools, task.tools))

    def agent_tools(self, task: Task | None = None) -> set[str]:
        """The tools that are only described, because the agent has them itself. It may have more."""
        tools = _with_declared(self._tools, task.tools if task else {})
        return {name for name, tool in tools.items() if isinstance(tool, DescribedTool)}

    def toolbox(self, task: Task) -> Toolbox:
        """The tools that the gateway serves in one attempt at a task."""
        if not self._tools:  # a server that was down at first has now been reached by opening a sandbox
            self._collect_tools()
        known_task, toolbox = self._toolboxes.get(task.id, (None, None))
        if toolbox is None or known_task is not task:
            toolbox = Toolbox(_with_declared(self._tools, task.tools), task)
            if toolbox and not any(isinstance(tool, CannedTool) for tool in toolbox.values()):  # those count calls
                self._toolboxes[task.id] = task, toolbox
        return toolbox

    def problems(self, task: Task | None = None) -> Iterator[Mistake]:
        """Yields the mistakes that need the loaded world to be found: in `task`, or else in the suite's `tools`."""
        if task is None:
            yield from declaration_problems(self._declared, self.tools)
        else:
            yield from declaration_problems(task.tools, self.tools_for(task))
            yield from self.source.problems(task)

    def may_retry(self, task: Task, trace: Trace) -> bool:
        """Whether an attempt can safely be repeated. Not if it may have written to a system that is never reset."""
        if self.source.resets or not trace.steps:
            return True
        if bool(trace.state.changes) if trace.state else not trace.calls_known:
            return False
        tools = self.tools_for(task)
        return not any(_ran(call) and (call.tool not in tools or tools[call.tool].writes) for call in trace.calls)

    def may_resume(self, task: Task) -> bool:
        """Whether an interrupted trial can safely be run again, without knowing which calls it made."""
        tools = self.tools_for(task)
        return self.source.resets or (bool(tools) and not any(t.writes and task.permits(n) for n, t in tools.items()))

    def close(self) -> None:
        self.source.close()


def _ran(call: ToolStep) -> bool:
    """Whether the tool's code ran. A call that failed half way may still have written."""
    stopped_by_fault = call.injected and not call.committed
    return call.executed and not (call.refused or call.schema_ok is False or stopped_by_fault)


def _with_declared(tools: Mapping[str, Tool], declared: Mapping[str, ToolSpec]) -> Mapping[str, Tool]:
    if not declared:
        return tools
    return {**tools, **{name: declare(name, spec, tools.get(name)) for name, spec in declared.items()}}


def _infos(tools: Mapping[str, Tool]) -> dict[str, ToolInfo]:
    return {name: tool.info for name, tool in tools.items()}


def load_world(spec: SuiteSpec, folder: Path) -> LoadedWorld:
    """Loads a suite's world. Runs no hook, and contacts only an MCP server, to list its tools."""
    forget_stale(folder)
    if spec.world is None:
        return LoadedWorld({}, StateSource(), spec.tools)
    parts = WorldSpec(python=spec.world) if isinstance(spec.world, str) else spec.world
    world = load_object(parts.python, folder) if parts.python else World()
    if not isinstance(world, World):
        raise InputError(f"{parts.python} is a {type(world).__name__}, not a roadtest.World")
    if world._hooks or parts.database or parts.mcp:
        return _load_external(world, parts, spec.tools, folder)
    source = StateSource() if world._state is None else JsonState(world._state, folder)
    source.exclusive = bool(parts.exclusive)
    return LoadedWorld(world._tools, source, spec.tools)


def _load_external(world: World, parts: WorldSpec, declared: Mapping[str, ToolSpec], folder: Path) -> LoadedWorld:
    from roadtest.world.external import ExternalSource
    from roadtest.world.external_sandbox import ExternalTool

    if world._state is not None and not world._hooks:
        raise InputError(
            "beside a database or an MCP server, no check would see the World's `state`; remove it, or add a "
            "`snapshot` hook that returns `ctx.state`"
        )
    if parts.database and not (parts.database.disposable or parts.mcp or world._tools or world._hooks):
        raise InputError(
            "nothing can reach a trial's copy of the database, so no write would be seen; add `python` tools or an "
            "`mcp` server, or, if the agent connects by itself, give it a `disposable` database"
        )
    seed = {} if world._state is None else JsonState(world._state, folder).fixture.value
    tools = {name: ExternalTool(tool) for name, tool in world._tools.items()}
    return LoadedWorld(tools, ExternalSource(parts, world._hooks, seed, folder), declared)
