"""YAML to JSON values, built from the parser's events so that text stays the text that was typed."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from roadtest.core.errors import InputError, Problem
from roadtest.core.files import file_error
from roadtest.core.spelling import read_float
from roadtest.core.values import MAX_DEPTH
from roadtest.suite.places import TOO_DEEP, Document, Log, Node, Place

MAX_ALIAS_NODES = 1_000_000
_CHARACTERS_A_NODE = 64
"""Long text counts as several nodes, or aliases could still expand to gigabytes."""

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})")
_DECIMAL = re.compile(r"-?(?:(?:0|[1-9][0-9]*)?\.[0-9]+(?:[eE][-+]?[0-9]+)?|[1-9][eE][-+][0-9]+)")
_NUMBERED_COMMENT = re.compile(r" #\d")
_STANDARD = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", f"{_STANDARD}str", f"{_STANDARD}timestamp")
_VALUE_TAGS = tuple(_STANDARD + name for name in ("int", "float", "bool", "null", "map", "seq", "merge"))


class _Built(NamedTuple):
    value: Any
    node: Node
    size: int
    height: int


def read_yaml(text: str, file: str, log: Log) -> list[Document]:
    """Every document that is not empty."""
    if yaml.__with_libyaml__:
        try:
            return _Builder(text, file, log).documents(yaml.parse(text, yaml.CBaseLoader))
        except (yaml.YAMLError, UnicodeError) as error:
            # libyaml is many times faster, but knows only YAML 1.1, so ruamel has the last word on syntax.
            if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark and "nesting depth" in str(error.problem):
                raise file_error(TOO_DEEP, file, error.problem_mark.line + 1) from None
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return _Builder(text, file, log).documents(YAML(typ="safe", pure=True).parse(text))
    except YAMLError as error:
        raise InputError(_syntax_problem(error, text, file)) from None
    except (AssertionError, ValueError, OverflowError) as error:  # ruamel on an unknown %YAML or escape
        raise file_error(f"not valid YAML: {error}", file) from None


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] in "-.0123456789":
        if _INTEGER.fullmatch(text):
            return int(text)
        if _DECIMAL.fullmatch(text) and math.isfinite(number := read_float(text)):
            return number
    return text


class _Builder:
    def __init__(self, text: str, file: str, log: Log) -> None:
        self.text = text
        self.file = file
        self.log = log
        self.events: Iterator[Any] = iter(())
        self.anchors: dict[str, _Built] = {}
        self.expanded = 0
        self.has_numbered_comment = _NUMBERED_COMMENT.search(text) is not None

    def documents(self, events: Iterator[Any]) -> list[Document]:
        self.events = events
        found = []
        for event in events:
            if type(event).__name__ == "DocumentStartEvent":
                built = self.build(next(events), 0)
                if built.value is not None:
                    found.append(Document(built.value, Place(self.file, built.node, self.log)))
        return found

    def build(self, event: Any, depth: int) -> _Built:
        kind, line = type(event).__name__, event.start_mark.line + 1
        if kind == "AliasEvent":
            return self.alias(event.anchor, line, depth)
        if event.tag and event.tag not in _TEXT_TAGS and event.tag not in _VALUE_TAGS:
            tag = event.tag.replace(_STANDARD, "!!")
            self.error(f"the YAML tag {tag} is not supported; put text that starts with '!' in quotes", line)
        if kind == "ScalarEvent":
            built = self.scalar(event, line)
        elif depth >= MAX_DEPTH:
            raise file_error(TOO_DEEP, self.file, line)
        else:
            built = self.mapping(line, depth + 1) if kind == "MappingStartEvent" else self.sequence(line, depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = built
        return built

    def scalar(self, event: Any, line: int) -> _Built:
        text = value = event.value
        if event.tag in _VALUE_TAGS or not (event.style or event.tag):
            value = _scalar(text)
            if self.has_numbered_comment and text and _NUMBERED_COMMENT.match(self.text, event.end_mark.index):
                message = f"the text ends at {text[-20:]!r}, since ' #' starts a comment; put it in quotes"
                self.log.warn(Problem(message, self.file, line))
        elif event.style == '"' and not text.isascii():  # joins the halves of an escaped emoji
            text = value = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        return _Built(value, Node(line, None, text), 1 + len(text) // _CHARACTERS_A_NODE, 0)

    def alias(self, name: str, line: int, depth: int) -> _Built:
        if name not in self.anchors:
            cause = f"the alias *{name} has no finished anchor above it; put text that starts with '*' in quotes"
            raise file_error(cause, self.file, line)
        value, node, size, height = self.anchors[name]
        self.expanded += size
        if self.expanded > MAX_ALIAS_NODES:
            raise file_error(f"aliases expand to more than {MAX_ALIAS_NODES:,} nodes", self.file, line)
        if depth + height > MAX_DEPTH:
            raise file_error(TOO_DEEP, self.file, line)
        return _Built(value, Node(line, node.children(), node.text), size, height)

    def sequence(self, line: int, depth: int) -> _Built:
        items: list[_Built] = []
        while type(event := next(self.events)).__name__ != "SequenceEndEvent":
            items.append(self.build(event, depth))
        node = Node(line, {index: item.node for index, item in enumerate(items)})
        height = max((item.height for item in items), default=0)
        return _Built([item.value for item in items], node, 1 + sum(item.size for item in items), 1 + height)

    def mapping(self, line: int, depth: int) -> _Built:
        values: dict[str, Any] = {}
        nodes: dict[str, Node] = {}
        merged: list[_Built] = []
        size = height = 0
        while type(event := next(self.events)).__name__ != "MappingEndEvent":
            named = self.build(event, depth)
            item = self.build(next(self.events), depth)
            size, height = size + named.size + item.size, max(height, item.height)
            key, item.node.line = named.node.text, named.node.line
            if key is None:
                self.error("a key must be text; put text that starts with '{' or '[' in quotes", named.node.line)
            elif key == "<<" and not getattr(event, "style", None):
                merged.append(item)
            elif key in values:
                self.error(f"duplicate key {key!r}; it is first given on line {nodes[key].line}", named.node.line)
            else:
                values[key], nodes[key] = item.value, item.node
        for item in merged:
            self.merge(item, values, nodes)
        return _Built(values, Node(line, nodes), 1 + size, 1 + height)

    def merge(self, item: _Built, values: dict[str, Any], nodes: dict[str, Node]) -> None:
        listed = isinstance(item.value, list)
        for index, source in enumerate(item.value if listed else [item.value]):
            node = item.node.child(index) if listed else item.node
            if not isinstance(source, dict):
                self.error("`<<` merges a mapping, or a list of mappings", item.node.line)
                return
            for key in source:
                if key not in values:
                    values[key], nodes[key] = source[key], node.child(key)

    def error(self, message: str, line: int) -> None:
        self.log.add(Problem(message, self.file, line))


def _syntax_problem(error: Any, text: str, file: str) -> Problem:
    if hasattr(error, "position"):
        line = text.count("\n", 0, error.position) + 1
        return Problem(f"the character U+{error.character:04X} is not allowed in YAML; remove it", file, line)
    mark, context = error.problem_mark, error.context or ""
    unfinished = "simple key" in context or "quoted scalar" in context
    if error.context_mark and (unfinished or mark is None or mark.index >= len(text.rstrip())):
        mark = error.context_mark
    lines = text.split("\n")
    number = min(mark.line, len(lines) - 1) if mark else 0
    cause = f"{error.problem} {context}".strip()
    if "flow" in context and error.context_mark and error.context_mark.line != number:
        cause += f" that starts on line {error.context_mark.line + 1}"
    return Problem(f"not valid YAML: {cause}{_advice(cause, lines[max(number - 1, 0) : number + 1])}", file, number + 1)


def _advice(cause: str, lines: list[str]) -> str:
    """What usually lies behind the parser's words. `lines` ends with the line that it stopped on."""
    if re.match(r" *\t", lines[-1]):
        return "; indent with spaces, not tabs"
    if re.match(r" *[\u3000\xa0]", lines[-1]):
        return "; indent with ordinary spaces, not full-width or non-breaking ones"
    if any(re.match(r"[ -]*[A-Za-z_]+：", line) for line in lines):
        return "; after a key write ': ', not the full-width '：'"
    if any(re.search(":[\u3000\xa0]", line) for line in lines):
        return "; the space after the colon is a full-width or non-breaking one"
    if lines[-1].startswith("```"):
        return "; remove the Markdown fence"
    if "escape" in cause:
        return "; put a regex or a Windows path in single quotes"
    if "${" in lines[-1] and "flow" in cause:
        return "; inside { } or [ ], put ${VAR} in quotes"
    if "mapping values" in cause:
        return "; check this line's indentation, and put text that holds ': ' in quotes"
    if "expected ':'" in cause:
        return "; write `key: value`, with a space after the colon"
    if "block" in cause:
        return "; check this line's indentation and quotes"
    return ""
