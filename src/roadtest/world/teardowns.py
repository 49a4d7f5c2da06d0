"""The teardowns that are still owed, kept on disk so that one is not lost with its process."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from roadtest.core.errors import describe
from roadtest.core.jsonio import dumps, loads
from roadtest.core.values import Json
from roadtest.host.files import atomic_write
from roadtest.host.modules import blame
from roadtest.host.secrets import Scrubber
from roadtest.world.scratch import Scratch, contents, orphans


class Owed(Struct):
    key: str
    clock: str | None
    state: Json
    """What JSON can hold of `ctx.state`."""
    played: bool = False
    """Setup finished and an agent may have written, so a later trial must not start before this is torn down."""


class Teardowns:
    def __init__(self, world: str, scrubber: Callable[[], Scrubber]) -> None:
        self._kind, self._scrubber = f"teardowns of {world}", scrubber
        self._scratch: Scratch | None = None
        self._failed: dict[str, Callable[[], None]] = {}
        self._lock = threading.RLock()

    def owe(self, owed: Owed) -> None:
        with self._lock:
            self._scratch = self._scratch or Scratch(self._kind)
            file = self._scratch.path / f"{owed.key}.json"
        state = loads(self._scrubber().json(dumps(_json_part(owed.state))), object)
        with atomic_write(file) as draft:
            draft.write_bytes(dumps(Owed(owed.key, owed.clock, state, owed.played)))

    def pay(self, owed: Owed, teardown: Callable[[], None]) -> None:
        """Runs a teardown. If it fails after a trial, it stays owed."""
        try:
            teardown()
        except (Exception, SystemExit):
            if owed.played:
                self._failed[owed.key] = teardown
            else:
                self._forget(owed.key)
            raise
        self._forget(owed.key)

    def settle(self, teardown: Callable[[Owed], None], *, last_try: bool = False) -> list[str]:
        """Runs again those that failed here, and those of processes that have gone. Gives the causes of failure."""
        causes = []
        for key in list(self._failed):
            if (again := self._failed.pop(key, None)) is not None:
                try:
                    self.pay(Owed(key, None, None, played=True), again)
                except (Exception, SystemExit) as error:
                    causes.append(describe(error) + blame(error))
        for folder in orphans(self._kind):
            causes += [cause for file in contents(folder) if (cause := _settle(file, teardown, last_try))]
        return causes

    def close(self) -> None:
        """What is still owed is left to whichever process settles next."""
        with self._lock:
            scratch, self._scratch = self._scratch, None
            self._failed.clear()
        if scratch is not None:
            (scratch.release if contents(scratch.path) else scratch.remove)()

    def _forget(self, key: str) -> None:
        if self._scratch is not None:
            (self._scratch.path / f"{key}.json").unlink(missing_ok=True)


def _settle(file: Path, teardown: Callable[[Owed], None], last_try: bool) -> str | None:
    owed = cause = None
    if file.suffix == ".json":
        with suppress(OSError, ValueError):
            owed = loads(file.read_bytes(), Owed)
    try:
        if owed is not None:
            teardown(owed)
    except (Exception, SystemExit) as error:
        cause = describe(error) + blame(error) if owed and owed.played else None
    if cause is None or last_try:
        file.unlink(missing_ok=True)
    return cause


def _json_part(state: Any) -> Json:
    """A client or a connection cannot be handed to another process."""
    kept = {}
    for key, value in state.items() if isinstance(state, dict) else ():
        with suppress(TypeError, ValueError, RecursionError):
            kept[str(key)] = json.loads(json.dumps(value))
    return kept
