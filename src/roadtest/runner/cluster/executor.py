"""The Dask executor. Each attempt is one Dask task, so that it is stored as soon as it ends."""

import contextlib
import logging
import time
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from roadtest.core.errors import InputError, describe, require
from roadtest.core.text import Text
from roadtest.runner.cluster import dask_worker
from roadtest.runner.cluster.bundle import JobBundle, pack
from roadtest.runner.jobs import Job
from roadtest.runner.journal import first_line, parse_journal
from roadtest.runner.journal_folder import JournalFolder
from roadtest.runner.plans import TrialPlan
from roadtest.runner.protocol import AgentLoaded, Outcome, WorkerCrash
from roadtest.suite.spec.task import Task
from roadtest.world.loading import LoadedWorld

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 15
_NO_WORKER_SECONDS = 300.0
_SYNC_SECONDS = 0.5


@dataclass(slots=True)
class _RemoteAttempt:
    plan: TrialPlan
    future: Any
    machine: str | None
    journal: Sequence[bytes] = ()
    """The latest copy of its journal, from `machine`."""

    def crash(self) -> Outcome:
        journal = parse_journal(self.plan, self.journal)
        if not journal.finished:
            journal.trace.end(journal.trace.ending, Text("its cluster worker died", "其集群工作节点已退出"))
        return self.plan, WorkerCrash(journal)


