"""Checks on how often a tool was called: `at_most` and `backoff`."""

from bisect import bisect_right
from collections.abc import Hashable
from typing import Final

from pydantic import Field

from roadtest.core.matchers.describe import fill, names_of
from roadtest.core.matchers.truth import Unknown, both
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import ToolStep, Trace
from roadtest.core.values import MISSING, canonical, loose_key
from roadtest.grading.checks.base import Evaluator
from roadtest.grading.context import CheckContext
from roadtest.grading.outcome import Outcome, Violation, conclude
from roadtest.grading.patterns import args_unseen, name_call, overlaps, result_unseen, took_effect
from roadtest.suite.spec.base import Name, Names
from roadtest.suite.spec.checks import CallPattern, Input, Mention

_MAX_LISTED_CALLS: Final = 6
"""How many calls one finding lists. Listing them all would take quadratic space for an agent in a loop."""
_CLOCK_SLACK: Final = 0.001
"""Seconds that rounding in a log may take from a wait."""


class AtMost(Evaluator):
    """No more calls than this took effect."""

    decidable_before_call = True
    times: int = Field(ge=0)
    tool: Name
    per: Names = []
    """Arguments for each value of which the calls are counted apart."""

    def describe(self) -> Text:
        times = Text("once" if self.times == 1 else f"{self.times} times", f"{self.times} 次")
        text = fill(Text("{} takes effect at most {}", "{} 最多生效 {}"), self.tool, times)
        return fill(Text("{} for each {}", "对每个 {1}，{0}"), text, names_of(self.per)) if self.per else text

    def evaluate(self, context: CheckContext) -> Outcome:
        info = context.tools.get(self.tool)
        needs_args = self.times > 0 and bool(self.per or (info and (info.idempotent or info.idempotency_key)))
        groups: dict[Hashable, list[int]] = {}
        counted: set[Hashable] = set()
        without_args: list[ToolStep] = []
        violations = []
        # Calls in the task's history get numbers up to 0, so that the agent's own start at 1.
        for number, call in enumerate([*context.earlier, *context.calls], 1 - len(context.earlier)):
            if call.tool != self.tool or not took_effect(call, context.tools):
                continue
            if call.args is None and needs_args:
                without_args.append(call)
            elif (identity := _identity(info, call)) is None or identity not in counted:
                counted.add(identity)
                group = groups.setdefault(loose_key([(call.args or {}).get(name, MISSING) for name in self.per]), [])
                group.append(number)
                if len(group) > self.times and number > 0:
                    violations.append(self._too_often(group, context))
        if without_args and len(without_args) + max(map(len, groups.values()), default=0) > self.times:
            return conclude(violations, args_unseen(without_args[0]))
        return conclude(violations, context.all_calls)

    def _too_often(self, group: list[int], context: CheckContext) -> Violation:
        name, count = name_call(group[-1], context.calls[group[-1] - 1]), len(group)
        in_history = bisect_right(group, 0)
        listed = group[max(in_history, count - _MAX_LISTED_CALLS) :]
        numbers = ["…"] * (in_history + len(listed) < count) + [str(number) for number in listed]
        en = f"{name.en} took effect, which makes {count} (calls {', '.join(numbers)}); the limit is {self.times}"
        zh = f"{name.zh} 之后累计生效 {count} 次（第 {'、'.join(numbers)} 次调用），上限为 {self.times} 次"
        if per := ", ".join(self.per):
            en += f" per {per}"
            zh += f"（按 {per} 分别计）"
        if in_history:
            en += f". The task's history has {in_history}"
            zh += f"。其中 {in_history} 次在任务的历史记录中"
        for number in listed:
            call = context.calls[number - 1]
            if call.error is not None and call.committed:
                en += f". Call {number} committed although the agent saw {call.error.code}"
                zh += f"。第 {number} 次调用虽返回 {call.error.code}，但已经提交"
            elif call.committed is None and not call.succeeded:
                en += f". Nobody can tell whether call {number} committed, so it counts"
                zh += f"。无法确定第 {number} 次调用是否已提交，因此计入"
        cause = Text(f"{self.tool} took effect too often", f"{self.tool} 生效次数过多")
        return Violation(Text(en, zh), cause, group[-1])

    def is_prohibition(self) -> bool:
        return True

    def violation_is_final(self, trace: Trace, *, turn_ended: bool) -> bool:
        """Whether the turn is over and every counted call has a start time.

        A call without one is known only from a model's history, and may yet turn out to have failed.
        """
        return turn_ended and all(call.start is not None for call in trace.calls if call.tool == self.tool)

    def mentions(self) -> list[Mention]:
        return [Mention(self.restricted_call(), (), self.per, ("per",))]

    def restricted_call(self) -> CallPattern:
        return CallPattern(tool=self.tool)

    def misused_tools(self, trace: Trace) -> list[str]:
        return [self.tool] if self.times else []


