"""Finds the files that an agent is made of, and notices when they change. `--resume` refuses a changed agent.

The search starts from the modules that the workers imported and the files that a command names. It then follows
every mention of another file of the project, which works the same for any programming language.
"""

import hashlib
import os
import re
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from roadtest.world.suite_loading import Suite

_CODE = re.compile(r"\.(py|[mc]?[jt]sx?|(ba)?sh|ps1|bat|cmd|rb|php|go|rs|java|kt|cs|pl|lua|r|c|h|cpp|jar|wasm)$")
_DATA = re.compile(r"\.(txt|md|json|ya?ml|toml|ini|cfg|csv|xml|html|j2|jinja2?|tmpl|prompt)$")
_CONFIGURATION = frozenset({".json", ".yaml", ".yml", ".toml", ".ini", ".cfg"})
_NEEDS_NO_IMPORT = frozenset({".go", ".java", ".kt", ".cs"})
"""Languages in which a file uses its neighbours without naming them."""
_PROJECT_FILES = frozenset({"package.json", "pyproject.toml", "Cargo.toml", "go.mod", "Makefile"})
_ENTRY_POINTS = frozenset({"__init__", "__main__", "index", "main", "mod"})
_SKIPPED_FOLDERS = frozenset({"__pycache__", "node_modules", "site-packages"})
_CREDENTIAL_FILE = re.compile(
    r"(^|[_.-])(secrets?|credentials?|passwords?|token|(api_?)?keys?)([_.-]|$)", re.IGNORECASE
)
_PATH = re.compile(r"[\w./-]+")
_WORD = re.compile(r"[\w-]+")
_IMPORT = re.compile(r"\b(?:import|from|require\w*|use|using|mod|include)\b(?:[^\n(]*\([^)]*\)|.*)")
_QUOTED_PATH = re.compile(r"""["'`]([\w./-]+)""")
_MAX_FILES = 20_000
_MAX_SEARCHED_BYTES = 256 << 10
_MAX_HASHED_BYTES = 64 << 20
_MAX_SHARE_OF_TIME = 0.02


