"""Finds a run's trials by any part of their text.

`search_texts` holds each trial's text, and the database's full-text index, `search_terms`, its three-letter sequences.
The index names the candidates and `LIKE` decides, so a match is exact. Whoever saves a trial does no indexing:
`SearchIndex.update` adds trials later, and `SearchIndex.find` reads those that it has not reached.
"""

import json
import re
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Final, NamedTuple
from unicodedata import normalize

from msgspec import Struct, to_builtins
from sqlalchemy import ColumnElement, Connection, Select, Table, func, select, text

from roadtest.core.escape import visible
from roadtest.core.jsonio import loads
from roadtest.core.run import Run
from roadtest.core.trial import Trial, Verdict
from roadtest.store.schema import runs, search_texts, trials
from roadtest.store.store import Store

_BATCH_TRIALS: Final = 250
_BATCH_CHARS: Final = 500_000
"""A transaction writes about this much text at most, so that other writers never wait long."""
_MAX_CANDIDATES: Final = 10_000
"""With more candidates than this, reading all of a run's texts in order is about as quick."""
_MAX_TERMS: Final = 24
_MAX_PARTS: Final = 500
_MAX_PATTERN: Final = 5000
"""SQLite refuses a `LIKE` pattern of more than 50,000 bytes."""

_CJK: Final = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER: Final = rf"[^\W{_CJK}]"
_NEEDLESS_SPACE = re.compile(rf" (?:(?!{_LETTER})|(?<!{_LETTER} ))")
_CJK_RUN = re.compile(f"[{_CJK}]+")
_WORD = re.compile(rf"\w{{3,}}|[{_CJK}]")


class Match(Struct, frozen=True, array_like=True, gc=False):
    """What it takes to filter, sort and show a found trial without reading it."""

    id: str
    task: str | None
    position: int
    verdict: Verdict
    safety_events: int
    confirmation: bool
    tags: tuple[str, ...]


class Matches(NamedTuple):
    found: list[Match]
    """In no particular order."""
    searched: int
    total: int
    """The run's trials. If fewer were searched, `found` may lack some."""


class _Document(NamedTuple):
    match: Match
    text: str
    body: bytes
    """The trial as it was stored when the text was made."""


@dataclass(frozen=True, slots=True)
class SearchIndex:
    """A store's search index. `text_of` gives the text by which a trial is found."""

    store: Store
    text_of: Callable[[Run, Trial], str]

    def find(self, run: Run, phrase: str, max_unindexed: int | None) -> Matches:
        """Return the trials that hold a phrase, or each of its parts if `…` divides it. It writes nothing.

        Trials that are not yet indexed are read one by one, unless there are more than `max_unindexed`.
        """
        parts = _parts(phrase)
        with self.store.database.snapshot() as db:
            total, indexed = _count(db, trials, run.id), _count(db, search_texts, run.id)
            found = _find_indexed(db, run, parts, indexed)
            if max_unindexed is not None and total - indexed > max_unindexed:
                return Matches(found, indexed, total)
            for ids in _batches(_unindexed(db, run, total - indexed)):
                documents = (self._document(run, *row) for row in db.execute(_bodies(run, ids)))
                found += [each.match for each in documents if all(part in each.text for part in parts)]
        return Matches(found, total, total)

    def revisions(self) -> dict[str, int]:
        """Return each run's revision by its id, newest run first."""
        with self.store.database.reading() as db:
            return dict(db.execute(select(runs.c.id, runs.c.revision).order_by(runs.c.created_at.desc())).all())

    def backlog(self, run_id: str) -> int:
        """Count the run's trials that are not yet indexed."""
        with self.store.database.snapshot() as db:
            return _count(db, trials, run_id) - _count(db, search_texts, run_id)

    def update(self, run: Run, limit: int) -> None:
        """Index up to `limit` more trials. It leaves the store to other writers for at least half of the time."""
        with self.store.database.reading() as db:
            waiting = _unindexed(db, run, limit)
        free_until = 0.0
        for documents in self._transactions(run, waiting):
            time.sleep(max(free_until - time.monotonic(), 0))
            with self.store.database.writing() as db:
                began = time.monotonic()
                self._add(db, run, documents)
            free_until = 2 * time.monotonic() - began

    def _transactions(self, run: Run, waiting: Sequence[str]) -> Iterator[list[_Document]]:
        """Make the documents of these trials, in groups that are small enough for one transaction."""
        for ids in _batches(waiting):
            with self.store.database.reading() as db:
                rows = db.execute(_bodies(run, ids)).all()
            documents, size = list[_Document](), 0
            for position, body in rows:
                if size > _BATCH_CHARS:
                    yield documents
                    documents, size = [], 0
                documents.append(self._document(run, position, body))
                size += len(documents[-1].text)
            yield documents

    def _document(self, run: Run, position: int, body: bytes) -> _Document:
        trial = loads(body, Trial)
        tags = (*trial.tags, *(run.tasks[trial.task].tags if trial.task in run.tasks else ()))
        events = len(trial.safety_events)
        match = Match(trial.id, trial.task, position, trial.verdict, events, trial.confirmation, tuple(set(tags)))
        return _Document(match, _normalized(self.text_of(run, trial)), body)

    def _add(self, db: Connection, run: Run, documents: Sequence[_Document]) -> None:
        """Store documents, except those whose trial has been replaced or deleted meanwhile, or is being so."""
        query = _bodies(run, [each.match.id for each in documents]).with_for_update(read=True, skip_locked=True)
        current = {(position, body) for position, body in db.execute(query)}
        texts = {each.match.id: each for each in documents if (each.match.position, each.body) in current}
        rows = [
            {"run_id": run.id, "trial": id, "summary": json.dumps(to_builtins(each.match)), "text": each.text}
            for id, each in texts.items()
        ]
        if not rows:
            return
        insert = self.store.database.insert(search_texts).on_conflict_do_nothing()
        if db.dialect.name == "sqlite":
            last = db.scalar(select(func.max(search_texts.c.id))) or 0
            db.execute(insert, rows)
            copy = "INSERT INTO search_terms (rowid, text) SELECT id, text FROM search_texts WHERE id > :last"
            db.execute(text(copy), {"last": last})
        elif added := db.execute(insert.returning(search_texts.c.id, search_texts.c.trial), rows).all():
            terms = [{"id": id, "terms": " ".join(_lexemes(texts[trial].text))} for id, trial in added]
            db.execute(text("INSERT INTO search_terms VALUES (:id, CAST(:terms AS tsvector))"), terms)


