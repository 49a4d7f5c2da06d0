"""The production pages: traffic by version, clusters of bad cases, and turning a bad case into a task."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Final

from starlette.responses import Response

from roadtest.analysis.online import Traffic, TrafficFilter
from roadtest.analysis.traffic import Period, title_of
from roadtest.core.errors import InputError, Problem
from roadtest.core.run import Run
from roadtest.core.text import Lang, Text
from roadtest.core.trial import Trial
from roadtest.production.online import traffic_of
from roadtest.production.review.queue import Answer, Queue
from roadtest.production.triage.clusters import Confirmations
from roadtest.production.triage.commands import confirm_cluster, propose_task, triage_of
from roadtest.production.triage.expectations import expectation
from roadtest.production.triage.promotion import REVIEW, Promotion
from roadtest.release.suite_validation import open_suite
from roadtest.store import Store
from roadtest.store.labels import Labels
from roadtest.store.live import LIVE
from roadtest.ui.report import online, triage_pages
from roadtest.ui.report.words import chain, slice_label
from roadtest.ui.server.viewer.background import run_in_subprocess
from roadtest.ui.server.viewer.identity import Identity
from roadtest.ui.server.viewer.page_request import BadParameter, PageRequest, Paging, download
from roadtest.ui.server.viewer.trends import Point, Trend, hues, trend

_PERIODS: Final = {
    "1d": (Text("the last 24 hours", "最近 24 小时"), timedelta(days=1), timedelta(hours=1)),
    "7d": (Text("the last 7 days", "最近 7 天"), timedelta(days=7), timedelta(days=1)),
    "30d": (Text("the last 30 days", "最近 30 天"), timedelta(days=30), timedelta(days=1)),
}
"""For each period: its title, its length, and the time that one dot covers."""
_MAX_WINDOWS: Final = 60
_MAX_CHARTS: Final = 12
_NO_CHART: Final = ("completion_rate", "latency_p50", "tokens_p50", "tokens_p95", "cost_p50", "cost_p95")
_CLUSTERS_PER_PAGE: Final = 20


def live_page(request: PageRequest) -> Response:
    if request.store.named(LIVE) is not None:
        return _page(request, request.find(LIVE))
    imported = [run for run in request.store.runs(30) if run.kind == "import"]
    return request.render("no_traffic.html", imported=imported, address=str(request.http_request.base_url).rstrip("/"))


def production_page(request: PageRequest) -> Response:
    return _page(request, request.run)


def _page(request: PageRequest, run: Run) -> Response:
    store, traffic = request.store, _traffic_filter(request)
    feedback, triage = (
        request.cache.compute(store, traffic_of, [run], traffic),
        request.cache.compute(store, triage_of, [run], traffic.period),
    )
    versions, windows = (feedback.value.versions, feedback.value.windows) if feedback.value else ([], [])
    names = online.measures_in(versions)
    colours = hues([each.version for each in versions])
    clusters = sorted(triage.value.clusters if triage.value else [], key=lambda each: each.safety is None)
    paging = Paging(request.number("page", 1), _CLUSTERS_PER_PAGE, len(clusters))
    return request.render(
        "production.html",
        run=run,
        feedback=feedback,
        triage=triage,
        is_traffic=run.kind in ("live", "import"),
        colours=colours,
        trends=_trends([name for name in names if name not in _NO_CHART][:_MAX_CHARTS], windows, colours),
        clusters=clusters[paging.offset : paging.offset + paging.size],
        paging=paging,
        confirmations=Confirmations(store, run),
        periods={key: period[0] for key, period in _PERIODS.items()},
        online=online,
        triage_pages=triage_pages,
    )


def _traffic_filter(request: PageRequest) -> TrafficFilter:
    base, candidate = request.query.get("base"), request.query.get("candidate")
    if base and base == candidate:
        message = Text(f"choose two different versions, not {base!r} twice", f"请选择两个不同的版本，不能都是 {base!r}")
        raise BadParameter(message, "candidate")
    versions = (base, candidate) if base and candidate else None
    if (period := request.choice("period", _PERIODS)) is None:
        return TrafficFilter(timedelta(days=1), versions=versions)
    _, length, window = _PERIODS[period]
    now = datetime.now(UTC)
    rounded = now - timedelta(minutes=now.minute % 10, seconds=now.second, microseconds=now.microsecond)
    return TrafficFilter(window, Period(rounded - length), versions)  # rounded, so that results stay cached


def _trends(names: Sequence[str], windows: Sequence[Traffic], colours: dict[str, int]) -> list[Trend]:
    starts = sorted({each.start or "" for each in windows})[-_MAX_WINDOWS:]
    whole_days = all(start[11:16] == "00:00" for start in starts)
    slots = [start[5 : 10 if whole_days else 16].replace("T", " ") for start in starts]
    placed = [(starts.index(each.start), each) for each in windows if each.start in starts]

    def points(name: str) -> list[Point]:
        known = ((slot, each) for slot, each in placed if name in each.metrics)
        return [
            Point(each.version, slot, chain(slice_label(each.version), " ", slots[slot]), each.metrics[name])
            for slot, each in known
        ]

    if len(starts) < 2:
        return []
    return [replace(trend(name, points(name), slots, colours), title=title_of(name)) for name in names]


def confirm(request: PageRequest) -> Response:
    """Confirms a bad case by labelling it `fail`. The label is not blind, so calibration ignores it."""
    run, identity = request.run, Identity(request)
    trial = request.trial(run, request.required("trial"))
    queue = Queue(request.store, run, identity.for_writing())
    own = queue.labels.by(queue.reviewer.name, trial.id)
    queue.answer(trial.id, Answer("fail", own.layer, own.note) if own else Answer("fail"), blind=False)
    confirm_cluster(request.store, run, trial)
    return identity.remember(request.redirect(request.urls.run(run, "task", trial=trial.id)))


def task_page(request: PageRequest) -> Response:
    """Shows a confirmed case's task, or asks what should have happened if no check states its failure."""
    trial, expect, problems = _confirmed(request), [], []
    try:
        expect = _expectation(request)
        promotion: Promotion | None = _propose(request, trial, expect)
    except InputError as error:
        expect, problems = [], list(map(_as_notice, error.problems))
        promotion = _propose_or_none(request, trial) if "should" in request.query else None
    return request.render(
        "task.html", run=request.run, trial=trial, promotion=promotion, expect=expect, problems=problems, review=REVIEW
    )


