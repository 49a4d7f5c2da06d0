"""The event loop for a world that lives outside this process.

The world's async hooks, tools and MCP sessions all run on it, so they can share clients, and an agent that blocks
the worker's own loop cannot delay a teardown.
"""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from roadtest.core.text import Text

T = TypeVar("T")


class WorldLoop:
    """An event loop on a daemon thread, started on first use.

    An anyio portal would not do: starting a task and closing the portal both wait for the loop, which a tool may
    block.
    """

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Schedules a coroutine, without waiting for it."""
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_run_loop, args=(self._loop,), daemon=True, name="roadtest-world").start()
            return asyncio.run_coroutine_threadsafe(work, self._loop)

    def finish(self, result: Any, pending: set[Future[Any]]) -> Any:
        """Returns `result`, awaiting it first if it is awaitable. While it runs, its future is in `pending`."""
        if not inspect.isawaitable(result):
            return result
        future = self.start(_without_exit(result))
        pending.add(future)
        try:
            return future.result()
        finally:
            pending.discard(future)

    def close(self) -> None:
        with self._lock:
            loop, self._loop = self._loop, None
        if loop is not None:
            loop.call_soon_threadsafe(loop.stop)


async def _without_exit(work: Awaitable[T]) -> T:
    """Awaits `work`, and turns the exceptions that would stop the loop into RuntimeError."""
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(Text(f"it raised {error!r}", f"抛出了 {error!r}")) from error


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    try:
        loop.run_forever()
    finally:
        loop.close()
