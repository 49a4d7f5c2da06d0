"""Read files and folders of any known format as a stream of traces."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, Final

from roadtest.core import jsonio
from roadtest.core.errors import InputError, Problem
from roadtest.core.files import decode_stream
from roadtest.core.trace import Trace
from roadtest.core.values import Json, show
from roadtest.ingest import files, formats
from roadtest.ingest.fields import first, mapping, name
from roadtest.ingest.files import Source, find
from roadtest.ingest.formats import Format, Reading
from roadtest.ingest.formats.export import ExportLine
from roadtest.ingest.messages import is_message
from roadtest.ingest.outcomes import DEFAULTS, Options
from roadtest.ingest.scan import LISTS, Item, scan
from roadtest.ingest.spans.links import Spool
from roadtest.ingest.spans.otlp import decode_otlp, is_protobuf, split_requests
from roadtest.ingest.spans.span import BadSpan, Span

_PATIENCE: Final = 1000
"""A file whose first records, this many, are all unknown is of no known format."""
_WRAPPERS: Final = ("trace", "result")
_TALK_IDS: Final = ("conversation_id", "session_id", "thread_id")


class Unknown(ValueError):
    """Not a record of any format, as opposed to a faulty one."""


@dataclass(frozen=True, slots=True)
class Place:
    file: str
    line: int | None = None
    number: int | None = None
    """1-based in its list, since a file may be one long line."""

    def __str__(self) -> str:
        return self.file + (f":{self.line}" if self.line else "") + (f" record {self.number}" if self.number else "")

    def problem(self, message: str) -> Problem:
        return Problem(f"record {self.number}: {message}" if self.number else message, self.file, self.line)


@dataclass(frozen=True, slots=True)
class Found:
    reading: Reading
    place: Place
    record: Json = None


def read_paths(paths: Iterable[str | Path], options: Options = DEFAULTS) -> Iterator[Trace | ExportLine | Problem]:
    """A Trial comes from roadtest's own export, and a Problem stands for a record that could not be read.

    Traces made of spans come last, since their spans may be in any file. Raises InputError, before it gives anything,
    if a file that was named is missing or of no known format. Such a file in a folder is a Problem.
    """
    sources, known = find(paths), formats.installed()
    for source in sources[1:]:
        if source.named and source.path.is_file():
            _opened(source, known, options)
    with closing(Spool()) as spool, closing(_Repeats()) as repeats:
        for source in sources:
            repeats.forget()
            for found in _opened(source, known, options):
                yield from _sorted_out(found, spool, repeats)
        yield from spool.traces(options)


def _opened(source: Source, known: Sequence[formats.Format], options: Options) -> Iterator[Found]:
    stream = read_file(source.path, known, options)
    unknown: list[Found] = []
    for found in islice(stream, _PATIENCE):
        if not isinstance(found.reading, Unknown):
            return chain(unknown, [found], stream)
        unknown.append(found)
    if not unknown:  # empty, as a log is before its first request
        return stream
    why = (
        f"{unknown[0].reading}\nroadtest reads {formats.NAMES}."
        if source.named
        else f"{unknown[0].reading}; file skipped"
    )
    if source.named:
        raise InputError(unknown[0].place.problem(why))
    return iter([Found(ValueError(why), unknown[0].place)])


def _sorted_out(found: Found, spool: Spool, repeats: "_Repeats") -> Iterator[Trace | ExportLine | Problem]:
    reading = found.reading
    if isinstance(reading, Span):
        spool.add(reading, str(found.place))
    elif isinstance(reading, ValueError):
        if isinstance(reading, BadSpan) and (marker := reading.marker()):
            spool.add(marker, str(found.place))
        yield found.place.problem(str(reading))
    elif isinstance(reading, ExportLine):
        yield replace(reading, file=found.place.file)
    else:
        if reading.origin:
            reading.origin.id = reading.origin.id or repeats.name(jsonio.digest(found.record))
            reading.origin.place = str(found.place)
        yield reading


class _Repeats:
    """Tells apart the identical records of one file, in a way that is the same each time the file is read."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript("PRAGMA journal_mode = OFF; CREATE TABLE seen (digest TEXT PRIMARY KEY, times INTEGER)")

    def name(self, digest: str) -> str:
        self._db.execute(
            "INSERT INTO seen VALUES (?, 1) ON CONFLICT (digest) DO UPDATE SET times = times + 1", (digest,)
        )
        (times,) = self._db.execute("SELECT times FROM seen WHERE digest = ?", (digest,)).fetchone()
        return digest if times == 1 else f"{digest}-{times}"

    def forget(self) -> None:
        self._db.execute("DELETE FROM seen")

    def close(self) -> None:
        self._db.close()


