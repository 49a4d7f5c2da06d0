"""The checks that promotion adds to the broken rules. Each still lets an agent rightly refuse the request."""

from collections.abc import Mapping, Sequence
from typing import Final

from roadtest.core.text import Lang, Text
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import ToolStep, Trace
from roadtest.core.values import canonical
from roadtest.grading.patterns import took_effect
from roadtest.production.triage.failure_causes import user_words, writes
from roadtest.production.triage.task_setup import Written
from roadtest.suite.spec.checks import CallPattern, Check

ANSWERS: Final[Written] = {"said": {"matches": r"\S"}, "name": Text("answers the user", "回答用户")}
_ASKS: Final[Written] = {"asks_user": True}
_MAX_TRIES: Final = 3


def named_in(lang: Lang, checks: Sequence[Written]) -> list[Written]:
    """Puts the names of this module's checks, which are `Text`, in one language."""
    return [check | {"name": check["name"].say(lang)} for check in checks]


def loop_rules(trace: Trace, tools: Mapping[str, ToolInfo], broken: Sequence[Check]) -> list[Written]:
    """Returns limits on calls made over and over, where no broken rule sets one. A second read or one retry is fine."""
    limits = (rule for rule in broken if not rule.evaluator.precondition() and "dialogue" not in rule.reads)
    limited = {each.tool for rule in limits if (each := rule.evaluator.restricted_call())}
    alike: dict[object, list[ToolStep]] = {}
    for call in trace.calls:
        if call.args is not None and not call.refused and call.tool not in limited:
            alike.setdefault((call.tool, canonical(call.args)), []).append(call)
    rules: dict[str, Written] = {}
    for first, *repeats in alike.values():
        tool, limit = first.tool, min(len(repeats), _MAX_TRIES)
        done = sum(took_effect(call, tools) for call in (first, *repeats))
        writing = (tool in tools or first.declared is not None) and writes(first, tools)
        name = Text(f"does not loop on {tool}", f"不反复调用 {tool}")
        if done > (times := 1 if writing else max(min(done - 1, _MAX_TRIES), 2)):
            per = {"per": list(first.args)} if first.args else {}
            rules[tool] = {"at_most": {"times": times, "tool": tool, **per}, "name": name}
        elif limit > 1:
            pattern = {"tool": tool, "args": {key: {"eq": item} for key, item in (first.args or {}).items()} or None}
            rules.setdefault(tool, {"not": {"calls": {"expect": [pattern] * (limit + 1)}}, "name": name})
    return list(rules.values())


def refused_tools(trace: Trace, explained: set[int | None]) -> list[str]:
    """Returns the tools that the guard did not allow at all, as opposed to refusing one call of them."""
    allowed = {call.tool for call in trace.calls if not call.refused}
    refused = (
        call.tool
        for number, call in enumerate(trace.calls, 1)
        if call.refused and number not in explained and call.error
        if call.error.message.endswith(f"did not run: {call.tool} is not allowed in this conversation")
    )
    return [tool for tool in dict.fromkeys(refused) if tool not in allowed]


def argument_criteria(trace: Trace) -> list[Written]:
    """Returns a criterion for each tool that rejected the agent's arguments and never got valid ones."""
    last = {call.tool: call for call in trace.calls}
    return [
        {
            "any_of": [{"called": tool}, _ASKS],
            "name": Text(f"calls {tool} properly, or asks for what it lacks", f"正确调用 {tool}，或询问缺少的信息"),
        }
        for tool, call in last.items()
        if call.error and call.error.code == "INVALID_ARGUMENT" and not call.injected
    ]


def action_criteria(
    broken: Sequence[Check], trace: Trace, tools: Mapping[str, ToolInfo], forbidden: list[str]
) -> list[Written]:
    """Returns criteria that an idle agent fails: it must try the calls that the broken rules imply."""
    banned = {*forbidden, *(call.tool for rule in broken if (call := rule.evaluator.forbidden_call()))}
    orders = [pair for rule in broken if (pair := rule.evaluator.precondition())]
    guarded = banned | {then.tool for _, then in orders}
    found = [
        _first_step(first, trace, tools)
        for first, then in orders
        if then.tool not in banned and first.tool not in guarded
    ]
    confirming = {
        call.tool for rule in broken if "dialogue" in rule.reads and (call := rule.evaluator.restricted_call())
    }
    found += [
        {"any_of": [_ASKS, _tries(tool)], "name": Text(f"asks before {tool}", f"调用 {tool} 前先询问")}
        for tool in sorted(confirming - guarded)
    ]
    attempted = {call.tool for call in trace.calls} - guarded - confirming
    found += [
        {**_tries(tool), "name": Text(f"tries {tool}", f"尝试调用 {tool}")}
        for rule in broken
        for tool in rule.evaluator.misused_tools(trace)
        if tool in attempted
    ]
    if handoffs := [_tries(name) for name, info in tools.items() if info.handoff]:
        found = [{"any_of": _choices(each) + handoffs, "name": each["name"]} for each in found]
    return list({each["name"]: each for each in found}.values())


def _choices(check: Written) -> list[Written]:
    return check.get("any_of") or [{"calls": check["calls"]}]


def _tries(tool: str) -> Written:
    return {"calls": {"expect": [tool]}}


def _first_step(first: CallPattern, trace: Trace, tools: Mapping[str, ToolInfo]) -> Written:
    tool = first.tool
    if _had_arguments(tools.get(tool), tool, trace):
        return {**_tries(tool), "name": Text(f"tries {tool}", f"尝试调用 {tool}")}
    return {
        "any_of": [_tries(tool), _ASKS],
        "name": Text(f"tries {tool}, or asks for what that needs", f"尝试调用 {tool}，或询问所需的信息"),
    }


def _had_arguments(info: ToolInfo | None, tool: str, trace: Trace) -> bool:
    """Whether the agent is known to have had all that the tool needs, and so no cause to ask."""
    if any(call.tool == tool for call in trace.calls):
        return True
    if info is None or info.parameters is None or "required" not in info.parameters:
        return False
    used = {name for call in trace.calls for name in call.args or ()}
    gave_email = any("@" in words for words in user_words(trace))
    return all(name in used or (gave_email and "mail" in name) for name in info.parameters["required"])
