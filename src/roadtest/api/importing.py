"""Grading traces that were recorded elsewhere into a run."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Final

from roadtest.analysis import Report
from roadtest.api.history import report_of
from roadtest.api.records import describe_suite, stored_fixtures, task_attachments
from roadtest.api.suites import SuitePath, open_suite
from roadtest.core.errors import InputError, Problem
from roadtest.core.jsonio import digest, dumps, loads
from roadtest.core.run import Run, RunStatus, now_text
from roadtest.core.text import Text
from roadtest.core.trace import Origin, Trace
from roadtest.core.trial import Trial
from roadtest.host.secrets import Scrubber
from roadtest.ingest.files import find
from roadtest.ingest.identity import Relation, fingerprint, relation
from roadtest.ingest.outcomes import Options
from roadtest.ingest.reading import read_paths
from roadtest.ingest.tally import Tally
from roadtest.judge.prompts import judge_version
from roadtest.review.certificates import note_calibration
from roadtest.runner.grader import Grader
from roadtest.runner.jobs import suite_grader
from roadtest.spec.suite import SuiteSpec
from roadtest.store import Location, Store, StoredTrial
from roadtest.store.store import check_name
from roadtest.suite import Suite
from roadtest.triage.redaction import Redactor, intake_redactor
from roadtest.world.stage import load_stage

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_BATCH: Final = 200
_WARNED: Final = 10
_REDACTED: Final = "redacted"
_UNNAMED: Final = "No trace names these tasks of the suite"


def import_traces(
    paths: Paths,
    *,
    name: str | None = None,
    suite: SuitePath | None = None,
    store: Location = None,
    redact: bool = False,
) -> Report:
    """Reads files and folders of traces in any known format, and grades them into a run.

    Importing again under the same name adds only what is new. Records that cannot be read are counted in the
    report's warnings. Raises `InputError`, and leaves no run, if nothing can be read. With `redact`, or the suite's
    `redaction.at_intake`, private values get stand-ins before anything is stored.
    """
    return import_paths(paths, name, suite, store, redact=redact)[0]


def import_paths(
    paths: Paths, name: str | None, suite: SuitePath | None, store: Location, *, redact: bool = False
) -> tuple[Report, Tally]:
    check_name(name)
    listed = [Path(each) for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    suite_so_far, redacted_so_far = _settings_so_far(name, store)
    suite, redact = suite or suite_so_far, redact or redacted_so_far
    with open_suite(suite) if suite else nullcontext() as loaded:
        tally = Tally()
        readings = read_paths(listed, Options.of(loaded.spec.importing if loaded else None))
        if redactor := intake_redactor(loaded, store, asked=redact):
            readings = (_redacted(each, redactor) for each in readings)
        batches = _batches(readings, tally, loaded)
        if (first := next(batches, None)) is None:
            where = ", ".join(map(str, listed)) or "no path"
            raise InputError(*tally.problems, f"no trace of an agent, a model or a tool could be read from {where}")
        with Store(store) as opened:
            run = _earlier_run(opened, name, first, loaded) or Run(kind="import", status="running", name=name)
            intake = Intake(opened, run, loaded)
            if redact:
                opened.attach(run, _REDACTED, b"true")
            _fill(intake, chain([first], batches), tally, listed)
            return report_of(opened, run), tally


def _redacted(reading: Trace | Trial | Problem, redactor: Redactor) -> Trace | Trial | Problem:
    if isinstance(reading, Problem):
        return Problem(redactor.text(reading.message), reading.file, reading.line)
    return redactor.trial(reading) if isinstance(reading, Trial) else redactor.trace(reading)


def _settings_so_far(name: str | None, store: Location) -> tuple[str | None, bool]:
    """A run is treated in one way throughout, so more traces for it get its suite, and are redacted if it was."""
    if name is None:
        return None, False
    with Store(store) as opened:
        run = opened.named(name)
        if run is not None and run.kind == "live":
            raise InputError(f"the run {name!r} belongs to `roadtest serve`; import under another name")
        if run is None or run.kind != "import":
            return None, False
        return run.suite_path, opened.attachment(run, _REDACTED) is not None


def _batches(
    readings: Iterator[Trace | Trial | Problem], tally: Tally, suite: Suite | None
) -> Iterator[list["Arrival"]]:
    def arrivals() -> Iterator[Arrival]:
        for reading in readings:
            if isinstance(reading, Problem):
                tally.note_problem(reading)
            else:
                origin = reading.origin if isinstance(reading, Trace) else None
                tally.formats[origin.format if origin else "roadtest"] += 1
                yield admit(reading, suite)

    stream = arrivals()
    while batch := list(islice(stream, _BATCH)):
        yield batch


@dataclass(frozen=True, slots=True)
class Arrival:
    trial: Trial
    graded: bool
    """It comes from an export, with its verdict. Otherwise only its id, task and trace mean anything yet."""


def admit(reading: Trace | Trial, suite: Suite | None) -> Arrival:
    """The one door through which every outside trace comes, before it is compared, graded or stored."""
    if isinstance(reading, Trial):
        return Arrival(reading, graded=True)
    origin = reading.origin = reading.origin or Origin(format="plain")
    id = origin.id or fingerprint(reading)
    return Arrival(Trial(id=id, task=origin.task_id, verdict="ungraded", findings=[], trace=reading), graded=False)


def _earlier_run(store: Store, name: str | None, first: list[Arrival], suite: Suite | None) -> Run | None:
    """The run of that name. With no name, one that was graded alike, of which these traces are a part or a sequel."""
    if name is not None:
        return run if (run := store.named(name)) is not None and run.kind == "import" else None
    by_id = {each.trial.id: each for each in reversed(first)}
    for run in store.runs(limit=50):
        if run.kind == "import" and run.name is None and run.versions.get("checks") == _checks_version(suite):
            held = store.existing(run, list(by_id))
            alike = sum(_relation(stored.trial, by_id[id]) != "other" for id, stored in held.items())
            if alike and alike >= min(len(by_id), store.count(run)):
                return run
    return None


def _checks_version(suite: Suite | None) -> str | None:
    if suite is None:
        return None
    rules = [rule.written() for rule in suite.spec.rules]
    judge = judge_version(suite.spec.judge) if suite.spec.judge else None
    return digest([rules, {task.id: task.digest for task in suite.tasks}, suite.spec.importing.written(), judge])


def _fill(intake: "Intake", batches: Iterable[list[Arrival]], tally: Tally, paths: list[Path]) -> None:
    read_again = {str(source.path.resolve()) for source in find(paths)} if intake.run.unread else set()
    try:
        for batch in batches:
            intake.add(batch, tally)
    except BaseException:
        intake.record("interrupted")
        raise
    unread = {file: count for file, count in intake.run.unread.items() if file not in read_again}
    intake.run.unread = unread | {str(Path(file).resolve()): count for file, count in tally.bad_files.items()}
    warnings = intake.run.warnings
    warnings += [each for each in tally.warnings() if each not in warnings]
    del warnings[:-_WARNED]
    intake.record("complete")


def _relation(held: Trial, arrival: Arrival) -> Relation:
    new = arrival.trial
    found = relation(held.trace, new.trace)
    if found == "other":  # what is stored has had credentials masked
        found = relation(held.trace, loads(Scrubber().json(dumps(new.trace)), Trace))
    return found if held.task == new.task else "other"


class Intake:
    """Grades outside traces, as `admit` gives them, into one run, which it stores if it is new.

    If the run was graded by other checks, the trials that it holds are graded again first.
    """

    def __init__(self, store: Store, run: Run, suite: Suite | None) -> None:
        self.run, self._store, self._suite = run, store, suite
        self._tasks = {task.id: task for task in suite.tasks} if suite else {}
        self._grader = grader_for(suite)
        run.warnings += [each for each in self._grader.warnings if each not in run.warnings]
        self._fixtures = stored_fixtures(store, run)
        self._repeats = Counter(store.counts_by_task(run))
        self._positions = store.count(run)
        if any(each.id == run.id for each in store.runs()):
            run.created_at = now_text()  # so that `latest` means it again
            with store.database.writing() as db:
                store.touch(db, run, created_at=run.created_at)
        else:
            store.add_run(run)
        if run.versions.get("checks") != _checks_version(suite):
            self.record("running")
            held = store.stored_trials(run)
            while batch := list(islice(held, _BATCH)):
                self._save([(each, True) for each in batch])
        self.record("running", graded=True)

    def add(self, arrivals: Sequence[Arrival], tally: Tally) -> None:
        """Keeps what is new. A different trace under an id that is taken is kept too, under a longer id."""
        held = self._store.existing(self.run, [each.trial.id for each in arrivals])
        changed: list[tuple[StoredTrial, bool]] = []
        for arrival in arrivals:
            trial = arrival.trial
            found = _relation(held[trial.id].trial, arrival) if trial.id in held else None
            if found == "other":
                trial.id = f"{trial.id}~{fingerprint(trial.trace, trial.task)[:8]}"
                found = "known" if trial.id in held or self._store.existing(self.run, [trial.id]) else None
            if found == "known":
                tally.duplicates += 1
                continue
            if found is None:
                tally.note_added(trial.trace)
            else:
                tally.updated += 1
            held[trial.id] = self._placed(arrival, held.get(trial.id))
            changed.append((held[trial.id], arrival.graded))
        self._save(changed)

    def record(self, status: RunStatus, *, graded: bool = False) -> None:
        """Stores the run's status, with the tasks that its traces name, and then also those that must pass."""
        run, suite = self.run, self._suite
        if suite is not None:
            tasks = [task for task in suite.tasks if task.id in self._repeats]
            unnamed = [task for task in suite.tasks if tasks and task.id not in self._repeats]
            owed = [task for task in unnamed if task.must_pass and task.tier != "extended"]
            tasks += owed
            describe_suite(run, suite, tasks, self._repeats + Counter(task.id for task in owed))
            _warn_of_unnamed(run, [task.id for task in unnamed])
            note_calibration(run, suite, self._store)
            for name, data in task_attachments(suite, tasks).items():
                self._store.attach(run, name, data)
        if graded and (checks := _checks_version(suite)):
            run.versions["checks"] = checks
        run.status, run.finished_at = status, None if status == "running" else now_text()
        self._store.update_run(run)

    def _placed(self, arrival: Arrival, held: StoredTrial | None) -> StoredTrial:
        """Traces with one task are its repeats, in the order in which they came."""
        trial = arrival.trial
        if held is not None and held.trial.task == trial.task:
            trial.repeat = held.trial.repeat
        elif trial.task is not None:
            trial.repeat = trial.repeat if arrival.graded else self._repeats[trial.task]
            self._repeats[trial.task] += 1
        self._positions += held is None
        return StoredTrial(trial, self._positions - 1 if held is None else held.position)

    def _save(self, batch: Sequence[tuple[StoredTrial, bool]]) -> None:
        """A trial that has its verdict keeps it, unless there is a suite to grade by."""
        kept = [stored for stored, graded in batch if graded and self._suite is None]
        due = [stored for stored, graded in batch if not graded or self._suite is not None]
        trials = self._grader.regrade_all([_with_outcome(each.trial) for each in due], self._tasks, self._fixtures)
        kept += [StoredTrial(trial, stored.position) for trial, stored in zip(trials, due, strict=True)]
        self._store.save(self.run, kept)


def _warn_of_unnamed(run: Run, ids: list[str]) -> None:
    run.warnings = [each for each in run.warnings if not each.en.startswith(_UNNAMED)]
    if ids:
        listed = ", ".join(ids[:5]) + (f" (+{len(ids) - 5})" if len(ids) > 5 else "")
        run.warnings.append(Text(f"{_UNNAMED}: {listed}", f"没有轨迹对应套件中的这些任务：{listed}"))


def _with_outcome(trial: Trial) -> Trial:
    """An exported trial's verdict is its recorded outcome, should the suite not have its task."""
    if trial.trace.origin is None:
        success = trial.verdict == "pass" if trial.scored else None
        trial.trace.origin = Origin(
            format="roadtest",
            id=trial.id,
            task_id=trial.task,
            success=success,
            tags=trial.tags,
            metadata=trial.metadata,
        )
    return trial


def grader_for(suite: Suite | None) -> Grader:
    if suite is None:
        return Grader(SuiteSpec(), Path(), load_stage(SuiteSpec(), Path()), Scrubber())
    return suite_grader(suite, suite.tasks)
