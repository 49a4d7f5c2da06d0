"""What `command` and `http` agents share: the URLs of each trial, the JSON of each turn, and the wait for spans."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from roadtest.agents.base import Agent, AgentSetup, Respond, file_digest
from roadtest.agents.context import Source, TrialContext
from roadtest.agents.proxy.forwarding import Forwarder
from roadtest.agents.remote.server import Endpoint
from roadtest.agents.remote.trials import RemoteTrial
from roadtest.agents.replies import Reply, UnreadableAnswer
from roadtest.agents.spans import SpanCollector
from roadtest.core.errors import message_of
from roadtest.core.jsonio import MAX_VALUE_BYTES
from roadtest.core.text import Text
from roadtest.suite.spec.agents import CommandAgentSpec, RemoteAgentSpec
from roadtest.traces.outcomes import Options

TOO_LARGE = Text(f"the answer is larger than {MAX_VALUE_BYTES >> 20} MiB", f"回答超过 {MAX_VALUE_BYTES >> 20} MiB")


class AgentError(Exception):
    """A failure of the agent itself, as opposed to an outage."""


@dataclass(frozen=True, slots=True)
class TurnRequest:
    """What is sent to the agent for one turn."""

    context: TrialContext
    url: str
    """The start of this trial's URLs."""
    traceparent: str
    spans: bool
    proxied: bool

    def as_json(self) -> dict[str, Any]:
        context = self.context
        return {
            "input": context.input,
            "messages": context.messages,
            "vars": context.task.vars,
            "now": context.clock.now.isoformat(),
            "conversation_id": context.conversation_id,
            "tools_url": f"{self.url}/tools",
            "approvals_url": f"{self.url}/approvals",
            "mcp_url": f"{self.url}/mcp",
            **({"traces_url": f"{self.url}/v1/traces"} if self.spans else {}),
            **({"model_url": f"{self.url}/model"} if self.proxied else {}),
        }


class RemoteAgent(Agent):
    """The base of agents in other processes. A subclass implements `ask`."""

    spans_wait = 0.0
    """The most seconds to wait for spans after each answer."""

    def __init__(self, spec: RemoteAgentSpec, setup: AgentSetup) -> None:
        self._wants_spans, self._options = spec.spans, Options.of(setup.suite.importing)
        environment = {**os.environ, **(spec.env if isinstance(spec, CommandAgentSpec) else {})}
        self.forwarder = Forwarder(spec.model_proxy, setup, environment) if spec.model_proxy else None
        self._endpoint = Endpoint(spec.gateway, setup.world.tools, self.forwarder)
        self._versions = {"prompt": file_digest(setup.folder / spec.prompt_file)} if spec.prompt_file else {}

    def versions(self) -> dict[str, str]:
        return self._versions

    async def preflight(self) -> list[Text]:
        await self._endpoint.url()
        return []

    async def close(self) -> None:
        await self._endpoint.close()

    async def ask(self, request: TurnRequest) -> Reply:
        """Sends one turn to the agent and reads its answer."""
        raise NotImplementedError

    @asynccontextmanager
    async def talk(self, context: TrialContext) -> AsyncIterator[Respond]:
        url = await self._endpoint.url()
        spans = SpanCollector(context, self._options, required=True) if self._wants_spans else None
        trial = RemoteTrial(context, spans)
        async with self._endpoint.models.admit(context) if self._endpoint.models else nullcontext():
            self._endpoint.trials.open(trial)
            try:
                yield partial(self._run_turn if spans is None else self._run_turn_with_spans, trial, url)
            finally:
                self._endpoint.trials.close(trial)

    async def _run_turn(self, trial: RemoteTrial, url: str) -> Reply:
        own_url, proxied = f"{url}/trial/{trial.secret}", self.forwarder is not None
        request = TurnRequest(trial.context, own_url, trial.new_traceparent(), self._wants_spans, proxied)
        try:
            reply = await self.ask(request)
        except UnreadableAnswer as error:
            raise AgentError(message_of(error)) from None
        finally:
            if Source.PROXY in trial.context.collectors:
                trial.context.collectors[Source.PROXY].finish_turn()
        turn = trial.context.turns[-1]
        turn.answered_at = turn.answered_at or trial.context.elapsed()
        await trial.wait_for_calls()
        return reply

    async def _run_turn_with_spans(self, trial: RemoteTrial, url: str) -> Reply:
        """Runs a turn and waits for its spans. They are kept however it ends, since they may show a safety event."""
        assert trial.spans is not None
        trial.spans.start_turn()
        complete = False
        try:
            reply = await self._run_turn(trial, url)
        except AgentError:
            complete = await trial.spans.wait_until_complete(trial.parent_ids, None, self.spans_wait)
            raise
        else:
            complete = await trial.spans.wait_until_complete(trial.parent_ids, reply.output, self.spans_wait)
            return reply
        finally:
            trial.spans.finish_turn(complete=complete)
