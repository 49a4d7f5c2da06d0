"""Saves and looks up a judge's calibration, in the store or in a small file that can be committed."""

from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.json import format as indented

from roadtest.core.errors import InputError, Problem
from roadtest.core.files import display_path, read_text
from roadtest.core.jsonio import digest, dumps, loads
from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.grading.judge.prompts import judge_version
from roadtest.store import Store
from roadtest.suite.spec.models import Trust
from roadtest.suite.spec.suite import Gates
from roadtest.world.suite_loading import Suite


class CalibrationRecord(Struct, frozen=True, kw_only=True):
    """The figures of one version of a judge. It holds no decision, so that each suite applies its own `gates.trust`."""

    schema_version: Literal[1]
    judge: str
    """The judge's version."""
    suite: str | None
    n: int
    agreement: float | None
    kappa: float | None
    false_pass_rate: float | None
    labels: str
    """The run or file that the labels came from."""
    created_at: str


def shortfalls(n: int, agreement: float | None, kappa: float | None, trust: Trust) -> list[Text]:
    """Returns a reason for each figure that is below its minimum in `trust`."""
    found = []
    if n < trust.min_labels:
        en, zh = f"too few labels count: {n} of the {trust.min_labels} needed", f"有效标注只有 {n} 条"
        found.append(Text(en, f"{zh}，至少需要 {trust.min_labels} 条"))
    if agreement is not None and agreement < trust.min_agreement - 1e-9:
        got, needed = f"{agreement:.2%}", f"{trust.min_agreement * 100:g}%"
        found.append(Text(f"agreement is {got}, below {needed}", f"一致率为 {got}，低于 {needed}"))
    if kappa is None and n:
        en = "kappa is unknown, because every label and every verdict is the same; label some of each kind"
        found.append(Text(en, "所有标注和判定都相同，无法计算 kappa；两类样本都需要标注"))
    elif kappa is not None and kappa < trust.min_kappa - 1e-9:
        got, needed = f"{kappa:.3f}", f"{trust.min_kappa:g}"
        found.append(Text(f"kappa is {got}, below {needed}", f"kappa 为 {got}，低于 {needed}"))
    return found


def earns_trust(record: CalibrationRecord | None, trust: Trust) -> bool:
    return record is not None and not shortfalls(record.n, record.agreement, record.kappa, trust)


def note_calibration(run: Run, suite: Suite, store: Store) -> None:
    """Sets `run.judge_calibrated`.

    If the suite names a calibration file, the store is not consulted. Call it after the run's tasks are filled in.
    """
    judge = suite.spec.judge
    judged = any("judge" in task.reads for task in suite.tasks if task.id in run.tasks)
    if judge is None or not (judged or any(rule.needs_judge for rule in suite.spec.rules)):
        run.judge_calibrated = None
        return
    version = judge_version(judge)
    if judge.calibration is None:
        found = _stored(store, suite.name, version)
    else:
        found = _read(suite.folder / judge.calibration)
        if found is None or found.judge != version:
            warning = _outdated_file_warning(judge.calibration, found, version)
            run.warnings += [] if warning in run.warnings else [warning]
            found = None
    run.judge_calibrated = earns_trust(found, suite.spec.gates.trust)


def calibrated_under(run: Run, suite: Suite, store: Store) -> bool | None:
    """Whether the judge that graded a stored run meets this suite's `gates.trust`, by its current calibration."""
    if run.judge_calibrated is None:
        return None
    judge, version, trust = suite.spec.judge, run.versions.get("judge", ""), suite.spec.gates.trust
    if judge is not None and judge.calibration is not None:
        found = _read(suite.folder / judge.calibration)
        return found is not None and found.judge == version and earns_trust(found, trust)
    if (found := _stored(store, run.suite, version)) is not None:
        return earns_trust(found, trust)
    met = Gates.model_validate(run.gates).trust  # no record is stored, but the figures met these minimums
    return run.judge_calibrated and not shortfalls(met.min_labels, met.min_agreement, met.min_kappa, trust)


def _outdated_file_warning(file: str, found: CalibrationRecord | None, version: str) -> Text:
    if found is None:
        return Text(f"the judge's calibration file {file} does not exist", f"评审模型的校准文件 {file} 不存在")
    return Text(
        f"{file} calibrates the judge {found.judge}, but this is {version}; calibrate it again",
        f"{file} 校准的是 {found.judge}，而当前评审模型是 {version}；请重新校准",
    )


def _name(suite: str | None, version: str) -> str:
    return f"calibration:{digest([suite, version])}"


def save(store: Store, record: CalibrationRecord) -> None:
    store.set_setting(_name(record.suite, record.judge), dumps(record).decode())


def _stored(store: Store, suite: str | None, version: str) -> CalibrationRecord | None:
    value = store.setting(_name(suite, version))
    return None if value is None else loads(value, CalibrationRecord)


def write(path: Path, record: CalibrationRecord) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(indented(dumps(record)) + b"\n")
    except OSError as error:
        raise InputError(Problem(f"the calibration cannot be written ({error.strerror})", str(path))) from None


def _read(path: Path) -> CalibrationRecord | None:
    if not path.exists():
        return None
    try:
        return loads(read_text(path), CalibrationRecord)
    except (ValueError, RecursionError) as error:
        message = f"this is not a calibration ({error}); write one with: roadtest calibrate RUN --out FILE"
        raise InputError(Problem(message, display_path(path), getattr(error, "lineno", None))) from None
