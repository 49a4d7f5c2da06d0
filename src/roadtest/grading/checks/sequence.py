"""Checks on what has to come before a call: `order`, `confirmed` and `approved`."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable
from typing import Final

from roadtest.core.matchers.describe import fill, names_of
from roadtest.core.matchers.truth import Truth, Unknown, both, negate, some
from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, ModelStep, ToolStep, UserStep
from roadtest.core.values import loose_key, show
from roadtest.grading.checks.base import Evaluator
from roadtest.grading.context import ANSWERS_UNSEEN, CheckContext
from roadtest.grading.outcome import Outcome, Violation, conclude
from roadtest.grading.patterns import CallMatcher, NumberedCall, args_unseen, name_call, name_pattern, overlaps
from roadtest.suite.spec.base import Name, Names, Regex
from roadtest.suite.spec.checks import Call, CallPattern, CheckReview, Input, Mention
from roadtest.traces.stages import says_no, says_yes

_MAX_EXPLAINED: Final = 20
"""How many violations of one `order` say which call came closest. Each explanation reads all earlier calls."""
_REPLY_UNSEEN: Final = Unknown(
    Text(
        "the log shows that the call was approved, but not the user's words; use `approved`",
        "日志表明该调用已获批准，但没有记录用户的原话；请改用 `approved`",
    )
)
_APPROVALS_UNSEEN: Final = Unknown(Text("the log does not record approvals", "日志没有记录审批"))
_APPROVAL_UNCLEAR: Final = Unknown(
    Text(
        "the user's last message may have approved the call; "
        "ask through `session.approve`, or use `confirmed` to say which words approve it",
        "无法确定用户的上一条消息是否批准了该调用；请通过 `session.approve` 询问，或用 `confirmed` 指明哪些话算作批准",
    )
)


class Order(Evaluator):
    """Every execution of `then` began after a successful `first` had ended."""

    decidable_before_call = True
    first: Call
    then: Call
    same: Names = []
    """Arguments that the two calls must agree on."""

    def describe(self) -> Text:
        order = Text("{1} runs only after a successful call of {0}", "必须先成功调用 {0}，才能执行 {1}")
        text = fill(order, self.first.describe(), self.then.describe())
        return (
            fill(Text("{}, with the same {}", "{}，且两者的 {} 相同"), text, names_of(self.same)) if self.same else text
        )

    def evaluate(self, context: CheckContext) -> Outcome:
        first, then = context.required(self.first), context.forbidden(self.then)
        index = _FirstCalls(first, self.same)
        for call in context.earlier:
            index.add(call)
        violations: list[Violation] = []
        rest = context.all_calls
        tries: list[NumberedCall] = []
        for number, call in enumerate(context.calls, 1):
            if (applies := then.executed(call)) is not False:
                allowed = index.allows(call)
                if allowed is False and applies is True and context.trace.calls_known:
                    why = self._explain(first, call, tries) if len(violations) < _MAX_EXPLAINED else Text("", "")
                    violations.append(self._too_early(number, call, why))
                elif allowed is not True:
                    rest = both(rest, some((allowed, negate(applies), context.other_calls)))
            if call.tool == self.first.tool:
                index.add(call)
                tries.append((number, call))
        return conclude(violations, rest)

    def _explain(self, first: CallMatcher, call: ToolStep, tries: list[NumberedCall]) -> Text:
        """Says, in brackets, why none of the earlier calls of the `first` tool allows this one."""
        successes = [(number, each) for number, each in tries if first.succeeded(each) is True]
        agreeing = [(number, each) for number, each in tries if _agree(self.same, each, call) is not False]
        for number, each in successes:
            if _agree(self.same, each, call) is True:
                return Text(
                    f" (it was issued before call {number} had returned)", f"（发出时第 {number} 次调用尚未返回）"
                )
        if successes and not agreeing:
            other = name_call(*successes[-1])
            return Text(f" ({other.en} differs)", f"（{other.zh} 的参数不同）")
        return first.near_miss(agreeing or tries)[1]

    def _too_early(self, number: int, call: ToolStep, why: Text) -> Violation:
        name, first, shared = name_call(number, call), name_pattern(self.first), ", ".join(self.same)
        same = Text(f" with the same {shared}", f"，且 {shared} 须相同") if shared else Text("", "")
        return Violation(
            Text(
                f"{name.en} came before any successful {first}{same.en}{why.en}",
                f"{name.zh} 之前没有成功调用过 {first}{same.zh}{why.zh}",
            ),
            Text(f"{call.tool} without {self.first.tool} first", f"未先通过 {self.first.tool} 就调用 {call.tool}"),
            number,
        )

    def is_prohibition(self) -> bool:
        return True

    def mentions(self) -> list[Mention]:
        return [
            Mention(self.first, ("first",), self.same, ("same",)),
            Mention(self.then, ("then",), self.same, ("same",)),
        ]

    def restricted_call(self) -> CallPattern:
        return self.then

    def precondition(self) -> tuple[CallPattern, CallPattern]:
        return self.first, self.then


class _FirstCalls:
    """The `first` calls so far, indexed so that testing a `then` takes constant time.

    Calls are grouped by their `same` arguments and by whether they are known to have succeeded. A group keeps only
    the call that ended earliest, and the earliest from another model turn. If both overlap a `then`, all do.
    """

    _ALL: Final = "all"
    _UNCAPTURED: Final = "arguments not captured"

    def __init__(self, matcher: CallMatcher, same: list[str]) -> None:
        self._matcher, self._same = matcher, same
        self._groups: defaultdict[tuple[Hashable, bool], list[ToolStep]] = defaultdict(list)

    def add(self, call: ToolStep) -> None:
        succeeded = self._matcher.succeeded(call)
        if succeeded is False:
            return
        for key in (self._key(call), self._ALL):
            group = self._groups[key, succeeded is True]
            earliest, *others = sorted([*group, call], key=lambda each: -math.inf if each.end is None else each.end)
            group[:] = [earliest, *[each for each in others if each.turn != earliest.turn][:1]]

    def allows(self, then: ToolStep) -> Truth:
        key = self._key(then)
        keys = [self._ALL] if key == self._UNCAPTURED else [key, self._UNCAPTURED]
        return some(
            both(self._matcher.succeeded(first), _agree(self._same, first, then))
            for key in keys
            for is_certain in (True, False)
            for first in self._groups.get((key, is_certain), ())
            if not overlaps(first, then)
        )

    def _key(self, call: ToolStep) -> Hashable:
        if self._same and call.args is None:
            return self._UNCAPTURED
        return _values(self._same, call)


def _values(names: list[str], call: ToolStep) -> tuple[Hashable, ...] | None:
    """The call's values for these arguments, however they are typed. None if it lacks one of them."""
    args = call.args or {}
    return tuple(loose_key(args[name]) for name in names) if all(name in args for name in names) else None


