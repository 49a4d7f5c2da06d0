"""Store received spans, and group their traces into conversations."""

import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, Final

from cachetools import TTLCache
from msgspec import to_builtins
from msgspec.structs import replace

from roadtest.agents.trial_mark import TRIAL_ATTRIBUTE
from roadtest.core.jsonio import digest, dumps, loads
from roadtest.core.secrets import ProductionScrubber, credential_masker
from roadtest.core.text import Text
from roadtest.production.live.grading import LATE_SUFFIX
from roadtest.production.triage.redaction import Redactor, rewrite_span
from roadtest.store.live import LiveTables
from roadtest.traces.spans import Links, Span, links_of
from roadtest.traces.spans.links import ConversationJoiner
from roadtest.traces.spans.span import BadSpan, SpanEvent
from roadtest.world.suite_loading import Suite

MAX_SPANS: Final = 10_000
"""The most spans in one trace. A trace is rebuilt from all its spans whenever it grows."""
_TOO_MANY: Final = Text(f"a trace may have {MAX_SPANS:,} spans", f"一条轨迹最多 {MAX_SPANS:,} 个 span")
_MAX_NEIGHBOURS: Final = 16
"""How many traces near in time are tried for joining. Thousands of conversations may share a greeting."""
_MAX_ORIGINAL_BYTES: Final = 128 << 20
_MAX_LABELLED_TRACES: Final = 100_000
_ORIGINAL_SECONDS: Final = 86400

_SpanKey = tuple[str, str, int | None, int | None]


@dataclass(slots=True)
class Receipt:
    """What became of one request's spans."""

    stored: int = 0
    rejected: list[str] = field(default_factory=list)
    """The reason for each span that was not kept."""


class SpanWriter:
    """Stores each received span once, redacted and with credentials and card numbers masked.

    A span that was masked stays in memory as it came, so that rules can still be graded on the real values when more
    of its conversation arrives. Without that copy, as after a restart, a rule that depends on them is not evaluated.
    """

    def __init__(self, suite: Suite | None, redactor: Redactor | None) -> None:
        checks = [*suite.spec.rules, *(check for task in suite.tasks for check in task.checks())] if suite else []
        secrets = {secret for check in checks for secret in check.secrets()}
        self._redactor, self._scrubber = redactor, ProductionScrubber(secrets)
        self._originals: TTLCache[_SpanKey, Any] = TTLCache(_MAX_ORIGINAL_BYTES, _ORIGINAL_SECONDS, getsizeof=len)
        self._finder = redactor or credential_masker()
        self._labelled: TTLCache[str, dict[str, str]] = TTLCache(_MAX_LABELLED_TRACES, _ORIGINAL_SECONDS)
        """By trace: the passwords and PINs that a label gave away, each with what replaces it."""
        self._lock = threading.Lock()

    def unmasked(self, span: Span) -> Span:
        """Return a stored span as it was received, if this process still has it. It must not be stored."""
        with self._lock:
            original = self._originals.get(_key(span))
        return span if original is None else loads(original, Span)

    def prepare(self, readings: Iterable[Span | ValueError], receipt: Receipt) -> list[Span]:
        """Return the spans to store. An unreadable one becomes a placeholder that makes its trace's calls unknown."""
        spans = []
        for reading in readings:
            if isinstance(reading, Span) and TRIAL_ATTRIBUTE in reading.attributes:
                continue  # test traffic is accepted, and kept out of production's figures
            if isinstance(reading, Span) and len(reading.trace_id) != 32:
                reading = BadSpan(Text("a trace id should be 16 bytes long", "轨迹 id 应为 16 字节"), None)
            if isinstance(reading, ValueError):
                receipt.rejected.append(str(reading))
            span = reading if isinstance(reading, Span) else reading.marker() if isinstance(reading, BadSpan) else None
            if span is not None and len(span.trace_id) == 32:
                spans.append(redacted := self._redactor.span(span) if self._redactor else span)
                if redacted != span:
                    self._note_labelled(span)
        return spans

    def _note_labelled(self, span: Span) -> None:
        found = self._finder.labelled_values([span.name, span.attributes, to_builtins(span.events), span.error])
        with self._lock:
            if found:
                self._labelled[span.trace_id] = self._labelled.get(span.trace_id, {}) | found

    def hide_labelled(self, tables: LiveTables, conversation: Sequence[Span]) -> None:
        """Replace in all of a conversation's spans, in the store and in place, each value that one of them labels."""
        with self._lock:
            known = [self._labelled.get(id, {}) for id in {span.trace_id for span in conversation}]
        if not (labelled := {old: new for each in known for old, new in each.items()}):
            return
        for span in conversation:
            if (hidden := self._finder.replace_labelled(rewrite_span, span, labelled)) == span:
                continue
            original = self.unmasked(span)
            if self._redactor is not None:  # rules are graded on the pseudonyms
                original = self._finder.replace_labelled(rewrite_span, original, labelled)
            self._keep_original(original)
            tables.delete_span(span.trace_id, digest(dumps(span)))
            tables.add_spans([(span.trace_id, digest(body := dumps(hidden)), body)])
            span.name, span.attributes, span.events, span.error = (
                hidden.name,
                hidden.attributes,
                hidden.events,
                hidden.error,
            )

    def _keep_original(self, span: Span) -> None:
        with self._lock, suppress(ValueError):  # larger than the whole cache
            self._originals[_key(span)] = dumps(span)

    def store(self, tables: LiveTables, spans: Sequence[Span], receipt: Receipt) -> set[str]:
        """Store the spans that are new, and return the ids of the traces that grew."""
        prepared = self._rows(tables, spans)
        held = tables.digests({id for id, _, _ in prepared})
        rows = []
        for row in prepared:
            id = row[0]
            if row[1] not in held[id] and len(held[id]) >= MAX_SPANS:
                receipt.rejected.append(_TOO_MANY.en)
                row = self._row(BadSpan(_TOO_MANY, id).marker())
            if row[1] not in held[id]:
                held[id].add(row[1])
                rows.append(row)
        tables.add_spans(rows)
        receipt.stored = len(rows)
        return {id for id, _, _ in rows}

    def _rows(self, tables: LiveTables, spans: Sequence[Span]) -> list[tuple[str, str, bytes]]:
        """Return a row for each span: its trace id, its digest and its JSON.

        A new span of a trace whose other spans have been dropped gets a trace id of its own. Otherwise it would replace
        the stored trial.
        """
        prepared = []
        while spans:
            sealed, late = tables.sealed({span.trace_id for span in spans}), []
            for span in spans:
                row = self._row(span)
                if span.trace_id not in sealed:
                    prepared.append(row)
                elif row[1] not in sealed[span.trace_id]:
                    late.append(replace(span, trace_id=span.trace_id + LATE_SUFFIX))
            spans = late
        return prepared

    def _row(self, span: Span | None) -> tuple[str, str, bytes]:
        assert span is not None
        content = dumps([span.name, span.scope, span.attributes, span.events, span.error])
        if (masked := self._scrubber.json(content)) != content:
            self._keep_original(span)
            self._note_labelled(span)
            name, scope, attributes, events, error = loads(
                masked, tuple[str, str, dict[str, Any], list[SpanEvent], str | None]
            )
            span = replace(span, name=name, scope=scope, attributes=attributes, events=events, error=error)
        body = dumps(span)
        return span.trace_id, digest(body), body


