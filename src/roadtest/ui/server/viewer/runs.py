"""The pages for the list of runs, one run and one trial."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from starlette.responses import Response

from roadtest.analysis import Report
from roadtest.analysis.results import UNKNOWN
from roadtest.core.run import Run
from roadtest.production.triage.failure_causes import user_words
from roadtest.release.history import baseline_of
from roadtest.runner.probes.bisect_result import stored_bisection
from roadtest.store.browsing import Trials, run_count
from roadtest.store.labels import Labels
from roadtest.ui.report import bisect_page, summary
from roadtest.ui.server.viewer.background import Cached
from roadtest.ui.server.viewer.grid import VERDICT_CHOICES, TaskRow, grid_of
from roadtest.ui.server.viewer.page_request import NotFound, PageRequest, Paging
from roadtest.ui.server.viewer.review import form_values
from roadtest.ui.server.viewer.trends import Point, Trend, hues, trend

_RUNS_PER_PAGE = 30
_INLINE_SECONDS = 0.4
"""How long the list of runs may spend computing missing reports. The rest are computed in the background."""


_MAX_SIBLINGS = 40


@dataclass(frozen=True, slots=True)
class RunRow:
    run: Run
    cached: Cached[Report]

    @property
    def series(self) -> str:
        """The name of the run's line in the charts: its suite, and its agent or import name."""
        run = self.run
        return " · ".join(filter(None, (run.suite, run.agent or run.name))) or run.kind


def runs_page(request: PageRequest) -> Response:
    store, deadline = request.store, time.monotonic() + _INLINE_SECONDS
    paging = Paging(request.number("page", 1), _RUNS_PER_PAGE, run_count(store))
    rows = [
        RunRow(run, request.cache.report(store, run, defer=time.monotonic() > deadline))
        for run in store.runs(paging.size, paging.offset)
    ]
    charted = [row for row in rows if row.cached.value and row.run.kind != "live"]
    colours = hues([row.series for row in charted])
    names = ("pass_rate", _spending_metric(rows), "latency_p95")
    trends = [_trend(request, name, charted[::-1], colours) for name in names] if charted else []
    return request.render("runs.html", rows=rows, names=names, trends=trends, colours=colours, paging=paging)


def _spending_metric(rows: Sequence[RunRow]) -> str:
    """Chooses the metric to chart: cost, or tokens if no run has a known cost."""
    reports = [row.cached.value for row in rows if row.cached.value]
    known = {name for report in reports for name, metric in report.metrics.items() if metric.value is not None}
    return next((name for name in ("cost_per_success", "tokens_per_success") if name in known), "cost_per_success")


def _trend(request: PageRequest, name: str, rows: Sequence[RunRow], colours: dict[str, int]) -> Trend:
    points = [
        Point(
            row.series, slot, summary.run_title(row.run), report.metrics.get(name, UNKNOWN), request.urls.run(row.run)
        )
        for slot, row in enumerate(rows)
        if (report := row.cached.value)
    ]
    return trend(name, points, [summary.when(row.run.created_at)[5:16] for row in rows], colours)


def run_page(request: PageRequest) -> Response:
    run = request.run
    grid, cached = grid_of(request, run), request.cache.report(request.store, run)
    groups = cached.value.failures[:100] if cached.value else []
    examples = request.store.existing(run, [group.examples[0].trial for group in groups])
    tags = {tag for info in run.tasks.values() for tag in info.tags} | set(cached.value.slices if cached.value else ())
    return request.render(
        "run.html",
        run=run,
        cached=cached,
        grid=grid,
        answers={id: each.trial.trace.output for id, each in examples.items()},
        baseline=_baseline(request, run),
        verdicts=VERDICT_CHOICES,
        tags=sorted(tags | set(filter(None, [grid.filter.tag]))),
        descriptions=_task_descriptions(request, run, grid.rows),
        user_words=user_words,
    )


def _task_descriptions(request: PageRequest, run: Run, rows: Sequence[TaskRow]) -> dict[str | None, str]:
    """Describes each task by its intent, or else by the user's first message in one of its trials."""
    intents = {row.task: run.tasks[row.task].intent if row.task in run.tasks else None for row in rows}
    firsts = [row.cells[0].id for row in rows if row.cells and not intents[row.task]]
    trials = (each.trial for each in request.store.existing(run, firsts).values())
    openings = {trial.task: next(iter(user_words(trial.trace)), "") for trial in trials}
    return {task: intent or openings.get(task, "") for task, intent in intents.items()}


def trial_page(request: PageRequest) -> Response:
    run = request.run
    trial = request.trial(run, request.path_trial)
    siblings = Trials(request.store, run).of_task(trial.task)
    baseline, comparable = _baseline(request, run), None
    if trial.task is not None and trial.verdict != "pass":
        sources = (each for each in (run, baseline) if each is not None)
        passing = (Trials(request.store, each).of_task(trial.task).with_verdict(["pass"]) for each in sources)
        comparable = next((each.run for each in passing if each.cells(1)), None)
    return request.render(
        "trial.html",
        run=run,
        trial=trial,
        siblings=[] if trial.task is None else siblings.cells(_MAX_SIBLINGS),
        comparable=comparable,
        bisection=stored_bisection(request.store, run, trial.id),
        can_bisect=trial.failed and run.kind == "run" and request.store.recording(run, trial.id) is not None,
        bisect_page=bisect_page,
        labels=Labels(request.store, run).of(trial.id),
        **form_values(request),
    )


def _baseline(request: PageRequest, run: Run) -> Run | None:
    """Returns the run's baseline, unless that has been pruned or is in another store."""
    with suppress(NotFound):
        if baseline := baseline_of(request.store, run):
            return request.find(baseline.run)
    return None