def _as_notice(problem: Problem) -> Text:
    """Words a problem for the task page. Mistakes in a suite file are explained by the command line, in English."""
    if problem.message_zh is None and problem.file is not None:
        problem = replace(problem, message_zh="套件在此处有误；请运行 `roadtest validate` 查看原因")
    return problem.text.map(lambda text: text.removeprefix("--expect: "))


def task_file(request: PageRequest) -> Response:
    promotion = _propose(request, _confirmed(request), _expectation(request))
    return download(promotion.text(request.lang), f"{promotion.task.id}.yaml", "application/yaml")


def _expectation(request: PageRequest) -> list[str]:
    """Reads the form's answer. Only the form's own kinds of check are taken, so that a URL cannot name code to run."""
    kind = request.query.get("should")
    return [expectation(kind, request.query.get("value", ""))] if kind else []


def _confirmed(request: PageRequest) -> Trial:
    """Returns the requested trial if someone has confirmed it as a bad case.

    Making a task runs the suite's code, so a link from another site must not be enough to start it.
    """
    trial = request.trial(request.run, request.required("trial"))
    if not any(each.verdict == "fail" for each in Labels(request.store, request.run).of(trial.id)):
        en = f"nobody has confirmed {trial.id!r} as a bad case; do so on its page"
        raise InputError(Text(en, f"还没有人确认 {trial.id!r} 是坏例；请先在它的页面上确认"))
    return trial


def _propose(request: PageRequest, trial: Trial, expect: Sequence[str]) -> Promotion:
    suite = request.site.suite.path if request.site.suite and not request.run.suite_path else None
    return run_in_subprocess(request.store, propose_with_suite, request.run, trial, suite, expect, request.lang)


def _propose_or_none(request: PageRequest, trial: Trial) -> Promotion | None:
    try:
        return _propose(request, trial, [])
    except InputError:
        return None


def propose_with_suite(
    store: Store, run: Run, trial: Trial, suite: Path | None, expect: Sequence[str], lang: Lang
) -> Promotion:
    with nullcontext() if suite is None else open_suite(suite) as loaded:
        return propose_task(store, run, trial, loaded, expect, lang=lang)
