"""Parses YAML into JSON values with their lines.

The values are built from ruamel's events. Its own loaders would turn `0123`, `1e3` and `2026-01-05` into numbers and
dates, stop at the first duplicate key, and put no limit on what aliases expand to.
"""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scanner import Scanner

from roadtest.core.errors import InputError, Problem
from roadtest.core.files import file_error
from roadtest.core.values import MAX_DEPTH, read_float
from roadtest.suite.places import TOO_DEEP, Document, Node, Place, ProblemLog, duplicate_key

MAX_ALIAS_NODES = 1_000_000
_CHARACTERS_PER_NODE = 64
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
    """A finished value. `size` counts its nodes and `height` its levels, for the limits on aliases."""

    value: Any
    node: Node
    size: int
    height: int


class _Scanner(Scanner):
    """Allows a tab after a key or a value, as the YAML specification does. ruamel refuses it."""

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.reader.peek() == "\t" and not self.allow_simple_key:
            self.reader.forward()
            super().scan_to_next_token()


def parse_yaml(text: str, file: str, log: ProblemLog) -> list[Document]:
    """Parse every document that is not empty. Raises InputError for bad syntax; other mistakes go to `log`."""
    parser = YAML(typ="safe", pure=True)
    parser.Scanner = _Scanner
    try:
        return _Builder(parser.parse(text), text, file, log).documents()
    except YAMLError as error:
        raise InputError(_syntax_problem(error, text, file)) from None
    except (AssertionError, ValueError, OverflowError) as error:  # ruamel raises these for a bad %YAML line or escape
        raise file_error(f"not valid YAML: {error}", file) from None


def _scalar(text: str) -> Any:
    """Read unquoted text as null, a boolean or a number where the table in docs/reference/suite.md says so."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] in "-.0123456789":
        if _INTEGER.fullmatch(text):
            return int(text)
        if _DECIMAL.fullmatch(text) and math.isfinite(number := read_float(text)):
            return number
    return text


class _Builder:
    """Builds values and their nodes from a stream of parser events."""

    def __init__(self, stream: Iterator[Any], text: str, file: str, log: ProblemLog) -> None:
        self.text = text
        self.file = file
        self.log = log
        self.stream = stream
        self.anchors: dict[str, _Built] = {}
        self.expanded = 0
        self.has_numbered_comment = _NUMBERED_COMMENT.search(text) is not None

    def documents(self) -> list[Document]:
        found = []
        for event in self.stream:
            if isinstance(event, events.DocumentStartEvent):
                built = self.build(next(self.stream), 0)
                if built.value is not None:
                    found.append(Document(built.value, Place(self.file, built.node, self.log)))
        return found

    def build(self, event: Any, depth: int) -> _Built:
        line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            return self.alias(event.anchor, line, depth)
        if event.tag and event.tag not in _TEXT_TAGS and event.tag not in _VALUE_TAGS:
            tag = event.tag.replace(_STANDARD, "!!")
            self.error(f"the YAML tag {tag} is not supported; put text that starts with '!' in quotes", line)
        if isinstance(event, events.ScalarEvent):
            built = self.scalar(event, line)
        elif depth >= MAX_DEPTH:
            raise file_error(TOO_DEEP, self.file, line)
        elif isinstance(event, events.MappingStartEvent):
            built = self.mapping(line, depth + 1)
        else:
            built = self.sequence(line, depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = built
        return built

    def scalar(self, event: Any, line: int) -> _Built:
        text = value = event.value
        if event.tag in _VALUE_TAGS or not (event.style or event.tag):
            value = _scalar(text)
            if self.has_numbered_comment and text and _NUMBERED_COMMENT.match(self.text, event.end_mark.index):
                message = f"the text ends at {text[-20:]!r}, since ' #' starts a comment; put it in quotes"
                if isinstance(value, str):  # a request or a check would silently lose its end
                    self.error(f"{message}, or a space after '#' if it is a comment", line)
        elif event.style == '"' and not text.isascii():  # joins the halves of an escaped emoji
            text = value = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        return _Built(value, Node(line, None, text), 1 + len(text) // _CHARACTERS_PER_NODE, 0)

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
        while not isinstance(event := next(self.stream), events.SequenceEndEvent):
            items.append(self.build(event, depth))
        node = Node(line, {index: item.node for index, item in enumerate(items)})
        height = max((item.height for item in items), default=0)
        return _Built([item.value for item in items], node, 1 + sum(item.size for item in items), 1 + height)

    def mapping(self, line: int, depth: int) -> _Built:
        values: dict[str, Any] = {}
        nodes: dict[str, Node] = {}
        merged: list[_Built] = []
        size = height = 0
        while not isinstance(event := next(self.stream), events.MappingEndEvent):
            built_key = self.build(event, depth)
            item = self.build(next(self.stream), depth)
            size, height = size + built_key.size + item.size, max(height, item.height)
            key, item.node.line = built_key.node.text, built_key.node.line
            if key is None:
                self.error("a key must be text; put text that starts with '{' or '[' in quotes", built_key.node.line)
            elif key == "<<" and not getattr(event, "style", None):
                merged.append(item)
            elif key in values:
                self.log.add(duplicate_key(key, nodes[key].line, self.file, built_key.node.line))
            else:
                values[key], nodes[key] = item.value, item.node
        for item in merged:
            self.merge(item, values, nodes)
        return _Built(values, Node(line, nodes), 1 + size, 1 + height)

    def merge(self, item: _Built, values: dict[str, Any], nodes: dict[str, Node]) -> None:
        """Apply a `<<` key: add the keys of `item` that the mapping does not have yet."""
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
    """Turn a ruamel error into a problem on the line where the mistake most likely is."""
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
    """Suggest the usual fix for a syntax error. `lines` ends with the line on which the parser stopped."""
    if re.match(r" *\t", lines[-1]):
        return "; indent with spaces, not tabs"
    if "\t" in lines[-1].rstrip():
        return "; replace the tab with a space, or put text that holds one in quotes"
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
