"""What passes between the engine, an executor and the workers. All of it can be pickled."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from roadtest.core.errors import Problem
from roadtest.core.text import Text
from roadtest.runner.jobs import Job
from roadtest.runner.journal import JournalContents, JournalPlace
from roadtest.runner.plans import TrialPlan
from roadtest.suite.spec.task import Task


class WorkerInit(Struct, frozen=True):
    """The first message to a worker."""

    job: Job
    preflight: bool
    """Whether this worker checks the agent's and the judge's settings. Only one does."""


class Assignment(Struct, frozen=True):
    """Tells a worker to run one attempt. They are sent in lists."""

    key: str
    """Unique to the attempt. It is also the conversation id."""
    plan: TrialPlan
    task: Task | None
    """None if this worker has been sent the task before."""
    journal: JournalPlace


class AgentLoaded(Struct, frozen=True):
    """A worker has loaded the agent, and is ready for trials."""

    versions: dict[str, str]
    warnings: list[Text]
    modules: list[str] = []
    """The files of the user's own modules that were imported."""


class WorkerFailed(Struct, frozen=True):
    """A worker cannot go on, because of a mistake in the configuration."""

    problems: list[Problem]


class AttemptGraded(Struct):
    """The result of an attempt that ran to its end."""

    body: bytes
    """The `Trial` as JSON, with secrets masked."""
    fixture: bytes | None = None
    """Its starting state, if that is not the suite's fixture."""
    misconfigured: bool = False
    """It ended on a mistake in the configuration, such as a rejected API key."""
    modules: list[str] = []
    """The files of the user's own modules that were imported since the worker's last result."""
    watch_seconds: float = 0.0
    """How long the run should stay open for late calls, because the agent left work running."""
    replaces: bool = False
    """It replaces the trial's earlier result, because the agent made a call after that was graded."""
    recording: bytes | None = None
    """Its model calls as an encoded `RecordedTrial`, if it made any."""


class AttemptFinished(Struct, frozen=True):
    key: str
    result: AttemptGraded
    tainted: bool
    """Some of the trial's code is still running and cannot be stopped, so the worker should get no more trials."""


class AttemptRegraded(Struct, frozen=True):
    """The agent made a call after its trial had been graded."""

    plan: TrialPlan
    result: AttemptGraded


class Heartbeat(Struct, frozen=True):
    """The worker's threads are still being scheduled."""


class LoopBlocked(Struct, frozen=True):
    """A stopped trial still blocks the event loop, so the worker exits. The other trials are not at fault."""


class WorkerCrash(Struct, frozen=True):
    """The result of an attempt whose worker died."""

    journal: JournalContents
    blamed: bool = False
    """This trial caused the crash. If not, it is run again."""
    suspects: frozenset[str] = frozenset()
    """The ids of the trials in the worker, if one of them must have caused the crash."""
    max_trials_per_worker: int | None = None
    """The most trials that may share its next worker."""


Outcome = tuple[TrialPlan, AttemptGraded | WorkerCrash]


class Executor(Protocol):
    """Runs trials somewhere. Every submitted plan comes back from `poll` once, and again after a late call."""

    def start(self) -> AgentLoaded:
        """Loads the agent and runs the preflight. Raises InputError for a mistake in the configuration."""

    def submit(self, batch: Sequence[tuple[TrialPlan, Task]]) -> None: ...

    def poll(self, timeout: float) -> list[Outcome]:
        """The attempts that have ended, waiting at most `timeout` seconds for the first."""

    def memory(self) -> int | None:
        """Bytes resident in the processes that run the agent, where that can be seen."""

    def close(self) -> None:
        """Ends whatever still runs, and leaves no process. May be called twice."""
