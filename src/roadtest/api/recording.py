"""Carrying out a run: each trial goes to the store and the analysis as it ends."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from roadtest.analysis import Analysis, Baseline, Options, Report
from roadtest.api.history import other_runs, remember, report_of
from roadtest.api.suites import reference_error
from roadtest.core.run import Run, RunStatus, now_text
from roadtest.core.text import Text
from roadtest.core.trial import Trial
from roadtest.host.interrupts import deferred_interrupts
from roadtest.host.memory import fewer_collections
from roadtest.runner.engine import Engine, Event, TrialEnded
from roadtest.runner.plans import Plan, plan_confirmations
from roadtest.runner.spending import Spending
from roadtest.store import Store, StoredTrial
from roadtest.store.labels import Labels

_FLUSH_SECONDS = 0.2


@dataclass(frozen=True, slots=True)
class Started:
    """The run is stored, and its first trial is about to start."""

    run: Run
    done: int
    """Trials that a resumed run already has."""
    notices: list[str]


Listener = Callable[[Started | Event], None]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a run, and what had finished is stored."""

    def __init__(self, run: Run, stored: int) -> None:
        super().__init__(f"interrupted with {stored} of {run.planned} trials stored")
        self.run = run


class Recording:
    def __init__(self, store: Store, run: Run, engine: Engine, baseline: Baseline | None, cap: float | None) -> None:
        self.listener: Listener = lambda event: None
        self._store, self._run, self._engine = store, run, engine
        options = Options(others=other_runs(store, run), layers=Labels(store, run).layers())
        self._analysis = Analysis(run, baseline=baseline, options=options)
        self._spending = Spending(cap)
        self._kept: set[str] = set()
        self._passed: set[str | None] = set()
        self._unsaved: list[StoredTrial] = []
        self._save_by = 0.0
        self._cut_short = False

    def keep(self, trial: Trial) -> None:
        """Counts a trial that the run had before it was resumed."""
        self._kept.add(trial.id)
        self._spending.add(trial, with_attempts=True)
        self._count(trial)

    def carry_out(self, plans: Iterable[Plan], adapt: Callable[[Plan], Plan], notices: list[str]) -> Report:
        """Runs the plans that are not kept, then settles any suspected break. `adapt` gets each plan first."""
        run = self._run
        try:
            self.listener(Started(run, len(self._kept), notices))
            self._play(map(adapt, plans))
            while not self._cut_short and run.selection.shard is None:
                if not (missing := [plan for plan in self._confirmations() if plan.id not in self._kept]):
                    break
                self._play(map(adapt, missing))
                self._kept.update(plan.id for plan in missing)
        except BaseException as error:
            self._finish("interrupted")
            if isinstance(error, KeyboardInterrupt):
                raise Interrupted(run, self._store.count(run)) from None
            raise
        self._engine.executor.dismiss()
        for task in run.tasks.keys() - self._passed:
            run.tasks[task].reference_error = reference_error(self._engine.suite, self._engine.tasks[task])
        self._warn(self._spending.warning(self._cut_short))
        self._finish("stopped" if self._cut_short else "complete")
        return report_of(self._store, run) if self._cut_short else remember(self._store, self._analysis.report(run))

    def _confirmations(self) -> Iterator[Plan]:
        run = self._run
        for task, count in self._analysis.confirmation_targets().items():
            yield from plan_confirmations(self._engine.tasks[task], count, run.repeats or 1, run.seed or 0)

    def _play(self, plans: Iterable[Plan]) -> None:
        with fewer_collections(), deferred_interrupts() as check_interrupt:
            for event in self._engine.play(self._affordable(plans)):
                if type(event) is TrialEnded:
                    self._record(event)
                else:
                    check_interrupt()
                    if self._unsaved and time.monotonic() > self._save_by:
                        self._save()
                self.listener(event)

    def _affordable(self, plans: Iterable[Plan]) -> Iterator[Plan]:
        for plan in plans:
            if self._kept and plan.id in self._kept:
                continue
            if self._spending.exhausted:
                self._cut_short = True
                return
            yield plan

    def _record(self, event: TrialEnded) -> None:
        trial = event.trial
        if event.fixture is not None and trial.trace.state is not None:
            self._store.attach(self._run, f"fixture:{trial.trace.state.fixture}", event.fixture)
        if not self._unsaved:
            self._save_by = time.monotonic() + _FLUSH_SECONDS
        self._unsaved.append(StoredTrial(trial, event.position, event.body))
        self._spending.add(trial)
        if event.final:
            self._count(trial)

    def _count(self, trial: Trial) -> None:
        self._analysis.add(trial)
        if trial.verdict == "pass":
            self._passed.add(trial.task)

    def _save(self) -> None:
        self._store.save(self._run, self._unsaved)
        self._unsaved = []

    def _warn(self, warning: Text | None) -> None:
        if warning is not None:
            self._run.warnings.append(warning)

    def _finish(self, status: RunStatus) -> None:
        self._save()
        self._run.unexplained_death |= self._engine.unexplained_death
        self._run.status, self._run.finished_at = status, now_text()
        self._store.update_run(self._run)
