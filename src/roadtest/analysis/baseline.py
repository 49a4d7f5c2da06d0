"""The baseline format: a run's results by task, small enough to commit."""

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from roadtest.analysis.counts import SCALE, Counts
from roadtest.analysis.divergence import PathCall
from roadtest.core.jsonio import digest
from roadtest.core.redaction import remove_personal
from roadtest.core.run import TaskInfo, Tier
from roadtest.core.secrets import ProductionScrubber, is_label, is_opaque_id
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
    """The calls of one trial that passed. An older file has this also for a task with several phrasings."""
    paths: dict[int, list[PathCall]] = {}
    """In place of `path` if the task has several phrasings: such calls for each phrasing that passed."""

    def __post_init__(self) -> None:
        if self.passes > self.scored:
            raise ValueError("a task has more passes than scored trials")

    def passing_paths(self, *, one_phrasing: bool) -> dict[int, list[PathCall]]:
        """The calls of a passing trial, by phrasing.

        An older file's `path` is of the first phrasing that passed, which is known only if no trial failed.
        """
        if self.path is not None and (one_phrasing or self.passes == self.scored):
            return {0: self.path}
        return self.paths

    def is_same_task(self, other: "BaselineTask | TaskInfo") -> bool:
        """Whether the two differ at most in their notes."""
        ours, theirs = {self.digest, self.core_digest or self.digest}, {other.digest, other.core_digest or other.digest}
        return not ours.isdisjoint(theirs)


class Baseline(Record, kw_only=True):
    schema_version: Literal[1]
    run: str
    name: str | None = None
    agent: str | None = None
    partial: bool = False
    """The run took only some of the suite's tasks or trials."""
    versions: dict[str, str] = {}
    tasks: dict[str, BaselineTask]

    @property
    def label(self) -> str:
        return self.name or self.run

    def has_same_results(self, other: "Baseline") -> bool:
        """Whether the two are one run's results, in a file or a store, whichever version of roadtest wrote them."""

        def results(baseline: Baseline) -> Baseline:
            shared = baseline.for_sharing()
            tasks = {id: replace(task, path=None, paths={}) for id, task in shared.tasks.items()}
            return replace(shared, partial=False, tasks=tasks)

        return results(self) == results(other)

    def for_sharing(self) -> "Baseline":
        """The baseline as a file holds it: with no argument's value, and no task id or tag that may be personal.

        A suite's own tasks keep their ids and tags. A task that only a log named loses its tags, and its id is
        hashed. It is left out unless that id is a plain name, since a phone number could be found from its hash.
        """
        tasks = {
            id if task.digest is not None else _hashed(id): replace(
                task,
                tags=[tag for tag in task.tags if task.digest is not None and remove_personal(tag) == tag],
                path=task.path and [call.without_values() for call in task.path],
                paths={number: [call.without_values() for call in path] for number, path in task.paths.items()},
            )
            for id, task in self.tasks.items()
            if task.digest is not None or is_opaque_id(id) or is_label(id)
        }
        return replace(self, versions=ProductionScrubber().record(self.versions), tasks=tasks)

    def with_ids_of(self, ids: Iterable[str]) -> "Baseline":
        """The baseline with each hashed task id replaced by the one of `ids` that it stands for."""
        if all(task.digest is not None for task in self.tasks.values()):
            return self
        plain = {_hashed(id): id for id in ids}
        return replace(self, tasks={plain.get(id, id): task for id, task in self.tasks.items()})

    def holds(self, task: str, other: BaselineTask | TaskInfo) -> bool:
        """Whether it scored this task, unedited."""
        held = self.tasks.get(task)
        return held is not None and held.is_same_task(other) and held.scored > 0


def has_several_phrasings(info: TaskInfo | None, seen: Iterable[int]) -> bool:
    """Whether a task has more than one phrasing, by its record or by the phrasings `seen` in its trials."""
    return (info is not None and info.utterances > 1) or any(seen)


def _hashed(id: str) -> str:
    return id if is_opaque_id(id) else f"task-a{digest(id)[:11]}"


def mean_of(counts: Counts, name: Literal["steps", "seconds", "tokens", "cost"]) -> float | None:
    """The mean of a trial, to four figures, which keeps a committed file readable."""
    if not (n := getattr(counts, f"{name}_n")):
        return None
    return max(float(f"{getattr(counts, name) / (n * (SCALE if name in ('seconds', 'cost') else 1)):.4g}"), 0.0)
