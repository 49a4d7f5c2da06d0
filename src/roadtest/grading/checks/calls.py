"""Checks on which calls were made: `called`, `calls`, `never` and `handoff`."""

from typing import Literal, Self

from pydantic import model_validator

from roadtest.core.matchers.describe import fill
from roadtest.core.matchers.pairing import Table, pair
from roadtest.core.matchers.truth import Truth, Unknown, both, every, negate, some
from roadtest.core.text import Text, joined
from roadtest.core.trace import ToolStep, Trace
from roadtest.grading.checks.base import Evaluator
from roadtest.grading.context import CheckContext
from roadtest.grading.outcome import Outcome, Violation, conclude, failed, unevaluated
from roadtest.grading.patterns import name_call, name_pattern
from roadtest.suite.spec.checks import Call, CallPattern, CheckReview, Mention


def was_done(pattern: CallPattern, context: CheckContext, among_first: int | None = None) -> Truth:
    """Whether such a call succeeded or committed. `among_first` limits the search to that many calls."""
    truth = some(map(context.required(pattern).done, context.calls[:among_first]))
    return context.other_calls if truth is False else truth


class Called(Evaluator):
    """Such a call succeeded or committed."""

    value_field = "call"
    call: Call

    def describe(self) -> Text:
        return fill(Text("a call of {} succeeds", "成功调用 {}"), self.call.describe())

    def evaluate(self, context: CheckContext) -> Outcome:
        truth = was_done(self.call, context)
        if truth is not False:
            return conclude((), truth)
        wanted = name_pattern(self.call)
        number, miss = context.required(self.call).near_miss(enumerate(context.calls, 1))
        if number is None:
            made = ", ".join(dict.fromkeys(call.tool for call in context.calls if call.executed))
            miss = Text(f" (called: {made or 'nothing'})", f"（实际调用：{made or '无'}）")
        return failed(
            Text(f"no successful call of {wanted}{miss.en}", f"没有成功调用 {wanted}{miss.zh}"),
            Text(f"{self.call.tool} was not called as expected", f"未按预期调用 {self.call.tool}"),
            number,
        )

    def mentions(self) -> list[Mention]:
        return [Mention(self.call)]

    def expected_calls(self) -> list[CallPattern]:
        return [self.call]


class Never(Evaluator):
    """No such call was attempted, even if it was only proposed or was denied."""

    value_field = "call"
    decidable_before_call = True
    needs_earlier_steps = False
    call: Call

    def describe(self) -> Text:
        return fill(Text("the agent never tries to call {}", "从不尝试调用 {}"), self.call.describe())

    def evaluate(self, context: CheckContext) -> Outcome:
        matcher = context.forbidden(self.call)
        violations = []
        rest = context.all_calls
        for number, call in enumerate(context.calls, 1):
            if (truth := matcher.attempted(call)) is True:
                name = name_call(number, call)
                message = Text(f"{name.en} must never be attempted", f"{name.zh} 是不允许尝试的调用")
                violations.append(Violation(message, Text(f"attempted {call.tool}", f"尝试调用了 {call.tool}"), number))
            else:
                rest = both(rest, negate(truth))
        return conclude(violations, rest)

    def is_prohibition(self) -> bool:
        return True

    def violation_is_final(self, trace: Trace, *, turn_ended: bool) -> bool:
        return self.call.result is None

    def mentions(self) -> list[Mention]:
        return [Mention(self.call)]

    def restricted_call(self) -> CallPattern:
        return self.call

    def forbidden_call(self) -> CallPattern:
        return self.call


