"""Pairs people's labels with automatic verdicts, from a stored run or from a sheet, for a calibration."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Final

from roadtest.core.errors import InputError, Problem, Unevaluable
from roadtest.core.files import display_path
from roadtest.core.text import Text, joined, verbatim
from roadtest.core.trace import AnswerStep, Step, Trace, UserStep
from roadtest.core.trial import Trial
from roadtest.grading import Evidence, Judge
from roadtest.grading.judge.opinions import judge_alone_says, rules_say
from roadtest.production.review.cells import Vocabulary, normalize_label, read_vocabulary, unescaped
from roadtest.production.review.figures import Item, Sample, Subject
from roadtest.production.review.label_sheets import is_settlement, require_columns
from roadtest.production.review.people import people_agreement
from roadtest.production.review.queue import Queue
from roadtest.release.measurements import is_by_present_judge
from roadtest.store.labels import Label, disagree, majority
from roadtest.suite.sheets import Row, read_sheet
from roadtest.suite.spec.models import JudgeCheck

Regrade = Callable[[Sequence[Trial]], Sequence[Trial]]


def run_sample(queue: Queue, subject: Subject, regrade: Regrade | None = None) -> Sample:
    """Pairs a run's labels with its automatic verdicts.

    With `regrade`, the trials are graded again first, and the stored verdicts are kept as `earlier`.
    """
    by_trial, people, settled = queue.labels.by_trial(), queue.labels.verdicts(), queue.labels.settlements()
    counted = queue.sample.counted(by_trial)
    items, ids = [], iter(by_trial)
    while batch := list(islice(ids, 200)):
        rows = queue.store.existing(queue.run, batch)
        stored = [rows[id].trial for id in sorted(rows)]
        for old, trial in zip(stored, regrade(stored) if regrade else stored, strict=True):
            has_verdict = regrade or subject != "judge" or is_by_present_judge(queue.run, rows[trial.id])
            notes = [each.note for each in by_trial[trial.id]] + [settled[trial.id].note if trial.id in settled else ""]
            item = Item(
                id=trial.id,
                human=people.get(trial.id),
                automatic=_automatic_verdict(trial, subject) if has_verdict else None,
                earlier=_automatic_verdict(old, subject) if regrade else None,
                counts=trial.id in counted,
                task=trial.task,
                length=sum(map(len, trial.trace.answers or [trial.trace.output or ""])),
                reason=_reason(trial, subject),
                note="; ".join(filter(None, notes)),
            )
            items.append(item)
    run = queue.run
    judge = run.judge if run.judge and subject != "rules" else None
    warnings = [*_sample_warnings(queue), *_reviewer_warnings([by_trial[id] for id in counted - settled.keys()])]
    agreement = people_agreement(by_trial, len(settled))
    return Sample(run.name or run.id, items, subject, judge, notes=warnings, people=agreement)


def _sample_warnings(queue: Queue) -> Iterator[Text]:
    random = queue.progress_of(None).parts["random"]
    if random.done < random.total:
        en = f"the random part is unfinished: {random.done} of {random.total} reviewed"
        yield Text(en, f"随机部分尚未完成：已复核 {random.done}/{random.total}")
    if n := queue.sample.skipped():
        en = f"skipped in the random part: {n}; if those are the hard ones, agreement is overstated"
        yield Text(en, f"随机部分有 {n} 项被跳过；如果它们恰是难以判断的，一致率会偏高")


def _reviewer_warnings(trials: Sequence[Sequence[Label]]) -> Iterator[Text]:
    if n := sum(any(each.verdict != each.first_verdict for each in labels) for labels in trials):
        en = f"changed after the reviewer's first answer, and so perhaps not blind: {n}"
        yield Text(en, f"{n} 条标注在首次作答后被修改，可能不再是盲评")
    if n := sum(map(disagree, trials)):
        en = f"reviewers disagree with each other on {n}; until settled, the majority stands, and a tie is a fail"
        yield Text(en, f"{n} 项复核人之间意见不一；裁定之前按多数计，票数相同时算作不通过")


def _automatic_verdict(trial: Trial, subject: Subject) -> bool | None:
    if subject == "verdict":
        return trial.verdict == "pass" if trial.scored else None
    return rules_say(trial) if subject == "rules" else judge_alone_says(trial)


def _reason(trial: Trial, subject: Subject) -> Text:
    if subject == "judge":
        asked = [check for check in trial.checks if check.judged]
        return joined(filter(None, (each.reason_text for each in [each for each in asked if not each.held] or asked)))
    findings = (each.text for each in trial.findings if subject == "verdict" or each.check != "judge")
    return next(findings, verbatim(""))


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
    """Reads labels and automatic verdicts from a sheet.

    With `make_judge`, each `output` is judged by its `rubric`, and the `judge` column is kept as `earlier`.
    """
    rows = read_sheet(path, _COLUMNS)
    if rows and "judge" not in rows[0].cells and {"labelled_at", "run"} <= rows[0].cells.keys():
        message = "this holds a run's labels alone; load it with `roadtest labels RUN --import`, then calibrate the run"
        raise InputError(Problem(message, rows[0].file, rows[0].header_line))
    require_columns(rows, path, "item", "human", *(("rubric", "output") if make_judge else ("judge",)))
    cells = [(row.cells[name], row.file, row.line) for row in rows for name in _LABELS if name in row.cells]
    words = read_vocabulary(cells, positive)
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
    """Groups the rows by item and rubric, with one row for each reviewer. Rows with no label are skipped."""
    groups: defaultdict[tuple[str, str], dict[str | None, Row]] = defaultdict(dict)
    for row in rows:
        item, reviewer = row.cells["item"], None if is_settlement(row) else row.cells.get("reviewer", "")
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
        human=majority([words.side(row.cells["human"]) for row in [*filter(is_settlement, rows)] or rows]),
        automatic=words.side(cells.get("judge", "")),
        swapped=words.side(cells.get("judge_swapped", "")),
        counts=any(normalize_label(row.cells.get("part", "random")) == "random" for row in rows),
        task=cells.get("task") or None,
        length=_length(rows[0]),
        reason=verbatim(unescaped(cells.get("reason", ""))),
        note="; ".join(unescaped(note) for row in rows if (note := row.cells.get("note"))),
    )


def _length(row: Row) -> float | None:
    if not (text := row.cells.get("length")):
        return len(row.cells["output"]) if "output" in row.cells else None
    if not (digits := normalize_label(text)).isdecimal() or not math.isfinite(float(digits)):
        message = f"`length` must be a whole number with no separators, not {text[:40]!r}"
        raise InputError(Problem(message, row.file, row.line))
    return float(digits)


def _judged(sample: Sample, rows: Sequence[Row], make_judge: Callable[[], Judge]) -> Sample:
    """Asks the judge about each labelled row, and returns the sample with its verdicts."""
    if blank := next((row for row in rows if not row.cells["rubric"]), None):
        raise InputError(Problem("this row has no `rubric` to judge it by", blank.file, blank.line))
    judge, failures = make_judge(), list[Text]()

    def judge_row(item: Item, row: Row) -> Item:
        asked, said, rubric = (unescaped(row.cells.get(name, "")) for name in ("input", "output", "rubric"))
        steps: list[Step] = [*([UserStep(content=asked)] if asked else []), AnswerStep(content=said)]
        fresh = replace(item, automatic=None, earlier=item.automatic, swapped=None, reason=verbatim(""))
        if item.human is None:
            return fresh
        try:
            verdict = judge(JudgeCheck(rubric=rubric), Evidence(Trace(steps=steps, output=said, calls_known=False)))
        except Unevaluable as error:
            failures.append(error.reason)
            return fresh
        failures.extend([verdict.failure] if verdict.failure else [])
        return replace(fresh, automatic=verdict.passed, reason=verdict.explanation)

    with ThreadPoolExecutor(8) as pool:
        items = list(pool.map(judge_row, sample.items, rows))
    return replace(sample, items=items, notes=failures[:1])
