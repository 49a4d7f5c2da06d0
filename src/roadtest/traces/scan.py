"""Splits a JSON log of any size into records, in constant memory.

JSON Lines are parsed line by line, so a broken line costs only itself. Any other file is parsed whole if it is small,
and streamed with ijson if it is large or broken. There, nothing after a syntax error can be read.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, pairwise
from typing import Any, Final

import ijson

from roadtest.core.errors import message_of
from roadtest.core.jsonio import blank_comments
from roadtest.core.text import Text
from roadtest.core.values import Json
from roadtest.traces.fields import TooDeep, check_depth, finite
from roadtest.traces.files import DAMAGE, MAX_RECORD, REST_UNREAD, TOO_LARGE

WINDOW: Final = 1 << 20
"""A file or an object with more characters than this is too large to hold in memory whole."""
LISTS: Final = (
    *("resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans", "instrumentationLibrarySpans"),
    *("spans", "data", "simulations", "traces", "observations", "runs", "post", "patch", "calls", "results", "records"),
)
"""The keys under which exports list their records."""

_RECORD_KEYS: Final = ("steps", "messages", "verdict")
"""An object with one of these keys is a single record, and is never split."""
_MAX_SPLIT_DEPTH: Final = 8
_UNDECODED: Final = re.compile("[\udc80-\udcff]")
_NOT_UTF8: Final = Text("it holds bytes that are not UTF-8", "含有不是 UTF-8 的字节")
_NOT_JSON_ZH: Final = "不是合法的 JSON"
_loads: Final = json.JSONDecoder(parse_constant=str, parse_float=finite).decode


class _TooLarge(ValueError):
    """A streamed record has grown beyond the limit."""


@dataclass(slots=True)
class Item:
    """One record, or the `error` that kept it from being read."""

    value: Json
    line: int | None = None
    number: int | None = None
    """Its position in its array, counted from 1."""
    error: Text | None = None
    array: int | None = None
    """Identifies the top-level array that it is an item of."""


def scan(pieces: Iterator[str]) -> Iterator[Item]:
    """Yield the records of a file, whose text arrives in `pieces`. A top-level array gives its items."""
    damage: list[Exception] = []
    pieces = _until_damage(pieces, damage)
    head = ""
    while len(head) < WINDOW and (piece := next(pieces, None)) is not None:
        head += piece
    is_small, head = len(head) < WINDOW, head.lstrip("\ufeff")
    if _is_json_lines(head):
        for line, text in enumerate(lines(chain([head], pieces)), 1):
            yield from [Item(None, line, error=TOO_LARGE)] if text is None else _parse_line(text, line)
    elif is_small:
        yield from _parse_document(blank_comments(head))
    else:
        yield from _Stream(chain([head], pieces)).records()
    for error in damage:
        yield Item(None, error=Text(f"the rest cannot be read: {error}", f"其余部分无法读取：{error}"))


def _until_damage(pieces: Iterator[str], damage: list[Exception]) -> Iterator[str]:
    """End quietly where the file or its gzip stream is damaged, so that the records before that point are kept."""
    try:
        yield from pieces
    except DAMAGE as error:
        damage.append(error)


def _is_json_lines(head: str) -> bool:
    """Look for a line that is a whole value, and that the next line does not continue as it would in a document."""
    filled = [line.rstrip() for line in head.split("\n") if line.strip()]
    if len(filled) > 1 and _is_whole_value(filled[0].rstrip(",")):
        return True
    return any(after.lstrip()[0] not in "]},/" and _is_whole_value(line) for line, after in pairwise(filled))


def _is_whole_value(line: str) -> bool:
    if not (line.startswith(("{", "[")) and line.endswith(("}", "]"))):
        return False
    try:
        _loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def lines(pieces: Iterable[str]) -> Iterator[str | None]:
    """Yield a text's lines, and None for each that is too long to hold."""
    unfinished: list[str] = []
    size = 0
    for piece in chain(pieces, ["\n"]):
        *finished, rest = piece.split("\n")
        for end in finished:
            yield None if size + len(end) > MAX_RECORD else "".join([*unfinished, end])
            unfinished, size = [], 0
        size += len(rest)
        if size > MAX_RECORD:
            unfinished.clear()
        else:
            unfinished.append(rest)


def _parse_line(text: str, line: int) -> Iterator[Item]:
    """Parse one line of JSON Lines. A line that is blank or only a comment gives nothing."""
    text = text.strip().lstrip("\ufeff").rstrip(",")
    try:
        yield from _items(_loads(text), text, line) if text else ()
    except (ValueError, RecursionError) as error:
        if (blanked := blank_comments(text)) != text:
            yield from _parse_line(blanked, line)
        else:
            yield Item(None, line, error=_describe(error))


def _parse_document(text: str) -> Iterator[Item]:
    """Parse a small file. If it is broken, or holds several values in a row, stream it to keep what can be read."""
    try:
        value = _loads(text)
    except (ValueError, RecursionError) as error:
        line = error.lineno if isinstance(error, json.JSONDecodeError) and error.msg != "Extra data" else None
        if text.strip():
            yield from _Stream([text]).records(error_line=line)
    else:
        yield from _items(value, text, None if isinstance(value, list) else 1)


def _items(value: Json, text: str, line: int | None) -> Iterator[Item]:
    """Yield a parsed value as one record, or an array as its items. `text` is what it was parsed from."""
    if isinstance(value, list):
        items = [Item(each, line, number, array=line or 1) for number, each in enumerate(value, 1)]
    else:
        items = [Item(value, line)]
    has_undecoded = _UNDECODED.search(text) is not None
    for item in map(_within_depth, items):
        if has_undecoded and not item.error and _UNDECODED.search(json.dumps(item.value, ensure_ascii=False)):
            item.error = _NOT_UTF8
        yield item


