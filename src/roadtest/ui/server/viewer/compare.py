"""The pages that compare two runs, and two traces call by call."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import zip_longest

from msgspec.structs import replace
from starlette.responses import Response

from roadtest.analysis import Report, first_divergence
from roadtest.analysis.divergence import phrasing_to_compare
from roadtest.analysis.results import TaskResult
from roadtest.core.errors import InputError
from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.core.trial import FAILURES, Trial, Verdict
from roadtest.release.gating import load_baseline
from roadtest.release.history import analyse
from roadtest.release.suite_snapshot import stored_tasks
from roadtest.store import Store
from roadtest.store.browsing import Cell, Trials
from roadtest.store.database import StoreError
from roadtest.ui.report import changes
from roadtest.ui.report.html import Links
from roadtest.ui.report.timeline import Entry, Timeline, timeline
from roadtest.ui.server.viewer.page_request import BadParameter, NotFound, PageRequest, Paging

_MAX_CHOICES = 100
_TASKS_PER_PAGE = 50
_MAX_STEPS = 2000
_MAX_TRIALS_OF_A_TASK = 20_000

_Segment = tuple[list[Entry], list[Entry]]
"""The messages before a call, and that call. The last segment may have no call."""


@dataclass(frozen=True, slots=True)
class TaskPair:
    task: str
    base: TaskResult
    candidate: TaskResult

    @property
    def move(self) -> float:
        before, after = self.base.pass_rate, self.candidate.pass_rate
        return 0 if before is None or after is None else after - before


def runs_page(request: PageRequest) -> Response:
    """Shows the pickers, and under them the comparison or the reason why there is none."""
    named: dict[str, Run] = {}
    problems: list[Text] = []
    for side in ("base", "candidate"):
        try:
            named |= {side: request.find(request.query[side])} if request.query.get(side) else {}
        except NotFound as error:
            problems.append(error.text)
    choices = list({run.id: run for run in (*request.store.runs(_MAX_CHOICES), *named.values())}.values())
    base, candidate, status = named.get("base"), named.get("candidate"), 404 if problems else 200
    if base is not None and candidate is not None:
        try:
            return _comparison(request, choices, base, candidate)
        except (StoreError, BadParameter):
            raise
        except InputError as error:
            problems, status = [error.text], 400
    elif not problems:
        base, candidate = _suggested(choices, base, candidate)
    return request.render(
        "choose.html", status=status, choices=choices, base=base, candidate=candidate, problems=problems
    )


def _comparison(request: PageRequest, choices: list[Run], base: Run, candidate: Run) -> Response:
    store = request.store
    cached, before = request.cache.compute(store, compared, [base, candidate]), request.cache.report(store, base).value
    pairs = _pairs(before, cached.value) if before and cached.value else []
    paging = Paging(request.number("page", 1), _TASKS_PER_PAGE, len(pairs))
    return request.render(
        "compare.html",
        choices=choices,
        base=base,
        candidate=candidate,
        before=before,
        cached=cached,
        own=request.cache.report(store, candidate),
        note=before and cached.value and changes.shared_tasks_note(before, cached.value),
        pairs=pairs[paging.offset : paging.offset + paging.size],
        paging=paging,
        links=Links(trial=lambda id: request.urls.traces(base, candidate, trial=id)),
    )


def compared(store: Store, base: Run, candidate: Run) -> Report:
    """Builds the candidate's report against the base run, as `roadtest compare` does."""
    return analyse(store, replace(candidate, baseline=base.id), baseline=load_baseline(store, base.id))


def _suggested(runs: list[Run], base: Run | None, candidate: Run | None) -> tuple[Run | None, Run | None]:
    """Suggests runs to compare: the newest whole one, against its baseline or else the previous whole run like it."""
    whole = [run for run in runs if not run.is_partial]
    chosen = candidate or next((run for run in (*whole, *runs) if run.kind != "live" and run != base), None)
    if base is not None or chosen is None:
        return base, chosen

    def distance(run: Run) -> tuple[bool, ...]:
        is_baseline = chosen.baseline in (run.id, run.name or "")
        other_tier = (run.selection.tier or "full") != (chosen.selection.tier or "full")
        return not is_baseline, run.suite != chosen.suite, other_tier, run.created_at > chosen.created_at

    return min((run for run in whole if run.id != chosen.id), key=distance, default=None), chosen


def _pairs(before: Report, after: Report) -> list[TaskPair]:
    """Pairs the tasks that both runs have trials of, largest drop first and unchanged tasks last."""
    pairs = [TaskPair(task, before.tasks[task], new) for task, new in after.tasks.items() if task in before.tasks]
    ran = [each for each in pairs if each.base.trials and each.candidate.trials]
    return sorted(ran, key=lambda each: (not each.move, each.move))


