"""A worker process: loads the world and the agent, then runs the trials that it is sent, many at once."""

import asyncio
import contextlib
import gc
import logging
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

from msgspec.structs import replace

from roadtest.agents.base import AgentSetup
from roadtest.agents.context import CURRENT
from roadtest.agents.kinds import check_users, make_agent, user_maker
from roadtest.core.errors import InputError, Problem, describe
from roadtest.core.log import log_to_stderr
from roadtest.core.modules import own_module_files
from roadtest.core.processes import ParentConnection, connect_to_parent
from roadtest.core.secrets import Scrubber
from roadtest.core.text import Text
from roadtest.core.threads import in_thread
from roadtest.models.prices import price_step
from roadtest.runner.attempt import LiveAttempt, WorkerContext
from roadtest.runner.journal import Journal, JournalWriter
from roadtest.runner.plans import TrialPlan
from roadtest.runner.protocol import (
    AgentLoaded,
    Assignment,
    AttemptFinished,
    AttemptGraded,
    AttemptRegraded,
    Heartbeat,
    LoopBlocked,
    WorkerFailed,
    WorkerInit,
)
from roadtest.runner.watchdog import Watchdog
from roadtest.suite.spec.agents import ModelAgentSpec
from roadtest.suite.spec.task import Task
from roadtest.world.loading import load_world
from roadtest.world.recorder import TrialStopped

log = logging.getLogger(__name__)

_real_exit = os._exit


class Worker:
    def __init__(self, init: WorkerInit, parent: ParentConnection) -> None:
        self._job, self._runs_preflight, self._parent = init.job, init.preflight, parent
        self._tasks: dict[str, Task] = {}
        self._attempts: dict[str, LiveAttempt] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        self._journal_writer = JournalWriter()
        self._modules_sent: set[str] = set()
        self._module_count = 0
        self._closing = False

    def load(self) -> None:
        """Imports the user's code. No event loop may be running yet, since that code may start one of its own."""
        job = self._job
        world = load_world(job.suite, job.folder)
        world.source.down = job.world_down
        self._setup = AgentSetup(job.suite, job.folder, world)
        proxy = getattr(job.suite.agents[job.agent], "model_proxy", None)
        self._shared = WorkerContext(
            world=world,
            agent=make_agent(job.suite.agents[job.agent], self._setup),
            make_user=user_maker(self._setup),
            price=partial(price_step, job.suite.prices),
            grader=job.grader(world),  # after the agent, whose modules may put secrets in the environment
            ignore=proxy.ignore if proxy else (),
            known_fixture=job.fixture,
            on_late_result=self._send_late_result,
            check_for_freeze=lambda: self._watchdog.check_for_freeze(),
        )

    async def serve(self) -> None:
        """Runs trials until the parent closes the connection or dies."""
        loop, agent = asyncio.get_running_loop(), self._shared.agent
        try:
            warnings = await self._preflight() if self._runs_preflight else []
            mask = self._shared.grader.scrubber.text
            versions = {name: mask(value) for name, value in agent.versions().items()}
            warnings = [Text(mask(each.en), mask(each.zh)) for each in warnings]
            self._parent.send(AgentLoaded(versions, warnings, self._new_modules()))
            self._watchdog = Watchdog(self._attempts, partial(self._parent.send, Heartbeat()), self._exit_blocked)
            self._watchdog.start()
            await in_thread(partial(self._listen, loop))
            await self._stop_attempts()
        finally:
            await agent.close()
            await in_thread(self._shared.world.close)

    def report_failure(self, error: Exception) -> None:
        """Tells the parent that this worker cannot go on."""
        mask = Scrubber(self._job.secrets).text
        if isinstance(error, InputError):
            problems = error.problems
        else:
            problems = [Problem(f"a worker failed: {describe(error)}")]
            print(mask("".join(traceback.format_exception(error))), file=sys.stderr)
        self._parent.send(WorkerFailed([Problem(mask(x.message), x.file, x.line, x.key) for x in problems]))

    async def _preflight(self) -> list[Text]:
        """Checks the settings of the agent, the simulated user and the judge, before any trial is paid for."""
        log.debug("worker %d is running the preflight", os.getpid())
        if not self._job.checks_models:
            is_model = isinstance(self._job.suite.agents[self._job.agent], ModelAgentSpec)
            return [] if is_model else await self._shared.agent.preflight()
        simulated, judge = self._job.simulated_user_task, self._shared.grader.judge
        warnings = [*await self._shared.agent.preflight()]
        user_key = "judge" if self._job.suite.user_model is None else "user_model"
        with _errors_under(user_key):
            warnings += await check_users(self._setup, [simulated] if simulated else [])
        judge_was_checked = simulated is not None and user_key == "judge"
        if judge is not None and not judge_was_checked:
            with _errors_under("judge"):
                warnings += await judge.preflight()
        return warnings

    def _listen(self, loop: asyncio.AbstractEventLoop) -> None:
        for batch in self._parent:
            loop.call_soon_threadsafe(self._start_attempts, batch)

    def _start_attempts(self, batch: list[Assignment]) -> None:
        for assignment in batch:
            self._start_attempt(assignment)

    def _start_attempt(self, assignment: Assignment) -> None:
        key, plan = assignment.key, assignment.plan
        if assignment.task is not None:
            self._tasks[plan.task] = assignment.task
        journal = Journal(self._journal_writer, assignment.journal)
        attempt = LiveAttempt(self._shared, key, plan, self._tasks[plan.task], journal)
        self._attempts[key] = attempt
        self._running[key] = asyncio.create_task(self._run_attempt(attempt))

    async def _run_attempt(self, attempt: LiveAttempt) -> None:
        try:
            self._send_result(attempt, await attempt.run())
            # The results of one turn of the loop go out together. One at a time costs over a tenth more CPU.
            asyncio.get_running_loop().call_soon(self._parent.flush)
        except Exception as error:
            self.report_failure(error)
        finally:
            self._watchdog.check_for_freeze()
            del self._attempts[attempt.key], self._running[attempt.key]

    async def _stop_attempts(self) -> None:
        """Stops the agent's trials, and waits for their worlds to be torn down. The parent reads their journals."""
        self._closing = True
        for key, attempt in self._attempts.items():
            attempt.interrupt()
            if attempt.grading:
                self._running[key].cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)

    def _send_result(self, attempt: LiveAttempt, result: AttemptGraded) -> None:
        if not self._closing:
            result.modules = self._new_modules()
            self._parent.queue(AttemptFinished(attempt.key, result, attempt.tainted))

    def _send_late_result(self, plan: TrialPlan, result: AttemptGraded) -> None:
        self._parent.send(AttemptRegraded(plan, replace(result, replaces=True)))

    def _new_modules(self) -> list[str]:
        """The files of the user's modules that the parent has not been told of yet."""
        if len(sys.modules) == self._module_count:
            return []
        self._module_count = len(sys.modules)
        folder = self._job.folder  # paths within it are relative, since a cluster's worker has a copy of it
        files = (file.relative_to(folder) if file.is_relative_to(folder) else file for file in own_module_files())
        new = {file.as_posix() for file in files} - self._modules_sent
        self._modules_sent |= new
        return sorted(new)

    def _exit_blocked(self, culprit: LiveAttempt | None) -> None:
        """Sends the culprit's result and exits. The watchdog calls it when the event loop is blocked for good."""
        try:
            if culprit is not None:
                self._send_result(culprit, culprit.conclude_now())
        finally:
            self._parent.send(LoopBlocked())
            _real_exit(1)


