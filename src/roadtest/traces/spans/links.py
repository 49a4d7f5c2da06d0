"""Group spans into conversations.

A trace continues another if they share a conversation id, or if its message history is what the other ended with.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from typing import Any, Final

from roadtest.core import jsonio
from roadtest.core.trace import AnswerStep, Record, ToolStep, Trace, UserStep
from roadtest.core.values import MAX_DEPTH
from roadtest.traces import gaps
from roadtest.traces.events import Event
from roadtest.traces.outcomes import DEFAULTS, Options
from roadtest.traces.spans import conventions
from roadtest.traces.spans.assemble import trace_of
from roadtest.traces.spans.calls import CallReader
from roadtest.traces.spans.pages import Page, PageEdges
from roadtest.traces.spans.span import Span, Tree, has_root

MAX_TRACES: Final = 500
"""The most traces in one conversation. An id that more traces share is a user's or a service's."""


class Score(Record, kw_only=True):
    """A signal that a platform exports apart from the trace or the session that it is about."""

    trace_id: str | None = None
    session: str | None = None
    name: str
    value: Any
    time: int = 0
    """Of several scores with one name, the latest counts."""


class Links(Record, kw_only=True):
    """The facts about one trace by which it is joined to others."""

    trace_id: str
    start: int = 0
    has_root: bool = False
    conversation: str | None = None
    opening: str | None = None
    """A hash of the user's first message, if the trace begins with no history."""
    needs: str | None = None
    """A hash of the history with which the trace begins."""
    gives: list[str] = []
    """A hash of the history after each model call."""

    @property
    def keys(self) -> list[str]:
        """Keys that a trace shares with the traces that it may be joined to."""
        own = [f"conversation:{self.conversation}"] if self.conversation else []
        return own + [f"history:{key}" for key in dict.fromkeys([self.needs, *self.gives]) if key]


def links_of(spans: Iterable[Span]) -> Links:
    """Compute the links of one trace from its spans, of which there must be at least one."""
    reader = CallReader(Tree(spans), DEFAULTS)
    ordered = reader.tree.spans
    links = Links(
        trace_id=ordered[0].trace_id,
        start=next((span.start for span in ordered if span.start), 0),
        has_root=has_root(ordered),
        conversation=next(filter(None, map(conventions.conversation_id, ordered)), None),
    )
    calls = [call for call in reader.model_calls() if call.inputs and not call.inner]
    for call in calls:
        history = list(_history_items(call.inputs or []))
        replied = max((at + 1 for at, mark in enumerate(history) if mark[0] != "user"), default=0)
        before = _hash(history[:replied]) if replied else None
        if call is calls[0]:
            links.needs = before
            links.opening = _hash(history) if history and not replied and call.step.error is None else None
        after = _hash([*history, *_history_items(call.outputs)]) if call.outputs else before
        if after and after not in links.gives:
            links.gives.append(after)
    return links


def _history_items(events: list[Event]) -> Iterator[tuple[object, ...]]:
    for event in events:
        if isinstance(event, UserStep | AnswerStep):
            yield ("user" if isinstance(event, UserStep) else "answer", event.content.strip())
        elif isinstance(event, ToolStep):
            yield ("call", event.tool, event.id, event.args)


def _hash(marks: list[tuple[object, ...]]) -> str:
    return hashlib.sha256(json.dumps(marks, sort_keys=True).encode()).hexdigest()[:24]


class ConversationJoiner:
    """Assigns traces, given in start order, to numbered conversations. It keeps its state in a database."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.executescript(
            """
            CREATE TABLE conversations (group_id INTEGER PRIMARY KEY, conversation BLOB, opening TEXT, size INTEGER);
            CREATE INDEX conversations_by_id ON conversations (conversation);
            CREATE TABLE histories (key TEXT, group_id INTEGER);
            CREATE INDEX histories_by_key ON histories (key);
            """
        )

    def join(self, links: Links) -> int:
        """Return the number of the conversation that a trace continues or starts."""
        conversation = links.conversation.encode("utf-8", "surrogatepass") if links.conversation else None
        group_id = self._by_history(links, conversation) or self._by_id(links, conversation)
        if group_id is None:
            row = (conversation, links.opening)
            group_id = self._db.execute("INSERT INTO conversations VALUES (NULL, ?, ?, 1)", row).lastrowid or 0
        else:
            self._db.execute(
                "UPDATE conversations SET size = size + 1, conversation = coalesce(conversation, ?) WHERE group_id = ?",
                (conversation, group_id),
            )
        self._db.executemany("INSERT INTO histories VALUES (?, ?)", [(key, group_id) for key in links.gives])
        return group_id

    def _by_history(self, links: Links, conversation: bytes | None) -> int | None:
        """Find the conversation whose history the trace continues.

        Each history is continued only once, so two users who began with the same words stay apart.
        """
        found = links.needs and (
            self._db.execute(
                "SELECT histories.rowid, group_id FROM histories JOIN conversations USING (group_id)"
                " WHERE key = :key AND size < :limit AND coalesce(conversation = :id, 1)"
                " ORDER BY histories.rowid DESC LIMIT 1",
                {"key": links.needs, "id": conversation, "limit": MAX_TRACES},
            ).fetchone()
        )
        if not found:
            return None
        self._db.execute("DELETE FROM histories WHERE rowid = ?", found[:1])
        return int(found[1])

    def _by_id(self, links: Links, conversation: bytes | None) -> int | None:
        """Find the conversation with the trace's id, unless the trace starts it over with the same first message."""
        found = conversation and (
            self._db.execute(
                "SELECT group_id, opening, size FROM conversations"
                " WHERE conversation = ? ORDER BY group_id DESC LIMIT 1",
                (conversation,),
            ).fetchone()
        )
        if not found or found[2] >= MAX_TRACES or (links.opening is not None and links.opening == found[1]):
            return None
        return int(found[0])


