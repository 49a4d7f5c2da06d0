"""Production: what users make of each version, clusters of bad cases, and the task that a confirmed one becomes."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Final

from starlette.responses import Response

from roadtest.analysis.online import OnlineReport, Traffic, TrafficFilter, online_report
from roadtest.api.suites import open_suite
from roadtest.api.triaging import task_text, triage_of
from roadtest.core.errors import InputError
from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.core.trial import Trial
from roadtest.report import online
from roadtest.review.queue import Answer, Queue
from roadtest.server.viewer.apart import apart
from roadtest.server.viewer.reviewing import reviewer_of
from roadtest.server.viewer.trends import Reading, Trend, hues, trend
from roadtest.server.viewer.visit import Paging, Visit, download
from roadtest.store import Store
from roadtest.store.labels import Labels
from roadtest.store.spans import LIVE

_PERIODS: Final = {
    "1d": (Text("the last 24 hours", "最近 24 小时"), timedelta(days=1), timedelta(hours=1)),
    "7d": (Text("the last 7 days", "最近 7 天"), timedelta(days=7), timedelta(days=1)),
    "30d": (Text("the last 30 days", "最近 30 天"), timedelta(days=30), timedelta(days=1)),
}
"""The name and length of each, and the window that one dot covers."""
_MOST_WINDOWS: Final = 60
_MOST_CHARTS: Final = 12
_CLUSTERS: Final = 20


def live_page(visit: Visit) -> Response:
    if visit.store.named(LIVE) is not None:
        return _page(visit, visit.find(LIVE))
    imported = [run for run in visit.store.runs(30) if run.kind == "import"]
    return visit.render("quiet.html", imported=imported, address=str(visit.request.base_url).rstrip("/"))


def production_page(visit: Visit) -> Response:
    return _page(visit, visit.run)


def _page(visit: Visit, run: Run) -> Response:
    store, watch = visit.store, _watch(visit)
    feedback, triage = visit.sums.of(store, feedback_of, [run], watch), visit.sums.of(store, triage_of, [run])
    versions, windows = (feedback.value.versions, feedback.value.windows) if feedback.value else ([], [])
    names = list(dict.fromkeys(name for each in versions for name in each.metrics))
    colours = hues([each.version for each in versions])
    clusters = sorted(triage.value.clusters if triage.value else [], key=lambda each: each.safety is None)
    paging = Paging(visit.number("page", 1), _CLUSTERS, len(clusters))
    return visit.render(
        "production.html",
        run=run,
        feedback=feedback,
        triage=triage,
        names=names,
        colours=colours,
        trends=_trends(names[:_MOST_CHARTS], windows, colours),
        clusters=clusters[paging.offset : paging.offset + paging.size],
        paging=paging,
        confirmed={each.trial for each in Labels(store, run).all() if each.verdict == "fail"},
        periods={key: period[0] for key, period in _PERIODS.items()},
        online=online,
    )


def feedback_of(store: Store, run: Run, watch: TrafficFilter) -> OnlineReport:
    return online_report(store.trials(run), watch)


def _watch(visit: Visit) -> TrafficFilter:
    base, candidate = visit.query.get("base"), visit.query.get("candidate")
    versions = (base, candidate) if base and candidate else None
    if (period := visit.choice("period", _PERIODS)) is None:
        return TrafficFilter(timedelta(days=1), versions=versions)
    _, length, window = _PERIODS[period]
    hour = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)  # so that the sums can be kept for a while
    return TrafficFilter(window, hour - length, versions=versions)


def _trends(names: Sequence[str], windows: Sequence[Traffic], colours: dict[str, int]) -> list[Trend]:
    starts = sorted({each.start or "" for each in windows})[-_MOST_WINDOWS:]
    whole_days = all(start[11:16] == "00:00" for start in starts)
    slots = [start[5 : 10 if whole_days else 16].replace("T", " ") for start in starts]
    placed = [(starts.index(each.start), each) for each in windows if each.start in starts]

    def readings(name: str) -> list[Reading]:
        known = ((slot, each) for slot, each in placed if name in each.metrics)
        return [
            Reading(each.version, slot, f"{each.version} {slots[slot]}", each.metrics[name]) for slot, each in known
        ]

    return [trend(name, readings(name), slots, colours) for name in names] if len(starts) > 1 else []


def confirm(visit: Visit) -> Response:
    """A confirmation is a person's `fail`. It was not given blind, so it counts in no figure of agreement."""
    run, reviewer = visit.run, reviewer_of(visit)
    queue, trial = Queue(visit.store, run), visit.trial(run, visit.required("trial"))
    own = next((each for each in queue.labels.of(trial.id) if each.reviewer == reviewer), None)
    if own is None or own.verdict != "fail":
        layer, note = (own.layer, own.note) if own else (None, "")
        queue.answer(trial.id, Answer("fail", layer, note, reviewer), blind=False)
    return visit.redirect(visit.urls.run(run, "task", trial=trial.id))


def task_page(visit: Visit) -> Response:
    trial = _confirmed(visit)
    try:
        text, problems = _task(visit, trial), []
    except InputError as error:
        text, problems = None, [str(each) for each in error.problems]
    return visit.render("task.html", run=visit.run, trial=trial, text=text, problems=problems)


def task_file(visit: Visit) -> Response:
    return download(_task(visit, _confirmed(visit)), "bad_case.yaml", "application/yaml")


def _confirmed(visit: Visit) -> Trial:
    """Making a task runs the suite's code, which a mere link from another site must not set off."""
    trial = visit.trial(visit.run, visit.required("trial"))
    if not any(each.verdict == "fail" for each in Labels(visit.store, visit.run).of(trial.id)):
        raise InputError(f"nobody has confirmed {trial.id!r} as a bad case; do so on its page")
    return trial


def _task(visit: Visit, trial: Trial) -> str:
    suite = visit.site.suite.path if visit.site.suite and not visit.run.suite_path else None
    return apart(visit.store, task_of, visit.run, trial, suite)


def task_of(store: Store, run: Run, trial: Trial, suite: Path | None) -> str:
    if suite is None:
        return task_text(store, run, trial)
    with open_suite(suite) as loaded:
        return task_text(store, run, trial, loaded)
