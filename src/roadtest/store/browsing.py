"""The queries behind the viewer. They use indexes, and read only the traces that a page shows."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, case, func, select

from roadtest.core.jsonio import loads
from roadtest.core.run import Run
from roadtest.core.trial import Trial, Verdict
from roadtest.store.schema import runs, trials
from roadtest.store.store import Store

HARM = {"pass": 0.0, "ungraded": 0.0, "error_infra": 0.5}
"""How bad a verdict is, to list tasks worst first. Any other verdict counts 1."""


class Cell(NamedTuple):
    """What the grid shows of one trial."""

    id: str
    verdict: Verdict
    safety_events: int


class TaskCount(NamedTuple):
    task: str | None
    trials: int
    troubled: bool
    """Some of the task's trials failed, were lost or had a safety event."""


def run_count(store: Store) -> int:
    with store.database.reading() as db:
        return db.scalar(select(func.count()).select_from(runs)) or 0


def revision_of(store: Store, run: Run) -> int:
    """Return a number that rises with every write to the run."""
    with store.database.reading() as db:
        return db.scalar(select(runs.c.revision).where(runs.c.id == run.id)) or 0


def has_more_than(store: Store, run: Run, count: int) -> bool:
    with store.database.reading() as db:
        return db.scalar(select(trials.c.position).where(trials.c.run_id == run.id).offset(count).limit(1)) is not None


@dataclass(frozen=True, slots=True)
class Trials:
    """A filtered view of a run's trials, in the run's order, or newest first for `live`.

    A confirmation trial is included only if it had a safety event, since that blocks the run.
    """

    store: Store
    run: Run
    conditions: tuple[ColumnElement[bool], ...] = ()
    one_task: bool = False

    def of_task(self, task: str | None) -> "Trials":
        return replace(self._and(trials.c.task == task), one_task=True)

    def of_tasks(self, tasks: Collection[str]) -> "Trials":
        return self._and(trials.c.task.in_(tasks))

    def has_tasks(self) -> bool:
        return bool(self._rows(select(trials.c.task).where(trials.c.task.is_not(None)).limit(1)))

    def with_verdict(self, verdicts: Collection[Verdict]) -> "Trials":
        return self._and(trials.c.verdict.in_(verdicts))

    def unsafe(self) -> "Trials":
        return self._and(trials.c.safety_events > 0)

    def count(self) -> int:
        return int(self._rows(select(func.count()))[0][0])

    def page(self, limit: int, offset: int = 0) -> list[Trial]:
        ids = [id for (id,) in self._rows(select(trials.c.id).order_by(*self._order).limit(limit).offset(offset))]
        found = self.store.existing(self.run, ids)
        return [found[id].trial for id in ids if id in found]

    def first(self) -> Trial | None:
        bodies = self._rows(select(trials.c.body).order_by(*self._order).limit(1))
        return loads(bodies[0][0], Trial) if bodies else None

    def cells(self, limit: int) -> list[Cell]:
        query = select(trials.c.id, trials.c.verdict, trials.c.safety_events)
        return [Cell(*row) for row in self._rows(query.order_by(*self._order).limit(limit))]

    def worst_cells(self, limit: int) -> list[Cell]:
        """Return up to `limit` trials: first those with safety events, then other failures, then the rest."""
        safe, passed = trials.c.safety_events == 0, trials.c.verdict.in_(["pass", "ungraded"])
        found: list[Cell] = []
        for kind in (~safe, safe & ~passed, safe & passed):
            found += self._and(kind).cells(limit - len(found)) if len(found) < limit else []
        return found

    def tasks(self, limit: int, offset: int) -> tuple[list[TaskCount], int]:
        """Return one page of tasks, worst first, and the total number of tasks."""
        harm, safe = func.avg(case(HARM, value=trials.c.verdict, else_=1.0)), func.max(trials.c.safety_events) == 0
        query = select(trials.c.task, func.count(), ~safe | (harm > 0)).group_by(trials.c.task)
        query = query.order_by(safe, harm.desc(), func.min(trials.c.position), trials.c.task)
        rows = self._rows(query.limit(limit).offset(offset))
        total = offset + len(rows)
        if len(rows) == limit or (offset and not rows):
            names = select(trials.c.task).where(*self._where).distinct().subquery()
            with self.store.database.reading() as db:
                total = db.scalar(select(func.count()).select_from(names)) or 0
        return [TaskCount(*row) for row in rows], total

    def _and(self, condition: ColumnElement[bool]) -> "Trials":
        return replace(self, conditions=(*self.conditions, condition))

    @property
    def _where(self) -> tuple[ColumnElement[bool], ...]:
        shown = ~trials.c.confirmation | (trials.c.safety_events > 0)
        return (trials.c.run_id == self.run.id, shown, *self.conditions)

    @property
    def _order(self) -> list[ColumnElement[Any]]:
        # Ordered by the plain id, SQLite would scan the whole run by position and ignore the index by task.
        columns = (trials.c.position, trials.c.id.concat("") if self.one_task else trials.c.id)
        return [each.desc() if self.run.kind == "live" else each for each in columns]

    def _rows(self, query: Any) -> list[Any]:
        with self.store.database.reading() as db:
            return list(db.execute(query.where(*self._where)).all())
