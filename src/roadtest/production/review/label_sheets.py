"""Exports a run's labels and settlements as CSV, and imports them from CSV or xlsx."""

import csv
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Final, Literal, TextIO

from msgspec.structs import replace

from roadtest.core.errors import InputError, Problem, suggest_text
from roadtest.core.files import display_path
from roadtest.core.text import Text
from roadtest.production.import_run import exported_origin
from roadtest.production.review.cells import ABSENT, UNSURE, escaped, is_copy_of, means_pass, normalize_label, unescaped
from roadtest.production.review.queue import DRAWN, OPINIONS, Answer, Queue, checked_name, says_the_same
from roadtest.store import Location, Store
from roadtest.store.labels import LOCK, Change, Label, Part, Settlement, disagree
from roadtest.store.reviewers import Reviewer, spelt_as_among
from roadtest.store.store import origin_of
from roadtest.suite.sheets import Row, read_sheet

COLUMNS: Final = ("item", "human", "layer", "note", "reviewer", "part", "labelled_at", "run")
_SETTLED: Final = "settled"
"""The `part` of a row that holds a settlement."""

_MAX_PROBLEMS: Final = 20
_Outcome = Literal["added", "changed", "unchanged", "outdated"]


@dataclass(frozen=True, slots=True)
class Imported:
    """How many labels and settlements an import added, changed and left unchanged."""

    added: int
    changed: int
    unchanged: int
    blank: int
    """Rows with no label."""
    outdated: int = 0
    """Downloaded rows that nobody edited, whose labels have since been changed or deleted in the viewer."""


def write_labels(out: TextIO, queue: Queue) -> int:
    """Writes a run's labels and then its settlements as CSV, and returns the number of rows."""
    rows = [
        (each.trial, each.verdict, each.layer or "", each.note, each.reviewer, each.part, each.labelled_at)
        for each in queue.labels.all()
    ] + [
        (each.trial, each.verdict, "", each.note, each.settled_by, _SETTLED, each.settled_at)
        for each in queue.labels.settlements().values()
    ]
    out.write("\ufeff")  # without it Excel reads the file in the system's code page
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(COLUMNS)
    for *texts, moment in rows:
        writer.writerow([*map(escaped, texts), moment, escaped(origin_of(queue.run))])
    return len(rows)


def is_settlement(row: Row) -> bool:
    return normalize_label(row.cells.get("part", "")) == _SETTLED


def require_columns(rows: list[Row], path: Path, *columns: str) -> None:
    if not rows:
        raise InputError(Problem.of(Text("there are no rows below the header", "表头下没有数据行"), display_path(path)))
    for row in rows:
        if missing := [name for name in columns if name not in row.cells]:
            en = f"there is no column {missing[0]!r}; the columns are {', '.join(row.cells)}"
            zh = f"缺少 {missing[0]!r} 列；现有的列是 {'、'.join(row.cells)}"
            raise InputError(Problem.of(Text(en, zh), row.file, row.header_line))


def read_labels(path: Path, queue: Queue) -> Imported:
    """Stores a sheet's labels: all of them, or none if it raises InputError.

    A row that names nobody belongs to the queue's reviewer.
    """
    rows = read_sheet(path, (*COLUMNS, "trial"))
    if not rows:
        return Imported(0, 0, 0, 0)
    key = "trial" if "item" not in rows[0].cells and "trial" in rows[0].cells else "item"
    require_columns(rows, path, key, "human")
    filled = [(unescaped(row.cells[key]), row) for row in rows if _says_something(row)]
    with queue.store.database.exclusive(LOCK):
        reader = _RowReader(queue, {trial for trial, _ in filled})
        labels, settlements, outdated = reader.read_all(filled)
        outcomes = _save_labels(queue, labels) + Counter(_save_settlement(queue, each) for each in settlements)
    blank, outdated = len(rows) - len(filled), outdated + outcomes["outdated"]
    return Imported(outcomes["added"], outcomes["changed"], outcomes["unchanged"], blank, outdated)


def _save_labels(queue: Queue, labels: Sequence[Label]) -> Counter[_Outcome]:
    known = {(each.trial, each.reviewer): each for each in queue.labels.all()}
    outcomes, news = Counter[_Outcome](), []
    for label in labels:
        earlier = known.get((label.trial, label.reviewer))
        if earlier and says_the_same(earlier, label):
            outcomes["unchanged"] += 1
        else:
            outcomes["changed" if earlier else "added"] += 1
            news.append(label)
    if news:
        queue.labels.save(news, queue.reviewer.name, imported=True)
        queue.sample.keep_counting()
    return outcomes


