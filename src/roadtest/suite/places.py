"""Tracks the file and line of each value, so that a mistake found at any later step can name them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from roadtest.core.errors import InputError, Problem
from roadtest.core.text import Text
from roadtest.core.values import MAX_DEPTH

TOO_DEEP = f"nested deeper than {MAX_DEPTH} levels"

Loc = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""


class Node:
    """The line of one value, and the nodes of the values inside it.

    `text` is a scalar as it was typed. `key` is the key that the user wrote, if that was a short form of another.
    """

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
        """Return the node of a key or list position. One that is not in the file gets its parent's line."""
        return self.children().get(key) or Node(self.line)


@dataclass(slots=True)
class ProblemLog:
    """Collects the errors and warnings of one load, without duplicates."""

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
    """Sort problems by line, with the files in the order in which they first appear."""
    files = {file: rank for rank, file in enumerate(dict.fromkeys(problem.file for problem in problems))}
    return sorted(problems, key=lambda problem: (files[problem.file], problem.line or 0))


def duplicate_key(key: str, first_line: int, file: str, line: int) -> Problem:
    return Problem(f"duplicate key {key!r}; it is first given on line {first_line}", file, line)


class Place(NamedTuple):
    """A value's position in a file, through which errors and warnings about the value are reported."""

    file: str
    root: Node
    log: ProblemLog
    loc: Loc = ()

    def at(self, *loc: str | int) -> "Place":
        """Return the place of a value inside this one."""
        return Place(self.file, self.root, self.log, self.loc + loc)

    def rooted(self, root: Node) -> "Place":
        """Return a place in the same file whose paths start at `root`."""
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

    def problem(self, message: Text | str) -> Problem:
        return Problem.of(message, self.file, self.node.line)

    def error(self, message: Text | str) -> None:
        self.log.add(self.problem(message))

    def warn(self, message: str) -> None:
        self.log.warn(self.problem(message))

    def __str__(self) -> str:
        return f"{self.file}:{self.node.line}"


class Document(NamedTuple):
    """A parsed value and its place."""

    value: Any
    place: Place
