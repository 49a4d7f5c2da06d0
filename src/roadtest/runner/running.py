"""Starting and resuming a run: opens its suite and store, and hands them to the controller."""

from collections.abc import Callable
from dataclasses import replace

from msgspec import structs

from roadtest.analysis import Report
from roadtest.core.errors import InputError
from roadtest.release.history import report_of
from roadtest.release.suite_validation import SuitePath, open_suite
from roadtest.runner import controller
from roadtest.runner.config import RunConfig
from roadtest.runner.controller import Listener
from roadtest.store import Store
from roadtest.store.store import check_name
from roadtest.world.suite_loading import Suite

Announce = Callable[[Suite, Report], Report]
"""Sends notifications of a finished run, while its suite is open. Returns the report, with any warnings added."""


def start_run(
    path: SuitePath,
    config: RunConfig,
    listener: Listener = lambda event: None,
    announce: Announce = lambda suite, report: report,
) -> Report:
    """Runs a suite, and tells `listener` of the run's progress."""
    check_name(config.name)
    with open_suite(path, config.agent) as suite:
        if config.failed is not None:
            config = _only_failed(config, config.failed, suite)
        with Store(config.execution.store) as store:
            return announce(suite, controller.start(store, suite, config, listener))


def resume_run(
    reference: str,
    path: SuitePath | None,
    config: RunConfig,
    listener: Listener = lambda event: None,
    announce: Announce = lambda suite, report: report,
) -> Report:
    """Finishes a stored run. `path` says where its suite is, if it has moved."""
    with Store(config.execution.store, create=False) as store:
        run = store.find(reference)
        if run.kind != "run" or run.suite_path is None or run.agent is None:
            raise InputError(f"{reference} was not made by `roadtest run`, so it cannot be resumed")
        with open_suite(path or run.suite_path, run.agent) as suite:
            return announce(suite, controller.resume(store, suite, run, config, listener))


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
        repeats=("auto" if earlier.run.max_repeats else earlier.run.repeats)
        if config.repeats is None
        else config.repeats,
        seed=earlier.run.seed if config.seed is None else config.seed,
    )