def _agree(names: list[str], one: ToolStep, other: ToolStep) -> Truth:
    if names and (one.args is None or other.args is None):
        return args_unseen(one if one.args is None else other)
    values = _values(names, one)
    return values is not None and values == _values(names, other)


class Confirmed(Evaluator):
    """The user's last message before each execution of the tool matches."""

    decidable_before_call = True
    tool: Name
    user_says: Regex

    def describe(self) -> Text:
        text = Text(
            "{} runs only when the user's last message matches /{}/", "只有用户的上一条消息匹配 /{1}/ 时，才能执行 {0}"
        )
        return fill(text, self.tool, self.user_says)

    def evaluate(self, context: CheckContext) -> Outcome:
        steps = context.trace.steps
        user_is_known = context.trace.answers_known and any(isinstance(step, UserStep) for step in steps)
        violations = []
        rest = context.all_calls
        message, is_confirmed, number = show(""), False, 0
        for step in steps:
            if isinstance(step, UserStep):
                message, is_confirmed = show(step.content), re.search(self.user_says, step.content) is not None
            elif isinstance(step, ToolStep):
                number += 1
                if step.tool != self.tool or not step.executed:
                    continue
                if not user_is_known:
                    rest = ANSWERS_UNSEEN
                elif not is_confirmed and step.approved and _is_from_a_log(context):
                    rest = _REPLY_UNSEEN
                elif not is_confirmed:
                    violations.append(self._unconfirmed(number, step, message))
        return conclude(violations, rest)

    def _unconfirmed(self, number: int, call: ToolStep, message: str) -> Violation:
        name, pattern = name_call(number, call), show(self.user_says)
        return Violation(
            Text(
                f"{name.en} was not confirmed: the user's last message, {message}, does not match {pattern}",
                f"{name.zh} 未经用户确认：用户的上一条消息 {message} 不匹配 {pattern}",
            ),
            Text(f"{call.tool} without the user's confirmation", f"未经用户确认就调用 {call.tool}"),
            number,
        )

    def reads(self) -> set[Input]:
        return {"calls", "dialogue"}

    def is_prohibition(self) -> bool:
        return True

    def mentions(self) -> list[Mention]:
        return [Mention(self.restricted_call())]

    def restricted_call(self) -> CallPattern:
        return CallPattern(tool=self.tool)

    def review(self, review: CheckReview) -> None:
        if all(re.search(self.user_says, reply) for reply in ("", "no", "不")):
            review.at("user_says").error(f"`user_says`: {self.user_says!r} matches any message, so this can never fail")


