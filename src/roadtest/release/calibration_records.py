"""Decides whether a run's judge is calibrated, from a recorded calibration and from the labels as they are now.

A calibration is recorded in the store, or in a small file that can be committed. It is needed for trust, but is not
enough: labels that show the judge to be bad overrule it, whether or not anyone recorded them.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.json import format as indented
from msgspec.structs import replace

from roadtest.core.errors import InputError, Problem
from roadtest.core.files import display_path, read_text
from roadtest.core.jsonio import digest, dumps, loads
from roadtest.core.run import Run
from roadtest.core.text import Text, joined, with_detail
from roadtest.grading.grader import needs_judge
from roadtest.grading.judge.prompts import judge_version
from roadtest.release.measurements import Measurement, measurements_of
from roadtest.store import Store
from roadtest.store.store import origin_of
from roadtest.suite.spec.models import Trust
from roadtest.suite.spec.suite import Gates
from roadtest.world.suite_loading import Suite

_Share = Annotated[float, Meta(ge=0, le=1)]
_MIN_OF_EACH_KIND = 3
"""With fewer passes or fails than this among the labels, one slip of a good judge can bring kappa down to 0."""


class CalibrationRecord(Struct, frozen=True, kw_only=True):
    """The figures of one version of a judge. It holds no decision, so that each suite applies its own `gates.trust`."""

    schema_version: Literal[1]
    judge: str
    """The judge's version."""
    suite: str | None
    n: Annotated[int, Meta(ge=0)]
    fails: int | None = None
    """How many of the labels are fails. None in files of the first release."""
    agreement: _Share | None
    kappa: Annotated[float, Meta(ge=-1, le=1)] | None
    false_pass_rate: _Share | None
    labels: str
    """The name of the run or file that the labels came from."""
    created_at: str
    run: str | None = None
    """The id under which that run's labels are kept. None for a sheet, and in files of the first release."""


Figures = CalibrationRecord | Measurement


@dataclass(frozen=True, slots=True)
class Standing:
    """Whether a judge is calibrated. `Run` holds each of these, with the prefix `judge_`."""

    calibrated: bool
    failed: bool = False
    doubt: Text | None = None
    failed_on: str | None = None


def shortfalls(n: int, agreement: float | None, kappa: float | None, trust: Trust) -> list[Text]:
    """Returns a reason for each figure that is unknown, or below its minimum in `trust`."""
    found = []
    if n < trust.min_labels:
        en, zh = f"too few labels count: {n} of the {trust.min_labels} needed", f"有效标注只有 {n} 条"
        found.append(Text(en, f"{zh}，至少需要 {trust.min_labels} 条"))
    found += _below_minimums(agreement, kappa, trust)
    if agreement is None and n:
        found.append(Text("agreement is unknown", "一致率未知"))
    if kappa is None and n:
        en = "kappa is unknown, because every label and every verdict is the same; label some of each kind"
        found.append(Text(en, "所有标注和判定都相同，无法计算 kappa；两类样本都需要标注"))
    return found


def _below_minimums(agreement: float | None, kappa: float | None, trust: Trust) -> list[Text]:
    found = []
    if agreement is not None and agreement < trust.min_agreement - 1e-9:
        got, needed = f"{agreement:.2%}", f"{trust.min_agreement * 100:g}%"
        found.append(Text(f"agreement is {got}, below {needed}", f"一致率为 {got}，低于 {needed}"))
    if kappa is not None and kappa < trust.min_kappa - 1e-9:
        got, needed = f"{kappa:.3f}", f"{trust.min_kappa:g}"
        found.append(Text(f"kappa is {got}, below {needed}", f"kappa 为 {got}，低于 {needed}"))
    return found


def _is_conclusive(figures: Figures, trust: Trust) -> bool:
    """Whether there are enough labels, or so many disagreements that the missing labels could not make up for them."""
    disagreements = 0 if figures.agreement is None else round(figures.n * (1 - figures.agreement))
    return figures.n >= trust.min_labels or disagreements > trust.min_labels * (1 - trust.min_agreement) + 1e-9


def failure_of(figures: Figures, trust: Trust) -> Text | None:
    """Says how the judge failed, if the labels show that it did."""
    is_one_sided = figures.fails is not None and min(figures.fails, figures.n - figures.fails) < _MIN_OF_EACH_KIND
    below = _below_minimums(figures.agreement, None if is_one_sided else figures.kappa, trust)
    if not (below and _is_conclusive(figures, trust)):
        return None
    en = f"the judge was measured and failed, on {figures.n} labels of {figures.labels}"
    return with_detail(Text(en, f"评审模型经测量未达标（依据 {figures.labels} 的 {figures.n} 条标注）"), joined(below))