def _intercept_exits() -> None:
    """Makes `os._exit` and `os.abort` in a trial end only that trial, so that it is clear which one called them."""
    worker = os.getpid()

    def intercepted(real: Callable[..., NoReturn], name: str) -> Any:
        def stop_trial(*status: int) -> NoReturn:
            context = CURRENT.get()
            if context is None or os.getpid() != worker:
                real(*status)
            call = f"{name}({', '.join(map(str, status))})"
            context.stop("crashed", Text(f"the agent called {call}", f"智能体调用了 {call}"))
            raise TrialStopped(name)

        return stop_trial

    os._exit, os.abort = intercepted(os._exit, "os._exit"), intercepted(os.abort, "os.abort")


def _ignore_stopped_trials(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if not isinstance(context.get("exception"), TrialStopped):
        loop.default_exception_handler(context)


@contextlib.contextmanager
def _errors_under(key: str) -> Iterator[None]:
    """Attributes an InputError to a key of the suite, so that the parent can add its line."""
    try:
        yield
    except InputError as error:
        raise InputError(*(Problem(each.message, each.file, each.line, key) for each in error.problems)) from None


def main() -> None:
    parent = connect_to_parent()
    if (init := next(iter(parent), None)) is None:
        return
    if init.job.verbose:
        log_to_stderr()
    _intercept_exits()
    sys.setswitchinterval(0.001)  # an agent that spins then slows the other trials less
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(_ignore_stopped_trials)
    asyncio.set_event_loop(loop)
    worker = Worker(init, parent)
    try:
        # At the default of 700, collecting garbage costs a tenth of a trial's CPU. Far above this, the files and
        # sockets that an agent leaves to the collector reach macOS's limit of 256.
        gc.set_threshold(5_000)
        worker.load()
        serving = loop.create_task(worker.serve())
        serving.add_done_callback(lambda _: loop.stop())
        while not serving.done():
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # asyncio lets these out of an agent's task
                loop.run_forever()
        serving.result()
    except Exception as error:
        worker.report_failure(error)
