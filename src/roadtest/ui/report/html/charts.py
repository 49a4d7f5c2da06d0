"""The geometry of the charts. Places are percentages of the width, so that a chart fits any box."""

from collections.abc import Mapping
from dataclasses import dataclass

from roadtest.analysis.results import Metric
from roadtest.core.text import Text
from roadtest.ui.report import words

NOT_RUN = Text("not run", "未运行")


@dataclass(frozen=True, slots=True)
class Segment:
    kind: str
    label: Text
    count: int
    x: str
    width: str


def at(share: float) -> str:
    return f"{min(max(share, 0), 1) * 100:.2f}%"


def segments(verdicts: Mapping[str, int], planned: int | None = None) -> list[Segment]:
    """A stacked bar of verdicts. Planned trials that never ran take their share of it."""
    counts = [(kind, badge.text, verdicts.get(kind, 0)) for kind, badge in words.VERDICTS.items()]
    counts.append(("not_run", NOT_RUN, max((planned or 0) - sum(verdicts.values()), 0)))
    total, done, found = sum(count for _, _, count in counts), 0, []
    for kind, label, count in counts:
        if count:
            found.append(Segment(kind, label, count, at(done / total), at(count / total)))
            done += count
    return found


def repeat_curve(metrics: Mapping[str, Metric], prefix: str) -> list[tuple[str, float]]:
    """The known values of `pass^k` or `pass@k`, by k. At most twelve, evenly spread."""
    points = [
        (name.removeprefix(prefix), metric.value)
        for name, metric in metrics.items()
        if name.startswith(prefix) and metric.value is not None
    ]
    return points if len(points) <= 12 else [points[round(i * (len(points) - 1) / 11)] for i in range(12)]
