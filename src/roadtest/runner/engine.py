"""The loop that keeps trials in flight, retries the lost ones, and reports each result as an event."""

import logging
import os
import time
from collections.abc import Generator, Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Self

from msgspec import Struct, structs

from roadtest.analysis.advice import SAME_FAMILY, family_of
from roadtest.core.errors import InputError, Problem
from roadtest.core.jsonio import dumps, loads
from roadtest.core.processes import deferred_interrupts
from roadtest.core.text import Text
from roadtest.core.trace import LOSSES
from roadtest.core.trial import Attempt, Trial
from roadtest.grading.grader import without_slow_checks
from roadtest.runner.config import DEFAULT_CONCURRENCY, PoolConfig
from roadtest.runner.jobs import make_job
from roadtest.runner.journal_folder import JournalFolder
from roadtest.runner.plans import TrialPlan, plan_retry
from roadtest.runner.pool import LocalPool
from roadtest.runner.protocol import AttemptGraded, Executor, WorkerCrash
from roadtest.runner.scheduler import Scheduler
from roadtest.suite.spec.agents import ModelAgentSpec
from roadtest.suite.spec.task import Task
from roadtest.world.suite_loading import Suite

log = logging.getLogger(__name__)

OUTAGE_RETRIES = 2
_MAX_CRASHES = 12
_MAX_DEFAULT_WORKERS = 4
_POLL_SECONDS = 0.1
_LOG_WAIT_SECONDS = 5.0
_NO_LIVE_CALLS = Text("the judge would need a live call", "评审模型需要实时调用")


class TrialFinished(Struct, frozen=True):
    trial: Trial
    body: bytes
    """The trial as JSON."""
    position: int
    fixture: bytes | None
    """Its starting state, if that is not the suite's fixture."""
    final: bool
    """False if it was lost to an outage, and a retry will replace it."""
    replaces: bool = False
    """It replaces a final result that was sent before, because the agent made a call after that was graded."""
    recording: bytes | None = None
    """Its model calls as an encoded `RecordedTrial`, if it made any."""


class TimePassed(Struct, frozen=True):
    """Sent several times a second, so that a consumer can save, draw or stop."""

    in_flight: int


Event = TrialFinished | TimePassed


def default_workers() -> int:
    """Returns `ROADTEST_WORKERS`, or else the number of cores, up to a limit."""
    if not (chosen := os.environ.get("ROADTEST_WORKERS", "").strip()):
        return min(os.cpu_count() or 1, _MAX_DEFAULT_WORKERS)
    if not chosen.isdecimal() or int(chosen) < 1:
        raise InputError(f"ROADTEST_WORKERS must be a whole number of at least 1, not {chosen!r}")
    return int(chosen)


