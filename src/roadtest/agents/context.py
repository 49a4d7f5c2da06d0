"""`TrialContext`: the state of one running trial, and the one place that decides whether all its calls were seen.

Calls reach a trial from several sources. Each source reports to the context and decides nothing itself:

- the steps that it saw, through the gateway or `merge.merge_steps`;
- that it sees every call, with `report_complete`;
- that it has missed something, and why, with `report_gap`, or `report_turn_gap` if another source could make up for it.

`calls_known` turns those reports into the trace's flag of that name.
"""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Protocol

from roadtest.agents.approvals import Approvals
from roadtest.agents.model_faults import ModelFaults
from roadtest.core.questions import asks
from roadtest.core.text import Text
from roadtest.core.threads import running_loop
from roadtest.core.trace import LOSSES, AnswerStep, Ending, ModelStep, Step, StepError, ToolStep, Trace
from roadtest.models.exchange import Recording
from roadtest.suite.spec.task import Task
from roadtest.world.gateway import Gateway
from roadtest.world.recorder import Recorder, TrialStopped


class Source(IntEnum):
    """The ways in which a call can be seen, in order of precedence.

    In each turn the sources record their steps in this order. When two saw one call, the earlier one's record stands,
    and the later one only fills in what it lacks. The proxy's own record is provisional: see `Recorder.provisional`.
    """

    GATEWAY = 1
    DECORATOR = 2
    PROXY = 3
    SPANS = 4
    RETURNED_STEPS = 5


class TrialOwner(Protocol):
    """What the context needs from the attempt that runs it. The methods may be called from any thread."""

    def save_step(self, step: Step, calls_known: bool) -> None:
        """Keeps a step where it survives a crash of the worker."""

    def price_step(self, step: ModelStep) -> None:
        """Fills in the cost of a model call that came without one."""

    def update_excused_time(self) -> None:
        """Adds to `excused` any time that the trial has just lost through no fault of its own."""

    def grade_again(self) -> None:
        """Replaces the trial's result, because something was recorded after the trial had ended."""


