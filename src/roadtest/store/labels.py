"""People's labels on trials, the settlements of their disagreements, and the history of both.

A label belongs to a trace and not to its grading, so it is kept under the run that first held the trace.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct
from msgspec.structs import asdict, replace
from sqlalchemy import ColumnElement, Connection, Table, func, select

from roadtest.core.errors import InputError
from roadtest.core.run import Run, now_text
from roadtest.core.text import Text
from roadtest.grading.judge.opinions import Concern
from roadtest.store.measurements import mark_changed
from roadtest.store.schema import label_history, labels, settlements
from roadtest.store.store import Store, origin_of

if TYPE_CHECKING:
    from roadtest.analysis.results import FixLayer

Opinion = Literal["pass", "fail", "unsure"]
Drawn = Literal["random"] | Concern
Part = Drawn | Literal["chosen", "imported"]
"""How a trial came to be labelled: drawn by a part of the queue, chosen by a person, or imported from a file."""
Action = Literal["create", "edit", "delete", "import", "rename", "settle", "reopen"]

LOCK = "labels"
"""The name of the lock that every writer of labels holds."""


class Label(Struct, frozen=True, kw_only=True):
    trial: str
    reviewer: str
    """Empty only if it came from a sheet that names nobody, or from a release in which names were optional."""
    browser: str
    """The browser that gave it, with whose name it moves. Empty if that is not known."""
    verdict: Opinion
    layer: "FixLayer | None"
    note: str
    part: Part
    labelled_at: str
    first_verdict: Opinion
    """What the reviewer said before any correction."""


class Settlement(Struct, frozen=True, kw_only=True):
    """The agreed verdict of a trial on which reviewers disagree."""

    trial: str
    verdict: Opinion
    note: str
    settled_by: str
    settled_at: str


class Change(Struct, frozen=True, kw_only=True):
    """One entry of the history. It holds the label or settlement as the change left it, or as it was when removed."""

    trial: str
    changed_at: str
    action: Action
    actor: str
    """Who made the change."""
    reviewer: str
    """Whose label or settlement it is."""
    browser: str
    verdict: Opinion
    layer: "FixLayer | None"
    note: str
    labelled_at: str
    previous: str | None
    """The former name after a `rename`, and otherwise the former verdict if there was one."""


def disagree(given: Sequence[Label]) -> bool:
    """Whether some of a trial's reviewers passed it and others failed it."""
    return {each.verdict for each in given} >= {"pass", "fail"}


def majority(passes: Sequence[bool | None]) -> bool | None:
    """Returns the majority, ignoring None. A tie is a fail, so that it never hides a false pass."""
    sure = [each for each in passes if each is not None]
    return sum(sure) * 2 > len(sure) if sure else None


def is_pass(verdict: Opinion) -> bool | None:
    return None if verdict == "unsure" else verdict == "pass"