def _within_depth(item: Item) -> Item:
    try:
        check_depth(item.value)
    except TooDeep as error:
        item.error = message_of(error)
    return item


def _describe(error: Exception) -> Text:
    if isinstance(error, json.JSONDecodeError):
        return Text(f"not JSON: {error.msg.removesuffix(' at').removesuffix(' starting')}", _NOT_JSON_ZH)
    if isinstance(error, _TooLarge):
        return TOO_LARGE
    if isinstance(error, RecursionError):
        return message_of(TooDeep())
    if isinstance(error, UnicodeError) or "UTF8" in str(error):
        return _NOT_UTF8 + Text(", or half of a character", "，或有不完整的字符")
    if isinstance(error, ijson.JSONError):
        cause = str(error).partition("\n")[0].partition("error: ")[2].rstrip(".")
        return Text(f"not JSON: {cause}", _NOT_JSON_ZH)
    return Text("not JSON: a number is too long", "不是合法的 JSON：数字过长")


class _Stream:
    """Builds records from ijson's events.

    An object larger than `WINDOW` is split into copies that each have one item of a list such as `data`, so that a
    format sees the same shape however large the file is.
    """

    def __init__(self, pieces: Iterable[str]) -> None:
        self._characters_read = 0
        self._record_start = 0
        self._events = ijson.basic_parse(ijson.from_iter(self._encoded(pieces)), multiple_values=True)

    def records(self, error_line: int | None = None) -> Iterator[Item]:
        """Yield the records, and last an item for the syntax error if there is one. ijson itself gives no lines."""
        array = number = None  # where the next record is, for the error
        try:
            for count, (event, value) in enumerate(self._events, 1):
                array, number = (count, 1) if event == "start_array" else (None, None)
                for item in self._array(0) if array else self._value(event, value, 0):
                    item.array, number = array, item.number and item.number + 1
                    self._record_start = self._characters_read
                    yield _within_depth(item)
                array = number = None
        except (ijson.JSONError, ValueError, ArithmeticError) as error:
            yield Item(None, error_line, number, _describe(error) + REST_UNREAD, array)

    def _encoded(self, pieces: Iterable[str]) -> Iterator[bytes]:
        for piece in filter(None, _quote_constants(self._bounded(pieces))):
            yield piece.encode("utf-8", "surrogateescape")

    def _bounded(self, pieces: Iterable[str]) -> Iterator[str]:
        """Pass on the text until a record is too large.

        The parser reads an unfinished string again with each piece, so the pieces grow with the record.
        """
        held: list[str] = []
        size = 0
        for piece in pieces:
            held.append(piece)
            size += len(piece)
            so_far = self._characters_read - self._record_start
            if so_far > MAX_RECORD:
                raise _TooLarge
            if so_far < WINDOW or size >= min(so_far // 16, MAX_RECORD + 1 - so_far):
                self._characters_read += size
                yield "".join(held)
                held, size = [], 0
        yield "".join(held)

    def _array(self, depth: int) -> Iterator[Item]:
        for number, (event, value) in enumerate(self._events, 1):
            if event == "end_array":
                return
            for item in self._value(event, value, depth):
                item.number = item.number or number
                yield item

    def _value(self, event: str, value: Any, depth: int) -> Iterator[Item]:
        """Yield the value that starts with `event`: whole, or in parts if it is a large object with a list."""
        if event != "start_map" or depth > _MAX_SPLIT_DEPTH:
            yield Item(self._build(event, value))
            return
        fields: dict[str, Any] = {}
        start = self._characters_read
        while (key := next(self._events)[1]) is not None:  # the event that ends the object has no value
            event, value = next(self._events)
            if event != "start_array" or key not in LISTS or not fields.keys().isdisjoint(_RECORD_KEYS):
                fields[key] = self._build(event, value)
                continue
            held: list[Item] = []
            for item in self._array(depth + 1):
                held.append(item)
                if self._characters_read - start > WINDOW:
                    yield from (Item({**fields, key: [each.value]}, number=each.number) for each in held)
                    held = []
            fields[key] = [each.value for each in held]
        yield Item(fields)

    def _build(self, first_event: str, first_value: Any) -> Json:
        builder = ijson.ObjectBuilder()
        depth = 0
        for event, value in chain([(first_event, first_value)], self._events):
            builder.event(event, finite(str(value)) if isinstance(value, Decimal) else value)
            if event in ("start_map", "start_array"):
                depth += 1
            elif event in ("end_map", "end_array"):
                depth -= 1
            if depth == 0:
                break
        return builder.value


def _quote_constants(pieces: Iterable[str]) -> Iterator[str]:
    """Put quotes around the NaN and Infinity that Python's `json` module writes, since ijson refuses them."""
    in_string, rest = False, ""
    for piece in chain(pieces, [None]):
        text = rest + (piece or "")
        cut = len(text) if piece is None else text.rfind(",") + 1  # a comma is never inside a constant or an escape
        text, rest = text[:cut], text[cut:]
        for index, part in enumerate(re.split("(NaN|-Infinity|Infinity)", text)):
            is_constant = index % 2 == 1
            yield f'"{part}"' if is_constant and not in_string else part
            in_string ^= part.replace("\\\\", "").replace('\\"', "").count('"') % 2 == 1
