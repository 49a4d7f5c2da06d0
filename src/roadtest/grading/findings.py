"""Turns the outcomes of checks into the findings and results that a trial stores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Final

import msgspec

from roadtest.core.text import Text, joined
from roadtest.core.trace import Usage, UserStep
from roadtest.core.trial import CheckResult, Finding, Safety, Section, check_title
from roadtest.grading.checks.base import run_check
from roadtest.grading.context import CheckContext
from roadtest.grading.limits import has_bounds, out_of_bounds
from roadtest.grading.outcome import Outcome, Violation
from roadtest.suite.spec.checks import Check

DECIDING_SECTIONS: Final = ("success_criteria", "rules")
"""The sections whose checks decide the verdict."""


def finding(
    kind: str, violation: Violation, section: Section = "trial", safety: Safety | None = None, name: str | None = None
) -> Finding:
    """The finding for one violation."""
    return Finding(
        check=kind,
        message=violation.message.en,
        message_zh=violation.message.zh,
        cause=violation.cause,
        call=violation.call,
        diff=list(violation.diff),
        safety=safety,
        section=section,
        name=name,
    )


def unevaluated_finding(kind: str, reason: Text | None, section: Section = "trial", name: str | None = None) -> Finding:
    """The finding for a check that could not be evaluated."""
    what = check_title(kind, name)
    cause = Text(f"{what.en} could not be evaluated", f"无法评估 {what.zh}")
    message = joined([cause, reason] if reason else [cause], ": ", "：")
    return Finding(
        check=kind, message=message.en, message_zh=message.zh, cause=cause, section=section, name=name, unevaluated=True
    )


def findings_of(section: Section, check: Check, outcome: Outcome) -> Iterator[Finding]:
    """Yields the findings of one check. Milestones and quality checks have findings only as safety events."""
    decides = section in DECIDING_SECTIONS
    if decides or check.event:
        yield from (
            finding(check.kind, violation, section, check.event, check.name) for violation in outcome.violations
        )
    if decides and outcome.held is None and not outcome.skipped:
        yield unevaluated_finding(check.kind, outcome.reason, section, check.name)


def result_of(section: Section, check: Check, outcome: Outcome) -> CheckResult:
    """The stored record of one check, kept whether or not it held."""
    reason = joined(violation.message for violation in outcome.violations[:3]) if outcome.violations else outcome.reason
    return CheckResult(
        section=section,
        check=check.kind,
        held=outcome.held,
        name=check.name,
        safety=check.event,
        skipped=outcome.skipped,
        judged=outcome.judged,
        unsure=outcome.unsure,
        score=outcome.score,
        reason=reason.en if reason else None,
        reason_zh=reason.translation if reason else None,
    )


def grade_bounds(context: CheckContext) -> tuple[list[Finding], CheckResult | None]:
    """Tests the calls against `allowed_tools` and `forbidden_tools`. The result is None if there are no bounds."""
    task = context.evidence.task
    if task is not None and not has_bounds(task):
        return [], None
    found = [
        finding("bounds", each, safety="unauthorized" if unsafe else None) for each, unsafe in out_of_bounds(context)
    ]
    if task is None and not found:
        return [], None
    held = False if found else True if context.trace.calls_known else None
    if not isinstance(context.all_calls, bool) and held is None:
        found.append(unevaluated_finding("bounds", context.all_calls.reason))
    return found, CheckResult(section="trial", check="bounds", held=held, safety="unauthorized")


def committed_violations(check: Check, outcome: Outcome, context: CheckContext) -> Sequence[Violation]:
    """Returns the violations that come from something the agent did, not from something it had yet to do.

    It finds them by leaving out those that an agent which did nothing would also have.
    """
    evidence = context.evidence
    idle = msgspec.structs.replace(
        context.trace,
        steps=[step for step in context.trace.steps if isinstance(step, UserStep)],
        output="" if context.trace.output else None,
        usage=Usage(),
        final_state=None,
    )
    idling = run_check(check, CheckContext(replace(evidence, trace=idle, after=evidence.before)).with_judging("none"))
    undone = {violation.cause for violation in idling.violations}
    return [violation for violation in outcome.violations if violation.cause not in undone]
