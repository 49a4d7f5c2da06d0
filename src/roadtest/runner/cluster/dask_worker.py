"""What runs inside a Dask worker: one local pool for each run, fed by that run's Dask tasks."""

import tempfile
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from roadtest.core.errors import InputError, require
from roadtest.runner.cluster.bundle import JobBundle, unpack
from roadtest.runner.journal_folder import JournalFolder
from roadtest.runner.plans import TrialPlan
from roadtest.runner.pool import LocalPool
from roadtest.runner.protocol import AgentLoaded, AttemptGraded, Outcome, WorkerCrash
from roadtest.suite.spec.task import Task
from roadtest.world.loading import LoadedWorld, load_world
from roadtest.world.state import StateSource

_IDLE_SECONDS = 30.0
"""A pool closes by itself after this long without work, in case its run was killed."""

_Result = Future[AttemptGraded | WorkerCrash]
_pools: dict[str, "PoolThread"] = {}
_lock = threading.Lock()


@dataclass(slots=True)
class Progress:
    """What has happened on one machine since it was last asked."""

    journals: dict[str, list[bytes]] = field(default_factory=dict)
    """The journals that have grown, by trial id."""
    late_results: list[Outcome] = field(default_factory=list)


class PoolThread(threading.Thread):
    """Owns one run's `LocalPool` on this machine."""

    def __init__(self, bundle: JobBundle) -> None:
        super().__init__(daemon=True, name="roadtest-pool")
        self.loaded: Future[AgentLoaded] = Future()
        self.requests: SimpleQueue[tuple[TrialPlan, Task, _Result]] = SimpleQueue()
        self.shutting_down = False
        self._bundle = bundle
        self._results: dict[TrialPlan, _Result] = {}
        self._tasks: dict[str, Task] = {}
        self._late_results: list[Outcome] = []
        self._journal_sizes: dict[TrialPlan, int] = {}

    def run(self) -> None:
        error: Exception = InputError("the run has ended")
        try:
            with ExitStack() as stack:
                pool = stack.enter_context(closing(self._make_pool(stack)))
                self.loaded.set_result(pool.start())
                self._serve(pool)
        except Exception as caught:
            error = caught
        with _lock:
            self._unregister()
        self._take_requests()
        futures: list[Future[Any]] = [self.loaded, *self._results.values()]
        for future in futures:
            if not future.done():
                future.set_exception(error)

    def progress(self) -> Progress:
        """May be called from another thread."""
        progress = Progress(late_results=[self._late_results.pop(0) for _ in range(len(self._late_results))])
        plans = list(self._results)
        sizes, journals = {}, self._journals.lines(plan.id for plan in plans)
        for plan in plans:
            sizes[plan] = len(lines := journals.get(plan.id, []))
            if sizes[plan] > self._journal_sizes.get(plan, 0):
                progress.journals[plan.id] = lines
        self._journal_sizes = sizes
        return progress

    def _make_pool(self, stack: ExitStack) -> LocalPool:
        bundle = self._bundle
        if (here := version("roadtest")) != bundle.roadtest_version:
            raise InputError(f"a cluster worker has roadtest {here}, and this is {bundle.roadtest_version}")
        folder, self._journals = _temporary_folder(stack), JournalFolder(_temporary_folder(stack))
        unpack(bundle, folder)
        job = replace(bundle.job, folder=folder)
        world = load_world(job.suite, folder) if bundle.external_world else LoadedWorld({}, StateSource())
        return LocalPool(job, stack.enter_context(closing(world)), self._journals)

    def _serve(self, pool: LocalPool) -> None:
        busy_at = time.monotonic()
        while not self.shutting_down:
            pool.submit(self._take_requests())
            for plan, outcome in pool.poll(0.01):
                if plan in self._results:
                    self._journals.release([plan.id])
                    self._results.pop(plan).set_result(outcome)
                else:
                    self._late_results.append((plan, outcome))
            if self._results:
                busy_at = time.monotonic()
            elif time.monotonic() - busy_at > _IDLE_SECONDS:
                with _lock:
                    if self.requests.empty():
                        self._unregister()
                        return

    def _take_requests(self) -> list[tuple[TrialPlan, Task]]:
        """Takes the waiting requests. They share one copy of each task, so that a worker is sent it only once."""
        batch = []
        with suppress(Empty):
            while True:
                plan, task, result = self.requests.get_nowait()
                self._results[plan] = result
                batch.append((plan, self._tasks.setdefault(task.id, task)))
        return batch

    def _unregister(self) -> None:
        if _pools.get(self._bundle.key) is self:
            del _pools[self._bundle.key]


def prepare(bundle: JobBundle) -> AgentLoaded:
    """A Dask task that loads the agent."""
    _free_dask_thread()
    with _lock:
        pool = _pool_for(bundle)
    return pool.loaded.result()


def run_attempt(bundle: JobBundle, plan: TrialPlan, task: Task) -> tuple[str, AgentLoaded, AttemptGraded | WorkerCrash]:
    """A Dask task that runs one attempt. Also returns the address of this machine, and what it has loaded."""
    _free_dask_thread()
    result: _Result = Future()
    with _lock:
        pool = _pool_for(bundle)
        pool.requests.put((copy(plan), task, result))
    return require("distributed", extra="cluster").get_worker().address, pool.loaded.result(), result.result()


def progress(key: str) -> Progress:
    pool = _pools.get(key)
    return pool.progress() if pool is not None and pool.loaded.done() else Progress()


def shutdown(key: str) -> None:
    if (pool := _pools.get(key)) is not None:
        pool.shutting_down = True


def _pool_for(bundle: JobBundle) -> PoolThread:
    """Call it with the lock held."""
    if bundle.key not in _pools:
        _pools[bundle.key] = PoolThread(bundle)
        _pools[bundle.key].start()
    return _pools[bundle.key]


def _free_dask_thread() -> None:
    """The calling task only waits, so it gives its place in Dask's thread pool to the next trial."""
    require("distributed", extra="cluster").secede()


def _temporary_folder(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="roadtest-", ignore_cleanup_errors=True)))
