"""Finds the trial of each model request that a Python agent makes in the worker's own process."""

import asyncio
import os
import weakref

from roadtest.agents.base import AgentSetup
from roadtest.agents.context import Source, TrialContext
from roadtest.agents.instrumentation.attribution import CallAttribution
from roadtest.agents.instrumentation.background import Caller, ThreadOrTask, current_caller, is_running, not_the_agent
from roadtest.core.text import Text
from roadtest.models.exchange import HttpReply
from roadtest.models.interception import intercept_clients
from roadtest.models.paths import SERVICE
from roadtest.models.transport import Handler, ProxiedRequest
from roadtest.world.recorder import TrialStopped

_SHARED = Text(
    "a model was called from a thread or task that serves several trials, so its calls may belong to any of them; "
    "hand the work over with ThreadPoolExecutor.submit or contextvars.copy_context().run, or use --concurrency 1",
    "有模型请求来自为多个试验服务的线程或任务，其中的调用无法归属；"
    "请用 ThreadPoolExecutor.submit 或 contextvars.copy_context().run 传递任务，或使用 --concurrency 1",
)


class InProcessProxy:
    """Intercepts the requests of the HTTP clients in this process. Make one in a worker."""

    def __init__(self, attribution: CallAttribution, setup: AgentSetup, *, steer: bool) -> None:
        self._attribution, self._setup, self._steer = attribution, setup, steer
        self._worker_pid = os.getpid()
        self._callers: dict[TrialContext, dict[ThreadOrTask, set[TrialContext]]] = {}
        """By trial: the threads and tasks that made its requests, each with the trials that were running then."""
        self._shared: weakref.WeakSet[ThreadOrTask] = weakref.WeakSet()
        """Those that were still running after their turn."""
        intercept_clients(self._handler)

    def finish_turn(self, context: TrialContext) -> None:
        if Source.PROXY not in context.collectors:
            return
        context.collectors[Source.PROXY].finish_turn()
        for caller, running in self._callers.pop(context, {}).items():
            if caller is not asyncio.current_task() and is_running(caller) and context.ending is None:
                self._shared.add(caller)
                self._report_shared(running if len(running) > 1 else set())

    def note_request_in_child(self, trial: TrialContext) -> None:
        """Takes note of a model request that a child process is about to send. Raises TrialStopped to prevent it."""
        from roadtest.agents.proxy.trial import TrialProxy

        if trial.started:
            TrialProxy.of(trial, self._setup, steer=self._steer).note_request_in_child()

    def _handler(self, api: str) -> Handler | None:
        """Returns what handles a request that the current code is making, or None to leave it alone."""
        caller = current_caller()
        if caller is None:
            return None
        if api == SERVICE or os.getpid() != self._worker_pid or (trial := self._trial_of(caller)) is None:
            self._stop_if_offline(caller)
            return None
        from roadtest.agents.proxy.trial import TrialProxy  # an agent that calls no model never loads it

        proxy = TrialProxy.of(trial, self._setup, steer=self._steer)

        async def handle(request: ProxiedRequest) -> HttpReply:
            with not_the_agent():  # a transport may use a client of its own
                return await proxy.handle(request)

        return handle

    def _stop_if_offline(self, caller: Caller) -> None:
        """Under `--offline`, ends each trial that the request may belong to, and raises so that it is not sent."""
        stopped = None
        for trial in self._attribution.running_trials() if caller.trial is None else [caller.trial]:
            try:
                trial.stop_if_offline()
            except TrialStopped as error:
                stopped = error
        if stopped is not None:
            raise stopped

    def _trial_of(self, caller: Caller) -> TrialContext | None:
        """While steering, a request that belongs to no trial must not be sent, since its calls would go unchecked."""
        if self._steer:
            return self._attribution.trial_of(caller, "a model")
        running = [trial for trial in self._attribution.running_trials() if trial.started]
        if caller.trial is None or any(each in self._shared for each in caller.via):
            if len(running) == 1:
                return running[0]
            self._report_shared(set(running))
            return None
        if caller.trial.answered:
            self._report_shared(set(running))
        elif caller.trial.ending is None:
            callers = self._callers.setdefault(caller.trial, {})
            for each in caller.via:
                callers.setdefault(each, set()).update(running)
        return caller.trial

    def _report_shared(self, trials: set[TrialContext]) -> None:
        for trial in trials:
            trial.report_turn_gap(_SHARED, unless=set(Source) - {Source.PROXY})
