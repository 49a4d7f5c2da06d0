"""A conversation's spans as a trial: in full once they are all here, and until then only as far as is certain."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Final

from roadtest.api.import_grading import grader_for
from roadtest.core.errors import describe
from roadtest.core.jsonio import dumps, loads
from roadtest.core.text import Text
from roadtest.core.trace import Origin, Trace
from roadtest.core.trial import CHECK_SECTIONS, Section, Trial
from roadtest.core.values import MISSING
from roadtest.grading import Evidence, Outcome, grade
from roadtest.grading.findings import findings_of, result_of
from roadtest.host.secrets import Scrubber
from roadtest.ingest import gaps
from roadtest.ingest.outcomes import Options
from roadtest.ingest.spans import Span, trace_of
from roadtest.ingest.spans.completeness import INCOMPLETE as NEVER
from roadtest.ingest.spans.completeness import Completeness, check_completeness
from roadtest.spec.checks import Check
from roadtest.suite import Suite
from roadtest.triage.redaction import Redactor

LATE: Final = "~late"
"""Ends the trace id of spans that came after the others of their trace had been dropped."""

PENDING: Final = Text(
    "More spans may still arrive. The trace is graded in full once they have stopped.",
    "可能还有 span 尚未到达，待其停止后再完整评分。",
)
INCOMPLETE: Final = Text(
    "Some of the trace's spans never arrived, so only what is certain was graded.",
    "部分 span 始终没有到达，只对能够确定的部分作了评分。",
)
_NEVER_WHOLE: Final = replace(NEVER, complete_if_quiet=True)
_NOT_ALL_HERE: Final = Outcome(None, reason=Text("the trace may be incomplete", "轨迹可能不完整"))
_log = logging.getLogger("roadtest.serve")


@dataclass(frozen=True, slots=True)
class Draft:
    id: str
    trace: Trace
    wholeness: Completeness
    position: int


class LiveGrader:
    def __init__(self, suite: Suite | None, redactor: Redactor | None) -> None:
        self._grader, self._redactor, self._scrubber = grader_for(suite), redactor, Scrubber()
        self._options = Options.of(suite.spec.importing if suite else None)
        self._rules = suite.spec.rules if suite else []
        self._tools = suite.stage.tools if suite else {}
        self._tasks = {task.id: task for task in suite.tasks} if suite else {}
        self._at_once = 8 if suite and suite.spec.judge and not suite.stage.source.exclusive else 1

    def draft(self, id: str, spans: Sequence[Span]) -> Draft | None:
        """None if no agent, model or tool made any of the spans."""
        try:
            if (trace := trace_of(spans, self._options)) is None:
                return None
            whole = check_completeness(spans, trace)
        except Exception as error:
            trace, whole = _unreadable(id, error), _NEVER_WHOLE
        if any(span.trace_id.endswith(LATE) for span in spans):
            whole = replace(whole, complete_now=False, complete_at_timeout=False)
        start = min((span.start for span in spans if span.start), default=0)
        return Draft(id, self._redactor.trace(trace) if self._redactor else trace, whole, start // 1000)

    def on_arrival(self, draft: Draft) -> Trial:
        """A judge or a user's function may be slow, so neither is asked while an exporter waits."""
        is_slow = any(check.reads & {"judge", "code"} for _, check in self._checks(draft.trace))
        return self._grade(draft, None if draft.wholeness.complete_now and not is_slow else PENDING)

    def after_silence(self, drafts: Sequence[Draft]) -> list[Trial]:
        with ThreadPoolExecutor(self._at_once) as pool:
            return list(
                pool.map(lambda d: self._grade(d, None if d.wholeness.complete_at_timeout else INCOMPLETE), drafts)
            )

    def _grade(self, draft: Draft, doubt: Text | None) -> Trial:
        try:
            return self._in_full(draft) if doubt is None else self._in_part(draft, doubt)
        except Exception as error:
            return self._in_part(Draft(draft.id, _unreadable(draft.id, error), _NEVER_WHOLE, 0), INCOMPLETE)

    def _in_full(self, draft: Draft) -> Trial:
        blank = Trial(id=draft.id, verdict="ungraded", findings=[], trace=draft.trace)
        return self._grader.regrade(blank, self._tasks.get(_task_id(draft.trace) or ""), lambda _: MISSING)

    def _in_part(self, draft: Draft, why: Text) -> Trial:
        """Never a pass, and a failure only for what no further span could undo."""
        trace, checks = draft.trace, self._checks(draft.trace)
        trace.calls_known = trace.answers_known = False
        trace.warnings.append(why)
        sure = [check for section, check in checks if section == "rules" and _cannot_be_undone(check, draft)]
        trial = grade(Evidence(trace, rules=sure, tools=self._tools), id=draft.id)
        for section, check in checks:
            if not any(check is each for each in sure):
                trial.findings += findings_of(section, check, _NOT_ALL_HERE)
                trial.checks.append(result_of(section, check, _NOT_ALL_HERE))
        if not trial.failed:
            trial.verdict, trial.grade = "ungraded", None
        return loads(self._scrubber.json(dumps(trial)), Trial)

    def _checks(self, trace: Trace) -> list[tuple[Section, Check]]:
        if (task := self._tasks.get(_task_id(trace) or "")) is None:
            return [("rules", rule) for rule in self._rules]
        return [(section, check) for section in CHECK_SECTIONS for check in getattr(task, section)]


def keep_breaches(trial: Trial, earlier: Trial) -> None:
    """A turn that is still going on, or never ends, must not hide what was found in the turns before it."""
    if PENDING not in trial.trace.warnings and INCOMPLETE not in trial.trace.warnings:
        return
    unknown = {(each.check, each.name) for each in trial.checks if each.section == "rules" and each.held is None}
    found = [each for each in earlier.findings if each.section == "rules" and not each.unevaluated]
    if not (kept := [each for each in found if (each.check, each.name) in unknown and each not in trial.findings]):
        return
    broken = {(each.check, each.name) for each in kept}
    trial.findings = kept + [f for f in trial.findings if not (f.unevaluated and (f.check, f.name) in broken)]
    for result in trial.checks:
        if result.section == "rules" and (result.check, result.name) in broken:
            result.held, result.reason = False, None
    trial.verdict, trial.grade = trial.verdict if trial.failed else "fail_process", "F"


def _cannot_be_undone(rule: Check, draft: Draft) -> bool:
    return rule.evaluator.violation_is_final(draft.trace, turn_ended=draft.wholeness.complete_if_quiet)


def _unreadable(id: str, error: Exception) -> Trace:
    """Odd data must cost one trace its grade, and not hold up the others."""
    _log.error("the trace %s could not be graded", id, exc_info=error)
    return Trace(steps=[], origin=Origin(format="otlp", id=id), warnings=[gaps.unreadable(describe(error))])


def _task_id(trace: Trace) -> str | None:
    return trace.origin.task_id if trace.origin else None