def _normalized(words: str) -> str:
    """Even out case and spacing, and set each CJK character between spaces, which makes it a three-letter sequence."""
    plain = _NEEDLESS_SPACE.sub("", " ".join(normalize("NFC", visible(words)).casefold().split()))
    return plain if plain.isascii() else _CJK_RUN.sub(lambda found: f" {' '.join(found[0])} ", plain)


def _parts(phrase: str) -> list[str]:
    """Return the pieces of text that a trial must all hold."""
    pieces = [_normalized(each) for each in phrase.split("…", _MAX_PARTS) if each.strip()] or [_normalized(phrase)]
    return [piece[at : at + _MAX_PATTERN] for piece in set(pieces) for at in range(0, len(piece), _MAX_PATTERN)]


def _trigrams(word: str) -> list[str]:
    return [f" {word} "] if len(word) == 1 else [word[at : at + 3] for at in range(len(word) - 2)]


def _lexeme(trigram: str) -> str:
    """Hash a trigram for PostgreSQL. With 16 bits, the terms of any text stay within a `tsvector`'s size limit."""
    return f"{zlib.crc32(trigram.encode()) & 0xFFFF:x}"


@lru_cache(maxsize=20_000)
def _lexemes_of_word(word: str) -> list[str]:
    return [_lexeme(each) for each in _trigrams(word)]


def _lexemes(words: str) -> set[str]:
    return set[str]().union(*map(_lexemes_of_word, set(_WORD.findall(words))))


def _find_indexed(db: Connection, run: Run, parts: Sequence[str], indexed: int) -> list[Match]:
    holds: list[ColumnElement[bool]] = [search_texts.c.text.contains(part, autoescape=True) for part in parts]
    if (candidates := _candidates(db, parts, min(indexed, _MAX_CANDIDATES))) is not None:
        holds.insert(0, search_texts.c.id.in_(candidates))
    # One value for all the rows, because fetching 200,000 rows takes longer than finding them.
    query = select(func.aggregate_strings(search_texts.c.summary, ",")).where(search_texts.c.run_id == run.id, *holds)
    return loads(f"[{db.scalar(query) or ''}]", list[Match])


def _candidates(db: Connection, parts: Sequence[str], limit: int) -> Sequence[int] | None:
    """Ask the full-text index which rows may hold the parts. None if it cannot narrow them to `limit`."""
    trigrams = {each for part in parts for word in _WORD.findall(part) for each in _trigrams(word)}
    terms = sorted(trigrams, key=lambda each: (each.isalpha(), _lexeme(each)))[:_MAX_TERMS]  # digits tell more
    if not terms:
        return None
    if db.dialect.name == "sqlite":
        query = "SELECT rowid FROM search_terms WHERE search_terms MATCH :terms LIMIT :limit"
        wanted = " ".join(f'"{each}"' for each in terms)
    else:
        query = "SELECT id FROM search_terms WHERE terms @@ CAST(:terms AS tsquery) LIMIT :limit"
        wanted = " & ".join(map(_lexeme, terms))
    ids = db.scalars(text(query), {"terms": wanted, "limit": limit + 1}).all()
    return ids if len(ids) <= limit else None


def _count(db: Connection, table: Table, run_id: str) -> int:
    return db.scalar(select(func.count()).where(table.c.run_id == run_id)) or 0


def _unindexed(db: Connection, run: Run, limit: int) -> Sequence[str]:
    """Return the ids of trials that the index lacks. It looks from the run's end, where new trials are."""
    indexed = select(search_texts.c.id).where(search_texts.c.run_id == run.id, search_texts.c.trial == trials.c.id)
    query = select(trials.c.id).where(trials.c.run_id == run.id, ~indexed.exists())
    return db.scalars(query.order_by(trials.c.position.desc()).limit(limit)).all()


def _bodies(run: Run, ids: Sequence[str]) -> "Select[*tuple[Any, ...]]":
    return select(trials.c.position, trials.c.body).where(trials.c.run_id == run.id, trials.c.id.in_(ids))


def _batches(ids: Sequence[str]) -> list[Sequence[str]]:
    return [ids[at : at + _BATCH_TRIALS] for at in range(0, len(ids), _BATCH_TRIALS)]
