"""Selects a run's trials for the grid or list view, filtered by verdict, task, tag and text."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from roadtest.core.jsonio import dumps, loads
from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, ToolStep, UserStep
from roadtest.core.trial import FAILURES, VERDICTS, Trial
from roadtest.store.browsing import Cell, TaskCount, Trials
from roadtest.ui.report import words
from roadtest.ui.server.viewer.page_request import PageRequest, Paging

VERDICT_CHOICES: Final[Mapping[str, Text]] = {
    "failed": Text("any failure", "任何失败"),
    "safety": Text("safety event", "安全事件"),
    **{verdict: badge.text for verdict, badge in words.VERDICTS.items()},
}

SEARCH_SECONDS = 0.5
_ROWS_PER_PAGE: Final = 50
_MAX_CELLS: Final = 40
_MAX_FOUND: Final = 500
_MAX_NAMED_TASKS: Final = 5000


@dataclass(frozen=True, slots=True)
class Filter:
    verdict: str | None
    task: str | None
    tag: str | None
    text: str | None


@dataclass(frozen=True, slots=True)
class TaskRow:
    task: str | None
    trials: int
    cells: list[Cell]


@dataclass(frozen=True, slots=True)
class SearchProgress:
    """The range of trials that one page searched. A search is limited in time, and the next page continues it."""

    start: int
    end: int
    total: int


@dataclass(frozen=True, slots=True)
class Grid:
    filter: Filter
    as_list: bool
    rows: Sequence[TaskRow] = ()
    trials: Sequence[Trial] = ()
    paging: Paging | None = None
    searched: SearchProgress | None = None


def grid_of(request: PageRequest, run: Run) -> Grid:
    """Builds the page of trials that the request's filters select."""
    query = request.query
    text = query.get("q", "").strip() or None
    chosen = Filter(request.choice("verdict", VERDICT_CHOICES), query.get("task"), query.get("tag") or None, text)
    view = request.choice("view", ("grid", "list"))
    whole = Trials(request.store, run)
    as_list = view == "list" if view else chosen.task is not None or run.kind == "live" or not whole.has_tasks()
    trials, tag = _filter_by_index(whole, chosen)
    if text or tag:
        found, searched = _search(
            trials, tag, text, request.number("from", 0), _ROWS_PER_PAGE if as_list else _MAX_FOUND
        )
        return Grid(chosen, as_list, () if as_list else _grouped(found), found if as_list else (), searched=searched)
    page = request.number("page", 1)
    if as_list:
        paging = Paging(page, _ROWS_PER_PAGE, trials.count())
        return Grid(chosen, True, trials=trials.page(_ROWS_PER_PAGE, paging.offset), paging=paging)
    tasks, total = trials.tasks(_ROWS_PER_PAGE, (page - 1) * _ROWS_PER_PAGE)
    rows = [TaskRow(each.task, each.trials, _cells(trials.of_task(each.task), each)) for each in tasks]
    return Grid(chosen, False, rows, paging=Paging(page, _ROWS_PER_PAGE, total))


def _cells(trials: Trials, count: TaskCount) -> list[Cell]:
    return trials.worst_cells(_MAX_CELLS) if count.troubled and count.trials > _MAX_CELLS else trials.cells(_MAX_CELLS)


def _filter_by_index(trials: Trials, chosen: Filter) -> tuple[Trials, str | None]:
    """Applies the filters that the store's indexes support. Also returns the tag, if it needs a search of traces."""
    if chosen.verdict == "safety":
        trials = trials.unsafe()
    elif chosen.verdict:
        trials = trials.with_verdict([each for each in VERDICTS if each == chosen.verdict] or FAILURES)
    if chosen.task is not None:
        trials = trials.of_task(chosen.task)
    if chosen.tag and trials.run.kind == "run":
        tasks = [task for task, info in trials.run.tasks.items() if chosen.tag in info.tags]
        if len(tasks) <= _MAX_NAMED_TASKS:
            return trials.of_tasks(tasks), None
    return trials, chosen.tag


def _search(
    trials: Trials, tag: str | None, text: str | None, start: int, limit: int
) -> tuple[list[Trial], SearchProgress]:
    """Scans trials for a tag or a text. To save time, a trial is parsed only if its raw JSON could match."""
    total, deadline, found, end = trials.count(), time.monotonic() + SEARCH_SECONDS, list[Trial](), start
    tagged = {task for task, info in trials.run.tasks.items() if tag in info.tags}
    sought = (text or "").casefold()
    needle = dumps(sought if text else "" if tagged else (tag or "").casefold())[1:-1]
    for body in trials.bodies(start):
        end += 1
        if needle in (body.lower() if body.isascii() else body.decode().casefold().encode()):
            trial = loads(body, Trial)
            has_tag = tag is None or tag in trial.tags or trial.task in tagged
            if has_tag and any(sought in each.casefold() for each in _texts(trial)):
                found.append(trial)
        if len(found) >= limit or time.monotonic() > deadline:
            break
    return found, SearchProgress(start, end, total)


def _texts(trial: Trial) -> Iterator[str]:
    """Yields a trial's searchable text, without the names of the stored format's fields."""
    yield from (trial.id, trial.task or "", trial.trace.output or "", trial.trace.error or "")
    for finding in trial.findings:
        yield from (finding.message, finding.message_zh or "")
    for step in trial.trace.steps:
        if isinstance(step, UserStep | AnswerStep):
            yield step.content
            continue
        if isinstance(step, ToolStep):
            yield from _leaves([step.tool, step.args, step.result])
        if step.error:
            yield from (step.error.code, step.error.message)


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _leaves(each)
    elif value is not None:
        yield str(value)


def _grouped(trials: Sequence[Trial]) -> list[TaskRow]:
    cells: dict[str | None, list[Cell]] = {}
    for trial in trials:
        cells.setdefault(trial.task, []).append(Cell(trial.id, trial.verdict, len(trial.safety_events)))
    return [TaskRow(task, len(own), own) for task, own in cells.items()]
