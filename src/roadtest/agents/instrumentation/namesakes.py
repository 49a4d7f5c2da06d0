"""Notices when an agent runs a namesake of a marked tool instead of the function that the suite names.

A namesake is one of the user's functions, methods or framework's tools that has the tool's name, or that a table holds
under that name. One that refers to the marked function is a wrapper, which may refuse a call. Any other may still
reach the marked function, so only running more often than that is a sign.
"""

import dis
import inspect
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib.machinery import SourceFileLoader
from itertools import pairwise
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from roadtest.agents.context import TrialContext
from roadtest.agents.instrumentation.attribution import CallAttribution
from roadtest.agents.instrumentation.background import current_caller
from roadtest.agents.instrumentation.calls import is_inside_call, tools_named_by
from roadtest.agents.instrumentation.marking import copy_function, functions_of, layers_of, redirect
from roadtest.core.modules import is_own_file
from roadtest.core.text import Text
from roadtest.core.trace import ToolStep


class Namesakes:
    """Counts the calls of namesakes in each trial. Make one in a worker, after the suite's functions are marked."""

    def __init__(self, marked: Mapping[str, Any], agent: Any, attribution: CallAttribution) -> None:
        """`marked` has what the suite names for each tool."""
        self._marked, self._attribution = marked, attribution
        self._tools = {
            getattr(each, "__name__", tool): tool for tool, each in marked.items() if inspect.isfunction(each)
        }
        self._tools |= {tool: tool for tool in marked}
        self._skipped = {*layers_of(agent)}
        self._counts = WeakKeyDictionary[TrialContext, Counter[tuple[str, str]]]()
        for tool, each in marked.items():
            if inspect.ismethod(each) and each.__name__ == tool:  # it is marked for only one object of its class
                self._watch(tool, each.__func__)
        for module in list(sys.modules.values()):
            self._search(module)
        load = SourceFileLoader.exec_module

        def load_and_search(loader: SourceFileLoader, module: ModuleType) -> None:
            load(loader, module)
            self._search(module)

        SourceFileLoader.exec_module = load_and_search  # type: ignore[method-assign,assignment]

    def gaps(self, trial: TrialContext) -> Iterator[Text]:
        """Yields a reason for each namesake that ran more often than its tool was recorded, if the task names it."""
        if not (counts := self._counts.get(trial)):
            return
        recorded = Counter(step.tool for step in trial.steps if isinstance(step, ToolStep))
        named = tools_named_by(trial.task)
        for (tool, where), count in sorted(counts.items()):
            if count > recorded[tool] and (tool in named or not trial.task.permits(tool)):
                yield Text(
                    f"the agent ran {where}, and not the function that `tools.{tool}.function` names; name that one",
                    f"智能体执行的是 {where}，而不是 `tools.{tool}.function` 指定的函数；请改为指定它",
                )

    def _search(self, module: Any) -> None:
        if not inspect.ismodule(module) or not is_own_file(vars(module).get("__file__") or "<none>"):
            return
        variables = vars(module).copy()
        tables = [value for value in variables.values() if type(value) is dict]
        # Beside the table that holds a marked function, other tables hold its checks, formatters and the like.
        dispatched = {tool for tool, target in self._marked.items() if any(each.get(tool) is target for each in tables)}
        for name, value in variables.items():
            for key, each in [(name, value), *_members(value)]:
                if isinstance(key, str) and key in self._tools and not (type(value) is dict and key in dispatched):
                    self._watch_own_code(self._tools[key], each)

    def _watch_own_code(self, tool: str, namesake: Any) -> None:
        for function in functions_of(namesake):
            for layer in list(layers_of(getattr(function, "__func__", function)))[-1:]:
                if is_own_file(layer.__code__.co_filename):  # a marked function's code is roadtest's
                    self._watch(tool, layer)

    def _watch(self, tool: str, function: Any) -> None:
        is_generator = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        if function in self._skipped or is_generator or _refers_to(function, self._marked[tool]):
            return
        original, where = copy_function(function), f"{function.__module__}:{function.__qualname__}"

        def call(*args: Any, **kwargs: Any) -> Any:
            if (caller := current_caller()) is not None and not is_inside_call():
                is_running = caller.trial is not None and caller.trial.ending is None
                for trial in filter(None, [caller.trial] if is_running else self._attribution.running_trials()):
                    self._counts.setdefault(trial, Counter())[tool, where] += 1
            return original(*args, **kwargs)

        redirect(function, original, call)


def _refers_to(function: Any, target: Any) -> bool:
    """Whether a function names `target`, as a global variable or as a module's attribute."""
    used = [each for each in dis.get_instructions(function) if each.opname.startswith("LOAD_")]
    for instruction, following in pairwise([*used, *used[-1:]]):
        value = function.__globals__.get(instruction.argval) if instruction.opname == "LOAD_GLOBAL" else None
        if inspect.ismodule(value) and following.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            value = vars(value).get(following.argval)
        if value is target:
            return True
    return False


def _members(value: Any) -> list[tuple[Any, Any]]:
    """Returns what a class, a table or a list holds, each with its name, or a framework's tool with its own."""
    if type(value) is dict:
        return list(value.copy().items())
    if issubclass(type(value), type):
        return [(name, getattr(each, "__func__", each)) for name, each in vars(value).items() if _is_function(each)]
    tools = value[:200] if type(value) in (list, tuple) else [value]
    return [(inspect.getattr_static(each, "name", None), each) for each in tools]


def _is_function(value: Any) -> bool:
    return type(value) in (FunctionType, staticmethod, classmethod)
