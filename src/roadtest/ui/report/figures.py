"""Formats numbers and metrics for readers."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from roadtest.analysis.metrics import LAYER_TITLES, Unit, describe, trials_needed
from roadtest.analysis.results import UNKNOWN, Metric, Report
from roadtest.analysis.wording import percent as percent
from roadtest.core.text import Text, verbatim
from roadtest.ui.report import words
from roadtest.ui.report.words import Badge, Words

_SHOWN_K = (2, 3, 5, 10)
_MEASURE_UNITS: dict[str, Unit] = {"steps": "number", "latency": "seconds", "tokens": "tokens", "cost": "usd"}


@dataclass(frozen=True, slots=True)
class Figure:
    name: str
    title: Text
    metric: Metric
    value: Words
    is_rate: bool

    @property
    def interval(self) -> str:
        low, high = self.metric.low, self.metric.high
        if low is None or high is None:
            return ""
        if high - low < 0.05:
            return f"{percent(low)[:-1]}–{percent(high)}"
        return f"{low * 100:.0f}–{high * 100:.0f}%"

    @property
    def basis(self) -> Text:
        """The denominator, and the interval if there is one."""
        n = f"n={self.metric.n:,}"
        return Text(f"{n}, CI {self.interval}", f"{n}，区间 {self.interval}") if self.interval else verbatim(n)

    @property
    def badge(self) -> Words:
        """The value, coloured where it is alarming in itself."""
        if self.metric.value is None:
            return Badge(words.UNKNOWN, "plain")
        return (
            Badge(words.chain(self.value), "bad") if self.name == "safety_events" and self.metric.value else self.value
        )


@dataclass(frozen=True, slots=True)
class Layer:
    title: Text
    known: list[Figure]
    note: Text | None
    """Names the metrics that are unknown."""


def seconds(value: float) -> str:
    if value < 0.9995:
        return f"{value * 1000:.0f} ms" if value >= 0.01 else f"{value * 1000:.1f} ms"
    return f"{value:,.1f} s" if value >= 10 else f"{value:.2f} s"


def dollars(value: float) -> str:
    """Formats a cost. Under ten cents, it keeps two significant figures."""
    digits = 1 - math.floor(math.log10(abs(value))) if 0 < abs(value) < 0.1 else 2
    return f"${value:,.{digits}f}"


def number(value: float) -> str:
    return f"{value:.2g}" if 0 < abs(value) < 0.01 else f"{value:,.2f}".rstrip("0").rstrip(".")


def p_value(value: float) -> str:
    return "p<0.001" if value < 0.001 else f"p={value:.3f}"


def share(value: float | None) -> Words:
    return _amount("rate", value)


def measure(name: str, value: float | None) -> Words:
    """Formats a value of the measure `steps`, `latency`, `tokens` or `cost`."""
    return _amount(_MEASURE_UNITS[name], value)


def title(name: str) -> Text:
    return info.title if (info := describe(name)) else verbatim(name)


def figure(name: str, metric: Metric) -> Figure:
    info = describe(name)
    unit: Unit = "rate" if metric.low is not None else info.unit if info else "number"
    return Figure(name, title(name), metric, _amount(unit, metric.value), unit == "rate")


def headline(report: Report) -> list[Figure]:
    """Returns the pass rate, the safety events, and up to four more figures that are known.

    A trace that is graded only by rules can fail but never pass, so rule compliance then replaces the pass rate.
    """
    metrics = report.metrics
    known = [name for name, metric in metrics.items() if metric.value is not None]
    repeated = [name for name in known if name.startswith("pass^") and name != "pass^1"][-1:]
    spending = [name for name in ("cost_per_success", "tokens_per_success", "steps_mean") if name in known][:1]
    more = [name for name in ("completion_rate", "latency_p95") if name in known]
    by_rules = "rule_compliance_rate" in known and report.verdicts["ungraded"] and not report.verdicts["pass"]
    names = ["rule_compliance_rate" if by_rules else "pass_rate", *repeated, "safety_events", *more, *spending]
    return [figure(name, metrics.get(name, UNKNOWN)) for name in names]


def layers(metrics: Mapping[str, Metric]) -> list[Layer]:
    """Groups the metrics by layer. It leaves out the parts of latency, and most values of k in pass^k and pass@k."""
    largest = max((trials_needed(name) or 0 for name, metric in metrics.items() if metric.value is not None), default=0)
    found = []
    for layer, heading in LAYER_TITLES.items():
        own = [
            figure(name, metric)
            for name, metric in metrics.items()
            if (info := describe(name)) and info.layer == layer and not is_latency_part(name)
            if (k := trials_needed(name)) is None or (k > 1 and k in (*_SHOWN_K, largest))
        ]
        unknown = [each.title for each in own if each.metric.value is None]
        note = words.chain(Text("Unknown, for lack of evidence", "缺少数据，无法计算"), words.COLON, _listed(unknown))
        found.append(Layer(heading, [each for each in own if each.metric.value is not None], note if unknown else None))
    return found


def is_latency_part(name: str) -> bool:
    return name.startswith("latency_p") and "." in name


def _listed(titles: list[Text]) -> Text:
    return Text("; ".join(each.en for each in titles), "、".join(each.zh for each in titles))


_FORMS: dict[Unit, Callable[[float], str]] = {
    "rate": percent,
    "count": "{:,.0f}".format,
    "tokens": "{:,.0f}".format,
    "number": number,
    "ratio": "{:,.2f}×".format,
    "seconds": seconds,
    "usd": dollars,
}


def _amount(unit: Unit, value: float | None) -> Words:
    return words.UNKNOWN if value is None else _FORMS[unit](value)
