"""A run's labels as a sheet: out as CSV, and in from CSV or xlsx."""

import csv
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Final, TextIO

from msgspec.structs import replace

from roadtest.core.errors import InputError, Problem, suggest
from roadtest.core.escape import cell, visible
from roadtest.core.files import display_path
from roadtest.production.review import vocabulary
from roadtest.production.review.queue import DRAWN, OPINIONS, Answer, Queue
from roadtest.store.labels import Drawn, Label, Part
from roadtest.store.store import origin_of
from roadtest.suite.sheets import Row, read_sheet

COLUMNS: Final = ("item", "human", "layer", "note", "reviewer", "part", "labelled_at", "run")

_MAX_PROBLEMS: Final = 20


@dataclass(frozen=True, slots=True)
class Imported:
    added: int
    changed: int
    unchanged: int
    blank: int
    """Rows with no label."""


def escaped(text: str) -> str:
    """A cell that no spreadsheet runs, and that `unescaped` gives back exactly."""
    if text != text.strip() or visible(text) != text or "\ufeff" in text or "\u200b" in text:
        return "'" + json.dumps(text)
    return f"'{text}" if text.startswith("'") else cell(text)


def unescaped(text: str) -> str:
    if text.startswith("'\""):
        with suppress(ValueError):
            return str(json.loads(text[1:]))
    return text[1:] if text.startswith("'") and escaped(text[1:]) == text else text


def write_labels(out: TextIO, queue: Queue) -> int:
    """Returns how many there were."""
    labels = queue.labels.all()
    out.write("\ufeff")  # without it Excel reads the file in the system's code page
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(COLUMNS)
    for each in labels:
        row = (each.trial, each.verdict, each.layer or "", each.note, each.reviewer, each.part, each.labelled_at)
        writer.writerow(map(escaped, (*row, origin_of(queue.run))))
    return len(labels)


def require_columns(rows: list[Row], path: Path, *columns: str) -> None:
    if not rows:
        raise InputError(Problem("there are no rows below the header", display_path(path)))
    for row in rows:
        if missing := [name for name in columns if name not in row.cells]:
            message = f"there is no column {missing[0]!r}; the columns are {', '.join(row.cells)}"
            raise InputError(Problem(message, row.file, row.header_line))


def read_labels(path: Path, queue: Queue, reviewer: str = "") -> Imported:
    """Store a sheet's labels: all of them, or none if it raises InputError. `reviewer` is the default reviewer."""
    rows = read_sheet(path, (*COLUMNS, "trial"))
    key = "trial" if rows and "item" not in rows[0].cells and "trial" in rows[0].cells else "item"
    require_columns(rows, path, key, "human")
    filled = [row for row in rows if _says_something(row)]
    known = {(each.trial, each.reviewer): each for each in queue.labels.all()}
    parts = _parts(queue, {unescaped(row.cells[key]) for row in filled})
    found: dict[tuple[str, str], tuple[Label, int]] = {}
    problems = []
    for row in filled:
        try:
            trial, answer = unescaped(row.cells[key]), _answer(row, reviewer)
            label = _label(row, answer, trial, _part(row, trial, parts, queue), known.get((trial, answer.name)))
            first, line = found.setdefault((trial, label.reviewer), (label, row.line))
            if not _same(first, label):
                raise InputError(f"duplicate item {trial!r}: line {line} has another label by the same reviewer")
        except InputError as error:
            problems.append(Problem(str(error), row.file, row.line))
    if problems:
        rest = [f"and {len(problems) - _MAX_PROBLEMS} more"] * (len(problems) > _MAX_PROBLEMS)
        raise InputError(*problems[:_MAX_PROBLEMS], *rest, "no label was stored")
    news = {pair: label for pair, (label, _) in found.items() if pair not in known or not _same(known[pair], label)}
    queue.labels.save(list(news.values()))
    added = len(news.keys() - known.keys())
    return Imported(added, len(news) - added, len(found) - len(news), len(rows) - len(filled))


def _says_something(row: Row) -> bool:
    return any(
        vocabulary.folded(row.cells.get(name, "")) not in vocabulary.ABSENT for name in ("human", "layer", "note")
    )


def _parts(queue: Queue, ids: set[str]) -> dict[str, Drawn | None]:
    """Map each of `ids` that is in the run to its part of the review sample, or to None if it is in no part."""
    parts = queue.parts(ids)
    return parts | dict.fromkeys(_existing(queue, sorted(ids - parts.keys())))


def _existing(queue: Queue, ids: list[str]) -> Iterator[str]:
    for start in range(0, len(ids), 500):
        yield from queue.store.existing(queue.run, ids[start : start + 500])


def _answer(row: Row, reviewer: str) -> Answer:
    cells = {name: unescaped(row.cells.get(name, "")) for name in COLUMNS}
    word, passed = vocabulary.folded(cells["human"]), vocabulary.meaning(cells["human"])
    if passed is None and word not in vocabulary.UNSURE:
        raise InputError(f"`human` must be pass, fail or unsure, not {cells['human'][:40]!r}{suggest(word, OPINIONS)}")
    verdict = "unsure" if passed is None else "pass" if passed else "fail"
    layer = vocabulary.folded(cells["layer"]).replace(" ", "_")
    return Answer(verdict, None if layer in vocabulary.ABSENT else layer, cells["note"], cells["reviewer"] or reviewer)


def _part(row: Row, trial: str, parts: Mapping[str, Drawn | None], queue: Queue) -> Part:
    """Decide a label's part. It counts as random only if the row says so and the trial is in the random sample."""
    run, claimed = queue.run, vocabulary.folded(row.cells.get("part", ""))
    if (source := row.cells.get("run")) and source not in (origin_of(run), run.id, run.name):
        raise InputError(
            f"this label is for run {source}, not {run.name or run.id}; trial ids repeat from run to run, so remove "
            "the `run` column only if these are the same traces"
        )
    if trial not in parts:
        raise InputError(f"run {run.name or run.id} has no trial {trial!r}")
    if claimed == "random" and parts[trial] != "random":
        return "imported"
    return "chosen" if claimed == "chosen" else next((part for part in DRAWN if part == claimed), "imported")


def _label(row: Row, answer: Answer, trial: str, part: Part, earlier: Label | None) -> Label:
    label = answer.label(trial, part, earlier)
    if earlier is not None:  # a sheet that lacks a column says nothing about it
        return replace(label, **{name: getattr(earlier, name) for name in ("layer", "note") if name not in row.cells})
    with suppress(ValueError, OverflowError):
        if (moment := datetime.fromisoformat(row.cells.get("labelled_at", ""))).tzinfo:
            return replace(label, labelled_at=moment.astimezone(UTC).isoformat(timespec="microseconds"))
    return label


def _same(one: Label, other: Label) -> bool:
    return (one.verdict, one.layer, one.note) == (other.verdict, other.layer, other.note)