class AgentFiles:
    """The digests of an agent's files, by path from the suite's folder, each as it was when first seen."""

    def __init__(self, suite: Suite, digests: dict[str, str | None]) -> None:
        self.digests = digests
        """None marks a file that the agent writes to, which is its output and no part of it."""
        self._folder = suite.folder
        self._suite_files = {
            suite.path,
            *(Path(place.rpartition(":")[0]).absolute() for place in suite.places.values()),
        }
        self._searched: set[Path] = set()
        self._data_written_at: dict[Path, int | None] = {}
        self._next_output_check = 0.0

    def changed(self) -> list[str]:
        """The files that differ from their digests, or are gone."""
        return [name for name, digest in self.digests.items() if digest and _digest(self._folder / name) != digest]

    def add_command(self, command: list[str]) -> None:
        """Adds what a command names. If it names no code, as with `npm start`, all of the project's code counts."""
        words = [word.rpartition("=")[2] for word in command]
        if Path(command[0]).is_absolute() and not Path(command[0]).is_relative_to(self._folder):
            words.pop(0)  # an installed interpreter
        named = [self._folder / word for word in words]
        named += self._mentioned_in(" ".join(f'"{word}"' for word in command), self._folder)
        code = [path for path in named if _may_be_part(path) and not _is_data(path)]
        if not code or any(path.suffix in _NEEDS_NO_IMPORT for path in code):
            named += [path for path in self._project if _is_code(path) or path.name in _PROJECT_FILES]
        self.add(named)

    def add(self, files: Iterable[Path]) -> None:
        """Adds files, and all that they mention."""
        pending = list(files)
        while pending:
            path = Path(os.path.normpath(pending.pop()))
            if path in self._searched or path in self._suite_files or not _may_be_part(path):
                continue
            self._searched.add(path)
            self.digests.setdefault(self._name(path), _digest(path))
            if _is_data(path):
                self._data_written_at[path] = _written_at(path)
            if not _is_data(path) or path.suffix in _CONFIGURATION:
                with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
                    pending += self._mentioned_in(file.read(_MAX_SEARCHED_BYTES), path.parent)

    def drop_outputs(self, *, now: bool = False) -> bool:
        """Marks the data files that were written during the run as outputs. Returns whether it found any."""
        if (began := time.monotonic()) < self._next_output_check and not now:
            return False
        outputs = [path for path, written_at in self._data_written_at.items() if _written_at(path) != written_at]
        for path in outputs:
            del self._data_written_at[path]
            self.digests[self._name(path)] = None
        self._next_output_check = began + (time.monotonic() - began) / _MAX_SHARE_OF_TIME
        return bool(outputs)

    def _name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._folder) if path.anchor == self._folder.anchor else path).as_posix()

    def _mentioned_in(self, text: str, folder: Path) -> Iterator[Path]:
        """The files that a text names: by path or file name, as a module that it imports, or in quotes."""
        for path in set(_PATH.findall(text)):
            yield from self._by_name.get(path.rpartition("/")[2], ())
            if (_CODE.search(path) or _DATA.search(path)) and not path.startswith("/"):
                yield from (folder / path, self._folder / path)
        quoted = set(_WORD.findall(" ".join(_QUOTED_PATH.findall(text))))
        for word in quoted | set(_WORD.findall(" ".join(_IMPORT.findall(text)))):
            yield from self._by_module.get(word, ())
        for word in quoted:
            yield from self._by_folder.get(word, ())

    @cached_property
    def _project(self) -> list[Path]:
        return list(islice(project_files(self._folder), _MAX_FILES))

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in self._project:
            if _is_code_or_data(path) or (not path.suffix and os.name == "posix" and os.access(path, os.X_OK)):
                index[path.name].append(path)
        return index

    @cached_property
    def _by_module(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in filter(_is_code, self._project):
            index[path.parent.name if path.stem in _ENTRY_POINTS else path.stem].append(path)
        return index

    @cached_property
    def _by_folder(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in self._project:
            if path.parent != self._folder and _is_code_or_data(path):
                index[path.parent.name].append(path)
        return index


def project_files(root: Path) -> Iterator[Path]:
    """The files under a folder, the shallowest first, without hidden ones, dependencies and virtual environments."""
    folders, seen = deque([root]), set(root.resolve().parents)
    while folders:
        folder = folders.popleft()
        if (real := folder.resolve()) in seen:  # a symbolic link that leads back up
            continue
        seen.add(real)
        with suppress(OSError):
            for entry in sorted(folder.iterdir()):
                if entry.name.startswith(".") or entry.name in _SKIPPED_FOLDERS:
                    continue
                if entry.is_file():
                    yield entry
                elif entry.is_dir() and not (entry / "pyvenv.cfg").exists():
                    folders.append(entry)


def _is_code(path: Path) -> bool:
    return bool(_CODE.search(path.name))


def _is_data(path: Path) -> bool:
    return bool(_DATA.search(path.name))


def _is_code_or_data(path: Path) -> bool:
    return _is_code(path) or _is_data(path)


def _may_be_part(path: Path) -> bool:
    """False for a missing file, and for a data file that is empty or is named like a store of credentials."""
    try:
        size = path.stat().st_size
    except (OSError, ValueError):
        return False
    return path.is_file() and (not _is_data(path) or (size > 0 and not _CREDENTIAL_FILE.search(path.name)))


def _written_at(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None


def _digest(path: Path) -> str:
    """A hash that is the same for Windows and Unix line endings. A huge file is known by its size and time."""
    try:
        if (stat := path.stat()).st_size > _MAX_HASHED_BYTES:
            return f"{stat.st_size}@{stat.st_mtime_ns}"
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]
    except OSError:
        return "unreadable"
