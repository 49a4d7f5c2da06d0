"""The baseline format: a run's results by task, small enough to commit."""

from typing import Annotated, Literal

from msgspec import Meta

from roadtest.analysis.counts import SCALE, Counts
from roadtest.analysis.divergence import PathCall
from roadtest.core.run import TaskInfo, Tier
from roadtest.core.trace import Record

Count = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0)]

STEADY_TRIALS = 5
"""A task that passed all of this many trials is expected to go on passing."""


class BaselineTask(Record, kw_only=True):
    digest: str | None = None
    """None for a task that only imported traces name."""
    core_digest: str | None = None
    """The digest without the task's notes, if it has any."""
    tags: list[str] = []
    tier: Tier | None = None
    """None in a file that did not record it."""
    passes: Count
    scored: Count
    steps: Amount | None = None
    """The mean of a trial, as are `latency`, `tokens` and `cost`."""
    latency: Amount | None = None
    tokens: Amount | None = None
    cost: Amount | None = None
    path: list[PathCall] | None = None
    """The calls of one trial that passed."""

    def __post_init__(self) -> None:
        if self.passes > self.scored:
            raise ValueError("a task has more passes than scored trials")

    def is_same_task(self, other: "BaselineTask | TaskInfo") -> bool:
        """Whether the two differ at most in their notes."""
        ours, theirs = {self.digest, self.core_digest or self.digest}, {other.digest, other.core_digest or other.digest}
        return not ours.isdisjoint(theirs)


class Baseline(Record, kw_only=True):
    schema_version: Literal[1]
    run: str
    name: str | None = None
    agent: str | None = None
    versions: dict[str, str] = {}
    tasks: dict[str, BaselineTask]

    @property
    def label(self) -> str:
        return self.name or self.run

    def holds(self, task: str, other: BaselineTask | TaskInfo) -> bool:
        """Whether it scored this task, unedited."""
        held = self.tasks.get(task)
        return held is not None and held.is_same_task(other) and held.scored > 0


def mean_of(counts: Counts, name: Literal["steps", "seconds", "tokens", "cost"]) -> float | None:
    """The mean of a trial, to four figures, which keeps a committed file readable."""
    if not (n := getattr(counts, f"{name}_n")):
        return None
    return max(float(f"{getattr(counts, name) / (n * (SCALE if name in ('seconds', 'cost') else 1)):.4g}"), 0.0)
