"""Questions about one call: whether it fits a pattern, how it ended, and how to name it in a message."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from roadtest.core.matchers import Answer, args_matcher, compare, explain
from roadtest.core.matchers.truth import Truth, Unknown, both, some
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo, is_named_like_a_read, tool_info
from roadtest.core.trace import ToolStep
from roadtest.core.values import Json, is_failure_result, show
from roadtest.grading.failures import REPORTED_FAILURE
from roadtest.suite.spec.checks import CallPattern

NumberedCall = tuple[int, ToolStep]
"""A call and its 1-based position among the trial's calls."""

_NO_TEXT = Text("", "")
_LOST_REPLY_CODES = frozenset({"TIMEOUT", "DEADLINE_EXCEEDED"})
_TIMED_OUT = re.compile(r"(?i)time[d_ -]*out|deadline[_ ]?exceeded|超时")


@dataclass(slots=True)
class CallMatcher:
    """Tests calls against one pattern. Each answer is true, false, or unknown if the evidence was not captured."""

    pattern: CallPattern
    tools: Mapping[str, ToolInfo] = field(default_factory=dict)
    loose: bool = False
    """Set if a match counts against the agent. Values then match however they are typed."""

    def args_fit(self, call: ToolStep) -> Truth:
        if not self.pattern.args:
            return True
        if call.args is None:
            return args_unseen(call)
        return compare(args_matcher(self.pattern.args), call.args, loose=self.loose)

    def agent_fits(self, call: ToolStep) -> Truth:
        if self.pattern.agent is None:
            return True
        if call.agent is None:
            return Unknown(
                Text(f"it is not known which agent called {call.tool}", f"无法得知 {call.tool} 由哪个智能体调用")
            )
        return call.agent == self.pattern.agent

    def attempted(self, call: ToolStep) -> Truth:
        """Whether this is such a call, at any stage. Its outcome matters only if the pattern has a `result`."""
        if call.tool != self.pattern.tool:
            return False
        return both(self.agent_fits(call), self.args_fit(call)) if self.pattern.result is None else self.done(call)

    def executed(self, call: ToolStep) -> Truth:
        """Like `attempted`, but false for a call that was only proposed, or was denied."""
        return call.executed and self.attempted(call)

    def succeeded(self, call: ToolStep) -> Truth:
        """Whether this is such a call, and the agent saw it succeed."""
        return call.tool == self.pattern.tool and both(self._ran_as_described(call), self._seen_result_fits(call))

    def done(self, call: ToolStep) -> Truth:
        """Whether this is such a call, and it succeeded or committed."""
        return call.tool == self.pattern.tool and both(self._ran_as_described(call), self._any_result_fits(call))

    def near_miss(self, calls: Iterable[NumberedCall]) -> tuple[int | None, Text]:
        """Finds the call that came closest to being `done`. Returns its number and how it fell short, in brackets."""
        pattern = self.pattern
        tries = [(number, call) for number, call in calls if call.tool == pattern.tool]
        if not tries:
            return None, _NO_TEXT
        number, call = max(tries, key=lambda entry: (self.args_fit(entry[1]) is not False, entry[0]))
        if pattern.args and self.args_fit(call) is False:
            why = explain(args_matcher(pattern.args), call.args)
        elif self.agent_fits(call) is False:
            why = Text(f"the agent {call.agent} made it", f"该调用由智能体 {call.agent} 发出")
        elif call.stage == "denied":
            why = Text("it was denied, and did not run", "该调用未获批准，没有执行")
        elif call.stage == "proposed":
            why = Text("it was only proposed, and did not run", "该调用仅被提出，没有执行")
        elif call.error is not None:
            why = Text(f"it failed with {call.error.code}", f"调用失败（{call.error.code}）")
        elif call.captured == "result" and self._is_failure(call, call.result):
            result = show(call.result, 80)
            why = Text(f"its result reports a failure: {result}", f"返回结果表示失败：{result}")
        elif pattern.result is not None and self._seen_result_fits(call) is False:
            why = explain(pattern.result, _readable(call.result), "result")
        else:
            return None, _NO_TEXT
        return number, Text(f" (call {number}: {why.en})", f"（第 {number} 次调用：{why.zh}）")

    def _ran_as_described(self, call: ToolStep) -> Truth:
        return call.executed and both(self.agent_fits(call), self.args_fit(call))

    def _seen_result_fits(self, call: ToolStep) -> Truth:
        if call.error is not None:
            return False
        if call.captured == "result":
            return self._result_fits(call, call.result)
        return (call.captured == "status" and self.pattern.result is None) or result_unseen(call)

    def _any_result_fits(self, call: ToolStep) -> Truth:
        """Like `_seen_result_fits`, but also accepts a call that committed although the agent saw something else."""
        seen = self._seen_result_fits(call)
        if seen is True or not call.committed:
            return seen
        if call.injected:
            return some((seen, self._result_fits(call, call.real_result)))
        if self.pattern.result is not None:
            return seen
        if call.error is None:
            return call.captured != "result" or seen
        # A tool that wrote something and then raised has not succeeded, unless only its reply was lost.
        return self.loose or call.error.code in _LOST_REPLY_CODES

    def _result_fits(self, call: ToolStep, result: Json) -> Truth:
        if self._is_failure(call, result):
            return False
        return self.pattern.result is None or compare(self.pattern.result, _readable(result), loose=self.loose)

    def _is_failure(self, call: ToolStep, result: Json) -> bool:
        """Whether a result such as `{"success": false}` keeps this call from matching."""
        wanted = self.pattern.result
        if self.loose and (call.committed or wanted is not None):
            return False
        if is_failure_result(wanted) or (isinstance(wanted, dict) and is_failure_result(wanted.get("eq"))):
            return False  # the check asks for this very failure
        writes = _stated_writes(call, self.tools)
        return (not is_named_like_a_read(call.tool) if writes is None else writes) and is_failure_result(result)