def one_per_source(measured: Sequence[Measurement], trust: Trust) -> list[Measurement]:
    """Returns, for each source of labels, the last measurement that is conclusive."""
    return list({each.source: each for each in measured if _is_conclusive(each, trust)}.values())


def rubrics_of(suite: Suite) -> str:
    """Returns a hash of every rubric in a suite."""
    in_rules = (check for rule in suite.spec.rules for check in rule.walk())
    in_tasks = (check for task in suite.tasks if "judge" in task.reads for check in task.checks())
    return digest(sorted({digest(each.written()) for each in (*in_rules, *in_tasks) if each.needs_judge}))


def describe_judge(run: Run, suite: Suite) -> None:
    """Sets a run's `judge_` fields as for a judge that was never measured. Call it after its tasks are filled in."""
    judge = suite.spec.judge
    run.judge_calibrated = run.judge_doubt = run.judge_file = run.judge_rubrics = run.judge_failed_on = None
    run.judge_version, run.judge_failed = judge_version(judge) if judge else None, False
    if judge and needs_judge(suite, [task for task in suite.tasks if task.id in run.tasks or run.kind == "live"]):
        run.judge_calibrated, run.judge_file, run.judge_rubrics = False, judge.calibration, rubrics_of(suite)


def note_calibration(run: Run, suite: Suite, store: Store) -> None:
    """Sets the `judge_` fields of a run that is being made. Call it after its tasks are filled in."""
    describe_judge(run, suite)
    run.judge_since = None  # one judge grades all of this run, even if its traces come from `live`
    if run.judge_calibrated is not None:
        _set_standing(run, _standing_under(store, run, suite))


def calibrated_under(run: Run, suite: Suite, store: Store) -> Run:
    """Returns a copy of a stored run whose judge is held to another suite's calibration file and `gates.trust`."""
    if run.judge_calibrated is None:
        return run
    file = suite.spec.judge.calibration if suite.spec.judge else None
    if file is not None and run.suite_path is not None:
        file = os.path.relpath(suite.folder / file, Path(run.suite_path).parent)
    return _set_standing(replace(run, judge_file=file), _standing_under(store, run, suite))


def with_current_trust(store: Store, run: Run) -> Run:
    """Returns a copy of a stored run whose `judge_` fields follow today's labels, records and calibration file."""
    if run.judge_calibrated is None:
        return run
    recorded = _recorded_for_stored_run(store, run)
    trust = Gates.model_validate(run.gates).trust
    return _set_standing(replace(run), _standing(store, run, trust, recorded, run.judge_file))


def current_trust(store: Store, run: Run) -> Standing:
    return trust_of(with_current_trust(store, run))


def trust_of(run: Run) -> Standing:
    return Standing(bool(run.judge_calibrated), run.judge_failed, run.judge_doubt, run.judge_failed_on)


def _set_standing(run: Run, found: Standing) -> Run:
    run.judge_calibrated, run.judge_doubt = found.calibrated, found.doubt
    run.judge_failed, run.judge_failed_on = found.failed, found.failed_on
    return run


def _standing_under(store: Store, run: Run, suite: Suite) -> Standing:
    trust, file = suite.spec.gates.trust, suite.spec.judge.calibration if suite.spec.judge else None
    recorded: CalibrationRecord | Standing | None
    if file is not None:
        recorded = _checked_file(_read(suite.folder / file), file, run)
    elif (recorded := _stored(store, run)) is None:
        met = Gates.model_validate(run.gates).trust  # a run that was calibrated elsewhere met these minimums
        recorded = Standing(False) if shortfalls(met.min_labels, met.min_agreement, met.min_kappa, trust) else None
    return _standing(store, run, trust, recorded, file)


