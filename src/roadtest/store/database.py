"""Open a store's database, migrate it, and provide connections and transactions."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from roadtest.core.errors import InputError, require
from roadtest.core.files import private_file, restrict_to_owner
from roadtest.core.text import Text

Location = str | os.PathLike[str] | None
"""A file or a database URL. None means `ROADTEST_STORE`, or else `.roadtest/roadtest.db`."""

DEFAULT_PATH = Path(".roadtest", "roadtest.db")
_MIGRATIONS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = 0x726F6164
_BUSY_SECONDS = 60
_migrating = threading.Lock()
"""Alembic keeps its context in module globals, so only one thread may migrate at a time."""


class StoreError(InputError):
    """The store could not be opened, read or written."""


def store_url(location: Location) -> URL:
    """Turn a location into a SQLAlchemy URL. Raises StoreError unless it is SQLite or PostgreSQL."""
    place = os.fspath(location or os.environ.get("ROADTEST_STORE") or DEFAULT_PATH)
    if "://" not in place:
        return URL.create("sqlite", database=str(Path(place).expanduser().absolute()))
    try:
        url = make_url(place)
    except (ArgumentError, ValueError):
        raise StoreError("the store's URL cannot be read; write it as postgresql://user:password@host/name") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        require("psycopg", extra="postgres")
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or not url.database or url.database == ":memory:":
        raise StoreError(f"the store must be a SQLite file or a PostgreSQL database, not {url.get_backend_name()}://")
    return store_url(url.database)


class Database:
    """A connection pool on an up-to-date store. Threads may share it, and many processes may use one database."""

    def __init__(self, location: Location, *, create: bool) -> None:
        self.url = url = store_url(location)
        self._sqlite = url.get_backend_name() == "sqlite"
        self.name = str(url.database) if self._sqlite else url.set(query={}).render_as_string(hide_password=True)
        if self._sqlite:
            _prepare_file(Path(self.name), create)
        self._engine = _sqlite_engine(url) if self._sqlite else create_engine(url, pool_pre_ping=True)
        self._thread = threading.local()
        self._dialect = import_module(f"sqlalchemy.dialects.{url.get_backend_name()}")
        try:
            self._bring_up_to_date()
            if self._sqlite:
                _restrict_files(Path(self.name))
        except BaseException:
            self.close()
            raise

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Open a connection for queries."""
        if (shared := self._shared_connection()) is not None:
            yield shared
            return
        with self._explained(Text("read", "读取")), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Open a connection whose queries all see the store as it was at the first of them."""
        with self._explained(Text("read", "读取")), self._engine.connect() as connection:
            connection.exec_driver_sql("BEGIN" if self._sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Open a transaction. On SQLite it takes the write lock at once, since a later upgrade would not wait."""
        if (shared := self._shared_connection()) is not None:
            yield shared
            return
        with self._explained(Text("write to", "写入")), self._engine.begin() as connection:
            if self._sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def exclusive(self, lock: str) -> Iterator[None]:
        """Run this thread's reads and writes in one transaction, while other holders of `lock` wait."""
        with self.writing() as connection:
            if not self._sqlite:
                connection.execute(text("SELECT pg_advisory_xact_lock(hashtext(:lock))"), {"lock": f"roadtest:{lock}"})
            outer, self._thread.connection = self._shared_connection(), connection
            try:
                yield
            finally:
                self._thread.connection = outer

    def _shared_connection(self) -> Connection | None:
        return getattr(self._thread, "connection", None)

    def insert(self, table: Table) -> Any:
        """Return an INSERT that has `on_conflict_do_update` and `on_conflict_do_nothing`."""
        return self._dialect.insert(table)

    def upsert(self, table: Table) -> Any:
        """Return an INSERT that replaces the row with the same primary key."""
        statement = self.insert(table)
        others = {column.name: statement.excluded[column.name] for column in table.c if not column.primary_key}
        return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=others)

    def shrink(self) -> None:
        """Gives free space back to the disk. PostgreSQL does so by itself."""
        if self._sqlite:
            with self._explained(Text("shrink", "压缩")), self._engine.connect() as connection:
                # The search index keeps traces of deleted text until its parts are merged.
                connection.exec_driver_sql("INSERT INTO search_terms (search_terms) VALUES ('optimize')")
                connection.exec_driver_sql("VACUUM")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _explained(self, action: Text) -> Iterator[None]:
        """Turn a database error into a StoreError that names the store and the action."""
        try:
            yield
        except DBAPIError as error:
            cause = (str(error.orig).strip() or type(error.orig).__name__).splitlines()[0]
            raise StoreError(
                Text(f"cannot {action.en} the store {self.name}: {cause}", f"无法{action.zh}存储 {self.name}：{cause}")
            ) from error

    def _bring_up_to_date(self) -> None:
        known = sorted(file.name.partition("_")[0] for file in (_MIGRATIONS / "versions").glob("[0-9]*.py"))
        with self.reading() as connection:
            if self._checked_revision(connection, known) == known[-1]:
                return
            if self._sqlite:
                _use_write_ahead_log(connection)
        with self.writing() as connection:
            if not self._sqlite:
                connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
            if self._checked_revision(connection, known) != known[-1]:
                _migrate(connection)

    def _checked_revision(self, connection: Connection, known: list[str]) -> str | None:
        """Return the store's format, or None if it is empty. Raises StoreError if this version cannot use it."""
        tables = inspect(connection).get_table_names()
        if "roadtest_version" not in tables:
            if tables and self._sqlite:
                raise StoreError(f"{self.name} is a database, but not a roadtest store; it was left untouched")
            return None
        revision: str | None = connection.scalar(text("SELECT version_num FROM roadtest_version"))
        if revision not in known:
            raise StoreError(
                f"{self.name} was written by a newer roadtest (store format {revision}, and this one reads up to "
                f"{known[-1]}); it was left untouched. Upgrade roadtest to open it."
            )
        return revision


def _prepare_file(path: Path, create: bool) -> None:
    if path.exists():
        return
    if not create:
        raise StoreError(f"there are no runs yet: no store at {path}")
    try:
        private_file(path)  # SQLite gives its side files the same permissions
    except OSError as error:
        raise StoreError(f"cannot create the store {path}: {error.strerror}") from None


def _restrict_files(path: Path) -> None:
    """Makes a store that an older release created, and the files beside it, readable by their owner alone."""
    path = path.resolve()
    files = [path.with_name(path.name + suffix) for suffix in ("", "-wal", "-shm", "-journal")]
    if path.parent.name == DEFAULT_PATH.parent.name:
        files += [path.parent, *path.parent.iterdir()]
    for file in files:
        if not file.is_symlink():
            restrict_to_owner(file)


def _sqlite_engine(url: URL) -> Engine:
    engine = create_engine(url, connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None})

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = NORMAL")

    return engine


def _use_write_ahead_log(connection: Connection) -> None:
    """Switch to WAL mode, in which readers never block a writer. SQLite does not wait for this lock itself."""
    from tenacity import Retrying, retry_if_exception_message, stop_after_delay, wait_fixed

    locked = retry_if_exception_message(match="(?s).*locked")
    retrying = Retrying(retry=locked, stop=stop_after_delay(_BUSY_SECONDS), wait=wait_fixed(0.02), reraise=True)
    retrying(connection.exec_driver_sql, "PRAGMA journal_mode = WAL")


def _migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    with _migrating:
        command.upgrade(config, "head")