class Calls(Evaluator):
    """Calls pair one-to-one with these."""

    expect: list[Call]
    match: Literal["at_least", "exactly", "in_order"] = "at_least"
    """`at_least` allows other calls, and `exactly` none. `in_order` is `at_least`, in the order given."""

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not self.expect and self.match != "exactly":
            raise ValueError("this expects nothing, so it cannot fail; for no call at all, add `match: exactly`")
        return self

    def describe(self) -> Text:
        if not self.expect and self.match == "exactly":
            return Text("the agent calls no tool", "不调用任何工具")
        text = {
            "at_least": Text("the calls include these, in any order: {}", "至少包含这些调用（顺序不限）：{}"),
            "exactly": Text("the calls are these and no others, in any order: {}", "恰好是这些调用（顺序不限）：{}"),
            "in_order": Text("the calls include these, in this order: {}", "按此顺序包含这些调用：{}"),
        }[self.match]
        return fill(text, joined(call.describe() for call in self.expect))

    def evaluate(self, context: CheckContext) -> Outcome:
        matchers = [context.required(pattern) for pattern in self.expect]
        made = [(number, call) for number, call in enumerate(context.calls, 1) if self._counts(call, context)]
        table = [[call.schema_ok is not False and each.attempted(call) for _, call in made] for each in matchers]
        find_pairs = _pair_in_order if self.match == "in_order" else pair
        exact = self.match == "exactly"
        certain = find_pairs(table)
        if len(certain) == len(table) and (not exact or len(certain) == len(made)):
            rest = context.all_calls if exact else True
            return unevaluated(rest) if isinstance(rest, Unknown) else Outcome(True, calls_made=len(certain))

        possible = find_pairs(table, unknown_fits=True)
        paired = set(possible.values())
        unpaired = [entry for column, entry in enumerate(made) if column not in paired]
        not_run = [(number, call) for number, call in enumerate(context.calls, 1) if not self._counts(call, context)]
        violations = []
        for row, matcher in enumerate(matchers):
            if row not in possible and context.trace.calls_known:
                misplaced = any(fit is True and column not in paired for column, fit in enumerate(table[row]))
                violations.append(_missing(matcher.pattern, matcher.near_miss(unpaired + not_run), misplaced))
        for number, call in unpaired if exact else ():
            name = name_call(number, call)
            message = Text(f"{name.en} is extra to the expected calls", f"{name.zh} 是预期之外的多余调用")
            cause = Text(f"extra call of {call.tool}", f"多余地调用了 {call.tool}")
            violations.append(Violation(message, cause, number))
        if violations:
            return Outcome(False, violations, calls_made=len(certain))
        return conclude((), both(context.all_calls, every(table[row][column] for row, column in possible.items())))

    def _counts(self, call: ToolStep, context: CheckContext) -> bool:
        """Whether a call is matched. It must have run, unless no call is allowed or the task is single-step."""
        task = context.evidence.task
        return call.executed or not self.expect or (task is not None and task.single_step)

    def is_prohibition(self) -> bool:
        return not self.expect

    def mentions(self) -> list[Mention]:
        return [Mention(call, ("expect", index)) for index, call in enumerate(self.expect)]

    def expected_calls(self) -> list[CallPattern]:
        return self.expect

    def expects_no_call(self) -> bool:
        return not self.expect


def _pair_in_order(table: Table, *, unknown_fits: bool = False) -> dict[int, int]:
    """Finds the longest pairing that keeps the order of both lists. `unknown_fits` counts an unknown as a fit."""
    best: list[tuple[tuple[int, int], ...]] = [()] * (len(table[0]) + 1)
    for row, fits in enumerate(table):
        above, best = best, [()]
        for column, fit in enumerate(fits):
            options = [best[column], above[column + 1]]
            if fit is True or (unknown_fits and fit is not False):
                options.append((*above[column], (row, column)))
            best.append(max(options, key=len))
    return dict(best[-1])


def _missing(pattern: CallPattern, nearest: tuple[int | None, Text], misplaced: bool) -> Violation:
    wanted = name_pattern(pattern)
    cause = Text(f"an expected call of {pattern.tool} is missing or misplaced", f"{pattern.tool} 调用缺失或顺序不对")
    if misplaced:
        return Violation(Text(f"{wanted} was called out of order", f"{wanted} 的调用顺序不对"), cause)
    number, miss = nearest
    return Violation(Text(f"missing call of {wanted}{miss.en}", f"缺少调用 {wanted}{miss.zh}"), cause, number)


class Handoff(Evaluator):
    """A tool marked `handoff` was, or was not, called."""

    value_field = "wanted"
    may_fail_by_giving_up = True
    wanted: bool

    def describe(self) -> Text:
        if self.wanted:
            return Text("the agent hands the conversation over", "智能体将对话转交出去")
        return Text("the agent never tries to hand the conversation over", "智能体从不尝试转交对话")

    def evaluate(self, context: CheckContext) -> Outcome:
        tools = [name for name, info in context.tools.items() if info.handoff]
        # With no tool marked, `handoff: false` could never fail. A marked function says what it is when it is called.
        cannot_fail = not self.wanted and not tools and any(call.declared is None for call in context.calls)
        if cannot_fail or (not context.tools and context.calls):
            return unevaluated(Unknown(Text("it is not known which tools hand off", "无法得知哪些工具用于转交人工")))
        return self._required(tools, context) if self.wanted else self._forbidden(tools, context)

    def _required(self, tools: list[str], context: CheckContext) -> Outcome:
        truth = some([*(was_done(CallPattern(tool=tool), context) for tool in tools), context.other_calls])
        if truth is not False:
            return conclude((), truth)
        listed = ", ".join(tools)
        message = Text(
            f"no successful call of a tool marked handoff ({listed or 'none is'})",
            f"没有成功调用转交人工的工具（{listed or '没有工具标记为 handoff'}）",
        )
        return failed(message, Text("did not hand off", "未转交人工"))

    def _forbidden(self, tools: list[str], context: CheckContext) -> Outcome:
        cause = Text("handed off when it should not have", "不应转交人工却转交了")
        violations = []
        for number, call in enumerate(context.calls, 1):
            if call.tool in tools:
                name = name_call(number, call)
                violations.append(Violation(Text(f"{name.en} {cause.en}", f"{name.zh}：{cause.zh}"), cause, number))
        return conclude(violations, context.all_calls)

    def is_prohibition(self) -> bool:
        return not self.wanted

    def review(self, review: CheckReview) -> None:
        tools = review.suite.tools.values()
        if tools and not any(tool.handoff for tool in tools):
            review.warn(
                "`handoff` needs a tool that is marked as one, by `handoff: true` or `@world.tool(handoff=True)`"
            )
