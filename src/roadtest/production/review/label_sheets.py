"""Exports a run's labels as CSV, imports them from CSV or xlsx, and reads the words that people use for a pass."""

import csv
import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Final, TextIO

from msgspec.structs import replace

from roadtest.core.errors import InputError, Problem, suggest
from roadtest.core.escape import cell, visible
from roadtest.core.files import display_path
from roadtest.core.trial import FAILURES
from roadtest.production.review.queue import DRAWN, OPINIONS, Answer, Queue
from roadtest.store import Location, Store
from roadtest.store.labels import Drawn, Label, Part
from roadtest.store.store import origin_of
from roadtest.suite.sheets import Row, read_sheet

_PASSES: Final = "pass passed true yes y 1 ok good correct success ✓ ✔ √ ✅ 通过 合格 正确 成功 是 对"
_FAILS: Final = "fail failed false no n 0 bad incorrect wrong failure ✗ ✘ × ❌ 不通过 未通过 不合格 错误 失败 否 错"
_MEANINGS: Final = dict.fromkeys(_PASSES.split(), True) | dict.fromkeys([*_FAILS.split(), *FAILURES], False)
UNSURE: Final = frozenset({"unsure", "?", "不确定", "无法判断"})
ABSENT: Final = frozenset({"", "-", "—", "null", "none", "nan", "na", "n/a", "#n/a", "\\n", "error_infra", "ungraded"})


def normalize_label(cell: str) -> str:
    """Normalizes a cell, so that `Pass` equals `ＰＡＳＳ`, and `1` equals `1.0` and `1E+00`."""
    word = unicodedata.normalize("NFKC", cell).casefold().strip().removeprefix("'").rstrip("\ufe0f.。")
    if re.fullmatch(r"\d(?:\.\d+)?e\+?\d{1,2}", word, re.ASCII):
        word = f"{float(word):.15g}"
    return re.sub(r"^\+?(-?\d+)(?:[.,]0{1,2})?$", r"\1", word)


def means_pass(cell: str) -> bool | None:
    """Returns whether a well-known word means a pass, or None for any other word."""
    return _MEANINGS.get(normalize_label(cell))


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """The words that one sheet uses as labels."""

    sides: dict[str, bool]
    """Whether each word means a pass."""
    positive: str | None
    """The word that means a pass. If it is None, `sides` only tells the two labels apart."""

    def side(self, cell: str) -> bool | None:
        """Returns whether a cell means a pass, or None if it holds no label."""
        return self.sides.get(normalize_label(cell))


def read_vocabulary(cells: Sequence[tuple[str, str, int]], positive: str | None) -> Vocabulary:
    """Works out which words mean a pass and a fail, from each cell with its file and line.

    Raises InputError if there are more than two kinds of label.
    """
    named = None if positive is None else normalize_label(positive)
    written = Counter(word for cell, _, _ in cells if (word := normalize_label(cell)))
    counts = Counter({word: n for word, n in written.items() if word == named or word not in UNSURE | ABSENT})
    if len(written) == 2 and len(counts) == 1 and written.keys().isdisjoint({*_MEANINGS, *UNSURE}):
        counts = written  # beside `+` or `some` alone, `-` or `none` is the other label
    if counts.keys() <= _MEANINGS.keys() and (named is None or named in _MEANINGS):
        sides = {word: _MEANINGS[word] == (named is None or _MEANINGS[named]) for word in counts}
        return Vocabulary(sides, next((word for word, side in sides.items() if side), named or "pass"))
    if len(counts) > 2:
        odd = min(counts, key=lambda word: (word in _MEANINGS and not word.isdigit(), counts[word]))
        cell, file, line = next(each for each in cells if normalize_label(each[0]) == odd)
        usual = " and ".join(
            repr(word[:40]) for word, _ in [each for each in counts.most_common() if each[0] != odd][:2]
        )
        raise InputError(Problem(f"labels must be two values, such as {usual}, but here is {cell[:40]!r}", file, line))
    if named is not None and named not in counts:
        raise InputError(f"--positive is {positive!r}, but the labels are {' and '.join(map(repr, counts))}")
    if named is None and not counts.keys().isdisjoint(("pass", "fail")):
        named = "pass" if "pass" in counts else next(word for word in counts if word != "fail")
    return Vocabulary({word: word == (named or min(counts)) for word in counts}, named)


COLUMNS: Final = ("item", "human", "layer", "note", "reviewer", "part", "labelled_at", "run")

_MAX_PROBLEMS: Final = 20


@dataclass(frozen=True, slots=True)
class Imported:
    """How many labels an import added, changed and left unchanged."""

    added: int
    changed: int
    unchanged: int
    blank: int
    """Rows with no label."""


def escaped(text: str) -> str:
    """Escapes a cell, so that no spreadsheet runs it as a formula. `unescaped` restores the exact text."""
    if text != text.strip() or visible(text) != text or "\ufeff" in text or "\u200b" in text:
        return "'" + json.dumps(text)
    return f"'{text}" if text.startswith("'") else cell(text)


def unescaped(text: str) -> str:
    if text.startswith("'\""):
        with suppress(ValueError):
            return str(json.loads(text[1:]))
    return text[1:] if text.startswith("'") and escaped(text[1:]) == text else text


def write_labels(out: TextIO, queue: Queue) -> int:
    """Writes a run's labels as CSV, and returns how many there were."""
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
    return any(normalize_label(row.cells.get(name, "")) not in ABSENT for name in ("human", "layer", "note"))


def _parts(queue: Queue, ids: set[str]) -> dict[str, Drawn | None]:
    """Map each of `ids` that is in the run to its part of the review sample, or to None if it is in no part."""
    parts = queue.parts(ids)
    return parts | dict.fromkeys(_existing(queue, sorted(ids - parts.keys())))


def _existing(queue: Queue, ids: list[str]) -> Iterator[str]:
    for start in range(0, len(ids), 500):
        yield from queue.store.existing(queue.run, ids[start : start + 500])


def _answer(row: Row, reviewer: str) -> Answer:
    cells = {name: unescaped(row.cells.get(name, "")) for name in COLUMNS}
    word, passed = normalize_label(cells["human"]), means_pass(cells["human"])
    if passed is None and word not in UNSURE:
        raise InputError(f"`human` must be pass, fail or unsure, not {cells['human'][:40]!r}{suggest(word, OPINIONS)}")
    verdict = "unsure" if passed is None else "pass" if passed else "fail"
    layer = normalize_label(cells["layer"]).replace(" ", "_")
    return Answer(verdict, None if layer in ABSENT else layer, cells["note"], cells["reviewer"] or reviewer)


def _part(row: Row, trial: str, parts: Mapping[str, Drawn | None], queue: Queue) -> Part:
    """Decide a label's part. It counts as random only if the row says so and the trial is in the random sample."""
    run, claimed = queue.run, normalize_label(row.cells.get("part", ""))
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


def export_labels(run: str, out: TextIO, *, store: Location = None) -> int:
    """Writes a run's labels as CSV, and returns how many there were."""
    with Store(store, create=False) as opened:
        return write_labels(out, Queue(opened, opened.find(run)))


def import_labels(run: str, file: str | os.PathLike[str], *, reviewer: str = "", store: Location = None) -> Imported:
    """Stores the labels in a CSV or xlsx sheet: all of them, or none if it raises `InputError`."""
    with Store(store, create=False) as opened:
        return read_labels(Path(file), Queue(opened, opened.find(run)), reviewer)