class DaskExecutor:
    """Runs trials on a Dask cluster, and copies their journals here so that they outlive a machine."""

    def __init__(
        self, address: str, job: Job, world: LoadedWorld, journals: JournalFolder | None, store_file: Path | None
    ) -> None:
        self._distributed = require("distributed", extra="cluster")
        if not world.source.resets:
            raise InputError("a cluster reruns the trials of a machine that dies, and nothing resets this world")
        if getattr(job.suite.agents[job.agent], "gateway", None):
            raise InputError("an agent with `gateway` has one endpoint, so its trials cannot be spread over a cluster")
        self._address, self._journals = address, journals
        self._bundle = pack(job, world.source.external, store_file)
        self._client: Any = None
        self._ended: SimpleQueue[_RemoteAttempt] = SimpleQueue()
        self._in_flight: dict[str, _RemoteAttempt] = {}
        self._late_results: list[Outcome] = []
        self._machines: list[str] = []
        self._synced_at = self._had_machines_at = time.monotonic()

    def start(self) -> AgentLoaded:
        log.debug("connecting to the Dask scheduler")
        try:
            self._client = self._distributed.Client(self._address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {self._address}: {error}") from None
        with warnings.catch_warnings():  # it goes in the graph and is not scattered, so that it outlives any worker
            warnings.filterwarnings("ignore", "Sending large graph")
            self._sent_bundle = self._client.submit(partial(_identity, self._bundle), key=f"suite-{self._bundle.key}")
        first = self._client.submit(dask_worker.prepare, self._sent_bundle, pure=False)
        self._sync()
        while not first.done():
            self.poll(0.05)
        loaded: AgentLoaded = self._result(first)
        self._versions = loaded.versions
        return loaded

    def submit(self, batch: Sequence[tuple[TrialPlan, Task]]) -> None:
        """Sends each trial to the machine that has the fewest, since Dask cannot balance tasks that only wait."""
        load = Counter(attempt.machine for attempt in self._in_flight.values()) if batch else Counter()
        for plan, task in batch:
            if self._journals and (plan.attempts or plan.finished_trace):  # no copy here may show those yet
                self._journals.keep_copy(plan.id, [first_line(plan)])
            machine = min(self._machines, key=load.__getitem__, default=None)
            load[machine] += 1
            where = {"workers": [machine], "allow_other_workers": True} if machine else {}
            future = self._client.submit(dask_worker.run_attempt, self._sent_bundle, plan, task, pure=False, **where)
            self._in_flight[plan.id] = _RemoteAttempt(plan, future, machine)
            self._await(self._in_flight[plan.id])
            log.debug("trial %s sent to %s", plan.id, machine or "the scheduler")

    def poll(self, timeout: float) -> list[Outcome]:
        ended: list[_RemoteAttempt] = []
        with contextlib.suppress(Empty):
            ended.append(self._ended.get(timeout=timeout))
            while True:
                ended.append(self._ended.get_nowait())
        outcomes = self._sync() if time.monotonic() - self._synced_at > _SYNC_SECONDS or not self._in_flight else []
        for attempt in ended:
            if self._in_flight.get(attempt.plan.id) is not attempt:
                continue
            if attempt.future.done():
                outcomes.append(self._outcome(attempt))
            else:  # its result was lost with a machine before it was fetched, and is being made again
                self._await(attempt)
        # A late result replaces the trial's first, so it must come after that.
        outcomes += [each for each in self._late_results if each[0].id not in self._in_flight]
        self._late_results = [each for each in self._late_results if each[0].id in self._in_flight]
        return outcomes

    def memory(self) -> None:
        return None

    def close(self) -> None:
        if self._client is None:
            return
        with contextlib.suppress(Exception):  # the pools also close by themselves when idle
            self._sync()
            self._client.cancel([attempt.future for attempt in self._in_flight.values()])
            self._client.run(dask_worker.shutdown, self._bundle.key, on_error="ignore", callback_timeout=5)
        self._client.close()
        self._client = None

    def _await(self, attempt: _RemoteAttempt) -> None:
        attempt.future.add_done_callback(lambda _: self._ended.put(attempt))

    def _outcome(self, attempt: _RemoteAttempt) -> Outcome:
        del self._in_flight[attempt.plan.id]
        try:
            machine, loaded, outcome = self._result(attempt.future)
        except self._distributed.KilledWorker:
            return attempt.crash()
        if loaded.versions != self._versions:
            raise InputError("the cluster's workers load different versions of the agent")
        if attempt.journal and machine != attempt.machine:  # Dask ran it again before the death was noticed here
            return attempt.crash()
        return attempt.plan, outcome

    def _result(self, future: Any) -> Any:
        try:
            return future.result()
        except (InputError, self._distributed.KilledWorker):
            raise
        except Exception as error:
            raise InputError(f"the cluster at {self._address} failed: {describe(error)}") from None

    def _sync(self) -> list[Outcome]:
        """Fetches each machine's progress, and returns a crash for each attempt whose machine has gone."""
        self._synced_at = time.monotonic()
        try:
            self._machines = list(self._client.nthreads())
            news = self._client.run(dask_worker.progress, self._bundle.key, on_error="ignore", callback_timeout=30)
        except Exception as error:
            raise InputError(f"lost the Dask scheduler at {self._address}: {describe(error)}") from None
        if self._machines:
            self._had_machines_at = self._synced_at
        elif self._synced_at - self._had_machines_at > _NO_WORKER_SECONDS:
            raise InputError(f"the cluster at {self._address} has had no worker for {_NO_WORKER_SECONDS:g} s")
        for machine, progress in news.items():
            self._late_results += progress.late_results
            for trial_id, journal in progress.journals.items():
                self._copy_journal(trial_id, machine, journal)
        # Dask would run these again by itself, which would forget what they had done.
        lost = [each for each in self._in_flight.values() if each.journal and each.machine not in self._machines]
        for attempt in lost:
            del self._in_flight[attempt.plan.id]
            attempt.future.cancel()
        return [attempt.crash() for attempt in lost]

    def _copy_journal(self, trial_id: str, machine: str, journal: list[bytes]) -> None:
        attempt = self._in_flight.get(trial_id)
        if attempt is not None and (attempt.machine == machine or not attempt.journal):
            attempt.machine, attempt.journal = machine, journal
            if self._journals:
                self._journals.keep_copy(trial_id, journal)


def _identity(bundle: JobBundle) -> JobBundle:
    return bundle
