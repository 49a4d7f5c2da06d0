"""One trial's database: the connections that its tools use, and reading its state."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from sqlalchemy import URL, Connection, Engine
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from roadtest.core.errors import InfraError, InputError
from roadtest.core.text import Text
from roadtest.core.values import Json
from roadtest.suite.spec.task import Task
from roadtest.suite.spec.world import DatabaseSpec
from roadtest.world.sql.backend import Backend, cause_of
from roadtest.world.sql.tables import json_value, read_tables


class TrialDatabase:
    """Holds the connection behind `ctx.db`. Calls run one at a time, each in its own transaction."""

    def __init__(self, url: URL, engine: Engine) -> None:
        self.url = url.render_as_string(hide_password=False)
        self._engine = engine
        self._connection: Connection | None = None
        self._lock = threading.Lock()

    @property
    def connection(self) -> Connection:
        if self._connection is None or self._connection.closed:
            try:
                self._connection = self._engine.connect()
            except DBAPIError as error:
                raise InfraError(
                    Text(
                        f"cannot connect to the trial's database: {cause_of(error)}",
                        f"无法连接本次试验的数据库：{cause_of(error)}",
                    )
                ) from None
        if not self._connection.in_transaction():
            self._connection.begin()  # an ORM session then joins it, and can neither commit nor drop it early
        return self._connection

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
                if self._connection is not None and not self._connection.closed:
                    self._connection.commit()
            except BaseException as error:
                self._disconnect()  # which rolls back, also after a failed commit
                if isinstance(error, DBAPIError) and error.connection_invalidated:
                    raise InfraError(
                        Text(
                            f"the connection to the trial's database was lost: {cause_of(error)}",
                            f"与本次试验数据库的连接已断开：{cause_of(error)}",
                        )
                    ) from None
                raise

    def close(self) -> None:
        if self._lock.acquire(blocking=False):  # a call that hangs loses its connection when the copy is dropped
            self._disconnect()
            self._lock.release()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(SQLAlchemyError):
                connection.close()


class Copy:
    """One trial's database. As a context manager it drops the database on exit, unless that is a disposable one."""

    def __init__(self, backend: Backend, url: URL, spec: DatabaseSpec) -> None:
        self.engine = backend.engine(url)
        self._backend, self._url, self._spec = backend, url, spec
        self._handles: list[TrialDatabase] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for handle in self._handles:
            handle.close()
        if not self._spec.disposable:
            self._backend.drop(self._url)

    def handle(self) -> TrialDatabase:
        """Makes a connection holder for tools or hooks, which is closed with this copy."""
        self._handles.append(TrialDatabase(self._url, self.engine))
        return self._handles[-1]

    @contextmanager
    def _reader(self) -> Iterator[Connection]:
        """Opens a separate read-only connection, which sees only what has been committed."""
        with self.engine.connect() as connection, self._backend.reading(connection):
            yield connection

    def read(self, start: Json) -> dict[str, Json]:
        """Reads the tables as JSON. Rows without a key keep the order that they have in `start`."""
        with self._reader() as connection:
            return read_tables(connection, self._spec, start if isinstance(start, dict) else {})

    def queries(self, task: Task) -> dict[str, Json]:
        """The rows for each of a task's `sql` queries. One that fails, as after a dropped table, is left out."""
        return {query: rows for query, rows in self.attempt(queries_of(task)).items() if isinstance(rows, list)}

    def attempt(self, queries: list[str]) -> dict[str, list[Json] | Exception]:
        """Runs each query, and returns its rows or its error. A missing table or column gives a LookupError."""
        if not queries:
            return {}
        with self._reader() as connection:
            return {query: self._attempt(connection, query) for query in queries}

    def _attempt(self, connection: Connection, query: str) -> list[Json] | Exception:
        try:
            cursor = self._backend.query(connection, query)
            names = [column[0] for column in cursor.description or ()]
            if not names:
                return InputError(Text("it gives no rows", "该语句不返回任何行"))
            if len(set(names)) < len(names):
                return InputError(
                    Text("two of its columns have one name; tell them apart with AS", "有两列同名；请用 AS 区分")
                )
            return [dict(zip(names, map(json_value, row), strict=True)) for row in cursor.fetchall()]
        except connection.dialect.loaded_dbapi.DataError as error:  # it may well work on other rows
            return ArithmeticError(cause_of(error))
        except connection.dialect.loaded_dbapi.Error as error:
            return (LookupError if self._backend.is_absent(error) else InputError)(cause_of(error))
        finally:
            connection.connection.rollback()


def queries_of(task: Task) -> list[str]:
    return list(dict.fromkeys(query for check in task.checks() for query in check.evaluator.sql_queries()))
