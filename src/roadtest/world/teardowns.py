"""Tracking the teardowns that have yet to run. They are kept on disk, so that one survives a killed process."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from roadtest.core.errors import describe
from roadtest.core.files import atomic_write
from roadtest.core.jsonio import dumps, loads
from roadtest.core.modules import user_code_location
from roadtest.core.secrets import Scrubber
from roadtest.core.values import Json
from roadtest.world.scratch import Scratch, contents, orphans


class PendingTeardown(Struct):
    """What another process needs to run one attempt's `teardown` hook."""

    key: str
    clock: str | None
    state: Json
    """The entries of `ctx.state` that JSON can hold."""
    played: bool = False
    """Whether the agent may have run. If so, no later trial may start until this teardown has succeeded."""


class Teardowns:
    """The pending teardowns of one world, with one file for each."""

    def __init__(self, world: str, scrubber: Callable[[], Scrubber]) -> None:
        self._kind, self._scrubber = f"teardowns of {world}", scrubber
        self._scratch: Scratch | None = None
        self._failed: dict[str, Callable[[], None]] = {}
        self._lock = threading.RLock()

    def add(self, pending: PendingTeardown) -> None:
        """Records a pending teardown, or updates it. Secrets in its state are masked."""
        with self._lock:
            self._scratch = self._scratch or Scratch(self._kind)
            file = self._scratch.path / f"{pending.key}.json"
        state = loads(self._scrubber().json(dumps(_json_part(pending.state))), object)
        with atomic_write(file) as draft:
            draft.write_bytes(dumps(PendingTeardown(pending.key, pending.clock, state, pending.played)))

    def run(self, pending: PendingTeardown, teardown: Callable[[], None]) -> None:
        """Runs a teardown and removes its record. If it fails after the agent has run, it stays pending."""
        try:
            teardown()
        except (Exception, SystemExit):
            if pending.played:
                self._failed[pending.key] = teardown
            else:
                self._forget(pending.key)
            raise
        self._forget(pending.key)

    def run_pending(self, teardown: Callable[[PendingTeardown], None], *, last_try: bool = False) -> list[str]:
        """Retries the teardowns that failed here and runs those of dead processes. Returns the causes of failure.

        With `last_try`, a dead process's teardown is dropped even if it fails.
        """
        causes = []
        for key in list(self._failed):
            if (again := self._failed.pop(key, None)) is not None:
                try:
                    self.run(PendingTeardown(key, None, None, played=True), again)
                except (Exception, SystemExit) as error:
                    causes.append(describe(error) + user_code_location(error))
        for folder in orphans(self._kind):
            causes += [cause for file in contents(folder) if (cause := _run_from_file(file, teardown, last_try))]
        return causes

    def close(self) -> None:
        """Leaves the teardowns that are still pending to the next process that calls `run_pending`."""
        with self._lock:
            scratch, self._scratch = self._scratch, None
            self._failed.clear()
        if scratch is not None:
            (scratch.release if contents(scratch.path) else scratch.remove)()

    def _forget(self, key: str) -> None:
        if self._scratch is not None:
            (self._scratch.path / f"{key}.json").unlink(missing_ok=True)


def _run_from_file(file: Path, teardown: Callable[[PendingTeardown], None], last_try: bool) -> str | None:
    pending = cause = None
    if file.suffix == ".json":
        with suppress(OSError, ValueError):
            pending = loads(file.read_bytes(), PendingTeardown)
    try:
        if pending is not None:
            teardown(pending)
    except (Exception, SystemExit) as error:
        cause = describe(error) + user_code_location(error) if pending and pending.played else None
    if cause is None or last_try:
        file.unlink(missing_ok=True)
    return cause


def _json_part(state: Any) -> Json:
    """The entries of `ctx.state` that JSON can hold. A client or a connection cannot go to another process."""
    kept = {}
    for key, value in state.items() if isinstance(state, dict) else ():
        with suppress(TypeError, ValueError, RecursionError):
            kept[str(key)] = json.loads(json.dumps(value))
    return kept
