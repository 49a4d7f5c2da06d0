"""Where a piece of the agent's code is running from: which trial, and by way of which thread or task."""

import asyncio
import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from roadtest.agents.context import CURRENT, TrialContext
from roadtest.host.threads import running_loop

Carrier = threading.Thread | asyncio.Task[Any] | Future[Any]

RUNNER: ContextVar[bool] = ContextVar("roadtest_runner", default=False)
"""True in the worker's own context and all that derives from it. With no episode, it is a hook or a check."""
IN_WORLD: ContextVar[bool] = ContextVar("roadtest_in_world", default=False)
"""True inside one of the world's tools, whose doings are not the agent's."""
_THREAD: ContextVar[threading.Thread | None] = ContextVar("roadtest_thread", default=None)


@dataclass(frozen=True, slots=True)
class Origin:
    episode: TrialContext | None
    """The trial that this code descends from. A thread or task that outlives its trial still names that one."""
    carriers: tuple[Carrier, ...]
    """The thread that the agent started and the task, through which it descends."""


def origin() -> Origin | None:
    """None if the code that is running is not the agent's."""
    episode = CURRENT.get()
    if IN_WORLD.get() or (episode is None and (RUNNER.get() or _is_ours(threading.current_thread()))):
        return None
    task = asyncio.current_task() if running_loop() else None
    return Origin(episode, tuple(each for each in (_THREAD.get(), task) if each is not None))


def is_running(carrier: Carrier) -> bool:
    return carrier.is_alive() if isinstance(carrier, threading.Thread) else not carrier.done()


def follow_threads(on_start: Callable[[TrialContext, Carrier], None]) -> None:
    """Makes threads and executor jobs inherit their trial, as tasks do. None of the agent's own context is passed."""
    start = threading.Thread.start
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @functools.wraps(start)
    def start_thread(thread: threading.Thread) -> None:
        episode = CURRENT.get()
        if episode is None or _is_ours(thread):
            return start(thread)
        vars(thread)["run"] = functools.partial(_within, (episode, False, IN_WORLD.get(), thread), thread.run)
        start(thread)
        return None if IN_WORLD.get() else on_start(episode, thread)

    @functools.wraps(submit)
    def submit_job(pool: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        episode = CURRENT.get()
        job = functools.partial(function, *args, **kwargs)
        token = CURRENT.set(None)  # a pool's own threads belong to no trial
        try:
            future = submit(pool, _within, (episode, RUNNER.get(), IN_WORLD.get(), _THREAD.get()), job)
        finally:
            CURRENT.reset(token)
        if episode is not None and not IN_WORLD.get():
            on_start(episode, future)
        return future

    threading.Thread.start = start_thread  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submit_job  # type: ignore[method-assign,assignment]


def _within(values: tuple[Any, ...], job: Callable[[], Any]) -> Any:
    variables: tuple[ContextVar[Any], ...] = (CURRENT, RUNNER, IN_WORLD, _THREAD)
    tokens = [variable.set(value) for variable, value in zip(variables, values, strict=True)]
    try:
        return job()
    finally:
        for variable, token in zip(variables, tokens, strict=True):
            variable.reset(token)


def _is_ours(thread: threading.Thread) -> bool:
    return thread.name.startswith("roadtest")
