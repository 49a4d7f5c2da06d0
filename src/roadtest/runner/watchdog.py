"""A thread in each worker that enforces time budgets, even while an agent blocks the event loop."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from types import FrameType

from roadtest.agents.context import CURRENT, TrialContext
from roadtest.core.text import Text
from roadtest.runner.attempt import SETUP_SECONDS, LiveAttempt
from roadtest.world.recorder import overtime_text

_TICK = 0.05
_HEARTBEAT_SECONDS = 0.25
_STOPPED_TRIAL_SECONDS = 1.0
"""How long a trial may go on blocking the loop after it was stopped."""
_UNKNOWN_BLOCKER_SECONDS = 30.0
"""How long the loop may be blocked by code that belongs to no trial."""
_FROZEN_SECONDS = 1.0
"""A pause between checks beyond this means that some code held the interpreter lock."""
_real_exit = os._exit
_RUN_CALLBACK = asyncio.Handle._run.__code__


class Watchdog(threading.Thread):
    """Stops overdue trials. Time lost to another trial, or to grading, does not count against a trial."""

    def __init__(
        self,
        attempts: Mapping[str, LiveAttempt],
        heartbeat: Callable[[], None],
        on_blocked: Callable[[LiveAttempt | None], None],
    ) -> None:
        """`on_blocked` is called once if the loop stays blocked, with the attempt at fault if that is known."""
        super().__init__(daemon=True, name="roadtest-watchdog")
        self._attempts, self._heartbeat, self._on_blocked = attempts, heartbeat, on_blocked
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._loop_answered = True
        self._last_checked = time.monotonic()
        self._lock = threading.Lock()

    def run(self) -> None:
        last_tick = last_heartbeat = time.monotonic()
        blocked_for, last_blocker = 0.0, None
        while True:
            time.sleep(_TICK)
            now = time.monotonic()
            passed, last_tick = now - last_tick, now
            self.check_for_freeze()
            is_blocked = self._loop_is_blocked()
            blocker = self._trial_on_loop() if is_blocked else None
            self._enforce_budgets(blocker, passed)
            no_budget_ends_it = is_blocked and (blocker is None or blocker.ending is not None)
            blocked_for = blocked_for + min(passed, 2 * _TICK) if no_budget_ends_it and blocker is last_blocker else 0
            last_blocker = blocker
            if blocked_for > (_STOPPED_TRIAL_SECONDS if blocker else _UNKNOWN_BLOCKER_SECONDS):
                self._on_blocked(self._attempts.get(blocker.conversation_id) if blocker else None)
                return
            if now - last_heartbeat > _HEARTBEAT_SECONDS:
                last_heartbeat = now
                self._heartbeat()

    def check_for_freeze(self) -> None:
        """Handles time in which no thread could run, because some code held the interpreter lock.

        Afterwards the threads wake in any order. So call this before a trial ends, and before it is forgotten.
        """
        with self._lock:
            now = time.monotonic()
            seconds, self._last_checked = now - self._last_checked, now
            if seconds > _FROZEN_SECONDS:
                self._after_freeze(seconds)

    def _after_freeze(self, seconds: float) -> None:
        attempts = list(self._attempts.values())
        running = [each.context for each in attempts if each.context.started and each.context.ending is None]
        if any(each.grading and "code" in each.context.task.reads for each in attempts):
            for context in running:
                context.excused += seconds
        elif len(attempts) > 1 and any(context.overdue for context in running):
            _real_exit(1)  # only running the trials apart can show which of them held the lock

    def _enforce_budgets(self, blocker: TrialContext | None, passed: float) -> None:
        for attempt in list(self._attempts.values()):
            context = attempt.context
            if context.ending is not None:
                continue
            if blocker is not None and blocker is not context and not context.thread_busy:
                context.excused += passed
            elif context.started and context.overdue:
                context.stop("over_time", overtime_text(context.task.budget.seconds))
            elif not context.started and context.elapsed() > 2 * SETUP_SECONDS:
                context.stop("outage", Text("the agent could not be started in time", "智能体未能及时启动"))

    def _loop_is_blocked(self) -> bool:
        """Whether the loop has failed to run the callback that it was given a tick ago."""
        if not self._loop_answered:
            return True
        self._loop_answered = False
        self._loop.call_soon_threadsafe(setattr, self, "_loop_answered", True)
        return False

    def _trial_on_loop(self) -> TrialContext | None:
        """The trial whose callback the loop is running. No public API shows another thread's context."""
        trial = None
        frame: FrameType | None = sys._current_frames().get(self._loop_thread)
        while frame is not None:
            if frame.f_code is _RUN_CALLBACK and (handle := frame.f_locals.get("self")) is not None:
                trial = handle._context.get(CURRENT)
            frame = frame.f_back
        return trial
