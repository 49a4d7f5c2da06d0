"""The guard's store: a row for each conversation, in SQLite or PostgreSQL, shared by every process that opens it.

It uses the drivers directly, so that an agent does not import SQLAlchemy. Each transaction has a connection of its own,
which makes it safe across threads, forks and restarts of the database.
"""

import hmac
import json
import os
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Final

from msgspec import Struct

from roadtest.core.errors import InputError, require
from roadtest.core.files import private_file
from roadtest.core.jsonio import dumps, loads

KEY_VARIABLE: Final = "ROADTEST_GUARD_KEY"
_WAIT_SECONDS: Final = 10
_EXPIRY_INTERVAL_SECONDS: Final = 3600
_SETUP_LOCK: Final = 0x67756172
_TABLES: Final = (
    "CREATE TABLE IF NOT EXISTS roadtest_guard_key (id INTEGER PRIMARY KEY, salt TEXT NOT NULL, digest TEXT NOT NULL)",
    "CREATE TABLE IF NOT EXISTS roadtest_guard (id TEXT PRIMARY KEY, used_at BIGINT, allowed TEXT, events TEXT,"
    " expired INTEGER NOT NULL DEFAULT 0)",
    "CREATE INDEX IF NOT EXISTS roadtest_guard_used_at ON roadtest_guard (used_at)",
)


def fork_safe_lock() -> threading.RLock:
    """A lock that a fork waits for, so that the child never inherits it from a thread that the child lacks."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


_SQLITE_LOCK: Final = fork_safe_lock()
"""A SQLite connection must not be open during a fork."""


class Event(Struct, kw_only=True, omit_defaults=True):
    """What is shared of one call or user message: what rules need to know of it, and none of its text."""

    id: str
    tool: str | None = None
    """None for a message from the user."""
    hashes: dict[str, str] = {}
    """A keyed hash of each argument that a `per` or `same` names."""
    identity: str | None = None
    """A keyed hash that is equal for calls which the tool carries out only once."""
    amounts: dict[str, Any] = {}
    """The numbers and truth values that a package's check names."""
    meets: list[str] = []
    """The preconditions that it satisfies: the `first` of an `order`, or the `user_says` of a `confirmed`."""
    breaks: list[str] = []
    """The alternatives of an `any_of` that it broke."""
    finished: bool = False
    took_effect: bool = True
    """True until the call is known to have failed, so a call whose process dies stays counted."""
    refused: bool = False
    error: str | None = None


class History(Struct):
    """The shared state of one conversation."""

    events: list[Event]
    allowed_tools: list[str] | None = None
    expired: bool = False
    """Its earlier events were deleted for their age."""

    def put(self, event: Event) -> None:
        """Adds an event, or replaces the one with its id."""
        position = next((at for at, each in enumerate(self.events) if each.id == event.id), len(self.events))
        self.events[position : position + 1] = [event]


class StoreUnavailable(Exception):
    """The guard's store could not be read or written."""


