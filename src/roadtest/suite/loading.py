"""Loads a suite."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from roadtest.core.errors import InputError, Problem, suggest
from roadtest.core.files import display_path, file_error
from roadtest.core.run import TIERS, Selection
from roadtest.core.values import show
from roadtest.core.variables import expand, variable_names
from roadtest.spec.agents import AgentSpec
from roadtest.spec.probes import contract_problems
from roadtest.spec.suite import SuiteSpec
from roadtest.spec.task import Task
from roadtest.suite.check_review import Setting, review_checks
from roadtest.suite.documents import read_documents
from roadtest.suite.places import Document, Loc, Log, Place, in_file_order
from roadtest.suite.reading import suite_file, written_tasks
from roadtest.suite.sheets import SHEET_SUFFIXES
from roadtest.suite.short_forms import expand_suite, expand_task
from roadtest.suite.task_review import review_has_checks, review_tags, review_task
from roadtest.suite.tool_names import ToolNames
from roadtest.suite.validation import Built, build
from roadtest.world import Stage, load_stage


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Suite:
    path: Path
    """The suite file, absolute."""
    spec: SuiteSpec
    tasks: tuple[Task, ...]
    """Each with the suite's rules after its own, and the suite's clock as its default."""
    places: Mapping[str, str]
    """`file:line` by task id."""
    stage: Stage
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
        """A problem at a key of the suite file, such as `("agents", "a", "python")`, or at its nearest parent."""
        return self._place.at(*loc).problem(message)

    def select(self, selection: Selection) -> list[Task]:
        """The tasks that pass every filter, in the suite's order. Shards are not applied. Raises InputError."""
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
        """The agent of that name, or the only one. Raises InputError."""
        agents = self.spec.agents
        if not agents:
            message = 'this suite has no agent; add one, as in `agents: {mine: {python: "module:function"}}`'
        elif name is None and len(agents) == 1:
            return next(iter(agents.items()))
        elif name is None:
            message = f"this suite has several agents; choose one with --agent: {', '.join(agents)}"
        elif name in agents:
            return name, agents[name]
        else:
            message = f"there is no agent {name!r}{suggest(name, agents)}"
        raise InputError(self.problem(("agents",), message))


MoreProblems = Callable[[SuiteSpec], Iterable[tuple[Sequence[str | int], str]]]
"""Gives a higher layer's own problems, each with the key of the suite file that it is about."""

_A_TASK_FILE = "this is a task file, not a suite; name it under `tasks:` in roadtest.yaml, and give that file instead"


def load_suite(path: str | Path = ".", also: MoreProblems | None = None) -> Suite:
    """Imports the world and the `python` checks, but no agent, and reads no `${VAR}`. Raises InputError."""
    file = Path(os.path.abspath(suite_file(Path(path))))  # noqa: PTH100  resolve() would follow a link to the file
    log = Log()
    value, place = _read_suite(file, log)
    suite = build(SuiteSpec, {key: item for key, item in value.items() if key != "tasks"}, place, expand_suite)
    stage = _load_stage(suite, file.parent)

    before = len(log.errors)
    with _without_collection():
        written = [] if value.get("tasks") is None else list(written_tasks(value["tasks"], place.at("tasks"), file))
        has_all_tasks = len(log.errors) == before
        tasks = [build(Task, *document, expand_task) for document in written]
        _review(suite, tasks, stage, file.parent)

    review_tags(tasks)
    places = _places(tasks)
    if has_all_tasks:
        _review_whole(suite, tasks)
    for loc, message in also(suite.spec) if also else ():
        suite.place.at(*loc).error(message)
    if log.errors and stage:
        stage.close()
    log.raise_errors()
    assert stage is not None  # a world that did not load is among the errors
    return Suite(
        path=file,
        spec=suite.spec,
        tasks=tuple(_within(suite, task.spec) for task in tasks),
        places=places,
        stage=stage,
        warnings=tuple(in_file_order(log.warnings)),
        _place=suite.place,
    )


def load_rules(path: str | Path) -> Built[SuiteSpec]:
    """The suite file alone, with its rules reviewed. It imports nothing and reads no task. Raises InputError."""
    file, log = suite_file(Path(path)), Log()
    value, place = _read_suite(file, log)
    suite = build(SuiteSpec, {key: item for key, item in value.items() if key != "tasks"}, place, expand_suite)
    setting = Setting(
        folder=file.parent,
        names=ToolNames({}),
        has_judge=True,
        has_user_model=True,
        has_state=True,
        state_keys=None,
        imports=False,
    )
    review_checks(suite.spec.rules, suite.place.at("rules"), setting)
    log.raise_errors()
    return suite


