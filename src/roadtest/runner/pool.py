"""The local executor: worker processes that each run many trials, and finding the trial at fault when one dies."""

import contextlib
import logging
import os
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

import psutil

from roadtest.core.errors import InputError
from roadtest.core.processes import ChildProcess, Inbox, ProcessGroup, describe_exit
from roadtest.core.text import Text
from roadtest.runner.jobs import Job
from roadtest.runner.journal import JournalContents, JournalPlace, parse_journal, split_journals
from roadtest.runner.journal_folder import JournalFolder
from roadtest.runner.plans import TrialPlan
from roadtest.runner.protocol import (
    AgentLoaded,
    Assignment,
    AttemptFinished,
    AttemptRegraded,
    LoopBlocked,
    Outcome,
    WorkerCrash,
    WorkerFailed,
    WorkerInit,
)
from roadtest.suite.spec.task import Task
from roadtest.world.loading import LoadedWorld
from roadtest.world.recorder import overtime_text

log = logging.getLogger(__name__)

_START_SECONDS = 600.0
_SILENCE_GRACE = 5.0
_SILENT_GRADING_SECONDS = 60.0
_CHECK_EVERY = 0.25
_KILLED_FROM_OUTSIDE = (-9, -15)
_MAX_FAILED_STARTS = 3
_UNLIMITED = 1 << 30


@dataclass(slots=True)
class _Attempt:
    key: str
    plan: TrialPlan
    task: Task
    journal: JournalPlace

    def progress(self) -> JournalContents:
        return parse_journal(self.plan, split_journals(self.journal.path).get(self.journal.number, []))


@dataclass(slots=True, eq=False)
class _Worker:
    """What the pool knows of one worker process."""

    process: ChildProcess
    runs_preflight: bool
    in_flight: dict[str, _Attempt] = field(default_factory=dict)
    limits: dict[str, int] = field(default_factory=dict)
    """The `max_trials_per_worker` of the attempts in flight that have one."""
    tasks_sent: dict[str, Task] = field(default_factory=dict)
    ready: bool = False
    tainted: bool = False
    """It runs code that cannot be stopped. It gets no new trials, and is replaced."""
    loop_blocked: bool = False
    unresponsive: bool = False
    """It was killed because its heartbeat stopped."""

    def has_room_for(self, plan: TrialPlan) -> bool:
        limits = [plan.max_trials_per_worker or _UNLIMITED, *self.limits.values()]
        return len(self.in_flight) < min(limits)

    def assign(self, attempt: _Attempt) -> Assignment:
        """Counts an attempt as this worker's, and returns the message to send it."""
        task = attempt.task
        is_new = self.tasks_sent.get(task.id) is not task
        self.tasks_sent[task.id] = task
        self.in_flight[attempt.key] = attempt
        if attempt.plan.max_trials_per_worker:
            self.limits[attempt.key] = attempt.plan.max_trials_per_worker
        return Assignment(attempt.key, attempt.plan, task if is_new else None, attempt.journal)


