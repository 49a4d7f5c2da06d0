"""Export a run as lines of JSON, and work out what an import of such lines says about the run.

An export carries the run's record and numbers its lines. So the imported run is gated as the original was, and it is
undecided if any line or shard is missing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from tempfile import TemporaryFile
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from roadtest.analysis import Baseline
from roadtest.core.jsonio import digest, dumps, loads
from roadtest.core.run import ImportGap, Run, Selection, TaskInfo
from roadtest.core.secrets import Scrubber
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import Record
from roadtest.core.trial import Trial
from roadtest.release.calibration_records import with_current_trust
from roadtest.release.history import report_of
from roadtest.release.regrading import REDACTED_AFTER_GRADING
from roadtest.runner.probes.bisect_result import BISECTIONS
from roadtest.runner.resuming import RESUME_ATTACHMENTS
from roadtest.store import Store
from roadtest.store.browsing import revision_of
from roadtest.suite.spec.suite import Gates
from roadtest.traces.formats.export import KEY, LineInfo, RunRecord

REDACT: Final = "redacted"
"""The attachment that marks an imported run whose new traces are all to be redacted."""
_NOT_EXPORTED: Final = ("fixture:", "import:", BISECTIONS, REDACT, *RESUME_ATTACHMENTS)
_ATTACHMENT_TYPES: Final[dict[str, Any]] = {
    "baseline": Baseline,
    "tasks": list[dict[str, Any]],
    "tools": list[ToolInfo],
}


def export_lines(store: Store, run: Run) -> Iterator[bytes]:
    """Yield a line of JSON for each trial of a run, confirmation trials included."""
    revision, scrubber = revision_of(store, run), Scrubber()
    names = store.attachment_names(run)
    record = _record_of(store, run, names)
    # Every store's live run has the id `live`.
    source = f"{run.id}-{digest(run.created_at)[:8]}" if run.kind == "live" else run.id
    redacted = REDACTED_AFTER_GRADING in names
    unsent = {name.removeprefix("fixture:") for name in names if name.startswith("fixture:")}
    # Each line states the total. The run may be growing, so its trials are copied out first and counted there.
    with TemporaryFile() as copy:
        first_uses: dict[int, list[str]] = {}
        total = 0
        for total, stored in enumerate(store.stored_trials(run), 1):
            copy.write(bytes(stored.body or dumps(stored.trial)) + b"\n")
            if used := unsent.intersection(_fixtures_of(stored.trial)):
                first_uses[total] = sorted(used)
                unsent -= used
        copy.seek(0)
        for number, body in enumerate(copy, 1):
            info = LineInfo(run=source, revision=revision, line=number, lines=total, redacted=redacted)
            info.record = record if number == 1 else None
            info.fixtures = {key: _attached(store, run, f"fixture:{key}") for key in first_uses.get(number, ())}
            yield b'%s,"%s":%s}' % (body.removesuffix(b"}\n"), KEY.encode(), scrubber.json(dumps(info)))


def _record_of(store: Store, run: Run, names: Iterable[str]) -> RunRecord:
    attachments = {name: _attached(store, run, name) for name in names if not name.startswith(_NOT_EXPORTED)}
    decision = None if run.kind == "live" else report_of(store, run).gate.status
    return RunRecord(
        run=replace(with_current_trust(store, run), suite_path=None), decision=decision, attachments=attachments
    )


def _attached(store: Store, run: Run, name: str) -> Any:
    return loads(store.attachment(run, name) or b"null", object)


def _fixtures_of(trial: Trial) -> list[str]:
    traces = [trial.trace, *(attempt.trace for attempt in trial.attempts)]
    return [trace.state.fixture for trace in traces if trace.state]


def check_record(record: RunRecord) -> None:
    """Raise ValueError if no report could be made from the record, as when it has been edited."""
    try:
        Gates.model_validate(record.run.gates)
    except ValueError:
        raise ValueError("its gates are not valid") from None
    for name, kind in _ATTACHMENT_TYPES.items():
        if name in record.attachments:
            msgspec.convert(record.attachments[name], kind)
    if not all(isinstance(task.get("id"), str) for task in record.attachments.get("tasks", ())):
        raise ValueError("one of its tasks has no id")
    if record.run.baseline and "baseline" not in record.attachments:
        raise ValueError("it lacks the baseline that the run was gated against")
    if reserved := [name for name in record.attachments if name.startswith(_NOT_EXPORTED) or not name.isprintable()]:
        raise ValueError(f"an export cannot have the attachment {reserved[0]!r}")


class LinesSeen(Record, kw_only=True):
    """Which lines of one run's export have been imported."""

    revision: int
    lines: int
    ranges: list[tuple[int, int]] = []
    """Line numbers, as first and last of each stretch."""

    def add(self, line: int) -> None:
        if self.ranges and self.ranges[-1][1] == line - 1:
            self.ranges[-1] = (self.ranges[-1][0], line)
        else:
            self.ranges.append((line, line))

    def joined(self, other: "LinesSeen | None") -> "LinesSeen":
        """Return the lines that either has. Of two different exports of a run, only the newer one counts."""
        if other is not None and other.version != self.version:
            return max(self, other, key=lambda each: each.version)
        ranges: list[tuple[int, int]] = []
        for first, last in sorted(self.ranges + (other.ranges if other else [])):
            if ranges and first <= ranges[-1][1] + 1:
                ranges[-1] = (ranges[-1][0], max(last, ranges[-1][1]))
            else:
                ranges.append((first, last))
        return replace(self, ranges=ranges)

    @property
    def version(self) -> tuple[int, int]:
        return self.revision, self.lines

    @property
    def missing(self) -> int:
        return self.lines - sum(last - first + 1 for first, last in self.joined(None).ranges)


