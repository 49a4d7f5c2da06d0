"""People's labels on trials, and the queries behind the review queue.

A label belongs to a trace and not to its grading, so it is kept under the run that first held the trace.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, case, exists, func, select

from roadtest.core.run import Run
from roadtest.grading.judge.opinions import Concern
from roadtest.store.schema import labels, trials
from roadtest.store.store import Store, origin_of

if TYPE_CHECKING:
    from roadtest.analysis.results import FixLayer

Opinion = Literal["pass", "fail", "unsure"]
Drawn = Literal["random"] | Concern
Part = Drawn | Literal["chosen", "imported"]
"""How a trial came to be labelled: drawn by a part of the queue, chosen by a person, or imported from a file."""

_SHUFFLE = 1_000_003
"""Trials are reviewed in order of their key modulo this prime, so the order does not show how each was drawn."""
_CHUNK = 500


class Label(Struct, frozen=True, kw_only=True):
    trial: str
    reviewer: str
    verdict: Opinion
    layer: "FixLayer | None"
    note: str
    part: Part
    labelled_at: str
    first_verdict: Opinion
    """What the reviewer said before any correction."""


class Labels:
    """One run's labels, which it shares with every other grading of its traces."""

    def __init__(self, store: Store, run: Run) -> None:
        self._store, self._run, self._origin = store, run, origin_of(run)

    def all(self) -> list[Label]:
        return self._where()

    def of(self, trial: str) -> list[Label]:
        """Return the labels of one trial: one for each reviewer, oldest first."""
        return self._where(labels.c.trial == trial)

    def layers(self) -> "dict[str, FixLayer]":
        """Return the newest fix layer that anyone chose for each trial."""
        return {each.trial: each.layer for each in self._where(labels.c.layer.is_not(None)) if each.layer}

    def _where(self, *conditions: ColumnElement[bool]) -> list[Label]:
        query = select(*(labels.c[name] for name in Label.__struct_fields__))
        query = query.where(labels.c.run_id == self._origin, *conditions)
        with self._store.database.reading() as db:
            rows = db.execute(query.order_by(labels.c.labelled_at, labels.c.trial, labels.c.reviewer))
            return [Label(**row) for row in rows.mappings()]

    def save(self, batch: Sequence[Label]) -> None:
        """Store labels in one transaction. Each replaces its reviewer's earlier label of that trial."""
        if not batch:
            return
        store = self._store
        changes_a_layer = any(each.layer for each in batch) or not self.layers().keys().isdisjoint(
            each.trial for each in batch
        )
        reported = [run for run in store.runs() if origin_of(run) == self._origin] if changes_a_layer else []
        with store.database.writing() as db:
            db.execute(store.database.upsert(labels), [{"run_id": self._origin, **asdict(each)} for each in batch])
            for run in reported:
                store.touch(db, run)


class ReviewSample:
    """The trials drawn for review: those whose random key (`lot`) is at most `cutoff`, and those with a concern."""

    def __init__(self, store: Store, run: Run) -> None:
        self._store, self._database = store, store.database
        self._origin = origin_of(run)
        self._own = (trials.c.run_id == run.id) & trials.c.lot.is_not(None)

    def count(self) -> int:
        """Count the trials that can be reviewed."""
        with self._database.reading() as db:
            return db.scalar(select(func.count()).where(self._own)) or 0

    def cutoff(self, size: int) -> int:
        """Return the cutoff that puts `size` trials in the random sample."""
        query = select(trials.c.lot).where(self._own).order_by(trials.c.lot).offset(max(size - 1, 0)).limit(1)
        with self._database.reading() as db:
            lot = db.scalar(query)
        return -1 if lot is None else int(lot)

    def parts(self, ids: Collection[str], cutoff: int) -> dict[str, Drawn | None]:
        """Return which part of the queue draws each trial. Trials that cannot be reviewed are left out."""
        listed, query = list(ids), select(trials.c.id, self._part(cutoff)).where(self._own)
        with self._database.reading() as db:
            chunks = (listed[start : start + _CHUNK] for start in range(0, len(listed), _CHUNK))
            return {id: part for chunk in chunks for id, part in db.execute(query.where(trials.c.id.in_(chunk)))}

    def progress(self, cutoff: int) -> Iterator[tuple[Drawn, bool, int]]:
        """Yield each part of the queue, whether the trials are labelled, and how many there are."""
        rows = select(self._part(cutoff).label("part"), self._answered(cutoff).label("answered"))
        found = rows.where(self._drawn(cutoff)).subquery()
        with self._database.reading() as db:
            counts = db.execute(select(found.c.part, found.c.answered, func.count()).group_by(*found.c)).all()
        return ((part, bool(answered), n) for part, answered, n in counts)

    def waiting(self, cutoff: int, limit: int, offset: int) -> list[str]:
        """Return one page of the drawn trials that have no label yet."""
        query = select(trials.c.id).where(self._drawn(cutoff), ~self._answered(cutoff))
        with self._database.reading() as db:
            return list(db.scalars(query.order_by(trials.c.lot % _SHUFFLE, trials.c.lot).limit(limit).offset(offset)))

    def passed_over(self, cutoff: int) -> int:
        """Count the trials of the random sample that were skipped: a later one has a label, and they do not."""
        place, random = trials.c.lot % _SHUFFLE, self._own & (trials.c.lot <= cutoff)
        with self._database.reading() as db:
            reached = db.scalar(select(func.max(place)).where(random, self._answered(cutoff)))
            earlier = select(func.count()).where(random, ~self._answered(cutoff), place < (reached or 0))
            return db.scalar(earlier) or 0

    @property
    def size(self) -> int:
        """The size to which the random sample was widened, or 0."""
        return int(self._store.setting(f"draw:{self._origin}") or 0)

    def widen(self, size: int) -> None:
        self._store.set_setting(f"draw:{self._origin}", str(size))

    def _part(self, cutoff: int) -> ColumnElement[Any]:
        return case((trials.c.lot <= cutoff, "random"), else_=trials.c.concern)

    def _drawn(self, cutoff: int) -> ColumnElement[bool]:
        return self._own & ((trials.c.lot <= cutoff) | trials.c.concern.is_not(None))

    def _answered(self, cutoff: int) -> ColumnElement[bool]:
        """Whether a trial has a label. In the random sample only its own labels count, so that it stays random."""
        counts = (labels.c.part == "random") | (trials.c.lot > cutoff)
        return exists().where(labels.c.run_id == self._origin, labels.c.trial == trials.c.id, counts)


def labelled_runs(store: Store) -> set[str]:
    """Return the ids under which labels are kept, as `origin_of` gives them."""
    with store.database.reading() as db:
        return set(db.scalars(select(labels.c.run_id).distinct()))