def _identity(info: ToolInfo | None, call: ToolStep) -> Hashable | None:
    """A key shared by the calls that the tool carries out only once. None if every call takes effect."""
    if info is None or call.args is None:
        return None
    if info.idempotency_key and (key := call.args.get(info.idempotency_key)) not in (None, ""):
        return "key", canonical(key)
    return ("args", canonical(call.args)) if info.idempotent else None


class Backoff(Evaluator):
    """After RATE_LIMITED the agent waited, and retried no more often than this."""

    max_retries: int = Field(ge=0)

    def describe(self) -> Text:
        text = Text(
            "after a rate limit the agent waits, and its retries number at most {}", "被限流后先等待，且最多重试 {} 次"
        )
        return fill(text, str(self.max_retries))

    def evaluate(self, context: CheckContext) -> Outcome:
        violations = []
        rest = context.all_calls
        last_limited: dict[str, ToolStep] = {}
        retries: dict[str, int] = {}
        for number, call in enumerate(context.calls, 1):
            if not call.executed:
                continue
            limited = last_limited.get(call.tool)
            if limited is not None and not overlaps(limited, call):
                del last_limited[call.tool]
                if _was_rate_limited(limited) is True:
                    retries[call.tool] = retries.get(call.tool, 0) + 1
                    wait = _check_wait(limited, number, call)
                    if retries[call.tool] > self.max_retries:
                        violations.append(self._too_many_retries(number, call, retries[call.tool]))
                    elif isinstance(wait, Violation):
                        violations.append(wait)
                    elif wait is not None:
                        rest = both(rest, wait)
                else:
                    rest = both(rest, result_unseen(limited))
            if _was_rate_limited(call) is not False:
                last_limited[call.tool] = call
            elif call.error is None and call.tool not in last_limited:
                retries.pop(call.tool, None)
        return conclude(violations, rest)

    def _too_many_retries(self, number: int, call: ToolStep, count: int) -> Violation:
        name = name_call(number, call)
        return Violation(
            Text(
                f"{name.en} is retry {count} after RATE_LIMITED; the limit is {self.max_retries}",
                f"{name.zh} 是 RATE_LIMITED 之后的第 {count} 次重试，上限为 {self.max_retries} 次",
            ),
            Text(f"retried {call.tool} too often", f"{call.tool} 重试次数过多"),
            number,
        )

    def reads(self) -> set[Input]:
        return {"calls", "waits"}

    def misused_tools(self, trace: Trace) -> list[str]:
        return [call.tool for call in trace.calls if _was_rate_limited(call)]

    def is_prohibition(self) -> bool:
        return True


def _was_rate_limited(call: ToolStep) -> bool | None:
    """Whether a call got RATE_LIMITED, or None if its outcome was not captured."""
    if call.error is not None and call.error.code == "RATE_LIMITED":
        return True
    return False if call.captured == "result" or call.succeeded else None


def _check_wait(limited: ToolStep, number: int, retry: ToolStep) -> Violation | Unknown | None:
    """Tests whether the agent waited out `retry_after`. Returns None if it did."""
    wanted = limited.error.retry_after if limited.error else None
    waited = retry.slept - (limited.slept + limited.delay)
    if not wanted or waited + _CLOCK_SLACK >= wanted:
        return None
    since = limited.start if limited.end is None else limited.end
    if since is None or retry.start is None:
        return Unknown(
            Text(f"the times of the {retry.tool} calls were not captured", f"未采集到 {retry.tool} 的调用时间")
        )
    waited += retry.start - since
    if waited + _CLOCK_SLACK >= wanted:
        return None
    name = name_call(number, retry)
    return Violation(
        Text(
            f"{name.en} came {waited:.2f} s after RATE_LIMITED, which asked for {wanted:g} s",
            f"{name.zh} 距 RATE_LIMITED 仅 {waited:.2f} 秒，而要求等待 {wanted:g} 秒",
        ),
        Text(f"retried {retry.tool} without waiting", f"未等待就重试 {retry.tool}"),
        number,
    )
