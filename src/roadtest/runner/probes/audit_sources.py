"""What an audit learns without running the agent: passing trials from the store, and the agent's marked tools."""

import inspect
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from roadtest.agents.instrumentation.decorator import ActiveRouter
from roadtest.core.errors import InputError
from roadtest.core.modules import load_object
from roadtest.core.tools import ToolInfo, tool_info
from roadtest.core.trace import Declared, ToolStep, Trace
from roadtest.core.values import same
from roadtest.runner.probes.tool_runner import ScriptResult
from roadtest.store import Store
from roadtest.store.browsing import Trials
from roadtest.store.database import Location, store_url
from roadtest.suite.spec.agents import PythonAgentSpec
from roadtest.suite.spec.task import Reference, ReferenceCall, Task, input_digest
from roadtest.world.suite_loading import Suite

_MAX_RUNS = 50
_MAX_TRIALS = 5


def passing_traces(suite: Suite, tasks: Sequence[Task], location: Location) -> dict[str, Trace]:
    """Finds the newest passing trial of each task that was given what the task gives now, and whose calls are known."""
    url = store_url(location)
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").is_file():
        return {}
    found: dict[str, Trace] = {}
    inputs = {task.id: input_digest(task.written()) for task in tasks}
    with Store(location, create=False) as store:
        for run in (run for run in store.runs(_MAX_RUNS) if run.suite_path == str(suite.path)):
            for id, info in run.tasks.items():
                if id not in found and id in inputs and info.input_digest == inputs[id]:
                    trials = Trials(store, run).of_task(id).with_verdict(["pass"]).page(_MAX_TRIALS)
                    if trace := next((each.trace for each in trials if _is_whole(each.trace)), None):
                        found[id] = trace
    return found


def _is_whole(trace: Trace) -> bool:
    return trace.calls_known and all(call.args is not None for call in trace.calls)


def as_reference(trace: Trace) -> Reference:
    """Makes a reference solution from the calls of a trace that worked, and its answer."""
    worked = [call for call in trace.executed_calls if call.error is None or (call.injected and call.committed)]
    calls = [ReferenceCall(tool=call.tool, args=call.args or {}) for call in worked]
    return Reference(calls=calls, output=trace.output)


def with_recorded_results(played: ScriptResult, trace: Trace | None) -> ScriptResult:
    """Gives each call of the agent's own tools, which an audit never runs, the result that it had in `trace`."""
    recorded = [call for call in trace.calls if call.succeeded and not call.injected] if trace else []

    def answered(call: ToolStep) -> ToolStep:
        twins = [each for each in recorded if each.tool == call.tool and same(each.args, call.args)]
        if call.captured != "status" or not twins:
            return call
        if len(twins) > 1:  # the same question may get another answer later
            recorded.remove(twins[0])
        return structs.replace(call, result=twins[0].result, captured=twins[0].captured)

    return replace(played, calls=[answered(call) for call in played.calls])


def declared_by_agent(suite: Suite, traces: Iterable[Trace], *, imports: bool) -> dict[str, Declared]:
    """Reads the options of `@roadtest.tool` from traces, and with `imports` from the Python agents' modules too."""
    declared = {call.tool: call.declared for trace in traces for call in trace.calls if call.declared}
    agents = [spec for spec in suite.spec.agents.values() if isinstance(spec, PythonAgentSpec)] if imports else []
    for spec in agents:
        with suppress(InputError):  # as when it needs an API key; its tools are then reported as unknown
            load_object(spec.python, suite.folder)
    for name, tool in ActiveRouter.marked.items() if agents else ():
        module = sys.modules.get(tool.function.__module__)
        if module and vars(module) is getattr(inspect.unwrap(tool.function), "__globals__", None):  # not a stale one
            declared[name] = Declared(**tool.traits)
    return declared


def with_declared(tools: Mapping[str, ToolInfo], declared: Mapping[str, Declared]) -> dict[str, ToolInfo]:
    """Adds what the agent's code says of its tools to what the suite says."""
    return {name: info for name in (*tools, *declared) if (info := tool_info(name, declared.get(name), tools))}
