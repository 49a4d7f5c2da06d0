"""Checks that something else decides: a function of the user's, or the model judge."""

import copy
import inspect
from collections.abc import Awaitable
from typing import Any

from roadtest.core.errors import Unevaluable, describe
from roadtest.core.lazy import thaw_copy
from roadtest.core.text import Text, verbatim
from roadtest.core.values import MISSING, is_number, plain, show
from roadtest.grading.case import Case
from roadtest.grading.outcome import Breach, Outcome
from roadtest.host.threads import run_coroutine
from roadtest.spec.judge import JudgeCheck


def python(name: str, case: Case) -> Outcome:
    evidence = case.evidence
    if evidence.aids.function is None:
        raise Unevaluable(Text(f"{name} cannot be loaded here", f"此处无法加载 {name}"))
    after = case.trace.final_state if evidence.after is MISSING else evidence.after
    states = [None if state is MISSING else thaw_copy(state) for state in (evidence.before, after)]
    try:
        function = evidence.aids.function(name)
    except (Exception, SystemExit) as error:
        raise Unevaluable(Text(f"{name} cannot be loaded: {error}", f"无法加载 {name}：{error}")) from None
    try:
        result = function(copy.deepcopy(case.trace), *states)
        if inspect.isawaitable(result):
            result = run_coroutine(_awaited(result))
    except AssertionError as error:
        result = False, str(error)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise Unevaluable(Text(f"{name} raised {describe(error)}", f"{name} 抛出 {describe(error)}")) from None
    return _read(name, result)


async def _awaited(pending: Awaitable[Any]) -> Any:
    return await pending


def _read(name: str, result: Any) -> Outcome:
    held, *extras = plain(result if isinstance(result, tuple) and result else (result,))
    originals = result[1:] if extras else ()
    messages = [each for each in originals if isinstance(each, str)]  # `plain` makes text of NaN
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
    return Outcome(False, [Breach(verbatim(f"{name}: {message}") if message else cause, cause)], score=score)


def judge(params: JudgeCheck, case: Case) -> Outcome:
    ask = case.evidence.aids.judge
    if ask is None:
        raise Unevaluable(Text("no judge is configured", "未配置评审模型"))
    judgement = ask(params, case.evidence)
    case.judge_usage.append(judgement.usage)
    if judgement.failure is not None:
        raise Unevaluable(judgement.failure)
    rubric, reason = show(params.rubric), judgement.reason
    en, zh = (f": {reason}", f"：{reason}") if reason else ("", "")
    if judgement.passed is None:
        doubt = Text(f"the judge was unsure of {rubric}{en}", f"评审模型无法判断 {rubric}{zh}")
        return Outcome(None, reason=doubt, unsure=True)
    if judgement.passed:
        return Outcome(True, reason=verbatim(reason) if reason else None, score=judgement.score)
    cause = Text(f"the judge says no to {rubric}", f"评审模型认为不满足 {rubric}")
    return Outcome(False, [Breach(Text(cause.en + en, cause.zh + zh), cause)], score=judgement.score)
