"""Loads a suite, and lists all of its mistakes at once."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from roadtest.core.errors import InputError, suggest
from roadtest.core.files import display_path, file_error
from roadtest.core.values import show
from roadtest.spec.probes import contract_problems
from roadtest.spec.suite import SuiteSpec
from roadtest.spec.task import Task
from roadtest.suite.building import Built, build
from roadtest.suite.check_review import Setting, review_checks
from roadtest.suite.discovery import suite_file
from roadtest.suite.documents import read_documents
from roadtest.suite.forms import expand_suite, expand_task
from roadtest.suite.places import Document, Log, Place, in_file_order
from roadtest.suite.sheets import SHEET_SUFFIXES
from roadtest.suite.suite import Suite
from roadtest.suite.task_files import written_tasks
from roadtest.suite.task_review import review_has_checks, review_tags, review_task
from roadtest.suite.tool_names import ToolNames
from roadtest.world import Stage, load_stage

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
