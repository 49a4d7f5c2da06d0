"""The base class of every kind of check, and the function that evaluates one."""

from abc import abstractmethod

from msgspec.structs import replace

from roadtest.core.errors import InputError, Unevaluable, describe_text
from roadtest.core.text import Text
from roadtest.grading.context import CALLS_UNSEEN, CheckContext
from roadtest.grading.evidence import Evidence
from roadtest.grading.outcome import Outcome, Violation, unevaluated
from roadtest.suite.spec.checks import CHECK_KINDS, Check, CheckKind


class Evaluator(CheckKind):
    """One kind of check. Declare its parameters as fields, implement `evaluate`, and override the traits that apply."""

    @abstractmethod
    def evaluate(self, context: CheckContext) -> Outcome:
        """Decides whether the check holds. If it raises, the check counts as not evaluated."""


def evaluate(check: Check, evidence: Evidence) -> Outcome:
    """Evaluates one check on its own. Missing evidence gives `held=None`, never an exception."""
    return run_check(check, CheckContext(evidence))


def run_check(check: Check, context: CheckContext) -> Outcome:
    """Evaluates a check in a context that the trial's other checks share."""
    try:
        assert isinstance(check.evaluator, Evaluator), f"{check.kind} is not a subclass of Evaluator"
        outcome = check.evaluator.evaluate(context)
        return outcome if check.kind in CHECK_KINDS.built_in else _verified(outcome, check, context)
    except Unevaluable as error:
        return Outcome(None, reason=error.reason)
    except InputError:
        raise
    except (Exception, SystemExit) as error:  # odd data in one trace costs one check, never the run
        return Outcome(None, reason=describe_text(error))


def _verified(outcome: object, check: Check, context: CheckContext) -> Outcome:
    """Keeps a slip in a package's check from ending as a pass."""
    if not isinstance(outcome, Outcome) or not isinstance(outcome.held, bool | None):
        raise TypeError(
            Text(
                f"`evaluate` must return an Outcome whose `held` is True, False or None, not {outcome!r}",
                f"`evaluate` 必须返回 Outcome，且其 `held` 为 True、False 或 None，而不是 {outcome!r}",
            )
        )
    texts = [text for each in outcome.violations for text in (each.message, each.cause)]
    if not all(isinstance(text, Text) for text in texts) or not isinstance(outcome.reason, Text | None):
        raise TypeError(Text("the messages of an Outcome must be Text", "Outcome 中的消息必须是 Text"))
    if outcome.violations:
        outcome = replace(outcome, held=False)
    elif outcome.held is False:
        cause = Text(f"{check.kind} failed", f"{check.kind} 未通过")
        outcome = replace(outcome, violations=[Violation(outcome.reason or cause, cause)])
    favours_agent = outcome.held is not context.negated
    if favours_agent and "calls" in check.reads and not context.trace.calls_known:
        return unevaluated(CALLS_UNSEEN)
    return replace(outcome, skipped=False)
