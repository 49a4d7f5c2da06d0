"""Tracking the threads, tasks, timers and processes that an agent starts, so that their calls stay with its trial."""

import asyncio
import functools
import multiprocessing
import multiprocessing.process
import os
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache

from roadtest.agents.context import CURRENT, TrialContext
from roadtest.core.threads import running_loop

WAIT_SECONDS = 1.0
"""How long a turn waits for the work that the agent left running. Its calls in that time are ordinary calls."""
WATCH_SECONDS = 3.0
"""How long the run stays open after a trial that left work running, so that a late call can still count."""
POLL_SECONDS = 0.005
_PYTHON = re.compile(r"python|\.py\b", re.IGNORECASE)

ThreadOrTask = threading.Thread | asyncio.Task[Any]

_IN_WORKER: ContextVar[bool] = ContextVar("roadtest_in_worker", default=False)
"""True in code that roadtest's worker started. Outside a trial, such code is a hook, a check or the simulated user."""
_IN_WORLD: ContextVar[bool] = ContextVar("roadtest_in_world", default=False)
_THREAD: ContextVar[threading.Thread | None] = ContextVar("roadtest_thread", default=None)


@dataclass(frozen=True, slots=True)
class Caller:
    """Where a piece of the agent's code is running."""

    trial: TrialContext | None
    """The trial that started it. A thread or task that outlives its trial still names that one."""
    via: tuple[ThreadOrTask, ...]
    """The agent's own thread and the asyncio task that it runs in, where there are such."""


def current_caller() -> Caller | None:
    """Returns where the current code is running, or None if it is not the agent's code."""
    trial = CURRENT.get()
    if _IN_WORLD.get() or (trial is None and (_IN_WORKER.get() or _is_roadtests(threading.current_thread()))):
        return None
    task = asyncio.current_task() if running_loop() else None
    return Caller(trial, tuple(each for each in (_THREAD.get(), task) if each is not None))


class not_the_agent:
    """Wraps a call of a world's tool. Whatever that tool calls or starts is not the agent's doing."""

    def __enter__(self) -> None:
        self._token = _IN_WORLD.set(True)

    def __exit__(self, *_: object) -> None:
        _IN_WORLD.reset(self._token)


def is_running(work: ThreadOrTask) -> bool:
    return work.is_alive() if isinstance(work, threading.Thread) else not work.done()


async def wait_while(condition: Callable[[], bool], seconds: float = WAIT_SECONDS) -> None:
    """Waits until the condition is false, or the time is up."""
    deadline = time.monotonic() + seconds
    while condition() and time.monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)


@dataclass(frozen=True, slots=True)
class _Work:
    kind: str
    """What it runs: the name of its function, or of its program."""
    is_running: Callable[[], bool]


