"""The interface for each kind of database, and the code that PostgreSQL and MySQL share."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import URL, Connection, CursorResult, Engine, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from roadtest.core.errors import InfraError, InputError, Problem
from roadtest.core.jsonio import digest

WAIT_SECONDS = 30
"""The longest wait for a connection, a lock or the query of a check."""


@dataclass(frozen=True, slots=True)
class Script:
    """A `.sql` file that builds the fixture."""

    file: str
    text: str

    def failure(self, cause: str, offset: int | None = None) -> InputError:
        return InputError(Problem(cause, self.file, None if offset is None else self.text.count("\n", 0, offset) + 1))


class Backend:
    """Makes and drops copies of one fixture. A copy is identified by the URL that the user's code is given."""

    def __init__(self, url: URL, script: Script | None) -> None:
        self.url, self.script = url, script

    def engine(self, url: URL) -> Engine:
        raise NotImplementedError

    def copy(self) -> URL:
        """Makes a new database that holds the fixture."""
        raise NotImplementedError

    def drop(self, copy: URL) -> None:
        raise NotImplementedError

    def reset(self) -> None:
        """Empties the user's own database and runs the script in it. Only for one that is marked as disposable."""
        raise NotImplementedError

    def sweep(self) -> None:
        """Drops the copies that dead processes left behind."""
        raise NotImplementedError

    def close(self) -> None:
        """Drops this process's copies."""
        raise NotImplementedError

    def reading(self, connection: Connection) -> AbstractContextManager[None]:
        """Makes a new connection read-only, and sets its time-outs."""
        raise NotImplementedError

    def query(self, connection: Connection, statement: str) -> Any:
        """Runs one statement, and returns the driver's cursor."""
        cursor = connection.connection.cursor()
        cursor.execute(statement)
        return cursor

    def is_absent(self, error: BaseException) -> bool:
        """Whether the driver's error is about a table or a column that does not exist."""
        raise NotImplementedError


class Server(Backend):
    """A database server, on which each copy is a database of its own.

    A copy's name identifies the process that made it. That process holds a lease (an open, named connection) while it
    lives, so any copy without a lease can be dropped.
    """

    driver: str
    connect_args: dict[str, Any]

    def __init__(self, url: URL, script: Script | None) -> None:
        if not (url.database or script):
            raise InputError("the database's `url` names no database")
        if aliases := url.query.keys() & {"dbname", "database", "db"}:  # these would redirect every copy's URL
            raise InputError(f"name the database in the path of its `url`, not by `{min(aliases)}=`")
        super().__init__(url, script)
        self._owner = os.urandom(8).hex()
        self._lease: Connection | None = None
        self._master: str | None = None
        self._lock = threading.RLock()

    def engine(self, url: URL) -> Engine:
        given = {key: value for key, value in self.connect_args.items() if key not in url.query}
        return create_engine(url.set(drivername=self.driver), poolclass=NullPool, connect_args=given)

    @contextmanager
    def session(self, database: str | None) -> Iterator[Connection]:
        with self._connect(database) as connection:
            yield connection

    def _connect(self, database: str | None) -> Connection:
        try:
            connection = self.engine(self.url._replace(database=database)).connect()
        except DBAPIError as error:
            kind = InputError if self.is_misconfigured(error) else InfraError
            raise kind(f"cannot connect to the database: {cause_of(error)}") from None
        return connection.execution_options(isolation_level="AUTOCOMMIT")

    def copy(self) -> URL:
        try:
            with self._lock:
                self._keep_lease()
                master = self._master = self._master or self._make_master()
            self.clone(master, name := self._new_name())
        except DBAPIError as error:
            kind = InputError if self.is_misconfigured(error) else InfraError
            raise kind(f"cannot make a copy of the database: {cause_of(error)}{self.advice(error)}") from None
        return self.url.set(database=name)

    def _keep_lease(self) -> None:
        if self._lease is not None:
            try:
                run(self._lease, "SELECT 1")
                return
            except DBAPIError:  # the server restarted, and another process may have dropped our copies
                self._lease.close()
                self._owner, self._master, self._lease = os.urandom(8).hex(), None, None
        lease = self._connect(self.home)
        self.take_lease(lease, f"roadtest_{self._owner}")
        self._lease = lease

    def _make_master(self) -> str:
        """Makes the database from which each trial's is copied, so that the user's own is read only once."""
        name = self._new_name()
        if self.script is None:
            self.clone(str(self.url.database), name)
        else:
            self.create(name)
            self.load(name, self.script)
        return name

    def _new_name(self) -> str:
        stem = f"roadtest_{self._owner}_{os.urandom(6).hex()}"
        return f"{stem}_{digest(stem)[:8]}"

    def drop(self, copy: URL) -> None:
        with self.session(self.home) as connection:
            self._drop(connection, str(copy.database))

    def _drop(self, connection: Connection, name: str) -> None:
        if lease_of(name) is None:
            raise ValueError(f"{name} is not a copy that roadtest made")
        self.drop_database(connection, name)

    def sweep(self, also: str | None = None) -> None:
        with self.session(self.home) as connection:
            for name in self.databases(connection):
                if (lease := lease_of(name)) and (lease == also or not self.is_leased(connection, lease)):
                    with suppress(DBAPIError):  # another user's, or another sweep was quicker
                        self._drop(connection, name)

    def close(self) -> None:
        with self._lock:
            lease, self._lease, self._master = self._lease, None, None
        if lease is not None:
            with lease:
                self.sweep(also=f"roadtest_{self._owner}")

    def reset(self) -> None:
        assert self.script is not None
        if not self.url.database:
            raise InputError("a `disposable` database's `url` must name it")
        with self.session(self.url.database) as connection:
            self.empty(connection)
        self.load(self.url.database, self.script)

    @property
    def home(self) -> str | None:
        """The database to connect to for work on other databases."""
        return None

    def advice(self, error: DBAPIError) -> str:
        """What the user can do about an error, as the end of a message."""
        return ""

    def is_misconfigured(self, error: DBAPIError) -> bool:
        raise NotImplementedError

    def take_lease(self, connection: Connection, lease: str) -> None:
        raise NotImplementedError

    def is_leased(self, connection: Connection, lease: str) -> bool:
        raise NotImplementedError

    def databases(self, connection: Connection) -> list[str]:
        raise NotImplementedError

    def create(self, name: str) -> None:
        raise NotImplementedError

    def clone(self, source: str, name: str) -> None:
        raise NotImplementedError

    def load(self, name: str, script: Script) -> None:
        raise NotImplementedError

    def empty(self, connection: Connection) -> None:
        raise NotImplementedError

    def drop_database(self, connection: Connection, name: str) -> None:
        raise NotImplementedError


def lease_of(name: str) -> str | None:
    """The lease that a copy belongs to, from its name. None unless the name's checksum shows that roadtest made it."""
    found = re.fullmatch(r"((roadtest_[0-9a-f]{16})_[0-9a-f]{12})_([0-9a-f]{8})", name)
    return found[2] if found and digest(found[1])[:8] == found[3] else None


def run(connection: Connection, statement: str) -> CursorResult[Any]:
    """Runs SQL exactly as it is written, without treating `%` or `:` as a parameter."""
    return connection.exec_driver_sql(statement, execution_options={"no_parameters": True})


def cause_of(error: BaseException) -> str:
    """The first line of the driver's error message, without the statement."""
    original = getattr(error, "orig", None) or error
    numbered = len(original.args) == 2 and isinstance(original.args[0], int)
    return str(original.args[1] if numbered else original).strip().partition("\n")[0]
