"""The tasks that a suite's `tasks` key leads to, still as they were written."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from roadtest.core.errors import InputError
from roadtest.core.files import display_path, file_error
from roadtest.core.values import show
from roadtest.suite.discovery import task_files
from roadtest.suite.documents import read_documents
from roadtest.suite.places import Document, Log, Place
from roadtest.suite.sheets import SHEET_SUFFIXES
from roadtest.suite.task_sheets import read_task_sheet


def written_tasks(entries: Any, place: Place, suite: Path) -> Iterator[Document]:
    """Each document is a mapping. A file that two entries match is read once."""
    seen: set[Path] = set()
    listed = isinstance(entries, list)
    for index, entry in enumerate(entries if listed else [entries]):
        at = place.at(index) if listed else place
        if isinstance(entry, dict) and listed:
            yield Document(entry, at.rooted(at.node))
        elif isinstance(entry, str) and entry.strip():
            for file in _find(entry, at, suite):
                if file.resolve() not in seen:
                    seen.add(file.resolve())
                    yield from _read(file, place.log)
        else:
            at.error(f"`tasks` must be a file, folder or glob, or a list of those and of tasks, not {show(entry, 60)}")


def _find(entry: str, place: Place, suite: Path) -> list[Path]:
    try:
        return task_files(entry, suite)
    except InputError as error:
        place.error(f"`tasks`: {error}")
        return []


def _read(file: Path, log: Log) -> list[Document]:
    before = len(log.errors)
    try:
        if file.suffix.lower() in SHEET_SUFFIXES:
            tasks = read_task_sheet(file, log)
        else:
            tasks = [task for document in read_documents(file, log) for task in _tasks(*document)]
        if not tasks and len(log.errors) == before:
            raise file_error("this file holds no tasks", display_path(file), 1)
    except InputError as error:
        log.add(*error.problems)
        return []
    return tasks


def _tasks(value: Any, place: Place) -> Iterator[Document]:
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
