"""Reads a YAML or JSON file into values that know their lines."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from roadtest.core.files import display_path, file_error, read_text
from roadtest.core.spelling import read_float
from roadtest.core.values import MAX_DEPTH
from roadtest.suite.places import TOO_DEEP, Document, Log, Node, Place

JSON_SUFFIXES = (".json", ".jsonc", ".jsonl", ".ndjson")
YAML_SUFFIXES = (".yaml", ".yml")


def read_documents(path: Path, log: Log) -> list[Document]:
    """Raises InputError if the file cannot be read at all. Lesser mistakes go to the log."""
    return parse(read_text(path, log.warn), display_path(path), log, only_json=path.suffix.lower() in JSON_SUFFIXES)


def parse(text: str, file: str, log: Log, *, only_json: bool = False) -> list[Document]:
    if only_json or looks_like_json(text):
        try:
            return read_json(text, file, log)
        except NotJson as error:
            # YAML would accept much broken JSON, and read it wrongly: `[1 2]` as one text, a comment as a key.
            if only_json or has_comments(text):
                raise file_error(f"not valid JSON: {error.cause}", file, error.line) from None
    from roadtest.suite.yaml_reader import read_yaml

    return read_yaml(text, file, log)


_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_COMMENT = r"//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)"
_COMMENTS = re.compile(rf"{_STRING}|({_COMMENT})")
_LAST_COMMAS = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])")
_BRACKETS = re.compile(rf"{_STRING}|([\[{{])|([\]}}])")
_GAP = re.compile(r"[\s,:]*")
_NUMBER = re.compile(r"-?\d[\d.eE+-]*")
_read_one = json.JSONDecoder(strict=False).raw_decode


class NotJson(Exception):
    def __init__(self, cause: str, line: int) -> None:
        super().__init__(cause, line)
        self.cause = cause
        self.line = line


def looks_like_json(text: str) -> bool:
    return re.match(r'\s*+(?:/[/*]|[\[{][\[{\s]*+(?:["\]}]|/[/*]))', text) is not None


def has_comments(text: str) -> bool:
    """True for a comment that YAML would read as a value. The `//` of a bare URL is not one."""
    return any(found[1] and text[found.start() - 1 : found.start()] != ":" for found in _COMMENTS.finditer(text))


class _Text:
    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _breaks(self) -> list[int]:
        return [found.start() for found in re.finditer("\n", self.text)]

    def line(self, offset: int) -> int:
        return bisect_left(self._breaks, offset) + 1

    def skip(self, offset: int) -> int:
        gap = _GAP.match(self.text, offset)
        return gap.end() if gap else offset


class _LazyNode(Node):
    """Finds its children when they are first asked for, which a file without mistakes seldom needs."""

    __slots__ = ("_source", "_start")

    def __init__(self, source: _Text, start: int, line: int) -> None:
        number = _NUMBER.match(source.text, start)
        super().__init__(line, text=number[0] if number else None)
        self._source = source
        self._start = start

    def children(self) -> Mapping[Any, Node]:
        if self._children is None:
            self._children = dict(self.entries())
        return self._children

    def entries(self) -> Iterator[tuple[str | int, "_LazyNode"]]:
        source, text = self._source, self._source.text
        opening = text[self._start]
        if opening not in "[{":
            return
        offset, index = source.skip(self._start + 1), 0
        while text[offset] not in "]}":
            key, line = index, source.line(offset)
            if opening == "{":
                key, offset = _read_one(text, offset)
                offset = source.skip(offset)
            yield key, _LazyNode(source, offset, line)
            offset, index = source.skip(_read_one(text, offset)[1]), index + 1


def read_json(text: str, file: str, log: Log) -> list[Document]:
    """Every top-level value. Raises NotJson for bad syntax."""
    if "//" in text or "/*" in text:
        text = _blank(_COMMENTS, text)
    if re.search(r",\s*+[\]}]", text):
        text = _blank(_LAST_COMMAS, text)
    source = _Text(text)
    repeats: list[object] = []

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        made = dict(pairs)
        if len(made) < len(pairs):
            repeats.append(made)
        return made

    read = json.JSONDecoder(object_pairs_hook=mapping, parse_float=_finite, parse_constant=_finite, strict=False)
    documents = []
    offset = source.skip(0)
    while offset < len(text):
        root = _LazyNode(source, offset, source.line(offset))
        value, end = _decode(read, source, offset, file)
        if repeats:
            _report_duplicates(root, Place(file, root, log))
            repeats.clear()
        documents.append(Document(value, Place(file, root, log)))
        offset = source.skip(end)
    return documents


def _decode(decoder: json.JSONDecoder, source: _Text, offset: int, file: str) -> tuple[Any, int]:
    try:
        value, end = decoder.raw_decode(source.text, offset)
    except RecursionError:
        raise file_error(TOO_DEEP, file, _too_deep_at(source, offset)) from None
    except json.JSONDecodeError as error:
        found = source.text[error.pos : error.pos + 20].partition("\n")[0]
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        where = f"at {found!r}" if found else "at the end of the text"
        raise NotJson(f"{cause[0].lower()}{cause[1:]} {where}", error.lineno) from None
    except ValueError as error:
        odd = re.compile(rf"{_STRING}|(NaN|Infinity|[eE]\+?\d{{3}}|\d{{309}})").finditer(source.text, offset)
        line = source.line(next((found.start() for found in odd if found[1]), offset))
        raise file_error(str(error).partition(";")[0], file, line) from None
    if _is_too_deep(value):
        raise file_error(TOO_DEEP, file, _too_deep_at(source, offset))
    return value, end


def _blank(pattern: re.Pattern[str], text: str) -> str:
    """Puts spaces in place of the pattern's first group, so that everything else keeps its place."""
    return pattern.sub(lambda found: re.sub(".", " ", found[1]) if found[1] else found[0], text)


def _finite(text: str) -> float:
    number = read_float(text)
    if number - number != 0:
        raise ValueError(f"{text[:40]} is not a number that JSON can hold")
    return number


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            item
            for each in level
            for item in (each.values() if type(each) is dict else each)
            if type(item) is dict or type(item) is list
        ]
        if not level:
            return False
    return True


def _too_deep_at(source: _Text, offset: int) -> int:
    depth = 0
    for found in _BRACKETS.finditer(source.text, offset):
        depth += bool(found[1]) - bool(found[2])
        if depth > MAX_DEPTH:
            return source.line(found.start())
    return source.line(offset)


def _report_duplicates(node: _LazyNode, place: Place) -> None:
    lines: dict[str | int, int] = {}
    for key, child in node.entries():
        if key in lines:
            place.rooted(child).error(f"duplicate key {key!r}; it is first given on line {lines[key]}")
        lines.setdefault(key, child.line)
        _report_duplicates(child, place)
