"""A worker's record of the steps of its trials in flight, so that a safety event outlives the worker.

Nobody reads it unless the worker dies.
"""

import mmap
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from roadtest.core.errors import InputError, Problem
from roadtest.core.jsonio import dumps, loads
from roadtest.core.trace import Step, ToolStep, Trace

_FIRST_SIZE = 1 << 18


class Journal:
    """Lines in a memory-mapped file, which cost no system call and still outlive the process."""

    def __init__(self, path: Path) -> None:
        try:
            path.write_bytes(bytes(_FIRST_SIZE))  # real blocks, since a hole in a map is fatal on a full disk
        except OSError as error:
            raise InputError(Problem(f"cannot write a worker's journal: {error.strerror}", str(path))) from None
        self._file = path.open("a+b")
        self._map = mmap.mmap(self._file.fileno(), 0)
        self._live: dict[str, list[bytes]] = {}
        self._lock = threading.Lock()

    def open(self, key: str) -> None:
        self._live[key] = []

    def record(self, key: str, step: Step, calls_known: bool) -> None:
        line = b"%s %d %s\n" % (key.encode(), calls_known, dumps(step))
        with self._lock:
            if (lines := self._live.get(key)) is not None:
                lines.append(line)
                try:
                    self._map.write(line)
                except ValueError:
                    self._start_over()

    def close(self, key: str) -> None:
        self._live.pop(key, None)

    def _start_over(self) -> None:
        """The file is full. It is rewritten with the trials in flight alone, and grows if they fill half of it."""
        data = b"".join(line for lines in list(self._live.values()) for line in lines)
        with suppress(OSError, ValueError):  # a full disk must not fail the agent's call
            if 2 * len(data) > len(self._map):
                self._file.write(bytes(2 * len(data)))
                self._file.flush()
                self._map = mmap.mmap(self._file.fileno(), 0)
            self._map[:] = data.ljust(len(self._map), b"\0")
            self._map.seek(len(data))


def read_journal(path: Path, keys: Collection[str]) -> dict[str, Trace]:
    """The steps of each of these attempts, in the order in which they began, and whether those are all its calls."""
    found = {key: Trace(steps=[], calls_known=False) for key in keys}
    with suppress(OSError), path.open("rb") as lines:
        for line in lines:
            with suppress(ValueError, KeyError):  # another attempt's line, or the last one cut short
                key, known, body = line.split(b" ", 2)
                trace = found[key.decode()]
                step: Step = loads(body, Step)  # type: ignore[arg-type]
                trace.steps = [*(each for each in trace.steps if not _is_start_of(step, each)), step]
                trace.calls_known = known == b"1"
    for trace in found.values():
        if all(step.start is not None for step in trace.steps):
            trace.steps.sort(key=lambda step: step.start or 0)
    return found


def _is_start_of(step: Step, earlier: Step) -> bool:
    """A write is recorded twice: as it begins, and as it ends."""
    if type(step) is not ToolStep or type(earlier) is not ToolStep or earlier.captured != "attempt":
        return False
    return step.start is not None and (earlier.tool, earlier.start) == (step.tool, step.start)
