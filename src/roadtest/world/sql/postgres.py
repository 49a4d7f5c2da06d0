"""PostgreSQL: each trial's database is made from a template."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import psycopg
from psycopg.types.string import TextLoader
from sqlalchemy import Connection, text
from sqlalchemy.exc import DBAPIError

from roadtest.core.errors import InputError
from roadtest.world.sql.backend import WAIT_SECONDS, Script, Server, cause_of, run

_COPY = r"(?ms)^(COPY [^\n]* FROM stdin);\n(.*?)^\\\.$"
_REFUSED = r"authentication failed|does not exist|pg_hba|no password|permission denied|invalid connection option"
_IN_USE, _DENIED, _UNKNOWN = "55006", "42501", "3D000"


class Postgres(Server):
    driver = "postgresql+psycopg"
    connect_args = {"connect_timeout": WAIT_SECONDS}

    @cached_property
    def home(self) -> str | None:
        """The database to connect to for administration. `postgres` if allowed: one that is in use cannot be copied."""
        try:
            with self.session("postgres"):
                return "postgres"
        except InputError:
            return self.url.database

    def is_misconfigured(self, error: DBAPIError) -> bool:
        return _state(error) in (_IN_USE, _DENIED, _UNKNOWN) or re.search(_REFUSED, cause_of(error)) is not None

    def is_absent(self, error: BaseException) -> bool:
        return isinstance(error, psycopg.errors.UndefinedTable | psycopg.errors.UndefinedColumn)

    def advice(self, error: DBAPIError) -> str:
        if _state(error) == _IN_USE:
            return "; PostgreSQL copies only a database that nobody is connected to, so close those or use a `script`"
        return "; the role needs CREATEDB, and must own the database" if _state(error) == _DENIED else ""

    def take_lease(self, connection: Connection, lease: str) -> None:
        run(connection, f"SET application_name = '{lease}'")
        with suppress(DBAPIError):  # new in version 14
            run(connection, "SET idle_session_timeout = 0")

    def is_leased(self, connection: Connection, lease: str) -> bool:
        query = text("SELECT 1 FROM pg_stat_activity WHERE application_name = :lease")
        return connection.execute(query, {"lease": lease}).first() is not None

    def databases(self, connection: Connection) -> list[str]:
        return list(run(connection, "SELECT datname FROM pg_database").scalars())

    def create(self, name: str) -> None:
        self.clone("template0", name)

    def clone(self, source: str, name: str) -> None:
        settings = text(
            "SELECT unnest(setconfig) FROM pg_db_role_setting JOIN pg_database ON oid = setdatabase "
            "WHERE datname = :source AND setrole = 0"
        )
        with self.session(self.home) as connection:
            run(connection, f"CREATE DATABASE {name} TEMPLATE {_quoted(source)}")
            for setting in connection.execute(settings, {"source": source}).scalars().all():  # such as search_path
                key, _, value = setting.partition("=")
                with suppress(DBAPIError):  # some are for superusers
                    connection.execute(text("SELECT set_config(:key, :value, false)"), {"key": key, "value": value})
                    run(connection, f"ALTER DATABASE {name} SET {key} FROM CURRENT")

    def load(self, name: str, script: Script) -> None:
        """Runs a script, which may be `pg_dump` output. In one transaction, it cannot create or drop databases."""
        source = re.sub(r"(?m)^\\(?:un)?restrict .*", lambda found: " " * len(found[0]), script.text)
        with self.session(name) as connection:
            raw: Any = connection.connection.driver_connection
            start = 0
            try:
                with raw.transaction():
                    for block in re.finditer(_COPY, source):
                        raw.execute(source[start : block.start()])
                        start = block.start()
                        with raw.cursor().copy(block[1]) as rows:
                            rows.write(block[2])
                        start = block.end()
                    raw.execute(source[start:])
            except psycopg.Error as error:
                if raw.broken:
                    raise
                position = error.diag.statement_position
                raise script.failure(cause_of(error), start + int(position) - 1 if position else None) from None

    def empty(self, connection: Connection) -> None:
        run(connection, f"SET lock_timeout = '{WAIT_SECONDS}s'")
        query = "SELECT nspname FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'"
        drops = [f"DROP SCHEMA IF EXISTS {_quoted(name)} CASCADE" for name in run(connection, query).scalars().all()]
        run(connection, "; ".join([*drops, "CREATE SCHEMA public", "GRANT USAGE ON SCHEMA public TO PUBLIC"]))

    def drop_database(self, connection: Connection, name: str) -> None:
        run(connection, f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")

    @contextmanager
    def reading(self, connection: Connection) -> Iterator[None]:
        raw: Any = connection.connection.driver_connection
        raw.read_only, raw.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
        for kind in ("date", "timestamp", "timestamptz"):
            raw.adapters.register_loader(
                kind, _lenient_loader(raw.adapters.get_loader(raw.adapters.types[kind].oid, 0))
            )
        raw.adapters.register_loader("interval", TextLoader)  # Python has no months
        raw.execute(f"SET lock_timeout = '{WAIT_SECONDS}s'; SET statement_timeout = '{4 * WAIT_SECONDS}s'")
        raw.execute("SET row_security = off")  # so that a policy that would hide rows is an error
        raw.commit()
        yield

    def query(self, connection: Connection, statement: str) -> Any:
        raw: Any = connection.connection.driver_connection
        return raw.execute(statement, prepare=True)  # only one statement can be prepared, so none can end READ ONLY


def _lenient_loader(usual: Any) -> type[psycopg.adapt.Loader]:
    """Makes a loader that returns text for dates that Python cannot hold, such as `infinity`."""

    class Loader(psycopg.adapt.Loader):
        def __init__(self, oid: int, context: Any = None) -> None:
            super().__init__(oid, context)
            self._usual = usual(oid, context)

        def load(self, data: Any) -> Any:
            try:
                return self._usual.load(data)
            except psycopg.DataError:
                return bytes(data).decode("ascii")

    return Loader


def _state(error: DBAPIError) -> str | None:
    return getattr(error.orig, "sqlstate", None)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