class Engine:
    """Runs trials of one agent. Entering it starts the workers and runs the preflight."""

    def __init__(
        self,
        suite: Suite,
        agent: str | None,
        tasks: Iterable[Task],
        pool: PoolConfig,
        journals: JournalFolder | None = None,
    ) -> None:
        """`journals` keeps each trial's journal, until the caller releases the trial."""
        self.suite = suite
        self.tasks: dict[str, Task] = {task.id: task for task in tasks}
        """The tasks that plans may name. More may be added."""
        self.concurrency = pool.concurrency or DEFAULT_CONCURRENCY
        """May be changed while trials run."""
        self.modules: list[str] = []
        """The files of the user's own modules that the workers have imported so far."""
        self.agent, spec = suite.agent(agent)
        workers = min(pool.workers or (1 if pool.cluster else default_workers()), self.limit)
        self.job = make_job(suite, self.agent, list(self.tasks.values()), 1 if spec.needs_one_worker else workers)
        self.job = replace(self.job, checks_models=pool.checks_models)
        self.grader = self.job.grader(suite.world)
        self.scrubber = self.grader.scrubber
        self.executor = self._make_executor(pool, journals)
        self._any_scored = False
        self._unexplained_crashes: set[frozenset[str]] = set()
        """For each crash of a worker, the trials that may have caused it."""
        self._watch_until = 0.0
        self._rescued: dict[str, bytes] = {}
        """By trial: the recording from the journal of a worker that died, until the trial has its result."""

    def _make_executor(self, pool: PoolConfig, journals: JournalFolder | None) -> Executor:
        if pool.cluster is None:
            return LocalPool(self.job, self.suite.world, journals)
        from roadtest.runner.cluster.executor import DaskExecutor

        return DaskExecutor(pool.cluster, self.job, self.suite.world, journals, pool.store_file)

    def __enter__(self) -> Self:
        try:
            world_warnings = self._check_world()
            loaded = self.executor.start()
        except InputError as error:
            self.executor.close()
            raise self._with_place(error) from None
        except BaseException:
            self.executor.close()
            raise
        self.versions = loaded.versions
        self.modules += loaded.modules
        self.warnings = [*world_warnings, *loaded.warnings, *([SAME_FAMILY] if self.judge_is_same_family() else [])]
        return self

    def __exit__(self, *_: object) -> None:
        self.executor.close()

    def run(self, scheduler: Scheduler) -> Generator[Event, None, None]:
        """Runs the scheduler's trials, and yields events until all have finished.

        Ctrl-C and SIGTERM raise KeyboardInterrupt between events, and never while the caller handles one.
        """
        started: dict[TrialPlan, float] = {}
        last_news = time.monotonic()
        with deferred_interrupts() as check_interrupt:
            while True:
                check_interrupt()
                plans = list(islice(iter(scheduler.next_trial, None), max(self.limit - scheduler.in_flight, 0)))
                self.executor.submit([(plan, self.tasks[plan.task]) for plan in plans])
                started.update(dict.fromkeys(plans, time.monotonic()))
                yield TimePassed(scheduler.in_flight)
                if not scheduler.in_flight and time.monotonic() > self._watch_until:
                    return
                for plan, outcome in self.executor.poll(_POLL_SECONDS):
                    started.pop(plan, None)
                    last_news = time.monotonic()
                    if isinstance(outcome, AttemptGraded):
                        yield self._finish(plan, outcome, scheduler)
                    elif retry := self._retry_after_crash(plan, outcome):
                        scheduler.record(None, retry)
                    else:
                        yield self._finish(plan, self._grade_crash(outcome), scheduler)
                if time.monotonic() - last_news > _LOG_WAIT_SECONDS:
                    last_news = time.monotonic()
                    oldest = (f"{plan.id} ({last_news - since:.0f} s)" for plan, since in islice(started.items(), 5))
                    log.debug("waiting for %d trials, longest for %s", len(started), ", ".join(oldest))

    @property
    def unexplained_death(self) -> bool:
        """Whether a worker crashed, and none of its trials crashed it again when they were retried separately."""
        return bool(self._unexplained_crashes)

    @property
    def limit(self) -> int:
        """The most trials that may be in flight."""
        return 1 if self.suite.world.source.exclusive else self.concurrency

    def _finish(self, plan: TrialPlan, result: AttemptGraded, scheduler: Scheduler) -> TrialFinished:
        """Tells the scheduler a result, with a retry if the trial was lost to an outage."""
        trial = loads(result.body, Trial)
        trace = trial.trace
        recording = self._rescued.pop(plan.id, result.recording)
        finished = partial(TrialFinished, trial, result.body, plan.position, result.fixture, recording=recording)
        if result.misconfigured and not self._any_scored:
            raise self._with_place(InputError(f"the agent cannot work as it is set up: {trace.error}"))
        self.modules += result.modules
        if result.replaces:
            log.debug("trial %s made a call after it had finished, and is now: %s", plan.id, trial.verdict)
            return finished(final=True, replaces=True)
        if result.watch_seconds:
            log.debug("trial %s left work running; watching it for %.1f s", plan.id, result.watch_seconds)
            self._watch_until = max(self._watch_until, time.monotonic() + result.watch_seconds)
        self._any_scored |= trial.scored
        if trace.ending in ("crashed", "over_time"):
            self._explain_crashes(plan)
        log.debug("trial %s finished: %s%s", plan.id, trial.verdict, f" ({trace.error})" if trace.error else "")
        retry = None
        has_retries = plan.retries < OUTAGE_RETRIES and plan.crash_count < _MAX_CRASHES and not trace.needs_live_call
        if trace.stopped_at_cap:
            has_retries = not plan.runs_alone
        if trace.ending in LOSSES and has_retries and self.suite.world.may_retry(self.tasks[plan.task], trace):
            fixtures = {trace.state.fixture: loads(result.fixture, object)} if trace.state and result.fixture else {}
            retry = plan_retry(plan, trial, fixtures, recording)
            retry.retries += not trace.stopped_at_cap
            log.debug("trial %s is tried again: retry %d of %d", plan.id, retry.retries, OUTAGE_RETRIES)
        scheduler.record(trial, retry)
        return finished(final=retry is None)

    def _retry_after_crash(self, plan: TrialPlan, crash: WorkerCrash) -> TrialPlan | None:
        """Returns the plan for a retry after a worker's crash, or None if the crashed attempt is to be graded."""
        if crash.suspects:
            self._unexplained_crashes.add(crash.suspects)
        if crash.blamed:
            self._explain_crashes(plan)
        if crash.blamed or plan.crash_count >= _MAX_CRASHES:
            return None
        trace = crash.journal.trace
        retry = structs.replace(plan, crash_count=plan.crash_count + 1, fixtures=crash.journal.plan.fixtures)
        retry.max_trials_per_worker = crash.max_trials_per_worker
        if crash.journal.finished:
            log.debug("trial %s is graded again, since its worker died while grading", plan.id)
            self._rescue_recording(crash)
            return structs.replace(retry, finished_trace=trace)
        if not self.suite.world.may_retry(self.tasks[plan.task], trace):
            return None
        log.debug("trial %s is tried again, since %s", plan.id, trace.error)
        retry.attempts = plan.attempts + ([Attempt(reason="worker", trace=trace)] if trace.steps else [])
        return retry

    def _explain_crashes(self, culprit: TrialPlan) -> None:
        self._unexplained_crashes = {suspects for suspects in self._unexplained_crashes if culprit.id not in suspects}

    def _rescue_recording(self, crash: WorkerCrash) -> None:
        if recording := crash.journal.recording():
            self._rescued[crash.journal.plan.id] = recording

    def _grade_crash(self, crash: WorkerCrash) -> AttemptGraded:
        self._rescue_recording(crash)
        plan, trace = crash.journal.plan, crash.journal.trace
        task = self.tasks[plan.task]
        if not crash.journal.finished:
            evidence = self.grader.stored_evidence(task, trace, plan.find_fixture, plan.seed)
            if plan.replay == "only" and "judge" in task.reads:
                evidence = without_slow_checks(evidence, _NO_LIVE_CALLS)
            return AttemptGraded(self.grader.grade(plan, evidence, plan.find_fixture))
        # Grading it killed or froze a worker, and would do the same to this process.
        fixture = plan.fixtures.get(trace.state.fixture) if trace.state else None
        encoded = None if fixture is None else self.scrubber.json(dumps(fixture))
        return AttemptGraded(self.grader.not_graded(plan, task, trace), encoded)

    def _check_world(self) -> list[Text]:
        log.debug("checking the world")
        try:
            return self.suite.world.source.preflight(self.tasks.values())
        except InputError as error:
            placed = (each if each.file else self.suite.problem(("world",), each.message) for each in error.problems)
            raise InputError(*placed) from None

    def judge_is_same_family(self) -> bool:
        """Whether a judge is needed, and is of the same model family as the agent."""
        judge, agent = self.job.suite.judge, self.job.suite.agents[self.agent]
        if judge is None or not any("judge" in task.reads for task in self.tasks.values()):
            return False
        model = agent.model if isinstance(agent, ModelAgentSpec) else agent.versions.get("model")
        return model is not None and family_of(model) == family_of(judge.model)

    def _with_place(self, error: InputError) -> InputError:
        """The error with the suite's file and line added, which a worker does not know."""

        def locate(problem: Problem) -> Problem:
            place = (problem.key,) if problem.key else ("agents", self.agent)
            return problem if problem.file else self.suite.problem(place, problem.message)

        return InputError(*map(locate, error.problems))
