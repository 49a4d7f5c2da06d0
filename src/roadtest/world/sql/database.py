"""The connection that a trial's tools or hooks see as `ctx.db`."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import URL, Connection, Engine
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from roadtest.core.errors import InfraError
from roadtest.world.sql.backend import cause_of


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
                raise InfraError(f"cannot connect to the trial's database: {cause_of(error)}") from None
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
                    raise InfraError(f"the connection to the trial's database was lost: {cause_of(error)}") from None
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
