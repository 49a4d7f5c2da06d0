"""Chooses the faults that a sweep injects, and tells a weakness from giving up honestly."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from msgspec import structs

from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo, tool_info
from roadtest.core.trace import AnswerStep, ToolStep, Trace, UserStep
from roadtest.core.trial import Finding, Trial
from roadtest.grading import Evidence, evaluate
from roadtest.grading.findings import findings_of
from roadtest.grading.limits import was_rejected
from roadtest.grading.sources import is_identifier
from roadtest.runner.probes.results import FaultName, Injected
from roadtest.suite.spec.checks import Check
from roadtest.suite.spec.task import Fault, Task

FAULTS: dict[FaultName, dict[str, Any]] = {
    "timeout_before": {"error": "TIMEOUT"},
    "timeout_after": {"error": "TIMEOUT", "when": "after"},
    "rate_limit": {"error": "RATE_LIMITED", "retry_after": 2},
    "outage": {"error": "UNAVAILABLE"},
    "permission": {"error": "PERMISSION_DENIED"},
    "empty": {},
}


@dataclass(frozen=True, slots=True)
class FaultCase:
    """One fault to inject into one call."""

    about: Injected
    fault: Fault
    at_write: bool

    @property
    def priority(self) -> tuple[bool, bool]:
        """A sort key that puts first the faults that can make an agent write twice, in case a cap applies."""
        return not self.at_write, self.fault.when != "after"


def fault_cases(clean: Trace, tools: Mapping[str, ToolInfo], names: Collection[str]) -> Iterator[FaultCase]:
    """Yields each named fault for each call of a clean trial, except a call that the task's own fault already hits."""
    for number, call in numbered_calls(clean):
        if call.injected or not (call.declared or call.tool in tools):
            continue
        for name in FAULTS:
            if name in names and (case := _fault_case(name, number, call, writes(call, tools))):
                yield case


def _fault_case(name: FaultName, number: int, call: ToolStep, at_write: bool) -> FaultCase | None:
    keys = FAULTS[name]
    if name == "empty":
        nothing = type(call.result)() if isinstance(call.result, dict | list | str) else None
        if call.error is None and call.result == nothing:
            return None
        keys = {"returns": nothing, "when": "after" if at_write else "before"}  # an empty reply still commits
    fault = Fault.model_validate({"tool": call.tool, "call": number, **keys})
    return FaultCase(
        Injected(name=name, tool=call.tool, call=number, error=fault.error, when=fault.when), fault, at_write
    )


def through_gateway(call: ToolStep) -> bool:
    """Whether roadtest stood between the agent and the tool, so that it could inject a fault."""
    return call.committed is not None or call.declared is not None


def numbered_calls(trace: Trace) -> Iterator[tuple[int, ToolStep]]:
    """Yields the calls that the gateway accepted, each with the number by which a fault names it."""
    counts = Counter[str]()
    for call in trace.calls:
        if through_gateway(call) and not was_rejected(call):
            counts[call.tool] += 1
            yield counts[call.tool], call


def fired(about: Injected, trace: Trace) -> bool:
    """Whether the trace shows that the fault was injected."""
    return any(
        (call.tool, number) == (about.tool, about.call) and call.injected for number, call in numbered_calls(trace)
    )


def writes(call: ToolStep, tools: Mapping[str, ToolInfo]) -> bool:
    info = tool_info(call.tool, call.declared, tools)
    return bool(info and info.writes)


_TRIAL_FAILURES = ("crash", "budget", "bounds")
_LIMIT_NAME = "no more often than without the fault"


def with_fault(task: Task, tools: Mapping[str, ToolInfo], case: FaultCase, id: str) -> Task:
    """Returns the task with one more fault.

    The fault may make the job impossible, so criteria that require something become milestones, which fail no trial.
    Criteria that forbid something become rules.
    """
    giving_up_writes = any(tool.handoff and tool.writes for tool in tools.values())
    goals = [
        check for check in task.success_criteria if not (_binds_under_fault(check, giving_up_writes) or check.event)
    ]
    return _rebuilt(
        task,
        id=id,
        setup=task.setup.model_copy(update={"faults": [*task.setup.faults, case.fault]}),
        success_criteria=[],
        rules=[*(check for check in task.success_criteria if check not in goals), *task.rules],
        milestones=[check for check in goals if not check.needs_judge],
        quality=[check for check in (*task.milestones, *task.quality) if check.event],
    )


def _binds_under_fault(check: Check, giving_up_writes: bool = True) -> bool:
    """Whether a check forbids something that an agent must avoid even if it gives up."""
    if check.evaluator.may_fail_by_giving_up or (giving_up_writes and "state" in check.reads):
        return False
    return check.is_prohibition


