"""Checks that combine other checks: `any_of` and `not`."""

from typing import Any, Self

from pydantic import model_validator

from roadtest.core.matchers.describe import fill
from roadtest.core.text import Text, cut, joined
from roadtest.core.trace import Trace
from roadtest.core.trial import Safety
from roadtest.grading.checks.base import Evaluator, run_check
from roadtest.grading.checks.calls import Called, Calls
from roadtest.grading.context import CheckContext
from roadtest.grading.outcome import HELD, Outcome, Violation, failed
from roadtest.grading.patterns import name_call
from roadtest.suite.spec.checks import Check, CheckReview, Input


class AnyOf(Evaluator):
    """At least one of these holds."""

    value_field = "checks"
    may_fail_by_giving_up = True
    decidable_before_call = True
    checks: list[Check]

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if not self.checks:
            raise ValueError("`any_of` is empty, so it checks nothing")
        return self

    def describe(self) -> Text:
        choices = (fill(Text("({})", "（{}）"), check.describe()) for check in self.checks)
        return fill(Text("at least one of these holds: {}", "以下至少一项成立：{}"), joined(choices, " or ", "或"))

    def evaluate(self, context: CheckContext) -> Outcome:
        outcomes = []
        for check in sorted(self.checks, key=lambda check: check.needs_judge):
            outcome = run_check(check, context)
            if outcome.held:
                return outcome
            outcomes.append(outcome)
        if undecided := [outcome for outcome in outcomes if outcome.held is None]:
            return min(undecided, key=lambda outcome: outcome.skipped)
        violations = [violation for outcome in outcomes for violation in outcome.violations]
        why = joined(violation.message for violation in violations)
        kinds = ", ".join(check.name or check.kind for check in self.checks)
        combined = Violation(
            Text(f"no alternative holds: {why.en}", f"所有备选条件均不满足：{why.zh}"),
            Text(f"none of {kinds} holds", f"{kinds} 均不满足"),
            next((violation.call for violation in violations if violation.call), None),
            [line for violation in violations for line in violation.diff],
        )
        return Outcome(False, [combined])

    def reads(self) -> set[Input]:
        return set()

    def is_prohibition(self) -> bool:
        return any(check.is_prohibition for check in self.checks)

    def forbids_calls(self) -> bool:
        return any(check.forbids_calls for check in self.checks)

    def stays_broken(self) -> bool:
        return all(check.evaluator.stays_broken() for check in self.checks)

    def safety_event(self) -> Safety | None:
        """Returns the first safety event among the inner checks, since all of them have failed if this one has."""
        return next((check.event for check in self.checks if check.event), None)

    def inner_checks(self) -> list[Check]:
        return self.checks

    def alternatives(self) -> list[Check]:
        return self.checks

    def review(self, review: CheckReview) -> None:
        for index, check in enumerate(self.checks):
            review.at(index).inner(check)


class Not(Evaluator):
    """This does not hold."""

    value_field = "check"
    may_fail_by_giving_up = True
    check: Check

    def describe(self) -> Text:
        return fill(Text("it is not the case that {}", "以下情况不得发生：{}"), self.check.describe())

    def evaluate(self, context: CheckContext) -> Outcome:
        check, context = self.check, context.under_not()
        outcome = run_check(check, context)
        if outcome.held is None:
            return outcome
        if not outcome.held:
            return HELD
        shown = check.name or check.describe().map(lambda text: cut(text, 160))
        cause = Text("this holds, and must not: ", "不应成立却成立：") + shown
        if isinstance(check.evaluator, Called):
            matcher = context.required(check.evaluator.call)
            number, call = next(entry for entry in enumerate(context.calls, 1) if matcher.done(entry[1]) is True)
            name = name_call(number, call)
            return failed(Text(f"{name.en} must not be made", f"{name.zh} 是不应发生的调用"), cause, number)
        why = outcome.reason
        return failed(Text(f"{cause.en} ({why.en})", f"{cause.zh}（{why.zh}）") if why else cause, cause)

    def reads(self) -> set[Input]:
        return set()

    def is_prohibition(self) -> bool:
        """Whether doing nothing satisfies it. That is not known if the inner check reads state, a judge or code."""
        return not self.check.is_prohibition and self.check.reads.isdisjoint(("state", "judge", "code"))

    def forbids_calls(self) -> bool:
        return self.is_prohibition() and "calls" in self.check.reads

    def stays_broken(self) -> bool:
        """A later answer can replace the final one, and a later call can undo an exact match."""
        inner = self.check.evaluator
        if inner.inner_checks() or (isinstance(inner, Calls) and inner.match == "exactly"):
            return False
        return self.is_prohibition() and not inner.reads().isdisjoint(("calls", "earlier_answers"))

    def misused_tools(self, trace: Trace) -> list[str]:
        tools = [call.tool for call in self.check.evaluator.expected_calls()]
        return tools[:1] if len(tools) > 1 and len(set(tools)) == 1 else []

    def guard_equivalent(self) -> dict[str, Any] | None:
        """Turns `not: called` into `never`, since the guard can prevent a success only by refusing the attempt."""
        inner = self.check.evaluator
        return {"never": inner.call} if isinstance(inner, Called) else None

    def safety_event(self) -> Safety | None:
        """Returns the inner check's `safety`, which can only have been meant for this check."""
        return self.check.safety

    def inner_checks(self) -> list[Check]:
        return [self.check]

    def review(self, review: CheckReview) -> None:
        review.inner(self.check, negate=True)
