"""Work out which traces are cut off because only some pages of a platform's API were imported."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

from roadtest.core.trace import Trace
from roadtest.core.values import Json
from roadtest.traces.fields import count, first, mapping
from roadtest.traces.gaps import ends_answered, unanswered_calls
from roadtest.traces.spans.completeness import messages_explain_calls
from roadtest.traces.spans.conventions import role_of
from roadtest.traces.spans.span import Span

_NEXT: Final = ("next_cursor", "nextCursor", "cursor", "next", "has_more")
_PHOENIX_SPAN_ID: Final = "U3Bhbj"
"""How Phoenix's ids begin: "Span:" in base64. Its cursor is the id of the next page's first span."""


@dataclass(frozen=True, slots=True)
class Paging:
    """What a page's envelope says about its place."""

    number: int | None
    has_previous: bool
    next: Json
    """The cursor of the next page, or whether there is one."""


@dataclass(frozen=True, slots=True)
class Page:
    """A page of spans, by the first and the last that it lists."""

    first: Span
    last: Span
    first_id: str | None
    """The platform's own id of the first span."""
    paging: Paging


def paging_of(envelope: Json) -> Paging | None:
    """Read a page's envelope. Return None if the value is not a page."""
    if not isinstance(envelope, dict) or not any(type(envelope.get(key)) is list for key in ("data", "runs", "spans")):
        return None
    about: dict[str, Any] = envelope | mapping(first(envelope, "meta", "cursors"))
    number, pages = count(about.get("page")), count(first(about, "totalPages", "total_pages"))
    if number is not None and pages is not None:
        return Paging(number, number > 1, number < pages)
    if about.keys().isdisjoint((*_NEXT, "meta", "cursors")):
        return None
    return Paging(None, bool(first(about, "prev", "previous", "prev_cursor")), first(about, *_NEXT))


class PageEdges:
    """The first and the last spans of the imported pages, where a conversation may be cut."""

    def __init__(self, pages: Sequence[Page]) -> None:
        self._cut: list[Span] = []
        """Those next to a page that is known to be missing."""
        self._unsure: list[Span] = []
        """Those of pages with a cursor, which seldom show whether their neighbours are there."""
        by_format = defaultdict[str, list[Page]](list)
        for page in pages:
            by_format[page.last.format].append(page)
        for same in by_format.values():
            self._add(same)

    def _add(self, pages: list[Page]) -> None:
        numbers, first_ids = {page.paging.number for page in pages}, {page.first_id for page in pages}
        has_start = not all(page.paging.has_previous for page in pages)
        has_end = not all(page.paging.next for page in pages)
        for page in pages:
            number, cursor = page.paging.number, page.paging.next
            if number is not None:
                has_previous, has_next = number - 1 in numbers, number + 1 in numbers
            else:
                names_span = page.first_id is not None and str(cursor).startswith(_PHOENIX_SPAN_ID)
                has_previous, has_next = has_start, cursor in first_ids if names_span else has_end
                self._unsure += [page.first, page.last]
            if page.paging.has_previous and not has_previous:
                self._cut.append(page.first)
            if cursor and not has_next:
                self._cut.append(page.last)

    def may_cut(self, spans: Sequence[Span], trace: Trace) -> bool:
        """Whether a conversation may go on in a page that was not imported."""
        return _reaches(spans, self._cut) or (_looks_partial(trace) and _reaches(spans, self._unsure))


def _looks_partial(trace: Trace) -> bool:
    """Whether a trace lacks its root, or a model call after its last tool call. A whole trace may look so too."""
    if ends_answered(trace.steps) and messages_explain_calls(trace):
        return False
    last_calls = unanswered_calls(trace.steps) if trace.ending == "answered" else []
    return trace.root_missing or (bool(last_calls) and all(call.result != trace.output for call in last_calls))


def _reaches(spans: Sequence[Span], edges: Sequence[Span]) -> bool:
    """Whether a conversation may go on beyond one of these edges. Pages are in order of time.

    So it is whole if each of its traces has a root span around its calls, and it was not running at any edge.
    """
    edges = [edge for edge in edges if edge.format == spans[0].format]
    if not edges:
        return False
    enclosed = {span.trace_id for span in spans if span.parent_id is None and role_of(span) not in ("model", "tool")}
    if any(span.trace_id not in enclosed for span in spans):
        return True
    start, end = min(span.start or 0 for span in spans), max(span.end or span.start or 0 for span in spans)
    return any(start <= (edge.end or edge.start or 0) and (edge.start or 0) <= end for edge in edges)
