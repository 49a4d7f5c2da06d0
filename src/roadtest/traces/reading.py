"""Read files and folders of any known format as a stream of traces."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, Final

from roadtest.core import jsonio
from roadtest.core.errors import InputError, Problem, message_of
from roadtest.core.files import decode_stream
from roadtest.core.text import Text, with_detail
from roadtest.core.trace import Trace
from roadtest.core.values import Json, show
from roadtest.traces import files, formats, gaps, tables
from roadtest.traces.fields import first, mapping, name
from roadtest.traces.files import Source, find
from roadtest.traces.formats import Format, Reading
from roadtest.traces.formats.export import ExportLine
from roadtest.traces.messages import is_message
from roadtest.traces.outcomes import DEFAULTS, Options
from roadtest.traces.scan import LISTS, Item, scan
from roadtest.traces.spans.links import Score, SpanSpool
from roadtest.traces.spans.otlp import decode_otlp, is_protobuf, split_requests
from roadtest.traces.spans.pages import Page, paging_of
from roadtest.traces.spans.span import BadSpan, Span

_MAX_UNKNOWN_RECORDS: Final = 1000
"""A file is of no known format if it begins with this many unknown records."""
_WRAPPERS: Final = ("trace", "result")
_ENVELOPE_KEY: Final = re.compile("(?i)cursor|next|prev|page|object|status|version|url")
_CONVERSATION_IDS: Final = ("conversation_id", "session_id", "thread_id")


class UnknownRecord(ValueError):
    """A record of no known format, as opposed to a faulty record of a known one."""


@dataclass(frozen=True, slots=True)
class RecordLocation:
    """Where in which file a record is."""

    file: str
    line: int | None = None
    number: int | None = None
    """Its position in its list, from 1, since a whole file may be one line."""

    def __str__(self) -> str:
        return self.file + (f":{self.line}" if self.line else "") + (f" record {self.number}" if self.number else "")

    def problem(self, message: Text) -> Problem:
        record = Text(f"record {self.number}", f"第 {self.number} 条记录")
        return Problem.of(with_detail(record, message) if self.number else message, self.file, self.line)


@dataclass(frozen=True, slots=True)
class ReadResult:
    """What a format made of one record."""

    reading: Reading | Page
    place: RecordLocation
    record: Json = None


class _Lines(Item):
    """A conversation that was logged a message or a step a line. No bracket marks its end."""


def read_paths(
    paths: Iterable[str | Path],
    options: Options = DEFAULTS,
    record_id: Callable[[Json], str] = jsonio.digest,
    format: str | None = None,
) -> Iterator[Trace | ExportLine | Score | Problem]:
    """Yield the traces and exported trials in files and folders, and a Problem for each unreadable record.

    Traces made of spans come after the others, since their spans may be in any file. Scores whose trace was not among
    them come last. Raises InputError, before yielding anything, if a file that was named is missing or of no known
    format. Such a file inside a folder is a Problem. `record_id` hashes a record that has no id. With `format`, no
    other format is tried.
    """
    sources, known = find(paths), formats.chosen(format)
    for source in sources[1:]:
        if source.named and source.path.is_file():
            _open(source, known, options)
    with closing(SpanSpool()) as spool, closing(_RecordIds(record_id)) as ids:
        for source in sources:
            ids.reset()
            for found in _open(source, known, options):
                yield from _route(found, spool, ids)
        yield from spool.traces(options)
        yield from spool.unused_scores()


def _open(source: Source, known: Sequence[formats.Format], options: Options) -> Iterator[ReadResult]:
    """Start reading a file, and check that it is of a known format."""
    stream = read_file(source.path, known, options)
    unknown: list[ReadResult] = []
    for found in islice(stream, _MAX_UNKNOWN_RECORDS):
        if not isinstance(found.reading, UnknownRecord):
            return chain(unknown, [found], stream)
        unknown.append(found)
    if not unknown:  # empty, as a log is before its first request
        return stream
    tried = f"roadtest reads {formats.NAMES}." if len(known) > 1 else "Only the format that you named was tried."
    error = unknown[0].reading
    assert isinstance(error, UnknownRecord)
    why = message_of(error) + (f"\n{tried}" if source.named else Text("; file skipped", "；已跳过该文件"))
    if source.named:
        raise InputError(unknown[0].place.problem(why))
    return iter([ReadResult(ValueError(why), unknown[0].place)])


def _route(found: ReadResult, spool: SpanSpool, ids: "_RecordIds") -> Iterator[Trace | ExportLine | Problem]:
    """Pass on a trace, an exported trial or a problem. Put a span in the spool until all have been read."""
    reading = found.reading
    if isinstance(reading, Span):
        spool.add(reading, str(found.place))
    elif isinstance(reading, Score):
        spool.add_score(reading)
    elif isinstance(reading, Page):
        spool.pages.append(reading)
    elif isinstance(reading, ValueError):
        if isinstance(reading, BadSpan) and (marker := reading.marker()):
            spool.add(marker, str(found.place))
        yield found.place.problem(message_of(reading))
    elif isinstance(reading, ExportLine):
        yield replace(reading, file=found.place.file)
    else:
        if reading.origin:
            reading.origin.id = reading.origin.id or ids.next_id(found.record)
            reading.origin.place = str(found.place)
        yield reading


class _RecordIds:
    """Gives ids to records that have none. Identical records in a file get different ids, the same on every read."""

    def __init__(self, record_id: Callable[[Json], str]) -> None:
        self._record_id = record_id
        self._db = sqlite3.connect("")
        self._db.executescript("PRAGMA journal_mode = OFF; CREATE TABLE seen (digest TEXT PRIMARY KEY, times INTEGER)")

    def next_id(self, record: Json) -> str:
        digest = self._record_id(record)
        self._db.execute(
            "INSERT INTO seen VALUES (?, 1) ON CONFLICT (digest) DO UPDATE SET times = times + 1", (digest,)
        )
        (times,) = self._db.execute("SELECT times FROM seen WHERE digest = ?", (digest,)).fetchone()
        return digest if times == 1 else f"{digest}-{times}"

    def reset(self) -> None:
        self._db.execute("DELETE FROM seen")

    def close(self) -> None:
        self._db.close()


def read_file(path: Path, formats: Sequence[Format], options: Options) -> Iterator[ReadResult]:
    """Yield what each record of one file holds."""
    try:
        with files.chunks(path) as (head, pieces):
            if is_protobuf(head):
                yield from _protobuf(pieces, str(path))
                return
            if head.startswith(tables.PARQUET_MAGIC):
                items = tables.parquet_rows(path)
            elif not {"csv", "tsv"}.isdisjoint(path.name.lower().split(".")[1:]):
                items = tables.csv_rows(decode_stream(head, pieces, str(path)))
            else:
                items = scan(decode_stream(head, pieces, str(path)))
            yield from _read_items(_conversations(items), str(path), formats, options)
    except InputError as error:
        yield ReadResult(UnknownRecord(replace(error.problems[0], file=None).text), RecordLocation(str(path)))
    except files.DAMAGE as error:
        yield ReadResult(
            UnknownRecord(
                Text(
                    f"cannot be read: {getattr(error, 'strerror', None) or error}",
                    f"无法读取：{getattr(error, 'strerror', None) or error}",
                )
            ),
            RecordLocation(str(path)),
        )


def _read_items(items: Iterator[Item], file: str, formats: Sequence[Format], options: Options) -> Iterator[ReadResult]:
    """Yield what each record holds, and after each line or file that is a page of spans, that page."""
    for _, parts in groupby(items, key=lambda item: (item.line, item.number if item.array else None)):
        first_span = last_span = first_id = paging = None
        for item in parts:  # a large page comes in several parts
            place = RecordLocation(file, item.line, item.number)
            if item.error:
                yield ReadResult(UnknownRecord(item.error), place)
                continue
            paging = paging_of(item.value) or paging
            for found in _read_record(item.value, place, formats, options):
                if isinstance(span := found.reading, Span) and span.span_id != "trace":
                    first_id = first_id if first_span else name(mapping(found.record).get("id"))
                    first_span, last_span = first_span or span, span
                elif type(item) is _Lines and isinstance(found.reading, Trace) and gaps.stops_midway(found.reading):
                    gaps.lose_end(found.reading, gaps.NO_END)
                yield found
        if paging and first_span and last_span:
            yield ReadResult(
                Page(_times_only(first_span), _times_only(last_span), first_id, paging), RecordLocation(file)
            )


def _times_only(span: Span) -> Span:
    return Span(trace_id=span.trace_id, span_id=span.span_id, start=span.start, end=span.end, format=span.format)


def _protobuf(pieces: Iterator[bytes], file: str) -> Iterator[ReadResult]:
    try:
        for number, request in enumerate(split_requests(pieces), 1):
            place = RecordLocation(file, number=number)
            try:
                yield from (ReadResult(span, place) for span in decode_otlp(request, json=False))
            except ValueError as error:
                yield ReadResult(UnknownRecord(message_of(error)), place)
    except ValueError as error:
        yield ReadResult(UnknownRecord(message_of(error)), RecordLocation(file))


def _conversations(items: Iterator[Item]) -> Iterator[Item]:
    """Join an array or a file of bare messages or steps into one record for each conversation."""
    for _, group in groupby(items, key=lambda item: item.array):
        yield from _group_messages(group)


def _group_messages(items: Iterator[Item]) -> Iterator[Item]:
    head = next(items)
    if (key := _list_key(head.value)) is None:
        yield from chain([head], items)
        return
    held = [head, *items]
    if broken := next((item for item in held if item.error), None):
        yield broken
        return
    conversations: defaultdict[str | None, list[Item]] = defaultdict(list)
    for item in held:  # an array is one conversation, but a log's lines may say which one they belong to
        conversations[None if item.array else name(first(mapping(item.value), *_CONVERSATION_IDS))].append(item)
    for id, messages in conversations.items():
        kind = Item if head.array else _Lines
        yield kind({key: [item.value for item in messages], "conversation_id": id}, messages[0].line)


def _list_key(value: Json) -> str | None:
    """Return `steps` or `messages` if the value is a bare step or message."""
    if not isinstance(value, dict) or not value.keys().isdisjoint(
        ("steps", "messages", "request", "trace_id", "traceId")
    ):
        return None
    if "step_type" in value or ("tool" in value and "type" in value):
        return "steps"
    return "messages" if is_message(value) else None


def _read_record(
    record: Json, place: RecordLocation, formats: Sequence[Format], options: Options
) -> Iterator[ReadResult]:
    """Give a record to the first format that claims it, or else look inside it for records."""
    if isinstance(record, list) and record and (key := _list_key(record[0])):
        record = {key: record}
    if isinstance(record, dict) and (format := next((each for each in formats if each.claims(record)), None)):
        try:
            yield from (ReadResult(reading, place, record) for reading in format.read(record, options))
        except ValueError as error:
            yield ReadResult(error, place)
    elif (inner := _unwrap(record)) or (inner is not None and not (place.line and _has_own_text(record))):
        for number, each in enumerate(inner, 1):
            within = place if len(inner) == 1 or place.number else RecordLocation(place.file, place.line, number)
            yield from _read_record(each, within, formats, options)
    else:
        yield ReadResult(
            UnknownRecord(
                Text(
                    f"not a record of any known format: {show(record, 80)}",
                    f"不是任何已知格式的记录：{show(record, 80)}",
                )
            ),
            place,
        )


def _has_own_text(record: Json) -> bool:
    """Whether an object with an empty list such as `calls` is a record of its own, and not an empty page."""
    fields = mapping(record)
    is_ambiguous = not fields.keys().isdisjoint(("data", "calls", "results", "records"))
    return is_ambiguous and any(isinstance(fields[key], str) and not _ENVELOPE_KEY.search(key) for key in fields)


def _unwrap(record: Json) -> list[Any] | None:
    """Return the records in a list, or in an envelope such as a page of an API's response."""
    if not isinstance(record, dict):
        return record if isinstance(record, list) else None
    if lists := [record[key] for key in LISTS if isinstance(record.get(key), list)]:
        return list(chain.from_iterable(lists))
    return [record[key] for key in _WRAPPERS if isinstance(record.get(key), dict)] or None
