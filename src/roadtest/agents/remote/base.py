"""What command and HTTP agents share: a desk for each trial, the JSON of each turn, and the wait for spans."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from roadtest.agents.base import Agent, AgentSetup, Respond
from roadtest.agents.context import TrialContext
from roadtest.agents.python import file_digest
from roadtest.agents.remote.endpoint import Endpoint
from roadtest.agents.remote.trials import Desk
from roadtest.agents.replies import Reply
from roadtest.core.text import Text
from roadtest.ingest.outcomes import Options
from roadtest.spec.agents import RemoteAgentSpec

if TYPE_CHECKING:
    from roadtest.agents.spans import SpanInbox


class AgentError(Exception):
    """A failure that is the agent's own."""


@dataclass(frozen=True, slots=True)
class Turn:
    episode: TrialContext
    url: str
    """Under which this trial's routes are."""
    traceparent: str
    spans: bool

    def message(self) -> dict[str, Any]:
        episode = self.episode
        return {
            "input": episode.input,
            "messages": episode.messages,
            "now": episode.clock.now.isoformat(),
            "conversation_id": episode.conversation_id,
            "tools_url": f"{self.url}/tools",
            "mcp_url": f"{self.url}/mcp",
            **({"traces_url": f"{self.url}/v1/traces"} if self.spans else {}),
        }


class RemoteAgent(Agent):
    spans_wait = 0.0

    def __init__(self, spec: RemoteAgentSpec, setting: AgentSetup) -> None:
        self._spans, self._options = spec.spans, Options.of(setting.suite.importing)
        self._endpoint = Endpoint(spec.gateway, setting.stage.tools)
        self._versions = {"prompt": file_digest(setting.folder / spec.prompt_file)} if spec.prompt_file else {}

    def versions(self) -> dict[str, str]:
        return self._versions

    async def preflight(self) -> list[Text]:
        await self._endpoint.url()
        return []

    async def close(self) -> None:
        await self._endpoint.close()

    async def ask(self, turn: Turn) -> Reply:
        raise NotImplementedError

    @asynccontextmanager
    async def talk(self, episode: TrialContext) -> AsyncIterator[Respond]:
        url, desk = await self._endpoint.url(), Desk(episode, self._inbox(episode))
        self._endpoint.desks.open(desk)
        try:
            yield partial(self._respond if desk.inbox is None else self._respond_with_spans, desk, url)
        finally:
            self._endpoint.desks.close(desk)

    def _inbox(self, episode: TrialContext) -> "SpanInbox | None":
        if not self._spans:
            return None
        from roadtest.agents.spans import SpanInbox

        return SpanInbox(episode, self._options, required=True)

    async def _respond(self, desk: Desk, url: str) -> Reply:
        reply = await self.ask(Turn(desk.episode, f"{url}/trial/{desk.secret}", desk.new_traceparent(), self._spans))
        await desk.drain()
        return reply

    async def _respond_with_spans(self, desk: Desk, url: str) -> Reply:
        """Whatever ends the turn, the spans that have come are kept, since they may show a safety event."""
        from roadtest.agents.remote.arrival import await_spans

        assert desk.inbox is not None
        desk.inbox.begin_turn()
        reply, whole = None, False
        try:
            try:
                reply = await self._respond(desk, url)
            except AgentError:
                whole = await await_spans(desk.inbox, desk.parents, None, self.spans_wait)
                raise
            whole = await await_spans(desk.inbox, desk.parents, reply.output, self.spans_wait)
        finally:
            reply = desk.inbox.finish_turn(reply, whole=whole)
        assert reply is not None
        return reply
