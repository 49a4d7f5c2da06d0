"""`roadtest calibrate`: compares automatic verdicts with people's labels, and records the judge's figures."""

import os
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from roadtest.core.errors import InputError, suggest
from roadtest.core.run import Run, now_text
from roadtest.core.text import Text
from roadtest.grading.grader import suite_grader, suite_judge
from roadtest.grading.judge.prompts import judge_version
from roadtest.production.review.figures import Calibration, Sample, Subject, calibration
from roadtest.production.review.queue import Queue
from roadtest.production.review.samples import file_sample, run_sample
from roadtest.release import calibration_records
from roadtest.release.suite_snapshot import stored_fixtures
from roadtest.release.suite_validation import SuitePath, open_suite
from roadtest.store import Location, Store
from roadtest.suite.sheets import SHEET_SUFFIXES
from roadtest.suite.spec.models import Trust
from roadtest.suite.spec.suite import Gates
from roadtest.world.suite_loading import Suite

_SUBJECTS = ("judge", "rules", "verdict")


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
            result, suite_name = _calibrate_file(Path(name), loaded, positive, trust), loaded.name if loaded else None
        else:
            with Store(store, create=False) as opened:
                run = opened.find(name)
                result = calibrate_run(opened, run, of=of, suite=loaded, trust=trust)
                suite_name = loaded.name if loaded else run.suite
    if out is not None:
        if (record := _record(result, suite_name)) is None:
            raise InputError("--out records one version of a judge: calibrate a run's judge, or a sheet with --suite")
        calibration_records.write(Path(out), record)
    return result


def calibrate_run(
    store: Store,
    run: Run,
    *,
    of: Subject | None = None,
    suite: Suite | None = None,
    trust: dict[str, float] | None = None,
) -> Calibration:
    """Calibrates a run against its labels.

    With enough labels, the judge's figures are stored for this run's report and for later runs.
    """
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
    result = calibration(sample, minimums)
    record = _record(result, suite.name if suite else run.suite)
    if record is not None and record.n >= gates.trust.min_labels:
        calibration_records.save(store, record)
        run, calibrated = store.find(run.id), calibration_records.earns_trust(record, gates.trust)
        if suite is None and run.judge_calibrated not in (None, calibrated) and run.status != "running":
            run.judge_calibrated = calibrated
            store.update_run(run)
    return result


def _regraded(queue: Queue, suite: Suite, of: Subject | None) -> Sample:
    named = queue.store.counts_by_task(queue.run)
    tasks = {task.id: task for task in suite.tasks if task.id in named}
    grader, fixtures = suite_grader(suite, list(tasks.values())), stored_fixtures(queue.store, queue.run)
    subject = of or ("verdict" if grader.judge is None else "judge")
    sample = run_sample(queue, subject, lambda trials: grader.regrade_all(trials, tasks, fixtures))
    judge = judge_version(suite.spec.judge) if suite.spec.judge and grader.judge and subject != "rules" else None
    return replace(sample, judge=judge, notes=[*grader.warnings, *sample.notes])


def _calibrate_file(
    path: Path, suite: Suite | None, positive: str | None, trust: dict[str, float] | None
) -> Calibration:
    minimums = _with_overrides(suite.spec.gates.trust if suite else Trust(), trust)
    if suite is None:
        return calibration(file_sample(path, positive), minimums)
    sample = file_sample(path, positive, lambda: suite_judge(suite))
    return calibration(replace(sample, judge=judge_version(suite.spec.judge) if suite.spec.judge else None), minimums)


def _with_overrides(trust: Trust, overrides: dict[str, float] | None) -> Trust:
    try:
        return Trust.model_validate(trust.written() | (overrides or {}))
    except ValidationError as error:
        raise InputError(*(f"{each['loc'][0]}: {each['msg'].lower()}" for each in error.errors())) from None


def _record(result: Calibration, suite: str | None) -> calibration_records.CalibrationRecord | None:
    if result.subject != "judge" or result.judge is None:
        return None
    figures: dict[str, Any] = {name: result.figures[name].value for name in ("agreement", "kappa", "false_pass_rate")}
    return calibration_records.CalibrationRecord(
        schema_version=1,
        judge=result.judge,
        suite=suite,
        n=result.n,
        labels=result.source,
        created_at=now_text(),
        **figures,
    )