def combine_records(records: Sequence[RunRecord], *, has_other_traces: bool) -> tuple[Run, dict[str, Any]]:
    """Return the run that the exports imported under one name make together, and its attachments.

    One export gives its own run, and the shards of a run give the whole run. Any other mix pools trials that were
    gated apart, where a good run could hide a bad one. So the decision of each then counts too.
    """
    records = sorted(records, key=lambda record: record.run.created_at)
    runs = [record.run for record in records]
    combined = _merge_fields(runs)
    # `grade` makes a new run of the same traces, which are stored once.
    distinct = list({each.graded_from or each.id: each for each in runs}.values())
    combined.planned = sum(each.planned or 0 for each in distinct) or None
    combined.tasks = _planned_tasks(distinct)
    combined.judge_calibrated = min((r.judge_calibrated for r in runs if r.judge_calibrated is not None), default=None)
    combined.status = next((r.status for r in runs if r.status != "complete" and r.kind != "live"), "complete")
    if len(records) > 1 or has_other_traces:
        selections = [replace(each.selection, shard=None) for each in runs]
        combined.selection = selections[0] if all(each == selections[0] for each in selections) else Selection()
        combined.pools_parts = not combined.is_narrowed and not _cover_the_suite(runs, combined)
        combined.import_gaps += _missing_shards(runs)
        if has_other_traces or not _are_shards_of_one_run(runs):
            combined.import_gaps += _earlier_decisions(records)
    attachments = {name: value for record in records for name, value in record.attachments.items()}
    if "tasks" in attachments:
        tasks = {task["id"]: task for record in records for task in record.attachments.get("tasks", ())}
        attachments["tasks"] = list(tasks.values())
    return combined, attachments


def _merge_fields(runs: Sequence[Run]) -> Run:
    """Merge runs field by field: lists and tables are joined, and otherwise the newest value that is set wins."""
    merged = loads(dumps(runs[0]), Run)
    for run in runs[1:]:
        for name, value in msgspec.structs.asdict(run).items():
            held = getattr(merged, name)
            if isinstance(held, list) and isinstance(value, list):
                setattr(merged, name, held + [each for each in value if each not in held])
            elif isinstance(held, dict) and isinstance(value, dict) and name != "gates":
                setattr(merged, name, held | value)
            elif value is not None and value is not False:
                setattr(merged, name, value)
    return merged


def _planned_tasks(runs: Sequence[Run]) -> dict[str, TaskInfo]:
    tasks: dict[str, TaskInfo] = {}
    for run in runs:
        for id, info in run.tasks.items():
            tasks[id] = replace(info, planned=info.planned + (tasks[id].planned if id in tasks else 0))
    return tasks


def _cover_the_suite(runs: Sequence[Run], combined: Run) -> bool:
    """Whether one of the runs took the whole suite, or else each task was taken whole by one. Shards count as whole."""
    unsharded = [replace(run, selection=replace(run.selection, shard=None)) for run in runs]
    if any(not (run.is_narrowed or run.pools_parts) for run in unsharded):
        return True
    taken = {task for run in runs if not (run.selection.trials or run.pools_parts) for task in run.tasks}
    return combined.is_whole_suite(taken)


def _shard_settings(run: Run) -> str:
    """A hash of what all the shards of one run have in common."""
    count = run.selection.shard[1] if run.selection.shard else None
    selection = msgspec.to_builtins(replace(run.selection, shard=None))
    return digest(
        [run.suite, run.agent, run.repeats, run.seed, run.gates, run.baseline, run.versions, selection, count]
    )


def _are_shards_of_one_run(runs: Sequence[Run]) -> bool:
    shards = {run.selection.shard for run in runs}
    return None not in shards and len(shards) == len(runs) and len(set(map(_shard_settings, runs))) == 1


def _missing_shards(runs: Sequence[Run]) -> Iterator[ImportGap]:
    found = defaultdict[tuple[str, int], set[int]](set)
    for run in runs:
        if run.selection.shard:
            number, count = run.selection.shard
            found[_shard_settings(run), count].add(number)
    for (_, count), numbers in found.items():
        listed = range(1, min(count, len(numbers) + 20) + 1)
        if missing := [f"{number}/{count}" for number in listed if number not in numbers]:
            yield ImportGap(kind="missing_shards", name=", ".join(missing))


def _earlier_decisions(records: Sequence[RunRecord]) -> Iterator[ImportGap]:
    for record in records:
        if record.decision not in ("passed", None):
            name = record.run.name or record.run.id
            yield ImportGap(kind="source_blocked" if record.decision == "blocked" else "source_undecided", name=name)
