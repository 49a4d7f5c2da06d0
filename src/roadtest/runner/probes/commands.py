"""The probes: `audit`, `contracts`, `sweep` and `load`. None of them stores a run."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from msgspec import structs

from roadtest.core.errors import InputError, suggest
from roadtest.core.jsonio import dumps, loads
from roadtest.core.run import TIERS, Run, Selection
from roadtest.core.secrets import Scrubber
from roadtest.release.calibration_records import describe_judge, note_calibration
from roadtest.release.suite_snapshot import describe_suite
from roadtest.release.suite_validation import SuitePath, open_suite
from roadtest.runner.config import PoolConfig
from roadtest.runner.engine import Engine
from roadtest.runner.probes.audit import run_audit
from roadtest.runner.probes.audit_sources import passing_traces
from roadtest.runner.probes.contracts import run_contracts, tool_names
from roadtest.runner.probes.load import LoadSettings, LoadTest
from roadtest.runner.probes.results import Audit, Contracts, Load, Result, Sweep
from roadtest.runner.probes.sweep import Sweeper, SweepSettings, save_tasks
from roadtest.runner.probes.sweep_faults import FAULTS
from roadtest.runner.probes.tool_runner import ToolRunner
from roadtest.runner.probes.trials import Trials, refuse_lasting_writes
from roadtest.store import Store
from roadtest.store.database import Location, StoreError
from roadtest.suite.spec.task import Task
from roadtest.world.suite_loading import Suite

R = TypeVar("R", bound=Result)
Progress = Callable[[str], None]

CALL_SECONDS = 10.0


def _quiet(_: str) -> None:
    pass


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentOptions:
    """Which agent to try, on which tasks, and with what resources."""

    agent: str | None = None
    selection: Selection = field(default_factory=Selection)
    concurrency: int | None = None
    workers: int | None = None
    max_cost: float | None = None


def audit(
    path: SuitePath = ".",
    selection: Selection | None = None,
    *,
    timeout: float = CALL_SECONDS,
    store: Location = None,
    progress: Progress = _quiet,
) -> Audit:
    """Audits a suite's tasks. It takes every tier by default, since an audit costs nothing."""
    _require_positive(timeout=timeout)
    selection = selection or Selection()
    with open_suite(path) as suite:
        tasks = suite.select(structs.replace(selection, tier=selection.tier or TIERS[-1]))
        passing = passing_traces(suite, tasks, store)
        with ToolRunner(suite, timeout) as runner:
            return _masked(run_audit(suite, tasks, passing, runner, progress), suite)


def contracts(
    path: SuitePath = ".",
    tools: Sequence[str] = (),
    *,
    seed: int = 0,
    timeout: float = CALL_SECONDS,
    progress: Progress = _quiet,
) -> Contracts:
    """Tests the contracts of the suite's tools, or only of `tools`."""
    _require_positive(timeout=timeout)
    with open_suite(path) as suite, ToolRunner(suite, timeout) as runner:
        return _masked(run_contracts(suite, tool_names(suite, tools), runner, seed, progress), suite)


def sweep(
    path: SuitePath,
    options: AgentOptions,
    settings: SweepSettings,
    *,
    out: Path | None = None,
    progress: Progress = _quiet,
    note: Progress = _quiet,
) -> Sweep:
    """Sweeps the agent with faults. `note` is given estimates of the trials to come; `out` gets weaknesses as tasks."""
    _require_positive(repeats=settings.repeats)
    if settings.max_trials < 0:
        raise InputError(f"--max-trials cannot be {settings.max_trials}")
    if unknown := [f"there is no fault {x!r}{suggest(x, FAULTS)}" for x in settings.faults if x not in FAULTS]:
        raise InputError(*unknown)
    if out is not None and out.exists() and not out.is_dir():
        raise InputError(f"--out takes a folder, and {out} is a file")
    with open_suite(path, options.agent) as suite:
        if settings.tools and suite.world.tools and not suite.world.agent_tools():
            tool_names(suite, settings.tools)
        with _trials(suite, options) as trials:
            suite_args = [] if Path(path) == Path() else [Path(path).as_posix()]
            result = Sweeper(trials, replace(settings, suite_args=suite_args), progress, note).sweep()
    if out is not None:
        save_tasks(result, out)
    return result


def load(path: SuitePath, options: AgentOptions, settings: LoadSettings, *, progress: Progress = _quiet) -> Load:
    """Runs the agent under rising concurrency, and then soaks it."""
    limits = settings.limits
    _require_positive(
        steps=min(settings.steps, default=0),
        soak=settings.soak or None,
        step_seconds=settings.step_seconds,
        step_trials=settings.step_trials,
        max_trials=settings.max_trials,
        max_p95=limits.p95,
        max_memory_growth=limits.memory_mb,
    )
    for name, share in (("--min-pass-rate", limits.pass_rate), ("--max-error-rate", limits.error_rate)):
        if share is not None and not 0 <= share <= 1:
            raise InputError(f"{name} is a share from 0 to 1, so it cannot be {share:g}; write 90% as 0.9")
    with (
        open_suite(path, options.agent) as suite,
        _trials(suite, replace(options, concurrency=max(settings.steps))) as trials,
    ):
        return LoadTest(trials, settings, progress).run()


@contextmanager
def _trials(suite: Suite, options: AgentOptions) -> Iterator[Trials]:
    _require_positive(concurrency=options.concurrency, workers=options.workers, max_cost=options.max_cost)
    tasks = suite.select(options.selection)
    refuse_lasting_writes(suite, tasks)
    with Engine(suite, options.agent, tasks, PoolConfig(options.concurrency, options.workers)) as engine:
        yield Trials(engine, _describe(suite, tasks, options.selection), options.max_cost or suite.spec.max_cost_usd)


def _describe(suite: Suite, tasks: Sequence[Task], selection: Selection) -> Run:
    """Describes the probe's tasks as `run` would, so that the gate finds the same obligations in them."""
    run = Run(kind="run", status="complete", planned=0, selection=selection)
    describe_suite(run, suite, tasks, {task.id: 1 for task in tasks})
    describe_judge(run, suite)
    if run.judge_calibrated is not None:
        with suppress(StoreError), Store() as store:  # a probe also works where no store can be written
            note_calibration(run, suite, store)
    return run


def _masked(result: R, suite: Suite) -> R:
    """Returns the result with the world's secrets masked."""
    return loads(Scrubber(suite.world.source.secrets()).json(dumps(result)), type(result))


def _require_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"--{name.replace('_', '-')} must be above 0, not {value:g}")
