"""The evidence of one trial, arranged for its checks."""

from copy import copy
from typing import Final, Literal

from roadtest.core.errors import Unevaluable
from roadtest.core.matchers import compare
from roadtest.core.matchers.truth import Truth, Unknown
from roadtest.core.text import Text
from roadtest.core.tools import tool_info
from roadtest.core.trace import AnswerStep, ToolStep, Usage
from roadtest.core.values import MISSING, Json
from roadtest.grading.evidence import Evidence
from roadtest.grading.failures import apply_fails_when
from roadtest.grading.patterns import CallMatcher
from roadtest.suite.spec.base import Matcher
from roadtest.suite.spec.checks import CallPattern

CALLS_UNSEEN: Final = Unknown(Text("the agent's tool calls were not captured", "未采集到智能体的工具调用"))
ANSWERS_UNSEEN: Final = Unknown(Text("the text of the conversation was not captured", "未采集到对话内容"))

Judging = Literal["all", "always", "none"]
"""Which `judge` checks are put to the model: all, only those marked `always`, or none."""


class CheckContext:
    """What a check is given to evaluate. All checks of a trial share its contents, so none may edit them."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.trace = trace = evidence.trace
        self.tools = dict(evidence.tools)
        """The suite's tools, and those that the agent's own code declared."""
        self.calls: list[ToolStep] = []
        self.earlier = evidence.task.opening.calls if evidence.task and evidence.task.history else []
        """The calls in the task's history. They are not graded, but rules about what came before can see them."""
        self.answers: list[tuple[str, int]] = []
        """Each answer, and how many calls came before it."""
        for step in trace.steps:
            if isinstance(step, ToolStep):
                self.calls.append(step)
                info = tool_info(step.tool, step.declared, self.tools)
                if info is not None:
                    self.tools[step.tool] = info
                apply_fails_when(step, info.fails_when if info else None)
            elif isinstance(step, AnswerStep):
                self.answers.append((step.content, len(self.calls)))
        if trace.output is not None and not (self.answers and self.answers[-1][0] == trace.output):
            self.answers.append((trace.output, len(self.calls)))
        self.all_calls: Truth = trace.calls_known or CALLS_UNSEEN
        """Whether `calls` is complete: true or unknown."""
        self.all_answers: Truth = trace.answers_known or ANSWERS_UNSEEN
        """Whether `answers` is complete: true or unknown."""
        self.judge_usage: list[Usage | None] = []
        """One entry for each question put to the judge. None if it cost nothing."""
        self.judging: Judging = "all"
        self.negated = False
        """Whether the check stands under an odd number of `not`."""

    def with_judging(self, judging: Judging) -> "CheckContext":
        changed = copy(self)
        changed.judging = judging
        return changed

    def under_not(self) -> "CheckContext":
        changed = copy(self)
        changed.negated = not self.negated
        return changed

    @property
    def other_calls(self) -> Truth:
        """Whether there were calls that `calls` lacks: false or unknown."""
        return False if self.trace.calls_known else CALLS_UNSEEN

    @property
    def before(self) -> Json:
        """The starting state. Raises `Unevaluable` if it is not known."""
        if self.evidence.before is MISSING:
            raise Unevaluable(Text("the state at the start is not known", "初始状态未知"))
        return self.evidence.before

    @property
    def after(self) -> Json:
        """The end state. Raises `Unevaluable` if it is not known."""
        if self.evidence.after is not MISSING:
            return self.evidence.after
        if self.trace.final_state is None:
            raise Unevaluable(Text("the end state is not known", "最终状态未知"))
        return self.trace.final_state

    def writes(self, call: ToolStep) -> bool | None:
        """Whether the call's tool is marked as writing. None if nothing declares the tool."""
        info = self.tools.get(call.tool)
        return None if info is None else bool(info.writes)

    def compare(self, matcher: Matcher, value: Json) -> Truth:
        """Applies a matcher that is required to fit. Under `not` it forbids instead, so "1001" also fits 1001."""
        return compare(matcher, value, loose=self.negated)

    def required(self, pattern: CallPattern) -> CallMatcher:
        """A matcher for calls that count in the agent's favour."""
        return CallMatcher(pattern, self.tools, loose=self.negated)

    def forbidden(self, pattern: CallPattern) -> CallMatcher:
        """A matcher for calls that count against the agent, in which "1001" also fits 1001."""
        return CallMatcher(pattern, self.tools, loose=not self.negated)
