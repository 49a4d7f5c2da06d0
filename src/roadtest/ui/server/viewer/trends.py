"""Lays out a chart of one metric over time. Coordinates are percentages of the chart's size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from roadtest.analysis.results import Metric
from roadtest.core.text import Text
from roadtest.ui.report import figures
from roadtest.ui.report.html.charts import at
from roadtest.ui.report.words import Words

_COLOUR_COUNT = 6


@dataclass(frozen=True, slots=True)
class Point:
    series: str
    slot: int
    """Its position on the time axis, from 0."""
    label: Words
    metric: Metric
    href: str | None = None


@dataclass(frozen=True, slots=True)
class Dot:
    point: Point
    value: Words
    hue: int
    x: str
    y: str
    span: tuple[str, str] | None


@dataclass(frozen=True, slots=True)
class Trend:
    title: Text
    ticks: list[tuple[str, Words]]
    dots: list[Dot]
    lines: list[tuple[Dot, Dot]]
    """The segments that join neighbouring dots of one series."""
    ends: tuple[str, str]


def hues(series: Sequence[str]) -> dict[str, int]:
    """Assigns a colour number to each series. The first few get their own, and the rest share grey (0)."""
    return {name: place if place <= _COLOUR_COUNT else 0 for place, name in enumerate(dict.fromkeys(series), 1)}


def trend(name: str, points: Sequence[Point], slots: Sequence[str], colours: dict[str, int]) -> Trend:
    """Lays out the chart of a metric. `slots` labels the time axis. An unknown value gets no dot."""
    known = [each for each in points if each.metric.value is not None]
    values = [each.metric.value or 0 for each in known]
    is_rate = any(figures.figure(name, each.metric).is_rate for each in known)
    top = _round_up(max([*values, *(each.metric.high or 0 for each in known)], default=0))
    bottom = -_round_up(-min(values)) if min(values, default=0) < 0 else 0.0

    def y(value: float) -> str:
        return at(1 - (value - bottom) / (top - bottom))

    def dot(each: Point) -> Dot:
        low, high = each.metric.low, each.metric.high
        span = None if low is None or high is None else (y(low), y(high))
        x, value = at((each.slot + 0.5) / len(slots)), figures.figure(name, each.metric).value
        return Dot(each, value, colours[each.series], x, y(each.metric.value or 0), span)

    def tick(value: float) -> tuple[str, Words]:
        return y(value), figures.figure(name, Metric(value, 0, 0 if is_rate else None)).value if value else "0"

    dots = [dot(each) for each in known]
    in_series = sorted(dots, key=lambda each: (each.point.series, each.point.slot))
    lines = [(one, other) for one, other in pairwise(in_series) if one.point.series == other.point.series]
    ticks = [tick(value) for value in (bottom, (bottom + top) / 2, top)]
    return Trend(figures.title(name), ticks, dots, lines, (slots[0], slots[-1]) if slots else ("", ""))


def _round_up(value: float) -> float:
    """Rounds up to a convenient end for an axis."""
    if value <= 0:
        return 1.0
    unit: float = 10 ** math.floor(math.log10(value))
    return next((step * unit for step in (1, 2, 4, 6, 8) if step * unit >= value), 10 * unit)
