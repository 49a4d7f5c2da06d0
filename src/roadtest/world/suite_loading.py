"""Loads a suite for use: reads its files, loads its world, and reviews its tasks against the world's tools."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from roadtest.core import SUITE_FILE_NAMES
from roadtest.core.errors import InputError, Problem, suggest
from roadtest.core.files import display_path
from roadtest.core.run import TIERS, Selection
from roadtest.core.variables import expand, variable_names
from roadtest.suite.check_review import Setting, review_checks
from roadtest.suite.places import Loc, Place, in_file_order
from roadtest.suite.reading import read_suite_file, read_tasks, with_suite_settings
from roadtest.suite.spec.agents import AgentSpec, NamedFunctionSpec
from roadtest.suite.spec.probes import contract_problems
from roadtest.suite.spec.suite import SuiteSpec
from roadtest.suite.spec.task import Task
from roadtest.suite.task_review import review_has_checks, review_task
from roadtest.suite.tool_names import ToolNames
from roadtest.suite.validation import Validated
from roadtest.world import LoadedWorld, load_world

S = TypeVar("S")

MoreProblems = Callable[[SuiteSpec], Iterable[tuple[Sequence[str | int], str]]]
"""Finds further mistakes in a suite, and gives each with the path of the key that it is about."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Suite:
    """A valid suite, with its tasks and its loaded world."""

    path: Path
    """The absolute path of the suite file."""
    spec: SuiteSpec
    tasks: tuple[Task, ...]
    """The tasks, with the suite's rules, clock and step limit applied."""
    places: Mapping[str, str]
    """Where each task is written, as `file:line` by task id."""
    world: LoadedWorld
    warnings: tuple[Problem, ...]
    _place: Place = field(compare=False)

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def name(self) -> str:
        return self.spec.name or self.folder.name

    def __repr__(self) -> str:
        return f"<Suite {self.name!r}: {len(self.tasks)} tasks>"

    def problem(self, loc: Sequence[str | int], message: str) -> Problem:
        """Make a problem with the line of a key in the suite file, such as `("agents", "a", "python")`."""
        return self._place.at(*loc).problem(message)

    def select(self, selection: Selection) -> list[Task]:
        """Return the tasks that pass every filter, in order. Shards are not applied. Raises InputError."""
        if not self.tasks:
            raise InputError(self.problem(("tasks",), "this suite has no tasks; name their file or folder in `tasks`"))
        tags = {tag for task in self.tasks for tag in task.tags}
        problems = [f"no task has the tag {tag!r}{suggest(tag, tags)}" for tag in selection.tags if tag not in tags]
        problems += [
            f"no task has the id {id!r}{suggest(id, self.places)}" for id in selection.tasks if id not in self.places
        ]
        tier = selection.tier or (TIERS[-1] if selection.tasks else "full")
        if tier not in TIERS:
            problems.append(f"there is no tier {tier!r}{suggest(tier, TIERS)}")
        if problems:
            raise InputError(*problems)
        ids, wanted = set(selection.tasks), set(selection.tags)
        named = [task for task in self.tasks if (not ids or task.id in ids) and (not wanted or wanted & set(task.tags))]
        if not named:
            raise InputError(
                f"none of the tasks {', '.join(selection.tasks)} has the tag {' or '.join(selection.tags)}"
            )
        if chosen := [task for task in named if TIERS.index(task.tier) <= TIERS.index(tier)]:
            return chosen
        lowest = min((task.tier for task in named), key=TIERS.index)
        raise InputError(f"the tier {tier!r} holds no {'such ' if ids or wanted else ''}task; try --tier {lowest}")

    def agent(self, name: str | None) -> tuple[str, AgentSpec]:
        """Return the named agent, or the suite's only agent if `name` is None. Raises InputError."""
        agents = self.spec.agents
        if not agents:
            message = 'this suite has no agent; add one, as in `agents: {mine: {python: "module:function"}}`'
            message += ", or give --agent module:function"
        elif name is None and len(agents) == 1:
            return next(iter(agents.items()))
        elif name is None:
            message = f"this suite has several agents; choose one with --agent: {', '.join(agents)}"
        elif name in agents:
            return name, agents[name]
        else:
            message = f"there is no agent {name!r}{suggest(name, agents)}"
        raise InputError(self.problem(("agents",), message))


def load_suite(path: str | Path = ".", also: MoreProblems | None = None, *, agent: str | None = None) -> Suite:
    """Load the suite at `path`, which is a suite file or its folder. Raises InputError with all of its mistakes.

    This imports the world and the `python` checks, but no agent, and it reads no `${VAR}`. An `agent` of the
    form `module:function` is added to the suite's agents, and `path` may then be a task file.
    """
    function = agent if agent and ":" in agent else None
    file = read_suite_file(Path(path), or_tasks=function is not None)
    suite, log = file.suite, file.suite.place.log
    if file.task_entries.value == file.path.name and (unused := _suite_beside(file.path)):
        suite.place.warn(f"this task file is run by itself, without the rules, tools and gates of {unused}")
    world = _load_stage(suite, file.path.parent)
    tasks, places = read_tasks(file)
    _review(suite, tasks, world, file.path.parent)
    for loc, message in also(suite.spec) if also else ():
        suite.place.at(*loc).error(message)
    if log.errors and world:
        world.close()
    log.raise_errors()
    assert world is not None  # a world that did not load is among the errors
    spec = suite.spec
    if function and function not in spec.agents:
        named = NamedFunctionSpec(python=function, started_in=str(Path.cwd()))
        spec = spec.model_copy(update={"agents": {**spec.agents, function: named}})
    return Suite(
        path=file.path,
        spec=spec,
        tasks=tuple(with_suite_settings(task.spec, suite) for task in tasks),
        places=places,
        world=world,
        warnings=tuple(in_file_order(log.warnings)),
        _place=suite.place,
    )


