"""Calls blocking code from coroutines, and coroutines from blocking code."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable, Coroutine
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_Job = tuple[Callable[[], Any], "asyncio.Future[Any]"]
_idle_threads: list[SimpleQueue[_Job]] = []


def run_coroutine(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None) -> T:
    """Runs a coroutine from blocking code, and returns its result. The caller's thread may have a running loop.

    It runs on `loop` if that belongs to another thread, and otherwise on a new loop.
    """
    if loop is not None and loop is not running_loop():
        return asyncio.run_coroutine_threadsafe(work, loop).result()
    from anyio.from_thread import start_blocking_portal

    with start_blocking_portal() as portal:
        result: T = portal.call(lambda: work)
    return result


async def in_thread(function: Callable[[], T]) -> T:
    """Runs a blocking function on a daemon thread, starting a new thread if none is idle.

    The thread pools of asyncio and anyio are joined at exit, so with them a hung agent would keep the process alive.
    """
    future: asyncio.Future[tuple[T, BaseException | None]] = asyncio.get_running_loop().create_future()
    try:
        jobs = _idle_threads.pop()
    except IndexError:
        jobs = SimpleQueue()
        threading.Thread(target=_run_jobs, args=(jobs,), daemon=True, name="roadtest").start()
    context = contextvars.copy_context()
    jobs.put((lambda: context.run(function), future))
    result, error = await future
    if error is not None:
        raise error
    return result


def _run_jobs(jobs: SimpleQueue[_Job]) -> None:
    while True:
        function, future = jobs.get()
        try:
            outcome = (function(), None)
        except BaseException as error:
            outcome = (None, error)  # type: ignore[assignment]
        _idle_threads.append(jobs)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            future.get_loop().call_soon_threadsafe(set_result_once, future, outcome)
        del function, future, outcome


def set_result_once(future: "asyncio.Future[T]", result: T) -> None:
    """Sets a future's result, unless it is already done or cancelled."""
    if not future.done():
        future.set_result(result)


def running_loop() -> asyncio.AbstractEventLoop | None:
    """Returns the event loop that is running on this thread, if there is one."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
