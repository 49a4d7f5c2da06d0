"""The trials that the endpoint serves, and what happens to a request that belongs to none that is running."""

import asyncio
import os
import secrets
from contextvars import copy_context
from typing import Any

from cachetools import LRUCache

from roadtest.agents.context import CURRENT, TrialContext
from roadtest.agents.spans import SpanCollector
from roadtest.core.errors import ToolError
from roadtest.core.text import Text
from roadtest.core.trace import ToolStep
from roadtest.core.values import Json
from roadtest.world.gateway import Request
from roadtest.world.recorder import TrialStopped

_ENDED_TRIALS = 256
"""How many ended trials are remembered, so that a late call can still count against its own."""
_WENT_TO_ENDED_TRIAL = Text(
    "a tool call went to a trial that had ended, and may have been meant for this one; use each request's own URLs",
    "有工具调用发往了已结束的试验，可能本应属于本次试验；请使用每次请求各自的 URL",
)
_CONNECTED_LATE = Text(
    "the agent asked for this trial's tools after it had answered, so it may have had more calls to make",
    "智能体在回答之后又请求了本次试验的工具，可能还有调用尚未发出",
)


class RemoteTrial:
    """One trial, as requests to the endpoint reach it."""

    def __init__(self, context: TrialContext, spans: SpanCollector | None) -> None:
        self.context, self.spans = context, spans
        self.secret = secrets.token_urlsafe(24)
        self.trace_id = os.urandom(16).hex()
        self.parent_ids: list[str] = []
        """The span ids that were sent in each turn's `traceparent`."""
        self._calls: set[asyncio.Task[Any]] = set()

    @property
    def names(self) -> tuple[str, ...]:
        """What a request can name this trial by."""
        return self.secret, self.trace_id, self.context.conversation_id

    def new_traceparent(self) -> str:
        self.parent_ids.append(os.urandom(8).hex())
        return f"00-{self.trace_id}-{self.parent_ids[-1]}-01"

    async def call(self, name: str, args: Any) -> Json | ToolError:
        """Runs a tool. It runs to its end even if the client goes away, as it would in a real service."""
        variables = copy_context()
        variables.run(CURRENT.set, self.context)
        task = asyncio.create_task(self._call(Request(name, args)), context=variables)
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        return await asyncio.shield(task)

    async def _call(self, request: Request) -> Json | ToolError:
        try:
            return await self.context.gateway.acall(request)
        except ToolError as error:
            return error
        except TrialStopped:
            return ToolError("TRIAL_ENDED", "the trial is over")

    async def wait_for_calls(self) -> None:
        """Waits for the calls that the agent did not wait for, so that the end state includes what they did."""
        if self._calls:
            await asyncio.wait(self._calls)

    def cancel_calls(self) -> None:
        for task in self._calls:
            task.cancel()


class TrialRoutes:
    """Finds a trial by its secret, its trace id or its conversation id."""

    def __init__(self) -> None:
        self._running: dict[str, RemoteTrial] = {}
        self._ended: LRUCache[str, RemoteTrial] = LRUCache(3 * _ENDED_TRIALS)

    def open(self, trial: RemoteTrial) -> None:
        self._running.update(dict.fromkeys(trial.names, trial))

    def close(self, trial: RemoteTrial) -> None:
        trial.cancel_calls()
        for name in trial.names:
            self._ended[name] = self._running.pop(name)

    def running(self, name: str | None) -> RemoteTrial | None:
        return self._running.get(name or "")

    def find(self, name: str | None) -> RemoteTrial | None:
        """Returns the trial of this name, whether it is running or has ended."""
        return self.running(name) or self._ended.get(name or "")

    def record_late_request(self, name: str, call: ToolStep | None) -> None:
        """Records a call, or a request for the tools, that went to a trial that is not running.

        It counts against that trial. It may also come from a service that kept an old URL and is working for another
        trial, which would then look idle. So the running trials' calls become unknown.
        """
        trial = self._ended.get(name)
        if trial is not None and call is not None:
            trial.context.record_late_call(call)
        if trial is not None and not trial.context.answered:  # it was cut short, so its agent may well go on calling
            return
        if trial is not None and call is None:
            trial.context.report_gap(_CONNECTED_LATE)
        self.report_gap(None, _WENT_TO_ENDED_TRIAL)

    def report_gap(self, name: str | None, reason: Text) -> None:
        """Notes that a call could not be recorded: in the named trial, or in every running one if it names none."""
        for trial in self.candidates(name):
            trial.context.report_gap(reason)

    def stop_as_outage(self, name: str | None, cause: Text) -> None:
        """Ends the same trials as an outage, because a call was refused for how the service is set up."""
        for trial in self.candidates(name):
            trial.context.stop("outage", cause)

    def candidates(self, name: str | None) -> set[RemoteTrial]:
        """Returns the running trial of this name, or else all that are running."""
        return {trial} if (trial := self.running(name)) else set(self._running.values())