def _suite_beside(task_file: Path) -> str | None:
    files = (folder / name for folder in (task_file.parent, Path.cwd()) for name in SUITE_FILE_NAMES)
    return next((display_path(file) for file in files if file.is_file() and file != task_file), None)


def load_rules(path: str | Path) -> Validated[SuiteSpec]:
    """Read only the suite file, and review its rules. Imports no code and reads no task. Raises InputError."""
    file = read_suite_file(Path(path))
    suite = file.suite
    setting = Setting(
        folder=file.path.parent,
        names=ToolNames({}),
        has_judge=True,
        has_user_model=True,
        has_state=True,
        state_keys=None,
        imports=False,
    )
    review_checks(suite.spec.rules, suite.place.at("rules"), setting)
    suite.place.log.raise_errors()
    return suite


def _load_stage(suite: Validated[SuiteSpec], folder: Path) -> LoadedWorld | None:
    """Load the suite's world, or report why it cannot be loaded and return None."""
    if suite.broken & {"world", "tools"}:
        return None
    try:
        world = load_world(suite.spec, folder)
    except InputError as error:
        at = suite.place.at("world")
        at.log.add(*(each if each.file else at.problem(f"`world`: {each.message}") for each in error.problems))
        return None
    for warning in world.source.warnings:
        suite.place.at("world").warn(warning)
    for loc, message in world.problems():
        suite.place.at(*loc).error(message)
    return world


def _review(suite: Validated[SuiteSpec], tasks: list[Validated[Task]], world: LoadedWorld | None, folder: Path) -> None:
    """Check the tasks, contracts and rules against the world's tools and state."""
    fixture = world.fixture if world else None
    setting = Setting(
        folder=folder,
        names=ToolNames({}),
        has_judge=suite.spec.judge is not None or "judge" in suite.broken,
        has_user_model=suite.spec.user_model is not None or "user_model" in suite.broken,
        has_state=world is None or world.has_state,
        state_keys=frozenset(fixture) if isinstance(fixture, dict) else None,
    )
    tools = dict(world.tools if world else {})
    partial = bool(world and world.agent_tools())
    for task in tasks:
        own = world.tools_for(task.spec) if world and "tools" not in task.broken else {}
        tools.update(own)
        for loc, message in world.problems(with_suite_settings(task.spec, suite)) if world and not task.broken else ():
            task.place.at(*loc).error(message)
        review_task(task, replace(setting, names=ToolNames(own, bool(own and world and world.agent_tools(task.spec)))))
        if not (suite.spec.rules or "rules" in suite.broken):
            review_has_checks(task)
    for loc, message in contract_problems(suite.spec.contracts, tools):
        suite.place.at(*loc).error(message)
    has_reference = bool(tasks) and all(task.spec.reference or "reference" in task.broken for task in tasks)
    setting = replace(setting, names=ToolNames(tools, partial), has_reference=has_reference)
    review_checks(suite.spec.rules, suite.place.at("rules"), setting)


def expand_env(spec: S, suite: Suite, loc: Sequence[str | int]) -> tuple[S, list[str]]:
    """Expand `${VAR}` in `spec`, the part of the suite at `loc`. Returns a copy, and the values that were read.

    The copy is not validated again, since an error could show a value. Raises InputError for unset variables.
    """
    values: dict[str, None] = {}
    problems: dict[Problem, None] = {}

    def read(text: str, at: Loc) -> str:
        values.update(dict.fromkeys(os.environ.get(name, "") for name in variable_names(text)))
        try:
            return expand(text)
        except InputError as error:
            problems.update(dict.fromkeys(suite.problem(at, each.message) for each in error.problems))
            return text

    def fill(value: Any, at: Loc) -> Any:
        if isinstance(value, str):
            return read(value, at)
        if isinstance(value, list):
            return [fill(item, (*at, index)) for index, item in enumerate(value)]
        if isinstance(value, dict):
            return {key: fill(item, (*at, key)) for key, item in value.items()}
        if isinstance(value, BaseModel):
            fields = [(name, info) for name, info in type(value).model_fields.items() if name in value.model_fields_set]
            return value.model_copy(
                update={name: fill(getattr(value, name), (*at, info.alias or name)) for name, info in fields}
            )
        return value

    filled = fill(spec, tuple(loc))
    if problems:
        raise InputError(*problems)
    return filled, [value for value in values if value]
