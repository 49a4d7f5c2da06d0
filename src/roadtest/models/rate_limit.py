"""Limits the rate of requests to a model, across all of one user's processes on this machine."""

import asyncio
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from roadtest.core.errors import InfraError, describe
from roadtest.core.text import Text

_LOCK_SECONDS = 30


class RateLimiter:
    """Keeps `60 / per_minute` seconds between the requests that share a `key`.

    Processes share only the time of the last request, in a file. Nothing is reserved in advance, so a process that
    dies delays no other.
    """

    def __init__(self, key: str, per_minute: float) -> None:
        self._key = key
        self._interval = 60 / per_minute
        self._queue = asyncio.Lock()

    async def wait(self) -> None:
        """Returns when the next request may be sent."""
        async with self._queue:
            try:
                while (seconds := self._try_to_start()) > 0:
                    await asyncio.sleep(seconds)
            except OSError as error:
                raise InfraError(
                    Text(
                        f"requests_per_minute needs a file in the temporary folder: {describe(error)}",
                        f"`requests_per_minute` 需要在临时目录中创建文件：{describe(error)}",
                    )
                ) from None

    def _try_to_start(self) -> float:
        """Records a request and returns 0 if one may start now. Otherwise returns the seconds left to wait."""
        from filelock import FileLock

        last_request = _private_folder() / f"{self._key}.last"
        with FileLock(last_request.with_suffix(".lock"), timeout=_LOCK_SECONDS, poll_interval=0.002):
            now = time.time()
            with suppress(FileNotFoundError, ValueError):
                elapsed = now - float(last_request.read_bytes())
                if 0 <= elapsed < self._interval:
                    return self._interval - elapsed
            last_request.write_text(repr(now), encoding="ascii")
            return 0


def _private_folder() -> Path:
    owner = os.getuid() if hasattr(os, "getuid") else 0  # on Windows, each user has a temporary folder
    folder = Path(tempfile.gettempdir(), f"roadtest-{owner}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != owner:
        raise PermissionError(f"{folder} belongs to another user")
    return folder
