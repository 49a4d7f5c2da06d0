"""Prometheus text. An unknown value has no sample, so that it can never be read as zero."""

import re
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily
from prometheus_client.registry import Collector

from roadtest.analysis.metrics import METRICS, trials_needed
from roadtest.analysis.results import EXIT_CODES, Metric, Report
from roadtest.analysis.signals import PREFIX
from roadtest.core.escape import visible
from roadtest.core.run import Run


def render_prometheus(reports: Iterable[Report]) -> str:
    """Writes reports as Prometheus text. Of those with the same suite, agent and run name, the last counts."""
    return generate_latest(ReportCollector(reports)).decode()


class ReportCollector(Collector):
    def __init__(self, reports: Iterable[Report]) -> None:
        self._families: dict[str, GaugeMetricFamily] = {}
        latest = {tuple(_labels(each.run).items()): each for each in reports}
        for labels, report in latest.items():
            self._add_report(report, dict(labels))

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield from self._families.values()

    def _add_report(self, report: Report, labels: dict[str, str]) -> None:
        self._add("run_info", "The run that these figures are of", 1, {**labels, "id": report.run.id})
        for status in EXIT_CODES:
            self._add("gate", "1 for the gate's decision", status == report.gate.status, {**labels, "status": status})
        self._add("planned_trials", "Trials planned", report.planned, labels)
        for verdict, count in report.verdicts.items():
            self._add("trials", "Trials by verdict", count, {**labels, "verdict": verdict})
        self._add_metrics(report.metrics, labels)
        for tag, metrics in report.slices.items():
            self._add_metrics(metrics, {**labels, "tag": tag})
        for key, slices in report.breakdowns.items():
            for place, metrics in slices.items():
                self._add_metrics(metrics, {**labels, "by": key, "slice": place})

    def _add_metrics(self, metrics: Mapping[str, Metric], labels: dict[str, str]) -> None:
        for name, metric in metrics.items():
            if metric.value is None:
                continue
            family, about, own = _series(name)
            self._add(family, about, metric.value, {**labels, **own})
            self._add(
                "denominator", "How many trials, calls or checks a metric rests on", metric.n, labels | {"metric": name}
            )
            for bound, value in (("low", metric.low), ("high", metric.high)):
                if value is not None:
                    self._add(
                        "interval", "The 95% interval of a rate", value, labels | {"metric": name, "bound": bound}
                    )

    def _add(self, family: str, about: str, value: float, labels: Mapping[str, str]) -> None:
        name = f"roadtest_{family}"
        if name not in self._families:
            self._families[name] = GaugeMetricFamily(name, about)
        self._families[name].add_sample(name, {key: visible(text) for key, text in labels.items() if text}, value)


def _labels(run: Run) -> dict[str, str]:
    """A partial run has a label of its own, so that its figures never join the series of whole runs."""
    partial = "true" if run.is_partial else ""
    return {"suite": run.suite or "", "agent": run.agent or "", "run": run.name or "", "partial": partial}


def _series(name: str) -> tuple[str, str, dict[str, str]]:
    """Returns a metric's family, help text and labels. Parameters in its name, such as k, become labels."""
    if found := re.fullmatch(r"grade_(\w)_rate", name):  # promtool reads the b of grade_b_rate as a unit
        return "grade_rate", "The share of trials with a grade", {"grade": found[1].upper()}
    if name in METRICS:
        return name, METRICS[name].title.en, {}
    if k := trials_needed(name):
        every = "^" in name
        return (
            ("pass_hat_k", "All of k trials pass", {"k": str(k)})
            if every
            else ("pass_at_k", "Any of k trials passes", {"k": str(k)})
        )
    if found := re.fullmatch(r"(latency_p\d+)\.(.+)", name, re.DOTALL):
        return f"{found[1]}_part", f"{METRICS[found[1]].title.en} of one part of a trial", {"part": found[2]}
    return "signal", "The mean of a business signal", {"signal": name.removeprefix(PREFIX)}
