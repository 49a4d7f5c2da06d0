"""One attempt at a trial inside a worker: set up a fresh world, run the conversation, then grade it."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn, TypeVar

from roadtest.agents.base import Agent, User
from roadtest.agents.context import CURRENT, TrialContext, TrialIdentity
from roadtest.agents.conversation import Conversation
from roadtest.agents.single_step import FirstMoveGateway
from roadtest.core.errors import Unevaluable, describe
from roadtest.core.text import Text
from roadtest.core.trace import ModelStep, StateRecord, Step, Trace
from roadtest.core.values import MISSING, Json
from roadtest.grading import Evidence
from roadtest.host.modules import blame
from roadtest.host.secrets import Scrubber
from roadtest.host.threads import in_thread
from roadtest.runner.grader import Grader
from roadtest.runner.journal import Journal
from roadtest.runner.plans import Plan
from roadtest.runner.protocol import Graded
from roadtest.spec.task import Task
from roadtest.world.gateway import Gateway
from roadtest.world.stage import Stage
from roadtest.world.state import Sandbox, end_state

T = TypeVar("T")

SETUP_SECONDS = 600.0
"""The time limit on work that is not the agent's: setting up or tearing down a world, and asking the judge."""
CHECK_SECONDS = 60.0
"""The time limit on a trial's Python checks, unless the trial's budget is longer."""
_CLEAN_UP_SECONDS = 5.0
_THREAD_SECONDS = 0.3


@dataclass(frozen=True, slots=True)
class WorkerContext:
    """What the attempts in one worker share."""

    stage: Stage
    agent: Agent
    make_user: Callable[[Task], User]
    price: Callable[[ModelStep], None]
    grader: Grader
    scrubber: Scrubber
    journal: Journal
    known_fixture: str | None
    """The digest of the starting state that the parent has."""
    on_late_result: Callable[[Plan, Graded], None] | None = None
    """Sends the parent a result that replaces the one which `LiveAttempt.run` returned."""


