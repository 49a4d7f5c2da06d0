"""`roadtest calibrate`: compares automatic verdicts with people's labels, and records the judge's figures."""

import os
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs
from pydantic import ValidationError

from roadtest.core.errors import InputError, suggest
from roadtest.core.jsonio import digest
from roadtest.core.run import Run, now_text
from roadtest.core.text import Text
from roadtest.grading.grader import suite_grader, suite_judge
from roadtest.grading.judge.prompts import judge_version
from roadtest.production.review.figures import Calibration, Sample, Subject, calibration
from roadtest.production.review.queue import Queue
from roadtest.production.review.samples import file_sample, run_sample
from roadtest.release import calibration_records
from roadtest.release.calibration_records import CalibrationRecord, failure_of, one_per_source, rubrics_of
from roadtest.release.measurements import Measurement, add_measurement, measurements_of
from roadtest.release.suite_snapshot import stored_fixtures
from roadtest.release.suite_validation import SuitePath, open_suite
from roadtest.store import Location, Store
from roadtest.store.database import StoreError
from roadtest.store.store import origin_of
from roadtest.suite.sheets import SHEET_SUFFIXES
from roadtest.suite.spec.models import Trust
from roadtest.suite.spec.suite import Gates
from roadtest.world.suite_loading import Suite

_SUBJECTS = ("judge", "rules", "verdict")
_RECORDED_FIGURES = ("agreement", "kappa", "false_pass_rate")


def calibrate(
    source: str | os.PathLike[str] = "latest",
    *,
    of: Subject | None = None,
    suite: SuitePath | None = None,
    positive: str | None = None,
    trust: dict[str, float] | None = None,
    out: str | os.PathLike[str] | None = None,
    store: Location = None,
) -> Calibration:
    """Compares automatic verdicts with people's labels, from a sheet or a run.

    With `suite`, that suite grades the labelled set again first. `trust` overrides keys of `gates.trust`.
    """
    name = os.fspath(source)
    if of not in (None, *_SUBJECTS):
        raise InputError(f"there is nothing called {of!r} to calibrate{suggest(str(of), _SUBJECTS)}")
    is_file = not isinstance(source, str) or name.lower().endswith(SHEET_SUFFIXES)
    is_file = is_file or (name not in ("latest", "baseline") and os.path.isfile(name))  # noqa: PTH113  may be too long
    if is_file and of not in (None, "judge"):
        raise InputError("--of is for a run; a sheet's `judge` column may hold any automatic verdict")
    if positive is not None and not is_file:
        raise InputError("--positive is for a sheet; a run's labels are always pass or fail")
    with open_suite(suite) if suite is not None else nullcontext() as loaded:
        if is_file:
            result, record = _calibrate_file(Path(name), loaded, positive, trust, store)
        else:
            with Store(store, create=False) as opened:
                result, record = _calibrate_run(opened, opened.find(name), of, loaded, trust)
    if out is not None:
        if record is None:
            raise InputError("--out records one version of a judge: calibrate a run's judge, or a sheet with --suite")
        calibration_records.write(Path(out), record)
    return result


def calibrate_run(store: Store, run: Run, *, of: Subject | None = None) -> Calibration:
    """Calibrates a run against its labels. With enough labels, the judge's figures are recorded in the store."""
    return _calibrate_run(store, run, of, None, None)[0]


def preview(queue: Queue, subject: Subject) -> Calibration:
    """Calibrates a run against its labels, and records nothing."""
    run = queue.run
    result = calibration(run_sample(queue, subject), trust := Gates.model_validate(run.gates).trust)
    failures = _failures_elsewhere(queue.store, result, run.suite, run.judge_rubrics, origin_of(run), trust)
    return _overruled(result, failures, trust)


def _calibrate_run(
    store: Store, run: Run, of: Subject | None, suite: Suite | None, trust: dict[str, float] | None
) -> tuple[Calibration, CalibrationRecord | None]:
    queue, gates = Queue(store, run), suite.spec.gates if suite else Gates.model_validate(run.gates)
    minimums = _with_overrides(gates.trust, trust)
    if suite is None:
        sample = run_sample(queue, of or ("verdict" if run.judge_calibrated is None else "judge"))
    else:
        sample = _regraded(queue, suite, of)
    if not sample.items:
        hint = Text(
            "this run has no labels; review it in `roadtest serve`, or load a sheet with `roadtest labels --import`",
            "该运行还没有标注；请在 `roadtest serve` 中复核，或用 `roadtest labels --import` 导入",
        )
        sample = replace(sample, notes=[hint])
    result, origin = calibration(sample, minimums), origin_of(run)
    rubrics = rubrics_of(suite) if suite else run.judge_rubrics
    if (record := _record(result, suite.name if suite else run.suite, origin)) is None:
        return result, None
    if suite is not None and sample.items:
        verdicts = {each.id: each.automatic for each in sample.items}
        measured = structs.replace(_measurement(record, origin), run=run.id, rubrics=rubrics, verdicts=verdicts)
        add_measurement(store, measured, gates.trust.min_labels)
    if record.n >= gates.trust.min_labels:
        queue.sample.keep_counting()
        calibration_records.save(store, record)
    return _weighed(store, result, record, rubrics, origin, minimums)


