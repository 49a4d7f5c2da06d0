"""Finds and reads the suite file and its task files."""

from collections.abc import Iterator
from glob import glob
from pathlib import Path
from typing import Any

from roadtest.core import SUITE_FILE_NAMES
from roadtest.core.errors import InputError, suggest
from roadtest.core.files import display_path, file_error
from roadtest.core.values import show
from roadtest.suite.documents import JSON_SUFFIXES, YAML_SUFFIXES, read_documents
from roadtest.suite.places import Document, Log, Place
from roadtest.suite.sheets import SHEET_SUFFIXES
from roadtest.suite.task_sheets import read_task_sheet


def suite_file(path: Path) -> Path:
    if not path.is_dir():
        if not path.exists():
            raise file_error(f"no such suite file or folder{_nearest(path)}", display_path(path))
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


def task_files(entry: str, suite: Path) -> list[Path]:
    """The files that a file name, folder or glob stands for, in order of name. Raises InputError, with no place."""
    entry = entry.replace("\\", "/")
    named = suite.parent / entry
    try:
        if named.is_file():
            return [named]
        matches = [named] if named.is_dir() else [suite.parent / each for each in _glob(entry, suite.parent)]
        files = [file for match in matches for file in _files(match) if not file.samefile(suite)]
    except (OSError, ValueError) as error:
        raise InputError(f"{entry!r} cannot be read: {error}") from None
    if files:
        return files
    if named.is_dir():
        raise InputError(f"the folder {entry!r} holds no YAML, JSON, CSV or xlsx file")
    if set(entry) & set("*?["):
        raise InputError(f"no task file matches {entry!r}")
    raise InputError(f"there is no file or folder {entry!r} in {suite.parent}{_nearest(named)}")


def _glob(pattern: str, folder: Path) -> list[str]:
    return sorted(glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207  Path.glob refuses absolute patterns


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for inner in sorted(path.iterdir(), key=lambda each: each.name):
            if not inner.name.startswith("."):
                yield from _files(inner)
    elif path.suffix.lower() in (*YAML_SUFFIXES, *JSON_SUFFIXES, *SHEET_SUFFIXES) and not path.name.startswith("~$"):
        yield path


def _nearest(path: Path) -> str:
    advice = suggest(path.name, (each.name for each in path.parent.iterdir())) if path.parent.is_dir() else ""
    return advice if advice.endswith("?") else ""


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
