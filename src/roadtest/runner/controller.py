"""Starts or resumes a run, and sends each trial to the store and the analysis as it finishes."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from roadtest.analysis import Analysis, Baseline, Options, Report, sample_size_warnings
from roadtest.analysis.sizing import planned_repeats
from roadtest.core.errors import InputError
from roadtest.core.jsonio import digest, dumps
from roadtest.core.run import Run, RunStatus, Selection, now_text
from roadtest.core.text import Text
from roadtest.core.trial import Trial
from roadtest.release.calibration_records import note_calibration
from roadtest.release.gating import load_baseline
from roadtest.release.history import baseline_of, other_runs, remember, report_of
from roadtest.release.suite_snapshot import describe_suite, task_attachments, task_info
from roadtest.release.suite_validation import reference_error
from roadtest.runner.config import DEFAULT_MAX_REPEATS, ExecutionOptions, PoolConfig, RunConfig, TrialSelection
from roadtest.runner.engine import Engine, Event, TrialFinished, default_workers
from roadtest.runner.estimate import cost_notice
from roadtest.runner.fingerprint import Fingerprint
from roadtest.runner.journal_folder import JournalFolder
from roadtest.runner.replaying import RecordedRun, Replays, check_writable, open_recording, write_recording
from roadtest.runner.resuming import (
    ResumeState,
    added_baseline,
    refuse_changes,
    refuse_other_recording,
    refuse_other_settings,
    refuse_unsafe_world,
)
from roadtest.runner.scheduler import AutoRepeats, Confirmations, CostCap, FixedTrials, Policy, Scheduler
from roadtest.runner.unfinished import UnfinishedTrials
from roadtest.store import Store, StoredTrial
from roadtest.store.labels import Labels
from roadtest.world.suite_loading import Suite

log = logging.getLogger(__name__)

_SAVE_SECONDS = 0.2
_NOTHING_RECORDED = Text(
    "the recording holds no model call, so nothing is replayed; a `command` or `http` agent needs `model_proxy`",
    "录制中没有任何模型调用，无法重放；`command` 或 `http` 智能体需要设置 `model_proxy`",
)


@dataclass(frozen=True, slots=True)
class RunStarted:
    """The run is stored, and its first trial is about to start."""

    run: Run
    done: int
    """The trials that a resumed run already has."""
    notices: list[str]
    cost: str
    """The most that it may cost, as a sentence."""


Listener = Callable[[RunStarted | Event], None]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended a run. What had happened until then is stored."""

    def __init__(self, run: Run, stored: int) -> None:
        super().__init__(f"interrupted with {stored} of {run.planned} trials stored")
        self.run = run


def start(store: Store, suite: Suite, config: RunConfig, listener: Listener) -> Report:
    """Creates a run, and runs all of its trials."""
    baseline = None if config.baseline is None else load_baseline(store, config.baseline)
    trials, max_repeats = _select_trials(suite, config, baseline)
    recorded = _open_replay(store, suite, config.agent, config.execution)
    pool = replace(config.execution.pool, checks_models=recorded is None)
    with _open_engine(store, suite, config.agent, trials, pool) as (engine, journals):
        run = describe_run(engine, trials, config.selection)
        run.name, run.baseline, run.max_repeats = config.name, config.baseline, max_repeats
        run.versions, run.named_versions = run.versions | dict(config.versions), list(config.versions)
        if recorded is not None:
            header = recorded.header
            run.replay, run.recorded_run, run.recorded_at = recorded.reference, header.run, header.recorded_at
            run.warnings += [] if header.verdicts else [_NOTHING_RECORDED]
        _add_run(store, run, engine, baseline)
        controller = RunController(store, run, engine, journals, Fingerprint(store, run, engine), recorded)
        notices = [*map(str, suite.warnings), *_notices(run, *sample_size_warnings(run, baseline))]
        return controller.run(trials, config.execution, listener, notices)


