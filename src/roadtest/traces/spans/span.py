"""A span in roadtest's own form, whatever format it was read from, and the tree of a trace's spans."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import structs

from roadtest.core.errors import message_of
from roadtest.core.text import Text, with_detail
from roadtest.core.trace import Record


class SpanEvent(Record, kw_only=True):
    name: str
    attributes: dict[str, Any] = {}


class Span(Record, kw_only=True):
    trace_id: str
    """Lower-case hex, where it came from OpenTelemetry."""
    span_id: str
    parent_id: str | None = None
    remote_parent: bool = False
    """The parent is in another process, which may export nothing."""
    name: str = ""
    start: int | None = None
    """Nanoseconds since 1970."""
    end: int | None = None
    attributes: dict[str, Any] = {}
    """The span's own attributes, on top of those that it inherits from its resource."""
    events: list[SpanEvent] = []
    error: str | None = None
    """The status message, which may be empty, if the span failed."""
    dropped: int = 0
    """How many attributes the SDK dropped at its limit."""
    scope: str = ""
    """The instrumentation that made it."""
    format: str = "otlp"

    @property
    def order(self) -> tuple[int, int, str]:
        return (self.start or 0, self.end or 0, self.span_id)

    def overlaps(self, other: "Span") -> bool:
        if self.start is None or other.start is None:
            return False
        return self.start == other.start or max(self.start, other.start) < min(self.end or 0, other.end or 0)


UNREADABLE = "roadtest.unreadable"
UNREADABLE_ZH = f"{UNREADABLE}.zh"


def in_span(name: str, error: ValueError) -> Text:
    """Says which span could not be read, and why."""
    return with_detail(f"span {name}", message_of(error))


class BadSpan(ValueError):
    """A span that cannot be read. It may have been a call, so its trace's calls become unknown."""

    def __init__(self, message: Text, trace_id: str | None) -> None:
        super().__init__(message)
        self.trace_id = trace_id

    def marker(self) -> Span | None:
        """Return a placeholder span that records the loss in the trace, if the trace's id is known."""
        if self.trace_id is None:
            return None
        return Span(
            trace_id=self.trace_id,
            span_id=UNREADABLE,
            parent_id=UNREADABLE,
            attributes={UNREADABLE: str(self), UNREADABLE_ZH: message_of(self).zh},
        )


def of_resource(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of a resource that its spans inherit."""
    return {key: value for key, value in attributes.items() if key == "service.version" or key.startswith("roadtest.")}


def has_root(spans: Iterable[Span]) -> bool:
    """Whether the root span is among these spans of one trace."""
    return any(span.parent_id is None for span in spans)


class Tree:
    """Spans in start order, each once. A span that was sent in two parts, its start and its end, is merged."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self._by_id: dict[tuple[str, str | None], Span] = {}
        for span in spans:
            known = self._by_id.get(key := (span.trace_id, span.span_id))
            self._by_id[key] = span if known is None else _merged(known, span)
        self.spans = sorted(self._by_id.values(), key=lambda span: span.order)

    def parent(self, span: Span) -> Span | None:
        return self._by_id.get((span.trace_id, span.parent_id))

    def ancestors(self, span: Span) -> Iterator[Span]:
        """Yield a span's ancestors, nearest first. Stops if the parents form a cycle."""
        seen = {span.span_id}
        while (parent := self.parent(span)) is not None and parent.span_id not in seen:
            seen.add(parent.span_id)
            yield (span := parent)


def _merged(one: Span, other: Span) -> Span:
    early, late = sorted((one, other), key=lambda span: span.end or 0)
    return structs.replace(
        late,
        parent_id=late.parent_id or early.parent_id,
        name=late.name or early.name,
        start=late.start or early.start,
        attributes=early.attributes | late.attributes,
        events=late.events or early.events,
        error=early.error if late.error is None else late.error,
    )