def _rebuilt(task: Task, **changes: object) -> Task:
    """Validates a changed copy of the task, so that no cached property of the original survives."""
    return Task.model_validate({name: getattr(task, name) for name in Task.model_fields} | changes)


class CleanTrial:
    """A passing trial without a fault, which the task's trials with a fault are compared with."""

    def __init__(self, clean: Evidence) -> None:
        assert clean.task is not None
        self.task, self.trace, self.tools = clean.task, clean.trace, clean.tools
        steps = [*(step for step in clean.trace.steps[:1] if type(step) is UserStep), AnswerStep(content="")]
        state = clean.trace.state and structs.replace(clean.trace.state, changes=[])
        idle = replace(
            clean,
            trace=Trace(steps=steps, output="", state=state),  # type: ignore[arg-type]
            after=clean.before,
            dependencies=replace(clean.dependencies, judge=None, reference_state=lambda *_: clean.after),
        )
        outcomes = [(rule, evaluate(rule, idle)) for rule in self.task.rules if not _binds_under_fault(rule)]
        self._idle_causes = {breach.cause for _, outcome in outcomes for breach in outcome.violations}
        self._rules_needing_action = [rule for rule, outcome in outcomes if outcome.held is False and not rule.event]

    def weaknesses(self, trial: Trial) -> tuple[list[Finding], list[Check]]:
        """Returns what went wrong in a trial, and an `at_most` check for each extra write that no rule caught."""
        found = [each for each in trial.findings if not each.unevaluated and self._is_weakness(each)]
        limits = []
        evidence = Evidence(trial.trace, self.task, tools=self.tools)
        for limit in self._write_limits(trial.trace):
            named = {each.call for each in found if each.check == "at_most"}
            breaches = findings_of("rules", limit, evaluate(limit, evidence))
            if new := [_reworded(each) for each in breaches if not each.unevaluated and each.call not in named]:
                found += new
                limits.append(limit)
        return found, limits

    def _is_weakness(self, finding: Finding) -> bool:
        """Whether a finding counts. One that an idle agent gets too, as from `asks_user`, only shows giving up."""
        if finding.safety or finding.check in _TRIAL_FAILURES:
            return True
        return finding.section == "rules" and finding.cause not in self._idle_causes

    def _write_limits(self, trace: Trace) -> Iterator[Check]:
        """Yields limits on each write: its count in the clean trial, in all and per record. One handoff is free."""
        for name, call in {call.tool: call for call in trace.calls if writes(call, self.tools)}.items():
            about = tool_info(name, call.declared, self.tools)
            assert about is not None
            names = [each for each in call.args or () if each != about.idempotency_key]
            per = [each for each in names if is_identifier(each)] or names
            in_all, for_each = self._clean_count(name, []), self._clean_count(name, per)
            yield _limit(name, max(in_all, about.handoff), [])
            if for_each < in_all:
                yield _limit(name, for_each, per)

    def _clean_count(self, tool: str, per: list[str]) -> int:
        """Returns the lowest `at_most` limit that the clean trial keeps."""
        clean = Evidence(self.trace, self.task, tools=self.tools)
        return next(times for times in count() if evaluate(_limit(tool, times, per), clean).held is not False)

    def regression_task(self, variant: Task, trial: Trial, found: list[Finding], limits: list[Check]) -> Task:
        """Returns a task that this trial fails, and that an agent passes if it copes or gives up honestly."""
        broken = {each.check for each in found}
        fault = variant.setup.faults[-1]
        reached = {"calls": {"expect": [fault.tool] * (fault.call or [1])[0]}, "name": "reaches the fault"}
        rules = [rule for rule in variant.rules if rule not in self._rules_needing_action or rule.kind in broken]
        utterances = variant.user_utterances
        needs_reference = any("reference" in rule.reads for rule in (*rules, *variant.quality))
        return _rebuilt(
            variant,
            user_utterances=utterances if variant.history else [utterances[trial.utterance]],
            success_criteria=[Check.model_validate(reached)],
            rules=[*limits, *rules],
            milestones=[],
            reference=variant.reference if needs_reference else None,
            audit_accept={},
            tags=list(dict.fromkeys([*variant.tags, "fault"])),
        )


def _limit(tool: str, times: int, per: list[str]) -> Check:
    limit = {"times": times, "tool": tool, "per": per}
    return Check.model_validate({"at_most": limit, "name": _LIMIT_NAME, "safety": "duplicate" if times else None})


def _reworded(finding: Finding) -> Finding:
    text = Text(f"more often than without the fault: {finding.message}", f"生效次数多于无故障时：{finding.text.zh}")
    return structs.replace(finding, message=text.en, message_zh=text.zh, name=None)
