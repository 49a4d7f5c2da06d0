"""Group spans into conversations.

A trace continues another if they share a conversation id, or if its message history is what the other ended with.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from typing import Final

from roadtest.core import jsonio
from roadtest.core.trace import AnswerStep, Record, ToolStep, Trace, UserStep
from roadtest.core.values import MAX_DEPTH
from roadtest.ingest.events import Event
from roadtest.ingest.outcomes import DEFAULTS, Options
from roadtest.ingest.spans import conventions
from roadtest.ingest.spans.assemble import trace_of
from roadtest.ingest.spans.calls import Reader
from roadtest.ingest.spans.span import Span, Tree, has_root

MOST_TRACES: Final = 500
"""An id that more traces share is a user's or a service's, not a conversation's."""


class Links(Record, kw_only=True):
    """What one trace offers for joining it to others."""

    trace_id: str
    start: int = 0
    has_root: bool = False
    conversation: str | None = None
    opening: str | None = None
    """A hash of the user's words, if the trace begins with no history."""
    needs: str | None = None
    """A hash of the history with which it begins."""
    gives: list[str] = []
    """A hash of the history after each model call."""

    @property
    def keys(self) -> list[str]:
        """Traces that share no key, directly or through others, are never joined."""
        own = [f"conversation:{self.conversation}"] if self.conversation else []
        return own + [f"history:{key}" for key in dict.fromkeys([self.needs, *self.gives]) if key]


def links_of(spans: Iterable[Span]) -> Links:
    """For the spans of one trace, of which there is at least one."""
    reader = Reader(Tree(spans), DEFAULTS)
    ordered = reader.tree.spans
    links = Links(
        trace_id=ordered[0].trace_id,
        start=next((span.start for span in ordered if span.start), 0),
        has_root=has_root(ordered),
        conversation=next(filter(None, map(conventions.conversation_id, ordered)), None),
    )
    calls = [call for call in reader.model_calls() if call.inputs and not call.inner]
    for call in calls:
        history = list(_marks(call.inputs or []))
        replied = max((at + 1 for at, mark in enumerate(history) if mark[0] != "user"), default=0)
        before = _hash(history[:replied]) if replied else None
        if call is calls[0]:
            links.needs = before
            links.opening = _hash(history) if history and not replied and call.step.error is None else None
        after = _hash([*history, *_marks(call.outputs)]) if call.outputs else before
        if after and after not in links.gives:
            links.gives.append(after)
    return links


def _marks(events: list[Event]) -> Iterator[tuple[object, ...]]:
    for event in events:
        if isinstance(event, UserStep | AnswerStep):
            yield ("user" if isinstance(event, UserStep) else "answer", event.content.strip())
        elif isinstance(event, ToolStep):
            yield ("call", event.tool, event.id, event.args)


def _hash(marks: list[tuple[object, ...]]) -> str:
    return hashlib.sha256(json.dumps(marks, sort_keys=True).encode()).hexdigest()[:24]


