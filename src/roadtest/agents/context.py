"""`TrialContext`: the state of one running trial, and the one place that decides whether all its calls were seen.

Calls reach a trial from several sources. Each source reports to the context and decides nothing itself:

- the steps that it saw, through the gateway or `merge.merge_steps`;
- that it sees every call, with `report_complete`;
- that it has missed something, and why, with `report_gap`.

`calls_known` turns those reports into the trace's flag of that name.
"""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Protocol

from roadtest.core.text import Text
from roadtest.core.trace import Ending, ModelStep, Step, ToolStep, Trace
from roadtest.spec.task import Task
from roadtest.world.gateway import Gateway
from roadtest.world.recorder import Recorder, TrialStopped


class Source(IntEnum):
    """The ways in which a call can be seen, in order of precedence.

    When two sources saw one call, the earlier one's record stands and the later one only fills in what it lacks.
    A source that watches the agent's model requests belongs between DECORATOR and SPANS.
    """

    GATEWAY = 1
    DECORATOR = 2
    SPANS = 3
    RETURNED_STEPS = 4


class TrialOwner(Protocol):
    """What the context needs from the attempt that runs it. The methods may be called from any thread."""

    def save_step(self, step: Step) -> None:
        """Keeps a step where it survives a crash of the worker."""

    def price_step(self, step: ModelStep) -> None:
        """Fills in the cost of a model call that came without one."""

    def grade_again(self) -> None:
        """Replaces the trial's result, because something was recorded after the trial had ended."""


@dataclass(frozen=True, slots=True)
class TrialIdentity:
    utterance: int
    repeat: int
    seed: int
    conversation_id: str


@dataclass(slots=True)
class Turn:
    """One user message and the agent's work on it."""

    first_step: int
    """The index in the trial's steps at which the agent's work starts."""
    start: float
    complete_sources: set[Source] = field(default_factory=set)
    """The sources that saw every call of this turn."""


class TrialContext(Recorder):
    """One attempt at a trial while it runs. Make it on the worker's event loop; use it from any thread."""

    gateway: Gateway
    """Set once the trial's world is ready, before the agent starts."""

    def __init__(self, task: Task, identity: TrialIdentity, owner: TrialOwner) -> None:
        super().__init__(task)
        self.utterance, self.repeat, self.seed = identity.utterance, identity.repeat, identity.seed
        self.conversation_id = identity.conversation_id
        self.messages: list[dict[str, Any]] = []
        """The conversation so far, as `role` and `content`. Calls in a task's history are in OpenAI's format."""
        self.turns: list[Turn] = []
        self.stopped = asyncio.Event()
        self.thread_busy = False
        """The agent's function is running on a thread, which cannot be cancelled."""
        self.misconfigured = False
        """The attempt ended on a configuration error, such as a rejected API key."""
        self.watch_seconds = 0.0
        """How long after the end the run should stay open, because the agent left work running that may call."""
        self.late_changes = 0
        """How many calls and gaps were recorded after the agent's last answer."""
        self._owner = owner
        self._loop = asyncio.get_running_loop()

    @property
    def started(self) -> bool:
        return bool(self.turns)

    @property
    def input(self) -> str:
        """The user's message in the current turn."""
        return next(str(message["content"]) for message in reversed(self.messages) if message["role"] == "user")

    @property
    def answered(self) -> bool:
        """Whether the agent ended the trial itself. An agent that was cut short may well try to go on calling."""
        return self.ending == "answered" and not self.task.single_step

    def start_turn(self) -> None:
        self.turns.append(Turn(first_step=len(self.steps), start=self.elapsed()))

    def stop(self, ending: Ending, error: str | None = None) -> None:
        if self.ending is None:
            super().stop(ending, error)
            self._loop.call_soon_threadsafe(self.stopped.set)

    def report_complete(self, source: Source) -> None:
        """Notes that `source` sees every call of the current turn."""
        self.turns[-1].complete_sources.add(source)

    def report_gap(self, reason: Text) -> None:
        is_new = reason not in self._gaps
        super().report_gap(reason)
        if is_new and self.answered:
            self._changed_after_end()

    def calls_known(self) -> bool:
        """Whether the steps hold every tool call that the agent made.

        They do if no source has reported a gap, and in every turn some source saw all calls.
        """
        if self._gaps or not hasattr(self, "gateway"):
            return False
        if self.gateway.sees_every_call:
            return True
        return self.started and all(turn.complete_sources for turn in self.turns)

    def begin_call(self, step: ToolStep) -> bool:
        try:
            return super().begin_call(step)
        except TrialStopped:
            self.record_late_call(step)
            raise

    def record_late_call(self, step: ToolStep) -> None:
        """Records a call that the agent tried after the trial had ended. The trial then fails: see `trace`."""
        if not self.answered or self.late_changes > self.task.max_steps:
            return
        with self._lock:
            step.start, step.captured = self.elapsed(), "attempt"
            self.steps.append(step)
            self.error = self.error or f"it called {step.tool} after its trial had ended; wait for it before answering"
        self.save(step)
        self._changed_after_end()

    def _changed_after_end(self) -> None:
        self.late_changes += 1
        self._owner.grade_again()

    def check_usage(self, step: ToolStep | ModelStep) -> None:
        super().check_usage(step)
        if isinstance(step, ModelStep):
            self._owner.price_step(step)

    def save(self, step: Step) -> None:
        self._owner.save_step(step)

    def trace(self) -> Trace:
        """Builds the trace. A late call never ran, so the end state cannot be trusted, and it counts as a crash."""
        trace = super().trace()
        if trace.ending == "answered" and trace.error is not None:
            trace.ending = "crashed"
        return trace


CURRENT: ContextVar[TrialContext | None] = ContextVar("roadtest_trial", default=None)
"""The trial on whose behalf the current code is running."""