def _calibrate_file(
    path: Path, suite: Suite | None, positive: str | None, trust: dict[str, float] | None, location: Location
) -> tuple[Calibration, CalibrationRecord | None]:
    minimums = _with_overrides(suite.spec.gates.trust if suite else Trust(), trust)
    if suite is None:
        return calibration(file_sample(path, positive), minimums), None
    sample = file_sample(path, positive, lambda: suite_judge(suite))
    judge = judge_version(suite.spec.judge) if suite.spec.judge else None
    result = calibration(replace(sample, judge=judge), minimums)
    if (record := _record(result, suite.name, None)) is None:
        return result, None
    with suppress(StoreError), Store(location) as store:  # a sheet can be checked where no store can be written
        source = _sheet_source(path.resolve(), suite.folder.resolve())
        add_measurement(store, _measurement(record, source), suite.spec.gates.trust.min_labels)
        return _weighed(store, result, record, rubrics_of(suite), source, minimums)
    return result, record


def _sheet_source(sheet: Path, folder: Path) -> str:
    """Names a sheet from its suite's folder if it lies there, so that it is the same sheet in every checkout."""
    return f"sheet:{digest((sheet.relative_to(folder) if sheet.is_relative_to(folder) else sheet).as_posix())}"


def _weighed(
    store: Store, result: Calibration, record: CalibrationRecord, rubrics: str | None, source: str, trust: Trust
) -> tuple[Calibration, CalibrationRecord]:
    """Returns a result and the record for a file. If the judge failed on other labels, both say so instead."""
    failures = _failures_elsewhere(store, result, record.suite, rubrics, source, trust)
    if failures and result.trusted:
        failed = failures[0]
        figures = {name: getattr(failed, name) for name in ("n", "fails", "labels", *_RECORDED_FIGURES)}
        record = structs.replace(record, run=failed.run and failed.source, **figures)
    return _overruled(result, failures, trust), record


def _failures_elsewhere(
    store: Store, result: Calibration, suite: str | None, rubrics: str | None, source: str, trust: Trust
) -> list[Measurement]:
    """Returns the measurements in which this result's judge failed against the suite's other sources of labels."""
    if result.subject != "judge" or result.judge is None:
        return []
    measured = measurements_of(store, result.judge, rubrics)
    others = [each for each in measured if each.suite == suite and each.source != source]
    return [each for each in one_per_source(others, trust) if failure_of(each, trust)]


def _overruled(result: Calibration, failures: list[Measurement], trust: Trust) -> Calibration:
    reasons = [*result.reasons, *filter(None, (failure_of(each, trust) for each in failures))]
    return structs.replace(result, trusted=not reasons, reasons=reasons)


def _regraded(queue: Queue, suite: Suite, of: Subject | None) -> Sample:
    named = queue.store.counts_by_task(queue.run)
    tasks = {task.id: task for task in suite.tasks if task.id in named}
    grader, fixtures = suite_grader(suite, list(tasks.values())), stored_fixtures(queue.store, queue.run)
    subject = of or ("verdict" if grader.judge is None else "judge")
    sample = run_sample(queue, subject, lambda trials: grader.regrade_all(trials, tasks, fixtures))
    judge = judge_version(suite.spec.judge) if suite.spec.judge and grader.judge and subject != "rules" else None
    return replace(sample, judge=judge, notes=[*grader.warnings, *sample.notes])


def _with_overrides(trust: Trust, overrides: dict[str, float] | None) -> Trust:
    try:
        return Trust.model_validate(trust.written() | (overrides or {}))
    except ValidationError as error:
        raise InputError(*(f"{each['loc'][0]}: {each['msg'].lower()}" for each in error.errors())) from None


def _record(result: Calibration, suite: str | None, origin: str | None) -> CalibrationRecord | None:
    if result.subject != "judge" or result.judge is None:
        return None
    figures: dict[str, Any] = {name: result.figures[name].value for name in _RECORDED_FIGURES}
    return CalibrationRecord(
        schema_version=1,
        judge=result.judge,
        suite=suite,
        n=result.n,
        fails=result.figures["false_pass_rate"].n,
        labels=result.source,
        created_at=now_text(),
        run=origin,
        **figures,
    )


def _measurement(record: CalibrationRecord, source: str) -> Measurement:
    shared = {name: getattr(record, name) for name in ("labels", "suite", "judge", "n", "fails", *_RECORDED_FIGURES)}
    return Measurement(source=source, run=None, judged_at=record.created_at, **shared)