@contextmanager
def _without_collection() -> Iterator[None]:
    """A large file makes many objects and no cycles. Searching them for garbage would take half of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _read_suite(file: Path, log: Log) -> Document:
    if file.suffix.lower() in SHEET_SUFFIXES:
        raise file_error(_A_TASK_FILE, display_path(file))
    documents = read_documents(file, log)
    if not documents:
        raise file_error("this suite is empty; it needs `tasks` or `rules`", display_path(file), 1)
    value, place = documents[0]
    if isinstance(value, list) or (isinstance(value, dict) and value.keys() & {"user_utterances", "task_id"}):
        raise InputError(place.problem(_A_TASK_FILE))
    if not isinstance(value, dict):
        raise InputError(place.problem(f"a suite must be a mapping with keys such as `tasks`, not {show(value, 60)}"))
    for extra in documents[1:2]:
        extra.place.error("a suite file holds one document, but a second one starts here")
    return documents[0]


def _load_stage(suite: Built[SuiteSpec], folder: Path) -> Stage | None:
    if suite.broken & {"world", "tools"}:
        return None
    try:
        stage = load_stage(suite.spec, folder)
    except InputError as error:
        at = suite.place.at("world")
        at.log.add(*(each if each.file else at.problem(f"`world`: {each.message}") for each in error.problems))
        return None
    for warning in stage.source.warnings:
        suite.place.at("world").warn(warning)
    for loc, message in stage.problems():
        suite.place.at(*loc).error(message)
    return stage


def _review(suite: Built[SuiteSpec], tasks: list[Built[Task]], stage: Stage | None, folder: Path) -> None:
    fixture = stage.fixture if stage else None
    setting = Setting(
        folder=folder,
        names=ToolNames({}),
        has_judge=suite.spec.judge is not None or "judge" in suite.broken,
        has_user_model=suite.spec.user_model is not None or "user_model" in suite.broken,
        has_state=stage is None or stage.has_state,
        state_keys=frozenset(fixture) if isinstance(fixture, dict) else None,
    )
    tools = dict(stage.tools if stage else {})
    for task in tasks:
        own = stage.tools_for(task.spec) if stage and "tools" not in task.broken else {}
        tools.update(own)
        for loc, message in stage.problems(_within(suite, task.spec)) if stage and not task.broken else ():
            task.place.at(*loc).error(message)
        review_task(task, replace(setting, names=ToolNames(own)))
        if not (suite.spec.rules or "rules" in suite.broken):
            review_has_checks(task)
    for loc, message in contract_problems(suite.spec.contracts, tools):
        suite.place.at(*loc).error(message)
    has_reference = bool(tasks) and all(task.spec.reference or "reference" in task.broken for task in tasks)
    setting = replace(setting, names=ToolNames(tools), has_reference=has_reference)
    review_checks(suite.spec.rules, suite.place.at("rules"), setting)


def _places(tasks: list[Built[Task]]) -> dict[str, str]:
    places: dict[str, Place] = {}
    for task in tasks:
        if "id" in task.broken or "task_id" in task.broken:
            continue
        first = places.setdefault(task.spec.id, task.place)
        if first is not task.place:
            task.place.at("id").error(f"duplicate task id {task.spec.id!r}; it is first used at {first}")
    return {id: str(place) for id, place in places.items()}


def _review_whole(suite: Built[SuiteSpec], tasks: list[Built[Task]]) -> None:
    """What can be said only once every task file has been read."""
    if not tasks:
        for _, place in suite.form.step_limits:
            place.error("a step limit applies to tasks, and this suite has none")
        return
    if any("tags" in task.broken for task in tasks):
        return
    tags = {tag for task in tasks for tag in task.spec.tags}
    for index, threshold in enumerate(suite.spec.gates.thresholds):
        if threshold.tag is not None and threshold.tag not in tags:
            message = f"no task has the tag {threshold.tag!r}{suggest(threshold.tag, tags)}"
            suite.place.at("gates", "thresholds", index, "tag").error(message)


def _within(suite: Built[SuiteSpec], task: Task) -> Task:
    changes: dict[str, Any] = {}
    if suite.spec.rules:
        changes["rules"] = [
            *task.rules,
            *(rule for rule in suite.spec.rules if repr(rule) not in map(repr, task.rules)),
        ]
    if suite.spec.clock and task.setup.clock is None:
        changes["setup"] = task.setup.model_copy(update={"clock": suite.spec.clock})
    if limits := [limit for limit, _ in suite.form.step_limits]:
        changes["max_steps"] = min([*limits, task.max_steps] if "max_steps" in task.model_fields_set else limits)
    return task.model_copy(update=changes)


S = TypeVar("S")


def expand_env(spec: S, suite: Suite, loc: Sequence[str | int]) -> tuple[S, list[str]]:
    """A copy of the part of the suite at `loc` with its variables filled in, and the values that were read.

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
