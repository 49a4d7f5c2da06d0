"""Selects a run's trials for the grid or list view, filtered by verdict, task, tag and text."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Final

from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.core.trial import FAILURES, VERDICTS, Trial, Verdict
from roadtest.store.browsing import HARM, Cell, TaskCount, Trials
from roadtest.store.search import Match
from roadtest.ui.report import words
from roadtest.ui.server.viewer.page_request import PageRequest, Paging

VERDICT_CHOICES: Final[Mapping[str, Text]] = {
    "failed": Text("any failure", "任何失败"),
    "safety": Text("safety event", "安全事件"),
    **{verdict: badge.text for verdict, badge in words.VERDICTS.items()},
}

_ROWS_PER_PAGE: Final = 50
_MAX_CELLS: Final = 40
_MAX_NAMED_TASKS: Final = 5000


@dataclass(frozen=True, slots=True)
class Filter:
    verdict: str | None
    task: str | None
    tag: str | None
    text: str | None

    @property
    def verdicts(self) -> Collection[Verdict]:
        """The verdicts that it lets through."""
        return FAILURES if self.verdict == "failed" else [each for each in VERDICTS if each == self.verdict] or VERDICTS


@dataclass(frozen=True, slots=True)
class TaskRow:
    task: str | None
    trials: int
    cells: list[Cell]


@dataclass(frozen=True, slots=True)
class SearchCount:
    """How many trials a search found. Until the run is indexed, it may have searched only some of them."""

    found: int
    searched: int
    total: int


@dataclass(frozen=True, slots=True)
class Grid:
    filter: Filter
    as_list: bool
    rows: Sequence[TaskRow] = ()
    trials: Sequence[Trial] = ()
    paging: Paging | None = None
    count: SearchCount | None = None


def grid_of(request: PageRequest, run: Run) -> Grid:
    """Builds the page of trials that the request's filters select."""
    query = request.query
    text = query.get("q", "").strip() or None
    chosen = Filter(request.choice("verdict", VERDICT_CHOICES), query.get("task"), query.get("tag") or None, text)
    view = request.choice("view", ("grid", "list"))
    whole = Trials(request.store, run)
    as_list = view == "list" if view else chosen.task is not None or run.kind == "live" or not whole.has_tasks()
    page, trials = request.number("page", 1), _filtered(whole, chosen)
    if trials is None:
        return _search(request, run, Grid(chosen, as_list), page)
    if as_list:
        paging = Paging(page, _ROWS_PER_PAGE, trials.count())
        return Grid(chosen, True, trials=trials.page(_ROWS_PER_PAGE, paging.offset), paging=paging)
    tasks, total = trials.tasks(_ROWS_PER_PAGE, (page - 1) * _ROWS_PER_PAGE)
    rows = [TaskRow(each.task, each.trials, _cells(trials.of_task(each.task), each)) for each in tasks]
    return Grid(chosen, False, rows, paging=Paging(page, _ROWS_PER_PAGE, total))


def _cells(trials: Trials, count: TaskCount) -> list[Cell]:
    return trials.worst_cells(_MAX_CELLS) if count.troubled and count.trials > _MAX_CELLS else trials.cells(_MAX_CELLS)


def _filtered(trials: Trials, chosen: Filter) -> Trials | None:
    """Applies the filter in SQL. Returns None if it takes a search: for a text, or a tag that only the trials hold."""
    if chosen.text:
        return None
    if chosen.tag:
        tasks = [task for task, info in trials.run.tasks.items() if chosen.tag in info.tags]
        if trials.run.kind != "run" or len(tasks) > _MAX_NAMED_TASKS:
            return None
        trials = trials.of_tasks(tasks)
    if chosen.verdict:
        trials = trials.unsafe() if chosen.verdict == "safety" else trials.with_verdict(chosen.verdicts)
    return trials if chosen.task is None else trials.of_task(chosen.task)


def _search(request: PageRequest, run: Run, grid: Grid, page: int) -> Grid:
    """Fills a grid with one page of what a search finds, in the order that `Trials` gives."""
    chosen, newest_first = grid.filter, run.kind == "live"
    matches = request.search.find(run, chosen.text or "")
    found = _kept(matches.found, chosen)
    grid = replace(grid, count=SearchCount(len(found), matches.searched, matches.total))
    start, end = (page - 1) * _ROWS_PER_PAGE, page * _ROWS_PER_PAGE
    found.sort(key=attrgetter("position", "id"), reverse=newest_first)
    if grid.as_list:
        ids = [each.id for each in found[start:end]]
        stored = request.store.existing(run, ids)
        trials = [stored[id].trial for id in ids if id in stored]
        return replace(grid, trials=trials, paging=Paging(page, _ROWS_PER_PAGE, len(found)))
    by_task = defaultdict[str | None, list[Match]](list)
    for each in found:
        by_task[each.task].append(each)
    rows = [_row(own) for own in heapq.nsmallest(end, by_task.values(), key=_worst_first)[start:]]
    return replace(grid, rows=rows, paging=Paging(page, _ROWS_PER_PAGE, len(by_task)))


def _kept(found: Sequence[Match], chosen: Filter) -> list[Match]:
    """Applies the rest of the filter. As in `Trials`, a confirmation trial is shown only for its safety event."""
    verdicts, task, tag, unsafe_only = chosen.verdicts, chosen.task, chosen.tag, chosen.verdict == "safety"
    return [
        each
        for each in found
        if each.verdict in verdicts
        and (each.safety_events or not (unsafe_only or each.confirmation))
        and (task is None or each.task == task)
        and (tag is None or tag in each.tags)
    ]


def _worst_first(own: Sequence[Match]) -> tuple[bool, float]:
    safe, harm = True, 0.0
    for each in own:
        safe, harm = safe and not each.safety_events, harm + HARM.get(each.verdict, 1.0)
    return safe, -harm / len(own)


def _row(own: list[Match]) -> TaskRow:
    if len(own) > _MAX_CELLS:
        own.sort(key=lambda each: 0 if each.safety_events else 1 if HARM.get(each.verdict, 1.0) else 2)
    cells = [Cell(each.id, each.verdict, each.safety_events) for each in own[:_MAX_CELLS]]
    return TaskRow(own[0].task, len(own), cells)
