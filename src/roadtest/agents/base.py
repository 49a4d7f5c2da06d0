"""What the conversation needs of an agent and of a user."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from roadtest.agents.context import TrialContext
from roadtest.agents.replies import Reply
from roadtest.core.text import Text
from roadtest.core.trace import Usage
from roadtest.spec.suite import SuiteSpec
from roadtest.world.stage import Stage


@dataclass(frozen=True, slots=True)
class AgentSetup:
    """What an agent is made in. One is made for each worker process."""

    suite: SuiteSpec
    """With `${VAR}` filled in, in the parts that the run uses."""
    folder: Path
    stage: Stage


Respond = Callable[[], Awaitable[Reply]]
"""Answers the episode's last message. InfraError is an outage, and any other exception the agent's crash."""


class Agent:
    """One kind of agent. It serves many episodes at once, on one event loop."""

    takes_model_faults = False

    def versions(self) -> dict[str, str]:
        """Hashes or names under `agent`, `prompt` and `model`. A resumed run must find the same."""
        return {}

    async def preflight(self) -> list[Text]:
        """Called once a run. Raises InputError for a fault of configuration, and returns warnings for the rest."""
        return []

    def talk(self, episode: TrialContext) -> AbstractAsyncContextManager[Respond]:
        """Holds what one conversation needs. It is cancelled if the trial is stopped, and may still add steps."""
        raise NotImplementedError

    async def close(self) -> None:
        """Called when the worker ends."""


class UserFailed(Exception):
    """The simulated user broke down, which is no fault of the agent's."""


class User(Protocol):
    """The user's side of one conversation."""

    @property
    def usage(self) -> Usage | None: ...

    @property
    def unanswered(self) -> str | None:
        """The question on which the talk ended for want of a scripted reply."""

    async def reply(self, episode: TrialContext) -> str | None:
        """What the user says to the agent's last answer; None ends the talk. Raises UserFailed."""
