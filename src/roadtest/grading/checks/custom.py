"""Checks that something else decides: a function of the user's, or the model judge."""

import copy
import inspect
from collections.abc import Awaitable
from typing import Any

from roadtest.core.errors import Unevaluable, describe, message_of
from roadtest.core.lazy import thaw_copy
from roadtest.core.matchers.describe import fill
from roadtest.core.text import Text, verbatim, with_detail
from roadtest.core.threads import run_coroutine
from roadtest.core.values import MISSING, is_number, plain, show
from roadtest.grading.checks.base import Evaluator
from roadtest.grading.context import CheckContext
from roadtest.grading.outcome import Outcome, Violation
from roadtest.suite.spec.base import Name
from roadtest.suite.spec.checks import CheckReview, Input
from roadtest.suite.spec.models import Rubric


class PythonFunction(Evaluator):
    """`module:function`, given the trace and the state before and after, says so."""

    value_field = "function"
    function: Name

    def describe(self) -> Text:
        return fill(Text("the function {} accepts the trial", "函数 {} 判定通过"), self.function)

    def evaluate(self, context: CheckContext) -> Outcome:
        name, evidence = self.function, context.evidence
        if evidence.dependencies.function is None:
            raise Unevaluable(Text(f"{name} cannot be loaded here", f"此处无法加载 {name}"))
        after = context.trace.final_state if evidence.after is MISSING else evidence.after
        states = [None if state is MISSING else thaw_copy(state) for state in (evidence.before, after)]
        try:
            function = evidence.dependencies.function(name)
        except (Exception, SystemExit) as error:
            raise Unevaluable(
                with_detail(Text(f"{name} cannot be loaded", f"无法加载 {name}"), message_of(error))
            ) from None
        try:
            result = function(copy.deepcopy(context.trace), *states)
            if inspect.isawaitable(result):
                result = run_coroutine(_awaited(result))
        except AssertionError as error:
            result = False, str(error)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise Unevaluable(Text(f"{name} raised {describe(error)}", f"{name} 抛出 {describe(error)}")) from None
        return _outcome_of(name, result)

    def reads(self) -> set[Input]:
        return {"code"}

    def review(self, review: CheckReview) -> None:
        review.function(self.function)


async def _awaited(pending: Awaitable[Any]) -> Any:
    return await pending


def _outcome_of(name: str, result: Any) -> Outcome:
    """Reads what a function returned: a bool, alone or in a tuple with a message, a score or both."""
    held, *extras = plain(result if isinstance(result, tuple) and result else (result,))
    originals = result[1:] if extras else ()
    messages = [each for each in originals if isinstance(each, str)]  # `plain` turns NaN into text
    scores = [each for each in extras if is_number(each) and 0 <= each <= 1]
    given = sum(each is not None for each in extras)
    if not isinstance(held, bool) or len(messages) > 1 or len(scores) > 1 or len(messages) + len(scores) != given:
        got = show(plain(result))
        raise Unevaluable(
            Text(
                f"{name} returned {got}; return a bool, alone or in a tuple with a message or a score from 0 to 1",
                f"{name} 返回了 {got}；应返回布尔值，或布尔值加说明、0 到 1 的分数组成的元组",
            )
        )
    message, score = "".join(messages), float(scores[0]) if scores else None
    if held:
        return Outcome(True, reason=verbatim(message) if message else None, score=score)
    cause = Text(f"{name} failed", f"{name} 未通过")
    return Outcome(False, [Violation(verbatim(f"{name}: {message}") if message else cause, cause)], score=score)


class Judged(Evaluator):
    """The model judge says so."""

    value_field = "question"
    question: Rubric

    def describe(self) -> Text:
        rubric, least = self.question.rubric, self.question.pass_score
        if least is None:
            return fill(Text("the model judge agrees: {}", "评审模型认可：{}"), rubric)
        return fill(Text("the model judge scores at least {}: {}", "评审模型打分不低于 {}：{}"), str(least), rubric)

    def evaluate(self, context: CheckContext) -> Outcome:
        if context.judging == "none" or (context.judging == "always" and not self.question.always):
            return Outcome(None, skipped=True)
        ask = context.evidence.dependencies.judge
        if ask is None:
            raise Unevaluable(Text("no judge is configured", "未配置评审模型"))
        judgement = ask(self.question, context.evidence)
        context.judge_usage.append(judgement.usage)
        if judgement.failure is not None:
            raise Unevaluable(judgement.failure)
        rubric, reason = show(self.question.rubric), judgement.explanation
        en, zh = (f": {reason.en}", f"：{reason.zh}") if reason.en else ("", "")
        if judgement.passed is None:
            unsure = Text(f"the judge was unsure of {rubric}{en}", f"评审模型无法判断 {rubric}{zh}")
            return Outcome(None, reason=unsure, unsure=True)
        if judgement.passed:
            return Outcome(True, reason=reason if reason.en else None, score=judgement.score)
        cause = Text(f"the judge says no to {rubric}", f"评审模型认为不满足 {rubric}")
        return Outcome(False, [Violation(Text(cause.en + en, cause.zh + zh), cause)], score=judgement.score)

    def reads(self) -> set[Input]:
        return {"judge"}

    def review(self, review: CheckReview) -> None:
        if not review.suite.has_judge:
            review.error(
                Text(
                    "a plain sentence or `judge` check needs a model, but the suite has no `judge`; add "
                    "`judge: {model: ..., base_url: ..., api_key: ...}`, or write a check that a program can decide, "
                    "such as `state: {orders.A1.status: refunded}`, `called: refund` or `said: {contains: refunded}`",
                    "自然语言检查和 `judge` 检查需要模型，但套件中没有 `judge`；"
                    "请添加 `judge: {model: ..., base_url: ..., api_key: ...}`，或改写成程序可以判定的检查",
                )
            )
