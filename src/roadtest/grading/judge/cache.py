"""Caches the judge's answers on disk, one file each. Any number of processes may share the folder."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from roadtest.core.files import atomic_write, private_folder
from roadtest.core.jsonio import dumps, loads

T = TypeVar("T")


class JudgeCache:
    """A cache under the suite's `.roadtest` folder. A read or write that fails counts as a miss."""

    def __init__(self, suite_folder: Path) -> None:
        self._home = suite_folder / ".roadtest"
        self._key_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._lock = threading.Lock()

    @contextmanager
    def locked(self, key: str) -> Iterator[None]:
        """Locks a key, so that threads with the same question wait for the first thread's answer."""
        with self._lock:
            lock = self._key_locks.setdefault(key, threading.Lock())
        with lock:
            yield

    def get(self, key: str, kind: type[T]) -> T | None:
        try:
            return loads(self._path(key).read_bytes(), kind)
        except (OSError, ValueError):
            return None

    def put(self, key: str, answer: T) -> T:
        """Stores an answer and returns the stored one, which is another process's if that was written first."""
        path = self._path(key)
        with suppress(OSError):
            for folder in (self._home, path.parent.parent, path.parent):
                private_folder(folder)
            is_damaged = path.exists() and self.get(key, type(answer)) is None
            with atomic_write(path, overwrite=is_damaged, mode=0o600) as draft:
                draft.write_bytes(dumps(answer))
        return self.get(key, type(answer)) or answer

    def _path(self, key: str) -> Path:
        return self._home / "judge" / key[:2] / f"{key[2:]}.json"
