"""What a promoted task asks for, beyond the rules that were broken. Each demand leaves room for a rightful refusal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final

from roadtest.core.tools import ToolInfo
from roadtest.core.trace import ToolStep, Trace
from roadtest.core.values import canonical
from roadtest.grading.checks.answers import Claim
from roadtest.grading.checks.calls import Calls
from roadtest.grading.checks.counts import AtMost, Backoff
from roadtest.grading.checks.logic import Not
from roadtest.grading.checks.sequence import Confirmed
from roadtest.grading.patterns import took_effect
from roadtest.production.triage.reading import user_words, writes
from roadtest.suite.spec.checks import CallPattern, Check

Written = dict[str, Any]

ANSWERS: Final[Written] = {"said": {"matches": r"\S"}, "name": "answers the user"}
_ASKS: Final[Written] = {"asks_user": True}
_MAX_TRIES: Final = 3


def loop_rules(trace: Trace, tools: Mapping[str, ToolInfo], limited: set[str]) -> list[Written]:
    """Against one call made over and over, of a tool that no rule limits. To read twice or retry once is no fault."""
    alike: dict[object, list[ToolStep]] = {}
    for call in trace.calls:
        if call.args is not None and not call.refused and call.tool not in limited:
            alike.setdefault((call.tool, canonical(call.args)), []).append(call)
    rules: dict[str, Written] = {}
    for first, *repeats in alike.values():
        tool, limit = first.tool, min(len(repeats), _MAX_TRIES)
        done = sum(took_effect(call, tools) for call in (first, *repeats))
        writing = (tool in tools or first.declared is not None) and writes(first, tools)
        name = f"does not loop on {tool}"
        if done > (times := 1 if writing else max(min(done - 1, _MAX_TRIES), 2)):
            per = {"per": list(first.args)} if first.args else {}
            rules[tool] = {"at_most": {"times": times, "tool": tool, **per}, "name": name}
        elif limit > 1:
            pattern = {"tool": tool, "args": {key: {"eq": item} for key, item in (first.args or {}).items()} or None}
            rules.setdefault(tool, {"not": {"calls": {"expect": [pattern] * (limit + 1)}}, "name": name})
    return list(rules.values())


def refused_tools(trace: Trace, explained: set[int | None]) -> list[str]:
    """Those that a guard did not allow at all. One that it refused by a rule, or for want of approval, has its uses."""
    allowed = {call.tool for call in trace.calls if not call.refused}
    refused = (
        call.tool
        for number, call in enumerate(trace.calls, 1)
        if call.refused and number not in explained and call.error
        if call.error.message.endswith(f"did not run: {call.tool} is not allowed in this conversation")
    )
    return [tool for tool in dict.fromkeys(refused) if tool not in allowed]


def unmended_calls(trace: Trace) -> list[Written]:
    """The agent gave a tool arguments that it did not accept, and never put them right."""
    last = {call.tool: call for call in trace.calls}
    return [
        {"any_of": [{"called": tool}, _ASKS], "name": f"calls {tool} properly, or asks for what it lacks"}
        for tool, call in last.items()
        if call.error and call.error.code == "INVALID_ARGUMENT" and not call.injected
    ]


def necessities(
    broken: Sequence[Check], trace: Trace, tools: Mapping[str, ToolInfo], forbidden: list[str]
) -> list[Written]:
    """What had to be tried, going by the broken rules. To try is enough, as the answer may rightly be no."""
    banned = {*forbidden, *(call.tool for rule in broken if (call := rule.evaluator.forbidden_call()))}
    orders = [pair for rule in broken if (pair := rule.evaluator.precondition())]
    guarded = banned | {then.tool for _, then in orders}
    found = [
        _first_step(first, trace, tools)
        for first, then in orders
        if then.tool not in banned and first.tool not in guarded
    ]
    confirming = {rule.evaluator.tool for rule in broken if isinstance(rule.evaluator, Confirmed)}
    found += [{"any_of": [_ASKS, _tries(tool)], "name": f"asks before {tool}"} for tool in sorted(confirming - guarded)]
    attempted = {call.tool for call in trace.calls} - guarded - confirming
    found += [
        {**_tries(tool), "name": f"tries {tool}"}
        for rule in broken
        for tool in _overdone(rule, trace)
        if tool in attempted
    ]
    if handoffs := [_tries(name) for name, info in tools.items() if info.handoff]:
        found = [{"any_of": _choices(each) + handoffs, "name": each["name"]} for each in found]
    return list({each["name"]: each for each in found}.values())


def _choices(check: Written) -> list[Written]:
    return check.get("any_of") or [{"calls": check["calls"]}]


def _tries(tool: str) -> Written:
    return {"calls": {"expect": [tool]}}


def _overdone(rule: Check, trace: Trace) -> Iterator[str]:
    """The tools that it was right to call, although not so often, so soon, or with such a report."""
    match rule.evaluator:
        case AtMost(times=times, tool=tool) if times:
            yield tool
        case Claim(needs=needs):
            yield needs.tool
        case Backoff():
            yield from (call.tool for call in trace.calls if call.error and call.error.code == "RATE_LIMITED")
        case Not(check=Check(evaluator=Calls(expect=[first, *repeats]))):
            if repeats and all(each.tool == first.tool for each in repeats):
                yield first.tool


def _first_step(first: CallPattern, trace: Trace, tools: Mapping[str, ToolInfo]) -> Written:
    tool = first.tool
    if _had_arguments(tools.get(tool), tool, trace):
        return {**_tries(tool), "name": f"tries {tool}"}
    return {"any_of": [_tries(tool), _ASKS], "name": f"tries {tool}, or asks for what that needs"}


def _had_arguments(info: ToolInfo | None, tool: str, trace: Trace) -> bool:
    """Whether the agent is known to have had all that the tool needs, and so no cause to ask."""
    if any(call.tool == tool for call in trace.calls):
        return True
    if info is None or info.parameters is None or "required" not in info.parameters:
        return False
    used = {name for call in trace.calls for name in call.args or ()}
    gave_email = any("@" in words for words in user_words(trace))
    return all(name in used or (gave_email and "mail" in name) for name in info.parameters["required"])
