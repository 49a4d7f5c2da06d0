"""Import traces that were recorded elsewhere: read the files, grade the traces, and store them as a run."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, Final

from roadtest.analysis import Report
from roadtest.core.errors import InputError, Problem
from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.core.trace import Trace
from roadtest.production.exporting import REDACT, check_record
from roadtest.production.import_grading import ImportGrader, Incoming
from roadtest.production.import_run import BATCH_SIZE, RunImport, SettingsChanged, load_state
from roadtest.production.triage.redaction import intake_redactor, redaction_key
from roadtest.release.history import report_of
from roadtest.release.suite_validation import SuitePath, open_suite
from roadtest.store import Location, Store
from roadtest.store.store import check_name
from roadtest.traces.files import find
from roadtest.traces.formats import chosen
from roadtest.traces.formats.export import ExportLine
from roadtest.traces.identity import Relation
from roadtest.traces.outcomes import Options
from roadtest.traces.reading import read_paths
from roadtest.traces.spans.links import Score

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_MAX_LISTED_PROBLEMS: Final = 100
_MAX_COUNTED_NAMES: Final = 500
"""The log chooses the names of tools and the text of warnings, so only this many of each are counted."""


@dataclass(slots=True)
class ImportSummary:
    """What became of the records of one import, and what stood out in them."""

    added: int = 0
    updated: int = 0
    """Traces that replaced an earlier, shorter version of themselves."""
    duplicates: int = 0
    bad_records: int = 0
    problems: list[Problem] = field(default_factory=list)
    """The first of the bad records."""
    bad_files: Counter[str] = field(default_factory=Counter)
    """How many bad records each file has."""
    formats: Counter[str] = field(default_factory=Counter)
    calls: Counter[str] = field(default_factory=Counter)
    failures: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Failed calls, by tool and error code."""
    trace_warnings: Counter[Text] = field(default_factory=Counter)
    scores: list[Score] = field(default_factory=list)
    """Scores that came without their traces."""

    def count_problem(self, problem: Problem) -> None:
        self.bad_records += 1
        self.bad_files[problem.file or ""] += 1
        if len(self.problems) < _MAX_LISTED_PROBLEMS:
            self.problems.append(problem)

    def count_trace(self, trace: Trace, relation: Relation | None) -> None:
        """Count a trace by how it relates to a stored one. None means that it is new."""
        if relation == "known":
            self.duplicates += 1
        elif relation == "later":
            self.updated += 1
        else:
            self.added += 1
            for call in trace.calls:
                _count(self.calls, call.tool)
                if call.error and not call.injected and call.tool in self.calls:
                    _count(self.failures, (call.tool, call.error.code))
            for warning in trace.warnings:
                _count(self.trace_warnings, warning)

    def warnings(self) -> Iterator[Text]:
        for text, count in self.trace_warnings.most_common(3):
            yield Text(f"{count} of {self.added} traces: {text.en}", f"{self.added} 条轨迹中的 {count} 条：{text.zh}")
        if count := self.bad_records:
            first = self.problems[0]
            several = f"{count} bad records were skipped, the first at {first}"
            en = several if count > 1 else f"1 bad record was skipped: {first}"
            yield Text(en, f"已跳过 {count} 条无法读取的记录，第一条：{first.text.zh}")

    def to_dict(self) -> dict[str, Any]:
        counts = {key: getattr(self, key) for key in ("added", "updated", "duplicates", "bad_records")}
        return {**counts, "problems": [str(each) for each in self.problems], "formats": dict(self.formats)}


def _count(counts: Counter[Any], key: Any) -> None:
    if key in counts or len(counts) < _MAX_COUNTED_NAMES:
        counts[key] += 1


def import_traces(
    paths: Paths,
    *,
    name: str | None = None,
    suite: SuitePath | None = None,
    store: Location = None,
    redact: bool = False,
    format: str | None = None,
) -> Report:
    """Read files and folders of traces in any known format, grade them into a run, and return its report.

    Args:
        paths: Files, folders or patterns.
        name: The run's name. Importing again under the same name adds only what is new.
        suite: The suite whose rules and tasks grade the traces. By default, the one that the named run has.
        store: A SQLite file or a database URL.
        redact: Replace private values by pseudonyms before anything is stored.
        format: The only format to try: a built-in one, a plugin's, or a function as `module:object`.

    Raises:
        InputError: If nothing can be read. No run is left. Single records that cannot be read are skipped, and leave
            the gate undecided.
    """
    return import_paths(paths, name, suite, store, redact=redact, format=format)[0]


