"""Keeps how judges did against each source of labels, and knows when that has to be worked out again."""

from typing import NamedTuple

from sqlalchemy import select

from roadtest.store.database import Database
from roadtest.store.schema import measurements


class StoredMeasurements(NamedTuple):
    source: str
    """The id under which a run's labels are kept, or a hash of a sheet's path."""
    changes: int
    measured: int
    body: bytes | None

    @property
    def is_current(self) -> bool:
        return self.measured == self.changes


def read(database: Database) -> list[StoredMeasurements]:
    with database.reading() as db:
        return [StoredMeasurements(*row) for row in db.execute(select(measurements).order_by(measurements.c.source))]


def mark_changed(database: Database, source: str, body: bytes | None = None) -> None:
    """Notes that a source's labels or verdicts have changed. A `body` replaces the stored one."""
    given = {} if body is None else {"body": body}
    statement = database.insert(measurements).values(source=source, changes=1, measured=0, **given)
    changed = {"changes": measurements.c.changes + 1, **given}
    with database.writing() as db:
        db.execute(statement.on_conflict_do_update(index_elements=["source"], set_=changed))


def save(database: Database, seen: StoredMeasurements, body: bytes) -> None:
    """Stores new figures, unless their source has changed since it was `seen`."""
    unchanged = (measurements.c.source == seen.source) & (measurements.c.changes == seen.changes)
    with database.writing() as db:
        db.execute(measurements.update().where(unchanged).values(measured=seen.changes, body=body))
