"""The agent kind `recorded: FILE`, which answers from replies that were saved earlier."""

import hashlib
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from roadtest import InputError
from roadtest.plugins import Agent, AgentBase, AgentSetup, Reply, Respond, TrialContext, read_reply


class RecordedAgentSpec(AgentBase):
    """Replies that were saved earlier."""

    agent_class = "roadtest_acme.agents:RecordedAgent"

    recorded: str
    """A JSON file that maps each user message to a reply with `output` and `steps`."""


class RecordedAgent(Agent):
    def __init__(self, spec: RecordedAgentSpec, setup: AgentSetup) -> None:
        try:
            self._data = (setup.folder / spec.recorded).read_bytes()
            self._replies = json.loads(self._data)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {spec.recorded}: {error}") from None

    def versions(self) -> dict[str, str]:
        return {"agent": hashlib.sha256(self._data).hexdigest()[:16]}

    @asynccontextmanager
    async def talk(self, trial: TrialContext) -> AsyncIterator[Respond]:
        async def respond() -> Reply:
            return read_reply(self._replies[trial.input])

        yield respond
