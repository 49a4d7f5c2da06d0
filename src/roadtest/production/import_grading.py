"""Turn the records that an import reads into graded trials, redacting them if asked."""

import hmac
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from msgspec import convert, to_builtins
from msgspec.structs import replace

from roadtest.analysis import Baseline
from roadtest.core.jsonio import digest, dumps
from roadtest.core.secrets import ProductionScrubber
from roadtest.core.text import Text
from roadtest.core.trace import Origin, Trace
from roadtest.core.trial import Trial
from roadtest.core.values import Json
from roadtest.grading.grader import Fixtures, suite_grader
from roadtest.grading.judge.prompts import judge_version
from roadtest.models.prices import price_trace
from roadtest.production.triage.redaction import Redactor
from roadtest.release.regrading import found_more, keep_failures
from roadtest.traces.formats.export import ExportLine, LineInfo, RunRecord
from roadtest.traces.identity import Relation, fingerprint, relation
from roadtest.traces.spans.links import Score
from roadtest.world.suite_loading import Suite


@dataclass(slots=True)
class Incoming:
    """A trace or an exported trial on its way into a run."""

    trial: Trial
    """Redacted if the run is, but with its credentials, which grading masks. A trace from a log has no verdict yet."""
    exported: ExportLine | None = None
    """The line of an export that it came from, as it was read."""
    graded: Trial | None = None

    @property
    def info(self) -> LineInfo | None:
        return self.exported.info if self.exported else None