class GuardStore:
    """Opens the store, and creates its tables if need be. Raises InputError."""

    def __init__(self, location: str, keep_days: float) -> None:
        self._keep_seconds, self._next_expiry = keep_days * 86400, 0.0
        scheme, is_url, rest = location.partition("://")
        if is_url and scheme.partition("+")[0] not in ("postgres", "postgresql"):
            raise InputError(f"the guard's store must be a file's path or a postgresql:// URL, not {scheme}://")
        self._url, self._path = f"postgresql://{rest}", None if is_url else Path(location).expanduser().absolute()
        self._driver: Any = require("psycopg", extra="postgres") if is_url else sqlite3
        try:
            if self._path is not None:
                private_file(self._path)
            self._key = self._set_up()
        except (OSError, StoreUnavailable) as error:
            name = self._path or "on PostgreSQL"
            raise InputError(f"cannot open the guard's store {name}: {error}; give another as `store=`") from None

    def hash(self, *parts: str) -> str:
        """A keyed hash of some texts, which is the same in every process that shares the store."""
        return hmac.digest(self._key, dumps(parts), "sha256").hex()[:32]

    @contextmanager
    def locked(self, conversation_id: str) -> Iterator[History]:
        """Yields a conversation's history and saves the changes to it. Other processes wait meanwhile."""
        self._expire()
        id = self.hash(conversation_id)
        with self._transaction() as execute:
            execute("INSERT INTO roadtest_guard (id) VALUES (?) ON CONFLICT DO NOTHING", id)
            query = "SELECT events, allowed, expired FROM roadtest_guard WHERE id = ?"
            events, allowed, expired = execute(query if self._path else f"{query} FOR UPDATE", id).fetchone()
            history = History(loads(events or "[]", list[Event]), json.loads(allowed or "null"), bool(expired))
            yield history
            saved = (dumps(history.events).decode(), dumps(history.allowed_tools).decode(), int(time.time()))
            execute("UPDATE roadtest_guard SET events = ?, allowed = ?, used_at = ? WHERE id = ?", *saved, id)

    def _expire(self) -> None:
        """Deletes the events of idle conversations. Their rows stay, so that they are not taken for new ones."""
        if (now := time.time()) < self._next_expiry:
            return
        self._next_expiry = now + _EXPIRY_INTERVAL_SECONDS
        statement = "UPDATE roadtest_guard SET events = NULL, used_at = NULL, expired = 1 WHERE used_at < ?"
        with suppress(StoreUnavailable), self._transaction() as execute:
            execute(statement, int(max(now - self._keep_seconds, 0)))

    def _set_up(self) -> bytes:
        """Creates the tables, and returns the key for hashes."""
        secret, salt = os.environ.get(KEY_VARIABLE, "").strip(), secrets.token_hex(32)

        def key_from(salt: str) -> bytes:
            return hmac.digest(salt.encode(), dumps(secret), "sha256")

        def digest_of(salt: str) -> str:
            return hmac.digest(key_from(salt), b"key", "sha256").hex()

        with self._transaction() as execute:
            if self._path is None:
                execute("SELECT pg_advisory_xact_lock(?)", _SETUP_LOCK)
            # Even where the index exists, PostgreSQL would hold up running workers to create it.
            if self._path or execute("SELECT to_regclass('roadtest_guard')").fetchone()[0] is None:
                for statement in _TABLES:
                    execute(statement)
            execute("INSERT INTO roadtest_guard_key VALUES (1, ?, ?) ON CONFLICT DO NOTHING", salt, digest_of(salt))
            salt, digest = execute("SELECT salt, digest FROM roadtest_guard_key").fetchone()
        if digest != digest_of(salt):
            raise InputError(f"the guard's store was created with another {KEY_VARIABLE}; every worker needs the same")
        return key_from(salt)

    @contextmanager
    def _transaction(self) -> Iterator[Any]:
        """Yields a function that executes a statement with `?` parameters. Raises `StoreUnavailable`."""
        try:
            with self._connection() as db:
                yield lambda sql, *values: db.execute(sql if self._path else sql.replace("?", "%s"), values or ())
                db.commit()
        except self._driver.Error as error:
            # An error about the URL's syntax quotes it, password included.
            is_safe = self._path is not None or isinstance(error, self._driver.OperationalError) or error.sqlstate
            raise StoreUnavailable(str(error).partition("\n")[0] if is_safe else type(error).__name__) from None

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        if self._path is None:
            with closing(self._driver.connect(self._url, connect_timeout=_WAIT_SECONDS)) as db:
                limits = ("statement_timeout", "idle_in_transaction_session_timeout")
                db.execute("; ".join(f"SET LOCAL {name} = '{_WAIT_SECONDS}s'" for name in limits))
                yield db
        else:
            uri = f"{self._path.as_uri()}?mode=rw"  # a file that has vanished is an error, and not a new store
            with _SQLITE_LOCK, closing(sqlite3.connect(uri, _WAIT_SECONDS, isolation_level=None, uri=True)) as db:
                db.execute("BEGIN IMMEDIATE")
                yield db
