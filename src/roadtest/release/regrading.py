"""Grading stored traces again, without the agent."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice

from msgspec.structs import replace

from roadtest.analysis import Analysis, Options, Report
from roadtest.core.errors import InputError
from roadtest.core.jsonio import dumps
from roadtest.core.run import Run, now_text
from roadtest.core.text import Text
from roadtest.core.trace import LOSSES
from roadtest.core.trial import Finding, Trial
from roadtest.grading.grader import suite_grader
from roadtest.release.calibration_records import note_calibration
from roadtest.release.history import baseline_of, remember
from roadtest.release.suite_snapshot import describe_suite, stored_fixtures, stored_tasks, task_attachments
from roadtest.release.suite_validation import SuitePath, open_suite
from roadtest.store import Location, Store, StoredTrial
from roadtest.store.labels import Labels
from roadtest.suite.spec.task import Task, input_digest
from roadtest.world.suite_loading import Suite

REDACTED_AFTER_GRADING = "import:redacted-after-grading"
"""The attachment that marks a run with trials whose checks saw values that pseudonyms have since replaced."""
_VERSIONS_OF_THE_TRACES = ("git", "tools", "fixture")
_STALE = Text(
    "the task's words or set-up have changed since this trace was recorded",
    "记录这条轨迹之后，任务的问法或初始设置已改变",
)


def grade(
    run: str = "latest", *, suite: SuitePath | None = None, name: str | None = None, store: Location = None
) -> Report:
    """Grades a run's traces again into a new run, by `suite` or else by the run's own suite as it is now.

    The new run keeps the old one's baseline. It is undecided if a task has no trace for its current inputs.
    """
    with Store(store, create=False) as opened:
        source = opened.find(run)
        with open_suite(suite or source.suite_path or ".", source.agent) as loaded:
            return _regrade(opened, source, loaded, name)


def _regrade(store: Store, source: Run, suite: Suite, name: str | None) -> Report:
    run, tasks = _describe(store, source, suite, name)
    stale = _stale_tasks(store, source, run)
    grader = suite_grader(suite, list(tasks.values()))
    run.warnings += grader.warnings
    note_calibration(run, suite, store)
    baseline = baseline_of(store, source)
    attached = task_attachments(suite, list(tasks.values()))
    if redacted := store.attachment(source, REDACTED_AFTER_GRADING):
        attached[REDACTED_AFTER_GRADING] = redacted
    store.add_run(run, attached | ({"baseline": dumps(baseline)} if baseline else {}))
    store.copy_fixtures(source, run)

    analysis = Analysis(run, baseline=baseline, options=Options(layers=Labels(store, run).layers()))
    fixtures = stored_fixtures(store, source)
    stored = store.stored_trials(source)
    while batch := list(islice(stored, 200)):
        trials = grader.regrade_all([each.trial for each in batch], tasks, fixtures)
        for old, new in zip(batch, trials, strict=True):
            if redacted or (new.trace.origin and new.trace.origin.format == "guard"):  # both have only pseudonyms
                keep_failures(old.trial, new)
        trials = [mark_stale(trial) if trial.task in stale else trial for trial in trials]
        store.save(run, [StoredTrial(trial, each.position) for trial, each in zip(trials, batch, strict=True)])
        analysis.extend(trials)
    whole = source.status == "complete" or source.kind == "live"
    run.status, run.finished_at = "complete" if whole else "interrupted", now_text()
    store.update_run(run)
    return remember(store, analysis.report(run))


def _describe(store: Store, source: Run, suite: Suite, name: str | None) -> tuple[Run, dict[str, Task]]:
    """Returns the record of the new run, which plans every trial that the old one did, and its tasks by id."""
    planned = Counter(store.counts_by_task(source)) | Counter({id: info.planned for id, info in source.tasks.items()})
    if source.tasks and not suite.spec.rules and not any(task.id in planned for task in suite.tasks):
        raise InputError(f"{suite.path} has none of the tasks of {source.name or source.id}, and no rules to grade by")
    if planned and source.selection.shard is None:
        for task in suite.tasks:
            if task.id not in planned and source.selection.takes(task.id, task.tags, task.tier):
                planned[task.id] = len(task.user_utterances) * (source.repeats or 1)
    tasks = {task.id: task for task in suite.tasks if task.id in planned}

    new = Run(kind="grade", status="running", name=name, graded_from=source.graded_from or source.id)
    own = ("kind", "status", "id", "name", "created_at", "finished_at", "graded_from", "judge_calibrated", "versions")
    run = replace(source, warnings=[], judge_same_family=False, **{key: getattr(new, key) for key in own})
    describe_suite(run, suite, list(tasks.values()), planned)
    kept = {key: value for key, value in source.versions.items() if key != "judge"}
    run.versions |= {key: kept[key] for key in kept if key in _VERSIONS_OF_THE_TRACES or key not in run.versions}
    if gone := ", ".join(task for task in source.tasks if task not in tasks):
        run.warnings.append(
            Text(
                f"no longer in the suite, and so graded by its rules alone: {gone}",
                f"以下任务已不在套件中，仅按通用规则评分：{gone}",
            )
        )
    return run, tasks


def _stale_tasks(store: Store, source: Run, run: Run) -> set[str]:
    """The tasks that now give the agent other inputs than the stored traces had.

    The new run keeps the traces' own input digests, so grading it once more finds the same tasks.
    """
    if source.planned is None:  # traces from outside never had the suite's inputs
        return set()
    recorded = recorded_inputs(source, stored_tasks(store, source))
    stale = set()
    for task in recorded.keys() & run.tasks.keys():
        if recorded[task] != run.tasks[task].input_digest:
            stale.add(task)
        run.tasks[task].input_digest = recorded[task]
    return stale


def recorded_inputs(source: Run, written: Mapping[str, dict[str, object]]) -> dict[str, str]:
    """Returns, by task, the digest of what the agent was given when the traces were recorded."""
    digests = {task: input_digest(data) for task, data in written.items()}
    return digests | {task: info.input_digest for task, info in source.tasks.items() if info.input_digest}


def found_more(one: Trial, other: Trial) -> bool:
    """Whether the first grading has a failure or a safety event that the other lacks."""
    return (one.failed and not other.failed) or len(one.safety_events) > len(other.safety_events)


def keep_failures(old: Trial, new: Trial) -> None:
    """Copies the old grading's failures to a new one that lacked the task or the real values to find them."""
    is_refusal = old.trace.origin is not None and old.trace.origin.format == "guard"
    if not (is_refusal or found_more(old, new)):
        return
    found_again = {(each.check, each.name, each.call) for each in new.findings if not each.unevaluated}
    new.findings += [f for f in old.findings if not f.unevaluated and (f.check, f.name, f.call) not in found_again]
    if not new.failed:
        new.verdict, new.grade = old.verdict, old.grade


def mark_stale(trial: Trial) -> Trial:
    """Makes a trial `error_infra` because its task's inputs have changed. Its safety events stay."""
    if trial.trace.ending in LOSSES:
        return trial
    finding = Finding(check="stale", message=_STALE.en, message_zh=_STALE.zh, cause=_STALE, unevaluated=True)
    return replace(trial, verdict="error_infra", grade=None, findings=[*trial.safety_events, finding])