def traces_from_spans(spans: Iterable[Span], options: Options = DEFAULTS) -> list[Trace]:
    """Build a trace for each conversation, in start order, leaving out those in which no agent, model or tool ran.

    `origin.id` is a conversation's first trace id. If it has more, `origin.metadata["trace_ids"]` lists them all.
    """
    with closing(SpanSpool()) as spool:
        for span in spans:
            spool.add(span)
        return list(spool.traces(options))


class SpanSpool:
    """Holds spans until all files have been read, in a temporary SQLite database that moves to disk as it grows."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(
            """
            PRAGMA journal_mode = OFF;
            PRAGMA temp_store = FILE;
            CREATE TABLE spans (trace BLOB, place BLOB, body BLOB);
            CREATE TABLE links (start INTEGER, trace BLOB, body BLOB);
            CREATE TABLE members (group_id INTEGER, trace BLOB);
            CREATE TABLE run_traces (run BLOB PRIMARY KEY, trace BLOB);
            CREATE TABLE scores (subject BLOB, body BLOB, used INTEGER);
            CREATE INDEX scores_by_subject ON scores (subject);
            """
        )
        self.pages: list[Page] = []

    def add_score(self, score: Score) -> None:
        subject = ["trace", score.trace_id] if score.trace_id else ["session", score.session]
        if subject[1] is not None:
            self._db.execute("INSERT INTO scores VALUES (?, ?, 0)", (jsonio.dumps(subject), jsonio.dumps(score)))

    def add(self, span: Span, place: str | None = None) -> None:
        row = (jsonio.dumps(span.trace_id), jsonio.dumps(place), jsonio.dumps(span))
        self._db.execute("INSERT INTO spans VALUES (?, ?, ?)", row)
        if span.format in ("langsmith", "weave") and span.span_id != span.trace_id:
            self._db.execute("INSERT OR IGNORE INTO run_traces VALUES (?, ?)", (jsonio.dumps(span.span_id), row[0]))

    def traces(self, options: Options) -> Iterator[Trace]:
        """Yield a trace for each conversation. Call it once, after the last `add`."""
        self._join()
        edges = PageEdges(self.pages)
        rows = self._db.execute(
            "SELECT group_id, place, trace, body FROM members CROSS JOIN spans USING (trace)"
            " ORDER BY group_id, members.rowid"
        )
        for _, group in groupby(rows, key=lambda row: row[0]):
            held = list(group)
            trace = trace_of(spans := [_span(id, body) for _, _, id, body in held], options)
            if trace is None or trace.origin is None:
                continue
            trace.origin.place = jsonio.loads(held[0][1], str) if held[0][1] != b"null" else None
            trace.signals |= self._signals(spans, trace.origin.conversation_id)
            if edges.may_cut(spans, trace):
                gaps.lose_end(trace, gaps.CUT_BY_PAGE)
            yield trace

    def unused_scores(self) -> Iterator[Score]:
        """Yield the scores that belong to none of the traces. Call it after `traces`."""
        for (body,) in self._db.execute("SELECT body FROM scores WHERE NOT used ORDER BY rowid"):
            yield jsonio.loads(body, Score)

    def _signals(self, spans: list[Span], session: str | None) -> dict[str, Any]:
        ids = [span.trace_id for span in spans] + [span.span_id for span in spans if span.format == "weave"]
        subjects = [["session", session], *(["trace", id] for id in dict.fromkeys(ids))]
        query, scores = "SELECT body FROM scores WHERE subject = ? ORDER BY rowid", []
        for subject in map(jsonio.dumps, subjects):
            if rows := self._db.execute(query, [subject]).fetchall():
                self._db.execute("UPDATE scores SET used = 1 WHERE subject = ?", [subject])
                scores += [jsonio.loads(body, Score) for (body,) in rows]
        return {score.name: score.value for score in sorted(scores, key=lambda score: score.time)}

    def _join(self) -> None:
        db, joiner = self._db, ConversationJoiner(self._db)
        db.execute("CREATE INDEX spans_by_trace ON spans (trace)")
        db.execute("CREATE INDEX members_by_group ON members (group_id)")
        self._resolve_traces()
        for trace, rows in groupby(db.execute("SELECT trace, body FROM spans ORDER BY trace"), key=lambda row: row[0]):
            links = links_of([_span(*row) for row in rows])
            db.execute(
                "INSERT INTO links VALUES (?, ?, ?)", (min(abs(links.start), 2**63 - 1), trace, jsonio.dumps(links))
            )
        for trace, body in db.execute("SELECT trace, body FROM links ORDER BY start, trace"):
            db.execute("INSERT INTO members VALUES (?, ?)", (joiner.join(jsonio.loads(body, Links)), trace))

    def _resolve_traces(self) -> None:
        """Move each LangSmith run or Weave row that names no trace to its root's trace, one level up in each pass."""
        for _ in range(MAX_DEPTH):
            moved = self._db.execute(
                "UPDATE spans SET trace = (SELECT run_traces.trace FROM run_traces WHERE run = spans.trace)"
                " WHERE trace IN (SELECT run FROM run_traces)"
            )
            if not moved.rowcount:
                return

    def close(self) -> None:
        self._db.close()


def _span(trace: bytes, body: bytes) -> Span:
    span = jsonio.loads(body, Span)
    span.trace_id = jsonio.loads(trace, str)
    return span
