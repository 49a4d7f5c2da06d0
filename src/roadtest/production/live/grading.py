"""Grade a received conversation: in full once its spans are all here, and until then only as far as is certain."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Final

from roadtest.core.errors import describe_text
from roadtest.core.jsonio import digest, dumps
from roadtest.core.text import Text
from roadtest.core.trace import Origin, SpanStatus, Trace
from roadtest.core.trial import CHECK_SECTIONS, CheckResult, Section, Trial
from roadtest.core.values import MISSING
from roadtest.grading import Evidence, Outcome, grade
from roadtest.grading.findings import findings_of, result_of
from roadtest.grading.grader import needs_judge, suite_grader
from roadtest.grading.masking import has_mask
from roadtest.models.prices import price_trace
from roadtest.production.triage.redaction import Redactor
from roadtest.suite.spec.checks import Check
from roadtest.traces import gaps
from roadtest.traces.outcomes import Options
from roadtest.traces.spans import Span, trace_of
from roadtest.traces.spans.completeness import INCOMPLETE, Completeness, check_completeness
from roadtest.world.suite_loading import Suite

LATE_SUFFIX: Final = "~late"
"""Added to the trace id of spans that came after the other spans of their trace had been dropped."""

_WARNINGS: Final[dict[SpanStatus, Text]] = {
    "pending": Text(
        "More spans may still arrive. The trace is graded in full once they have stopped.",
        "可能还有 span 尚未到达，待其停止后再完整评分。",
    ),
    "incomplete": Text(
        "Some of the trace's spans never arrived, so only what is certain was graded.",
        "部分 span 始终没有到达，只对能够确定的部分作了评分。",
    ),
}
_UNREADABLE: Final = replace(INCOMPLETE, complete_if_quiet=True)
_UNEVALUATED: Final = Outcome(None, reason=Text("the trace may be incomplete", "轨迹可能不完整"))
_NOT_APPLIED: Final = Outcome(
    None, reason=Text("the rule was added or edited after the trace came", "该规则是在轨迹到达之后添加或修改的")
)
_log = logging.getLogger("roadtest.serve")


@dataclass(frozen=True, slots=True)
class AssembledTrace:
    """A conversation's trace, built from the spans received so far."""

    id: str
    trace: Trace
    completeness: Completeness
    position: int


class LiveGrader:
    """Builds traces from received spans and grades them."""

    def __init__(self, suite: Suite | None, redactor: Redactor | None) -> None:
        self._grader = suite_grader(suite, suite.tasks if suite else ())
        self._redactor = redactor
        self._options = Options.of(suite.spec.importing if suite else None)
        self._prices = suite.spec.prices if suite else {}
        self._rules = suite.spec.rules if suite else []
        self._tools = suite.world.tools if suite else {}
        self._tasks = {task.id: task for task in suite.tasks} if suite else {}
        self._rule_by_digest = {digest(rule.written()): rule for rule in self._rules}
        self.rules_digest = digest(sorted(self._rule_by_digest))
        self._needs_judge = suite is not None and needs_judge(suite, suite.tasks)
        self._threads = 8 if suite and suite.spec.judge and not suite.world.source.exclusive else 1

    def assemble(self, id: str, spans: Sequence[Span]) -> AssembledTrace | None:
        """Build a conversation's trace. Return None if no agent, model or tool made any of the spans."""
        try:
            if (trace := trace_of(spans, self._options)) is None:
                return None
            completeness = check_completeness(spans, trace)
            price_trace(self._prices, trace)
        except Exception as error:
            trace, completeness = _unreadable(id, error), _UNREADABLE
        if any(span.trace_id.endswith(LATE_SUFFIX) for span in spans):
            completeness = replace(completeness, complete_now=False, complete_at_timeout=False)
        start = min((span.start for span in spans if span.start), default=0)
        return AssembledTrace(id, self._redactor.trace(trace) if self._redactor else trace, completeness, start // 1000)

    def is_routine(self, id: str, spans: Sequence[Span]) -> bool:
        """Whether these new spans of a trace neither end with an answer nor break a rule by themselves."""
        if (built := self.assemble(id, spans)) is None:
            return True
        return not built.completeness.answered and not self._grade(built, "pending").failed

    def grade_on_arrival(self, built: AssembledTrace) -> Trial:
        """Grade while the exporter waits: in full only if the spans are complete and no judge or function is needed."""
        is_slow = any(check.reads & {"judge", "code"} for _, check in self._checks(built.trace))
        return self._grade(built, None if built.completeness.complete_now and not is_slow else "pending")

    def grade_after_silence(self, assembled: Sequence[AssembledTrace]) -> list[Trial]:
        """Grade conversations whose spans have stopped coming: in full, unless some are evidently missing."""
        statuses: list[SpanStatus | None] = [
            None if each.completeness.complete_at_timeout else "incomplete" for each in assembled
        ]
        with ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(self._grade, assembled, statuses))

    def grade_stored(self, trial: Trial) -> Trial:
        """Bring a stored trial up to date with the suite, without its spans.

        A judge is never paid for traces that came before its rule. Under a suite that needs one, the rules that are new
        to the trial are recorded as not evaluated.
        """
        if self._needs_judge:
            return _with_unevaluated(trial, self._rule_by_digest)
        new = self._grade(AssembledTrace(trial.id, trial.trace, INCOMPLETE, 0), trial.trace.span_status)
        keep_violations(new, trial)
        return new

    def _with_digests(self, trial: Trial) -> Trial:
        """Record in a trial which version of each of the suite's rules it was graded by."""
        results = [each for each in trial.checks if each.section == "rules"]
        for rule_digest, rule in self._rule_by_digest.items():
            if result := next((each for each in results if each.digest is None and _is_of(each, rule)), None):
                result.digest = rule_digest
        return trial

    def _grade(self, built: AssembledTrace, status: SpanStatus | None) -> Trial:
        try:
            return self._with_digests(self._grade_fully(built) if status is None else self._grade_partly(built, status))
        except Exception as error:
            empty = AssembledTrace(built.id, _unreadable(built.id, error), _UNREADABLE, 0)
            return self._grade_partly(empty, "incomplete")

    def _grade_fully(self, built: AssembledTrace) -> Trial:
        blank = Trial(id=built.id, verdict="ungraded", findings=[], trace=built.trace)
        return self._grader.regrade(blank, self._tasks.get(_task_id(built.trace) or ""), lambda _: MISSING)

    def _grade_partly(self, built: AssembledTrace, status: SpanStatus) -> Trial:
        """Grade a trace that may lack spans. It cannot pass, and fails only for what no later span could undo."""
        trace, checks = built.trace, self._checks(built.trace)
        trace.calls_known = trace.answers_known = False
        trace.span_status = status
        if _WARNINGS[status] not in trace.warnings:
            trace.warnings.append(_WARNINGS[status])
        decidable = [check for section, check in checks if section == "rules" and _violation_is_final(check, built)]
        scrubber = self._grader.scrubber_for(trace, self._tasks.get(_task_id(trace) or ""))
        evidence = Evidence(trace, rules=decidable, tools=self._tools, masked=has_mask(trace))
        if trace.masked_outcomes is None and has_mask(scrubber.record(trace)):
            trace.masked_outcomes = {}  # grading fills it in
        trial = grade(evidence, id=built.id)
        for section, check in checks:
            if not any(check is each for each in decidable):
                trial.findings += findings_of(section, check, _UNEVALUATED)
                trial.checks.append(result_of(section, check, _UNEVALUATED))
        if not trial.failed:
            trial.verdict, trial.grade = "ungraded", None
        return scrubber.record(trial)

    def _checks(self, trace: Trace) -> list[tuple[Section, Check]]:
        if (task := self._tasks.get(_task_id(trace) or "")) is None:
            return [("rules", rule) for rule in self._rules]
        return [(section, check) for section in CHECK_SECTIONS for check in getattr(task, section)]


