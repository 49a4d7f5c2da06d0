"""Read and write runs, their trials and their attachments."""

import hashlib
import os
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, func, select, tuple_

from roadtest.core.errors import InputError, suggest_text
from roadtest.core.jsonio import digest, dumps, loads
from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.core.trace import LOSSES
from roadtest.core.trial import Trial
from roadtest.grading.judge.opinions import concern
from roadtest.store.database import Database, Location
from roadtest.store.schema import attachments, blobs, measurements, recordings, runs, search_texts, settings, trials

RESERVED_NAMES = ("latest", "baseline")
_PAGE_SIZE = 500
_UNINDEX_SIZE = 5000


class StoredTrial(Struct, frozen=True):
    """A trial with its position in a run."""

    trial: Trial
    position: int
    """Trials are listed in this order."""
    body: bytes | None = None
    """The trial's JSON, if it has been encoded already."""
    recording: bytes | None = None
    """Its model calls, to save with it. `Store.recording` reads them."""

    def row(self, run: Run) -> dict[str, Any]:
        """Return the trial's row in the `trials` table."""
        trial = self.trial
        return {
            "run_id": run.id,
            "id": trial.id,
            "position": self.position,
            "task": trial.task,
            "verdict": trial.verdict,
            "safety_events": len(trial.safety_events),
            "confirmation": trial.confirmation,
            "body": self.body or dumps(trial),
            **_review_columns(run, trial),
        }


