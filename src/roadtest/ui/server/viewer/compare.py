"""The pages that compare two runs, and two traces call by call."""

from dataclasses import dataclass
from itertools import zip_longest

from msgspec.structs import replace
from starlette.responses import Response

from roadtest.analysis import Report, first_divergence
from roadtest.analysis.results import TaskResult
from roadtest.core.run import Run
from roadtest.core.trial import FAILURES, Trial
from roadtest.release.gating import load_baseline
from roadtest.release.history import analyse
from roadtest.store import Store
from roadtest.store.browsing import Trials
from roadtest.ui.report.html import Links
from roadtest.ui.report.timeline import Entry, Timeline, timeline
from roadtest.ui.server.viewer.page_request import NotFound, PageRequest, Paging

_MAX_CHOICES = 100
_TASKS_PER_PAGE = 50
_MAX_STEPS = 2000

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
    store, query = request.store, request.query
    base, candidate = (request.find(query[name]) if query.get(name) else None for name in ("base", "candidate"))
    choices = {run.id: run for run in (*store.runs(_MAX_CHOICES), base, candidate) if run}
    if base is None or candidate is None:
        base, candidate = _suggested(list(choices.values()), base, candidate)
        return request.render("choose.html", choices=choices.values(), base=base, candidate=candidate)
    cached, before = request.cache.compute(store, compared, [base, candidate]), request.cache.report(store, base).value
    pairs = _pairs(before, cached.value) if before and cached.value else []
    paging = Paging(request.number("page", 1), _TASKS_PER_PAGE, len(pairs))
    return request.render(
        "compare.html",
        choices=choices.values(),
        base=base,
        candidate=candidate,
        before=before,
        cached=cached,
        pairs=pairs[paging.offset : paging.offset + paging.size],
        paging=paging,
        links=Links(trial=lambda id: request.urls.traces(base, candidate, trial=id)),
    )


def compared(store: Store, base: Run, candidate: Run) -> Report:
    """Builds the candidate's report against the base run, as `roadtest compare` does."""
    return analyse(store, replace(candidate, baseline=base.id), baseline=load_baseline(store, base.id))


def _suggested(runs: list[Run], base: Run | None, candidate: Run | None) -> tuple[Run | None, Run | None]:
    """Suggests runs to compare: the newest, against its baseline or else the previous run of its suite."""
    candidate = candidate or next((run for run in runs if run.kind != "live"), None)
    if base is None and candidate is not None:
        others = [run for run in runs if run.id != candidate.id]
        ranks = {r.id: (candidate.baseline not in (r.id, r.name or ""), r.suite != candidate.suite) for r in others}
        base = min(others, key=lambda run: (*ranks[run.id], run.created_at > candidate.created_at), default=None)
    return base, candidate


def _pairs(before: Report, after: Report) -> list[TaskPair]:
    """Pairs the tasks that both runs have trials of, largest drop first and unchanged tasks last."""
    pairs = [TaskPair(task, before.tasks[task], new) for task, new in after.tasks.items() if task in before.tasks]
    ran = [each for each in pairs if each.base.trials and each.candidate.trials]
    return sorted(ran, key=lambda each: (not each.move, each.move))


def traces_page(request: PageRequest) -> Response:
    base, candidate = request.find(request.required("base")), request.find(request.required("candidate"))
    if "task" in request.query:
        own = Trials(request.store, candidate).of_task(request.query["task"])
        right = own.with_verdict(FAILURES).first() or own.first() or request.trial(candidate, request.query["task"])
    else:
        right = request.trial(candidate, request.required("trial"))
    named = request.query.get("base_trial")
    left = _counterpart(request, base, right) if named is None else request.trial(base, named)
    lines = [timeline(each, steps=_MAX_STEPS) for each in (left, right)]
    return request.render(
        "traces.html",
        base=base,
        candidate=candidate,
        left=left,
        right=right,
        lines=lines,
        rows=_aligned(*lines),
        divergence=first_divergence(left.trace, right.trace),
        siblings=[
            Trials(request.store, run).of_task(right.task).cells(20) if right.task else [] for run in (base, candidate)
        ],
    )


def _counterpart(request: PageRequest, base: Run, trial: Trial) -> Trial:
    """Picks a trial of the base run to compare with. It prefers the opposite outcome, and then the same trial id."""
    same = next((each.trial for each in request.store.existing(base, [trial.id]).values()), None)
    if trial.task is not None and (same is None or (same.verdict == "pass") == (trial.verdict == "pass")):
        own = Trials(request.store, base).of_task(trial.task)
        same = own.with_verdict(FAILURES if trial.verdict == "pass" else ["pass"]).first() or same or own.first()
    if same is None:
        raise NotFound(f"run {base.name or base.id} has no trial of {trial.task or trial.id!r} to compare with")
    return same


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
