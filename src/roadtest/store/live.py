"""The SQL behind the run `live`: received spans, their conversations, signals and counters."""

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Final

from sqlalchemy import Column, Connection, Select, Table, func, select

from roadtest.core.jsonio import dumps, loads
from roadtest.core.run import Run
from roadtest.core.trial import Trial
from roadtest.core.values import Json
from roadtest.store.schema import (
    live_counters,
    live_keys,
    live_signals,
    live_spans,
    live_talks,
    live_traces,
    runs,
    trials,
)
from roadtest.store.store import Store, StoredTrial
from roadtest.traces.spans import Links, Span

LIVE: Final = "live"
"""The name of the run, and also its id, so that servers that start together create only one."""

Series = tuple[str, ...]
"""A counter's name, followed by its label values."""
_CHUNK_SIZE: Final = 500


@dataclass(slots=True)
class Conversation:
    """One or more received traces that make one trial. Its id is that of its first trace, and of the trial."""

    id: str
    received_at: float | None
    """When its latest span arrived. None once its spans have been dropped."""
    due_at: float | None
    """When it is to be graded in full and counted. None if that has been done."""
    has_suite: bool
    """A server with a suite received it, so a server without one must not grade it."""
    counted: dict[str, int] = field(default_factory=dict)
    """How often each of its events has been added to the counters, and the ids of the traces counted so far."""


@contextmanager
def reading(store: Store) -> Iterator["LiveTables"]:
    """Open the live tables for queries."""
    with store.database.reading() as db:
        yield LiveTables(store, db)


@contextmanager
def writing(store: Store) -> Iterator["LiveTables"]:
    """Open the live tables in one transaction, which other servers wait for. Creates the run if needed."""
    with store.database.writing() as db:
        run = Run(kind="live", status="running", id=LIVE, name=LIVE)
        row = {"id": LIVE, "name": LIVE, "created_at": run.created_at, "body": dumps(run)}
        db.execute(store.database.insert(runs).on_conflict_do_nothing(), row)
        db.execute(select(runs.c.id).where(runs.c.id == LIVE).with_for_update())
        yield LiveTables(store, db)


