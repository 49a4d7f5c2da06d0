"""The sample of a run that people review: which trials it draws, and which of them each reviewer has answered."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, case, exists, func, select

from roadtest.core.jsonio import dumps, loads
from roadtest.core.run import Run
from roadtest.store.labels import LOCK, Drawn, Label, Labels
from roadtest.store.measurements import mark_changed
from roadtest.store.schema import labels, review_skips, trials
from roadtest.store.store import Store, origin_of

_SHUFFLE = 1_000_003
"""Trials are reviewed in order of their key modulo this prime, so the order does not show how each was drawn."""
_CHUNK = 500


class ReviewSample:
    """The trials with the lowest random keys (`lot`), and those with a concern. It caches sizes, so do not keep it."""

    def __init__(self, store: Store, run: Run) -> None:
        self._store, self._database = store, store.database
        self._origin = origin_of(run)
        self._own = (trials.c.run_id == run.id) & trials.c.lot.is_not(None)

    @cached_property
    def trials(self) -> int:
        """How many of the run's trials could be reviewed."""
        with self._database.reading() as db:
            return db.scalar(select(func.count()).where(self._own)) or 0

    @cached_property
    def random_size(self) -> int:
        """A tenth of the run, or the size to which the random part was widened."""
        widened = int(self._store.setting(f"draw:{self._origin}") or 0)
        return min(max(math.ceil(self.trials / 10), widened), self.trials)

    def widen(self, count: int) -> None:
        """Adds trials to the random part. The labels that counted before still do."""
        with self._database.exclusive(LOCK):
            self.keep_counting()
            self._store.set_setting(f"draw:{self._origin}", str(min(self.random_size + count, self.trials)))

    def parts(self, ids: Collection[str]) -> dict[str, Drawn | None]:
        """Returns which part draws each trial, or None. Trials that cannot be reviewed are left out."""
        listed, query = list(ids), select(trials.c.id, self._part).where(self._own)
        with self._database.reading() as db:
            chunks = (listed[start : start + _CHUNK] for start in range(0, len(listed), _CHUNK))
            return {id: part for chunk in chunks for id, part in db.execute(query.where(trials.c.id.in_(chunk)))}

    def progress(self, reviewer: str | None) -> Iterator[tuple[Drawn, bool, int]]:
        """Yields each part, whether the reviewer labelled the trials, and how many there are. None is anyone."""
        rows = select(self._part.label("part"), self._answered(reviewer).label("answered"))
        found = rows.where(self._drawn).subquery()
        with self._database.reading() as db:
            counts = db.execute(select(found.c.part, found.c.answered, func.count()).group_by(*found.c)).all()
        return ((part, bool(answered), n) for part, answered, n in counts)

    def waiting(self, reviewer: str, limit: int, offset: int) -> list[str]:
        """Returns one page of the drawn trials that the reviewer has not labelled."""
        query = select(trials.c.id).where(self._drawn, ~self._answered(reviewer))
        with self._database.reading() as db:
            return list(db.scalars(query.order_by(trials.c.lot % _SHUFFLE, trials.c.lot).limit(limit).offset(offset)))

    def note_skips(self, ids: Sequence[str]) -> None:
        if ids:
            rows = [{"run_id": self._origin, "trial": id} for id in ids]
            with self._database.writing() as db:
                db.execute(self._database.insert(review_skips).on_conflict_do_nothing(), rows)

    def skipped(self) -> int:
        """Counts the trials of the random part that someone skipped, and that nobody has labelled since."""
        noted = exists().where(review_skips.c.run_id == self._origin, review_skips.c.trial == trials.c.id)
        query = select(func.count()).where(self._own, trials.c.lot <= self._cutoff, noted, ~self._answered(None))
        with self._database.reading() as db:
            return db.scalar(query) or 0

    def counted(self, by_trial: Mapping[str, Sequence[Label]]) -> set[str]:
        """Returns the labelled trials that form a random sample, and so may enter a calibration's figures.

        That is the whole run or its whole random part, if all of it is labelled. Otherwise it is the random trials that
        the queue served, and those that `keep_counting` noted.
        """
        parts = self.parts(by_trial.keys())
        if len(parts) == self.trials:
            return set(parts)
        drawn = {id for id, part in parts.items() if part == "random"}
        served = {id for id in parts if any(label.part == "random" for label in by_trial[id])}
        return served | (self._kept() & parts.keys()) | (drawn if len(drawn) == self.random_size else set())

    def keep_counting(self) -> None:
        """Notes the trials that count now, so that they still do when the sample grows or loses a label."""
        with self._database.exclusive(LOCK):
            kept = self._kept() | self.counted(Labels(self._store, self._origin).by_trial())
            self._store.set_setting(f"counted:{self._origin}", dumps(sorted(kept)).decode())
            mark_changed(self._database, self._origin)

    def _kept(self) -> set[str]:
        return set(loads(self._store.setting(f"counted:{self._origin}") or "[]", list[str]))

    @cached_property
    def _cutoff(self) -> int:
        """The highest key in the random part."""
        query = select(trials.c.lot).where(self._own).order_by(trials.c.lot)
        query = query.offset(max(self.random_size - 1, 0)).limit(1)
        with self._database.reading() as db:
            lot = db.scalar(query)
        return -1 if lot is None else int(lot)

    @property
    def _part(self) -> ColumnElement[Any]:
        return case((trials.c.lot <= self._cutoff, "random"), else_=trials.c.concern)

    @property
    def _drawn(self) -> ColumnElement[bool]:
        return self._own & ((trials.c.lot <= self._cutoff) | trials.c.concern.is_not(None))

    def _answered(self, reviewer: str | None) -> ColumnElement[bool]:
        labelled = exists().where(labels.c.run_id == self._origin, labels.c.trial == trials.c.id)
        return labelled if reviewer is None else labelled.where(labels.c.reviewer == reviewer)
