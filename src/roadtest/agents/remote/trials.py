"""Each trial's place on the endpoint, and what becomes of a request that belongs to none."""

import asyncio
import os
import secrets
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from roadtest.agents.context import CURRENT, TrialContext
from roadtest.core.errors import ToolError
from roadtest.core.text import Text
from roadtest.core.values import Json
from roadtest.world.gateway import Request
from roadtest.world.recorder import TrialStopped

if TYPE_CHECKING:
    from roadtest.agents.spans import SpanInbox

_STALE = Text(
    "a tool call went to a trial that had ended, and may have been meant for this one; use each request's own URLs",
    "有工具调用发往了已结束的试验，可能本应属于本次试验；请使用每次请求各自的 URL",
)


class Desk:
    """One trial, as requests reach it."""

    def __init__(self, episode: TrialContext, inbox: "SpanInbox | None") -> None:
        self.episode, self.inbox = episode, inbox
        self.secret = secrets.token_urlsafe(24)
        self.trace_id = os.urandom(16).hex()
        self.parents: list[str] = []
        """The span ids that its turns were sent in `traceparent`."""
        self._calls: set[asyncio.Task[Any]] = set()

    @property
    def names(self) -> tuple[str, ...]:
        return self.secret, self.trace_id, self.episode.conversation_id

    def new_traceparent(self) -> str:
        self.parents.append(os.urandom(8).hex())
        return f"00-{self.trace_id}-{self.parents[-1]}-01"

    async def call(self, name: str, args: Any) -> Json | ToolError:
        """The tool runs to its end even if the client goes away, as a real service would."""
        context = copy_context()
        context.run(CURRENT.set, self.episode)
        task = asyncio.create_task(self._call(Request(name, args)), context=context)
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        return await asyncio.shield(task)

    async def _call(self, request: Request) -> Json | ToolError:
        try:
            return await self.episode.gateway.acall(request)
        except ToolError as error:
            return error
        except TrialStopped:
            return ToolError("TRIAL_ENDED", "the trial is over")

    async def drain(self) -> None:
        """Waits for calls that the agent did not wait for, so that the end state holds what they did."""
        if self._calls:
            await asyncio.wait(self._calls)

    def abandon(self) -> None:
        for task in self._calls:
            task.cancel()


class Desks:
    def __init__(self) -> None:
        self._open: dict[str, Desk] = {}
        self._closed: dict[str, bool] = {}
        """The names of past trials, and whether each was cut short, so that its agent may well call again."""

    def open(self, desk: Desk) -> None:
        self._open.update(dict.fromkeys(desk.names, desk))

    def close(self, desk: Desk) -> None:
        desk.abandon()
        cut_short = desk.episode.ending != "answered" or desk.episode.task.single_step
        for name in desk.names:
            del self._open[name]
            self._closed[name] = cut_short

    def find(self, name: str | None) -> Desk | None:
        return self._open.get(name or "")

    def knows(self, name: str | None) -> bool:
        return name in self._open or name in self._closed

    @property
    def live(self) -> set[Desk]:
        return set(self._open.values())

    def missed(self, name: str | None) -> None:
        """A call went to a trial that is not running. A service that kept an old URL would look idle."""
        if not self._closed.get(name or ""):
            self.doubt(None, _STALE)

    def doubt(self, name: str | None, why: Text) -> None:
        """A call could not be recorded, in the trial of this name or else in any."""
        for desk in self._suspects(name):
            desk.episode.report_gap(why)

    def void(self, name: str | None, cause: str) -> None:
        """A call was refused for how the service is set up, which says nothing of the agent."""
        for desk in self._suspects(name):
            desk.episode.stop("outage", cause)

    def _suspects(self, name: str | None) -> set[Desk]:
        return {desk} if (desk := self.find(name)) else self.live