def resume(store: Store, suite: Suite, run: Run, config: RunConfig, listener: Listener) -> Report:
    """Runs the trials that a stored run still lacks. `config` may repeat how it was started, or add a baseline."""
    refuse_other_settings(run, config)
    baseline = added_baseline(store, run, config.baseline)
    trials = TrialSelection.resolve(suite, run.selection, run.repeats or 1, run.seed or 0)
    if run.max_repeats is not None:
        trials = replace(trials, more_repeats={id: info.planned // info.utterances for id, info in run.tasks.items()})
    refuse_unsafe_world(suite, run, trials.tasks)
    recorded = _open_replay(
        store, suite, run.agent, replace(config.execution, replay=config.execution.replay or run.replay)
    )
    refuse_other_recording(run, recorded)
    pool = config.execution.pool
    pool = replace(pool, concurrency=pool.concurrency or run.concurrency, checks_models=recorded is None)
    with _open_engine(store, suite, run.agent, trials, pool) as (engine, journals):
        now, fingerprint = describe_run(engine, trials, run.selection), Fingerprint(store, run, engine)
        refuse_changes(run, now, fingerprint.changes())
        store.claim(run)
        if baseline is not None:
            store.attach(run, "baseline", dumps(baseline))
            run.baseline = config.baseline
        run.status, run.finished_at, run.warnings = "running", None, now.warnings
        note_calibration(run, suite, store)
        store.update_run(run)
        controller = RunController(store, run, engine, journals, fingerprint, recorded)
        return controller.run(trials, config.execution, listener, _notices(run))


def _notices(run: Run, *more: Text) -> list[str]:
    """Returns what a user should know of a run before paying for it."""
    return [each.en for each in (*run.warnings, run.judge_doubt, *more) if each]


def _open_replay(store: Store, suite: Suite, agent: str | None, options: ExecutionOptions) -> RecordedRun | None:
    """Checks the options about recordings, and opens the one to replay."""
    check_writable(options.record)
    if options.offline and options.replay is None:
        raise InputError("--offline goes with --replay, which says where the replies come from")
    name, spec = suite.agent(agent)
    if options.offline and getattr(spec, "model_proxy", True) is None:
        cause = "--offline cannot hold back this agent's model calls, since roadtest does not see them"
        raise InputError(suite.problem(("agents", name), f"{cause}; set `model_proxy`"))
    return None if options.replay is None else open_recording(store, options.replay, suite)


def _select_trials(suite: Suite, config: RunConfig, baseline: Baseline | None) -> tuple[TrialSelection, int | None]:
    """Returns the planned trials, and under `--repeats auto` the most repeats that a task may get."""
    repeats, selection = suite.spec.repeats if config.repeats is None else config.repeats, config.selection
    if repeats != "auto" and config.max_repeats is not None:
        raise InputError("--max-repeats goes with --repeats auto")
    if repeats == "auto" and selection.shard is not None:
        raise InputError(
            "`repeats` cannot be `auto` with --shard, since shards cannot share which slices are still open; "
            "give --repeats a number, or use --cluster"
        )
    trials = TrialSelection.resolve(suite, selection, 1 if repeats == "auto" else repeats, config.seed or 0)
    if repeats != "auto" or selection.trials:
        return trials, None
    planned = {}
    for task in trials.tasks:
        info = task_info(suite, task, 0)
        in_baseline = baseline is not None and baseline.holds(task.id, info)
        planned[task.id] = planned_repeats(info, suite.spec.gates, in_baseline=in_baseline)
    trials = replace(trials, repeats=min(planned.values()), more_repeats=planned)
    return trials, max(config.max_repeats or DEFAULT_MAX_REPEATS, *planned.values())


@contextmanager
def _open_engine(
    store: Store, suite: Suite, agent: str | None, trials: TrialSelection, pool: PoolConfig
) -> Iterator[tuple[Engine, JournalFolder]]:
    url = store.database.url
    if url.get_backend_name() == "sqlite" and url.database:
        pool = replace(pool, store_file=Path(url.database).resolve())
    if pool.workers is None and pool.cluster is None:
        pool = replace(pool, workers=min(default_workers(), sum(trials.planned.values())))
    journals = JournalFolder()
    try:
        with Engine(suite, agent, trials.tasks, pool, journals) as engine:
            yield engine, journals
    finally:
        journals.remove_if_empty()


def describe_run(engine: Engine, trials: TrialSelection, selection: Selection) -> Run:
    """Makes the record of a run of these trials, with the versions that the engine has loaded."""
    spec = engine.suite.spec.agents[engine.agent]
    run = Run(
        kind="run",
        status="running",
        agent=engine.agent,
        planned=sum(trials.planned.values()),
        repeats=trials.repeats,
        seed=trials.seed,
        concurrency=engine.concurrency,
        selection=selection,
        judge_same_family=engine.judge_is_same_family(),
        warnings=list(engine.warnings),
    )
    describe_suite(run, engine.suite, trials.tasks, trials.planned)
    agent = digest([spec.written(), engine.versions.get("agent")])
    run.versions = engine.versions | {"agent": agent} | run.versions | spec.versions
    return run


def _add_run(store: Store, run: Run, engine: Engine, baseline: Baseline | None) -> None:
    """Stores a run together with its baseline, so that no reader ever sees the run without it."""
    attached = {} if baseline is None else {"baseline": dumps(baseline)}
    if (fixture := engine.suite.world.source.fixture) is not None:
        attached[f"fixture:{fixture.digest}"] = engine.scrubber.json(fixture.encoded)
    note_calibration(run, engine.suite, store)
    store.add_run(run, attached | task_attachments(engine.suite, list(engine.tasks.values())))
    store.claim(run)


class RunController:
    """Runs a stored run's remaining trials, stores each result, and builds the report."""

    def __init__(
        self,
        store: Store,
        run: Run,
        engine: Engine,
        journals: JournalFolder,
        fingerprint: Fingerprint,
        recorded: RecordedRun | None,
    ) -> None:
        self._recorded = recorded
        self._store, self._run, self._engine = store, run, engine
        self._journals, self._fingerprint = journals, fingerprint
        self._unfinished = UnfinishedTrials(store, run, engine, journals)
        self._had_unexplained_death = run.unexplained_death
        self._analysis = self._new_analysis()
        self._analysis_is_stale = False
        self._passed_tasks: set[str | None] = set()
        self._unsaved: list[TrialFinished] = []
        self._saved_at = 0.0

    def run(self, trials: TrialSelection, options: ExecutionOptions, listener: Listener, notices: list[str]) -> Report:
        """Runs the trials that the run lacks, then any confirmation trials. Raises `Interrupted` on Ctrl-C."""
        run, max_cost = self._run, options.max_cost or self._engine.suite.spec.max_cost_usd
        cap, baseline = CostCap(max_cost, lambda: self._engine.limit), baseline_of(self._store, run)
        replays = [] if self._recorded is None else [Replays(self._recorded, options.offline)]
        try:
            self._fingerprint.record()
            self._unfinished.take_over()
            earlier = self._load_earlier_trials(cap, offline=options.offline)
            log.debug("run %s started: %s trials are planned, and %d are done", run.id, run.planned, earlier.done)
            cost = cost_notice(run, self._engine.tasks, baseline, max_cost, earlier.done)
            listener(RunStarted(run, earlier.done, notices, cost))
            scheduler = Scheduler(
                FixedTrials(trials.plans()), *self._policies(trials, baseline), earlier, *replays, cap
            )
            with closing(self._engine.run(scheduler)) as events:
                for event in events:
                    self._handle(event)
                    listener(event)
        except BaseException as error:
            self._finish("interrupted")
            if isinstance(error, KeyboardInterrupt):
                raise Interrupted(run, self._store.count(run)) from None
            raise
        for task in run.tasks.keys() - self._passed_tasks:
            run.tasks[task].reference_error = reference_error(self._engine.suite, self._engine.tasks[task])
        if warning := cap.warning(resumable=True):
            run.warnings.append(warning)
        self._finish("stopped" if cap.stopped else "complete")
        if options.record is not None:
            write_recording(self._store, run, options.record)
        if cap.stopped or self._analysis_is_stale:
            return report_of(self._store, run)
        return remember(self._store, self._analysis.report(run))

    def _load_earlier_trials(self, cap: CostCap, *, offline: bool) -> ResumeState:
        earlier = ResumeState(self._store, self._run, self._engine)
        for trial, is_kept in earlier.load(self._unfinished.held_back(), offline=offline):
            cap.record_stored(trial)
            if is_kept:
                self._count(trial)
        return earlier

    def _policies(self, trials: TrialSelection, baseline: Baseline | None) -> Iterator[Policy]:
        """Yields the policies that add or skip trials. A shard adds none, since only the merged run shows the need."""
        tasks, limit = self._engine.tasks, self._run.max_repeats
        if trials.shard:
            yield trials.shard
        elif baseline is not None:
            if limit is not None:
                twins = self._baseline_twins(baseline, limit)
                yield AutoRepeats(
                    lambda: self._current().repeat_targets(), tasks, trials.repeats_by_task, trials.seed, twins
                )
            yield Confirmations(
                lambda: self._current().confirmation_targets(), tasks, limit or trials.repeats, trials.seed
            )

    def _baseline_twins(self, baseline: Baseline, limit: int) -> Iterator[tuple[str, int, int]]:
        """Yields the baseline's own recorded trials, of the tasks that can be cut short and run again."""
        if self._recorded is None or self._recorded.header.run != baseline.run:
            return
        tasks, world = self._engine.tasks, self._engine.suite.world
        usable = {
            id for id, info in self._run.tasks.items() if baseline.holds(id, info) and world.may_resume(tasks[id])
        }
        for task, utterance, repeat in self._recorded.trials():
            if task in usable and repeat < limit:
                yield task, utterance, repeat

    def _current(self) -> Analysis:
        """The analysis of the trials so far, made anew if a stored trial has been replaced."""
        if self._analysis_is_stale:
            self._save()
            self._analysis, self._analysis_is_stale = self._new_analysis().extend(self._store.trials(self._run)), False
        return self._analysis

    def _new_analysis(self) -> Analysis:
        store, run = self._store, self._run
        options = Options(others=other_runs(store, run), layers=Labels(store, run).layers())
        return Analysis(run, baseline=baseline_of(store, run), options=options)

    def _handle(self, event: Event) -> None:
        if isinstance(event, TrialFinished):
            self._unsaved.append(event)
            if event.replaces or (event.trial.confirmation and event.trial.trace.replay):  # it may finish a stopped one
                self._analysis_is_stale = True
            elif event.final:
                self._count(event.trial)
        elif time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self._save()
            self._unfinished.store_violations()

    def _count(self, trial: Trial) -> None:
        self._analysis.add(trial)
        if trial.verdict == "pass":
            self._passed_tasks.add(trial.task)

    def _save(self, *, last: bool = False) -> None:
        """Stores the finished trials. What `--resume` must know of them is stored first."""
        store, run = self._store, self._run
        self._fingerprint.update(last=last)
        if run.unexplained_death != (self._had_unexplained_death or self._engine.unexplained_death):
            run.unexplained_death = not run.unexplained_death
            store.update_run(run)
        for event in self._unsaved:
            if event.fixture is not None and event.trial.trace.state is not None:
                store.attach(run, f"fixture:{event.trial.trace.state.fixture}", event.fixture)
        store.save(run, [StoredTrial(each.trial, each.position, each.body, each.recording) for each in self._unsaved])
        self._journals.release(event.trial.id for event in self._unsaved if event.final)
        self._unsaved, self._saved_at = [], time.monotonic()

    def _finish(self, status: RunStatus) -> None:
        """Stores the results, ends the workers, and then stores what their unfinished trials had done."""
        self._save()
        log.debug("stopping the workers")
        self._engine.executor.close()
        self._save(last=True)
        self._unfinished.recover(self._journals)
        self._run.status, self._run.finished_at = status, now_text()
        self._store.update_run(self._run)
        log.debug("run %s is %s", self._run.id, status)
