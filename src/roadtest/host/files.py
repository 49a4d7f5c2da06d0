"""Writes a file so that no reader ever sees a part of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def atomic_write(path: Path, *, overwrite: bool = True, mode: int = 0o666) -> Iterator[Path]:
    """Yields a temporary file to write to, and moves it to `path` if the block succeeds.

    With `overwrite=False` an existing file is kept, so of several concurrent writers the first wins.
    """
    draft = path.with_name(f".roadtest-{os.urandom(6).hex()}.tmp")
    draft.touch(mode, exist_ok=False)
    try:
        yield draft
        if overwrite:
            draft.replace(path)
        else:
            with suppress(FileExistsError):
                _move_unless_taken(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _move_unless_taken(draft: Path, path: Path) -> None:
    """Moves a file to `path`. Raises FileExistsError if there is one already."""
    try:
        os.link(draft, path)
    except OSError:  # the name is taken, or the file system has no hard links
        path.touch(exist_ok=False)
        draft.replace(path)
