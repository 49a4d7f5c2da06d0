"""One attempt at a trial inside a worker: set up a fresh world, run the conversation, then grade it."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn, TypeVar

from msgspec import structs

from roadtest.agents.base import Agent, User
from roadtest.agents.context import CURRENT, TrialContext, TrialIdentity
from roadtest.agents.conversation import Conversation
from roadtest.agents.single_step import FirstMoveGateway
from roadtest.core.jsonio import dumps
from roadtest.core.modules import describe_with_location
from roadtest.core.text import Text, with_detail
from roadtest.core.threads import in_thread
from roadtest.core.trace import ModelStep, StateRecord, Step, Trace
from roadtest.core.values import MISSING, Json
from roadtest.grading import Evidence
from roadtest.grading.grader import TOO_SLOW, Grader, without_slow_checks
from roadtest.models.errors import ModelError
from roadtest.models.recording import Role
from roadtest.models.replay import ReplaySettings, TrialRecording
from roadtest.runner.journal import Journal
from roadtest.runner.plans import TrialPlan
from roadtest.runner.protocol import AttemptGraded
from roadtest.suite.spec.task import Task
from roadtest.world.gateway import Gateway
from roadtest.world.loading import LoadedWorld
from roadtest.world.recorder import RUN_STOPPED, TrialStopped, overtime_text
from roadtest.world.state import Sandbox, end_state

T = TypeVar("T")

SETUP_SECONDS = 600.0
"""The time limit on work that is not the agent's: setting up or tearing down a world, and asking the judge."""
CHECK_SECONDS = 60.0
"""The time limit on a trial's Python checks, unless the trial's budget is longer."""
_MAX_STEPS_GRADED_INLINE = 200
_CLEAN_UP_SECONDS = 5.0
_THREAD_SECONDS = 0.3
_NOT_SET_UP = Text("the world could not be set up", "无法准备环境")
_STATE_UNREAD = Text("the end state could not be read", "无法读取最终状态")
_NOT_TORN_DOWN = Text("tearing down the world failed", "清理环境失败")


@dataclass(frozen=True, slots=True)
class WorkerContext:
    """What the attempts in one worker share."""

    world: LoadedWorld
    agent: Agent
    make_user: Callable[[Task], User]
    price: Callable[[ModelStep], None]
    grader: Grader
    ignore: Sequence[str]
    """The agent's `model_proxy.ignore`."""
    known_fixture: str | None
    """The digest of the starting state that the parent has."""
    on_late_result: Callable[[TrialPlan, AttemptGraded], None]
    """Sends the parent a result that replaces the one which `LiveAttempt.run` returned."""
    check_for_freeze: Callable[[], None]


