"""Builds a promoted task's canned tools: the recorded results, and made-up ones for tools that a fixed agent needs."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Final

from msgspec.structs import asdict

from roadtest.core.jsonio import dumps
from roadtest.core.matchers import OPERATORS, argument_names
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import ToolStep, Trace
from roadtest.core.values import Json, is_number, merge_patch, same
from roadtest.production.triage.failure_causes import user_words, writes
from roadtest.production.triage.fields import KeyCounts, data_keys, embedded_json, is_personal_path, name_words
from roadtest.production.triage.task_setup import Written, fold, is_fault
from roadtest.suite.spec.checks import CallPattern, Check

_TYPES: Final = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
_PLACEHOLDER: Final = {"ok": True}
_STATUS: Final = "(?i)^$|^(?:status|result|code|状态)$"
_MEANS_SUCCESS: Final = (
    r"(?i)^(?:is_?)?(?:|ok|success\w*|result|verified|valid|match\w*|found|exists|eligible|allowed|approved|confirmed"
    r"|available|active|auth\w+ed|passed|成功|通过)$"
)
_MAX_EXTRAS: Final = 10


def example_calls(others: Sequence[Trace], own: Trace, checks: Sequence[Check]) -> dict[str, ToolStep]:
    """Returns the key names and types of a successful call of each tool, taken from other traces. No value is taken.

    It covers the tools that `own` or the checks name, and a few more that a fixed agent may want.
    """
    named = {*(call.tool for call in own.calls), *(each.tool for each in _named(checks))}
    found: dict[str, ToolStep] = {}
    counts = KeyCounts(others)

    def is_field(tool: str, hidden: set[str], parent: str, key: str) -> bool:
        """A key may be another customer's name. With no second trace to compare, few inner ones are taken."""
        usual = counts.usual(tool, parent)
        return key not in hidden and (not parent or is_personal_path((key,)) if usual is None else key in usual)

    for trace in others:
        for call in trace.executed_calls:
            if call.tool in found or call.error or call.injected or call.captured != "result":
                continue
            if call.tool in named or len(found.keys() - named) < _MAX_EXTRAS:
                hidden = data_keys(trace, name_words(trace))
                shape = partial(_shape, is_field=partial(is_field, call.tool, hidden))
                args = {name: shape(item, key=name) for name, item in (call.args or {}).items() if name not in hidden}
                result = shape(call.result)
                found[call.tool] = ToolStep(tool=call.tool, args=args, result=result, declared=call.declared)
    return found


@dataclass(slots=True)
class MockToolBuilder:
    """Writes the canned tools of one task."""

    trace: Trace
    tools: Mapping[str, ToolInfo]
    """What the suite knows of the tools."""
    checks: Sequence[Check]
    """The task's checks and the suite's rules."""
    examples: Mapping[str, ToolStep]
    """From `example_calls`."""
    made_up: list[str] = field(default_factory=list)
    """The tools whose results `written` had to make up."""

    def wanted(self) -> dict[str, CallPattern]:
        """Returns the tools that need a successful result which the trace does not show."""
        calls = self.trace.calls
        answered = {call.tool for call in calls if _shows_an_answer(call, calls)}
        answered -= {c.tool for c in calls if c.error and c.error.code == "INVALID_ARGUMENT"} - _with_success(calls)
        patterns = [CallPattern(tool=call.tool) for call in calls]
        patterns += sorted(_named(self.checks), key=lambda each: each.result is not None)
        return {each.tool: each for each in patterns if each.tool not in answered}

    def written(self) -> dict[str, Written]:
        calls, wanted = self.trace.calls, self.wanted()
        tools = {}
        for name in dict.fromkeys([*(call.tool for call in calls), *wanted, *self.examples]):
            own = [call for call in calls if call.tool == name]
            shown = [call for call in own if _shows_an_answer(call, calls)]
            results = _results(shown, self._sources())
            if name in wanted or not results:
                results = [*_rejections(shown), {"returns": self._success(name, wanted.get(name))}]
            tools[name] = self._description(name, own or [self.examples.get(name) or ToolStep(tool=name)])
            tools[name] |= results[0] if results[0].keys() == {"returns"} else {"results": results}
        return tools

    def _sources(self) -> str:
        return fold(" ".join(user_words(self.trace)) + dumps([call.result for call in self.trace.calls]).decode())

    def _success(self, name: str, pattern: CallPattern | None) -> Json:
        if (hidden := next((c for c in self.trace.calls if c.tool == name and c.real_result), None)) is not None:
            return hidden.real_result
        self.made_up.append(name)
        required = None if pattern is None or pattern.result is None else _example(pattern.result)
        if name not in self.examples:
            return _PLACEHOLDER if required is None else required
        example = self.examples[name]
        own = {key: item for call in reversed(self.trace.calls) for key, item in (call.args or {}).items()}
        result = example.result
        if isinstance(result, dict):  # such as the order's id, which a tool often echoes
            result = {key: own[key] if type(own.get(key)) is type(item) else item for key, item in result.items()}
        return result if required is None else merge_patch(result, required)

    def _description(self, name: str, calls: list[ToolStep]) -> Written:
        """Describes a tool as far as the suite does not. The schema is open, since a fix may add an argument."""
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
    """Whether the trace shows the tool's own answer to a call, which may be an error."""
    if not call.executed:
        return False
    return (call.captured == "result" or call.error is not None) and not (call.refused or is_fault(call, calls))


def _with_success(calls: list[ToolStep]) -> set[str]:
    return {call.tool for call in calls if call.executed and call.error is None}


def _named(checks: Iterable[Check]) -> Iterator[CallPattern]:
    """Yields every call that the checks name. A suite whose rule names a tool that no task has does not load."""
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


def _is_exact(value: Json) -> bool:
    """Whether an argument is an id or the like, which any agent would spell in the same way."""
    return is_number(value) or (isinstance(value, str) and re.fullmatch(r"[!-~]{1,64}|\S{1,6}", value) is not None)


def _results(calls: list[ToolStep], sources: str) -> list[Written]:
    """Returns canned results, chosen by the arguments that came from the user or a tool, and then by order."""
    groups: dict[str, tuple[Written, list[Written]]] = {}
    for call in (call for call in calls if not _is_rejected(call)):
        args = {key: item for key, item in (call.args or {}).items() if _is_exact(item) and fold(str(item)) in sources}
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


def _shape(value: Json, is_field: Callable[[str, str], bool], key: str = "") -> Json:
    """Returns a value with the same types and field names, and nothing else in common."""
    if (inner := embedded_json(value)) is not value:
        return dumps(_shape(inner, is_field, key)).decode()
    if isinstance(value, dict):
        return {name: _shape(item, is_field, name) for name, item in value.items() if is_field(key, name)}
    if isinstance(value, list):
        return [_shape(item, is_field, key) for item in value[:1]]
    if isinstance(value, bool):
        return re.search(_MEANS_SUCCESS, key) is not None
    if isinstance(value, str):
        return "ok" if re.search(_STATUS, key) else "unknown"
    return None if value is None else type(value)(0 if re.search(_STATUS, key) else 1)


def _example(matcher: Json) -> Json:
    """Returns a value that the matcher accepts, for the matchers that suggest one."""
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