def import_paths(
    paths: Paths,
    name: str | None,
    suite: SuitePath | None,
    store: Location,
    *,
    redact: bool = False,
    format: str | None = None,
) -> tuple[Report, ImportSummary]:
    """Do what `import_traces` does, and also return what became of the records."""
    check_name(name)
    chosen(format)  # a mistake in it is reported before the store is opened
    listed = [Path(each) for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    try:
        return _import(listed, name, suite, store, redact, format)
    except SettingsChanged:  # start over with the run's new settings, unless that cannot be done
        if suite is not None or not all(source.path.is_file() for source in find(listed)):
            raise
        return _import(listed, name, suite, store, redact, format)


def _import(
    paths: list[Path], name: str | None, suite: SuitePath | None, store: Location, redact: bool, format: str | None
) -> tuple[Report, ImportSummary]:
    sources = find(paths)
    stored_suite, stored_redact = _stored_settings(name, store)
    suite, redact = suite or stored_suite, redact or stored_redact
    with open_suite(suite) if suite else nullcontext() as loaded, Store(store) as opened:
        grader = ImportGrader(loaded, intake_redactor(loaded, store, asked=redact), lambda: redaction_key(store))
        summary = ImportSummary()
        options = Options.of(loaded.spec.importing if loaded else None)
        records = _records(read_paths(paths, options, grader.record_id, format), grader, summary)
        batches = iter(lambda: list(islice(records, BATCH_SIZE)), [])
        writer = RunImport(opened, grader, [source.path for source in sources], redact=redact)
        if name is not None:  # before any reading, since spans give their first trace only after the last file
            writer.begin(name)
        try:
            if not (first := next(batches, [])) and not (summary.scores and name is not None):
                where = ", ".join(map(str, paths)) or "no path"
                nothing = f"no trace of an agent, a model or a tool could be read from {where}"
                advice = "; to add its scores to a run's traces, give that run's --name" if summary.scores else ""
                raise InputError(*summary.problems, nothing + advice)
        except InputError:
            if name is not None:
                writer.cancel()
            raise
        if name is None:
            writer.begin(None, _unnamed_run_with(opened, first, grader))
        _write(writer, chain([first], batches), summary)
        return report_of(opened, writer.run), summary


def _write(writer: RunImport, batches: Iterable[list[Incoming]], summary: ImportSummary) -> None:
    try:
        writer.apply_settings()
        for batch in batches:
            for each, relation in zip(batch, writer.add(batch), strict=True):
                summary.count_trace(each.trial.trace, relation)
        summary.updated = max(summary.updated, writer.add_scores(summary.scores) - summary.added)
    except BaseException:
        with suppress(InputError):  # the store itself may be what failed
            writer.interrupt()
        raise
    writer.finish(summary.bad_files, list(summary.warnings()))


def _stored_settings(name: str | None, store: Location) -> tuple[str | None, bool]:
    """Return the suite of the named run, and whether it is redacted. Later imports into it get the same."""
    if name is None:
        return None, False
    with Store(store) as opened:
        run = opened.named(name)
        if run is not None and run.kind == "live":
            raise InputError(f"the run {name!r} belongs to `roadtest serve`; import under another name")
        if run is None or run.kind != "import":
            return None, False
        return run.suite_path, opened.attachment(run, REDACT) is not None


def _records(
    readings: Iterable[Trace | ExportLine | Score | Problem], grader: ImportGrader, summary: ImportSummary
) -> Iterator[Incoming]:
    """Yield the records that can be imported, and count the others."""
    for reading in map(_checked, readings):
        if isinstance(reading, Problem):
            message = replace(reading, file=None).text.map(grader.redact_message)
            summary.count_problem(Problem.of(message, reading.file, reading.line))
        elif isinstance(reading, Score):
            summary.scores.append(grader.redact_score(reading))
        else:
            origin = reading.origin if isinstance(reading, Trace) else None
            summary.formats[origin.format if origin else "roadtest"] += 1
            yield grader.prepare(reading)


def _checked(reading: Trace | ExportLine | Score | Problem) -> Trace | ExportLine | Score | Problem:
    """Return a problem in place of an exported line whose record of the run cannot be used."""
    if isinstance(reading, ExportLine) and reading.info and reading.info.record:
        try:
            check_record(reading.info.record)
        except ValueError as error:
            return Problem.of(
                Text(
                    f"the record of the run {reading.info.run} cannot be read: {error}",
                    f"运行 {reading.info.run} 的记录无法读取：{error}",
                ),
                reading.file,
            )
    return reading


def _unnamed_run_with(store: Store, batch: list[Incoming], grader: ImportGrader) -> Run | None:
    """Find a recent unnamed import, graded by the same checks, that these traces are a part or a continuation of."""
    by_id = {each.trial.id: each for each in reversed(batch)}
    exports = {each.info.run for each in batch if each.info}
    for run in store.runs(limit=50):
        if run.kind != "import" or run.name is not None:
            continue
        state = load_state(store, run)
        redacted = store.attachment(run, REDACT) is not None
        if state.checks_version != grader.checks_version or (redacted and grader.redactor is None):
            continue
        stored = store.existing(run, list(by_id))
        alike = sum(grader.compare(each.trial, by_id[id]) != "other" for id, each in stored.items())
        if alike and alike >= min(len(by_id), store.count(run)) and exports <= state.exports.keys():
            return run
    return None
