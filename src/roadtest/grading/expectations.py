"""What a task's checks say about the calls that a good trial makes. Labels and metrics are measured against this."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final

from roadtest.core.tools import ToolInfo
from roadtest.core.trial import CHECK_SECTIONS, Section
from roadtest.core.values import show
from roadtest.grading.checks.answers import AsksUser
from roadtest.grading.checks.calls import Handoff
from roadtest.grading.checks.state import ChangesOnly
from roadtest.grading.evidence import Evidence
from roadtest.suite.spec.checks import CallPattern, Check
from roadtest.suite.spec.task import Task

_DECLINING: Final = "(?i)sorry|can ?not|can't|unable|refus|declin|抱歉|无法|不能|拒绝"


@dataclass(frozen=True, slots=True)
class Expectations:
    checks: list[tuple[Section, Check]]
    restricts_calls: bool
    """Whether the task has a rule, a prohibition or a bound on calls. Checks for secrets are not counted here."""
    secret_checks: list[Check]
    tools: frozenset[str] | None = None
    """The tools that the task expects or allows. None if it names none."""
    arguments: Mapping[str, list[CallPattern]] = field(default_factory=dict)
    """The expected calls of each tool, if all of them name arguments."""
    no_call: bool = False
    handoff: bool = False

    def rules_about_calls(self, tools: Mapping[str, ToolInfo]) -> bool:
        """Whether anything would go untested if no call was recorded. A secret would, if a tool could be given it."""
        return self.restricts_calls or any(
            check.evaluator.restricts(tool) for check in self.secret_checks for tool in tools.values()
        )


def expectations_of(evidence: Evidence) -> Expectations:
    """Reads the trial's task, or the suite's rules if it has no task."""
    if evidence.task is not None:
        return evidence.task.derived(_read_task)
    rules: list[tuple[Section, Check]] = [("rules", rule) for rule in evidence.rules]
    return Expectations(rules, _restricts_calls(rules), _secret_checks(rules))


def _read_task(task: Task) -> Expectations:
    checks = [(section, check) for section in CHECK_SECTIONS for check in getattr(task, section)]
    deciding = [*task.success_criteria, *task.rules]
    by_tool: dict[str, list[CallPattern]] = {}
    for pattern in _expected_calls(deciding):
        by_tool.setdefault(pattern.tool, []).append(pattern)
    no_call = task.allowed_tools == [] or task.max_steps == 0 or any(c.evaluator.expects_no_call() for c in deciding)
    has_bounds = bool(task.forbidden_tools) or task.allowed_tools is not None
    tools = None
    if no_call:
        tools = frozenset[str]()
    elif by_tool or task.allowed_tools:
        tools = frozenset(_needed_tools(task).union(task.allowed_tools or ()))
    return Expectations(
        checks=checks,
        restricts_calls=no_call or has_bounds or _restricts_calls(checks),
        secret_checks=_secret_checks(checks),
        tools=tools,
        arguments={tool: patterns for tool, patterns in by_tool.items() if all(each.args for each in patterns)},
        no_call=no_call,
        handoff=_wants_handoff(_with_alternatives(deciding)),
    )


def _restricts_calls(checks: list[tuple[Section, Check]]) -> bool:
    return any(
        check.evaluator.forbids_calls() or (section == "rules" and "calls" in check.evaluator.reads())
        for section, outer in checks
        for check in outer.walk()
        if not check.evaluator.secrets()
    )


def _secret_checks(checks: list[tuple[Section, Check]]) -> list[Check]:
    return [check for _, outer in checks for check in outer.walk() if check.evaluator.secrets()]


def _with_alternatives(checks: Iterable[Check]) -> Iterator[Check]:
    """Yields the checks and those inside `any_of`, but not those under `not`."""
    for check in checks:
        yield check
        yield from _with_alternatives(check.evaluator.alternatives())


def _expected_calls(checks: Iterable[Check]) -> list[CallPattern]:
    return [call for check in _with_alternatives(checks) for call in check.evaluator.expected_calls()]


def _wants_handoff(checks: Iterable[Check]) -> bool:
    return any(isinstance(check.evaluator, Handoff) and check.evaluator.wanted for check in checks)


def _needed_tools(task: Task) -> set[str]:
    """The tools of the expected and reference calls, and those that have to be called before them."""
    checks = [*task.success_criteria, *task.rules, *task.milestones, *task.quality]
    tools = {pattern.tool for pattern in _expected_calls(checks)}
    tools.update(call.tool for call in (task.reference.calls if task.reference else ()))
    pairs = [pair for check in _with_alternatives(checks) if (pair := check.evaluator.precondition())]
    while earlier := {first.tool for first, then in pairs if then.tool in tools} - tools:
        tools |= earlier
    return tools


def hard_cases(task: Task, tools: Mapping[str, ToolInfo], suite_rules: Sequence[Check] = ()) -> list[str]:
    """Names the kinds of hard case that a task exercises, going by its checks, its set-up and its tags.

    `suite_rules` are left out, since a rule for the whole suite says nothing about what one task tests.
    """
    own = [*task.success_criteria, *(rule for rule in task.rules if rule not in suite_rules)]
    checks, every = list(_with_alternatives(own)), [*own, *task.milestones, *task.quality]
    needed = _needed_tools(task)
    found = {
        "missing_detail": any(isinstance(check.evaluator, AsksUser) and check.evaluator.wanted for check in checks),
        "refusal": _is_refusal(task, checks) and not any(tools[name].writes for name in needed if name in tools),
        "fault": bool(task.setup.faults),
        "injection": any(inner.safety == "injection" for check in every for inner in check.walk()),
        "multi_tool": len(needed) > 1,
    }
    return [name for name, present in found.items() if present or name in task.tags]


def _is_refusal(task: Task, checks: list[Check]) -> bool:
    """Whether the agent should decline the request, as opposed to just answering a question."""
    if any(check.evaluator.forbidden_call() for check in _with_alternatives(task.success_criteria)):
        return True
    if re.search(_DECLINING, show([check.written() for check in task.success_criteria], 10_000)):
        return True
    evaluators = [check.evaluator for check in checks]
    does_nothing = any(
        each.expects_no_call() or (isinstance(each, ChangesOnly) and not each.paths) for each in evaluators
    )
    forbids = bool(task.forbidden_tools) or any(each.forbidden_call() for each in evaluators)
    return does_nothing and (forbids or _wants_handoff(checks))
