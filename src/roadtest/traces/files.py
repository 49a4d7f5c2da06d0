"""Finds the log files to import, and opens them with or without gzip."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import Final

from roadtest.core.errors import InputError, Problem
from roadtest.core.files import HEAD_BYTES

SUFFIXES: Final = (".json", ".jsonl", ".jsonc", ".ndjson", ".pb", ".binpb", ".protobuf", ".otlp")
DAMAGE: Final = (OSError, EOFError, zlib.error)
"""The exceptions that an unreadable file or a damaged gzip stream raises."""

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
    files = [
        Source(path, named=False)
        for path in sorted(folder.rglob("*"))
        if path.name.lower().removesuffix(".gz").endswith(SUFFIXES)
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise InputError(Problem(f"holds no file that ends in {', '.join(SUFFIXES)}, with or without .gz", str(folder)))
    return files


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