def _key(span: Span) -> _SpanKey:
    return span.trace_id, span.span_id, span.start, span.end


@dataclass(frozen=True, slots=True)
class Regrouping:
    """The conversations that changed when some traces grew."""

    groups: dict[str, list[str]]
    """The trace ids of each conversation that changed, by its id."""
    former: list[str]
    """The ids of the conversations that those traces were in."""


def regroup(tables: LiveTables, grown: Mapping[str, Sequence[Span]]) -> Regrouping:
    """Join the traces that grew with their neighbours, as `import` would, and store the new grouping."""
    fresh = {id: _links(id, spans) for id, spans in grown.items()}
    tables.set_keys([(links, _keys(links)) for links in fresh.values()])
    near = {id for links in fresh.values() for id in _neighbours(tables, links)}
    before = tables.members(set(tables.conversation_ids(near | fresh.keys()).values()))
    known = {links.trace_id: links for members in before.values() for links in members}
    changed = {
        id: members
        for id, members in _join((known | fresh).values()).items()
        if _ids(members) != _ids(before.get(id, ())) or not _ids(members).isdisjoint(fresh)
    }
    tables.set_members(changed)
    moved = {links.trace_id for members in changed.values() for links in members}
    groups = {id: [links.trace_id for links in members] for id, members in changed.items()}
    return Regrouping(groups, [id for id in before if id in moved])


def _links(trace_id: str, spans: Sequence[Span]) -> Links:
    try:
        return links_of(spans)
    except Exception:  # the trace is joined to no other, and its trial will report the error
        return Links(trace_id=trace_id)


def _keys(links: Links) -> set[str]:
    """Return the keys under which other traces of the conversation can find this one."""
    return {*_conversation(links), *(f"gives:{key}" for key in links.gives), *(f"needs:{key}" for key in _needs(links))}


def _neighbours(tables: LiveTables, links: Links) -> Iterable[str]:
    """Yield the stored traces that this one may continue, or be continued by."""
    for later, keys in (
        (False, _conversation(links)),
        (True, _conversation(links)),
        (False, [f"gives:{key}" for key in _needs(links)]),
        (True, [f"needs:{key}" for key in links.gives]),
    ):
        if keys:
            yield from tables.nearest(keys, links.start, later=later, limit=_MAX_NEIGHBOURS)


def _conversation(links: Links) -> list[str]:
    return [f"conversation:{digest(links.conversation)}"] if links.conversation else []


def _needs(links: Links) -> list[str]:
    return [links.needs] if links.needs else []


def _join(traces: Iterable[Links]) -> dict[str, list[Links]]:
    """Group traces into conversations, each under the id of its first trace."""
    conversations = defaultdict[int, list[Links]](list)
    with closing(sqlite3.connect(":memory:")) as db:
        joiner = ConversationJoiner(db)
        for links in sorted(traces, key=lambda links: (links.start, links.trace_id)):
            conversations[joiner.join(links)].append(links)
    return {members[0].trace_id: members for members in conversations.values()}


def _ids(members: Iterable[Links]) -> set[str]:
    return {links.trace_id for links in members}
