"""Finds the suite file, and the task files that it names."""

from collections.abc import Iterator
from glob import glob
from pathlib import Path

from roadtest.core import SUITE_FILE_NAMES
from roadtest.core.errors import InputError, suggest
from roadtest.core.files import display_path, file_error
from roadtest.suite.documents import JSON_SUFFIXES, YAML_SUFFIXES
from roadtest.suite.sheets import SHEET_SUFFIXES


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
