"""What passes between the run and whatever executes its trials. All of it can be pickled."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from roadtest.core.text import Text
from roadtest.core.trace import Trace
from roadtest.runner.plans import Plan
from roadtest.spec.suite import SuiteSpec
from roadtest.spec.task import Task


@dataclass(frozen=True, slots=True)
class Job:
    """All that a worker needs to load the world and the agent."""

    folder: Path
    suite: SuiteSpec = field(repr=False)
    """With `${VAR}` filled in, in the parts that the run uses."""
    agent: str
    secrets: tuple[str, ...] = field(repr=False)
    fixture: str | None
    """The digest of the fixture that the parent already has."""
    workers: int
    played: Task | None
    """A task whose user a model plays, if there is one, for the preflight."""
    world_down: str | None = None


class Ready(Struct, frozen=True):
    """The agent has loaded and passed its preflight."""

    versions: dict[str, str]
    warnings: list[Text]


class Graded(Struct, frozen=True):
    """An attempt that ran to an end."""

    body: bytes
    """The `Trial` as JSON, with secrets masked."""
    fixture: bytes | None = None
    """Its starting state, if the parent may not have it."""
    misconfigured: bool = False
    watch_seconds: float = 0.0
    """How long the run should stay open for late calls, because the agent left work running."""


class Casualty(Struct, frozen=True):
    """An attempt whose worker died. Its trace holds the steps that had been completed."""

    trace: Trace
    blamed: bool
    """If not, it is to be run again."""
    crowd: int | None = None
    """The most trials that may share its next worker."""
    suspect: bool = False
    """One of the trials that shared the worker must have killed it, and it may be this one."""


Outcome = tuple[Plan, Graded | Casualty]


class Executor(Protocol):
    """Runs batches of trials somewhere. Every submitted plan comes back from `poll` exactly once."""

    def start(self) -> Ready:
        """Raises InputError for a fault of configuration."""

    def submit(self, batch: Sequence[tuple[Plan, Task]]) -> None: ...

    def poll(self, timeout: float) -> list[Outcome]:
        """What has ended, waiting at most `timeout` seconds for the first."""

    def memory(self) -> int | None:
        """Bytes resident in the processes that run the agent, where that can be seen."""

    def dismiss(self) -> None:
        """No more will be submitted, so the workers may begin to leave."""

    def close(self) -> None:
        """Ends whatever still runs, and leaves no process."""
