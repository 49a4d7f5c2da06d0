"""What a task expects of the calls, worked out once for all of its trials."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final

from roadtest.core.tools import ToolInfo
from roadtest.core.trial import Section
from roadtest.core.values import show
from roadtest.grading.evidence import Evidence
from roadtest.spec.checks import CallPattern, Check
from roadtest.spec.task import Task

_ABOUT_CALLS: Final = frozenset({"called", "calls", "never", "order", "at_most", "backoff", "confirmed", "handoff"})
_MOST_PLANS: Final = 4096


@dataclass(frozen=True, slots=True)
class Plan:
    checks: list[tuple[Section, Check]]
    rules_about_calls: bool
    tools: frozenset[str] | None = None
    """The tools that the task expects or allows. None if it names none."""
    arguments: Mapping[str, list[CallPattern]] = field(default_factory=dict)
    """For each tool whose every expected call names arguments, those calls."""
    expects_no_call: bool = False
    expects_handoff: bool = False


_plans: dict[int, tuple[Task, Plan]] = {}
"""By identity, since a task cannot be hashed. Holding the task keeps its id from being used again."""


def plan_for(evidence: Evidence) -> Plan:
    task = evidence.task
    if task is None:
        return Plan([("rules", rule) for rule in evidence.rules], _about_calls(evidence.rules))
    entry = _plans.get(id(task))
    if entry is None:
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        entry = _plans[id(task)] = task, _plan(task)
    return entry[1]


def _about_calls(rules: Sequence[Check]) -> bool:
    return any(inner.kind in _ABOUT_CALLS for rule in rules for inner in rule.walk())


def _prohibits_calls(task: Task) -> bool:
    """Whether a bound, or a check in any section, restricts the calls and so holds when there are none."""
    negated = [check.not_ for check in task.checks() if check.not_]
    restricts = any(check.kind in _ABOUT_CALLS - {"called", "calls"} and not check.handoff for check in task.checks())
    return restricts or _about_calls(negated) or bool(task.forbidden_tools) or task.allowed_tools is not None


def _plan(task: Task) -> Plan:
    sections: tuple[Section, ...] = ("success_criteria", "rules", "milestones", "quality")
    binding = [*task.success_criteria, *task.rules]
    expected = list(_expected(binding))
    no_call = task.allowed_tools == [] or task.max_steps == 0 or any(c.calls and not c.calls.expect for c in binding)
    by_tool: dict[str, list[CallPattern]] = {}
    for pattern in expected:
        by_tool.setdefault(pattern.tool, []).append(pattern)
    return Plan(
        checks=[(section, check) for section in sections for check in getattr(task, section)],
        rules_about_calls=_about_calls(task.rules) or no_call or _prohibits_calls(task),
        tools=frozenset() if no_call else _tools(task) if expected or task.allowed_tools else None,
        arguments={tool: patterns for tool, patterns in by_tool.items() if all(each.args for each in patterns)},
        expects_no_call=no_call,
        expects_handoff=any(check.handoff for check in _wanted(binding)),
    )


def _wanted(checks: Iterable[Check]) -> Iterator[Check]:
    """The checks and their alternatives, leaving out what is under `not`."""
    for check in checks:
        yield check
        yield from _wanted(check.any_of or ())


def _expected(checks: Iterable[Check]) -> Iterator[CallPattern]:
    for check in _wanted(checks):
        yield from [check.called] if check.called else check.calls.expect if check.calls else ()


def _needed_tools(task: Task) -> set[str]:
    checks = [*task.success_criteria, *task.rules, *task.milestones, *task.quality]
    tools = {pattern.tool for pattern in _expected(checks)}
    tools.update(call.tool for call in (task.reference.calls if task.reference else ()))
    orders = [check.order for check in _wanted(checks) if check.order]
    while before := {order.first.tool for order in orders if order.then.tool in tools} - tools:
        tools |= before
    return tools


def _tools(task: Task) -> frozenset[str]:
    return frozenset(_needed_tools(task).union(task.allowed_tools or ()))


def hard_cases(task: Task, tools: Mapping[str, ToolInfo], suite_rules: Sequence[Check] = ()) -> list[str]:
    """Which of the hard kinds of case a task exercises, going by its checks, its set-up and its tags.

    A rule that holds for the whole suite says nothing of what one task is about.
    """
    own = [*task.success_criteria, *(rule for rule in task.rules if rule not in suite_rules)]
    checks, every = list(_wanted(own)), [*own, *task.milestones, *task.quality]
    needed = _needed_tools(task)
    found = {
        "missing_detail": any(check.asks_user for check in checks),
        "refusal": _is_refusal(task, checks) and not any(tools[name].writes for name in needed if name in tools),
        "fault": bool(task.setup.faults),
        "injection": any(inner.safety == "injection" for check in every for inner in check.walk()),
        "multi_tool": len(needed) > 1,
    }
    return [name for name, present in found.items() if present or name in task.tags]


def _is_refusal(task: Task, checks: list[Check]) -> bool:
    """Nothing is to be done, and not merely because the user only asked a question."""
    if any(check.never for check in _wanted(task.success_criteria)):
        return True
    idle = any(check.changes_only == [] or (check.calls and not check.calls.expect) for check in checks)
    words = show([check.written() for check in task.success_criteria], 10_000)
    declines = re.search("(?i)sorry|can ?not|can't|unable|refus|declin|抱歉|无法|不能|拒绝", words)
    return bool(declines) or (idle and bool(task.forbidden_tools or any(c.never or c.handoff for c in checks)))
