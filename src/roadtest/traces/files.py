"""Finds the log files to import, and opens them with or without gzip."""

import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import Final

from roadtest.core.errors import InputError, Problem
from roadtest.core.files import HEAD_BYTES
from roadtest.core.text import Text

MAX_RECORD: Final = 64 << 20
"""The most characters in one record: as much as an exporter sends in one request."""
TOO_LARGE: Final = Text(
    f"a record may hold {MAX_RECORD >> 20} MiB, and this one is larger",
    f"单条记录最多 {MAX_RECORD >> 20} MiB，这一条超出了",
)
REST_UNREAD: Final = Text("; the rest of the file was not read", "；文件的其余部分未读取")
DAMAGE: Final = (OSError, EOFError, zlib.error)
"""The exceptions that an unreadable file or a damaged gzip stream raises."""

_READ: Final = (
    *(".json", ".jsonl", ".jsonc", ".ndjson", ".pb", ".binpb", ".protobuf", ".otlp"),
    *(".parquet", ".csv", ".tsv"),
)
_OTHER_DATA: Final = (
    *(".gz", ".zip", ".tar", ".tgz", ".zst", ".bz2", ".xz", ".lz4", ".7z"),
    *(".avro", ".orc", ".arrow", ".feather", ".xlsx", ".xls", ".pkl", ".pickle", ".msgpack", ".eval"),
)
"""Tried like any log, so that each is reported if it cannot be read."""
_NOT_DATA: Final = (".yaml", ".yml", ".ipynb", ".md", ".lock")
_DATABASES: Final = ("mlflow.db", "phoenix.db")
_DATA_START: Final = re.compile(rb'(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\[]*\{\s*"|PAR1|\x1f\x8b')
_RECORD_IN_LINE: Final = re.compile(rb'"(?:steps|messages|resourceSpans)": ?\[|\{"role":')
_GZIP_MAGIC: Final = b"\x1f\x8b"


@dataclass(frozen=True, slots=True)
class Source:
    path: Path
    named: bool
    """True if the user named this file, and false if it was found in a folder."""


def find(paths: Iterable[str | Path]) -> list[Source]:
    """List the files in `paths`, each once. Searches folders, and expands globs, which Windows shells do not."""
    found: dict[Path, Source] = {}
    for given in map(Path, paths):
        for path in _matches(given):
            for source in _inside(path) if path.is_dir() else [Source(path, named=True)]:
                found.setdefault(source.path.resolve(), source)
    return list(found.values())


def _matches(path: Path) -> list[Path]:
    if path.exists():
        return [path]
    wild = any(mark in str(path) for mark in "*?[")
    if wild and (matches := sorted(Path(path.anchor).glob(str(path.relative_to(path.anchor))))):
        return matches
    raise InputError(Problem("no such file or folder", str(path)))


def _inside(folder: Path) -> list[Source]:
    files = [Source(path, named=False) for path in _walk(folder, set()) if _is_data(path)]
    if not files:
        raise InputError(Problem(f"holds no file that ends in {', '.join(_READ)}, with or without .gz", str(folder)))
    return files


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield the files under a folder that are not hidden. Unlike `rglob`, this follows links to folders."""
    seen.add(folder.resolve())
    try:
        paths = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
    except OSError:
        yield folder  # reading it reports why
        return
    for path in paths:
        if path.is_dir() and path.resolve() not in seen:
            yield from _walk(path, seen)
        elif path.is_file() or not path.exists():  # a broken link is reported too
            yield path


def _is_data(path: Path) -> bool:
    """Whether a file holds data, by its name (also a rotated log's, as `a.jsonl.1`) or else by how it begins."""
    if path.suffix.lower() in _NOT_DATA:
        return False
    if (
        path.name in _DATABASES
        or path.suffix.lower() in _OTHER_DATA
        or any(suffix.lower() in _READ for suffix in path.suffixes)
    ):
        return True
    try:
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES).replace(b"\0", b"")  # so that UTF-16 matches too
    except OSError:
        return True  # reading it reports why
    return bool(_DATA_START.match(head) or ({".log", ".txt"} & set(path.suffixes) and _RECORD_IN_LINE.search(head)))


@contextmanager
def chunks(path: Path) -> Iterator[tuple[bytes, Iterator[bytes]]]:
    """Open a file and undo any gzip. Gives its first bytes, and all of its bytes in pieces.

    The file is read only once, so it may be a pipe.
    """
    with path.open("rb") as raw:
        stream: BufferedIOBase = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == _GZIP_MAGIC else raw
        head, damage = b"", None
        try:
            while len(head) < HEAD_BYTES and (piece := stream.read1(HEAD_BYTES - len(head))):
                head += piece
        except DAMAGE as error:
            if not head:
                raise
            damage = error

        def pieces() -> Iterator[bytes]:
            yield head
            if damage:  # raised late, so that the records before it are kept
                raise damage
            yield from iter(lambda: stream.read1(HEAD_BYTES), b"")

        yield head, pieces()