class LocalPool:
    """Runs trials in worker processes on this machine, and replaces the workers that die or hang."""

    def __init__(self, job: Job, world: LoadedWorld, journals: JournalFolder | None = None) -> None:
        """The caller releases the trials in `journals`. Without it, each journal ends with its attempt."""
        self._job, self._world, self._callers_journals = job, world, journals
        self._patience = 60.0 if world.source.external else 1.0
        self._group = ProcessGroup(self._patience)
        self._inbox: Inbox = SimpleQueue()
        self._workers: dict[ChildProcess, _Worker] = {}
        self._waiting: deque[tuple[TrialPlan, Task]] = deque()
        self._loaded: AgentLoaded | None = None
        self._failed_starts = 0
        self._checked_at = 0.0
        self._clean_up = contextlib.ExitStack()

    def start(self) -> AgentLoaded:
        self._clean_up.enter_context(self._group)
        self._journals = self._callers_journals or JournalFolder(self._group.scratch)
        self._spawn_workers()
        while self._loaded is None:
            self.poll(_CHECK_EVERY)
        return self._loaded

    def submit(self, batch: Sequence[tuple[TrialPlan, Task]]) -> None:
        self._waiting += batch
        self._dispatch()

    def poll(self, timeout: float) -> list[Outcome]:
        outcomes: list[Outcome] = []
        with contextlib.suppress(Empty):
            process, message = self._inbox.get(timeout=min(timeout, _CHECK_EVERY))
            while True:
                if process in self._workers:
                    outcomes += self._handle_message(self._workers[process], message)
                process, message = self._inbox.get_nowait()
        if time.monotonic() - self._checked_at > _CHECK_EVERY:
            self._kill_unresponsive()
        self._dispatch()
        return outcomes

    def memory(self) -> int | None:
        total = 0
        for child in self._workers:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(child.pid)
                total += sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
        return total or None

    def close(self) -> None:
        workers, self._workers = list(self._workers.values()), {}
        try:
            with self._clean_up:
                for worker in workers:
                    worker.process.close_input()
                deadline = time.monotonic() + self._patience
                for worker in workers:
                    worker.process.wait(deadline - time.monotonic() if worker.ready else 0)
        finally:
            for worker in workers:
                if worker.process.exit_status != 0:
                    self._abandon_worlds(worker)

    def _spawn_workers(self) -> None:
        while sum(not worker.tainted for worker in self._workers.values()) < self._job.workers:
            preflight = self._loaded is None and not any(each.runs_preflight for each in self._workers.values())
            process = self._group.start("roadtest.runner.worker", self._inbox)
            process.send(WorkerInit(self._job, preflight))
            self._workers[process] = _Worker(process, preflight)
            log.debug("worker %d started, and is loading the agent", process.pid)

    def _dispatch(self) -> None:
        """Gives each waiting attempt, in order, to the least busy worker that has room for it."""
        if not self._waiting:
            return
        self._spawn_workers()
        usable = [worker for worker in self._workers.values() if worker.ready and not worker.tainted]
        batches: defaultdict[ChildProcess, list[Assignment]] = defaultdict(list)
        while self._waiting:
            with_room = [worker for worker in usable if worker.has_room_for(self._waiting[0][0])]
            if not with_room:
                break
            worker, (plan, task) = min(with_room, key=lambda each: len(each.in_flight)), self._waiting.popleft()
            key = os.urandom(16).hex()
            journal = self._journals.add(plan.id if self._callers_journals else key, worker.process.pid)
            batches[worker.process].append(worker.assign(_Attempt(key, plan, task, journal)))
            log.debug("trial %s started on worker %d", plan.id, worker.process.pid)
        for process, batch in batches.items():
            process.send(batch)

    def _handle_message(self, worker: _Worker, message: Any) -> list[Outcome]:
        match message:
            case AttemptFinished() if message.key in worker.in_flight:
                attempt = worker.in_flight.pop(message.key)
                worker.limits.pop(message.key, None)
                self._discard_journal(attempt)
                worker.tainted |= message.tainted
                if worker.tainted and not worker.in_flight:
                    self._remove_worker(worker)
                return [(attempt.plan, message.result)]
            case AttemptRegraded():
                return [(message.plan, message.result)]
            case AgentLoaded():
                self._mark_ready(worker, message)
            case WorkerFailed():
                raise InputError(*message.problems)
            case LoopBlocked():
                worker.loop_blocked = worker.tainted = True
            case None:
                worker.process.wait(1)
                return self._remove_worker(worker)
        return []

    def _mark_ready(self, worker: _Worker, loaded: AgentLoaded) -> None:
        log.debug("worker %d is ready", worker.process.pid)
        worker.ready, self._failed_starts = True, 0
        if worker.runs_preflight:
            self._loaded = loaded
        elif self._loaded is not None and loaded.versions != self._loaded.versions:
            raise InputError("the agent changed during the run, so its trials would be of two versions; run it again")

    def _kill_unresponsive(self) -> None:
        """Kills what is left of workers that have exited or gone silent, so that their pipes close."""
        now = time.monotonic()
        was_suspended, self._checked_at = now - self._checked_at > _SILENCE_GRACE, now
        for process, worker in self._workers.items():
            if was_suspended:  # the silence was this process's own
                process.last_heard = now
            if process.exit_status is not None:
                process.stop()
            elif _silent_too_long(worker, now - process.last_heard):
                log.debug("worker %d has been silent for %.0f s", process.pid, now - process.last_heard)
                worker.unresponsive = True
                process.stop()

    def _remove_worker(self, worker: _Worker) -> list[Outcome]:
        """Ends a worker, and returns a crash for each attempt that it was running."""
        del self._workers[worker.process]
        status = worker.process.stop()
        log.debug("worker %d %s with %d in flight", worker.process.pid, describe_exit(status), len(worker.in_flight))
        self._abandon_worlds(worker)
        if not worker.ready:
            self._failed_starts += 1
            if status not in _KILLED_FROM_OUTSIDE or worker.unresponsive or self._failed_starts > _MAX_FAILED_STARTS:
                how = f"hung for {_START_SECONDS:g} s" if worker.unresponsive else describe_exit(status).en
                raise InputError(f"the process that was loading agent {self._job.agent!r} {how}")
            self._spawn_workers()
        crashes: list[Outcome] = []
        for attempt in worker.in_flight.values():
            crashes.append((attempt.plan, _crash(worker, status, attempt)))
            self._discard_journal(attempt)
        return crashes

    def _abandon_worlds(self, worker: _Worker) -> None:
        for attempt in worker.in_flight.values():
            self._world.source.abandon(attempt.task, attempt.key)

    def _discard_journal(self, attempt: _Attempt) -> None:
        if self._callers_journals is None:
            self._journals.release([attempt.key])


