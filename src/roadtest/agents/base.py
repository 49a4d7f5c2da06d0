"""The interfaces that each kind of agent, and each kind of simulated user, implements."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from roadtest.agents.context import TrialContext
from roadtest.agents.replies import Reply
from roadtest.core.errors import InputError
from roadtest.core.jsonio import digest
from roadtest.core.text import Text
from roadtest.core.trace import Usage
from roadtest.suite.spec.suite import SuiteSpec
from roadtest.suite.spec.task import Fault
from roadtest.world.loading import LoadedWorld


@dataclass(frozen=True, slots=True)
class AgentSetup:
    """What an agent is built from, besides its own entry in the suite. Each worker process makes one."""

    suite: SuiteSpec
    """With `${VAR}` filled in, in the parts that the run uses."""
    folder: Path
    world: LoadedWorld


Respond = Callable[[], Awaitable[Reply]]
"""Answers the user's last message. Raising InfraError is an outage, and any other exception is the agent's crash."""


class Agent:
    """One kind of agent. A single instance serves many trials at once, on one event loop."""

    def versions(self) -> dict[str, str]:
        """Returns hashes or names under `agent`, `prompt` and `model`. A run is resumed only if they are unchanged."""
        return {}

    def can_inject(self, fault: Fault) -> bool:
        """Whether this agent's model requests can be made to meet a model fault."""
        return False

    async def preflight(self) -> list[Text]:
        """Checks the agent once before a run. Raises InputError if it is misconfigured, and returns any warnings."""
        return []

    def talk(self, context: TrialContext) -> AbstractAsyncContextManager[Respond]:
        """Opens one conversation, and yields the function that answers each turn.

        The block is cancelled if the trial is stopped. Its clean-up may still add steps.
        """
        raise NotImplementedError

    async def close(self) -> None:
        """Releases what the agent holds, when the worker ends."""


class UserFailed(Exception):
    """The simulated user broke down. This does not count against the agent."""


class User(Protocol):
    """The user's side of one conversation."""

    @property
    def usage(self) -> Usage | None: ...

    @property
    def unanswered(self) -> str | None:
        """The agent's last question, if the conversation ended because the user had no reply to it."""

    @property
    def unsent_replies(self) -> Sequence[str]:
        """The scripted replies that no answer of the agent's has matched."""

    async def reply(self, context: TrialContext) -> str | None:
        """Returns the user's next message, or None to end the conversation. Raises UserFailed."""


def file_digest(path: Path) -> str:
    """Hashes a file for `Agent.versions`. Windows and Unix line endings give the same hash."""
    try:
        return digest(path.read_bytes().replace(b"\r\n", b"\n"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
