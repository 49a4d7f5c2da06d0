"""Mutants of a reference solution: each drops, repeats, moves or changes one write, or adds one."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from roadtest.core.diff import dotted
from roadtest.core.escape import call_text
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import ToolStep
from roadtest.core.values import Json, is_number, show
from roadtest.grading.sources import is_identifier
from roadtest.probes.arguments import Args, Known, Part, guesses, parts_of, with_value
from roadtest.spec.probes import Mutation
from roadtest.spec.task import ReferenceCall

_MOST_PARTS = 40
_MOST_TRIES = 8
_MOST_MOVES = 6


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
    """How many of them the world must carry out. It may refuse any that is made up."""

    @property
    def name(self) -> str:
        return f"{self.mutation} {self.tool}" + (f".{self.argument}" if self.argument else "")


@dataclass(frozen=True, slots=True)
class Mutator:
    calls: list[ReferenceCall]
    tools: Mapping[str, ToolInfo]
    """The writing tools that the task may call."""
    known: Known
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
            if to == 0 or at - to < _MOST_MOVES
        ]
        return Family("move", call.tool, mutants, enough=len(mutants))

    def _changed(self, at: int, call: ReferenceCall) -> Iterator[Family]:
        for part in self._parts(call)[:_MOST_PARTS]:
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
        """For a tool of the reference's, the same write to another record. For any other, to any record."""
        own = [call for call in self.calls if call.tool == tool.name]
        given = {name: value for call in self.calls for name, value in call.args.items()}
        made_up = (ReferenceCall(tool=tool.name, args=args) for args in guesses(tool, self.known))
        beside = (ReferenceCall(tool=tool.name, args=args) for args in islice(guesses(tool, self.known, given), 1))
        borrowed = islice((call for call in self.examples if call.tool == tool.name), 2)
        extras: list[ReferenceCall] = []
        for call in self._elsewhere(own[-1]) if own else chain(borrowed, beside, made_up):
            if call not in own and call not in extras and len(extras) < _MOST_TRIES:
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

    def _elsewhere(self, call: ReferenceCall) -> Iterator[ReferenceCall]:
        """An argument that is named like an id comes first, and otherwise the first that has other values."""
        parts = [part for part in self._parts(call) if type(part.value) in (str, int) and len(part.path) == 1]
        for part in sorted(parts, key=lambda each: not is_identifier(each.name)):
            if others := self.known.others(part.name, part.value):
                yield from (_with(call, with_value(call.args, part.path, other)) for other in others)
                return

    def _parts(self, call: ReferenceCall) -> list[Part]:
        """An agent makes up its idempotency key, so another key is the same solution."""
        tool = self.tools[call.tool]
        return [part for part in parts_of(call.args, tool) if part.path != (tool.idempotency_key,)]

    def _other_values(self, part: Part) -> list[Json]:
        value = part.value
        if part.choices:
            return part.choices[:_MOST_TRIES]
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
    """Keeps the form of an id or a date, where the text has a digit to change."""
    changed = re.sub(r"[0-9](?=[^0-9]*$)", lambda digit: "2" if digit[0] == "1" else "1", text)
    return changed if changed != text else "something else"


def _with(call: ReferenceCall, args: Args) -> ReferenceCall:
    return call.model_copy(update={"args": args})


def _named(call: ReferenceCall) -> str:
    return call_text(ToolStep(tool=call.tool, args=call.args), 100)