class Joiner:
    """Takes traces in start order, and numbers their conversations. What it remembers is in the database."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.executescript(
            """
            CREATE TABLE talks (talk INTEGER PRIMARY KEY, conversation BLOB, opening TEXT, size INTEGER);
            CREATE INDEX talks_by_conversation ON talks (conversation);
            CREATE TABLE offers (key TEXT, talk INTEGER);
            CREATE INDEX offers_by_key ON offers (key);
            """
        )

    def join(self, links: Links) -> int:
        conversation = links.conversation.encode("utf-8", "surrogatepass") if links.conversation else None
        talk = self._by_history(links, conversation) or self._by_id(links, conversation)
        if talk is None:
            row = (conversation, links.opening)
            talk = self._db.execute("INSERT INTO talks VALUES (NULL, ?, ?, 1)", row).lastrowid or 0
        else:
            self._db.execute(
                "UPDATE talks SET size = size + 1, conversation = coalesce(conversation, ?) WHERE talk = ?",
                (conversation, talk),
            )
        self._db.executemany("INSERT INTO offers VALUES (?, ?)", [(key, talk) for key in links.gives])
        return talk

    def _by_history(self, links: Links, conversation: bytes | None) -> int | None:
        """Each history is continued once, so two users who began with the same words stay apart."""
        found = links.needs and (
            self._db.execute(
                "SELECT offers.rowid, talk FROM offers JOIN talks USING (talk) WHERE key = :key AND size < :most"
                " AND coalesce(conversation = :id, 1) ORDER BY offers.rowid DESC LIMIT 1",
                {"key": links.needs, "id": conversation, "most": MOST_TRACES},
            ).fetchone()
        )
        if not found:
            return None
        self._db.execute("DELETE FROM offers WHERE rowid = ?", found[:1])
        return int(found[1])

    def _by_id(self, links: Links, conversation: bytes | None) -> int | None:
        """A trace that opens with the same words as the conversation did, and no history, starts it over."""
        found = conversation and (
            self._db.execute(
                "SELECT talk, opening, size FROM talks WHERE conversation = ? ORDER BY talk DESC LIMIT 1",
                (conversation,),
            ).fetchone()
        )
        if not found or found[2] >= MOST_TRACES or (links.opening is not None and links.opening == found[1]):
            return None
        return int(found[0])


def traces_from_spans(spans: Iterable[Span], options: Options = DEFAULTS) -> list[Trace]:
    """A trace for each conversation, in start order. Traces in which no agent, model or tool ran are left out.

    `origin.id` is the first trace id of a conversation, and `origin.metadata["trace_ids"]` has all if there are more.
    """
    with closing(Spool()) as spool:
        for span in spans:
            spool.add(span)
        return list(spool.traces(options))


class Spool:
    """A temporary SQLite database, which moves to disk as it grows and vanishes when it is closed."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(
            """
            PRAGMA journal_mode = OFF;
            PRAGMA temp_store = FILE;
            CREATE TABLE spans (trace BLOB, place BLOB, body BLOB);
            CREATE TABLE links (start INTEGER, trace BLOB, body BLOB);
            CREATE TABLE members (talk INTEGER, trace BLOB);
            CREATE TABLE homes (run BLOB PRIMARY KEY, trace BLOB);
            """
        )

    def add(self, span: Span, place: str | None = None) -> None:
        row = (jsonio.dumps(span.trace_id), jsonio.dumps(place), jsonio.dumps(span))
        self._db.execute("INSERT INTO spans VALUES (?, ?, ?)", row)
        if span.format == "langsmith" and span.span_id != span.trace_id:
            self._db.execute("INSERT OR IGNORE INTO homes VALUES (?, ?)", (jsonio.dumps(span.span_id), row[0]))

    def traces(self, options: Options) -> Iterator[Trace]:
        """Once, after the last `add`."""
        self._join()
        rows = self._db.execute(
            "SELECT talk, place, trace, body FROM members CROSS JOIN spans USING (trace) ORDER BY talk, members.rowid"
        )
        for _, group in groupby(rows, key=lambda row: row[0]):
            held = list(group)
            trace = trace_of([_span(id, body) for _, _, id, body in held], options)
            if trace is None or trace.origin is None:
                continue
            trace.origin.place = jsonio.loads(held[0][1], str) if held[0][1] != b"null" else None
            yield trace

    def _join(self) -> None:
        db, joiner = self._db, Joiner(self._db)
        db.execute("CREATE INDEX spans_by_trace ON spans (trace)")
        db.execute("CREATE INDEX members_by_talk ON members (talk)")
        self._send_home()
        for trace, rows in groupby(db.execute("SELECT trace, body FROM spans ORDER BY trace"), key=lambda row: row[0]):
            links = links_of([_span(*row) for row in rows])
            db.execute(
                "INSERT INTO links VALUES (?, ?, ?)", (min(abs(links.start), 2**63 - 1), trace, jsonio.dumps(links))
            )
        for trace, body in db.execute("SELECT trace, body FROM links ORDER BY start, trace"):
            db.execute("INSERT INTO members VALUES (?, ?)", (joiner.join(jsonio.loads(body, Links)), trace))

    def _send_home(self) -> None:
        """A LangSmith run that names no trace lies under its own id or its parent's. Each pass moves it one up."""
        for _ in range(MAX_DEPTH):
            moved = self._db.execute(
                "UPDATE spans SET trace = (SELECT homes.trace FROM homes WHERE run = spans.trace)"
                " WHERE trace IN (SELECT run FROM homes)"
            )
            if not moved.rowcount:
                return

    def close(self) -> None:
        self._db.close()


def _span(trace: bytes, body: bytes) -> Span:
    span = jsonio.loads(body, Span)
    span.trace_id = jsonio.loads(trace, str)
    return span
