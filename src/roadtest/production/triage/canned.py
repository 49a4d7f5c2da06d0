"""Canned tools: a trace's own results, and as much as is known of those that a fixed agent will need."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from msgspec.structs import asdict, replace

from roadtest.core.jsonio import dumps
from roadtest.core.matchers import OPERATORS, argument_names
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import ToolStep, Trace
from roadtest.core.values import Json, is_number, same
from roadtest.grading.patterns import CallMatcher
from roadtest.production.triage.reading import user_words, writes
from roadtest.production.triage.scene import fold, is_fault
from roadtest.suite.spec.checks import CallPattern, Check

Written = dict[str, Any]

_TYPES: Final = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
_PLACEHOLDER: Final = {"ok": True}
_STATUS: Final = "(?i)^$|status|state|result|code|currency|状态"
_MAX_EXTRAS: Final = 10


@dataclass(slots=True)
class Canning:
    """`tools` is what the suite knows; `checks` are the task's, and the suite's rules."""

    trace: Trace
    tools: Mapping[str, ToolInfo]
    checks: Sequence[Check]
    lent: dict[str, ToolStep] = field(default_factory=dict)
    """A successful call from another trace, for tools of which this one shows none."""
    guessed: list[str] = field(default_factory=list)
    """The tools whose results were made up."""

    def wanted(self) -> dict[str, CallPattern]:
        """The tools that need a successful result which the trace does not show."""
        calls = self.trace.calls
        answered = {call.tool for call in calls if _shows_an_answer(call, calls)}
        answered -= {c.tool for c in calls if c.error and c.error.code == "INVALID_ARGUMENT"} - _with_success(calls)
        patterns = [CallPattern(tool=call.tool) for call in calls]
        patterns += sorted(_named(self.checks), key=lambda each: each.result is not None)
        return {each.tool: each for each in patterns if each.tool not in answered}

    def borrow(self, others: Iterable[Trace]) -> None:
        """Calls about the same things as this trace. For a wanted tool any call will do, but only for its shape."""
        wanted, own = self.wanted(), {call.tool for call in self.trace.calls}
        known = self._sources() + fold(dumps([call.args for call in self.trace.calls]).decode())
        shapes: dict[str, ToolStep] = {}
        for call in (call for trace in others for call in trace.calls):
            if call.tool in self.lent or call.error or call.injected or call.captured != "result":
                continue
            if call.tool in wanted and CallMatcher(wanted[call.tool]).succeeded(call) is not True:
                continue
            if call.tool not in wanted and (call.tool in own or len(self.lent) >= _MAX_EXTRAS):
                continue
            if _is_about(call, known):
                self.lent[call.tool] = call
            elif call.tool in wanted and call.tool not in shapes:
                shapes[call.tool] = replace(call, result=_blanked(call.result, self._swaps(call)))
        for tool, call in shapes.items():
            if CallMatcher(wanted[tool]).succeeded(call) is True:
                self.lent.setdefault(tool, call)

    def _swaps(self, other: ToolStep) -> list[tuple[Json, Json]]:
        own = {key: item for call in reversed(self.trace.calls) for key, item in (call.args or {}).items()}
        return [(item, own[key]) for key, item in (other.args or {}).items() if key in own and _names(item)]

    def written(self) -> dict[str, Written]:
        calls, wanted = self.trace.calls, self.wanted()
        tools = {}
        for name in dict.fromkeys([*(call.tool for call in calls), *wanted, *self.lent]):
            own = [call for call in calls if call.tool == name]
            shown = [call for call in own if _shows_an_answer(call, calls)]
            results = _results(shown, self._sources())
            if name in wanted or not results:
                results = [*_rejections(shown), {"returns": self._success(name, wanted.get(name))}]
            tools[name] = self._description(name, own or [self.lent.get(name) or ToolStep(tool=name)])
            tools[name] |= results[0] if results[0].keys() == {"returns"} else {"results": results}
        return tools

    def _sources(self) -> str:
        return fold(" ".join(user_words(self.trace)) + dumps([call.result for call in self.trace.calls]).decode())

    def _success(self, name: str, pattern: CallPattern | None) -> Json:
        if (hidden := next((c for c in self.trace.calls if c.tool == name and c.real_result), None)) is not None:
            return hidden.real_result
        if (lent := self.lent.get(name)) is not None:
            return lent.result
        self.guessed.append(name)
        return _PLACEHOLDER if pattern is None or pattern.result is None else _example(pattern.result)

    def _description(self, name: str, calls: list[ToolStep]) -> Written:
        """What the suite does not say of the tool already. The schema is open, since a fix may add an argument."""
        kinds: dict[str, set[str | None]] = {key: set() for key in _argument_names(name, self.checks)}
        for call in calls:
            for key, item in (call.args or {}).items() if not _is_rejected(call) else ():
                kinds.setdefault(key, set()).add(_TYPES.get(type(item)))
        info, spec = self.tools.get(name), {}
        if kinds and (info is None or not set(kinds) <= set(info.argument_names or kinds)):
            types = {
                key: {"type": min(map(str, seen))} if len(seen) == 1 and None not in seen else {}
                for key, seen in kinds.items()
            }
            known = (info and info.parameters and info.parameters.get("properties")) or {}
            spec["parameters"] = {"type": "object", "properties": types | known, "additionalProperties": True}
        if info is None:
            declared = asdict(calls[0].declared) if calls[0].declared else {"writes": writes(calls[0], self.tools)}
            return spec | {key: item for key, item in declared.items() if item}
        return spec


def _shows_an_answer(call: ToolStep, calls: list[ToolStep]) -> bool:
    """An error is an answer too, also where the log has no result beside it."""
    return (call.captured == "result" or call.error is not None) and not (call.refused or is_fault(call, calls))


def _with_success(calls: list[ToolStep]) -> set[str]:
    return {call.tool for call in calls if call.error is None}


def _named(checks: Iterable[Check]) -> Iterator[CallPattern]:
    """Every call that the checks speak of. A suite whose rule names a tool that no task has does not load."""
    for check in checks:
        for inner in check.walk():
            never = inner.evaluator.forbidden_call()
            for mention in inner.evaluator.mentions():
                yield CallPattern(tool=mention.tool) if never else mention.call


def _argument_names(tool: str, checks: Sequence[Check]) -> Iterator[str]:
    for pattern in _named(checks):
        yield from argument_names(pattern.args) if pattern.tool == tool and pattern.args else ()
    for mention in (mention for check in checks for mention in check.mentions()):
        yield from mention.arguments if mention.tool == tool else ()


def _is_rejected(call: ToolStep) -> bool:
    return call.error is not None and call.error.code == "INVALID_ARGUMENT"


def _rejections(calls: list[ToolStep]) -> list[Written]:
    entries = ({"args": {"eq": call.args}, **_outcome(call)} for call in calls if call.args is not None)
    return list({repr(entry["args"]): entry for entry in entries}.values())


def _names(value: Json) -> bool:
    """It picks something out, so any agent would give it in the same words."""
    return is_number(value) or (isinstance(value, str) and re.fullmatch(r"[!-~]{1,64}|\S{1,6}", value) is not None)


def _results(calls: list[ToolStep], sources: str) -> list[Written]:
    """Entries that go by the arguments which came from the user or a tool, and by turn where those are equal."""
    groups: dict[str, tuple[Written, list[Written]]] = {}
    for call in (call for call in calls if not _is_rejected(call)):
        args = {key: item for key, item in (call.args or {}).items() if _names(item) and fold(str(item)) in sources}
        if len(calls) == 1 and (named := {key: item for key, item in args.items() if isinstance(item, str)}):
            args = named  # a fix may well change an amount
        groups.setdefault(repr(sorted(args.items())), (args, []))[1].append(_outcome(call))
    entries = _rejections([call for call in calls if _is_rejected(call)])
    for args, outcomes in sorted(groups.values(), key=lambda group: -len(group[0])):
        while len(outcomes) > 1 and same(outcomes[-1], outcomes[-2]):
            outcomes.pop()
        key = {"args": args} if args else {}
        entries += [*({**key, "times": 1, **each} for each in outcomes[:-1]), {**key, **outcomes[-1]}]
    return entries


def _outcome(call: ToolStep) -> Written:
    if call.error is None:
        return {"returns": call.result}
    return {"error": call.error.code, "message": call.error.message or None}


def _is_about(call: ToolStep, known: str) -> bool:
    names = [fold(item) for item in (call.args or {}).values() if isinstance(item, str)]
    return any(len(name) > 2 for name in names) and all(name in known for name in names)


def _blanked(value: Json, swaps: list[tuple[Json, Json]], key: str = "") -> Json:
    """Another user's result without that user: flags, numbers and statuses stay, and echoed arguments become ours."""
    if isinstance(value, dict):
        return {name: _blanked(item, swaps, name) for name, item in value.items() if not re.search(r"\d{3}|@", name)}
    if isinstance(value, list):
        return []
    stays = not isinstance(value, str) or (re.search(_STATUS, key) and re.fullmatch(r"[^\W\d]{1,20}", value))
    return next((new for old, new in swaps if same(old, value)), value if stays else "unknown")


def _example(matcher: Json) -> Json:
    """A value that the matcher accepts, for the matchers that suggest one."""
    if isinstance(matcher, list):
        return [_example(item) for item in matcher]
    if not isinstance(matcher, dict):
        return matcher
    if not matcher or not OPERATORS.issuperset(matcher):
        fields = (pair for pair in matcher.items() if pair[1] != {"absent": True})
        return {key: _example(item) for key, item in fields}
    if "fields" in matcher:
        return {key: _example(item) for key, item in matcher["fields"].items()}
    if choices := matcher.get("one_of"):
        return _example(choices[0])
    for operator, step in (("gt", 1), ("lt", -1)):
        if is_number(matcher.get(operator)):
            return matcher[operator] + step
    plain = ("eq", "gte", "lte", "contains", "like", "unordered", "matches")
    return next((matcher[operator] for operator in plain if operator in matcher), True)
