"""Write imported traces into a run, safely while other imports write to it too.

Every change to the run is one locked transaction that starts from what the store holds. Grading, which may wait for a
judge, happens outside the lock. A file is recorded as unfinished before it is read, and cleared once its last trace is
stored, so a killed import leaves the run undecided.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Final, NamedTuple

from msgspec.structs import replace

from roadtest.core.errors import InputError
from roadtest.core.jsonio import digest, dumps, loads
from roadtest.core.run import ImportGap, Run, RunStatus, now_text
from roadtest.core.text import Text
from roadtest.core.trace import Record
from roadtest.core.trial import Trial
from roadtest.core.values import Json
from roadtest.production.exporting import REDACT, LinesSeen, combine_records
from roadtest.production.import_grading import ImportGrader, Incoming
from roadtest.release.calibration_records import note_calibration
from roadtest.release.regrading import REDACTED_AFTER_GRADING, mark_stale, recorded_inputs
from roadtest.release.suite_snapshot import describe_suite, stored_fixtures, task_attachments
from roadtest.store import Store, StoredTrial
from roadtest.store.browsing import revision_of
from roadtest.store.store import origin_of
from roadtest.traces.formats.export import RunRecord
from roadtest.traces.identity import Relation
from roadtest.traces.spans.links import Score
from roadtest.world.suite_loading import Suite

BATCH_SIZE: Final = 200
_MAX_WARNINGS: Final = 10
_HASHED_BYTES: Final = 1 << 20
_STATE: Final = "import:state"
_SCORES: Final = "import:scores"
_RECORD: Final = "import:record:{}"


class SettingsChanged(InputError):
    """Another import gave the run a different suite, or turned on redaction, while this one was running."""


class ImportState(Record, kw_only=True):
    """What the imports into a run have left there, as opposed to what its suite and its exports say."""

    checks_version: str | None = None
    gaps: list[ImportGap] = []
    unread: dict[str, int] = {}
    warnings: list[Text] = []
    exports: dict[str, LinesSeen] = {}
    """By the id of the exported run."""
    has_other_traces: bool = False
    """Some trials did not come with the record of a run."""
    final_status: RunStatus = "complete"
    """The run's status once every file has been read. An export of an unfinished run is not complete."""


class _Match(NamedTuple):
    """Where an incoming record belongs in the run."""

    id: str
    relation: Relation | None
    """How it relates to the trial that has this id. None if there is none."""
    stored: StoredTrial | None


def exported_origin(store: Store, run: Run) -> str | None:
    """Return the id under which another store keeps these traces' labels, if they all came from one export."""
    first = replace(run, id=origin_of(run))
    state = load_state(store, first)
    if len(state.exports) != 1 or state.has_other_traces:
        return None
    data = store.attachment(first, _RECORD.format(digest(next(iter(state.exports)))))
    return origin_of(loads(data, RunRecord).run) if data else None


def load_state(store: Store, run: Run) -> ImportState:
    """Return the state that earlier imports left with a run."""
    if (data := store.attachment(run, _STATE)) is not None:
        return loads(data, ImportState)
    # An older version made this run. It did not record which file it was reading.
    gaps = [] if run.status == "complete" else [ImportGap(kind="unfinished_run")]
    return ImportState(
        checks_version=run.versions.get("checks"),
        gaps=gaps,
        unread=run.unread,
        warnings=run.warnings,
        has_other_traces=True,
    )


