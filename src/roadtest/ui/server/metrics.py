"""`GET /metrics`: totals of received traffic, rejected requests, and each agent's latest run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate, islice
from typing import Final

from prometheus_client import CollectorRegistry, Counter
from prometheus_client.exposition import choose_encoder
from prometheus_client.metrics_core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from roadtest.core.run import Run
from roadtest.production.live.counting import FAMILIES, Family, expected_series, with_event_totals
from roadtest.release.history import each_run, report_of
from roadtest.store import Store
from roadtest.store.live import Series, reading
from roadtest.ui.report.prometheus import ReportCollector
from roadtest.ui.server.site import Site

_STATUSES: Final = (400, 401, 403, 408, 413, 415, 429, 500, 503)
_RECENT_RUNS: Final = 20
_MAX_RUNS_READ: Final = 200


class RejectionCounters:
    """Counts rejected requests and spans. The counts are in memory, so they work when the store cannot be written."""

    def __init__(self) -> None:
        self.requests = Counter("roadtest_refused_requests", "Requests to /v1/ that failed", ["status"], registry=None)
        self.spans = Counter("roadtest_rejected_spans", "Spans left out of a request that succeeded", registry=None)
        for status in _STATUSES:
            self.requests.labels(status)

    def counting(self, app: ASGIApp) -> ASGIApp:
        """Wraps an application so that its error responses to `/v1/` are counted."""

        async def counted(scope: Scope, receive: Receive, send: Send) -> None:
            async def watch(message: Message) -> None:
                if message["type"] == "http.response.start" and message["status"] in _STATUSES:
                    self.requests.labels(message["status"]).inc()
                await send(message)

            await app(scope, receive, watch if scope.get("path", "").startswith("/v1/") else send)

        return counted


class SiteCollector(Collector):
    """Reads the current values from the store for each scrape."""

    def __init__(self, site: Site, rejections: RejectionCounters) -> None:
        self._site, self._rejections = site, rejections

    def collect(self) -> Iterator[Metric]:
        with reading(self._site.store) as tables:
            totals = dict.fromkeys(expected_series(self._site.suite), 0.0) | with_event_totals(tables.counters())
        for name, family in FAMILIES.items():
            own = {series[1:]: value for series, value in sorted(totals.items()) if series[0] == name}
            yield (_histogram if family.buckets else _counter)(f"roadtest_live_{name}", family, own)
        for metric in (*self._rejections.requests.collect(), *self._rejections.spans.collect()):
            metric.samples = [each for each in metric.samples if not each.name.endswith("_created")]
            yield metric
        store = self._site.store
        yield from ReportCollector(report_of(store, run) for run in _latest_runs(store)).collect()


def _latest_runs(store: Store) -> list[Run]:
    """Returns each agent's newest whole run, or else its newest partial one that finished."""
    latest: dict[tuple[str | None, str | None], Run] = {}
    whole = 0
    for run in islice(each_run(store), _MAX_RUNS_READ):
        known = latest.get(key := (run.suite, run.agent))
        if run.kind == "run" and not run.is_unfinished and (known is None or (known.is_partial and not run.is_partial)):
            latest[key] = run
        whole += not run.is_partial
        if whole == _RECENT_RUNS:
            break
    return list(latest.values())


def routes(site: Site, rejections: RejectionCounters) -> list[Route]:
    registry = CollectorRegistry()
    registry.register(SiteCollector(site, rejections))

    def metrics(request: Request) -> Response:
        encode, kind = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(registry), headers={"Content-Type": kind})

    return [Route("/metrics", metrics)]


def _counter(name: str, family: Family, totals: Mapping[Series, float]) -> Metric:
    metric = CounterMetricFamily(name, family.about, labels=family.labels)
    for labels, value in totals.items():
        metric.add_metric(labels, value)
    return metric


def _histogram(name: str, family: Family, totals: Mapping[Series, float]) -> Metric:
    metric = HistogramMetricFamily(name, family.about, labels=family.labels)
    parts = defaultdict[Series, dict[str, float]](dict)
    for series, value in totals.items():
        parts[series[:-1]][series[-1]] = value
    bounds = [*map(str, family.buckets), "+Inf"]
    for labels, part in parts.items():
        counts = accumulate(part.get(bound, 0) for bound in bounds)
        buckets = [(floatToGoString(bound), count) for bound, count in zip(bounds, counts, strict=True)]  # type: ignore[no-untyped-call]
        metric.add_metric(labels, buckets, part.get("sum", 0))
    return metric
