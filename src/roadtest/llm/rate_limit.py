"""A limit on the rate of requests, which every process of one user on one machine shares."""

import asyncio
import os
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from roadtest.core.errors import InfraError, describe


class RateLimiter:
    """Keeps `60 / per_minute` seconds between the requests that share a `key`.

    Only the time of the last request is shared. Nothing is reserved, so a process that dies holds up no other.
    """

    def __init__(self, key: str, per_minute: float) -> None:
        self._key = key
        self._gap = 60 / per_minute
        self._queue = asyncio.Lock()

    async def wait(self) -> None:
        async with self._queue:
            while (seconds := self._take()) > 0:
                await asyncio.sleep(seconds)

    def _take(self) -> float:
        """Takes the next turn and returns 0, or else says how long it is until then."""
        try:
            with closing(sqlite3.connect(_ledger(), timeout=30, isolation_level=None)) as db:
                db.execute("PRAGMA synchronous = OFF")
                db.execute("BEGIN IMMEDIATE")
                db.execute("CREATE TABLE IF NOT EXISTS requests (key TEXT PRIMARY KEY, last REAL)")
                row = db.execute("SELECT last FROM requests WHERE key = ?", (self._key,)).fetchone()
                now = time.time()
                if row and 0 <= (since := now - row[0]) < self._gap:
                    return float(self._gap - since)
                db.execute("REPLACE INTO requests VALUES (?, ?)", (self._key, now))
                db.execute("COMMIT")
                return 0
        except (OSError, sqlite3.Error) as error:
            raise InfraError(f"requests_per_minute needs a file in the temporary folder: {describe(error)}") from None


def _ledger() -> Path:
    owner = os.getuid() if hasattr(os, "getuid") else 0  # on Windows, each user has a temporary folder
    folder = Path(tempfile.gettempdir(), f"roadtest-{owner}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != owner:
        raise PermissionError(f"{folder} belongs to another user")
    return folder / "pace.db"
