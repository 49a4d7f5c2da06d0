"""`roadtest.run` and `roadtest.resume`."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from roadtest.analysis import Report
from roadtest.core.run import Selection, Tier
from roadtest.release.suite_validation import SuitePath
from roadtest.runner.config import ExecutionOptions, PoolConfig, RunConfig
from roadtest.runner.controller import RunStarted
from roadtest.runner.running import resume_run, start_run
from roadtest.store import Location
from roadtest.ui.report.notify import notify


def run(
    suite: SuitePath = ".",
    *,
    agent: str | None = None,
    name: str | None = None,
    repeats: int | Literal["auto"] | None = None,
    max_repeats: int | None = None,
    tier: Tier | None = None,
    tags: Sequence[str] = (),
    tasks: Sequence[str] = (),
    concurrency: int | None = None,
    seed: int | None = None,
    baseline: str | None = None,
    replay: str | os.PathLike[str] | None = None,
    offline: bool = False,
    record: str | os.PathLike[str] | None = None,
    versions: Mapping[str, str] | None = None,
    max_cost: float | None = None,
    store: Location = None,
    on_start: Callable[[str], object] | None = None,
) -> Report:
    """Runs an agent on a suite's tasks, then grades, stores and gates the trials, as `roadtest run` does.

    Args:
        suite: A suite file, or its folder.
        agent: The name of one of the suite's agents. May be left out if it has only one.
        name: A name to find the run by.
        repeats: Trials of each phrasing of each task, or `auto`. By default, the suite's setting.
        max_repeats: The most repeats that `auto` gives a task. By default, 20.
        tier: Run this tier and the smaller ones. By default, `full`.
        tags: Run only the tasks that have any of these tags.
        tasks: Run only the tasks with these ids.
        concurrency: Trials in flight at once. By default, 8.
        seed: Seeds the world and `session.seed`. By default, 0.
        baseline: A stored run or a baseline file to compare with.
        replay: A stored run or a recording file, whose model replies are reused while the requests are equal.
        offline: With `replay`, make no live model call. A trial that needs one is not scored.
        record: A file to which the model calls are also written.
        versions: Versions to record with the run, by name.
        max_cost: Stop once this many US dollars are spent.
        store: A SQLite file or a database URL. By default, the store that the command line uses.
        on_start: Is given a sentence on the most that the run may cost, before its first trial. `print` will do.

    Returns:
        The report. A blocked or undecided run raises nothing: read `report.gate.status`.

    Raises:
        InputError: The suite or an argument has a mistake, or the agent cannot be loaded.
        KeyboardInterrupt: Ctrl-C or SIGTERM stopped the run. It is stored, and `resume` finishes it.
    """
    selection = Selection(tier=tier, tags=_as_list(tags), tasks=_as_list(tasks))
    execution = ExecutionOptions(PoolConfig(concurrency), max_cost, store, _as_text(replay), offline, _as_text(record))
    config = RunConfig(
        agent,
        name,
        selection,
        repeats,
        seed,
        baseline,
        versions=versions or {},
        execution=execution,
        max_repeats=max_repeats,
    )

    def listen(event: object) -> None:
        if on_start is not None and isinstance(event, RunStarted):
            on_start(event.cost)

    return start_run(suite, config, listen, notify)


def resume(
    run: str = "latest",
    *,
    baseline: str | None = None,
    concurrency: int | None = None,
    max_cost: float | None = None,
    store: Location = None,
) -> Report:
    """Runs the trials that a stored run lacks or lost to outages, and any confirmation trials that it needs.

    Args:
        run: The run's id or name, or `latest`.
        baseline: A stored run or a baseline file to attach, if the run has no baseline.
        concurrency: Trials in flight at once. By default, as before.
        max_cost: Stop once the whole run has spent this many US dollars.
        store: A SQLite file or a database URL. By default, the store that the command line uses.

    Returns:
        The report of the whole run.

    Raises:
        InputError: The run does not exist, has another baseline, or its tasks or agent have changed.
        KeyboardInterrupt: Ctrl-C or SIGTERM stopped the run again.
    """
    execution = ExecutionOptions(PoolConfig(concurrency), max_cost, store)
    return resume_run(run, None, RunConfig(baseline=baseline, execution=execution), announce=notify)


def _as_text(path: str | os.PathLike[str] | None) -> str | None:
    return None if path is None else os.fspath(path)


def _as_list(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
