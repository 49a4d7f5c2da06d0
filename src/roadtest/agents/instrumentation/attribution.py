"""Deciding which trial a call belongs to, in a process that runs many trials at once.

A call normally belongs to the trial that started its thread or task. That is wrong for a thread or task that outlives
trials and serves several, such as a queue's consumer. Where that cannot be ruled out, the trials end as an outage.
"""

import asyncio
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from roadtest.agents.context import TrialContext
from roadtest.agents.instrumentation.background import (
    POLL_SECONDS,
    Caller,
    ThreadOrTask,
    is_running,
    wait_while,
)
from roadtest.core.text import Text
from roadtest.core.trace import ToolStep
from roadtest.world.recorder import TrialStopped

_ADVICE = Text(
    "hand the work over with ThreadPoolExecutor.submit or contextvars.copy_context().run, or use --concurrency 1",
    "请用 `ThreadPoolExecutor.submit` 或 `contextvars.copy_context().run` 交付任务，或使用 `--concurrency 1`",
)
_GIVEN_TO_ONLY_TRIAL = Text(
    "a call came from a thread or task that outlives trials, and was given to the only trial running",
    "有调用来自跨试验存活的线程或任务，已归入当时唯一在运行的试验",
)
_MAY_BE_LATE = Text(
    "a call that could not be tied to any trial came soon after this one ended, and may have been its own",
    "本次试验结束后不久出现了无法归属的调用，它可能属于本次试验",
)


class UnownedCall(RuntimeError):
    """A call that belongs to no running trial. It is not run."""


@dataclass(slots=True, eq=False)
class _TurnActivity:
    own_task: ThreadOrTask | None
    """The task that runs the turn itself."""
    helpers: set[ThreadOrTask] = field(default_factory=set)
    """The other threads and tasks that made calls for this turn."""
    suspects: dict[ThreadOrTask, str] = field(default_factory=dict)
    """Any trial's helpers that called while several ran, each with the tool. One that runs on may be shared."""
    leftovers: list[tuple[Caller, str]] = field(default_factory=list)
    """Calls that this turn was given from a thread or task that an earlier trial started, each with the tool."""


class CallAttribution:
    """Finds the trial of each call to a marked function, and of each tool span."""

    def __init__(self) -> None:
        self._trials: dict[str, TrialContext] = {}
        self._recently_ended: deque[TrialContext] = deque(maxlen=32)
        self._turns: dict[TrialContext, _TurnActivity] = {}
        self._shared: weakref.WeakSet[ThreadOrTask] = weakref.WeakSet()
        """The threads and tasks that made calls in a turn and were still running after it."""
        self._lock = threading.Lock()

    def running_trials(self) -> list[TrialContext]:
        return [trial for trial in list(self._trials.values()) if trial.ending is None]

    @contextmanager
    def running(self, trial: TrialContext) -> Iterator[None]:
        """Wraps a trial's conversation."""
        self._trials[trial.conversation_id] = trial
        try:
            yield
        finally:
            self._recently_ended.append(trial)
            del self._trials[trial.conversation_id]

    @contextmanager
    def turn(self, trial: TrialContext) -> Iterator[None]:
        """Wraps one of the agent's turns."""
        with self._lock:
            self._turns[trial] = _TurnActivity(asyncio.current_task())
        try:
            yield
        finally:
            with self._lock:
                del self._turns[trial]

    def trial_of(self, caller: Caller, tool: str) -> TrialContext:
        """Returns the trial that a call belongs to, which may have ended. Raises UnownedCall if that is not known."""
        with self._lock:
            is_shared = any(each in self._shared for each in caller.via)
            if caller.trial is not None and not is_shared and caller.trial in self._turns:
                self._note_helpers(caller.trial, caller, tool)
        if caller.trial is None or is_shared:
            return self._trial_of_shared(caller, tool)
        if caller.trial.answered and not all(isinstance(each, threading.Timer) for each in caller.via):
            for other in self.running_trials():  # the thread or task may have taken this job from one of them
                other.stop("outage", _leftover_cause(tool))
        return caller.trial

    def _trial_of_shared(self, caller: Caller, tool: str) -> TrialContext:
        running, ended = self.running_trials(), list(self._recently_ended)
        if len(running) == 1:
            running[0].warn(_GIVEN_TO_ONLY_TRIAL)
            if caller.trial is not None and (activity := self._turns.get(running[0])):
                activity.leftovers.append((caller, tool))
            return running[0]
        was_cut_short = any(not trial.answered for trial in [*ended[-1:], *list(self._trials.values())])
        if ended and not was_cut_short:  # no trial is running, and no stopped agent can still be making calls
            return caller.trial if caller.trial is not None and caller.trial.answered else ended[-1]
        for trial in running:
            trial.stop("outage", _shared_cause(tool))
        for trial in filter(None, [caller.trial, *ended]):
            if trial.answered and (not trial.task.permits(tool) or tool in trial.task.checked_tools):
                trial.report_gap(_MAY_BE_LATE)
        raise UnownedCall(_shared_cause(tool))

    def _note_helpers(self, trial: TrialContext, caller: Caller, tool: str) -> None:
        activity = self._turns[trial]
        for helper in caller.via:
            if helper is not activity.own_task:
                activity.helpers.add(helper)
                if len(self._turns) > 1:
                    for each in self._turns.values():
                        each.suspects[helper] = tool

    def has_doubts(self, trial: TrialContext) -> bool:
        """Whether the turn has anything for `resolve` to do."""
        activity = self._turns[trial]
        return bool(activity.helpers or activity.suspects or activity.leftovers)

    async def resolve(self, trial: TrialContext) -> None:
        """After an answer, waits until it is clear which trial each call of the turn belonged to.

        Raises TrialStopped, with the trial ended as an outage, if a shared thread or task may have called for it.
        """
        activity = self._turns[trial]
        await wait_while(lambda: any(map(is_running, list(activity.helpers))))
        with self._lock:
            self._shared.update(filter(is_running, activity.helpers))
            suspects = dict(activity.suspects)
        while any(map(self._is_undecided, suspects)):
            await asyncio.sleep(POLL_SECONDS)
        await wait_while(lambda: any(is_running(each) for each in suspects if each not in self._shared))
        for suspect, tool in suspects.items():
            if suspect in self._shared or is_running(suspect):
                trial.stop("outage", _shared_cause(tool))
                raise TrialStopped(tool)
        for caller, tool in activity.leftovers:
            # A thread or task that has since ended was no consumer. It was finishing the work of its own trial.
            if caller.trial and not any(is_running(each) for each in caller.via if each in self._shared):
                caller.trial.record_late_call(ToolStep(tool=tool, captured="attempt"))

    def _is_undecided(self, suspect: ThreadOrTask) -> bool:
        """Whether a thread or task is still working for a turn that is under way, and so may yet end with it."""
        is_helping = any(suspect in activity.helpers for activity in list(self._turns.values()))
        return is_helping and is_running(suspect) and suspect not in self._shared


def _shared_cause(tool: str) -> Text:
    en = f"{tool} was called from a thread or task that serves several trials; "
    return Text(en, f"{tool} 的调用来自多个试验共用的线程或任务；") + _ADVICE


def _leftover_cause(tool: str) -> Text:
    en = f"{tool} was called by work that an earlier trial left running; "
    return Text(en, f"{tool} 的调用来自此前试验遗留的后台任务；") + _ADVICE
