"""Exports a run's labels as CSV, imports them from CSV or xlsx, and reads the words that people use for a pass."""

import csv
import json
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Final, TextIO

from msgspec.structs import replace

from roadtest.core.errors import InputError, Problem, suggest_text
from roadtest.core.escape import cell, visible
from roadtest.core.files import display_path
from roadtest.core.text import Text
from roadtest.core.trial import FAILURES
from roadtest.production.review.queue import DRAWN, OPINIONS, Answer, Queue, checked_name, says_the_same
from roadtest.store import Location, Store
from roadtest.store.labels import LOCK, Change, Label, Part
from roadtest.store.reviewers import Reviewer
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
_UNPRINTABLE: Final = re.compile(r"[^\S ]|[\ufeff\u200b]|_(?=x[0-9A-Fa-f]{4}_)")
"""What a JSON string in a cell spells out. A workbook reads `_x0041_` as a character."""
_CONVERTIBLE: Final = re.compile(
    r"""
      true | false | wahr | falsch | vrai | faux | verdadero | falso | \#[A-Z/0_]+[!?]?
    | (?=.*\d) (?:
          [\W\d年月日时分秒点上下午]
        | (?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec) (?:r?uary|ch|il|e|y|ust|t?ember|t|ober)?
        | (?:(?<=\d)|(?<=\d\ )) (?:[etz]|[ap]m?)  # as in 1e5, 2026-01-05T09:00Z and 3 pm
      )++
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
"""Text that a spreadsheet may turn into a truth value, an error, a number, a date or a time."""
_PLAIN_INTEGER: Final = re.compile(r"0|[1-9][0-9]{0,10}")
"""These come back from a spreadsheet as they were."""


@dataclass(frozen=True, slots=True)
class Imported:
    """How many labels an import added, changed and left unchanged."""

    added: int
    changed: int
    unchanged: int
    blank: int
    """Rows with no label."""
    outdated: int = 0
    """Downloaded rows that nobody edited, whose labels have since been changed or deleted in the viewer."""


def escaped(text: str) -> str:
    """Escapes a cell, so that no spreadsheet runs or converts it. `unescaped` restores the exact text."""
    if text != text.strip() or visible(text) != text or _UNPRINTABLE.search(text.replace("\n", "")):
        spelt = (json.dumps(each, ensure_ascii=visible(each) != each)[1:-1] for each in text)
        return "'\"" + _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", "".join(spelt)) + '"'
    is_convertible = _CONVERTIBLE.fullmatch(text) and not _PLAIN_INTEGER.fullmatch(text)
    return f"'{text}" if text.startswith("'") or is_convertible else cell(text)


def unescaped(text: str) -> str:
    if text.startswith("'\""):
        with suppress(ValueError):
            return str(json.loads(text[1:]))
    return text[1:] if text.startswith("'") and escaped(text[1:]) != text[1:] else text


def write_labels(out: TextIO, queue: Queue) -> int:
    """Writes a run's labels as CSV, and returns how many there were."""
    labels = queue.labels.all()
    out.write("\ufeff")  # without it Excel reads the file in the system's code page
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(COLUMNS)
    for each in labels:
        texts = (each.trial, each.verdict, each.layer or "", each.note, each.reviewer, each.part)
        writer.writerow([*map(escaped, texts), each.labelled_at, escaped(origin_of(queue.run))])
    return len(labels)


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
        found, outdated = reader.read_all(filled)
        known = reader.known
        news = {key: label for key, label in found.items() if key not in known or not says_the_same(known[key], label)}
        queue.labels.save(list(news.values()), queue.reviewer.name, imported=True)
        if news:
            queue.sample.keep_counting()
    added = len(news.keys() - known.keys())
    return Imported(added, len(news) - added, len(found) - len(news), len(rows) - len(filled), outdated)


def _says_something(row: Row) -> bool:
    return any(normalize_label(row.cells.get(name, "")) not in ABSENT for name in ("human", "layer", "note"))


class _RowReader:
    """Turns rows into labels. It knows a downloaded row by its time, and so follows what became of its label since."""

    def __init__(self, queue: Queue, trials: set[str]) -> None:
        self._queue = queue
        self.known = {(each.trial, each.reviewer): each for each in queue.labels.all()}
        self._parts = queue.sample.parts(trials)
        others = sorted(trials - self._parts.keys())
        for start in range(0, len(others), 500):
            self._parts |= dict.fromkeys(queue.store.existing(queue.run, others[start : start + 500]))
        self._history: defaultdict[str, list[Change]] = defaultdict(list)
        for change in reversed(queue.labels.history()):
            if change.action not in ("settle", "reopen"):
                self._history[change.trial].append(change)

    def read_all(self, rows: Sequence[tuple[str, Row]]) -> tuple[dict[tuple[str, str], Label], int]:
        """Returns the rows' labels by trial and reviewer, and how many rows are outdated. Raises InputError."""
        found: dict[tuple[str, str], tuple[Label, int]] = {}
        problems, outdated = [], 0
        for trial, row in rows:
            try:
                if (label := self._label(trial, row)) is None:
                    outdated += 1
                    continue
                first, line = found.setdefault((trial, label.reviewer), (label, row.line))
                if not says_the_same(first, label):
                    en = f"duplicate item {trial!r}: line {line} has another label by the same reviewer"
                    raise InputError(Text(en, f"条目 {trial!r} 重复：第 {line} 行已有同一复核人的另一条标注"))
            except InputError as error:
                problems.append(Problem.of(error.text, row.file, row.line))
        if problems:
            n = len(problems) - _MAX_PROBLEMS
            rest = [Text(f"and {n} more", f"另有 {n} 处")] if n > 0 else []
            raise InputError(*problems[:_MAX_PROBLEMS], *rest, Text("no label was stored", "没有保存任何标注"))
        return {key: label for key, (label, _) in found.items()}, outdated

    def _label(self, trial: str, row: Row) -> Label | None:
        """Returns a row's label, or None if the row is outdated."""
        answer, part, moment = _answer(row), self._part(trial, row), _moment(row)
        written = checked_name(unescaped(row.cells.get("reviewer", "")))
        changes = self._changes_since(trial, written, moment) if "reviewer" in row.cells else []
        if changes:
            reviewer = Reviewer(changes[-1].reviewer, changes[-1].browser)
        elif not written and "reviewer" in row.cells and (trial, "") in self.known:
            reviewer = Reviewer()
        else:
            reviewer = Reviewer(written) if written else self._queue.reviewer
        earlier = self.known.get((trial, reviewer.name))
        label = answer.label(trial, reviewer, part, earlier)
        if earlier is not None:  # a sheet that lacks a column says nothing about it
            kept = {name: getattr(earlier, name) for name in ("layer", "note") if name not in row.cells}
            label = replace(label, browser=earlier.browser, **kept)
        elif moment is not None and not changes:
            label = replace(label, labelled_at=min(moment, label.labelled_at))
        is_untouched = changes and says_the_same(changes[0], label)
        last_action = next((each.action for each in reversed(changes) if each.action != "rename"), None)
        if (
            is_untouched
            and last_action in ("create", "edit", "delete")
            and not (earlier and says_the_same(earlier, label))
        ):
            return None
        return label

    def _changes_since(self, trial: str, reviewer: str, moment: str | None) -> list[Change]:
        """Returns the change that made a downloaded row's label, and all later ones to it. Empty for any other row."""
        found: list[Change] = []
        for change in self._history[trial]:
            if not found:
                is_same = (change.reviewer, change.labelled_at) == (reviewer, moment)
            elif change.action == "rename":
                is_same = change.previous == found[-1].reviewer and found[-1].browser in ("", change.browser)
            else:
                is_same = change.reviewer == found[-1].reviewer
            if is_same:
                found.append(change)
        return found

    def _part(self, trial: str, row: Row) -> Part:
        """Decides a label's part. It counts as random only if the row says so and the trial is in the random sample."""
        run, claimed = self._queue.run, normalize_label(row.cells.get("part", ""))
        name = run.name or run.id
        if (source := unescaped(row.cells.get("run", ""))) and source not in (origin_of(run), run.id, run.name):
            en = (
                f"this label is for run {source}, not {name}; trial ids repeat from run to run, so remove the `run` "
                "column only if these are the same traces"
            )
            zh = f"这条标注属于运行 {source}，而不是 {name}；试验 id 会重复，确认是同一批轨迹时才可删去 `run` 列"
            raise InputError(Text(en, zh))
        if trial not in self._parts:
            raise InputError(Text(f"run {name} has no trial {trial!r}", f"运行 {name} 中没有试验 {trial!r}"))
        if claimed == "random" and self._parts[trial] != "random":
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
