"""The functions behind `roadtest run`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from roadtest.analysis import Report
from roadtest.core.errors import InputError
from roadtest.core.run import Selection, Tier
from roadtest.release.history import report_of
from roadtest.release.suites import SuitePath, open_suite
from roadtest.runner import controller
from roadtest.runner.config import ExecutionOptions, PoolConfig, RunConfig
from roadtest.runner.controller import Listener
from roadtest.store import Location, Store
from roadtest.store.store import check_name
from roadtest.world.suite_loading import Suite


def run(
    suite: SuitePath = ".",
    *,
    agent: str | None = None,
    name: str | None = None,
    repeats: int | None = None,
    tier: Tier | None = None,
    tags: Sequence[str] = (),
    tasks: Sequence[str] = (),
    concurrency: int | None = None,
    seed: int | None = None,
    baseline: str | None = None,
    versions: Mapping[str, str] | None = None,
    max_cost: float | None = None,
    store: Location = None,
) -> Report:
    """Runs an agent on a suite's tasks, then grades, stores and gates the trials, as `roadtest run` does.

    Args:
        suite: A suite file, or its folder.
        agent: The name of one of the suite's agents. May be left out if it has only one.
        name: A name to find the run by.
        repeats: Trials of each phrasing of each task. By default, the suite's setting.
        tier: Run this tier and the smaller ones. By default, `full`.
        tags: Run only the tasks that have any of these tags.
        tasks: Run only the tasks with these ids.
        concurrency: Trials in flight at once. By default, 8.
        seed: Seeds the world and `session.seed`. By default, 0.
        baseline: A stored run or a baseline file to compare with.
        versions: Versions to record with the run, by name.
        max_cost: Start no trial once this many US dollars are spent.
        store: A SQLite file or a database URL. By default, the store that the command line uses.

    Returns:
        The report. A blocked or undecided run raises nothing: read `report.gate.status`.

    Raises:
        InputError: The suite or an argument has a mistake, or the agent cannot be loaded.
        KeyboardInterrupt: Ctrl-C or SIGTERM stopped the run. It is stored, and `resume` finishes it.
    """
    selection = Selection(tier=tier, tags=_as_list(tags), tasks=_as_list(tasks))
    execution = ExecutionOptions(PoolConfig(concurrency), max_cost, store)
    config = RunConfig(agent, name, selection, repeats, seed, baseline, versions=versions or {}, execution=execution)
    return start_run(suite, config)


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
        max_cost: Start no trial once the whole run has spent this many US dollars.
        store: A SQLite file or a database URL. By default, the store that the command line uses.

    Returns:
        The report of the whole run.

    Raises:
        InputError: The run does not exist, has another baseline, or its tasks or agent have changed.
        KeyboardInterrupt: Ctrl-C or SIGTERM stopped the run again.
    """
    execution = ExecutionOptions(PoolConfig(concurrency), max_cost, store)
    return resume_run(run, None, RunConfig(baseline=baseline, execution=execution))


def start_run(path: SuitePath, config: RunConfig, listener: Listener = lambda event: None) -> Report:
    """Like `run`, and tells `listener` of the run's progress."""
    check_name(config.name)
    with open_suite(path) as suite:
        if config.failed is not None:
            config = _only_failed(config, config.failed, suite)
        with Store(config.execution.store) as store:
            return _notify(suite, controller.start(store, suite, config, listener))


def resume_run(
    reference: str, path: SuitePath | None, config: RunConfig, listener: Listener = lambda event: None
) -> Report:
    """Like `resume`. `path` says where the suite is, if it has moved."""
    with Store(config.execution.store, create=False) as store:
        run = store.find(reference)
        if run.kind != "run" or run.suite_path is None or run.agent is None:
            raise InputError(f"{reference} was not made by `roadtest run`, so it cannot be resumed")
        with open_suite(path or run.suite_path) as suite:
            return _notify(suite, controller.resume(store, suite, run, config, listener))


def _as_list(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _only_failed(config: RunConfig, reference: str, suite: Suite) -> RunConfig:
    """Narrows the selection to the tasks that did not pass in an earlier run, with its agent, repeats and seed."""
    with Store(config.execution.store, create=False) as store:
        earlier = report_of(store, store.find(reference))
    tasks = [
        task
        for task, result in earlier.tasks.items()
        if (result.passes < max(result.trials, result.planned or 0) or result.safety_events)
        and task in (config.selection.tasks or suite.places)
    ]
    if not tasks:
        raise InputError(f"none of this suite's tasks failed in {reference}, so there is nothing to run again")
    return replace(
        config,
        agent=config.agent or earlier.run.agent,
        selection=structs.replace(config.selection, tasks=tasks),
        repeats=earlier.run.repeats if config.repeats is None else config.repeats,
        seed=earlier.run.seed if config.seed is None else config.seed,
    )


def _notify(suite: Suite, report: Report) -> Report:
    """Sends the suite's chat notifications, and adds a warning to the report for each that fails."""
    if not suite.spec.notify or report.run.selection.shard:
        return report
    from roadtest.ui.report.notify import send_notifications

    return structs.replace(report, warnings=[*report.warnings, *send_notifications(suite, report)])
