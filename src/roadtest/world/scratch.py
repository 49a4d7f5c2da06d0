"""Temporary folders and locks for worlds that live outside this process.

Each folder is locked for as long as its process lives, so a later run can find and clear what a killed run left.
"""

import getpass
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from roadtest.core.errors import InfraError
from roadtest.core.jsonio import digest
from roadtest.core.text import Text

_LEASE = "lease"


class Scratch:
    """A temporary folder that is locked until it is released or its process ends."""

    def __init__(self, kind: str) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=_prefix(kind)))
        self._lease = _acquire(self.path / f"{_LEASE}.lock", seconds=0)
        (self.path / _LEASE).touch()  # written after locking, so that a new folder is never taken for an orphan

    def release(self) -> None:
        """Unlocks the folder and leaves it for a later run to clear."""
        self._lease.release()

    def remove(self) -> None:
        self.release()
        shutil.rmtree(self.path, ignore_errors=True)


def orphans(kind: str) -> Iterator[Path]:
    """Yields each folder whose process has ended, locked while the caller handles it. Emptied folders are removed."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_prefix(kind)}*"):
        try:
            if not (folder / _LEASE).exists() or (hasattr(os, "getuid") and folder.stat().st_uid != os.getuid()):
                continue
            lease = _acquire(folder / f"{_LEASE}.lock", seconds=0)
        except OSError:  # including Timeout: its process is alive
            continue
        try:
            yield folder
        finally:
            lease.release()
        if not contents(folder):
            shutil.rmtree(folder, ignore_errors=True)


def contents(folder: Path) -> list[Path]:
    """Lists a scratch folder's files, without its lock."""
    with suppress(OSError):
        return sorted(each for each in folder.iterdir() if each.stem != _LEASE)
    return []


@contextmanager
def exclusive_use(kind: str, seconds: float) -> Iterator[None]:
    """Holds a lock that this user's threads and processes share. Raises InfraError after waiting for `seconds`."""
    try:
        lock = _acquire(Path(tempfile.gettempdir(), f"{_prefix(kind)}turn.lock"), seconds)
    except Timeout:
        raise InfraError(
            Text(f"another run has been using this world for {seconds:g} s", f"另一次运行已占用该环境 {seconds:g} 秒")
        ) from None
    try:
        yield
    finally:
        lock.release()


def _prefix(kind: str) -> str:
    return f"roadtest-world-{digest([os.getuid() if hasattr(os, 'getuid') else getpass.getuser(), kind])}-"


def _acquire(file: Path, seconds: float) -> BaseFileLock:
    lock = FileLock(file, timeout=seconds, thread_local=False)  # another thread may release it
    lock.acquire()
    return lock