class LiveAttempt:
    """Runs one attempt. It is the `TrialOwner` of its context."""

    def __init__(self, worker: WorkerContext, key: str, plan: Plan, task: Task) -> None:
        self.key = key
        self.context = TrialContext(task, TrialIdentity(plan.utterance, plan.repeat, plan.seed, key), self)
        self.tainted = False
        """Some of this attempt's code is still running and cannot be stopped."""
        self._worker, self._plan, self._task = worker, plan, task
        self._loop, self._variables = asyncio.get_running_loop(), copy_context()
        self._conversation: Conversation | None = None
        self._sandbox: Sandbox | None = None
        self._closing_world = threading.Lock()
        self._state: StateRecord | None = None
        self._before: Json = MISSING
        self._after: Json = MISSING
        self._world_error: str | None = None
        self._graded_changes: int | None = None
        """The context's `late_changes` that the last result includes; None while grading is under way or ahead."""
        self._regrading: asyncio.Task[None] | None = None

    async def run(self) -> Graded:
        """Runs and grades the attempt. Failures of the agent or the world end up in the result, and are not raised."""
        if self._plan.retries:
            await asyncio.sleep(0.25 * self._plan.retries**2)
        try:
            self._sandbox = await self._in_world(partial(self._worker.stage.source.open, self._task, self.key))
        except (Exception, SystemExit) as error:
            self.context.stop("outage", f"the world could not be set up: {describe(error)}{blame(error)}")
        else:
            await self._run_conversation(self._sandbox)
        try:
            await self._in_world(self._close_world)
        except TimeoutError:
            self._world_error = "reading or tearing down the world took too long"
        return await self._grade_latest()

    def conclude_now(self) -> Graded:
        """Grades a stopped attempt from another thread. Used when its agent is blocking the event loop."""
        self.tainted = True
        self._close_world()
        return self._grade(self._evidence())

    def save_step(self, step: Step) -> None:
        self._worker.journal.record(self.key, step, self.context.calls_known())

    def price_step(self, step: ModelStep) -> None:
        self._worker.price(step)

    def grade_again(self) -> None:
        with suppress(RuntimeError):  # the loop has closed, so the run is over
            self._loop.call_soon_threadsafe(self._start_regrading, context=self._variables)

    def _start_regrading(self) -> None:
        """Does nothing while grading is under way, since `_grade_latest` then sees the change itself."""
        if self._graded_changes not in (None, self.context.late_changes):
            self._graded_changes = None
            self._regrading = asyncio.create_task(self._send_late_result())

    async def _send_late_result(self) -> None:
        graded = await self._grade_latest()
        if self._worker.on_late_result is not None:
            self._worker.on_late_result(self._plan, graded)

    async def _in_world(self, work: Callable[[], T]) -> T:
        """Calls a function of the world's, on a thread and with a time limit if the world does I/O."""
        if not self._worker.stage.source.external:
            return work()
        try:
            return await asyncio.wait_for(in_thread(work), SETUP_SECONDS)
        except TimeoutError:
            self.tainted = True
            raise

    async def _run_conversation(self, sandbox: Sandbox) -> None:
        """Runs the conversation until the context is stopped, by its end, by a limit or by the watchdog."""
        stage, task, context = self._worker.stage, self._task, self.context
        context.gateway = (FirstMoveGateway if task.single_step else Gateway)(
            task,
            stage.toolbox(task),
            sandbox.state,
            context,
            self._plan.seed,
            external=stage.source.external,
            peek=sandbox.peek if sandbox.fixture else None,
        )
        conversation = self._conversation = Conversation(context, self._worker.agent, self._worker.make_user(task))
        if context.ending is not None:
            return
        variables = copy_context()
        variables.run(CURRENT.set, context)
        running = asyncio.Task(conversation.run(), context=variables)
        await context.stopped.wait()
        if not running.done():
            if not conversation.turns_ended:
                running.cancel()
            await asyncio.wait([running], timeout=_CLEAN_UP_SECONDS)
        deadline = self._loop.time() + _THREAD_SECONDS
        while context.thread_busy and self._loop.time() < deadline:
            await asyncio.sleep(0.005)
        self.tainted |= context.thread_busy or not running.done()

    def _close_world(self) -> None:
        """Reads the end state and tears the world down. Only the first call does anything."""
        sandbox = self._sandbox
        if sandbox is None or not self._closing_world.acquire(blocking=False):
            return
        self._before = sandbox.before
        try:
            self._state, self._after = end_state(sandbox, self._task)
        except (Exception, SystemExit) as error:
            self._world_error = f"the end state could not be read: {describe(error)}{blame(error)}"
        try:
            sandbox.close()
        except (Exception, SystemExit) as error:
            cause = describe(error) + blame(error)
            self.context.warn(Text(f"tearing down the world failed: {cause}", f"清理环境失败：{cause}"))

    def _trace(self) -> Trace:
        trace = self._conversation.trace() if self._conversation else self.context.trace()
        trace.state = self._state
        if self._world_error and self.context.ending == "answered":  # a crash or an overrun stays the agent's failure
            trace.ending, trace.error = "outage", self._world_error
        return trace

    def _evidence(self) -> Evidence:
        return self._worker.grader.evidence(self._task, self._trace(), (self._before, self._after), self._plan.seed)

    async def _grade_latest(self) -> Graded:
        """Grades the attempt, and does so again if a late call came in meanwhile."""
        while True:
            changes = self.context.late_changes
            graded = await self._grade_in_time(self._evidence())
            if changes == self.context.late_changes:
                self._graded_changes = changes
                return graded

    async def _grade_in_time(self, evidence: Evidence) -> Graded:
        """Grades on a thread, with a time limit, if grading may block. Checks that overrun are left unevaluated."""
        kinds = self._task.check_kinds
        replays_externally = "same_state_as" in kinds and self._worker.stage.source.external
        if not (replays_externally or "judge" in kinds or "python" in kinds):
            return self._grade(evidence)
        limit = SETUP_SECONDS if replays_externally or "judge" in kinds else CHECK_SECONDS
        try:
            work = in_thread(partial(self._grade, evidence))
            return await asyncio.wait_for(work, max(limit, self._task.budget.seconds))
        except TimeoutError:
            self.tainted = True
            evidence.aids = replace(evidence.aids, reference_state=_too_slow, function=_too_slow, judge=_too_slow)
            return self._grade(evidence)

    def _grade(self, evidence: Evidence) -> Graded:
        worker = self._worker
        fixture = self._sandbox.fixture if self._sandbox and evidence.trace.state else None
        is_new = fixture is not None and fixture.digest != worker.known_fixture
        return Graded(
            body=worker.grader.grade(self._plan, evidence),
            fixture=worker.scrubber.json(fixture.encoded) if fixture and is_new else None,
            misconfigured=self.context.misconfigured,
            watch_seconds=self.context.watch_seconds if self.context.answered else 0.0,
        )


def _too_slow(*_: Any, **__: Any) -> NoReturn:
    raise Unevaluable(Text("grading took too long", "评分超时"))
