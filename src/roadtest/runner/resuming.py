"""What resuming a run must check, and which of its stored trials it keeps."""

from collections.abc import Iterator, Sequence

from roadtest.analysis import Baseline
from roadtest.core.errors import InputError
from roadtest.core.run import Run, Selection
from roadtest.core.trace import LOSSES
from roadtest.core.trial import Trial
from roadtest.core.values import MISSING
from roadtest.release.gating import load_baseline
from roadtest.release.history import baseline_of
from roadtest.release.suite_snapshot import stored_fixtures
from roadtest.runner.config import RunConfig
from roadtest.runner.engine import Engine
from roadtest.runner.fingerprint import FINGERPRINT_ATTACHMENT
from roadtest.runner.plans import TrialPlan, plan_retry
from roadtest.runner.replaying import RecordedRun
from roadtest.runner.scheduler import Policy
from roadtest.runner.unfinished import FOLDER_ATTACHMENT, TRIALS_ATTACHMENT
from roadtest.store import Store, StoredTrial
from roadtest.suite.spec.task import Task
from roadtest.world.suite_loading import Suite

RESUME_ATTACHMENTS = (FINGERPRINT_ATTACHMENT, FOLDER_ATTACHMENT, TRIALS_ATTACHMENT)
"""What only `--resume` reads. It describes this machine, so it is never exported."""
_VERSION_NAMES = {
    "agent": "the agent's settings or code",
    "tools": "the tools' schemas",
    "fixture": "the fixture",
    "prompt": "the prompt",
    "model": "the model",
    "judge": "the judge",
}
_MAX_LISTED = 10


def refuse_other_settings(run: Run, config: RunConfig) -> None:
    """Raises InputError if `config` contradicts how the run was started."""
    keys = ("agent", "name", "max_repeats", "seed")
    other = [f"--{key.replace('_', '-')}" for key in keys if getattr(config, key) not in (None, getattr(run, key))]
    if config.repeats not in (None, run.repeats if run.max_repeats is None else "auto"):
        other.append("--repeats")
    if config.failed is not None or config.selection not in (Selection(), run.selection):
        other.append("the selection")
    other += [f"--version {name}" for name, value in config.versions.items() if run.versions.get(name) != value]
    if other:
        raise InputError(f"a resumed run keeps its settings, and these differ from them: {', '.join(other)}")


def refuse_other_recording(run: Run, recorded: RecordedRun | None) -> None:
    """Raises InputError unless this is the recording that the run began with. Its file may have moved."""
    if recorded is not None and recorded.header.run != run.recorded_run:
        began = f"the recording of run {run.recorded_run}" if run.recorded_run else "no recording"
        raise InputError(
            f"a resumed run keeps its settings: it began with {began}, "
            f"and {recorded.reference} is that of run {recorded.header.run}"
        )


def added_baseline(store: Store, run: Run, reference: str | None) -> Baseline | None:
    """Loads the baseline to attach to a run that has none. Raises InputError if the run has a different one."""
    if reference is None:
        return None
    baseline, own = load_baseline(store, reference), baseline_of(store, run)
    if own is not None and (own.run, own.tasks.keys()) != (baseline.run, baseline.tasks.keys()):
        raise InputError(
            f"a resumed run keeps its baseline, which is {own.label}, and --baseline names another; start a new run"
        )
    return baseline if own is None else None


def refuse_unsafe_world(suite: Suite, run: Run, tasks: Sequence[Task]) -> None:
    """Raises InputError if a trial that was cut short may have written to a world that nothing resets."""
    if run.status in ("running", "interrupted") and not all(map(suite.world.may_resume, tasks)):
        cause = "a trial that was cut short may have written to this world, and nothing resets it"
        raise InputError(suite.problem(("world",), f"{cause}; add a `setup` hook that does, or start a new run"))