def _silent_too_long(worker: _Worker, seconds: float) -> bool:
    """Whether a worker has outlasted the time budget of one of its trials. Grading gets longer."""
    attempts = worker.in_flight.values()
    if seconds <= min((each.task.budget.seconds + _SILENCE_GRACE for each in attempts), default=_START_SECONDS):
        return False
    return seconds > _SILENT_GRADING_SECONDS or not any(each.progress().finished for each in attempts)


def _crash(worker: _Worker, status: int, attempt: _Attempt) -> WorkerCrash:
    """Decides whether an attempt is at fault for its worker's death.

    It is only if it was alone there. A kill from outside must happen twice, since an operator may have sent it.
    """
    journal, plan = attempt.progress(), attempt.plan
    trace, budget = journal.trace, attempt.task.budget.seconds
    from_outside = status in _KILLED_FROM_OUTSIDE and not worker.unresponsive
    alone = len(worker.in_flight) == 1 and not worker.tainted
    blamed = alone and (plan.max_trials_per_worker == 1 or not from_outside)
    limit = plan.max_trials_per_worker if worker.loop_blocked else max(len(worker.in_flight) // 4, 1)
    if journal.finished:
        return WorkerCrash(journal, blamed, max_trials_per_worker=limit)
    blamed = blamed and bool(trace.steps)
    if blamed and worker.unresponsive:
        trace.end("over_time", overtime_text(budget))
        trace.seconds = budget
    elif blamed:
        trace.end("crashed", Text("the agent's process ", "智能体进程") + describe_exit(status))
    elif worker.loop_blocked:
        trace.end(trace.ending, Text("another trial held up its worker", "其工作进程被另一个试验阻塞"))
    else:
        trace.end(trace.ending, Text("its worker ", "其工作进程") + describe_exit(status))
    is_suspect = bool(trace.steps) and not (from_outside or worker.tainted)
    suspects = frozenset(each.plan.id for each in worker.in_flight.values() if is_suspect)
    return WorkerCrash(journal, blamed, suspects, limit)
