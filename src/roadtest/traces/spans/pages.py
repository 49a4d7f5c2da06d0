"""Work out which traces are cut off because only some pages of a platform's API were imported."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

from roadtest.core.values import Json
from roadtest.traces.fields import count, first, mapping
from roadtest.traces.spans.conventions import role_of
from roadtest.traces.spans.span import Span

_NEXT: Final = ("next_cursor", "nextCursor", "cursor", "next", "has_more")


@dataclass(frozen=True, slots=True)
class Page:
    """A page of spans, by the first and the last that it lists."""

    first: Span
    last: Span
    number: int | None
    has_next: bool


def paging_of(envelope: Json) -> tuple[int | None, bool] | None:
    """Return a page's number, if it has one, and whether another follows. None if the value is not a page."""
    if not isinstance(envelope, dict) or not any(type(envelope.get(key)) is list for key in ("data", "runs", "spans")):
        return None
    about: dict[str, Any] = envelope | mapping(first(envelope, "meta", "cursors"))
    number, pages = count(about.get("page")), count(first(about, "totalPages", "total_pages"))
    if number is not None and pages is not None:
        return number, number < pages
    if about.keys().isdisjoint((*_NEXT, "meta", "cursors")):
        return None
    return None, bool(first(about, *_NEXT))


def cut_edges(pages: Sequence[Page]) -> list[Span]:
    """Return the spans that stand next to a page that was not imported. Only a numbered page says which it is."""
    edges: list[Span] = []
    by_format = defaultdict[str, list[Page]](list)
    for page in pages:
        by_format[page.last.format].append(page)
    for same in by_format.values():
        numbers, reached_end = {page.number for page in same}, not all(page.has_next for page in same)
        for page in same:
            if page.has_next and not (reached_end if page.number is None else page.number + 1 in numbers):
                edges.append(page.last)
            if page.number is not None and page.number > 1 and page.number - 1 not in numbers:
                edges.append(page.first)
    return edges


def may_be_cut(spans: Sequence[Span], edges: Sequence[Span]) -> bool:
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
