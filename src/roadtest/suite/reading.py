"""Finds and reads the suite file and its task files, and validates them. It imports none of the user's code."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from typing import Any

from roadtest.core import SUITE_FILE_NAMES
from roadtest.core.errors import InputError, suggest
from roadtest.core.files import display_path, file_error
from roadtest.core.values import show
from roadtest.suite import adk
from roadtest.suite.documents import JSON_SUFFIXES, YAML_SUFFIXES, read_documents
from roadtest.suite.places import Document, Node, Place, ProblemLog
from roadtest.suite.sheets import SHEET_SUFFIXES
from roadtest.suite.short_forms import expand_suite, expand_task
from roadtest.suite.spec.suite import SuiteSpec
from roadtest.suite.spec.task import Task
from roadtest.suite.task_sheets import read_task_sheet
from roadtest.suite.validation import Validated, validate_spec

_A_TASK_FILE = (
    "this is a task file, not a suite; name it under `tasks:` in roadtest.yaml, and give that file instead, "
    "or run it with --agent module:function"
)
_TASK_KEYS = frozenset({"user_utterances", "task_id", "id"})


@dataclass(frozen=True, slots=True)
class SuiteFile:
    """A suite file whose tasks have not been read yet. Its mistakes so far are in `suite.place.log`."""

    path: Path
    suite: Validated[SuiteSpec]
    task_entries: Document
    """The value of the `tasks` key."""


def read_suite_file(path: Path, *, or_tasks: bool = False) -> SuiteFile:
    """Read and validate the suite file at `path`, or in that folder. Raises InputError if it cannot be parsed.

    With `or_tasks`, a task file is read as a suite that has those tasks and nothing else.
    """
    file = Path(os.path.abspath(suite_file(path)))  # noqa: PTH100  resolve() would follow a link to the file
    if or_tasks and is_task_file(file):
        value, place = {"tasks": file.name}, Place(display_path(file), Node(1), ProblemLog())
    else:
        value, place = _suite_document(file, ProblemLog())
    settings = {key: item for key, item in value.items() if key != "tasks"}
    suite = validate_spec(SuiteSpec, settings, place, expand_suite)
    return SuiteFile(file, suite, Document(value.get("tasks"), place.at("tasks")))


def read_tasks(file: SuiteFile) -> tuple[list[Validated[Task]], dict[str, str]]:
    """Read and validate a suite's tasks. Returns them, and their `file:line` by id. Mistakes go to the suite's log."""
    entries, place = file.task_entries
    errors_before = len(place.log.errors)
    documents = [] if entries is None else list(_task_documents(entries, place, file.path))
    read_every_file = len(place.log.errors) == errors_before
    tasks = [validate_spec(Task, *document, expand_task) for document in documents]
    _check_tag_spellings(tasks)
    if read_every_file:
        _check_suite_against_tasks(file.suite, tasks)
    return tasks, _places_by_id(tasks)


def with_suite_settings(task: Task, suite: Validated[SuiteSpec]) -> Task:
    """Copy a task with the suite's rules after its own, and with the suite's clock and step limit applied."""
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


def suite_file(path: Path) -> Path:
    """Return `path` if it is a file, or else the suite file in that folder. Raises InputError."""
    if not path.is_dir():
        if not path.exists():
            raise file_error(f"no such suite file or folder{_suggest_file(path)}", display_path(path))
        return path
    found = [path / name for name in SUITE_FILE_NAMES if (path / name).is_file()]
    if not found:
        raise file_error(
            "not found; give the suite's path, or start one with `roadtest init`",
            display_path(path / SUITE_FILE_NAMES[0]),
        )
    if len(found) > 1:
        raise file_error(
            f"{found[1].name} is here too; keep one, or give the path of the one to use", display_path(found[0])
        )
    return found[0]


def _matching_files(entry: str, suite: Path) -> list[Path]:
    """List the task files that a file name, folder or glob refers to, in order of name. Raises InputError."""
    entry = entry.replace("\\", "/")
    named = suite.parent / entry
    try:
        if named.is_file():
            return [named]
        matches = [named] if named.is_dir() else [suite.parent / each for each in _glob(entry, suite.parent)]
        files = [file for match in matches for file in _task_files_in(match) if not file.samefile(suite)]
    except (OSError, ValueError) as error:
        raise InputError(f"{entry!r} cannot be read: {error}") from None
    if files:
        return files
    if named.is_dir():
        raise InputError(f"the folder {entry!r} holds no YAML, JSON, CSV or xlsx file")
    if set(entry) & set("*?["):
        raise InputError(f"no task file matches {entry!r}")
    raise InputError(f"there is no file or folder {entry!r} in {suite.parent}{_suggest_file(named)}")


def _glob(pattern: str, folder: Path) -> list[str]:
    return sorted(glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207  Path.glob refuses absolute patterns


def _task_files_in(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for inner in sorted(path.iterdir(), key=lambda each: each.name):
            if not inner.name.startswith(".") and inner.name != adk.CONFIG_FILE:
                yield from _task_files_in(inner)
    elif path.suffix.lower() in (*YAML_SUFFIXES, *JSON_SUFFIXES, *SHEET_SUFFIXES) and not path.name.startswith("~$"):
        yield path


def _suggest_file(path: Path) -> str:
    """Suggest a file with a similar name, as the end of a message."""
    advice = suggest(path.name, (each.name for each in path.parent.iterdir())) if path.parent.is_dir() else ""
    return advice if advice.endswith("?") else ""


def is_task_file(file: Path) -> bool:
    """Tell a file of tasks from a suite file."""
    if file.suffix.lower() in SHEET_SUFFIXES:
        return True
    return any(_holds_tasks(value) for value, _ in read_documents(file, ProblemLog())[:1])


def _holds_tasks(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, dict) and not _TASK_KEYS.isdisjoint(value))


def _suite_document(file: Path, log: ProblemLog) -> Document:
    if file.suffix.lower() in SHEET_SUFFIXES:
        raise file_error(_A_TASK_FILE, display_path(file))
    documents = read_documents(file, log)
    if not documents:
        raise file_error("this suite is empty; it needs `tasks` or `rules`", display_path(file), 1)
    value, place = documents[0]
    if _holds_tasks(value):
        raise InputError(place.problem(_A_TASK_FILE))
    if not isinstance(value, dict):
        raise InputError(place.problem(f"a suite must be a mapping with keys such as `tasks`, not {show(value, 60)}"))
    for extra in documents[1:2]:
        extra.place.error("a suite file holds one document, but a second one starts here")
    return documents[0]


def _task_documents(entries: Any, place: Place, suite: Path) -> Iterator[Document]:
    """Yield the inline tasks and the tasks of each file. A file that two entries match is read once."""
    seen: set[Path] = set()
    listed = isinstance(entries, list)
    for index, entry in enumerate(entries if listed else [entries]):
        at = place.at(index) if listed else place
        if isinstance(entry, dict) and listed:
            yield Document(entry, at.rooted(at.node))
        elif isinstance(entry, str) and entry.strip():
            for file in _find_files(entry, at, suite):
                if file.resolve() not in seen:
                    seen.add(file.resolve())
                    yield from _read_task_file(file, place.log)
        else:
            at.error(f"`tasks` must be a file, folder or glob, or a list of those and of tasks, not {show(entry, 60)}")


def _find_files(entry: str, place: Place, suite: Path) -> list[Path]:
    try:
        return _matching_files(entry, suite)
    except InputError as error:
        place.error(f"`tasks`: {error}")
        return []


def _read_task_file(file: Path, log: ProblemLog) -> list[Document]:
    before = len(log.errors)
    try:
        if file.suffix.lower() in SHEET_SUFFIXES:
            tasks = read_task_sheet(file, log)
        else:
            tasks = [task for document in read_documents(file, log) for task in _tasks_in(*document, file)]
        if not tasks and len(log.errors) == before:
            raise file_error("this file holds no tasks", display_path(file), 1)
    except InputError as error:
        log.add(*error.problems)
        return []
    return tasks


def _tasks_in(value: Any, place: Place, file: Path) -> Iterator[Document]:
    """Yield the tasks of a document, which is one task, a list of them, `tasks:` with a list, or an eval set."""
    if adk.is_eval_set(value):
        yield from adk.read_eval_set(value, place, file)
        return
    if isinstance(value, dict) and value.keys() - {"$schema"} == {"tasks"} and isinstance(value["tasks"], list):
        value, place = value["tasks"], place.at("tasks")
    found = (
        [(item, place.at(index)) for index, item in enumerate(value)] if isinstance(value, list) else [(value, place)]
    )
    for task, at in found:
        if isinstance(task, dict):
            yield Document(task, at.rooted(at.node))
        else:
            at.error(f"a task must be a mapping with `id`, `user_utterances` and checks, not {show(task, 60)}")


def _places_by_id(tasks: list[Validated[Task]]) -> dict[str, str]:
    """Map each task's id to its `file:line`, and report duplicate ids."""
    places: dict[str, Place] = {}
    for task in tasks:
        if "id" in task.broken or "task_id" in task.broken:
            continue
        first = places.setdefault(task.spec.id, task.place)
        if first is not task.place:
            task.place.at("id").error(f"duplicate task id {task.spec.id!r}; it is first used at {first}")
    return {id: str(place) for id, place in places.items()}


def _check_tag_spellings(tasks: list[Validated[Task]]) -> None:
    """Warn of tags that differ only in case: a task tagged `Payments` would escape a threshold on `payments`."""
    spellings: dict[str, str] = {}
    for task in tasks:
        for tag in task.spec.tags:
            first = spellings.setdefault(unicodedata.normalize("NFKC", tag).casefold().rstrip(".。"), tag)
            if tag != first:
                task.place.at("tags").warn(f"{tag!r} and {first!r} count as two tags; spell them alike")


def _check_suite_against_tasks(suite: Validated[SuiteSpec], tasks: list[Validated[Task]]) -> None:
    """Report step limits and tag thresholds that apply to no task."""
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