class Store:
    """An open store. Use it as a context manager, which closes its connections."""

    def __init__(self, location: Location = None, *, create: bool = True) -> None:
        self.database = Database(location, create=create)
        self._save_trials = self.database.upsert(trials)
        self._claims: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def add_run(self, run: Run, attached: Mapping[str, bytes] | None = None) -> None:
        check_name(run.name)
        with self.database.writing() as db:
            db.execute(runs.insert().values(id=run.id, name=run.name, created_at=run.created_at, body=dumps(run)))
            for name, data in (attached or {}).items():
                self._attach(db, run, name, data)

    def update_run(self, run: Run) -> None:
        with self.database.writing() as db:
            self.touch(db, run, body=dumps(run), created_at=run.created_at)
            if run.judge_calibrated is not None:  # its judge's verdicts may have changed
                own = measurements.c.source == origin_of(run)
                db.execute(measurements.update().where(own).values(changes=measurements.c.changes + 1))

    def delete_run(self, run: Run) -> None:
        """Remove a run with its trials. Its part of the search index goes first, in steps, as that can take long."""
        indexed = select(search_texts.c.id).where(search_texts.c.run_id == run.id).limit(_UNINDEX_SIZE)
        while True:
            with self.database.writing() as db:
                if db.execute(search_texts.delete().where(search_texts.c.id.in_(indexed))).rowcount < _UNINDEX_SIZE:
                    break
            time.sleep(0.11)  # a writer that waits for SQLite's lock tries again every 0.1 s
        with self.database.writing() as db:
            db.execute(runs.delete().where(runs.c.id == run.id))
            db.execute(settings.delete().where(settings.c.name == f"claim:{run.id}"))

    def free_space(self) -> None:
        """Remove the attachments that no run uses any more, and give the space back to the disk."""
        with self.database.writing() as db:
            db.execute(blobs.delete().where(blobs.c.digest.not_in(select(attachments.c.digest))))
        self.database.shrink()

    def claim(self, run: Run) -> None:
        """Become the only writer of a run. A process that claimed it earlier fails on its next write."""
        token = os.urandom(8).hex()
        with self.database.writing() as db:
            self.touch(db, run)
            db.execute(self.database.upsert(settings), {"name": f"claim:{run.id}", "value": token})
        self._claims[run.id] = token

    def touch(self, db: Connection, run: Run, **values: Any) -> None:
        """Raise a run's revision and drop its cached report, as part of a transaction that changes the run."""
        db.execute(runs.update().where(runs.c.id == run.id).values(report=None, revision=runs.c.revision + 1, **values))
        token = self._claims.get(run.id)
        if token and token != db.scalar(select(settings.c.value).where(settings.c.name == f"claim:{run.id}")):
            raise InputError(f"another process has resumed or pruned run {run.name or run.id}, so this one stopped")

    def named(self, name: str) -> Run | None:
        """Return the newest run with this name."""
        return next(iter(self._runs(runs.c.name == name, limit=1)), None)

    def find(self, reference: str) -> Run:
        """Return the run that an id, a name, `latest` or `baseline` refers to. Raises InputError if there is none."""
        if reference == "latest":
            found = self.runs(limit=1)
        elif reference == "baseline":
            approved = select(settings.c.value).where(settings.c.name == "baseline").scalar_subquery()
            if not (found := self._runs(runs.c.id == approved, limit=1)):
                message = Text(
                    "no baseline has been approved; approve one with: ", "尚未批准任何基线；可用此命令批准："
                )
                raise InputError(message + "roadtest baseline RUN")
        else:
            found = self._runs(runs.c.id == reference, limit=1) if reference.isprintable() else []
            found = found or self._runs(runs.c.name == reference, limit=1)
        if not found:
            names = {run.name or run.id for run in self.runs(limit=25)}
            place = self.database.name
            message = Text(f"there is no run {reference!r} in {place}", f"{place} 中没有运行 {reference!r}")
            raise InputError(message + suggest_text(reference, names))
        return found[0]

    def runs(self, limit: int | None = None, offset: int = 0) -> list[Run]:
        """Return runs, newest first."""
        return self._runs(limit=limit, offset=offset)

    def _runs(self, *conditions: ColumnElement[bool], limit: int | None, offset: int = 0) -> list[Run]:
        query = select(runs.c.body).where(*conditions).order_by(runs.c.created_at.desc()).limit(limit).offset(offset)
        with self.database.reading() as db:
            return [loads(body, Run) for body in db.scalars(query)]

    def approve_baseline(self, run: Run) -> None:
        self.set_setting("baseline", run.id)

    def setting(self, name: str) -> str | None:
        with self.database.reading() as db:
            value: str | None = db.scalar(select(settings.c.value).where(settings.c.name == name))
        return value

    def set_setting(self, name: str, value: str) -> None:
        with self.database.writing() as db:
            db.execute(self.database.upsert(settings), {"name": name, "value": value})

    def save(self, run: Run, batch: Sequence[StoredTrial]) -> None:
        """Adds trials, replacing any with the same id."""
        if rows := list({each.trial.id: each.row(run) for each in batch}.values()):
            with self.database.writing() as db:
                self.touch(db, run)
                db.execute(self._save_trials, rows)
                if recorded := {each.trial.id: each.recording for each in batch if each.recording}:
                    bodies = [{"run_id": run.id, "trial": id, "body": body} for id, body in recorded.items()]
                    db.execute(self.database.upsert(recordings), bodies)

    def recording(self, run: Run, trial: str) -> bytes | None:
        """Return a trial's model calls as an encoded `RecordedTrial`, or None if it has none."""
        own = (recordings.c.run_id == origin_of(run)) & (recordings.c.trial == trial)
        with self.database.reading() as db:
            body: bytes | None = db.scalar(select(recordings.c.body).where(own))
        return body

    def recorded_verdicts(self, run: Run) -> dict[str, str]:
        """Return the verdict of each planned trial that has a recording, by id."""
        recorded = (recordings.c.run_id == origin_of(run)) & (recordings.c.trial == trials.c.id)
        query = select(trials.c.id, trials.c.verdict).join(recordings, recorded)
        query = query.where(trials.c.run_id == run.id, ~trials.c.confirmation).order_by(trials.c.position)
        with self.database.reading() as db:
            return dict(db.execute(query).all())

    def trials(self, run: Run, *, confirmations: bool = True, failed: bool = False) -> Iterator[Trial]:
        """Yield a run's trials in order. With `failed`, only those that failed, were lost or had a safety event."""
        return (each.trial for each in self.stored_trials(run, confirmations=confirmations, failed=failed))

    def stored_trials(self, run: Run, *, confirmations: bool = True, failed: bool = False) -> Iterator[StoredTrial]:
        """Yield what `trials` does, with positions and JSON. One page is in memory at a time."""
        query = select(trials.c.position, trials.c.id, trials.c.body).where(trials.c.run_id == run.id)
        if not confirmations:
            query = query.where(~trials.c.confirmation)
        if failed:
            query = query.where(trials.c.verdict.not_in(["pass", "ungraded"]) | (trials.c.safety_events > 0))
        page = query = query.order_by(trials.c.position, trials.c.id).limit(_PAGE_SIZE)
        while True:
            with self.database.reading() as db:
                rows = db.execute(page).all()
            yield from (StoredTrial(loads(body, Trial), position, body) for position, _, body in rows)
            if len(rows) < _PAGE_SIZE:
                return
            page = query.where(tuple_(trials.c.position, trials.c.id) > (rows[-1].position, rows[-1].id))

    def trial(self, run: Run, reference: str) -> Trial:
        """Return the trial with this id. For a task's id, return its first failed trial, or else its first trial."""
        own = select(trials.c.body).where(trials.c.run_id == run.id).limit(1)
        of_task = own.where(trials.c.task == reference).order_by(trials.c.verdict == "pass", trials.c.position)
        with self.database.reading() as db:
            body = db.scalar(own.where(trials.c.id == reference)) or db.scalar(of_task)
            if body is None:
                ids = db.scalars(select(trials.c.id).where(trials.c.run_id == run.id).limit(2000)).all()
                name = run.name or run.id
                message = Text(f"run {name} has no trial {reference!r}", f"运行 {name} 中没有试验 {reference!r}")
                raise InputError(message + suggest_text(reference, ids))
        return loads(body, Trial)

    def existing(self, run: Run, ids: Sequence[str]) -> dict[str, StoredTrial]:
        """Return the run's trials with these ids. Pass a few hundred ids at most."""
        own = (trials.c.run_id == run.id) & trials.c.id.in_(ids)
        with self.database.reading() as db:
            rows = db.execute(select(trials.c.id, trials.c.position, trials.c.body).where(own)).all()
        return {id: StoredTrial(loads(body, Trial), position, body) for id, position, body in rows}

    def count(self, run: Run) -> int:
        with self.database.reading() as db:
            return db.scalar(select(func.count()).where(trials.c.run_id == run.id)) or 0

    def next_position(self, run: Run) -> int:
        """Return the position that follows the run's last trial."""
        with self.database.reading() as db:
            return db.scalar(select(func.max(trials.c.position) + 1).where(trials.c.run_id == run.id)) or 0

    def counts_by_task(self, run: Run) -> dict[str, int]:
        """Count the trials of each task, leaving out confirmation trials."""
        own = (trials.c.run_id == run.id) & ~trials.c.confirmation & trials.c.task.is_not(None)
        with self.database.reading() as db:
            return dict(db.execute(select(trials.c.task, func.count()).where(own).group_by(trials.c.task)).all())

    def attach(self, run: Run, name: str, data: bytes) -> None:
        """Store JSON under a name with a run. Equal data is stored once, however many runs have it."""
        with self.database.writing() as db:
            self._attach(db, run, name, data)

    def _attach(self, db: Connection, run: Run, name: str, data: bytes) -> None:
        key = digest(data)
        if db.scalar(select(blobs.c.digest).where(blobs.c.digest == key)) is None:
            blob = {"digest": key, "body": zlib.compress(data, 3)}
            db.execute(self.database.insert(blobs).on_conflict_do_nothing(), blob)
        db.execute(self.database.upsert(attachments), {"run_id": run.id, "name": name, "digest": key})

    def attachment(self, run: Run, name: str) -> bytes | None:
        query = select(blobs.c.body).join(attachments).where(attachments.c.run_id == run.id, attachments.c.name == name)
        with self.database.reading() as db:
            body = db.scalar(query)
        return None if body is None else zlib.decompress(body)

    def attachment_names(self, run: Run) -> list[str]:
        with self.database.reading() as db:
            return sorted(db.scalars(select(attachments.c.name).where(attachments.c.run_id == run.id)))

    def attachments(self, run: Run, prefix: str = "") -> dict[str, bytes]:
        own = (attachments.c.run_id == run.id) & attachments.c.name.startswith(prefix)
        with self.database.reading() as db:
            rows = db.execute(select(attachments.c.name, blobs.c.body).join(blobs).where(own)).all()
        return {name: zlib.decompress(body) for name, body in rows}

    def copy_fixtures(self, source: Run, target: Run) -> None:
        with self.database.writing() as db:
            rows = db.execute(
                select(attachments).where(attachments.c.run_id == source.id, attachments.c.name.startswith("fixture:"))
            ).all()
            if rows:
                copies = [{"run_id": target.id, "name": row.name, "digest": row.digest} for row in rows]
                db.execute(self.database.upsert(attachments), copies)

    def cached_report(self, run: Run) -> tuple[bytes | None, int]:
        """Return the cached report, if any, and the run's revision to pass to `cache_report`."""
        with self.database.reading() as db:
            row = db.execute(select(runs.c.report, runs.c.revision).where(runs.c.id == run.id)).one()
        return row.report and zlib.decompress(row.report), row.revision

    def cache_report(self, run: Run, report: bytes, revision: int) -> None:
        """Cache a report, unless the run has changed since `revision`."""
        unchanged = (runs.c.id == run.id) & (runs.c.revision == revision)
        with self.database.writing() as db:
            db.execute(runs.update().where(unchanged).values(report=zlib.compress(report, 3)))


def origin_of(run: Run) -> str:
    """Return the id of the run that first held this run's traces. Labels are kept under it."""
    return run.graded_from or run.id


def _review_columns(run: Run, trial: Trial) -> dict[str, Any]:
    """Return a trial's random key in the review sample, and the reason why it needs review, if any.

    The key does not depend on the grading. A lost trial and a confirmation trial are not reviewed.
    """
    if trial.confirmation or (trial.trace.ending in LOSSES and not trial.safety_events):
        return {"lot": None, "concern": None}
    key = f"{origin_of(run)}/{trial.id}".encode("utf-8", "surrogatepass")
    return {"lot": int.from_bytes(hashlib.blake2b(key, digest_size=6).digest()), "concern": concern(run, trial)}


def check_name(name: str | None) -> None:
    """Raise InputError if a run cannot have this name."""
    if name in RESERVED_NAMES or name == "":
        raise InputError(f"a run cannot be named {name!r}; `latest` and `baseline` already mean a run")