def traces_page(request: PageRequest) -> Response:
    store = request.store
    base, candidate = request.find(request.required("base")), request.find(request.required("candidate"))
    if "task" in request.query:
        right = _trial_to_show(request, base, candidate, request.query["task"])
    else:
        right = request.trial(candidate, request.required("trial"))
    alike = same_phrasing(store, base, candidate, right)
    named = request.query.get("base_trial")
    left = _counterpart(request, base, right, alike) if named is None else request.trial(base, named)
    is_alike = right.task is None or any(each.id == left.id for each in alike)
    lines = [timeline(each, steps=_MAX_STEPS) for each in (left, right)]
    return request.render(
        "traces.html",
        base=base,
        candidate=candidate,
        left=left,
        right=right,
        lines=lines,
        rows=_aligned(*lines),
        is_alike=is_alike,
        lacks_passing=right.failed and right.task is not None and not any_passed(alike),
        divergence=first_divergence(left.trace, right.trace) if is_alike else None,
        siblings=[Trials(store, run).of_task(right.task).cells(20) if right.task else [] for run in (base, candidate)],
    )


def _trial_to_show(request: PageRequest, base: Run, candidate: Run, task: str) -> Trial:
    """Picks a trial of a task. It prefers one that failed, of a phrasing that passed in the base run."""
    cells = _cells(request.store, candidate, task)
    if not cells:
        return request.trial(candidate, task)
    passing = {number for number, old in _base_cells(request.store, base, candidate, task).items() if any_passed(old)}
    failed = {number: [each for each in own if each.verdict in FAILURES] for number, own in cells.items()}
    shares = {number: len(own) / len(cells[number]) for number, own in failed.items() if own}
    chosen = failed[phrasing_to_compare(passing, shares)] if shares else next(iter(cells.values()))
    return request.trial(candidate, chosen[0].id)


def _counterpart(request: PageRequest, base: Run, trial: Trial, alike: list[Cell]) -> Trial:
    """Picks a trial of the base run to compare with: one of `alike`, and if possible of the opposite outcome."""
    store = request.store
    opposite: Collection[Verdict] = FAILURES if trial.verdict == "pass" else ["pass"]
    if ids := [each.id for each in alike if each.verdict in opposite] or [each.id for each in alike]:
        return request.trial(base, trial.id if trial.id in ids else ids[0])
    same_id = next((each.trial for each in store.existing(base, [trial.id]).values()), None)
    if found := same_id or (trial.task is not None and Trials(store, base).of_task(trial.task).first()):
        return found
    label, name = base.name or base.id, trial.task or trial.id
    raise NotFound(
        Text(f"run {label} has no trial of {name!r} to compare with", f"运行 {label} 中没有可与 {name!r} 对比的试验")
    )


def any_passed(cells: list[Cell]) -> bool:
    return any(each.verdict == "pass" for each in cells)


def same_phrasing(store: Store, base: Run, own: Run, trial: Trial) -> list[Cell]:
    """Returns the base run's trials that were asked in the same words as a trial of the run `own`."""
    return [] if trial.task is None else _base_cells(store, base, own, trial.task).get(trial.utterance, [])


def _base_cells(store: Store, base: Run, own: Run, task: str) -> dict[int, list[Cell]]:
    """Groups the base run's trials of a task by the numbers that their phrasings have in the run `own`.

    An edit of the task may have moved, added, reworded or removed a phrasing.
    """
    cells = _cells(store, base, task)
    old, new = base.tasks.get(task), own.tasks.get(task)
    if old is None or new is None or old.digest == new.digest:
        return cells
    before, after = (stored_tasks(store, run).get(task, {}).get("user_utterances", []) for run in (base, own))
    if not (before and after):
        return cells
    return {number: cells.get(before.index(said), []) for number, said in enumerate(after) if said in before}


def _cells(store: Store, run: Run, task: str) -> dict[int, list[Cell]]:
    """Groups a task's trials by the phrasing that their ids name. An imported trace counts as the first phrasing."""
    found: dict[int, list[Cell]] = {}
    for cell in Trials(store, run).of_task(task).cells(_MAX_TRIALS_OF_A_TASK):
        numbered = re.fullmatch(rf"{re.escape(task)}\.([0-9]{{1,9}})\.[0-9]+", cell.id)
        found.setdefault(int(numbered[1]) if numbered else 0, []).append(cell)
    return found


def _aligned(left: Timeline, right: Timeline) -> list[tuple[int | None, list[Entry], list[Entry]]]:
    """Lays out two timelines as rows: one for each call number, after a row for the messages before that call."""
    rows: list[tuple[int | None, list[Entry], list[Entry]]] = []
    nothing: _Segment = ([], [])
    for number, (one, other) in enumerate(zip_longest(_segments(left), _segments(right), fillvalue=nothing), 1):
        rows += [(None, one[0], other[0]), (number, one[1], other[1])]
    return [row for row in rows if row[1] or row[2]]


def _segments(line: Timeline) -> list[_Segment]:
    found: list[_Segment] = [([], [])]
    for entry in line.entries:
        messages, call = found[-1]
        (messages if entry.number is None else call).append(entry)
        if call:
            found.append(([], []))
    return found