class RunImport:
    """One import into one run: `begin`, `apply_settings`, `add` for each batch, and `finish`."""

    def __init__(self, store: Store, grader: ImportGrader, files: Sequence[Path], *, redact: bool) -> None:
        self._store, self._grader, self._files, self._redact = store, grader, files, redact
        self._unfinished = [_unfinished(file) for file in files]
        self._added_gaps: list[ImportGap] = []
        self._lines: dict[str, LinesSeen] = {}
        self._records: dict[str, RunRecord] = {}
        self._files_without_record: set[str] = set()
        self._has_other_traces = False
        self._unredacted_fixtures: dict[str, Json] = {}
        self._repeats = Counter[str]()
        self._next_position = 0
        self._counted_at: int | None = None
        """The run's revision at which `_repeats` and `_next_position` were right."""

    def begin(self, name: str | None, earlier: Run | None = None) -> None:
        """Find or create the run, and record the files as unfinished."""
        store, suite = self._store, self._grader.suite
        with store.database.exclusive("import"):
            run = earlier if name is None else store.named(name)
            if run is None or run.kind != "import":
                run = Run(kind="import", status="running", name=name, suite_path=str(suite.path) if suite else None)
                store.add_run(run, {_STATE: dumps(ImportState())})
            self.run, self._stored_fixtures = run, stored_fixtures(store, run)
            state = self._reload()
            self._added_gaps = [gap for gap in self._unfinished if gap not in state.gaps]
            self._save(state, state.gaps + self._added_gaps, "running")

    def cancel(self) -> None:
        """Undo `begin`, when nothing could be read. A run that is left empty is removed."""
        with self._store.database.exclusive("import"):
            state = self._reload()
            gaps = [gap for gap in state.gaps if gap not in self._added_gaps]
            if gaps or self._store.count(self.run):
                self._save(state, gaps, "interrupted")
            else:
                self._store.delete_run(self.run)

    def apply_settings(self) -> None:
        """Give the run this import's suite and redaction. If the suite has changed, grade the stored trials again."""
        store, grader, regrading = self._store, self._grader, ImportGap(kind="unfinished_grading")
        with store.database.exclusive("import"):
            state = self._reload()
            if grader.suite is None and state.checks_version is not None:
                raise self._settings_changed()
            gaps = state.gaps
            if state.checks_version != grader.checks_version and regrading not in gaps and store.count(self.run):
                gaps = [*gaps, regrading]
            state.checks_version = grader.checks_version
            if self._redact:
                store.attach(self.run, REDACT, b"true")
            self.run.created_at = now_text()  # so that `latest` means this run
            self._describe(state)
            self._save(state, gaps, "running")
        if regrading in gaps:
            self._regrade()
            with self._locked() as state:
                self._save(state, [gap for gap in state.gaps if gap != regrading], "running")

    def add(self, batch: Sequence[Incoming]) -> list[Relation | None]:
        """Grade and store what is new. Return how each record relates to a stored trial, or None if it is new."""
        for each in batch:
            self._note_source(each)
        if any(each.exported and (self._grader.redactor or (each.info and each.info.redacted)) for each in batch):
            self._store.attach(self.run, REDACTED_AFTER_GRADING, b"true")
        matches = self._match(batch)
        self._grade([each for each, match in zip(batch, matches, strict=True) if match.relation != "known"])
        with self._store.database.exclusive("import"):
            if revision_of(self._store, self.run) != self._counted_at:  # another import has written to the run
                self._check_settings(self._reload())
                self._repeats = Counter(self._store.counts_by_task(self.run))
                self._next_position = self._store.next_position(self.run)
                matches = self._match(batch)
            self._store_matches(batch, matches)
            self._counted_at = revision_of(self._store, self.run)
        return [match.relation for match in matches]

    def add_scores(self, new: Sequence[Score]) -> int:
        """Keep scores that came without their traces, and give every kept score to its trace if the run has it.

        Return how many traces gained a signal.
        """
        with self._locked():
            kept = loads(self._store.attachment(self.run, _SCORES) or b"[]", list[Score])
            by_subject = defaultdict[tuple[str, str | None], dict[str, Score]](dict)
            for score in sorted([*kept, *new], key=lambda score: score.time):
                subject = ("trace", score.trace_id) if score.trace_id else ("session", score.session)
                by_subject[subject][score.name] = score
            if not by_subject:
                return 0
            latest = [score for scores in by_subject.values() for score in scores.values()]
            self._store.attach(self.run, _SCORES, dumps(latest))
            changed = (each for each in self._store.stored_trials(self.run) if _add_signals(each.trial, by_subject))
            count = 0
            while batch := list(islice(changed, BATCH_SIZE)):
                self._store.save(self.run, [StoredTrial(each.trial, each.position) for each in batch])
                count += len(batch)
            return count

    def finish(self, bad_files: Mapping[str, int], warnings: Sequence[Text]) -> None:
        """Record that every file has been read to its end, and bring the run's description up to date."""
        paths = {str(file.resolve()) for file in self._files}
        with self._locked() as state:
            state.unread = {file: count for file, count in state.unread.items() if file not in paths}
            state.unread |= {str(Path(file).resolve()): count for file, count in bad_files.items()}
            state.warnings = list(dict.fromkeys([*state.warnings, *warnings]))[-_MAX_WARNINGS:]
            state.has_other_traces |= self._has_other_traces
            for id, seen in self._lines.items():
                state.exports[id] = seen.joined(state.exports.get(id))
                if id in self._records and state.exports[id].version == seen.version:
                    self._store.attach(self.run, _RECORD.format(digest(id)), dumps(self._records[id]))
            gaps = [gap for gap in state.gaps if not self._has_read(gap)]
            # Trials that came without their run's record stay in the run, so this gap outlasts a change to the file.
            gaps += [ImportGap(kind="no_run_record", name=file) for file in sorted(self._files_without_record)]
            self._describe(state)
            self._save(state, list(dict.fromkeys(gaps)), "interrupted")

    def interrupt(self) -> None:
        """Record that the import stopped early. Its files stay unfinished."""
        with self._store.database.exclusive("import"):
            state = self._reload()
            self._save(state, state.gaps, "interrupted")

    @contextmanager
    def _locked(self) -> Iterator[ImportState]:
        """Lock the run and reload it. Raises SettingsChanged if it is no longer graded as this import grades."""
        with self._store.database.exclusive("import"):
            state = self._reload()
            self._check_settings(state)
            yield state

    def _reload(self) -> ImportState:
        self.run = self._store.find(self.run.id)
        return load_state(self._store, self.run)

    def _check_settings(self, state: ImportState) -> None:
        unredacted = self._grader.redactor is None and self._store.attachment(self.run, REDACT) is not None
        if unredacted or state.checks_version != self._grader.checks_version:
            raise self._settings_changed()

    def _settings_changed(self) -> SettingsChanged:
        name = self.run.name or self.run.id
        return SettingsChanged(f"another import changed the suite or the redaction of the run {name}; import again")

    def _save(self, state: ImportState, gaps: list[ImportGap], status_if_unfinished: RunStatus) -> None:
        """Store the run and its state, with `gaps` in place of the state's own gaps."""
        run = self.run
        run.import_gaps = [gap for gap in run.import_gaps if gap not in state.gaps] + gaps
        state.gaps = gaps
        unfinished = any(gap.kind.startswith("unfinished") for gap in gaps)
        run.status = status_if_unfinished if unfinished else state.final_status
        run.finished_at = None if run.status == "running" else now_text()
        self._store.attach(run, _STATE, dumps(state))
        self._store.update_run(run)

    def _describe(self, state: ImportState) -> None:
        """Rebuild the run's record from its exports, its suite and what was left unread."""
        store, held = self._store, self.run
        run, attachments = Run(kind="import", status="complete"), {}
        if records := self._stored_records(state):
            run, values = combine_records(records, has_other_traces=state.has_other_traces)
            attachments = {name: dumps(value) for name, value in values.items()}
        state.final_status = run.status
        # The exported run's suite path is dropped: a later import would load that suite, and so run its code.
        run = replace(run, kind="import", id=held.id, name=held.name, created_at=held.created_at)
        run.suite_path = run.graded_from = None
        run.versions.pop("checks", None)
        run.unread |= state.unread
        run.warnings = list(dict.fromkeys([*run.warnings, *self._grader.warnings, *state.warnings]))
        run.import_gaps += [
            ImportGap(kind="missing_lines", name=id, count=seen.missing)
            for id, seen in state.exports.items()
            if seen.missing
        ]
        if (suite := self._grader.suite) is not None:
            attachments |= _apply_suite(run, suite, store.counts_by_task(run))
            self._mark_stale(run, records)
            note_calibration(run, suite, store)
            run.versions["checks"] = state.checks_version or ""
        for name, data in attachments.items():
            store.attach(run, name, data)
        self.run = run

    def _stored_records(self, state: ImportState) -> list[RunRecord]:
        stored = [self._store.attachment(self.run, _RECORD.format(digest(id))) for id in state.exports]
        return [loads(data, RunRecord) for data in stored if data]

    def _mark_stale(self, run: Run, records: Sequence[RunRecord]) -> None:
        """Take the verdict from exported trials whose task now gives the agent other inputs, as `grade` does."""
        stale: dict[str, str] = {}
        for record in records:
            if record.run.planned is not None:  # traces from a log never had the suite's inputs
                written = {task["id"]: task for task in record.attachments.get("tasks", ())}
                for id, inputs in recorded_inputs(record.run, written).items():
                    if id in run.tasks and run.tasks[id].input_digest not in (None, inputs):
                        stale[id] = inputs
        if not stale:
            return
        for id, inputs in stale.items():
            run.tasks[id].input_digest = inputs
        stored = (each for each in self._store.stored_trials(run) if each.trial.task in stale)
        while batch := list(islice(stored, BATCH_SIZE)):
            self._store.save(run, [StoredTrial(mark_stale(each.trial), each.position) for each in batch])

    def _note_source(self, incoming: Incoming) -> None:
        """Remember which line of which export a record is, and keep the run's record and fixtures that it brings."""
        if (info := incoming.info) is None:
            self._has_other_traces = True
            if incoming.exported:
                self._files_without_record.add(str(Path(incoming.exported.file).resolve()))
            return
        line = LinesSeen(revision=info.revision, lines=info.lines)
        if info.run not in self._lines or line.version > self._lines[info.run].version:
            self._lines[info.run] = line
            self._records.pop(info.run, None)
        if line.version == self._lines[info.run].version:
            if info.record:
                self._records[info.run] = self._grader.redact_record(info.record)
            if info.record or info.line > 1:
                self._lines[info.run].add(info.line)
        for key, fixture in info.fixtures.items():
            self._store.attach(self.run, f"fixture:{key}", dumps(self._grader.redact_value(fixture)))
        if self._grader.redactor:
            self._unredacted_fixtures |= info.fixtures

    def _fixture(self, key: str) -> Json:
        return self._unredacted_fixtures[key] if key in self._unredacted_fixtures else self._stored_fixtures(key)

    def _grade(self, batch: Sequence[Incoming]) -> None:
        self._grader.grade([each for each in batch if each.graded is None], self._fixture)

    def _match(self, batch: Sequence[Incoming]) -> list[_Match]:
        """Compare each record with the trial that has its id. A different trace under a taken id gets a longer id."""
        stored = self._store.existing(self.run, [each.trial.id for each in batch])
        latest = {id: each.trial for id, each in stored.items()}
        matches: list[_Match] = []
        for each in batch:
            id = each.trial.id
            found = self._grader.compare(latest[id], each) if id in latest else None
            if found == "other":
                id = f"{id}~{self._grader.fingerprint(each.trial.trace, each.trial.task)[:8]}"
                found = "known" if id in latest or self._store.existing(self.run, [id]) else None
            if found != "known":
                latest[id] = each.trial
            matches.append(_Match(id, found, stored.get(id)))
        return matches

    def _store_matches(self, batch: Sequence[Incoming], matches: Sequence[_Match]) -> None:
        """Store the records that are new or have grown. Traces of one task are its repeats, in order of arrival."""
        changed: dict[str, StoredTrial] = {}
        for each, (id, found, stored) in zip(batch, matches, strict=True):
            if found == "known":
                continue
            self._grade([each])
            assert each.graded is not None
            trial = replace(each.graded, id=id)
            if earlier := changed.get(id) or stored:
                trial.repeat = earlier.trial.repeat
                changed[id] = StoredTrial(trial, earlier.position)
                continue
            if trial.task is not None and not trial.confirmation:
                trial.repeat = trial.repeat if each.exported else self._repeats[trial.task]
                self._repeats[trial.task] += 1
            changed[id] = StoredTrial(trial, self._next_position)
            self._next_position += 1
        self._store.save(self.run, list(changed.values()))

    def _regrade(self) -> None:
        """Grade every stored trial again."""
        redacted = self._store.attachment(self.run, REDACTED_AFTER_GRADING) is not None
        stored = self._store.stored_trials(self.run)
        while batch := list(islice(stored, BATCH_SIZE)):
            old = [each.trial for each in batch]
            new = self._grader.regrade(old, self._fixture, redacted_after_grading=redacted)
            with self._locked():  # another import may have replaced a trial by a longer one
                now = self._store.existing(self.run, [trial.id for trial in old])
                pairs = zip(new, batch, strict=True)
                self._store.save(
                    self.run,
                    [StoredTrial(trial, was.position) for trial, was in pairs if now[trial.id].body == was.body],
                )

    def _has_read(self, gap: ImportGap) -> bool:
        """Whether one of this import's files is the unfinished one, perhaps moved or grown since."""
        if gap.kind != "unfinished_file":
            return False
        if gap in self._unfinished:
            return True
        pairs = zip(self._files, self._unfinished, strict=True)
        return any(own.count >= gap.count > 0 and _head_digest(file, gap.count) == gap.digest for file, own in pairs)


