"""A suite's database: making a copy for each trial, and checking the tasks against it before a run."""

import threading
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from roadtest.core.errors import InputError, require, suggest
from roadtest.core.files import read_text
from roadtest.core.jsonio import digest
from roadtest.core.paths import parse_path
from roadtest.core.text import Text
from roadtest.core.values import MISSING, Json
from roadtest.core.variables import expand
from roadtest.suite.spec.task import Task
from roadtest.suite.spec.world import DatabaseSpec
from roadtest.world.sql.backend import Backend, Script
from roadtest.world.sql.copy import Copy, queries_of
from roadtest.world.sql.patching import apply_patch
from roadtest.world.sql.sqlite import Sqlite
from roadtest.world.sql.tables import check_choice, reflect


class SqlSource:
    """Makes databases from the suite's fixture. It does not connect until the first one is needed."""

    def __init__(self, spec: DatabaseSpec, folder: Path) -> None:
        self.disposable = spec.disposable
        self._spec, self._folder = spec, folder
        file = folder / spec.script if spec.script else None
        self._script = Script(str(file), read_text(file, limit=None)) if file else None
        self.version = digest(self._script.text) if self._script else None
        """A hash of the script, or else of the tables as the preflight found them."""
        self._made: Backend | None = None
        self._lock = threading.Lock()

    @property
    def _backend(self) -> Backend:
        with self._lock:
            self._made = self._made or _backend(_url(self._spec, self._folder), self._script)
            return self._made

    def copy(self, patch: Json, other_keys: bool) -> Copy:
        """Makes a trial's database: the fixture with `patch`, a task's `setup.state`, applied."""
        if self.disposable:
            self._backend.reset()
        with ExitStack() as undo:
            copy = undo.enter_context(self.open_unseeded())
            if patch:
                with copy.engine.begin() as connection:
                    apply_patch(connection, patch, other_keys)
            undo.pop_all()
        return copy

    def open_unseeded(self) -> Copy:
        """Opens a database for work outside a trial. It is a plain copy, or the disposable database without a reset."""
        backend = self._backend
        return Copy(backend, backend.url if self.disposable else backend.copy(), self._spec)

    def preflight(self, tasks: list[Task], other_keys: bool, snapshot: bool) -> list[Text]:
        """Tries every `sql` query and `setup.state` on a copy. Raises InputError for those that cannot work.

        A missing table or column is only a warning, since the agent may be meant to create it.
        """
        self.sweep()
        with self.copy(None, other_keys) as copy:
            with copy.engine.connect() as connection:
                check_choice(self._spec, reflect(connection))
            tables = copy.read(MISSING)
            self.version = digest(self._script.text if self._script else tables)
            users = {query: task.id for task in reversed(tasks) for query in queries_of(task)}
            outcomes = copy.attempt(list(users))
            problems = [
                f"the task {users[query]!r} has a `sql` check that cannot run ({query}): {outcome}"
                for query, outcome in outcomes.items()
                if isinstance(outcome, InputError)
            ]
            for task in {digest(task.setup.state): task for task in tasks if task.setup.state}.values():
                try:
                    with copy.engine.connect() as connection:  # and rolled back
                        apply_patch(connection, task.setup.state or {}, other_keys)
                except InputError as error:
                    problems.append(f"the task {task.id!r} has a `setup.state` that cannot be applied: {error}")
        if problems:
            raise InputError(*problems)
        return [
            Text(
                f"the task {users[query]!r} has a `sql` check that cannot run on the starting database: {outcome}",
                f"任务 {users[query]!r} 的 `sql` 检查无法在初始数据库上运行：{outcome}",
            )
            for query, outcome in outcomes.items()
            if isinstance(outcome, LookupError)
        ] + ([] if snapshot else _unknown_tables(tasks, tables))

    def sweep(self) -> None:
        self._backend.sweep()

    def close(self) -> None:
        if self._made is not None:
            self._made.close()


def _unknown_tables(tasks: list[Task], tables: Collection[str]) -> list[Text]:
    """Warns of tables that checks name and the database lacks. "No such row" always passes on a misspelt table."""
    known = {name for table in tables for name in (table, table.partition(".")[0])}
    users = {
        str(keys[0]): task.id
        for task in reversed(tasks)
        for check in task.checks()
        for path in check.evaluator.state_paths()
        if (keys := parse_path(path).keys) and keys[0] not in known
    }
    return [
        Text(
            f"the task {task!r} checks the table {name!r}, which the starting state lacks{suggest(name, tables)}",
            f"任务 {task!r} 检查的表 {name!r} 不在初始状态中",
        )
        for name, task in users.items()
    ]


def _url(spec: DatabaseSpec, folder: Path) -> URL:
    """Builds the database's URL. Error messages never show it, since it may hold a password."""
    if spec.url is None:
        return URL.create("sqlite")
    text = expand(spec.url)
    if not text.strip():
        raise InputError("the database's `url` is empty")
    try:
        is_file = "://" not in text and "@" not in text and "password=" not in text
        url = URL.create("sqlite", database=text) if is_file else make_url(text)
    except (ArgumentError, ValueError):
        raise InputError("the database's `url` is not of the form postgresql://user:password@host:5432/name") from None
    if "@" in (url.host or ""):
        raise InputError("in the database's `url`, write an @ in the password as %40")
    if url.get_backend_name() != "sqlite":
        return url
    if url.database in (None, "", ":memory:") and (spec.disposable or not spec.script):
        raise InputError("the database's `url` names no SQLite file")
    return URL.create(url.drivername, database=str(folder / (url.database or "")))


def _backend(url: URL, script: Script | None) -> Backend:
    kind = url.get_backend_name()
    if kind == "sqlite":
        return Sqlite(url, script)
    if kind in ("postgresql", "postgres"):
        require("psycopg", extra="postgres")
        from roadtest.world.sql.postgres import Postgres

        return Postgres(url, script)
    if kind in ("mysql", "mariadb"):
        require("pymysql", extra="mysql")
        from roadtest.world.sql.mysql import MySql

        return MySql(url, script)
    raise InputError(f"a world's database is SQLite, PostgreSQL or MySQL, not {kind!r}")