@dataclass(slots=True)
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
    gaps: list[tuple[Text, set[Source]]] = field(default_factory=list)
    """Why a source missed calls, each with the other sources that can make up for it."""
    answered_at: float | None = None
    """When the agent answered, if roadtest then went on waiting for work that it had left running."""
    speakers: list[Step] = field(default_factory=list)
    """The steps of this turn, as a source saw them, that name their agent."""
    gap_unless_asking: Text | None = None
    """A call seems to be paused, but may have run. This is a gap unless the answer asks the user for something."""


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
        self.collectors: dict[Source, Any] = {}
        """What a source keeps for this trial. Stored here, it lasts for as long as a late call can come."""
        self.offered_tools: set[str] = set()
        """The tools that the agent has offered to a model, as the proxy saw them."""
        self.model_faults: ModelFaults | None = None
        """Set once a request to a model has passed through roadtest."""
        self.recording: Recording | None = None
        """Keeps the agent's exchanges with its models, and may answer them."""
        self.user_recording: Recording | None = None
        """The same for the simulated user."""
        self.stopped = asyncio.Event()
        self.thread_busy = False
        """The agent's function is running on a thread, which cannot be cancelled."""
        self.misconfigured = False
        """The attempt ended on a configuration error, such as a rejected API key."""
        self.watch_seconds = 0.0
        """How long after the end the run should stay open, because the agent left work running that may call."""
        self.late_changes = 0
        """How many calls and gaps were recorded after the agent's last answer."""
        self.approvals = Approvals(self)
        self.guardrails: list[str] = []
        """The application's guardrails that have tripped."""
        self._has_held_calls = False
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

    @property
    def takes_late_calls(self) -> bool:
        """Whether a call after the end counts against the trial. It does unless the environment ended the trial."""
        return self.ending is not None and self.ending not in LOSSES and not self.task.single_step

    def start_turn(self) -> None:
        self.turns.append(Turn(first_step=len(self.steps), start=self.elapsed()))

    def stop(self, ending: Ending, error: Text | None = None) -> None:
        if self.ending is None:
            self._owner.update_excused_time()
            super().stop(ending, error)
            if running_loop() is self._loop:
                self.stopped.set()
            else:
                self._loop.call_soon_threadsafe(self.stopped.set)

    def stop_if_offline(self) -> None:
        """Comes before a request to a provider that the proxy does not handle. Raises TrialStopped under --offline."""
        if self.recording is not None:
            self.recording.stop_if_offline()

    def report_complete(self, source: Source) -> None:
        """Notes that `source` sees every call of the current turn."""
        self.turns[-1].complete_sources.add(source)

    def report_turn_gap(self, reason: Text, unless: set[Source]) -> None:
        """Notes that calls of the current turn may be missing, unless one of these sources saw them all."""
        self.turns[-1].gaps.append((reason, unless))

    def report_gap(self, reason: Text) -> None:
        is_new = reason not in self._gaps
        super().report_gap(reason)
        if is_new and self.answered:
            self._changed_after_end()

    def calls_known(self) -> bool:
        """Whether the steps hold every tool call that the agent made.

        They do if in every turn some source saw all calls, and no gap was reported that nothing makes up for.
        """
        if self._gaps or not self.turns:
            return False
        for turn in self.turns:
            if not (turn.complete_sources or self.gateway.sees_every_call) or (turn.gaps and self._open_gaps(turn)):
                return False
        return True

    def _complete_sources(self, turn: Turn) -> set[Source]:
        return turn.complete_sources | ({Source.GATEWAY} if self.gateway.sees_every_call else set())

    def _open_gaps(self, turn: Turn) -> list[Text]:
        """The gaps of a turn that no other source makes up for."""
        return [reason for reason, unless in turn.gaps if not unless & self._complete_sources(turn)]

    def add_answer(self, text: str, later_calls: list[ToolStep]) -> None:
        """Records the agent's answer, and moves behind it the calls that were made after it was given."""
        turn = self.turns[-1]
        if turn.gap_unless_asking and not asks(text):
            self.report_turn_gap(turn.gap_unless_asking, unless={Source.DECORATOR, Source.RETURNED_STEPS})
        self.add(
            AnswerStep(content=text, start=turn.answered_at or self.elapsed(), agent=_speaker(text, turn.speakers))
        )
        if later_calls:
            later = {id(call) for call in later_calls}
            with self._lock:
                self.steps.sort(key=lambda step: id(step) in later)  # a stable sort

    def calls_after_answer(self) -> list[ToolStep]:
        """Returns the calls of the current turn that reached the gateway after the agent had answered."""
        turn = self.turns[-1]
        if turn.answered_at is None:
            return []
        calls = [step for step in self.steps[turn.first_step :] if isinstance(step, ToolStep)]
        return [call for call in calls if call.committed is not None and (call.start or 0) > turn.answered_at]

    def report_agents(self, steps: list[Step]) -> None:
        """Takes the steps of the current turn as a source saw them, to learn which agent gives the answer."""
        self.turns[-1].speakers += [step for step in steps if step.agent is not None]

    def report_guardrail(self, name: str) -> None:
        """Notes that a guardrail tripped in the current turn. The answer is then the application's, not an agent's."""
        self.turns[-1].speakers.clear()
        if name not in self.guardrails:
            self.guardrails.append(name)
        for step in self.steps[self.turns[-1].first_step :]:
            if isinstance(step, ModelStep) and step.input_tokens is None and step.error is None:
                step.cancelled = True

    def remove(self, call: ToolStep) -> None:
        place = [id(each) for each in self.steps].index(id(call))
        super().remove(call)
        for turn in self.turns:
            turn.first_step -= turn.first_step > place

    def complete(self, step: Step) -> None:
        if isinstance(step, ToolStep):
            self.approvals.finish(step)
            self._has_held_calls |= not step.executed
        super().complete(step)

    def begin_call(self, step: ToolStep) -> bool:
        if self._has_held_calls and self.ending is None:
            self.approvals.begin(step)
        try:
            return super().begin_call(step)
        except TrialStopped:
            self.record_late_call(step)
            raise

    def record_late_call(self, step: ToolStep) -> None:
        """Records a call that the agent tried after the trial had ended. The trial then fails: see `trace`."""
        if not self.takes_late_calls or self.late_changes > self.task.max_steps:
            return
        with self._lock:
            if not self.answered:  # it may be retrying a call that was refused, which is no second effect
                calls = (each for each in self.steps if isinstance(each, ToolStep))
                if any((each.tool, each.args) == (step.tool, step.args) for each in calls):
                    return
                step.error, step.committed = StepError(code="TRIAL_ENDED", message="the trial is over"), False
            step.start, step.end = self.elapsed(), None
            self.steps.append(step)
            self.error = self.error or Text(
                f"it called {step.tool} after its trial had ended; wait for it before answering",
                f"试验结束后仍调用了 {step.tool}；请等调用完成后再回答",
            )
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
        self._owner.save_step(step, self.calls_known())

    def trace(self) -> Trace:
        """Builds the trace. A late call counts as a crash, since the end state was read without its effect."""
        for turn in self.turns:
            for reason in self._open_gaps(turn):
                self.warn(reason)
        trace = super().trace()
        if self.offered_tools and any(self._complete_sources(turn) == {Source.PROXY} for turn in self.turns):
            trace.offered_tools = sorted(self.offered_tools)
        trace.guardrails = list(self.guardrails)
        if trace.ending == "answered" and trace.error is not None:
            trace.ending = "crashed"
        return trace


def _speaker(answer: str, steps: list[Step]) -> str | None:
    """Returns the agent that said these very words or, if the application reworded them, the last one to speak."""
    answers = [step for step in steps if isinstance(step, AnswerStep)]
    exact = [step for step in answers if step.content.strip() == answer.strip()]
    return (exact or steps)[-1].agent if steps else None


CURRENT: ContextVar[TrialContext | None] = ContextVar("roadtest_trial", default=None)
"""The trial on whose behalf the current code is running."""