def _save_settlement(queue: Queue, new: Settlement) -> _Outcome:
    """Stores a row's settlement, unless it has been withdrawn or replaced, or the reviewers do not disagree."""

    def is_alike(stored: Settlement | Change) -> bool:
        return stored.verdict == new.verdict and is_copy_of(stored.note, new.note)

    if (earlier := queue.labels.settlements().get(new.trial)) and is_alike(earlier):
        return "unchanged"
    history = [each for each in queue.labels.history(new.trial) if each.action == "settle"]
    was_stored = any(is_alike(each) and each.labelled_at == new.settled_at for each in history)
    if was_stored or not disagree(queue.labels.of(new.trial)):
        return "outdated"
    queue.labels.settle(new, queue.reviewer.name)
    return "changed" if earlier else "added"


def _says_something(row: Row) -> bool:
    return any(normalize_label(row.cells.get(name, "")) not in ABSENT for name in ("human", "layer", "note"))


class _RowReader:
    """Turns rows into labels. It knows a downloaded row by its time, and so follows what became of its label since."""

    def __init__(self, queue: Queue, trials: set[str]) -> None:
        self._queue = queue
        self._known = {(each.trial, each.reviewer): each for each in queue.labels.all()}
        self._names = {name for _, name in self._known}
        self._exported = exported_origin(queue.store, queue.run)
        self._parts = queue.sample.parts(trials)
        others = sorted(trials - self._parts.keys())
        for start in range(0, len(others), 500):
            self._parts |= dict.fromkeys(queue.store.existing(queue.run, others[start : start + 500]))
        self._history: defaultdict[str, list[Change]] = defaultdict(list)
        for change in reversed(queue.labels.history()):
            if change.action not in ("settle", "reopen"):
                self._history[change.trial].append(change)
                self._parts.setdefault(change.trial, None)  # in `live`, a labelled trial may have joined another

    def read_all(self, rows: Sequence[tuple[str, Row]]) -> tuple[list[Label], list[Settlement], int]:
        """Returns the rows' labels and settlements, and how many rows are outdated. Raises InputError."""
        found: dict[tuple[str, str | None], tuple[Label, int]] = {}  # a settlement is under no reviewer
        problems, outdated = [], 0
        for trial, row in rows:
            try:
                label = self._settling_label(trial, row) if is_settlement(row) else self._label(trial, row)
                if label is None:
                    outdated += 1
                    continue
                key = trial, None if is_settlement(row) else label.reviewer
                first, line = found.setdefault(key, (label, row.line))
                if not says_the_same(first, label):
                    en = f"duplicate item {trial!r}: line {line} has another label by the same reviewer"
                    raise InputError(Text(en, f"条目 {trial!r} 重复：第 {line} 行已有同一复核人的另一条标注"))
            except InputError as error:
                problems.append(Problem.of(error.text, row.file, row.line))
        if problems:
            n = len(problems) - _MAX_PROBLEMS
            rest = [Text(f"and {n} more", f"另有 {n} 处")] if n > 0 else []
            raise InputError(*problems[:_MAX_PROBLEMS], *rest, Text("no label was stored", "没有保存任何标注"))
        labels = [label for (_, reviewer), (label, _) in found.items() if reviewer is not None]
        settlements = [_as_settlement(label) for (_, reviewer), (label, _) in found.items() if reviewer is None]
        return labels, settlements, outdated

    def _settling_label(self, trial: str, row: Row) -> Label:
        """Reads a settlement's row as a label by whoever settled it."""
        settler = Reviewer(_name(row) or self._queue.reviewer.name)
        label = _answer(row).label(trial, settler, self._part(trial, row), None)
        return replace(label, labelled_at=_moment(row) or label.labelled_at)

    def _label(self, trial: str, row: Row) -> Label | None:
        """Returns a row's label, or None if the row is outdated."""
        moment = _moment(row)
        if "reviewer" in row.cells and (changes := self._changes_since(trial, _name(row), moment)):
            return self._downloaded_label(row, changes)
        label, earlier = self._as_written(trial, row, self._reviewer(trial, row))
        return replace(label, labelled_at=min(moment, label.labelled_at)) if moment and not earlier else label

    def _as_written(self, trial: str, row: Row, reviewer: Reviewer) -> tuple[Label, Label | None]:
        """Returns the label that a row states, and the stored one that it would replace."""
        earlier = self._known.get((trial, reviewer.name))
        label = _answer(row).label(trial, reviewer, self._part(trial, row), earlier)
        if earlier is None:
            return label, None
        lacking = {name: getattr(earlier, name) for name in ("layer", "note") if name not in row.cells}
        return replace(label, browser=earlier.browser, **lacking), earlier

    def _downloaded_label(self, row: Row, changes: Sequence[Change]) -> Label | None:
        """Applies a downloaded row's edits to its label. It may undo an import, but no later work in the viewer."""
        downloaded, newest = changes[0], changes[-1]
        label, current = self._as_written(newest.trial, row, Reviewer(newest.reviewer, newest.browser))
        if is_copy_of(downloaded.note, label.note):
            label = replace(label, note=downloaded.note)
        last_action = next((each.action for each in reversed(changes) if each.action != "rename"), "import")
        if last_action == "import" or (current and says_the_same(current, label)):
            return label
        if says_the_same(downloaded, label):
            return None
        untouched = [name for name in ("verdict", "layer", "note") if getattr(label, name) == getattr(downloaded, name)]
        return replace(label, **{name: getattr(current, name) for name in untouched}) if current else label

    def _reviewer(self, trial: str, row: Row) -> Reviewer:
        """Returns whose label a row is, by its `reviewer` cell alone."""
        if not (name := _name(row)) and "reviewer" in row.cells and (trial, "") in self._known:
            return Reviewer()
        if not name and self._queue.reviewer.browser:
            return self._queue.reviewer
        name = spelt_as_among(name or self._queue.reviewer.name, self._names)
        self._names.add(name)
        return Reviewer(name)

    def _changes_since(self, trial: str, reviewer: str, moment: str | None) -> list[Change]:
        """Returns the change that made a downloaded row's label, and all later ones to it. Empty for any other row."""
        found: list[Change] = []
        for change in self._history[trial]:
            if not found:
                is_same = change.labelled_at == moment and is_copy_of(change.reviewer, reviewer)
            elif change.action == "rename":
                is_same = change.previous == found[-1].reviewer and found[-1].browser in ("", change.browser)
            else:
                is_same = change.reviewer == found[-1].reviewer
            if is_same:
                found.append(change)
        return found

    def _part(self, trial: str, row: Row) -> Part:
        """Decides a label's part. It is random if the row says so, and this or the exporting store drew the trial."""
        run, claimed = self._queue.run, normalize_label(row.cells.get("part", ""))
        name = run.name or run.id
        source = unescaped(row.cells.get("run", ""))
        if source and source not in (origin_of(run), run.id, run.name, self._exported):
            en = (
                f"this label is for run {source}, not {name}; trial ids repeat from run to run, so remove the `run` "
                "column only if these are the same traces"
            )
            zh = f"这条标注属于运行 {source}，而不是 {name}；试验 id 会重复，确认是同一批轨迹时才可删去 `run` 列"
            raise InputError(Text(en, zh))
        if trial not in self._parts:
            raise InputError(Text(f"run {name} has no trial {trial!r}", f"运行 {name} 中没有试验 {trial!r}"))
        if claimed == "random" and self._parts[trial] != "random" and source != self._exported:
            return "imported"
        return "chosen" if claimed == "chosen" else next((part for part in DRAWN if part == claimed), "imported")


