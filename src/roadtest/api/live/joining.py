"""Which received traces are one conversation, worked out again near each trace that has grown."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Final

from roadtest.core.jsonio import digest
from roadtest.ingest.spans import Links, Span, links_of
from roadtest.ingest.spans.links import ConversationJoiner
from roadtest.store.live import LiveTables

_NEAREST: Final = 16
"""Thousands of conversations may share a greeting. Only those that are near in time are looked at."""


@dataclass(frozen=True, slots=True)
class Regrouping:
    groups: dict[str, list[str]]
    """The trace ids of each conversation that changed, by its id."""
    former: list[str]
    """The ids of the conversations that those traces were in."""


def regroup(tables: LiveTables, grown: Mapping[str, Sequence[Span]]) -> Regrouping:
    """Takes all the spans of each trace that has new ones, and stores the conversations as `import` would join them."""
    fresh = {id: _links(id, spans) for id, spans in grown.items()}
    tables.set_keys([(links, _offered(links)) for links in fresh.values()])
    near = {id for links in fresh.values() for id in _neighbours(tables, links)}
    before = tables.members(set(tables.conversation_ids(near | fresh.keys()).values()))
    known = {links.trace_id: links for members in before.values() for links in members}
    changed = {
        id: members
        for id, members in _joined((known | fresh).values()).items()
        if _ids(members) != _ids(before.get(id, ())) or not _ids(members).isdisjoint(fresh)
    }
    tables.set_members(changed)
    moved = {links.trace_id for members in changed.values() for links in members}
    groups = {id: [links.trace_id for links in members] for id, members in changed.items()}
    return Regrouping(groups, [id for id in before if id in moved])


def _links(trace_id: str, spans: Sequence[Span]) -> Links:
    try:
        return links_of(spans)
    except Exception:  # it stays alone, and its trial will say that it could not be read
        return Links(trace_id=trace_id)


def _offered(links: Links) -> set[str]:
    return {*_conversation(links), *(f"gives:{key}" for key in links.gives), *(f"needs:{key}" for key in _needs(links))}


def _neighbours(tables: LiveTables, links: Links) -> Iterable[str]:
    for later, keys in (
        (False, _conversation(links)),
        (True, _conversation(links)),
        (False, [f"gives:{key}" for key in _needs(links)]),
        (True, [f"needs:{key}" for key in links.gives]),
    ):
        if keys:
            yield from tables.nearest(keys, links.start, later=later, limit=_NEAREST)


def _conversation(links: Links) -> list[str]:
    return [f"conversation:{digest(links.conversation)}"] if links.conversation else []


def _needs(links: Links) -> list[str]:
    return [links.needs] if links.needs else []


def _joined(traces: Iterable[Links]) -> dict[str, list[Links]]:
    conversations = defaultdict[int, list[Links]](list)
    with closing(sqlite3.connect(":memory:")) as db:
        joiner = ConversationJoiner(db)
        for links in sorted(traces, key=lambda links: (links.start, links.trace_id)):
            conversations[joiner.join(links)].append(links)
    return {members[0].trace_id: members for members in conversations.values()}


def _ids(members: Iterable[Links]) -> set[str]:
    return {links.trace_id for links in members}
