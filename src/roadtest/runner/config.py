"""The settings of a run: which trials it has, and how they are executed."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from msgspec.structs import replace

from roadtest.core.errors import InputError
from roadtest.core.run import Selection
from roadtest.runner.plans import TrialPlan, make_plan, parse_trial_id, plan_trials
from roadtest.runner.scheduler import Shard
from roadtest.store import Location
from roadtest.suite.spec.task import Task
from roadtest.world.suite_loading import Suite

DEFAULT_CONCURRENCY = 8
DEFAULT_MAX_REPEATS = 20


@dataclass(frozen=True, slots=True)
class PoolConfig:
    """Where trials run, and how many at once. None means the default."""

    concurrency: int | None = None
    """Trials in flight, over all workers."""
    workers: int | None = None
    """Worker processes on each machine."""
    cluster: str | None = None
    """The address of a Dask scheduler."""
    store_file: Path | None = None
    """The run's SQLite store, which is not sent to a cluster."""
    checks_models: bool = True
    """Whether the preflight sends each model a test request. A replay sends none, since it may need no model."""

    def __post_init__(self) -> None:
        _require_positive("concurrency", self.concurrency)
        _require_positive("workers", self.workers)


@dataclass(frozen=True, slots=True)
class ExecutionOptions:
    """The settings that may differ when a run is resumed."""

    pool: PoolConfig = field(default_factory=PoolConfig)
    max_cost: float | None = None
    store: Location = None
    replay: str | None = None
    """The run or file whose recorded model calls to replay. A resumed run can only name its own again."""
    offline: bool = False
    """Stop each trial at its first live model call."""
    record: str | None = None
    """A file to which the run's model calls are also written."""

    def __post_init__(self) -> None:
        _require_positive("max-cost", self.max_cost)


@dataclass(frozen=True, slots=True)
class RunConfig:
    """All that was asked of a run. None means the suite's setting, or the stored run's when resuming."""

    agent: str | None = None
    name: str | None = None
    selection: Selection = field(default_factory=Selection)
    repeats: int | Literal["auto"] | None = None
    seed: int | None = None
    baseline: str | None = None
    failed: str | None = None
    """An earlier run, of which only the tasks that did not pass are taken."""
    versions: Mapping[str, str] = field(default_factory=dict)
    execution: ExecutionOptions = field(default_factory=ExecutionOptions)
    max_repeats: int | None = None
    """The most repeats that `auto` gives a task."""

    def __post_init__(self) -> None:
        _require_positive("max-repeats", self.max_repeats)


@dataclass(frozen=True)
class TrialSelection:
    """The trials that a `Selection` means in one suite."""

    tasks: list[Task]
    repeats: int
    seed: int
    trials: list[tuple[str, int, int]]
    """The task, phrasing and repeat of each trial that was named with `--trial`."""
    shard: Shard | None
    more_repeats: Mapping[str, int] = field(default_factory=dict)
    """The planned repeats of each task that `--repeats auto` gives more than `repeats`."""

    @cached_property
    def repeats_by_task(self) -> dict[str, int]:
        return {task.id: self.more_repeats.get(task.id, self.repeats) for task in self.tasks}

    @classmethod
    def resolve(cls, suite: Suite, selection: Selection, repeats: int, seed: int) -> Self:
        """Works out which trials a selection means. Raises InputError if it is contradictory or matches nothing."""
        if repeats < 1:
            raise InputError(f"repeats must be at least 1, not {repeats}")
        trials = list(dict.fromkeys(map(parse_trial_id, selection.trials)))
        if trials and (selection.tasks or selection.tags or selection.tier or selection.shard):
            raise InputError("--trial names the trials to run, so it goes with no other selection")
        tasks = suite.select(replace(selection, tasks=[task for task, _, _ in trials]) if trials else selection)
        phrasings = {task.id: len(task.user_utterances) for task in tasks}
        for task, utterance, _ in trials:
            if utterance >= phrasings[task]:
                raise InputError(f"task {task!r} has no phrasing {utterance}; they run from 0 to {phrasings[task] - 1}")
        resolved = cls(tasks, repeats, seed, trials, Shard(*selection.shard) if selection.shard else None)
        if not resolved.planned:
            raise InputError("this shard has no trial, since there are more shards than trials")
        return resolved

    def plans(self) -> Iterator[TrialPlan]:
        """The trials of all shards together."""
        if self.trials:
            return (make_plan(*trial, self.seed, position) for position, trial in enumerate(self.trials))
        return plan_trials(self.tasks, self.repeats_by_task, self.seed)

    @cached_property
    def planned(self) -> dict[str, int]:
        """How many trials each task gets. A shard may give a task none."""
        if self.trials or self.shard:
            return Counter(plan.task for plan in self.plans() if self.shard is None or self.shard.adjust(plan))
        return {task.id: len(task.user_utterances) * self.repeats_by_task[task.id] for task in self.tasks}


def parse_repeats(text: str) -> int | Literal["auto"]:
    """Reads the value of `--repeats`."""
    if text == "auto":
        return "auto"
    if not text.removeprefix("-").isdecimal():
        raise InputError(f"--repeats takes a number or `auto`, not {text!r}")
    return int(text)


def parse_shard(text: str) -> tuple[int, int]:
    """Reads `2/8` as a shard's number and the count of shards."""
    number, _, count = text.partition("/")
    if not (number.isdecimal() and count.isdecimal() and 1 <= int(number) <= int(count)):
        raise InputError(f"--shard takes a shard's number, from 1, and how many there are, such as 2/8; not {text!r}")
    return int(number), int(count)


def _require_positive(name: str, value: float | None) -> None:
    if value is not None and not value > 0:
        raise InputError(f"{name} must be above 0, not {value}")
