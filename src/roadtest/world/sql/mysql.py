"""MySQL and MariaDB. They have no template databases, so a copy recreates each table, routine, view and trigger."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection, text
from sqlalchemy.exc import DBAPIError

from roadtest.core.errors import InputError
from roadtest.world.sql.backend import WAIT_SECONDS, Script, Server, cause_of, run

_REFUSED = frozenset({1044, 1045, 1049, 1130, 1142, 1227, 1419, 1698})
_ABSENT = frozenset({1054, 1146})
_OBJECTS = """
    SELECT CASE table_type WHEN 'VIEW' THEN 'VIEW' ELSE 'TABLE' END, table_name,
           CASE table_type WHEN 'SEQUENCE' THEN 0 WHEN 'VIEW' THEN 3 ELSE 1 END AS place
    FROM information_schema.tables WHERE table_schema = :name
    UNION ALL SELECT routine_type, routine_name, 2 FROM information_schema.routines WHERE routine_schema = :name
    UNION ALL SELECT 'TRIGGER', trigger_name, 3 + action_order
    FROM information_schema.triggers WHERE trigger_schema = :name
    ORDER BY place
"""
_STORED_COLUMNS = """
    SELECT table_name, column_name FROM information_schema.columns
    WHERE table_schema = :name AND COALESCE(generation_expression, '') = ''