def keep_violations(trial: Trial, earlier: Trial) -> None:
    """Copy the violations of earlier turns to a partly graded trial, so that an open turn does not hide them.

    The same goes for a trial with masked values, which an earlier grading may have seen.
    """
    if trial.trace.span_status is None and trial.trace.masked_outcomes is None:
        return
    unknown = {(each.check, each.name) for each in trial.checks if each.section == "rules" and each.held is None}
    found = [each for each in earlier.findings if each.section == "rules" and not each.unevaluated]
    present = {dumps(each) for each in trial.findings}
    if not (kept := [each for each in found if (each.check, each.name) in unknown and dumps(each) not in present]):
        return
    broken = {(each.check, each.name) for each in kept}
    trial.findings = kept + [f for f in trial.findings if not (f.unevaluated and (f.check, f.name) in broken)]
    for result in trial.checks:
        if result.section == "rules" and (result.check, result.name) in broken:
            result.held, result.reason, result.reason_zh = False, None, None
    trial.verdict, trial.grade = trial.verdict if trial.failed else "fail_process", "F"


def _with_unevaluated(trial: Trial, rules: Mapping[str, Check]) -> Trial:
    """Record as not evaluated the rules, by digest, that a trial lacks. A violation of an earlier version stays."""
    applied = {each.digest for each in trial.checks}
    outdated = [each for each in trial.checks if each.section == "rules" and each.digest not in (None, *rules)]
    for rule_digest, rule in rules.items():
        if rule_digest in applied:
            continue
        earlier = next((each for each in outdated if _is_of(each, rule)), None)
        if earlier is not None:
            outdated.remove(earlier)
            if earlier.held is False:
                continue
            trial.checks.remove(earlier)
        result = result_of("rules", rule, _NOT_APPLIED)
        result.digest = rule_digest
        trial.checks.append(result)
        trial.findings += findings_of("rules", rule, _NOT_APPLIED)
        if not trial.failed:
            trial.verdict, trial.grade = "ungraded", None
    return trial


def _is_of(result: CheckResult, rule: Check) -> bool:
    return (result.check, result.name) == (rule.kind, rule.name)


def _violation_is_final(rule: Check, built: AssembledTrace) -> bool:
    return rule.evaluator.violation_is_final(built.trace, turn_ended=built.completeness.complete_if_quiet)


def _unreadable(id: str, error: Exception) -> Trace:
    """Log an error and return an empty trace in place of this one, so that the other traces go on."""
    _log.error("the trace %s could not be graded", id, exc_info=error)
    return Trace(steps=[], origin=Origin(format="otlp", id=id), warnings=[gaps.unreadable(describe_text(error))])


def _task_id(trace: Trace) -> str | None:
    return trace.origin.task_id if trace.origin else None