def _recorded_for_stored_run(store: Store, run: Run) -> CalibrationRecord | Standing | None:
    """Returns the record that a run relies on, or why it has none. None means that what the run noted still stands."""
    if run.judge_file is None:
        return _stored(store, run)
    if run.suite_path is None or not Path(run.suite_path).is_file():
        return None  # the suite is on another machine
    try:
        found = _read(Path(run.suite_path).parent / run.judge_file)
    except InputError:
        en = f"the judge's calibration file {run.judge_file} cannot be read"
        return Standing(False, doubt=Text(en, f"无法读取评审模型的校准文件 {run.judge_file}"))
    if found is not None and found.judge != run.judge and (run.judge_calibrated or run.judge_failed):
        return None  # the file has moved on to a newer judge, and says nothing about this one
    return _checked_file(found, run.judge_file, run)


def _checked_file(found: CalibrationRecord | None, file: str, run: Run) -> CalibrationRecord | Standing:
    version = run.judge
    if found is None:
        en = f"the judge's calibration file {file} does not exist"
        return Standing(False, doubt=Text(en, f"评审模型的校准文件 {file} 不存在"))
    if found.judge != version:
        en = f"{file} calibrates the judge {found.judge}, but this is {version}; calibrate it again"
        return Standing(False, doubt=Text(en, f"{file} 校准的是 {found.judge}，而当前评审模型是 {version}；请重新校准"))
    return found


def _standing(
    store: Store, run: Run, trust: Trust, recorded: CalibrationRecord | Standing | None, file: str | None
) -> Standing:
    """Weighs a run's recorded calibration against every measurement of its judge in its suite."""
    record = recorded if isinstance(recorded, CalibrationRecord) else None
    suites = {run.suite, record.suite if record else run.suite}
    measured = measurements_of(store, run.judge, run.judge_rubrics)
    measured = [each for each in measured if each.suite in suites or each.source == origin_of(run)]
    own = [each for each in measured if each.run == run.id and each.is_of_stored_verdicts]
    basis = _basis(record, measured, trust, is_file=file is not None) if record else []
    for each in (*own, *one_per_source(measured, trust), *basis):
        if failure := failure_of(each, trust):
            return Standing(False, True, failure, each.source if isinstance(each, Measurement) else None)
    if run.judge_failed_on is not None and all(each.source != run.judge_failed_on for each in measured):
        return trust_of(run)  # it failed on labels in another store
    if recorded is None:
        return Standing(False) if run.judge_failed_on is not None else trust_of(run)
    if isinstance(recorded, Standing):
        return recorded
    for each in basis:
        if reasons := shortfalls(each.n, each.agreement, each.kappa, trust):
            en, zh = (
                f"the labels of {each.labels} do not calibrate the judge",
                f"{each.labels} 的标注不足以校准评审模型",
            )
            return Standing(False, doubt=with_detail(Text(en, zh), joined(reasons)))
    return Standing(True)


def _basis(record: CalibrationRecord, measured: Sequence[Measurement], trust: Trust, *, is_file: bool) -> list[Figures]:
    """Returns the figures that must meet `trust` for a record to hold: those of its labels now, and a file's own."""
    if record.run is not None:
        same = [each for each in measured if each.source == record.run]
    else:
        named = [each for each in measured if each.labels == record.labels and each.judged_at <= record.created_at]
        same = [each for each in named if each.source == named[-1].source]
    now: list[Figures] = [*(one_per_source(same, trust) or same[-1:])]
    return [record, *now] if is_file or not now else now


def _name(suite: str | None, version: str) -> str:
    return f"calibration:{digest([suite, version])}"


def save(store: Store, record: CalibrationRecord) -> None:
    store.set_setting(_name(record.suite, record.judge), dumps(record).decode())


def _stored(store: Store, run: Run) -> CalibrationRecord | None:
    value = store.setting(_name(run.suite, run.judge))
    return None if value is None else loads(value, CalibrationRecord)


def write(path: Path, record: CalibrationRecord) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(indented(dumps(record)) + b"\n")
    except OSError as error:
        raise InputError(
            Problem.of(
                Text(f"the calibration cannot be written ({error.strerror})", f"无法写入校准文件（{error.strerror}）"),
                str(path),
            )
        ) from None


def _read(path: Path) -> CalibrationRecord | None:
    if not path.exists():
        return None
    try:
        return loads(read_text(path), CalibrationRecord)
    except (ValueError, RecursionError) as error:
        message = Text(
            f"this is not a calibration ({error}); write one with: roadtest calibrate RUN --out FILE",
            "这不是校准文件；请用 `roadtest calibrate RUN --out FILE` 生成",
        )
        raise InputError(Problem.of(message, display_path(path), getattr(error, "lineno", None))) from None