"""
_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_COMMENT = r"(?:--(?=\s)|\#)[^\n]*|/\*(?!M?!).*?\*/"


class MySql(Server):
    driver = "mysql+pymysql"
    connect_args = {"connect_timeout": WAIT_SECONDS}

    def is_misconfigured(self, error: DBAPIError) -> bool:
        return error.orig is not None and bool(_REFUSED.intersection(error.orig.args[:1]))

    def is_absent(self, error: BaseException) -> bool:
        return bool(_ABSENT.intersection(error.args[:1]))

    def advice(self, error: DBAPIError) -> str:
        return "; the user needs all privileges on `roadtest\\_%`.*" if self.is_misconfigured(error) else ""

    def take_lease(self, connection: Connection, lease: str) -> None:
        run(connection, "SET SESSION wait_timeout = 2000000")
        run(connection, f"SELECT GET_LOCK('{lease}', 0)")

    def is_leased(self, connection: Connection, lease: str) -> bool:
        return run(connection, f"SELECT IS_USED_LOCK('{lease}')").scalar() is not None

    def databases(self, connection: Connection) -> list[str]:
        return list(run(connection, "SHOW DATABASES").scalars())

    def create(self, name: str) -> None:
        with self.session(None) as connection:
            run(connection, f"CREATE DATABASE {name} CHARACTER SET utf8mb4")

    def clone(self, source: str, name: str) -> None:
        with self.session(source) as connection:
            objects = [(kind, each) for kind, each, _ in connection.execute(text(_OBJECTS), {"name": source})]
            definitions = [self._definition(connection, source, objects, each) for each in objects]
            collation = run(connection, "SELECT @@collation_database").scalar()
            run(connection, f"CREATE DATABASE {name} COLLATE {collation}")
            run(connection, f"USE {name}")
            run(connection, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")  # takes no lock on the source
            run(connection, "SET foreign_key_checks = 0, sql_mode = 'NO_AUTO_VALUE_ON_ZERO'")
            tables = sum(kind == "TABLE" for kind, _ in objects)
            for statement, _ in definitions[:tables]:
                run(connection, statement)
            _copy_rows(connection, source, [table for _, table in objects[:tables]])
            _create_all(connection, definitions[tables:])

    def _definition(
        self, connection: Connection, source: str, objects: list[tuple[str, str]], wanted: tuple[str, str]
    ) -> tuple[str, str]:
        """The CREATE statement and SQL mode of one object.

        References to the source database are removed, so that a trigger in a trial's copy cannot write to the source.
        """
        kind, name = wanted
        row = list(run(connection, f"SHOW CREATE {kind} {_quoted(name)}").one())
        statement, mode = (row[1], "") if kind in ("TABLE", "VIEW") else (row[2], row[1])
        if statement is None:
            raise InputError(f"cannot copy the {kind.lower()} {name}: this user may not see its definition")
        own = "|".join(re.escape(each) for _, each in objects)
        qualifier = rf"(?<![\w`.])`?{re.escape(source)}`?\s*\.\s*(?=`?(?:{own})\b)"
        statement = re.sub(f"({_TEXT})|{qualifier}", lambda found: found[1] or "", statement, flags=re.DOTALL)
        if kind in ("TABLE", "VIEW"):
            return re.sub(r"^(CREATE \S+ )DEFINER=\S+ ", r"\1", statement), mode
        if other := _other_database(statement, self.databases(connection)):
            raise InputError(f"the {kind.lower()} {name} would write to the database {other} from a trial's copy")
        return re.sub(r"^CREATE DEFINER=\S+ ", "CREATE ", statement), mode

    def load(self, name: str, script: Script) -> None:
        with self.session(name) as connection:
            others = [each for each in self.databases(connection) if each != name]
            statements = list(_statements(script.text))
            for offset, statement in statements:
                opening = re.sub(r"/\*M?!\d*", "", statement).lstrip()
                leaves = re.match(
                    r"USE\b|(?:CREATE|DROP|ALTER)\s+(?:OR REPLACE\s+)?(?:DATABASE|SCHEMA)\b", opening, re.I
                )
                if leaves or _other_database(statement, others):
                    raise script.failure("a script runs in an empty database, and must not name another", offset)
            for offset, statement in statements:
                try:
                    run(connection, statement)
                except DBAPIError as error:
                    if error.connection_invalidated:
                        raise
                    raise script.failure(cause_of(error), offset) from None
            run(connection, "COMMIT")

    def empty(self, connection: Connection) -> None:
        run(connection, f"SET foreign_key_checks = 0, lock_wait_timeout = {WAIT_SECONDS}")
        for kind, name, _ in reversed(connection.execute(text(_OBJECTS), {"name": self.url.database}).all()):
            run(connection, f"DROP {kind} IF EXISTS {_quoted(name)}")

    def drop_database(self, connection: Connection, name: str) -> None:
        """Drops a database, after killing its sessions, since an open transaction would block the drop."""
        sessions = text("SELECT id FROM information_schema.processlist WHERE db = :name")
        for session in connection.execute(sessions, {"name": name}).scalars().all():
            with suppress(DBAPIError):
                run(connection, f"KILL {int(session)}")
        run(connection, f"SET lock_wait_timeout = {WAIT_SECONDS}")
        run(connection, f"DROP DATABASE IF EXISTS {name}")

    @contextmanager
    def reading(self, connection: Connection) -> Iterator[None]:
        limit = 4 * WAIT_SECONDS
        is_maria = getattr(connection.dialect, "is_mariadb", False)
        timeout = f"max_statement_time = {limit}" if is_maria else f"max_execution_time = {1000 * limit}"
        run(connection, f"SET lock_wait_timeout = {WAIT_SECONDS}, time_zone = '+00:00', {timeout}")
        run(connection, "SET SESSION TRANSACTION READ ONLY")
        connection.rollback()
        yield


def _copy_rows(connection: Connection, source: str, tables: list[str]) -> None:
    columns: dict[str, list[str]] = {}
    for table, column in connection.execute(text(_STORED_COLUMNS), {"name": source}):
        columns.setdefault(table, []).append(_quoted(column))
    for table in tables:
        names, target = ", ".join(columns[table]), _quoted(table)
        run(connection, f"INSERT INTO {target} ({names}) SELECT {names} FROM {_quoted(source)}.{target}")


def _create_all(connection: Connection, waiting: list[tuple[str, str]]) -> None:
    """Runs CREATE statements, retrying those that fail, since a view may depend on a later one."""
    while waiting:
        failures = {}
        for statement, mode in waiting:
            try:
                connection.execute(text("SET sql_mode = :mode"), {"mode": mode})
                run(connection, statement)
            except DBAPIError as error:
                failures[statement, mode] = error
        if len(failures) == len(waiting):
            raise failures[waiting[0]]
        waiting = list(failures)


def _other_database(statement: str, databases: list[str]) -> str | None:
    """Which of `databases` the statement writes to by name, if any."""
    code = re.sub(f"{_TEXT}|{_COMMENT}", " ", statement, flags=re.DOTALL)
    verbs = (
        r"INTO|INSERT|REPLACE|UPDATE|IGNORE|DELETE\s+FROM|TRUNCATE|TABLE|VIEW|EXISTS|TRIGGER|PROCEDURE|FUNCTION|CALL"
    )
    named = re.findall(rf"\b(?:{verbs})\s+(?:`([^`]+)`|(\w+))\s*\.", code, re.I)
    return next((name for pair in named for name in pair if name in databases), None)


def _statements(script: str) -> Iterator[tuple[int, str]]:
    """Splits a script as the `mysql` client does. Yields each statement's offset and text."""
    delimiter, start = ";", 0
    while True:
        blank = re.compile(rf"(?:\s+|{_COMMENT})*+", re.DOTALL).match(script, start)
        start = blank.end() if blank else start
        if start >= len(script):
            return
        if changed := re.compile(r"DELIMITER[ \t]+(\S+)", re.I).match(script, start):
            delimiter, start = changed[1], changed.end()
            continue
        tokens = re.compile(rf"(?P<end>{re.escape(delimiter)})|{_TEXT}|`[^`]*`|{_COMMENT}", re.DOTALL)
        end = next((token.start() for token in tokens.finditer(script, start) if token["end"]), len(script))
        if end > start:
            yield start, script[start:end]
        start = end + len(delimiter)


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"