def _add_signals(trial: Trial, scores: Mapping[tuple[str, str | None], dict[str, Score]]) -> bool:
    """Give a trial the scores of its traces and its session. Return whether that changed it."""
    if (origin := trial.trace.origin) is None:
        return False
    joined = origin.metadata.get("trace_ids")
    ids = [trial.id, origin.id, *(map(str, joined) if isinstance(joined, list) else ())]
    subjects = [("session", origin.conversation_id), *(("trace", id) for id in ids)]
    own = sorted(
        (each for subject in subjects for each in scores.get(subject, {}).values()), key=lambda each: each.time
    )
    before, trial.trace.signals = trial.trace.signals, trial.trace.signals | {each.name: each.value for each in own}
    return trial.trace.signals != before


def _unfinished(file: Path) -> ImportGap:
    """The gap that stands for a file until it has been read. A pipe is never taken for another import's pipe."""
    size = file.stat().st_size if file.is_file() else 0
    head = _head_digest(file, size) if file.is_file() else os.urandom(8).hex()
    return ImportGap(kind="unfinished_file", name=str(file.resolve()), count=size, digest=head)


def _head_digest(file: Path, size: int) -> str:
    try:
        with file.open("rb") as stream:
            return digest(stream.read(min(size, _HASHED_BYTES)))
    except OSError:  # reading the file's records will report it
        return ""


def _apply_suite(run: Run, suite: Suite, counts: Mapping[str, int]) -> dict[str, bytes]:
    """Give the run the suite's gates and tasks, and return the attachments that go with them.

    Once a trace names one of the suite's tasks, every task of the default tier needs a trace. The export of a run that
    selected some tasks needs only those.
    """
    exported, exported_versions = run.tasks, dict(run.versions)
    planned = Counter(counts) | Counter({id: info.planned for id, info in exported.items()})
    if run.selection.shard is None and any(task.id in planned for task in suite.tasks):
        planned |= Counter(task.id for task in suite.tasks if run.selection.takes(task.id, task.tags, task.tier))
    tasks = [task for task in suite.tasks if task.id in planned]
    describe_suite(run, suite, tasks, planned)
    for id, info in exported.items():
        if id not in run.tasks:
            run.tasks[id] = info
        elif run.tasks[id].digest == info.digest:
            run.tasks[id].reference_error = info.reference_error
    run.versions |= {key: exported_versions[key] for key in ("git", "tools", "fixture") if key in exported_versions}
    return task_attachments(suite, tasks)
