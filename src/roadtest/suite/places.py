"""Where each value of a file stands, so that a mistake found at any later step can name its line."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from roadtest.core.errors import InputError, Problem
from roadtest.core.values import MAX_DEPTH

TOO_DEEP = f"nested deeper than {MAX_DEPTH} levels"

Loc = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""


class Node:
    """One value's position. `text` is a number as it was typed, and `key` the user's name for a renamed key."""

    __slots__ = ("_children", "key", "line", "text")

    def __init__(
        self, line: int, children: Mapping[Any, "Node"] | None = None, text: str | None = None, key: str | None = None
    ) -> None:
        self.line = line
        self._children = children
        self.text = text
        self.key = key

    def children(self) -> Mapping[Any, "Node"]:
        return {} if self._children is None else self._children

    def child(self, key: str | int) -> "Node":
        """A value that the file does not hold stands where its parent does."""
        return self.children().get(key) or Node(self.line)


@dataclass(slots=True)
class Log:
    """Collects every mistake of one load, each once."""

    errors: dict[Problem, None] = field(default_factory=dict)
    warnings: dict[Problem, None] = field(default_factory=dict)

    def add(self, *problems: Problem) -> None:
        self.errors.update(dict.fromkeys(problems))

    def warn(self, problem: Problem) -> None:
        self.warnings[problem] = None

    def raise_errors(self) -> None:
        if self.errors:
            raise InputError(*in_file_order(self.errors))


def in_file_order(problems: Mapping[Problem, None]) -> list[Problem]:
    files = {file: rank for rank, file in enumerate(dict.fromkeys(problem.file for problem in problems))}
    return sorted(problems, key=lambda problem: (files[problem.file], problem.line or 0))


class Place(NamedTuple):
    """A value's place in a file. Lines are looked up only when asked for."""

    file: str
    root: Node
    log: Log
    loc: Loc = ()

    def at(self, *loc: str | int) -> "Place":
        return Place(self.file, self.root, self.log, self.loc + loc)

    def rooted(self, root: Node) -> "Place":
        return Place(self.file, root, self.log)

    @property
    def node(self) -> Node:
        node = self.root
        for part in self.loc:
            node = node.child(part)
        return node

    @property
    def key(self) -> str | None:
        """The nearest key that is in the file, as the user spelt it."""
        node, key = self.root, None
        for part in self.loc:
            if (inner := node.children().get(part)) is None:
                break
            node, key = inner, inner.key or (part if isinstance(part, str) else key)
        return key

    def problem(self, message: str) -> Problem:
        return Problem(message, self.file, self.node.line)

    def error(self, message: str) -> None:
        self.log.add(self.problem(message))

    def warn(self, message: str) -> None:
        self.log.warn(self.problem(message))

    def __str__(self) -> str:
        return f"{self.file}:{self.node.line}"


class Document(NamedTuple):
    value: Any
    place: Place