class Labels:
    """One run's labels, which it shares with every other grading of its traces. Pass the run, or its `origin_of`."""

    def __init__(self, store: Store, run: Run | str) -> None:
        self._store, self._origin = store, run if isinstance(run, str) else origin_of(run)

    def all(self) -> list[Label]:
        """Returns one label for each trial and reviewer, oldest first."""
        return self._current()

    def of(self, trial: str) -> list[Label]:
        """Returns the labels of one trial: one for each reviewer, oldest first."""
        return self._current(labels.c.trial == trial)

    def by(self, reviewer: str, trial: str) -> Label | None:
        return next((each for each in self.of(trial) if each.reviewer == reviewer), None)

    def by_trial(self) -> dict[str, list[Label]]:
        found = defaultdict(list)
        for label in self.all():
            found[label.trial].append(label)
        return dict(found)

    def layers(self) -> "dict[str, FixLayer]":
        """Returns the newest fix layer that anyone chose for each trial."""
        return {each.trial: each.layer for each in self.all() if each.layer}

    def settlements(self) -> dict[str, Settlement]:
        return {row["trial"]: Settlement(**row) for row in self._read(settlements, Settlement)}

    def verdicts(self) -> dict[str, bool | None]:
        """Returns whether people passed each labelled trial: by its settlement, or else by their majority."""
        voted = {id: majority([is_pass(each.verdict) for each in given]) for id, given in self.by_trial().items()}
        return voted | {id: is_pass(each.verdict) for id, each in self.settlements().items()}

    def history(self, trial: str | None = None, *, limit: int | None = None, offset: int = 0) -> list[Change]:
        """Returns the changes to one trial's labels, or to all, newest first."""
        query = self._select(label_history, Change).order_by(label_history.c.id.desc()).limit(limit).offset(offset)
        with self._store.database.reading() as db:
            rows = db.execute(query if trial is None else query.where(label_history.c.trial == trial))
            return [Change(**row) for row in rows.mappings()]

    def history_length(self) -> int:
        with self._store.database.reading() as db:
            return db.scalar(select(func.count()).where(label_history.c.run_id == self._origin)) or 0

    def save(self, batch: Sequence[Label], actor: str, *, imported: bool = False) -> None:
        """Stores labels in one transaction. Each takes the place of its reviewer's earlier label of that trial.

        A reviewer who changes their verdict so that it opposes a settlement reopens the disagreement.
        """
        if not batch:
            return
        with self._changing() as db:
            known, settled = {(each.trial, each.reviewer): each for each in self.all()}, self.settlements()
            edited = [(each, known[key]) for each in batch if (key := (each.trial, each.reviewer)) in known]
            for label, earlier in edited:
                if not earlier.browser:
                    self._remove(db, label.trial, label.reviewer, labels.c.browser == "")
            db.execute(self._store.database.upsert(labels), [self._row(each) for each in batch])
            changes = []
            for label in batch:
                before = known.get((label.trial, label.reviewer))
                action: Action = "import" if imported else "edit" if before else "create"
                changes.append(_label_change(action, actor, label, before.verdict if before else None))
            self._log(db, changes)
            for label, earlier in edited:
                settlement = settled.get(label.trial)
                if settlement and label.verdict not in (earlier.verdict, settlement.verdict, "unsure"):
                    self._reopen(db, settled.pop(label.trial), actor)
            self._reopen_undisputed(db, actor)

    def delete(self, trial: str, reviewer: str, actor: str) -> None:
        """Removes a reviewer's label of a trial, if there is one. The history keeps what it said."""
        with self._changing() as db:
            if label := self.by(reviewer, trial):
                self._remove(db, trial, reviewer)
                self._log(db, [_label_change("delete", actor, label, None)])
                self._reopen_undisputed(db, actor)

    def move(self, condition: ColumnElement[bool], reviewer: str, browser: str) -> None:
        """Gives the labels that meet a condition to another reviewer and browser."""
        with self._changing() as db:
            own = {each.trial: each for each in self._rows(labels.c.browser == browser, labels.c.reviewer == reviewer)}
            for old in self._rows(condition):
                new = replace(old, reviewer=reviewer, browser=browser)
                self._remove(db, old.trial, old.reviewer, labels.c.browser == old.browser)
                if old.trial not in own or own[old.trial].labelled_at <= old.labelled_at:
                    db.execute(self._store.database.upsert(labels), self._row(new))
                if old.reviewer != reviewer:
                    self._log(db, [_label_change("rename", reviewer, new, old.reviewer)])
            self._reopen_undisputed(db, reviewer)

    def settle(self, settlement: Settlement, actor: str) -> None:
        """Decides a trial on which reviewers disagree. Their own labels stay as they are."""
        trial = settlement.trial
        with self._changing() as db:
            if not disagree(self.of(trial)):
                en = f"the reviewers of {trial!r} do not disagree, so there is nothing to settle"
                raise InputError(Text(en, f"{trial!r} 的复核人之间没有分歧，无需裁定"))
            earlier = self.settlements().get(trial)
            db.execute(self._store.database.upsert(settlements), self._row(settlement))
            self._log(db, [_settlement_change("settle", actor, settlement, earlier.verdict if earlier else None)])

    def reopen(self, trial: str, actor: str) -> None:
        """Withdraws a trial's settlement, if it has one."""
        with self._changing() as db:
            if settlement := self.settlements().get(trial):
                self._reopen(db, settlement, actor)

    def _reopen(self, db: Connection, settlement: Settlement, actor: str) -> None:
        own = (settlements.c.run_id == self._origin) & (settlements.c.trial == settlement.trial)
        db.execute(settlements.delete().where(own))
        self._log(db, [_settlement_change("reopen", actor, settlement, None)])

    def _reopen_undisputed(self, db: Connection, actor: str) -> None:
        """Withdraws the settlements of trials on which the reviewers no longer disagree."""
        if settled := self.settlements():
            given = self.by_trial()
            for trial, settlement in settled.items():
                if not disagree(given.get(trial, [])):
                    self._reopen(db, settlement, actor)

    @contextmanager
    def _changing(self) -> Iterator[Connection]:
        """Opens a transaction that also outdates what follows from the labels: measurements and cached reports."""
        store = self._store
        with store.database.exclusive(LOCK), store.database.writing() as db:
            layers = self.layers()
            yield db
            mark_changed(store.database, self._origin)
            if self.layers() != layers:
                for run in gradings_of(store, self._origin):
                    store.touch(db, run)

    def _current(self, *conditions: ColumnElement[bool]) -> list[Label]:
        newest = {(each.trial, each.reviewer): each for each in self._rows(*conditions)}
        return sorted(newest.values(), key=lambda each: (each.labelled_at, each.trial, each.reviewer))

    def _rows(self, *conditions: ColumnElement[bool]) -> list[Label]:
        found = (Label(**row) for row in self._read(labels, Label, *conditions))
        return sorted(found, key=lambda each: (each.labelled_at, each.browser))

    def _select(self, table: Table, kind: type[Struct]) -> Any:
        return select(*(table.c[name] for name in kind.__struct_fields__)).where(table.c.run_id == self._origin)

    def _read(self, table: Table, kind: type[Struct], *conditions: ColumnElement[bool]) -> Sequence[Any]:
        with self._store.database.reading() as db:
            return db.execute(self._select(table, kind).where(*conditions)).mappings().all()

    def _row(self, record: Struct) -> dict[str, Any]:
        return {"run_id": self._origin, **asdict(record)}

    def _remove(self, db: Connection, trial: str, reviewer: str, *conditions: ColumnElement[bool]) -> None:
        own = (labels.c.run_id == self._origin) & (labels.c.trial == trial) & (labels.c.reviewer == reviewer)
        db.execute(labels.delete().where(own, *conditions))

    def _log(self, db: Connection, changes: Sequence[Change]) -> None:
        db.execute(label_history.insert(), [self._row(each) for each in changes])


def _label_change(action: Action, actor: str, label: Label, previous: str | None) -> Change:
    kept = {name: value for name, value in asdict(label).items() if name in Change.__struct_fields__}
    return Change(changed_at=now_text(), action=action, actor=actor, previous=previous, **kept)


def _settlement_change(action: Action, actor: str, settlement: Settlement, previous: str | None) -> Change:
    return Change(
        trial=settlement.trial,
        changed_at=now_text(),
        action=action,
        actor=actor,
        reviewer=settlement.settled_by,
        browser="",
        verdict=settlement.verdict,
        layer=None,
        note=settlement.note,
        labelled_at=settlement.settled_at,
        previous=previous,
    )


def gradings_of(store: Store, origin: str) -> list[Run]:
    """Returns the runs that hold the traces of the run `origin`, newest first."""
    return [run for run in store.runs() if origin_of(run) == origin]


def labelled_runs(store: Store) -> set[str]:
    """Returns the ids under which labels or their history are kept, as `origin_of` gives them."""
    with store.database.reading() as db:
        return set(db.scalars(select(label_history.c.run_id).distinct()))
