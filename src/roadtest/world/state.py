"""Where a trial's state comes from: the `StateSource` and `Sandbox` interfaces, and their JSON implementations."""

import json
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any, Protocol

from cachetools import LRUCache

from roadtest.core.diff import diff
from roadtest.core.errors import InputError, Problem
from roadtest.core.files import decode
from roadtest.core.jsonio import digest, dumps
from roadtest.core.lazy import Frozen, snapshot
from roadtest.core.text import Text
from roadtest.core.trace import StateRecord
from roadtest.core.values import MISSING, Json, plain
from roadtest.suite.spec.task import Task
from roadtest.world.declared import Mistake
from roadtest.world.tools import Tool


class Fixture:
    """A starting state, which the store keeps once under its digest."""

    def __init__(self, value: Json) -> None:
        self.value = value

    @cached_property
    def encoded(self) -> bytes:
        return dumps(self.value)

    @cached_property
    def digest(self) -> str:
        return digest(self.encoded)


class Sandbox(Protocol):
    """One attempt's private state."""

    @property
    def state(self) -> Any:
        """What tools see as `ctx.state`. In an external world, the `ExternalHandles` that hold it."""

    @property
    def fixture(self) -> Fixture | None:
        """The starting state before the task's patch. None if the state cannot be read."""

    @property
    def patch(self) -> dict[str, Json] | None: ...

    @property
    def before(self) -> Json:
        """The starting state: `merge_patch(fixture.value, patch)`."""

    def snapshot(self) -> Json:
        """Reads the end state. No tool may be called afterwards."""

    def peek(self) -> Json:
        """Reads the state between two calls."""

    def queries(self, task: Task) -> dict[str, Json]:
        """Runs the query of each of the task's `sql` checks, and returns the rows by query."""

    def close(self) -> None: ...


def end_state(sandbox: Sandbox, task: Task) -> tuple[StateRecord | None, Json]:
    """Reads a sandbox's end state. Returns the record for the trace, and the state itself."""
    if sandbox.fixture is None:
        return None, MISSING
    after = sandbox.snapshot()
    changes = diff(sandbox.before, after)
    record = StateRecord(
        fixture=sandbox.fixture.digest, patch=sandbox.patch, changes=changes, queries=sandbox.queries(task)
    )
    return record, after


class StateSource:
    """Makes a sandbox for each attempt. This base class serves a world with no state.

    The parent process and each worker have their own instance. Any exception from a sandbox counts as an outage.
    """

    has_state = False
    fixture: Fixture | None = None
    """The starting state, if it is known before any trial."""
    external = False
    """Whether it does I/O. If so, it and its sync tools run on threads, and closing a sandbox takes time."""
    exclusive = False
    """Whether only one sandbox can exist at a time."""
    resets = True
    """Whether an attempt's writes are undone before the next attempt."""
    tools: Mapping[str, Tool] | None = MappingProxyType({})
    """The tools that it provides, such as an MCP server's. None if they could not be listed."""
    warnings: Sequence[str] = ()
    """Warnings about what could not be checked when it was loaded."""
    down: Text | None = None
    """Why it was unavailable when it was loaded, if it was. Every trial of the run is then an outage."""

    @property
    def version(self) -> str | None:
        """A hash of the starting state."""
        return self.fixture.digest if self.fixture else None

    def secrets(self) -> list[str]:
        """The passwords and `${VAR}` values that this source uses, which must be masked."""
        return []

    def problems(self, task: Task) -> Iterable[Mistake]:
        """Yields a problem for each thing that a task needs and this world cannot do."""
        if any(check.evaluator.sql_queries() for check in task.checks()) and (self.has_state or self.external):
            yield (), f"the task {task.id!r} has a `sql` check, but the suite's `world` has no `database`"

    def preflight(self, tasks: Iterable[Task] = ()) -> list[Text]:
        """Tries the world once before a run. Returns warnings, and raises InputError if it is misconfigured."""
        return []

    def open(self, task: Task, key: str, start: Json = MISSING) -> Sandbox:
        """Makes the sandbox for one attempt, whose unique id is `key`.

        To replay calls from the state that an earlier trial started in, pass that state as `start`.
        """
        return JsonSandbox({}, None, None, MISSING)

    def abandon(self, task: Task, key: str) -> None:
        """Cleans up, in the parent process, after an attempt whose worker died. Its sandbox may never have opened."""

    def close(self) -> None:
        """Releases everything that this process holds."""


@dataclass(slots=True)
class JsonSandbox:
    """One attempt's copy of a JSON state."""

    state: Any
    fixture: Fixture | None
    patch: dict[str, Json] | None
    before: Json

    def snapshot(self) -> Json:
        return snapshot(self.state, self.before)

    peek = snapshot

    def queries(self, task: Task) -> dict[str, Json]:
        return {}

    def close(self) -> None:
        pass


class JsonState(StateSource):
    """A state that is a JSON value, given as a dict or a file. Each attempt gets its own copy."""

    has_state = True
    fixture: Fixture

    def __init__(self, state: Mapping[str, Any] | str | os.PathLike[str], folder: Path) -> None:
        self.fixture = Fixture(_copy(state) if isinstance(state, Mapping) else _read(folder / state))
        self._frozen = Frozen(self.fixture.value)
        self._patched = LRUCache[int, tuple[Json, Frozen]](256)
        self._lock = threading.Lock()

    def open(self, task: Task, key: str, start: Json = MISSING) -> Sandbox:
        frozen = self._start_of(task.setup.state)
        if start is not MISSING and start is not frozen.value:
            frozen = Frozen(start)
            return JsonSandbox(frozen.thaw(), Fixture(start), None, start)
        return JsonSandbox(frozen.thaw(), self.fixture, task.setup.state, frozen.value)

    def _start_of(self, patch: Json) -> Frozen:
        if not patch:
            return self._frozen
        with self._lock:
            known = self._patched.get(id(patch))
            if known is None:  # the entry holds `patch`, so that its id is not reused
                known = self._patched[id(patch)] = (patch, self._frozen.patched(patch))
        return known[1]


def _copy(state: Mapping[str, Any]) -> Json:
    try:
        return plain(state)
    except ValueError as error:
        raise InputError(f"the world's state is {error}") from None


def _read(path: Path) -> Json:
    try:
        value = json.loads(decode(path.read_bytes(), str(path)), parse_constant=str)
    except OSError as error:
        raise InputError(f"cannot read the world's state from {path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise InputError(Problem(f"not JSON: {error.msg}", str(path), error.lineno)) from None
    except (ValueError, RecursionError) as error:
        raise InputError(Problem(f"not JSON: {error}", str(path))) from None
    if not isinstance(value, dict):
        raise InputError(Problem("the world's state must be a JSON object", str(path), 1))
    return value
