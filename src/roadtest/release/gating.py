"""Deciding a release from stored runs: baselines, gates, comparison and ranking."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from roadtest.analysis import Baseline, Comparison, Options, Ranking, Report, build_baseline
from roadtest.analysis.ranking import rank_reports
from roadtest.analysis.results import SCHEMA_VERSION
from roadtest.analysis.sizing import baseline_warnings
from roadtest.core.errors import InputError, Problem, suggest_text
from roadtest.core.files import decode, whole_file
from roadtest.core.jsonio import dumps, loads
from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.release.calibration_records import calibrated_under
from roadtest.release.history import analyse, baseline_of, each_run, report_of
from roadtest.release.suite_snapshot import stored_tasks
from roadtest.release.suite_validation import SuitePath, open_suite
from roadtest.store import Location, Store
from roadtest.store.store import RESERVED_NAMES
from roadtest.suite.spec.task import Task

Reference = str | os.PathLike[str]
"""A run, or a baseline file."""


@dataclass(frozen=True, slots=True)
class Approval:
    """The result of approving a run as the baseline."""

    run: Run
    tasks: int
    file: str | None
    warnings: list[Text]

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema_version": SCHEMA_VERSION,
            "run": {"id": self.run.id, "name": self.run.name},
            "tasks": self.tasks,
            "file": self.file,
            "warnings": [each.en for each in self.warnings],
        }


def baseline(run: str | None = None, *, out: str | os.PathLike[str] | None = None, store: Location = None) -> Approval:
    """Approves a run as the baseline, and writes it to the file `out` if that is given.

    With no `run`, it takes the newest run that is not partial.
    """
    with Store(store, create=False) as opened:
        found = _find_full_run(opened, run)
        if run is None and found.is_partial:
            found = next(
                (each for each in each_run(opened) if each.suite == found.suite and not each.is_partial), found
            )
        summary = _baseline_from_run(opened, found)
        if not any(task.scored for task in summary.tasks.values()):
            raise InputError(f"run {summary.label} scored no trial of any task, so nothing could be compared with it")
        warnings = baseline_warnings(summary, report_of(opened, found).gate)
        if found.is_partial:
            en = "this run is partial, so later runs are compared only on the tasks that it took"
            warnings.append(Text(en, "这是一次部分运行，之后的运行只会在它包含的任务上做对比"))
        if out is not None:
            shared = summary.for_sharing()
            if left_out := len(summary.tasks) - len(shared.tasks):
                en = f"the file leaves out {left_out} of the tasks, whose ids may be personal; give them plain names"
                warnings.append(Text(en, f"有 {left_out} 个任务的 id 可能含个人信息，未写入文件；请改用普通名称"))
            _write_baseline(shared, Path(out))
        opened.approve_baseline(found)
    return Approval(found, len(summary.tasks), None if out is None else os.fspath(out), warnings)


def _find_full_run(store: Store, reference: str | None) -> Run:
    """The run named, or else the newest that was not narrowed to some tasks, tags, trials or a shard."""
    if reference is not None:
        return store.find(reference)
    latest = store.find("latest")
    for run in each_run(store):
        if not run.is_narrowed and run.suite == latest.suite:
            return run
    raise InputError("every stored run of this suite took only some of its tasks; name the run, such as `latest`")


def load_baseline(store: Store, reference: Reference) -> Baseline:
    """The baseline file at that path if there is one, and otherwise that run."""
    name = os.fspath(reference)
    is_file = name not in RESERVED_NAMES and os.path.isfile(name)  # noqa: PTH113  Path raises on a name too long
    if is_file or not isinstance(reference, str) or (name.endswith(".json") and not store.named(name)):
        return _read_baseline(name)
    return _baseline_from_run(store, store.find(name))


def _baseline_from_run(store: Store, run: Run) -> Baseline:
    if run.is_unfinished:
        raise InputError(
            Text(
                f"run {run.name or run.id} did not finish, so it cannot be a baseline; finish it with --resume",
                f"运行 {run.name or run.id} 没有完成，不能作为基线；请用 --resume 完成它",
            )
        )
    summary = build_baseline(run, store.trials(run, confirmations=False))
    if run.suite_tasks is None:  # an older version made this run, and recorded only the digests with the notes
        for id, written in stored_tasks(store, run).items():
            with suppress(KeyError, ValueError):
                summary.tasks[id].core_digest = Task.model_validate(written).core_digest
    return summary


def _read_baseline(name: str) -> Baseline:
    hint = "write one with: roadtest baseline RUN --out FILE"
    try:
        return loads(decode(Path(name).read_bytes(), name), Baseline)
    except OSError as error:
        raise InputError(Problem(f"the baseline cannot be read ({error.strerror}); {hint}", name)) from None
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        message = f"this is not a baseline that this version of roadtest can read ({error}); {hint}"
        raise InputError(Problem(message, name, getattr(error, "lineno", None))) from None


def _write_baseline(summary: Baseline, path: Path) -> None:
    """Writes a baseline file with a line for each task, so that a diff shows which tasks changed."""
    head = msgspec.structs.asdict(summary)
    tasks = [b"    %s: %s" % (dumps(name), dumps(task)) for name, task in head.pop("tasks").items()]
    lines = [b"{", *(b"  %s: %s," % (dumps(key), dumps(value)) for key, value in head.items())]
    lines += [b'  "tasks": {', b",\n".join(tasks), b"  }", b"}", b""]
    with whole_file(path) as stream:
        stream.write(b"\n".join(lines).decode())


def gate(
    run: str | None = None,
    *,
    suite: SuitePath | None = None,
    baseline: Reference | None = None,
    store: Location = None,
) -> Report:
    """Gates a stored run by its own gates and baseline, or by those given. By default, the last whole run."""
    with Store(store, create=False) as opened:
        (found,), tags = _apply_suite_gates(suite, opened, [_find_full_run(opened, run)])
        if baseline is None:
            report = report_of(opened, found) if suite is None else analyse(opened, found)
        else:
            against = load_baseline(opened, baseline)
            own = baseline_of(opened, found)
            is_own = own is not None and against.has_same_results(own)
            options = Options(named_baseline=None if is_own else os.fspath(baseline))
            report = analyse(opened, found, baseline=against, options=options)
            report = replace(report, run=replace(report.run, baseline=os.fspath(baseline)))
    _refuse_unknown_tags(report, tags)
    return report


def _refuse_unknown_tags(report: Report, suite_tags: set[str]) -> None:
    """Raises InputError if a threshold names a tag that no task or trace has.

    A suite without tasks cannot check this when it is loaded. The run `live` is exempt, since the tag may yet arrive.
    """
    known = {*suite_tags, *report.run.suite_tags, *report.slices}
    known.update(tag for task in report.tasks.values() for tag in task.tags)
    unknown = sorted({each.tag for each in report.gate.thresholds if each.tag is not None} - known)
    if unknown and report.run.kind != "live":
        raise InputError(*(_unknown_tag(tag) + suggest_text(tag, known) for tag in unknown))


def _unknown_tag(tag: str) -> Text:
    en = f"a threshold names the tag {tag!r}, which no task or trace has"
    return Text(en, f"阈值指定了标签 {tag!r}，但没有任务或轨迹带有该标签")


def compare(
    base: Reference, candidate: str | None = None, *, suite: SuitePath | None = None, store: Location = None
) -> Comparison:
    """Compares a stored run with another, or with a baseline file, and gates it."""
    comparison = gate(candidate, suite=suite, baseline=base, store=store).comparison
    assert comparison is not None  # a report has one whenever it has a baseline
    return comparison


def rank(*runs: str, suite: SuitePath | None = None, store: Location = None) -> Ranking:
    """Ranks stored runs on the unedited tasks that all of them scored."""
    with Store(store, create=False) as opened:
        found = list({run.id: run for run in map(opened.find, runs)}.values())
        if len(found) < 2:
            raise InputError("name at least two different runs to rank")
        found, _ = _apply_suite_gates(suite, opened, found)
        return rank_reports([(report_of if suite is None else analyse)(opened, run) for run in found])


def _apply_suite_gates(suite: SuitePath | None, store: Store, runs: list[Run]) -> tuple[list[Run], set[str]]:
    """Returns copies of the runs with a suite's gates, tags, tiers and `must_pass`, and all the tags of that suite."""
    if suite is None:
        return runs, set()
    with open_suite(suite) as loaded:
        gates, tasks = loaded.spec.gates.written(), loaded.tasks
        runs = [calibrated_under(run, loaded, store) for run in runs]
    tags = {tag for task in tasks for tag in task.tags}

    def regated(run: Run) -> Run:
        infos = run.tasks | {
            task.id: replace(info, tags=task.tags, tier=task.tier, must_pass=float(task.must_pass) or None)
            for task in tasks
            if (info := run.tasks.get(task.id))
        }
        return replace(run, gates=gates, tasks=infos, suite_tags=sorted(tags) if tasks else run.suite_tags)

    return [regated(run) for run in runs], tags
