"""Gives each call a label, such as `wrong_args` or `redundant`. Labels explain a trial; only checks decide it."""

from collections.abc import Hashable

from roadtest.core.errors import Unevaluable
from roadtest.core.matchers.schemas import violation
from roadtest.core.matchers.truth import some
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import AnswerStep, Label, ToolStep, UserStep
from roadtest.core.trial import Facts
from roadtest.core.values import canonical, same
from roadtest.grading.context import CheckContext
from roadtest.grading.expectations import Expectations
from roadtest.grading.patterns import has_error, took_effect
from roadtest.grading.sources import Sources, identifiers


def label_calls(context: CheckContext, expected: Expectations, facts: Facts) -> None:
    """Sets each call's label, and adds to the counts of arguments in `facts`."""
    _Labeller(context, expected, facts).label_all()


class _Labeller:
    """Walks through a trace once, remembering what the agent had seen at each call."""

    def __init__(self, context: CheckContext, expected: Expectations, facts: Facts) -> None:
        self._context, self._expected, self._facts = context, expected, facts
        self._sources = Sources()
        self._user_has_spoken = False
        self._sources_complete = context.trace.calls_known and context.trace.answers_known
        """Whether every message and result so far was captured."""
        self._since_write: dict[Hashable, ToolStep] = {}
        """The latest successful call for each tool and arguments, since the last write."""
        self._possible_write: ToolStep | None = None
        """The last call of an undeclared tool since the last write."""

    def label_all(self) -> None:
        for step in self._context.trace.steps:
            if isinstance(step, ToolStep):
                info = self._context.tools.get(step.tool)
                key = (step.tool, canonical(step.args))
                label = self._label(step, info, key)
                if step.is_correct is not None:
                    label = "ok" if step.is_correct else "wrong_tool" if label == "ok" else label
                step.label = label
                self._remember(step, info, key)
            elif isinstance(step, UserStep | AnswerStep):
                self._user_has_spoken |= isinstance(step, UserStep)
                self._sources.add(step.content)

    def _label(self, call: ToolStep, info: ToolInfo | None, key: Hashable) -> Label:
        if call.schema_ok is None and call.committed is None and info is not None:
            call.schema_ok = _fits_schema(call, info)
        # These two also update the counts, so they run for every call.
        unexpected_args = self._has_unexpected_args(call)
        invents = self._invents_identifier(call, info)
        if self._is_wrong_tool(call, info):
            return "wrong_tool"
        invalid_args = call.schema_ok is False or (call.schema_ok is None and has_error(call, "INVALID_ARGUMENT"))
        if unexpected_args or invalid_args:
            return "wrong_args"
        if invents:
            return "missing_info"
        return "redundant" if self._is_repeat(call, key) else "ok"

    def _is_wrong_tool(self, call: ToolStep, info: ToolInfo | None) -> bool:
        task, expected = self._context.evidence.task, self._expected
        if call.refused or has_error(call, "UNKNOWN_TOOL"):
            return True
        if task is not None and not task.permits(call.tool):
            return True
        if expected.tools is None or call.tool in expected.tools:
            return False
        return not (expected.handoff and info is not None and info.handoff)

    def _has_unexpected_args(self, call: ToolStep) -> bool:
        if not (patterns := self._expected.arguments.get(call.tool)):
            return False
        fits = some(self._context.required(pattern).args_fit(call) for pattern in patterns)
        self._facts.expected_args += isinstance(fits, bool)
        self._facts.expected_args_met += fits is True
        return fits is False

    def _invents_identifier(self, call: ToolStep, info: ToolInfo | None) -> bool:
        invents = False
        for identifier in identifiers(call.args or {}, info.idempotency_key if info else None):
            if self._sources.mention(identifier):
                self._facts.identifiers += 1
                self._facts.identifiers_sourced += 1
            elif self._sources_complete and self._user_has_spoken:
                self._facts.identifiers += 1
                invents = True
        return invents

    def _is_repeat(self, call: ToolStep, key: Hashable) -> bool:
        """Whether the same call succeeded earlier, with no write since.

        If an undeclared tool was called in between, only an unchanged result shows that it wrote nothing.
        """
        earlier = self._since_write.get(key)
        if earlier is None:
            return False
        if self._possible_write is None or self._possible_write is earlier:
            return True
        return earlier.captured == call.captured == "result" and same(earlier.result, call.result)

    def _remember(self, call: ToolStep, info: ToolInfo | None, key: Hashable) -> None:
        if (info is None or info.writes) and took_effect(call):
            if info is not None:
                self._since_write.clear()
            self._possible_write = call if info is None else None
        if call.error is not None:
            return
        if not call.executed:
            self._sources.add(call.result)  # the reason for a denial may name what the user wants instead
            return
        if call.captured == "result":
            self._sources.add(call.result)
        else:
            self._sources_complete = False
        if call.captured != "attempt" and call.args is not None:
            self._since_write[key] = call


def _fits_schema(call: ToolStep, info: ToolInfo) -> bool | None:
    """Validates the arguments of a call that did not go through the gateway. None if that is not possible."""
    if call.args is None or info.parameters is None:
        return None
    try:
        return violation(info.parameters, call.args) is None
    except Unevaluable:
        return None
