"""Grading a stored trace in which secrets have been masked.

Masking hides evidence: an answer that leaked a password now reads "It is [secret]". So a trace that is about to be
masked records the outcome of each check in `masked_outcomes`. When it is graded again, a check whose outcome depends
on the masked text takes the recorded one. If the check is new or has been edited, it cannot be evaluated.
"""

import re
from dataclasses import replace
from typing import Any

import msgspec

from roadtest.core.jsonio import digest, dumps
from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, Step, ToolStep, Trace, UserStep
from roadtest.core.values import MASK, MISSING
from roadtest.grading.checks.base import run_check
from roadtest.grading.context import CheckContext
from roadtest.grading.evidence import Evidence
from roadtest.grading.outcome import Outcome
from roadtest.suite.spec.checks import CHECK_KINDS, Check

DEPENDS_ON_SECRET = Outcome(
    None,
    reason=Text(
        f"it depends on text that was stored as {MASK}, so run the task again",
        f"该检查依赖于已被屏蔽为 {MASK} 的内容，请重新运行该任务",
    ),
)
_KINDS_WITH_NAMED_ARGUMENTS = frozenset({"never", "order", "at_most", "confirmed", "called", "any_of", "not"})


class _Recorded(msgspec.Struct):
    """One entry of `Trace.masked_outcomes`. Its key is the digest of the check."""

    inputs: str
    """A digest of what else the outcome depends on: the tools, the reference and the extent of the trace."""
    outcome: Outcome


class CheckRunner:
    """Runs the checks of one trace, allowing for text in it that has been masked or is about to be."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence

    def run(self, check: Check, context: CheckContext) -> Outcome:
        """Evaluates a check, and records the outcome if the trace will be masked."""
        outcome = run_check(check, context)
        if check.reads == {"judge"}:  # the judge is only ever shown masked text
            return outcome
        if self._evidence.masked and (unmasked_parts := _without_masked_parts(self._evidence, check)):
            outcome = self._corrected(check, outcome, CheckContext(unmasked_parts).with_judging("none"))
        records = self._evidence.trace.masked_outcomes
        if records is not None and outcome.held is not None:
            records.setdefault(digest(check.written()), msgspec.to_builtins(_Recorded(self._inputs(), outcome)))
        return outcome

    def _corrected(self, check: Check, outcome: Outcome, unmasked_parts: CheckContext) -> Outcome:
        """The right outcome of a check, given `outcome`, which was found on the masked text."""
        # A function or a package's check may read anything, and its code may have changed since.
        is_opaque = "code" in check.reads or any(each.kind not in CHECK_KINDS.built_in for each in check.walk())
        is_certain = (
            not is_opaque and outcome.held is not None and run_check(check, unmasked_parts).held is outcome.held
        )
        recorded = self._recorded(check)
        is_current = recorded is not None and recorded.inputs == self._inputs()
        if recorded and recorded.outcome.held is False and (is_current or not is_certain):
            return recorded.outcome
        if is_certain or outcome.held is None:
            return outcome
        if recorded and is_current and (outcome.held or not is_opaque):
            return recorded.outcome
        if outcome.held is False and not check.evaluator.needs_earlier_steps:  # found in a step that is still visible
            return outcome
        return DEPENDS_ON_SECRET

    def _recorded(self, check: Check) -> _Recorded | None:
        entry = (self._evidence.trace.masked_outcomes or {}).get(digest(check.written()))
        try:
            return msgspec.convert(entry, _Recorded)
        except msgspec.ValidationError:
            return None

    def _inputs(self) -> str:
        task, trace = self._evidence.task, self._evidence.trace
        tools = [
            (name, tool.writes, tool.idempotent, tool.idempotency_key, tool.handoff)
            for name, tool in sorted(self._evidence.tools.items())
        ]
        reference = task.reference.written() if task and task.reference else None
        return digest([tools, reference, len(trace.steps), trace.ending])


def has_mask(value: Any) -> bool:
    """Whether a secret was masked anywhere in a JSON value or a record."""
    return value is not MISSING and MASK.encode() in dumps(value)


def restore_tool_names(evidence: Evidence) -> None:
    """Undoes masking in the name of a called tool, where exactly one tool that the suite names fits what is left."""
    task = evidence.task
    known = {*evidence.tools, *(task.forbidden_tools if task else ()), *((task and task.allowed_tools) or ())}
    for call in evidence.trace.calls:
        if MASK in call.tool:
            pattern = ".{4,}".join(map(re.escape, call.tool.split(MASK)))
            fitting = [name for name in known if re.fullmatch(pattern, name)]
            if len(fitting) == 1:
                call.tool = fitting[0]
            else:
                evidence.trace.calls_known = False


def _without_masked_parts(evidence: Evidence, check: Check) -> Evidence | None:
    """The evidence as if each part with a mask in it had never been captured. None if there is no such part."""
    trace = evidence.trace
    tested = _tested_arguments(check, evidence)
    steps = [_without_masked_values(step, tested) for step in trace.steps if not _is_masked_message(step)]
    output = None if has_mask(trace.output) else trace.output
    state_is_masked = any(map(has_mask, (trace.state, trace.final_state, evidence.before)))
    has_all_messages = len(steps) == len(trace.steps) and output == trace.output
    if has_all_messages and steps == trace.steps and not state_is_masked:
        return None
    rest: Trace = msgspec.structs.replace(
        trace, steps=steps, output=output, answers_known=trace.answers_known and has_all_messages
    )
    if not state_is_masked:
        return replace(evidence, trace=rest)
    rest.state = rest.final_state = None
    return replace(evidence, trace=rest, before=MISSING, after=MISSING)


def _is_masked_message(step: Step) -> bool:
    return isinstance(step, AnswerStep | UserStep) and MASK in step.content


def _tested_arguments(check: Check, evidence: Evidence) -> set[str] | None:
    """The only arguments that a check's outcome can depend on. None if it may depend on any."""
    names: set[str] = set()
    for inner in check.walk():
        if inner.kind not in _KINDS_WITH_NAMED_ARGUMENTS:
            return None
        for mention in inner.evaluator.mentions():
            patterns = mention.call.args or {}
            if not set(patterns) <= set(mention.argument_names):  # an operator or a path
                return None
            names.update(mention.argument_names)
            declared = [call.declared for call in evidence.trace.calls if call.tool == mention.tool]
            for info in filter(None, [evidence.tools.get(mention.tool), *declared]) if inner.kind == "at_most" else ():
                if info.idempotent:
                    return None
                names.add(info.idempotency_key or "")
    return names


def _without_masked_values(step: Step, tested: set[str] | None) -> Step:
    if isinstance(step, ToolStep) and any(
        MASK in name or (has_mask(value) and (tested is None or name in tested))
        for name, value in (step.args or {}).items()
    ):
        step = msgspec.structs.replace(step, args=None)
    if isinstance(step, ToolStep) and has_mask([step.result, step.real_result]):
        step = msgspec.structs.replace(step, result=None, real_result=None, captured="status")
    return step