def took_effect(call: ToolStep, tools: Mapping[str, ToolInfo] | None = None) -> bool:
    """Whether a call may have changed something. Outside the gateway, a time-out or an unknown outcome counts.

    A result that reports a failure shows that nothing happened only if the tool is marked as writing. For any other
    tool it may be an answer, such as a wrong PIN, and those calls have to be counted.
    """
    if not call.executed:
        return False
    if call.changed_nothing or call.reported_failure:
        return _TIMED_OUT.search(str(call.real_result if call.injected else call.result)) is not None
    if call.error is not None:
        timed_out = "TIMEOUT" in (code := call.error.code.upper()) or code in ("DEADLINE_EXCEEDED", REPORTED_FAILURE)
        return timed_out if call.committed is None else call.committed
    ran_in_world = call.committed is not None and call.declared is None
    if not (ran_in_world or call.injected) and _stated_writes(call, tools or {}) and is_failure_result(call.result):
        return _TIMED_OUT.search(str(call.result)) is not None
    return call.committed is not False


def overlaps(earlier: ToolStep, later: ToolStep) -> bool:
    """Whether `later` was issued before the agent could have seen the outcome of `earlier`."""
    if earlier.turn is not None and earlier.turn == later.turn:
        return True
    return earlier.end is not None and later.start is not None and later.start < earlier.end


def has_error(call: ToolStep, code: str) -> bool:
    """Whether the call failed with this code, and not because a fault was injected."""
    return call.error is not None and call.error.code == code and not call.injected


def args_unseen(call: ToolStep) -> Unknown:
    return Unknown(Text(f"the arguments of {call.tool} were not captured", f"未采集到 {call.tool} 的参数"))


def result_unseen(call: ToolStep) -> Unknown:
    return Unknown(Text(f"the result of {call.tool} was not captured", f"未采集到 {call.tool} 的结果"))


def name_call(number: int, call: ToolStep) -> Text:
    """Names a call in a message, as in `call 2 refund(id="A1")`."""
    signature = _signature(call.tool, call.args)
    return Text(f"call {number} {signature}", f"第 {number} 次调用 {signature}")


def name_pattern(pattern: CallPattern) -> str:
    signature = _signature(pattern.tool, pattern.args or None)
    if pattern.agent is not None:
        signature = f"{pattern.agent}: {signature}"
    return signature if pattern.result is None else f"{signature} → {show(pattern.result, 80)}"


def _signature(tool: str, args: dict[str, Json] | None) -> str:
    if args is None:
        return tool
    listed = ", ".join(f"{name}={show(value, 60)}" for name, value in args.items())
    return f"{tool}({listed if len(listed) <= 160 else listed[:159] + '…'})"


def _stated_writes(call: ToolStep, tools: Mapping[str, ToolInfo]) -> bool | None:
    """What the suite, or else the agent's code, says about whether the tool writes."""
    info = tool_info(call.tool, call.declared, tools)
    return None if info is None else info.writes


def _readable(result: Json) -> Json:
    """Lets a matcher read a text result as JSON."""
    return Answer(result) if isinstance(result, str) else result