def _answer(row: Row) -> Answer:
    human, layer, note = (unescaped(row.cells.get(name, "")) for name in ("human", "layer", "note"))
    word, passed = normalize_label(human), means_pass(human)
    if passed is None and word not in UNSURE:
        en = f"`human` must be pass, fail or unsure, not {human[:40]!r}"
        raise InputError(
            Text(en, f"`human` 只能是通过、不通过或不确定，不能是 {human[:40]!r}") + suggest_text(word, OPINIONS)
        )
    layer = normalize_label(layer).replace(" ", "_")
    return Answer(
        "unsure" if passed is None else "pass" if passed else "fail", None if layer in ABSENT else layer, note
    )


def _as_settlement(label: Label) -> Settlement:
    by, at = label.reviewer, label.labelled_at
    return Settlement(trial=label.trial, verdict=label.verdict, note=label.note, settled_by=by, settled_at=at)


def _name(row: Row) -> str:
    return checked_name(unescaped(row.cells.get("reviewer", "")))


def _moment(row: Row) -> str | None:
    with suppress(ValueError, OverflowError):
        if (moment := datetime.fromisoformat(row.cells.get("labelled_at", ""))).tzinfo:
            return moment.astimezone(UTC).isoformat(timespec="microseconds")
    return None


def export_labels(run: str, out: TextIO, *, store: Location = None) -> int:
    """Writes a run's labels as CSV, and returns how many there were."""
    with Store(store, create=False) as opened:
        return write_labels(out, Queue(opened, opened.find(run)))


def import_labels(run: str, file: str | os.PathLike[str], *, reviewer: str = "", store: Location = None) -> Imported:
    """Stores the labels in a CSV or xlsx sheet: all of them, or none if it raises `InputError`."""
    with Store(store, create=False) as opened:
        return read_labels(Path(file), Queue(opened, opened.find(run), Reviewer(checked_name(reviewer))))
