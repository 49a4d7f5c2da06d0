"""A sheet of labels beside a judge's verdicts, or beside answers for a judge to rule on."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Final

from roadtest.core.errors import InputError, Problem, Unevaluable
from roadtest.core.files import display_path
from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, Step, Trace, UserStep
from roadtest.grading import Evidence, Judge
from roadtest.production.review.agreement import Item
from roadtest.production.review.calibration import Sample
from roadtest.production.review.run_sample import consensus
from roadtest.production.review.sheets import require_columns, unescaped
from roadtest.production.review.vocabulary import Vocabulary, folded, learn
from roadtest.suite.sheets import Row, read_sheet
from roadtest.suite.spec.models import JudgeCheck

_LABELS: Final = ("human", "judge", "judge_swapped")
_COLUMNS: Final = (
    "item",
    *_LABELS,
    "reviewer",
    "part",
    "task",
    "length",
    "rubric",
    "input",
    "output",
    "note",
    "reason",
)
_POSITIONS: Final = (("1", "2"), ("a", "b"), ("first", "second"), ("left", "right"), ("model_a", "model_b"))


def file_sample(path: Path, positive: str | None, make_judge: Callable[[], Judge] | None = None) -> Sample:
    """With `make_judge`, each `output` is judged by its `rubric`, and `judge` holds the earlier verdicts."""
    rows = read_sheet(path, _COLUMNS)
    if rows and "judge" not in rows[0].cells and {"labelled_at", "run"} <= rows[0].cells.keys():
        message = "this holds a run's labels alone; load it with `roadtest labels RUN --import`, then calibrate the run"
        raise InputError(Problem(message, rows[0].file, rows[0].header_line))
    require_columns(rows, path, "item", "human", *(("rubric", "output") if make_judge else ("judge",)))
    cells = [(row.cells[name], row.file, row.line) for row in rows for name in _LABELS if name in row.cells]
    words = learn(cells, positive)
    groups = list(_grouped(rows, words))
    items = [_item(group, words) for group in groups]
    if not any(item.human is not None for item in items):
        raise InputError(Problem("the `human` column holds no label", rows[0].file, rows[0].header_line))
    names = {side: word for word, side in reversed(words.sides.items())}
    first = next((words.sides[one] for one, other in _POSITIONS if words.sides.keys() == {one, other}), None)
    sample = Sample(
        display_path(path), items, words=(names.get(False, "fail"), names.get(True, "pass")), positive=words.positive
    )
    if make_judge is None:
        return replace(sample, first=first)
    if words.positive is None:
        raise InputError(f"say which of {' and '.join(map(repr, words.sides))} is a pass, with --positive")
    return _judged(sample, [group[0] for group in groups], make_judge)


def _grouped(rows: Sequence[Row], words: Vocabulary) -> Iterator[list[Row]]:
    """The rows of each item: one, or one for each reviewer or rubric. A row with no label at all is a remark."""
    groups: defaultdict[tuple[str, str], dict[str, Row]] = defaultdict(dict)
    for row in rows:
        item, reviewer = row.cells["item"], row.cells.get("reviewer", "")
        if not any(row.cells.get(name) for name in _LABELS):
            continue
        if not item:
            raise InputError(Problem("this row has labels but no `item`", row.file, row.line))
        group = groups[item, row.cells.get("rubric", "")]
        first = next(iter(group.values()), row)
        if reviewer in group:
            cause = f"duplicate item {item!r}, first on line {group[reviewer].line}; it would count twice"
            raise InputError(
                Problem(f"{cause}. If several people labelled it, add a `reviewer` column", row.file, row.line)
            )
        if words.side(first.cells.get("judge", "")) != words.side(row.cells.get("judge", "")):
            raise InputError(Problem(f"item {item!r} has another `judge` on line {first.line}", row.file, row.line))
        group[reviewer] = row
    return (list(group.values()) for group in groups.values())


def _item(rows: Sequence[Row], words: Vocabulary) -> Item:
    cells = rows[0].cells
    return Item(
        id=unescaped(cells["item"]),
        human=consensus([words.side(row.cells["human"]) for row in rows]),
        automatic=words.side(cells.get("judge", "")),
        swapped=words.side(cells.get("judge_swapped", "")),
        counts=any(folded(row.cells.get("part", "random")) == "random" for row in rows),
        task=cells.get("task") or None,
        length=_length(rows[0]),
        reason=unescaped(cells.get("reason", "")),
        note="; ".join(unescaped(note) for row in rows if (note := row.cells.get("note"))),
    )


def _length(row: Row) -> float | None:
    if not (text := row.cells.get("length")):
        return len(row.cells["output"]) if "output" in row.cells else None
    if not (digits := folded(text)).isdecimal() or not math.isfinite(float(digits)):
        message = f"`length` must be a whole number with no separators, not {text[:40]!r}"
        raise InputError(Problem(message, row.file, row.line))
    return float(digits)


def _judged(sample: Sample, rows: Sequence[Row], make_judge: Callable[[], Judge]) -> Sample:
    if blank := next((row for row in rows if not row.cells["rubric"]), None):
        raise InputError(Problem("this row has no `rubric` to judge it by", blank.file, blank.line))
    judge, failures = make_judge(), list[Text]()

    def again(item: Item, row: Row) -> Item:
        asked, said, rubric = (unescaped(row.cells.get(name, "")) for name in ("input", "output", "rubric"))
        steps: list[Step] = [*([UserStep(content=asked)] if asked else []), AnswerStep(content=said)]
        fresh = replace(item, automatic=None, earlier=item.automatic, swapped=None, reason="")
        if item.human is None:
            return fresh
        try:
            ruling = judge(JudgeCheck(rubric=rubric), Evidence(Trace(steps=steps, output=said, calls_known=False)))
        except Unevaluable as error:
            failures.append(error.reason)
            return fresh
        failures.extend([ruling.failure] if ruling.failure else [])
        return replace(fresh, automatic=ruling.passed, reason=ruling.reason)

    with ThreadPoolExecutor(8) as pool:
        items = list(pool.map(again, sample.items, rows))
    return replace(sample, items=items, notes=failures[:1])
