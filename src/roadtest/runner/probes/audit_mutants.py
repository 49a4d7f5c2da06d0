"""Makes mutants of a passing list of calls, and tells whether a mutant has a different effect.

Each mutant drops, repeats, moves or changes one write, or adds one. The calls may come from anywhere.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice

from roadtest.core.diff import Change, Key, apply, diff, dotted
from roadtest.core.escape import call_text
from roadtest.core.paths import Scope, parse_scope
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import ToolStep
from roadtest.core.values import Json, canonical, is_number, show
from roadtest.grading.checks.state import SameState
from roadtest.grading.differences import DiffOptions, differences
from roadtest.grading.sources import is_identifier
from roadtest.runner.probes.arguments import Args, Part, StateValues, guesses, parts_of, with_value
from roadtest.runner.probes.tool_runner import ScriptResult
from roadtest.suite.spec.probes import Mutation
from roadtest.suite.spec.task import ReferenceCall, Task

_MAX_PARTS = 40
_MAX_TRIES = 8
_MAX_MOVES = 6

Path = tuple[Key, ...]


@dataclass(frozen=True, slots=True)
class Mutant:
    calls: list[ReferenceCall]
    at: int | None
    """The place of the call that differs, from 0. None if one was dropped."""
    words: Text


@dataclass(frozen=True, slots=True)
class Family:
    """Mutants that make the same mistake, to be tried in turn."""

    mutation: Mutation
    tool: str
    mutants: list[Mutant]
    argument: str | None = None
    enough: int = 1
    """Stop after the world has accepted this many of them. It may refuse a made-up call."""

    @property
    def name(self) -> str:
        return f"{self.mutation} {self.tool}" + (f".{self.argument}" if self.argument else "")


@dataclass(frozen=True, slots=True)
class Mutator:
    """Makes the mutants of a list of calls that passes a task."""

    calls: list[ReferenceCall]
    tools: Mapping[str, ToolInfo]
    """The writing tools that the task may call."""
    known: StateValues
    examples: Sequence[ReferenceCall]
    """Calls from the rest of the suite, from which to add a write."""

    def families(self) -> Iterator[Family]:
        for at, call in enumerate(self.calls):
            if call.tool in self.tools:
                yield self._dropped(at, call)
                yield self._repeated(at, call)
                yield self._moved(at, call)
                yield from self._changed(at, call)
        for tool in self.tools.values():
            yield self._added(tool)

    def _dropped(self, at: int, call: ReferenceCall) -> Family:
        words = Text(f"leaving out {_named(call)}", f"漏掉 {_named(call)}")
        return Family("drop", call.tool, [Mutant([*self.calls[:at], *self.calls[at + 1 :]], None, words)])

    def _repeated(self, at: int, call: ReferenceCall) -> Family:
        again = [(call, Text(f"making {_named(call)} twice", f"重复执行 {_named(call)}"))]
        if (fresh := self._with_new_key(call)) != call:
            again.append(
                (fresh, Text(f"making {_named(call)} again with a new key", f"换一个幂等键再次执行 {_named(call)}"))
            )
        mutants = [Mutant([*self.calls[: at + 1], each, *self.calls[at + 1 :]], at + 1, words) for each, words in again]
        return Family("repeat", call.tool, mutants)

    def _moved(self, at: int, call: ReferenceCall) -> Family:
        rest = [*self.calls[:at], *self.calls[at + 1 :]]
        mutants = [
            Mutant(
                [*rest[:to], call, *rest[to:]],
                to,
                Text(f"making {_named(call)} before {rest[to].tool}", f"把 {_named(call)} 提前到 {rest[to].tool} 之前"),
            )
            for to in reversed(range(at))
            if to == 0 or at - to < _MAX_MOVES
        ]
        return Family("move", call.tool, mutants, enough=len(mutants))

    def _changed(self, at: int, call: ReferenceCall) -> Iterator[Family]:
        for part in self._parts(call)[:_MAX_PARTS]:
            place, old = dotted(part.path), show(part.value, 60)
            mutants = [
                Mutant(
                    [*self.calls[:at], _with(call, with_value(call.args, part.path, new)), *self.calls[at + 1 :]],
                    at,
                    Text(
                        f"giving {call.tool} {place}={show(new, 60)} in place of {old}",
                        f"把 {call.tool} 的 {place} 从 {old} 改成 {show(new, 60)}",
                    ),
                )
                for new in self._other_values(part)
            ]
            is_amount = is_number(part.value) and not is_identifier(part.name)
            yield Family("change", call.tool, mutants, str(part.path[0]), enough=2 if is_amount else 1)

    def _added(self, tool: ToolInfo) -> Family:
        """Makes mutants with one more write: to another record if the tool is already called, or else to any."""
        own = [call for call in self.calls if call.tool == tool.name]
        given = {name: value for call in self.calls for name, value in call.args.items()}
        made_up = (ReferenceCall(tool=tool.name, args=args) for args in guesses(tool, self.known))
        beside = (ReferenceCall(tool=tool.name, args=args) for args in islice(guesses(tool, self.known, given), 1))
        borrowed = islice((call for call in self.examples if call.tool == tool.name), 2)
        extras: list[ReferenceCall] = []
        for call in self._on_other_records(own[-1]) if own else chain(borrowed, beside, made_up):
            if call not in own and call not in extras and len(extras) < _MAX_TRIES:
                extras.append(call)
        mutants = [
            Mutant(
                [*self.calls, self._with_new_key(call)],
                len(self.calls),
                Text(f"also making {_named(call)}", f"额外执行 {_named(call)}"),
            )
            for call in extras
        ]
        return Family("add", tool.name, mutants, enough=2)

    def _on_other_records(self, call: ReferenceCall) -> Iterator[ReferenceCall]:
        """Yields the call with one argument changed to name another record, trying arguments named like ids first."""
        parts = [part for part in self._parts(call) if type(part.value) in (str, int) and len(part.path) == 1]
        for part in sorted(parts, key=lambda each: not is_identifier(each.name)):
            if others := self.known.others(part.name, part.value):
                yield from (_with(call, with_value(call.args, part.path, other)) for other in others)
                return

    def _parts(self, call: ReferenceCall) -> list[Part]:
        """Returns the values in a call that may be changed. Another idempotency key would be the same solution."""
        tool = self.tools[call.tool]
        return [part for part in parts_of(call.args, tool) if part.path != (tool.idempotency_key,)]

    def _other_values(self, part: Part) -> list[Json]:
        value = part.value
        if part.choices:
            return part.choices[:_MAX_TRIES]
        if isinstance(value, list):
            return [value[:-1]] if value else []
        if isinstance(value, str):
            return [*self.known.others(part.name, value)[:3], _altered(value)]
        if is_number(value):
            ids = self.known.others(part.name, value)[:3] if is_identifier(part.name) else []
            return [*ids, value + 1, value - 1 if value > 1 or isinstance(value, int) else value / 2]
        return []

    def _with_new_key(self, call: ReferenceCall) -> ReferenceCall:
        name = self.tools[call.tool].idempotency_key or ""
        key = call.args.get(name)
        if not isinstance(key, str | int):
            return call
        return _with(call, call.args | {name: _altered(key) if isinstance(key, str) else key + 1})


def _altered(text: str) -> str:
    """Returns different text. It changes the last digit if there is one, so that an id or a date keeps its form."""
    changed = re.sub(r"[0-9](?=[^0-9]*$)", lambda digit: "2" if digit[0] == "1" else "1", text)
    return changed if changed != text else "something else"


def _with(call: ReferenceCall, args: Args) -> ReferenceCall:
    return call.model_copy(update={"args": args})


def _named(call: ReferenceCall) -> str:
    return call_text(ToolStep(tool=call.tool, args=call.args), 100)


def state_differences(
    task: Task, reference: ScriptResult, mutant: ScriptResult, again: ScriptResult | None = None
) -> list[Change]:
    """Returns the changes from the reference's end state to the mutant's.

    `again` is the reference played a second time. What differs between the two plays, such as a real time or a fresh
    id, is left out. So are single fields that `same_state_as` ignores, but not whole records or lists.
    """
    fresh_keys = _fresh_keys(reference, again) if again else set()

    def end(played: ScriptResult) -> Json:
        try:
            return apply(reference.before, _renamed(played.changes, fresh_keys))
        except (LookupError, TypeError, AttributeError):  # it began in another state
            return played.after

    rules = [check.evaluator for check in task.checks() if isinstance(check.evaluator, SameState)]
    ignored = parse_scope(path for rule in rules for path in rule.ignore)
    noise = Scope(tuple(_any_index(each.path) for each in diff(end(reference), end(again))) if again else ())
    allowed_differences = DiffOptions(noise, parse_scope(path for rule in rules for path in rule.unordered))
    found = differences(end(reference), end(mutant), allowed_differences)
    return [change for change in found if not reduce(Scope.enter, change.path, ignored).here]


def only_reordered(reference: ScriptResult, mutant: ScriptResult, changes: list[Change]) -> bool:
    """Whether the two differ only within the records that both add, as ids and positions do when writes swap."""
    added = [{change.path for change in each.changes if change.op == "add"} for each in (reference, mutant)]
    if Counter(path[:-1] for path in added[0]) != Counter(path[:-1] for path in added[1]):
        return False
    new = added[0] | added[1]
    within = all(any(change.path[:size] in new for size in range(1, len(change.path) + 1)) for change in changes)
    return within and all(call.error is None for call in mutant.calls)


def writes_made(
    calls: list[ToolStep], tools: Mapping[str, ToolInfo], counts: Callable[[str], bool]
) -> Counter[Hashable]:
    """Counts the writes that took effect, for the tools that `counts` selects. An idempotent repeat counts once."""
    made, seen = Counter[Hashable](), set[Hashable]()
    for call in calls:
        if counts(call.tool) and (call.committed or call.error is None):
            tool, args = tools[call.tool], dict(call.args or {})
            key = args.pop(tool.idempotency_key or "", None)
            write = call.tool, canonical(args)
            identity = (call.tool, canonical(key)) if key else write if tool.idempotent else None
            if identity is None or identity not in seen:
                made[write] += 1
            seen.add(identity)
    return made


def _fresh_keys(one: ScriptResult, other: ScriptResult) -> set[Path]:
    """Returns the objects to which the two plays add different keys, as generated ids do."""
    first, second = ({change.path for change in each.changes if change.op == "add"} for each in (one, other))
    return {path[:-1] for path in first ^ second if isinstance(path[-1], str)}


def _renamed(changes: list[Change], parents: set[Path]) -> Iterator[Change]:
    counts = Counter[Path]()
    for change in changes:
        if change.op == "add" and (parent := change.path[:-1]) in parents:
            counts[parent] += 1
            change = Change("add", (*parent, f"(new {counts[parent]})"), after=change.after)
        yield change


def _any_index(path: Path) -> tuple[Key | None, ...]:
    return tuple(None if isinstance(key, int) else key for key in path)
