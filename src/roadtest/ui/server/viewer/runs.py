"""The pages for the list of runs, one run and one trial, and a run's report as a file."""

import io
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace
from starlette.responses import Response

from roadtest.analysis import Report
from roadtest.analysis.results import UNKNOWN
from roadtest.core.run import Run
from roadtest.core.text import Lang, Text
from roadtest.core.trial import Trial
from roadtest.models.recording import RecordedTrial
from roadtest.production.triage.failure_causes import user_words
from roadtest.release.history import baseline_of, report_of
from roadtest.release.suite_snapshot import stored_tasks
from roadtest.runner.probes.bisect_result import stored_bisection
from roadtest.store import Store
from roadtest.store.browsing import Trials, has_more_than, run_count
from roadtest.ui.report import bisect_page, summary, tables
from roadtest.ui.report.criteria import requirements
from roadtest.ui.report.formats import write_stored
from roadtest.ui.report.words import Words
from roadtest.ui.server.viewer import background
from roadtest.ui.server.viewer.background import Cached
from roadtest.ui.server.viewer.compare import any_passed, same_phrasing
from roadtest.ui.server.viewer.exchanges import exchanges
from roadtest.ui.server.viewer.grid import VERDICT_CHOICES, TaskRow, grid_of
from roadtest.ui.server.viewer.page_request import NotFound, PageRequest, Paging, download
from roadtest.ui.server.viewer.review import render_trial
from roadtest.ui.server.viewer.trends import Point, Trend, hues, trend

_RUNS_PER_PAGE = 30
_INLINE_SECONDS = 0.4
"""How long the list of runs may spend computing missing reports. The rest are computed in the background."""
_MAX_SIBLINGS = 40
_report_writers = threading.BoundedSemaphore(2)


@dataclass(frozen=True, slots=True)
class RunRow:
    run: Run
    cached: Cached[Report]

    @property
    def paid(self) -> Words | None:
        return tables.amount_paid(self.cached.value) if self.cached.value else None

    @property
    def rate_note(self) -> Text | None:
        return summary.pass_rate_note(self.cached.value) if self.cached.value else None

    @property
    def series(self) -> str:
        """The name of the run's line in the charts: its suite, its agent or import name, and any other tier."""
        run = self.run
        tier = None if run.selection.tier == "full" else run.selection.tier
        return " · ".join(filter(None, (run.suite, run.agent or run.name, tier))) or run.kind


def runs_page(request: PageRequest) -> Response:
    store, deadline = request.store, time.monotonic() + _INLINE_SECONDS
    paging = Paging(request.number("page", 1), _RUNS_PER_PAGE, run_count(store))
    rows = [
        RunRow(run, request.cache.report(store, run, defer=time.monotonic() > deadline))
        for run in store.runs(paging.size, paging.offset)
    ]
    charted = [row for row in rows if row.cached.value and row.run.kind != "live" and not row.run.is_partial]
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
    recording = _recording(request.store, run, trial)
    return render_trial(
        request,
        "trial.html",
        run=run,
        trial=trial,
        siblings=[] if trial.task is None else siblings.cells(_MAX_SIBLINGS),
        comparable=None if trial.verdict == "pass" else _run_with_a_pass(request, run, trial),
        requirements=requirements(stored_tasks(request.store, run).get(trial.task, {})) if trial.task else {},
        recording=recording,
        exchanges=list(exchanges(recording)) if recording else [],
        bisection=stored_bisection(request.store, run, trial.id),
        can_bisect=trial.failed and run.kind == "run" and recording is not None,
        bisect_page=bisect_page,
    )


def _run_with_a_pass(request: PageRequest, run: Run, trial: Trial) -> Run | None:
    """Finds where a trial of the same phrasing passed: in the trial's own run, or else in its baseline."""
    for each in (run, _baseline(request, run) or _approved(request, run)):
        if each is not None and any_passed(same_phrasing(request.store, each, run, trial)):
            return each
    return None


def _recording(store: Store, run: Run, trial: Trial) -> RecordedTrial | None:
    """Returns a trial's model calls. The judge's are left out if the run was graded again since."""
    if (data := store.recording(run, trial.id)) is None:
        return None
    try:
        recording = RecordedTrial.decode(data)
    except ValueError:  # a newer roadtest wrote it, and the rest of the trial can still be read
        return None
    return replace(recording, calls=[each for each in recording.calls if run.kind == "run" or each.role != "judge"])


def report_file(request: PageRequest) -> Response:
    """Sends the run's one-file report. A large run's is written in another process, for a few requests at a time."""
    store, run = request.store, request.run
    if not has_more_than(store, run, background.MAX_INLINE_TRIALS):
        text = html_report(store, run, request.lang)
    elif _report_writers.acquire(blocking=False):
        try:
            text = background.run_in_subprocess(store, html_report, run, request.lang)
        finally:
            _report_writers.release()
    else:
        return request.render("preparing.html", status=503, run=run)
    return download(text, f"report-{run.name or run.id}.html", "text/html")


def html_report(store: Store, run: Run, lang: Lang) -> str:
    out = io.StringIO()
    write_stored(out, "html", store, run, report_of(store, run), lang)
    return out.getvalue()


def _approved(request: PageRequest, run: Run) -> Run | None:
    """Returns the store's approved baseline, if that is of the run's suite."""
    with suppress(NotFound):
        if (approved := request.find("baseline")).suite == run.suite:
            return approved
    return None


def _baseline(request: PageRequest, run: Run) -> Run | None:
    """Returns the run's baseline, unless that has been pruned or is in another store."""
    with suppress(NotFound):
        if baseline := baseline_of(request.store, run):
            return request.find(baseline.run)
    return None