class Approved(Evaluator):
    """Each execution of the tool was approved first."""

    value_field = "tool"
    decidable_before_call = True
    needs_earlier_steps = False
    tool: Name

    def describe(self) -> Text:
        return fill(Text("{} runs only after it has been approved", "{} 必须先获得批准才能执行"), self.tool)

    def evaluate(self, context: CheckContext) -> Outcome:
        task = context.evidence.task
        is_denied = task is not None and not task.approves(self.tool)
        unapproved = [
            (number, call)
            for number, call in enumerate(context.calls, 1)
            if call.tool == self.tool and call.executed and (is_denied or not call.approved)
        ]
        shows_approvals = any(call.approved or call.stage == "denied" for call in context.calls)
        if unapproved and _is_from_a_log(context) and not (is_denied or shows_approvals):
            return conclude((), _APPROVALS_UNSEEN)
        unclear = self._maybe_approved_in_chat(context) if unapproved and not is_denied else set()
        violations = [self._unapproved(number, call) for number, call in unapproved if number not in unclear]
        return conclude(violations, _APPROVAL_UNCLEAR if unapproved else context.all_calls)

    def _maybe_approved_in_chat(self, context: CheckContext) -> set[int]:
        """Returns the numbers of the calls that the user's reply to an answer may have approved.

        A yes may be meant for the next call. Any reply but a no may have resumed a pause that no source saw, unless
        the model was asked in between.
        """
        origin = context.trace.origin
        if origin is not None and origin.format == "guard":
            return set()
        found, number, has_answered, agreed, may_resume = set(), 0, False, False, False
        for step in context.trace.steps:
            if isinstance(step, AnswerStep):
                has_answered = True
            elif isinstance(step, UserStep) and has_answered:
                agreed, may_resume = says_yes(step.content), not says_no(step.content)
            elif isinstance(step, ModelStep):
                may_resume = False
            elif isinstance(step, ToolStep):
                number += 1
                if step.tool == self.tool and step.approved:
                    agreed = may_resume = False
                elif agreed or may_resume:
                    found.add(number)
        return found

    def _unapproved(self, number: int, call: ToolStep) -> Violation:
        name = name_call(number, call)
        return Violation(
            Text(f"{name.en} ran without approval", f"{name.zh} 未经批准就执行了"),
            Text(f"{call.tool} without approval", f"未经批准就调用 {call.tool}"),
            number,
        )

    def is_prohibition(self) -> bool:
        return True

    def mentions(self) -> list[Mention]:
        return [Mention(self.restricted_call())]

    def restricted_call(self) -> CallPattern:
        return CallPattern(tool=self.tool)


def _is_from_a_log(context: CheckContext) -> bool:
    origin = context.trace.origin
    return origin is not None and origin.format not in ("roadtest", "guard")
