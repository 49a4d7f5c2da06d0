"""SQLite: each trial gets a file in a scratch folder."""

import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event

from roadtest.core.errors import InputError
from roadtest.world.scratch import Scratch, contents, orphans
from roadtest.world.sql.backend import WAIT_SECONDS, Backend, Script

_KIND = "sqlite copies"


class Sqlite(Backend):
    def __init__(self, url: URL, script: Script | None) -> None:
        super().__init__(url, script)
        self._scratch: Scratch | None = None
        self._lock = threading.Lock()

    def engine(self, url: URL) -> Engine:
        options = {"timeout": WAIT_SECONDS, "check_same_thread": False, "isolation_level": None}
        engine = create_engine(url.set(drivername="sqlite"), poolclass=NullPool, connect_args=options)
        event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA foreign_keys = ON"))
        # The driver would begin no transaction for CREATE or DROP, so a failed tool's would stay.
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        return engine

    def copy(self) -> URL:
        master = self._master()
        file = shutil.copyfile(master, master.with_name(f"{os.urandom(8).hex()}.db"))
        return URL.create(self.url.drivername, database=str(file))

    def _master(self) -> Path:
        with self._lock:
            self._scratch = self._scratch or Scratch(_KIND)
            master = self._scratch.path / "fixture.db"
            if not master.exists():
                with closing(self._fixture()) as source, closing(sqlite3.connect(master)) as target:
                    source.backup(target)
            return master

    def _fixture(self) -> sqlite3.Connection:
        if self.script is not None:
            return _loaded(self.script)
        file = Path(self.url.database or "")
        try:
            source = sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True, timeout=WAIT_SECONDS)
            source.execute("SELECT count(*) FROM sqlite_master")
        except sqlite3.Error as error:
            raise InputError(f"cannot read {file}: {error if file.exists() else 'there is no such file'}") from None
        return source

    def drop(self, copy: URL) -> None:
        file = Path(str(copy.database))
        _remove(list(file.parent.glob(f"{file.name}*")))

    def reset(self) -> None:
        """Overwrites the database through SQLite's backup API, so that a service with the file open sees the change."""

        def give_up(status: int, *_: int) -> None:
            if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                raise sqlite3.OperationalError("the database is locked")

        target = sqlite3.connect(str(self.url.database), timeout=WAIT_SECONDS)
        with closing(target), closing(sqlite3.connect(self._master())) as source:
            source.backup(target, progress=give_up)

    def sweep(self) -> None:
        for folder in orphans(_KIND):
            _remove(contents(folder))

    def close(self) -> None:
        with self._lock:
            scratch, self._scratch = self._scratch, None
        if scratch is not None:
            scratch.remove()

    def is_absent(self, error: BaseException) -> bool:
        return str(error).startswith(("no such table", "no such column"))

    @contextmanager
    def reading(self, connection: Connection) -> Iterator[None]:
        raw: Any = connection.connection.driver_connection
        raw.execute("PRAGMA query_only = ON")
        raw.text_factory = lambda data: data.decode("utf-8", "backslashreplace")
        deadline = time.monotonic() + 4 * WAIT_SECONDS
        raw.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
        yield


def _loaded(script: Script) -> sqlite3.Connection:
    """Runs a script in a new in-memory database, one statement at a time, so that an error can name its line."""
    database = sqlite3.connect(":memory:", isolation_level=None)
    database.set_authorizer(_no_other_file)
    text, start, end = script.text, 0, 0
    while end < len(text):
        end = text.find(";", end) + 1 or len(text)
        if end == len(text) or sqlite3.complete_statement(text[start:end]):
            try:
                database.execute(text[start:end])
            except sqlite3.Error as error:
                database.close()
                raise script.failure(str(error), end - len(text[start:end].lstrip())) from None
            start = end
    database.commit()
    return database


def _no_other_file(action: int, file: str | None, *_: object) -> int:
    """An authorizer that refuses to attach other files. It allows the unnamed one that VACUUM attaches."""
    return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_ATTACH and file != "" else sqlite3.SQLITE_OK


def _remove(files: list[Path]) -> None:
    for file in files:
        with suppress(OSError):  # Windows keeps a file that is open; it goes with the folder
            file.unlink()