class ImportGrader:
    """Grades imported traces by a suite, or without one by their recorded outcomes."""

    def __init__(self, suite: Suite | None, redactor: Redactor | None, key: Callable[[], bytes]) -> None:
        """`key` gives the redaction key. It is called only for an id that has to be made from a credential."""
        self.suite, self.redactor, self._key = suite, redactor, cache(key)
        self._tasks = {task.id: task for task in suite.tasks} if suite else {}
        self._grader = suite_grader(suite, suite.tasks if suite else ())
        self._scrubber = ProductionScrubber(known=self._grader.scrubber)
        self.warnings = self._grader.warnings
        self.checks_version = _checks_version(suite)

    def prepare(self, reading: Trace | ExportLine) -> Incoming:
        """Give a record its trial id and its cost, and redact it."""
        if isinstance(reading, ExportLine):
            reading.trial.id = self._safe_id(reading.trial.id)
            return Incoming(self._redacted(reading.trial), reading)
        price_trace(self.suite.spec.prices if self.suite else {}, reading)
        trace = self.redactor.trace(reading) if self.redactor else reading
        origin = trace.origin = trace.origin or Origin(format="plain")
        id = self._safe_id(origin.id or self.fingerprint(trace))
        return Incoming(Trial(id=id, task=origin.task_id, verdict="ungraded", findings=[], trace=trace))

    def fingerprint(self, trace: Trace, task: str | None = None) -> str:
        """Hash a trace's content, with a key if it has credentials."""
        plain = fingerprint(trace, task)
        masked = self._grader.scrubber_for(trace, self._tasks.get(task or "")).record(trace)
        return plain if fingerprint(masked, task) == plain else self._keyed(plain)

    def record_id(self, record: Json) -> str:
        """Hash a log's record that has no id. Without a key, a PIN in it could be found by trying every one."""
        data = dumps(record)
        return digest(record) if self._scrubber.json(data) == data else self._keyed(digest(record))

    def _safe_id(self, id: str) -> str:
        """Return an id as it is, or a keyed hash if it holds a credential or a card number."""
        return id if self._scrubber.text(id) == id else self._keyed(id)

    def _keyed(self, text: str) -> str:
        return digest(hmac.digest(self._key(), text.encode("utf-8", "surrogatepass"), "sha256").hex())

    def compare(self, stored: Trial, incoming: Incoming) -> Relation:
        """Say how an incoming record relates to the stored trial that has its id."""
        new = incoming.trial
        if stored.task != new.task or stored.confirmation != new.confirmation:
            return "other"
        found = relation(stored.trace, new.trace)
        if found == "other":  # credentials in the stored trace have been masked
            found = relation(stored.trace, self._masked(new).trace)
        if incoming.exported and self.suite is None:
            # Exported verdicts are kept, so one of two gradings of a trace must not hide what the other found.
            dropped, kept = (new, stored) if found == "known" else (stored, new)
            if found_more(dropped, kept):
                return "other"
        return found

    def grade(self, batch: Sequence[Incoming], fixtures: Fixtures) -> None:
        """Set `graded` on each record. An exported trial keeps its verdict unless there is a suite."""
        if self.suite is None:
            for each in batch:
                each.graded = self._masked(each.trial) if each.exported else None
        due = [each for each in batch if each.graded is None]
        # An exported trial is graded before it is redacted, since pseudonyms could change its verdict.
        trials = [each.exported.trial if each.exported else each.trial for each in due]
        for each, old, new in zip(due, trials, self._grade_all(trials, fixtures), strict=True):
            if each.info and each.info.redacted:
                keep_failures(self._masked(old), new)
            each.graded = self._redacted(new) if each.exported else new

    def regrade(self, trials: Sequence[Trial], fixtures: Fixtures, *, redacted_after_grading: bool) -> list[Trial]:
        """Grade stored trials again, after the suite has changed."""
        graded = self._grade_all(trials, fixtures)
        if redacted_after_grading:
            for old, new in zip(trials, graded, strict=True):
                keep_failures(old, new)
        return graded

    def redact_value(self, value: Json) -> Json:
        return self.redactor.value(value) if self.redactor else value

    def redact_score(self, score: Score) -> Score:
        """Redact and mask a score as its trace is, so that it still names that trace."""
        trace_id, session = (
            each and self._safe_id(self.redact_value(each)) for each in (score.trace_id, score.session)
        )
        ((name, value),) = self._scrubber.record(self.redact_value({score.name: score.value})).items()
        return replace(score, trace_id=trace_id, session=session, name=name, value=value)

    def redact_message(self, message: str) -> str:
        """Redact a message that may quote a record which could not be read."""
        return self._scrubber.text(self.redact_value(message))

    def redact_record(self, record: RunRecord) -> RunRecord:
        """Redact the parts of a run's record that may quote its data."""
        if self.redactor is None:
            return record
        text = self.redactor.text
        run = replace(record.run, warnings=[Text(text(each.en), text(each.zh)) for each in record.run.warnings])
        run.tasks = {
            id: replace(
                info, intent=self.redact_value(info.intent), reference_error=self.redact_value(info.reference_error)
            )
            for id, info in run.tasks.items()
        }
        attachments = {
            name: value if name in ("baseline", "tools") else self.redact_value(value)
            for name, value in record.attachments.items()
        }
        if "baseline" in attachments:
            attachments["baseline"] = to_builtins(convert(attachments["baseline"], Baseline).for_sharing())
        return replace(record, run=run, attachments=attachments)

    def _grade_all(self, trials: Sequence[Trial], fixtures: Fixtures) -> list[Trial]:
        prepared = [_with_outcome(trial) if self._lacks_task(trial) else trial for trial in trials]
        graded = self._grader.regrade_all(prepared, self._tasks, fixtures)
        for old, new in zip(trials, graded, strict=True):
            # The guard saw the real values, and its log has only pseudonyms.
            if self._lacks_task(old) or (old.trace.origin and old.trace.origin.format == "guard"):
                keep_failures(self._masked(old), new)
        return graded

    def _lacks_task(self, trial: Trial) -> bool:
        """Whether roadtest ran the trial, for a task that this suite does not have."""
        origin = trial.trace.origin
        return (origin is None or origin.format == "roadtest") and trial.task not in self._tasks

    def _masked(self, trial: Trial) -> Trial:
        return self._grader.scrubber_for(trial.trace, self._tasks.get(trial.task or "")).record(trial)

    def _redacted(self, trial: Trial) -> Trial:
        return self.redactor.trial(trial) if self.redactor else trial


def _checks_version(suite: Suite | None) -> str | None:
    """A hash of everything in the suite that decides a verdict."""
    if suite is None:
        return None
    rules = [rule.written() for rule in suite.spec.rules]
    judge = judge_version(suite.spec.judge) if suite.spec.judge else None
    return digest([rules, {task.id: task.digest for task in suite.tasks}, suite.spec.importing.written(), judge])


def _with_outcome(trial: Trial) -> Trial:
    """Return the trial with its verdict as its trace's recorded outcome."""
    origin = trial.trace.origin or Origin(
        format="roadtest",
        id=trial.id,
        task_id=trial.task,
        success=trial.verdict == "pass" if trial.scored else None,
        tags=trial.tags,
        metadata=trial.metadata,
    )
    return replace(trial, trace=replace(trial.trace, origin=origin))
