"""Applies a tool's `fails_when` to its calls, whichever way they were seen."""

from roadtest.core.matchers import Answer, compare
from roadtest.core.matchers.truth import Truth
from roadtest.core.trace import StepError, ToolStep
from roadtest.core.values import Json, show
from roadtest.suite.spec.base import Matcher

REPORTED_FAILURE = "REPORTED_FAILURE"
"""The error code of a call whose result fits its tool's `fails_when`."""


def apply_fails_when(call: ToolStep, matcher: Matcher) -> None:
    """Marks the call as failed if its result fits. An earlier grading's mark is replaced, since matchers change."""
    if call.error is not None and call.error.code == REPORTED_FAILURE:
        call.error = None
    call.reported_failure = False
    if matcher is None or call.captured != "result":
        return
    if call.committed if call.injected else call.error is None:
        call.reported_failure = _fits(matcher, call.real_result if call.injected else call.result) is True
    if call.error is None and _fits(matcher, call.result) is not False:
        message = call.result if isinstance(call.result, str) else show(call.result, 200)
        call.error = StepError(code=REPORTED_FAILURE, message=message[:200])


def _fits(matcher: Matcher, result: Json) -> Truth:
    return compare(matcher, Answer(result) if isinstance(result, str) else result)