class BackgroundWork:
    """Knows which trial started each piece of background work. Make one in a worker, after importing the agent.

    Python passes context variables to asyncio tasks only, and says nothing of who started a thread or a process. So
    this wraps the functions that start them.
    """

    def __init__(self) -> None:
        self._work: dict[TrialContext, list[_Work]] = {}
        self._long_lived: set[str] = set()
        """The kinds of work that once outlasted the wait, such as an exporter or a keep-alive. None is waited for."""
        self._trial_by_pid: LRUCache[int, TrialContext] = LRUCache(256)
        self._pid_lock = threading.Lock()
        self._new_pythons: dict[int, TrialContext | None] = {
            child.pid or 0: None for child in multiprocessing.active_children()
        }
        """The Python processes that inherit none of this one's marks, each with the trial that started it."""
        self._loop: asyncio.AbstractEventLoop | None = None
        others = [thread for thread in threading.enumerate() if thread is not threading.main_thread()]
        self._has_own_threads = not all(map(_is_roadtests, others))
        _IN_WORKER.set(True)
        self._follow_threads()
        self._follow_processes()

    @contextmanager
    def tracking(self, trial: TrialContext) -> Iterator[None]:
        """Wraps a conversation. Afterwards it tells the trial how long a late call should be watched for."""
        if self._loop is None:
            self._loop = asyncio.get_running_loop()
            self._follow_loop(self._loop)
        self._work[trial] = []
        try:
            yield
        finally:
            with self._pid_lock:
                for pid in [pid for pid, owner in self._new_pythons.items() if owner is trial]:
                    if not process_is_running(pid):
                        del self._new_pythons[pid]
            if any(work.is_running() for work in self._work.pop(trial)):
                trial.watch_seconds = WATCH_SECONDS
            elif self._has_own_threads or self._long_lived:  # the agent may have handed them a job
                trial.watch_seconds = WAIT_SECONDS

    def has_work(self, trial: TrialContext) -> bool:
        """Whether the trial has started any background work."""
        return bool(self._work[trial])

    async def wait(self, trial: TrialContext) -> None:
        """Waits briefly for the work that the trial started, except for the kinds that are known to run on."""
        started = self._work[trial]

        def awaited() -> set[str]:
            return {work.kind for work in list(started) if work.kind not in self._long_lived and work.is_running()}

        await wait_while(lambda: bool(awaited()))
        self._long_lived |= awaited()

    def trial_of_process(self, *pids: int) -> TrialContext | None:
        """Returns the trial that started the first of these processes that any trial started."""
        with self._pid_lock:
            return next(filter(None, map(self._trial_by_pid.get, pids)), None)

    def may_have_used_new_python(self, trial: TrialContext) -> bool:
        """Whether the trial started a Python process that is no fork of this one, or could have handed work to one."""
        return any(owner is trial or process_is_running(pid) for pid, owner in list(self._new_pythons.items()))

    def _note(self, kind: str, still_running: Callable[[], bool]) -> None:
        trial = CURRENT.get()
        if trial is not None and not _IN_WORLD.get() and (started := self._work.get(trial)) is not None:
            started.append(_Work(kind, still_running))

    def _follow_threads(self) -> None:
        """Makes threads and executor jobs inherit their trial. They get none of the agent's own context variables."""
        start = threading.Thread.start
        submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

        @functools.wraps(start)
        def start_thread(thread: threading.Thread) -> None:
            trial = CURRENT.get()
            if trial is None or _is_roadtests(thread):
                return start(thread)
            target = getattr(thread, "_target", None) or getattr(thread, "function", None) or thread.run
            kind = f"{type(thread).__name__} {_name_of(target)}"
            vars(thread)["run"] = functools.partial(_run_with, (trial, False, _IN_WORLD.get(), thread), thread.run)
            start(thread)
            return self._note(kind, thread.is_alive)

        @functools.wraps(submit)
        def submit_job(pool: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
            variables = (CURRENT.get(), _IN_WORKER.get(), _IN_WORLD.get(), _THREAD.get())
            token = CURRENT.set(None)  # the pool's own threads belong to no trial, and are never waited for
            try:
                future = submit(pool, _run_with, variables, functools.partial(function, *args, **kwargs))
            finally:
                CURRENT.reset(token)
            self._note(f"job {_name_of(function)}", lambda: not future.done())
            return future

        threading.Thread.start = start_thread  # type: ignore[method-assign,assignment]
        ThreadPoolExecutor.submit = submit_job  # type: ignore[method-assign,assignment]

    def _follow_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        call_later = loop.call_later

        def create_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
            task = asyncio.Task(coroutine, loop=loop, **options)
            self._note(f"task {_name_of(coroutine)}", lambda: not task.done())
            return task

        def start_timer(delay: float, callback: Any, *args: Any, **options: Any) -> asyncio.TimerHandle:
            timer = call_later(delay, callback, *args, **options)
            wakes_a_task = str(getattr(callback, "__module__", "")).startswith("asyncio.futures")
            if delay < WAIT_SECONDS + WATCH_SECONDS and not wakes_a_task:
                due = timer.when() + 2 * POLL_SECONDS
                self._note(f"timer {_name_of(callback)}", lambda: not timer.cancelled() and loop.time() < due)
            return timer

        loop.set_task_factory(create_task)
        vars(loop)["call_later"] = start_timer

    def _follow_processes(self) -> None:
        start_process, open_process = multiprocessing.process.BaseProcess.start, subprocess.Popen.__init__

        @functools.wraps(start_process)
        def start(process: Any) -> None:
            kind = _name_of(process._target or process.run)
            start_process(process)
            self._note_process(kind, process.pid, new_python=getattr(process._popen, "method", None) != "fork")

        @functools.wraps(open_process)
        def popen(process: Any, *args: Any, **kwargs: Any) -> None:
            open_process(process, *args, **kwargs)
            self._note_process("program", process.pid, new_python=bool(_PYTHON.search(str(process.args))))

        multiprocessing.process.BaseProcess.start = start  # type: ignore[method-assign,assignment]
        subprocess.Popen.__init__ = popen  # type: ignore[method-assign,assignment]
        if real_fork := getattr(os, "fork", None):

            def fork() -> int:
                pid: int = real_fork()
                if pid:
                    self._note_process("fork", pid)
                return pid

            os.fork = fork

    def _note_process(self, kind: str, pid: int, *, new_python: bool = False) -> None:
        if (trial := CURRENT.get()) is not None and not _IN_WORLD.get():
            with self._pid_lock:
                self._trial_by_pid[pid] = trial
                if new_python:
                    self._new_pythons[pid] = trial
            self._note(f"process {kind}", functools.partial(process_is_running, pid))


def process_is_running(pid: int) -> bool:
    import psutil

    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def _run_with(values: tuple[Any, ...], job: Callable[[], Any]) -> Any:
    """Runs a job with roadtest's context variables set to these values."""
    variables: tuple[ContextVar[Any], ...] = (CURRENT, _IN_WORKER, _IN_WORLD, _THREAD)
    tokens = [variable.set(value) for variable, value in zip(variables, values, strict=True)]
    try:
        return job()
    finally:
        for variable, token in zip(variables, tokens, strict=True):
            variable.reset(token)


def _name_of(function: Any) -> str:
    return str(getattr(function, "__qualname__", type(function).__name__))


def _is_roadtests(thread: threading.Thread) -> bool:
    return thread.name.startswith("roadtest")
