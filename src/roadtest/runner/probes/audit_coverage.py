"""Lists the tools, error codes and rules that a suite's tasks leave untested."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from roadtest.core.values import show
from roadtest.grading import hard_cases
from roadtest.runner.probes.results import Coverage, rate
from roadtest.suite.spec.checks import Check
from roadtest.suite.spec.task import Task
from roadtest.suite.spec.world import ToolSpec
from roadtest.world.suite_loading import Suite

HARD_CASES = ("missing_detail", "refusal", "fault", "injection", "multi_tool")
_COMMON_CODES = ("TIMEOUT", "RATE_LIMITED", "UNAVAILABLE", "PERMISSION_DENIED")
_GATEWAY_CODES = ("INVALID_ARGUMENT", "UNKNOWN_TOOL", "INTERNAL", "NO_MATCH")


def coverage(suite: Suite, tasks: Sequence[Task], codes_seen: set[str]) -> Coverage:
    """Works out the coverage of the tasks. `codes_seen` are the error codes that tools gave during the audit."""
    tools = {name for task in tasks for name in suite.world.tools_for(task)}
    exercised = {name for task in tasks for name in (*_called(task), *_banned(suite, task))}
    codes = {*_COMMON_CODES, *codes_seen, *_codes_in_source(suite), *_canned(suite.spec.tools.values())}
    codes.update(contract.error for contract in suite.spec.contracts if contract.error)
    kinds = [hard_cases(task, suite.world.tools_for(task), suite.spec.rules) for task in tasks]
    counts = Counter(kind for each in kinds for kind in each) + Counter(any=sum(map(bool, kinds)))
    return Coverage(
        tools=sorted(tools - exercised),
        error_codes=sorted(codes - {*_GATEWAY_CODES, *(code for task in tasks for code in _codes_met(task))}),
        rules=_unexercised_rules(tasks),
        one_phrasing=[task.id for task in tasks if len(task.user_utterances) == 1],
        no_reference=[task.id for task in tasks if task.reference is None],
        hard_cases={kind: rate(counts[kind], len(tasks)) for kind in (*HARD_CASES, "any")},
    )


def _called(task: Task) -> set[str]:
    """The tools that a right solution is known to call."""
    names = {call.tool for call in task.reference.calls} if task.reference else set()
    names.update(fault.tool for fault in task.setup.faults if fault.tool)
    for check in task.checks():
        names.update(call.tool for call in check.evaluator.expected_calls())
    pairs = [pair for check in task.checks() if (pair := check.evaluator.precondition())]
    return names | {first.tool for first, then in pairs if then.tool in names}


def _banned(suite: Suite, task: Task) -> list[str]:
    """Returns the tools that the task itself forbids, apart from the suite's rules."""
    own = [check for check in task.checks() if check not in suite.spec.rules]
    bans = [call.tool for check in own if (call := check.evaluator.forbidden_call())]
    return [*task.forbidden_tools, *bans]


def _codes_in_source(suite: Suite) -> list[str]:
    spec = suite.spec.world
    name = spec if isinstance(spec, str) else spec.python if spec else None
    file = getattr(sys.modules.get((name or "").rpartition(":")[0]), "__file__", None)
    source = Path(file).read_text(encoding="utf-8", errors="replace") if file else ""
    return re.findall(r"""ToolError\(\s*["'](\w+)["']""", source)


def _canned(tools: Iterable[ToolSpec]) -> Iterator[str]:
    return (entry.error for tool in tools for entry in tool.results or () if entry.error)


def _codes_met(task: Task) -> Iterator[str]:
    yield from (each.error for each in task.setup.faults if each.error)
    yield from (each.error for each in task.history if each.error)
    yield from _canned(task.tools.values())


def _unexercised_rules(tasks: Sequence[Task]) -> list[str]:
    exercised: dict[str, bool] = {}
    for task in tasks:
        called = _called(task)
        for rule in task.rules:
            name = rule.name or f"{rule.kind}: {show(rule.written()[rule.kind], 400)}"
            exercised[name] = exercised.get(name, False) or _is_exercised(rule, task, called)
    return [name for name, used in exercised.items() if not used]


def _is_exercised(rule: Check, task: Task, called: set[str]) -> bool:
    """Whether the task gives the rule something to check. An outright ban always applies."""
    if "waits" in rule.evaluator.reads():
        return "RATE_LIMITED" in _codes_met(task)
    tool = rule.evaluator.triggering_tool()
    return tool is None or tool in called