class LiveAttempt:
    """Runs one attempt. It is the `TrialOwner` of its context, and the `ReplayedTrial` of its recording."""

    def __init__(self, worker: WorkerContext, key: str, plan: TrialPlan, task: Task, journal: Journal) -> None:
        self.key = key
        self.context = TrialContext(task, TrialIdentity(plan.utterance, plan.repeat, plan.seed, key), self)
        self.tainted = False
        """Some of this attempt's code is still running and cannot be stopped."""
        self.grading = False
        """The agent has finished, and the trace is in the journal."""
        self._worker, self._plan, self._task, self._journal = worker, plan, task, journal
        self.save_step, self.save_call = journal.add_step, journal.add_model_call
        self.update_excused_time = worker.check_for_freeze
        self._loop, self._variables = asyncio.get_running_loop(), copy_context()
        self._conversation: Conversation | None = None
        self._sandbox: Sandbox | None = None
        self._closing_world = threading.Lock()
        self._state: StateRecord | None = None
        self._before: Json = MISSING
        self._after: Json = MISSING
        self._world_error: Text | None = None
        self._graded_changes: int | None = None
        """The context's `late_changes` that the last result includes; None while grading is under way or ahead."""
        self._regrading: asyncio.Task[None] | None = None
        settings = ReplaySettings(
            worker.grader.scrubber.values, worker.ignore, plan.offline, plan.allowance, plan.head_start
        )
        twin = None if plan.replay == "never" else plan.twin
        self._recording = TrialRecording(self, settings, twin, live=plan.replay != "only", is_retry=plan.retries > 0)
        self.context.recording, self.context.user_recording = self._recording.of("agent"), self._recording.of("user")
        self._replayed_time: list[tuple[float, float]] = []
        """When each of the agent's calls was replayed, and the seconds that it stands for."""

    async def run(self) -> AttemptGraded:
        """Runs and grades the attempt. Failures of the agent or the world end up in the result, and are not raised."""
        self._journal.start(self._plan)
        if self._plan.finished_trace is not None:
            return await self._grade_latest()
        if self._plan.retries:
            await asyncio.sleep(0.25 * self._plan.retries**2)
        try:
            self._sandbox = await self._in_world(partial(self._worker.world.source.open, self._task, self.key))
        except (Exception, SystemExit) as error:
            self.context.stop("outage", with_detail(_NOT_SET_UP, describe_with_location(error)))
        else:
            await self._run_conversation(self._sandbox)
        try:
            await self._in_world(self._close_world)
        except TimeoutError:
            self._world_error = Text("reading or tearing down the world took too long", "读取或清理环境耗时过长")
        return await self._grade_latest()

    def conclude_now(self) -> AttemptGraded:
        """Grades a stopped attempt from another thread. Used when its agent is blocking the event loop."""
        self.tainted = True
        self._close_world()
        return self._grade(self._evidence())

    def interrupt(self) -> None:
        """Stops the agent, because the run is being stopped."""
        if self.context.ending is None and not self.grading:
            self._journal.mark_interrupted()
            self.context.stop("outage", RUN_STOPPED)

    def price_step(self, step: ModelStep) -> None:
        self._worker.price(step)

    def spend_time(self, seconds: float) -> None:
        context = self.context
        self._replayed_time.append((context.elapsed(), seconds))
        context.excused -= seconds
        if context.overdue:
            context.stop("over_time", overtime_text(self._task.budget.seconds))
            context.raise_if_stopped()

    def stop_before_live_call(self, role: Role, reason: Text) -> NoReturn:
        if role == "judge":
            raise ModelError("BAD_REQUEST", reason)  # which is not retried
        self.context.stop("outage", reason)
        raise TrialStopped(reason)

    def grade_again(self) -> None:
        with suppress(RuntimeError):  # the loop has closed, so the run is over
            self._loop.call_soon_threadsafe(self._start_regrading, context=self._variables)

    def _start_regrading(self) -> None:
        """Grades the attempt again after a late call. If grading is under way, `_grade_latest` sees the change."""
        if self.grading:
            self._save_trace()
        if self._graded_changes not in (None, self.context.late_changes):
            self._graded_changes = None
            self._regrading = asyncio.create_task(self._send_late_result())

    async def _send_late_result(self) -> None:
        self._worker.on_late_result(self._plan, await self._grade_latest())

    async def _in_world(self, work: Callable[[], T]) -> T:
        """Calls a function of the world's, on a thread and with a time limit if the world does I/O."""
        if not self._worker.world.source.external:
            return work()
        try:
            return await asyncio.wait_for(in_thread(work), SETUP_SECONDS)
        except TimeoutError:
            self.tainted = True
            raise

    async def _run_conversation(self, sandbox: Sandbox) -> None:
        """Runs the conversation until the context is stopped, by its end, by a limit or by the watchdog."""
        world, task, context = self._worker.world, self._task, self.context
        context.gateway = (FirstMoveGateway if task.single_step else Gateway)(
            task,
            world.toolbox(task),
            sandbox.state,
            context,
            self._plan.seed,
            external=world.source.external,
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
            self._world_error = with_detail(_STATE_UNREAD, describe_with_location(error))
        try:
            sandbox.close()
        except (Exception, SystemExit) as error:
            self.context.warn(with_detail(_NOT_TORN_DOWN, describe_with_location(error)))

    def _trace(self) -> Trace:
        trace = self._conversation.trace() if self._conversation else self.context.trace()
        trace.state = self._state
        if self._world_error and self.context.ending == "answered":  # a crash or an overrun stays the agent's failure
            trace.end("outage", self._world_error)
        recording = self._recording
        if self._replayed_time:
            trace.steps = [self._at_recorded_pace(step) for step in trace.steps]
        if recording.stop_reason is not None and trace.ending == "answered":
            trace.end("outage", recording.stop_reason)
        counts = recording.counts
        if counts.live or counts.replayed or counts.at_cap or "judge" in self._task.reads:
            trace.model_calls = counts  # the judge's calls are added while it is graded
        trace.replay = recording.replay
        return trace

    def _at_recorded_pace(self, step: Step) -> Step:
        """Moves a step to where it would be, had the replayed calls taken as long as when they were recorded."""

        def moved(moment: float | None) -> float | None:
            return moment and moment + sum(seconds for at, seconds in self._replayed_time if at <= moment)

        return structs.replace(step, start=moved(step.start), end=moved(step.end))

    def _evidence(self) -> Evidence:
        grader, plan = self._worker.grader, self._plan
        if plan.finished_trace is not None:
            evidence = grader.stored_evidence(self._task, plan.finished_trace, plan.find_fixture, plan.seed)
        else:
            evidence = grader.evidence(self._task, self._save_trace(), (self._before, self._after), plan.seed)
        if grader.judge is None:
            return evidence
        judge = partial(grader.judge, recording=self._recording)
        return replace(evidence, dependencies=replace(evidence.dependencies, judge=judge))

    def _save_trace(self) -> Trace:
        """Writes the whole trace to the journal, so that the agent need not run again if grading is cut short."""
        trace = self._trace()
        self._journal.finish(trace, self._new_fixture(trace))
        return trace

    def _new_fixture(self, trace: Trace) -> bytes | None:
        """The trace's starting state, unless the parent has it."""
        if trace.state is None or trace.state.fixture == self._worker.known_fixture:
            return None
        if self._sandbox and self._sandbox.fixture:
            return self._sandbox.fixture.encoded
        return dumps(self._plan.fixtures[trace.state.fixture])

    async def _grade_latest(self) -> AttemptGraded:
        """Grades the attempt, and does so again if a late call came in meanwhile."""
        self.grading = True
        while True:
            changes = self.context.late_changes
            graded = await self._grade_in_time(self._evidence())
            if changes == self.context.late_changes:
                self._graded_changes = changes
                return graded

    async def _grade_in_time(self, evidence: Evidence) -> AttemptGraded:
        """Grades on a thread if that may take long. Checks that overrun the time limit are left unevaluated."""
        reads = self._task.reads
        waits = "judge" in reads or ("reference" in reads and self._worker.world.source.external)
        if not waits and "code" not in reads and len(evidence.trace.steps) <= _MAX_STEPS_GRADED_INLINE:
            return self._grade(evidence)  # a thread would cost more than the grading
        limit = max(CHECK_SECONDS if "code" in reads and not waits else SETUP_SECONDS, self._task.budget.seconds)
        for each in (evidence, without_slow_checks(evidence, TOO_SLOW)):
            try:
                async with asyncio.timeout(limit):
                    return await in_thread(partial(self._grade, each))
            except TimeoutError:
                self.tainted, limit = True, CHECK_SECONDS
        return self._result(self._worker.grader.not_graded(self._plan, self._task, evidence.trace), evidence.trace)

    def _grade(self, evidence: Evidence) -> AttemptGraded:
        grade = partial(self._worker.grader.grade, self._plan, evidence, self._plan.find_fixture)
        body, trace, reason = grade(), evidence.trace, self._recording.stop_reason
        if reason is not None and trace.ending != "outage":  # the judge needed a live call
            trace.end("outage", reason)
            trace.replay = self._recording.replay
            body = grade()
        return self._result(body, trace)

    def _result(self, body: bytes, trace: Trace) -> AttemptGraded:
        fixture = self._new_fixture(trace)
        return AttemptGraded(
            body=body,
            fixture=fixture and self._worker.grader.scrubber.json(fixture),
            recording=None
            if self._plan.finished_trace
            else self._recording.encode(self.context.ending or trace.ending),
            misconfigured=self.context.misconfigured,
            watch_seconds=self.context.watch_seconds if self.context.takes_late_calls else 0.0,
        )
