"""The thread in each worker that keeps time, since the event loop may be held by an agent that blocks or spins."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from types import FrameType

from roadtest.agents.context import CURRENT, TrialContext
from roadtest.runner.attempt import SETUP_SECONDS, LiveAttempt

_TICK = 0.05
_PULSE_SECONDS = 0.25
_LET_GO_SECONDS = 1.0
_NOBODY_SECONDS = 30.0
_FROZEN_SECONDS = 1.0


class Watchdog(threading.Thread):
    """Stops overdue trials. While one trial holds the loop, the others' time does not count."""

    def __init__(
        self,
        live: Mapping[str, LiveAttempt],
        pulse: Callable[[], None],
        stuck: Callable[[LiveAttempt | None], None],
    ) -> None:
        super().__init__(daemon=True, name="roadtest-watchdog")
        self._live, self._pulse, self._stuck = live, pulse, stuck
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._loop_answered = True

    def run(self) -> None:
        last = last_pulse = time.monotonic()
        held, held_by = 0.0, None
        while True:
            time.sleep(_TICK)
            now = time.monotonic()
            passed, last = now - last, now
            if passed > _FROZEN_SECONDS and self._overran_in_company():
                os._exit(1)  # some trial kept the interpreter lock, and only running them apart can show which
            stalled = self._loop_is_stalled()
            holder = self._holder() if stalled else None
            self._keep_time(holder, passed)
            in_vain = stalled and (holder is None or holder.ending is not None)
            held, held_by = (held + min(passed, 2 * _TICK) if in_vain and holder is held_by else 0.0), holder
            if held > (_LET_GO_SECONDS if holder else _NOBODY_SECONDS):
                self._stuck(self._live.get(holder.conversation_id) if holder else None)
                return
            if now - last_pulse > _PULSE_SECONDS:
                last_pulse = now
                self._pulse()

    def _overran_in_company(self) -> bool:
        live = list(self._live.values())
        talking = [each for each in live if each.context.started]
        return len(live) > 1 and any(each.context.overdue and each.context.ending is None for each in talking)

    def _keep_time(self, holder: TrialContext | None, passed: float) -> None:
        for attempt in list(self._live.values()):
            context = attempt.context
            if context.ending is not None:
                continue
            if holder is not None and holder is not context and not context.thread_busy:
                context.excused += passed
            elif context.started and context.overdue:
                context.stop("over_time", f"ran for more than {context.task.budget.seconds:g} s")
            elif not context.started and context.elapsed() > 2 * SETUP_SECONDS:
                context.stop("outage", "the agent could not be started in time")

    def _loop_is_stalled(self) -> bool:
        if not self._loop_answered:
            return True
        self._loop_answered = False
        self._loop.call_soon_threadsafe(setattr, self, "_loop_answered", True)
        return False

    def _holder(self) -> TrialContext | None:
        """The episode whose callback the loop is in. No public API shows another thread's context."""
        holder = None
        frame: FrameType | None = sys._current_frames().get(self._loop_thread)
        while frame is not None:
            if frame.f_code is _RUN_CALLBACK and (handle := frame.f_locals.get("self")) is not None:
                holder = handle._context.get(CURRENT)
            frame = frame.f_back
        return holder


_RUN_CALLBACK = asyncio.Handle._run.__code__