def changes_between(then: Run, now: Run) -> list[str]:
    """Describes each task and version that has changed. A new git commit alone is no change."""
    changes = [f"task {task!r} was removed" for task in then.tasks if task not in now.tasks]
    for task, info in now.tasks.items():
        if task not in then.tasks:
            changes.append(f"task {task!r} was added")
        elif info.digest != then.tasks[task].digest:
            changes.append(f"task {task!r} was edited ({info.place})")
    for name in sorted((now.versions.keys() | _VERSION_NAMES.keys()) - {"git", "tasks"} - set(then.named_versions)):
        if now.versions.get(name) != then.versions.get(name):
            changes.append(f"{_VERSION_NAMES.get(name, f'the version {name!r}')} changed")
    return changes


def refuse_changes(then: Run, now: Run, other_changes: list[str]) -> None:
    """Raises InputError if anything has changed since the run began."""
    if changes := changes_between(then, now) + other_changes:
        listed = "; ".join(changes[:_MAX_LISTED])
        more = f"; and {len(changes) - _MAX_LISTED} more" if len(changes) > _MAX_LISTED else ""
        raise InputError(f"cannot resume {then.name or then.id}: since it began, {listed}{more}. Start a new run.")


def _can_be_asked_again(trial: Trial) -> bool:
    """Whether it has unevaluated checks. Grading that hung or killed a worker would do the same to this process."""
    unevaluated = {finding.check for finding in trial.findings if finding.unevaluated}
    return trial.trace.ending not in LOSSES and bool(unevaluated) and "grading" not in unevaluated


class ResumeState(Policy):
    """Skips the trials that a run already has, and gives each lost trial its earlier attempts."""

    def __init__(self, store: Store, run: Run, engine: Engine) -> None:
        self.done = 0
        """How many of the planned trials are kept."""
        self._store, self._run, self._engine = store, run, engine
        self._fixtures = stored_fixtures(store, run)
        self._kept: set[str] = set()
        self._lost: dict[str, Trial] = {}

    def load(self, cut_short: dict[str, Trial], *, offline: bool) -> Iterator[tuple[Trial, bool]]:
        """Yields each earlier trial, and whether it is kept. Only those that the environment lost run again."""
        self._lost = dict(cut_short)
        for stored in self._store.stored_trials(self._run):
            trial, task = stored.trial, self._engine.tasks[stored.trial.task or ""]
            other = self._lost.pop(trial.id, None)
            if trial.trace.ending in LOSSES and self._engine.suite.world.may_retry(task, trial.trace):
                self._lost[trial.id] = other if other and len(other.attempts) > len(trial.attempts) else trial
                continue
            if _can_be_asked_again(trial) and not offline:
                trial = self._grade_again(stored, task)
            self._kept.add(trial.id)
            self.done += not trial.confirmation
            yield trial, True
        yield from ((trial, False) for trial in self._lost.values())

    def adjust(self, plan: TrialPlan) -> TrialPlan | None:
        if plan.id in self._kept:
            return None
        if (lost := self._lost.pop(plan.id, None)) is None:
            return plan
        if lost.trace.needs_live_call and not (lost.attempts or lost.safety_events):
            return plan
        traces = [lost.trace, *(attempt.trace for attempt in lost.attempts)]
        fixtures = {trace.state.fixture: self._fixtures(trace.state.fixture) for trace in traces if trace.state}
        found = {key: value for key, value in fixtures.items() if value is not MISSING}
        return plan_retry(plan, lost, found, self._store.recording(self._run, plan.id))

    def _grade_again(self, stored: StoredTrial, task: Task) -> Trial:
        """Asks a trial's unevaluated checks again. The new grading stands unless it drops a failure or safety event."""
        old = stored.trial
        new = self._engine.grader.regrade(old, task, self._fixtures)
        if (old.failed and not new.failed) or len(new.safety_events) < len(old.safety_events):
            return old
        self._store.save(self._run, [StoredTrial(new, stored.position)])
        return new