def read_file(path: Path, formats: Sequence[Format], options: Options) -> Iterator[Found]:
    try:
        with files.chunks(path) as (head, pieces):
            if is_protobuf(head):
                yield from _protobuf(pieces, str(path))
                return
            for item in _conversations(scan(decode_stream(head, pieces, str(path)))):
                place = Place(str(path), item.line, item.number)
                yield from (
                    [Found(Unknown(item.error), place)]
                    if item.error
                    else _read_record(item.value, place, formats, options)
                )
    except InputError as error:
        yield Found(Unknown(error.problems[0].message), Place(str(path)))
    except files.DAMAGE as error:
        yield Found(Unknown(f"cannot be read: {getattr(error, 'strerror', None) or error}"), Place(str(path)))


def _protobuf(pieces: Iterator[bytes], file: str) -> Iterator[Found]:
    for number, request in enumerate(split_requests(pieces), 1):
        place = Place(file, number=number)
        try:
            yield from (Found(span, place) for span in decode_otlp(request, json=False))
        except ValueError as error:
            yield Found(Unknown(str(error)), place)


def _conversations(items: Iterator[Item]) -> Iterator[Item]:
    """An array or a file that begins with a message or a step is one conversation, whole or not at all."""
    for _, group in groupby(items, key=lambda item: item.array):
        yield from _whole_if_talk(group)


def _whole_if_talk(items: Iterator[Item]) -> Iterator[Item]:
    head = next(items)
    if (key := _list_key(head.value)) is None:
        yield from chain([head], items)
        return
    held = [head, *items]
    if broken := next((item for item in held if item.error), None):
        yield broken
        return
    talks: defaultdict[str | None, list[Item]] = defaultdict(list)
    for item in held:  # an array is one conversation, but a log's lines may say which one they belong to
        talks[None if item.array else name(first(mapping(item.value), *_TALK_IDS))].append(item)
    for id, talk in talks.items():
        yield Item({key: [item.value for item in talk], "conversation_id": id}, talk[0].line)


def _list_key(value: Json) -> str | None:
    if not isinstance(value, dict) or not value.keys().isdisjoint(
        ("steps", "messages", "request", "trace_id", "traceId")
    ):
        return None
    if "step_type" in value or ("tool" in value and "type" in value):
        return "steps"
    return "messages" if is_message(value) else None


def _read_record(record: Json, place: Place, formats: Sequence[Format], options: Options) -> Iterator[Found]:
    if isinstance(record, list) and record and (key := _list_key(record[0])):
        record = {key: record}
    if isinstance(record, dict) and (format := next((each for each in formats if each.claims(record)), None)):
        try:
            yield from (Found(reading, place, record) for reading in format.read(record, options))
        except ValueError as error:
            yield Found(error, place)
    elif (inner := _inside(record)) is not None:
        for number, each in enumerate(inner, 1):
            within = place if len(inner) == 1 or place.number else Place(place.file, place.line, number)
            yield from _read_record(each, within, formats, options)
    else:
        yield Found(Unknown(f"not a record of any known format: {show(record, 80)}"), place)


def _inside(record: Json) -> list[Any] | None:
    """The records in a list, or in an envelope such as an API's page."""
    if not isinstance(record, dict):
        return record if isinstance(record, list) else None
    if lists := [record[key] for key in LISTS if isinstance(record.get(key), list)]:
        return list(chain.from_iterable(lists))
    return [record[key] for key in _WRAPPERS if isinstance(record.get(key), dict)] or None