class LiveTables:
    """Queries and updates on the `live_*` tables and on the trials of the run `live`."""

    def __init__(self, store: Store, db: Connection) -> None:
        self._store, self._db = store, db

    def run(self) -> Run:
        return loads(self._db.execute(select(runs.c.body).where(runs.c.id == LIVE)).scalar_one(), Run)

    def trials(self, ids: Collection[str]) -> dict[str, StoredTrial]:
        query = select(trials.c.id, trials.c.position, trials.c.body).where(trials.c.run_id == LIVE)
        rows = self._select_in(query, trials.c.id, ids)
        return {id: StoredTrial(loads(body, Trial), position) for id, position, body in rows}

    def save_trials(self, run: Run, batch: Sequence[StoredTrial]) -> None:
        self._store.touch(self._db, run, body=dumps(run))
        self._upsert(trials, [each.row(run) for each in batch])

    def digests(self, trace_ids: Collection[str]) -> defaultdict[str, set[str]]:
        """Return the digests of the stored spans of each trace."""
        found = defaultdict[str, set[str]](set)
        for id, digest in self._select_in(
            select(live_spans.c.trace_id, live_spans.c.digest), live_spans.c.trace_id, trace_ids
        ):
            found[id].add(digest)
        return found

    def span_count(self, trace_id: str) -> int:
        return self._db.scalar(select(func.count()).where(live_spans.c.trace_id == trace_id)) or 0

    def sealed(self, trace_ids: Collection[str]) -> dict[str, set[str]]:
        """Return the traces whose spans have been dropped, each with the digests of those spans."""
        query = select(live_traces.c.trace_id, live_traces.c.digests).where(live_traces.c.digests.is_not(None))
        return {id: set(digests.split()) for id, digests in self._select_in(query, live_traces.c.trace_id, trace_ids)}

    def add_spans(self, rows: Iterable[tuple[str, str, bytes]]) -> None:
        """Store spans, each given as its trace id, its digest and its JSON."""
        self._upsert(
            live_spans, [{"trace_id": id, "digest": key, "body": zlib.compress(body, 1)} for id, key, body in rows]
        )

    def delete_span(self, trace_id: str, digest: str) -> None:
        self._db.execute(live_spans.delete().where(live_spans.c.trace_id == trace_id, live_spans.c.digest == digest))

    def spans(self, trace_ids: Collection[str]) -> defaultdict[str, list[Span]]:
        found = defaultdict[str, list[Span]](list)
        query = select(live_spans.c.trace_id, live_spans.c.body).order_by(live_spans.c.digest)
        for id, body in self._select_in(query, live_spans.c.trace_id, trace_ids):
            found[id].append(loads(zlib.decompress(body), Span))
        return found

    def set_keys(self, offers: Sequence[tuple[Links, Collection[str]]]) -> None:
        """Replace the keys by which other traces of the same conversation can find each trace."""
        self._delete(live_keys.c.trace_id, [links.trace_id for links, _ in offers])
        rows = [
            {"key": key, "start": links.start, "trace_id": links.trace_id} for links, keys in offers for key in keys
        ]
        self._upsert(live_keys, rows)

    def nearest(self, keys: Sequence[str], start: int, *, later: bool, limit: int) -> list[str]:
        """Return the traces with any of these keys that began just before `start`, or just after it."""
        at = live_keys.c.start
        query = select(live_keys.c.trace_id).where(live_keys.c.key.in_(keys[-_CHUNK_SIZE:])).limit(limit)
        query = query.where(at >= start).order_by(at) if later else query.where(at <= start).order_by(at.desc())
        return list(self._db.scalars(query))

    def conversation_ids(self, trace_ids: Collection[str]) -> dict[str, str]:
        """Return the id of the conversation that each trace is in."""
        rows = self._select_in(select(live_traces.c.trace_id, live_traces.c.talk), live_traces.c.trace_id, trace_ids)
        return {row.trace_id: row.talk for row in rows}

    def members(self, conversation_ids: Collection[str]) -> defaultdict[str, list[Links]]:
        """Return the traces of each conversation, leaving out those whose spans have been dropped."""
        found = defaultdict[str, list[Links]](list)
        query = select(live_traces.c.talk, live_traces.c.links).where(live_traces.c.links.is_not(None))
        for conversation, links in self._select_in(query, live_traces.c.talk, conversation_ids):
            found[conversation].append(loads(links, Links))
        return found

    def set_members(self, groups: Mapping[str, Sequence[Links]]) -> None:
        pairs = [(conversation, links) for conversation, members in groups.items() for links in members]
        rows = [
            {"trace_id": links.trace_id, "talk": conversation, "links": dumps(links), "digests": None}
            for conversation, links in pairs
        ]
        self._upsert(live_traces, rows)

    def conversations(self, ids: Collection[str]) -> dict[str, Conversation]:
        return {row.id: _conversation(row) for row in self._select_in(select(live_talks), live_talks.c.id, ids)}

    def due(self, now: float, *, has_suite: bool, limit: int) -> list[Conversation]:
        """Return the conversations that have been silent for long enough, and that this server may grade."""
        query = select(live_talks).where(live_talks.c.due_at <= now).order_by(live_talks.c.due_at).limit(limit)
        return list(map(_conversation, self._db.execute(query if has_suite else query.where(~live_talks.c.ruled))))

    def without_suite(self, limit: int) -> list[Conversation]:
        """Return conversations that have ended, and that a server with no suite graded."""
        query = select(live_talks).where(~live_talks.c.ruled, live_talks.c.due_at.is_(None)).limit(limit)
        return list(map(_conversation, self._db.execute(query)))

    def mark_outdated(self) -> None:
        """Mark every conversation as not graded by the suite, because its rules have changed."""
        self._db.execute(live_talks.update().values(ruled=False))

    def save_conversations(self, conversations: Iterable[Conversation]) -> None:
        rows = [
            {
                "id": each.id,
                "heard_at": each.received_at,
                "due_at": each.due_at,
                "ruled": each.has_suite,
                "counted": dumps(each.counted),
            }
            for each in conversations
        ]
        self._upsert(live_talks, rows)

    def drop_conversations(self, ids: Collection[str]) -> None:
        """Remove conversations that have been joined to others, with their trials."""
        self._delete(live_talks.c.id, ids)
        for chunk in _chunks(ids):
            self._db.execute(trials.delete().where(trials.c.run_id == LIVE, trials.c.id.in_(chunk)))

    def add_signals(self, signals: Mapping[str, Mapping[str, Json]], now: float) -> None:
        triples = [(id, name, value) for id, named in signals.items() for name, value in named.items()]
        rows = [{"trace_id": id, "name": name, "value": dumps(value), "heard_at": now} for id, name, value in triples]
        self._upsert(live_signals, rows)

    def signals(self, trace_ids: Collection[str]) -> dict[str, Json]:
        """Return the signals on one conversation's traces. The newest value of each name counts."""
        rows = self._select_in(select(live_signals), live_signals.c.trace_id, trace_ids)
        return {row.name: loads(row.value, object) for row in sorted(rows, key=lambda row: row.heard_at)}

    def counters(self) -> dict[Series, float]:
        rows = self._db.execute(select(live_counters.c.series, live_counters.c.value))
        return {tuple(loads(series, list)): value for series, value in rows}

    def add_counts(self, counts: Mapping[Series, float], now: float) -> None:
        insert = self._store.database.insert(live_counters)
        raised = {"value": live_counters.c.value + insert.excluded.value, "raised_at": insert.excluded.raised_at}
        if rows := [{"series": dumps(key).decode(), "value": value, "raised_at": now} for key, value in counts.items()]:
            self._db.execute(insert.on_conflict_do_update(index_elements=["series"], set_=raised), rows)

    def quiet_conversations(self, before: float, *, has_suite: bool, limit: int) -> list[str]:
        """Return the conversations with no span since `before` that this server is not about to grade."""
        column = live_talks.c
        settled = column.due_at.is_(None) if has_suite else column.due_at.is_(None) | column.ruled
        return list(self._db.scalars(select(column.id).where(column.heard_at < before, settled).limit(limit)))

    def drop_spans(self, ids: Collection[str]) -> None:
        """Drop the spans of these conversations, keeping their digests if the conversation made a trial."""
        members = self.members(ids)
        kept = {id for (id,) in self._select_in(select(trials.c.id).where(trials.c.run_id == LIVE), trials.c.id, ids)}
        conversation_of = {links.trace_id: conversation for conversation in ids for links in members[conversation]}
        digests = self.digests(conversation_of)
        for table in (live_spans, live_keys, live_signals, live_traces):
            self._delete(table.c.trace_id, conversation_of)
        rows = [
            {"trace_id": id, "talk": conversation, "digests": " ".join(digests[id])}
            for id, conversation in conversation_of.items()
        ]
        self._upsert(live_traces, [row | {"links": None} for row in rows if row["talk"] in kept])
        self._delete(live_talks.c.id, set(ids) - kept)
        self._db.execute(live_talks.update().where(live_talks.c.id.in_(kept)).values(heard_at=None, due_at=None))

    def drop_stale(self, signals_before: float, counters_before: float) -> None:
        """Drop old signals whose trace has no stored spans, and counters that have not risen lately."""
        growing = select(live_spans.c.trace_id).where(live_spans.c.trace_id == live_signals.c.trace_id).exists()
        self._db.execute(live_signals.delete().where(live_signals.c.heard_at < signals_before, ~growing))
        self._db.execute(live_counters.delete().where(live_counters.c.raised_at < counters_before))

    def _select_in(self, query: "Select[*tuple[Any, ...]]", column: Column[str], values: Collection[str]) -> list[Any]:
        """Run a query for the rows whose `column` is among `values`, in chunks that the database accepts."""
        return [row for chunk in _chunks(values) for row in self._db.execute(query.where(column.in_(chunk)))]

    def _delete(self, column: Column[str], values: Collection[str]) -> None:
        for chunk in _chunks(values):
            self._db.execute(column.table.delete().where(column.in_(chunk)))

    def _upsert(self, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            plain = all(column.primary_key for column in table.c)
            self._db.execute(table.insert() if plain else self._store.database.upsert(table), rows)


def _chunks(values: Collection[str]) -> list[list[str]]:
    listed = list(values)
    return [listed[at : at + _CHUNK_SIZE] for at in range(0, len(listed), _CHUNK_SIZE)]


def _conversation(row: Any) -> Conversation:
    return Conversation(row.id, row.heard_at, row.due_at, row.ruled, loads(row.counted, dict))
