"""Telling when the spans of a turn have all arrived from another process. No exporter says so."""

import asyncio
from collections.abc import Collection

from roadtest.agents.spans import Reading, SpanInbox, is_deed
from roadtest.ingest.gaps import ends_answered
from roadtest.ingest.spans.span import Tree

_QUIET_SECONDS = 0.2
"""Exporters send batches side by side, so the root may overtake its children."""
_UNCOVERED_SECONDS = 0.25


async def await_spans(inbox: SpanInbox, parents: Collection[str], output: str | None, patience: float) -> bool:
    """Whether they are whole. It waits for less than `patience` only once they account for the whole turn."""
    loop, turn_seconds = asyncio.get_running_loop(), inbox.turn_seconds
    deadline = loop.time() + patience
    with inbox.episode.paused():
        while True:
            count, reading = len(inbox), inbox.read()
            answered = _holds_answer(reading, output)
            whole = _is_closed(reading, inbox, parents) and (answered or _is_enclosed(reading))
            sure = whole and (answered or _seconds(reading) > turn_seconds - _UNCOVERED_SECONDS)
            until = min(deadline, loop.time() + _QUIET_SECONDS) if sure else deadline
            while len(inbox) == count and loop.time() < until:
                await asyncio.sleep(0.01)
            if len(inbox) == count:
                return whole


def _is_closed(reading: Reading, inbox: SpanInbox, parents: Collection[str]) -> bool:
    """Every span's parent is here, or is the one that roadtest sent."""
    return reading.trace is not None and all(
        span.parent_id is None or span.parent_id in parents or inbox.has(span.trace_id, span.parent_id)
        for span in reading.spans
    )


def _is_enclosed(reading: Reading) -> bool:
    """Every model and tool call is inside a span of another kind, which ended after it."""
    tree = Tree(reading.spans)
    return all(not all(map(is_deed, tree.ancestors(span))) for span in tree.spans if is_deed(span))


def _holds_answer(reading: Reading, output: str | None) -> bool:
    """The last thing in the spans is the answer that the agent gave."""
    trace = reading.trace
    said = (trace.output or "").strip() if trace and ends_answered(trace.steps) else ""
    return bool(said) and said == (output or "").strip()


def _seconds(reading: Reading) -> float:
    starts = [span.start for span in reading.spans if span.start]
    return (max(span.end or 0 for span in reading.spans) - min(starts)) / 1e9 if starts else 0
