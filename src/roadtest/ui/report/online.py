"""The page and tables of users' feedback: by version, by time, and one version against another."""

from roadtest.analysis.online import OnlineReport, SignalStatus, Traffic, VersionTest
from roadtest.analysis.results import UNKNOWN, Metric
from roadtest.core.text import Text
from roadtest.ui.report import figures, words
from roadtest.ui.report.view import BLANK, Block, Page, Table, line, muted, strong, warning
from roadtest.ui.report.words import Badge, Words

_STATUSES: dict[SignalStatus, Badge] = {
    "regressed": Badge(Text("worse", "变差"), "bad"),
    "improved": Badge(Text("better", "变好"), "good"),
    "changed": Badge(Text("differs", "有变化"), "warn"),
    "inconclusive": Badge(Text("inconclusive", "无显著差异"), "plain"),
}


def online_page(report: OnlineReport) -> Page:
    names = list(dict.fromkeys(name for each in report.versions for name in each.metrics))
    blocks: list[Block] = [
        traffic_table(Text("By version", "按版本"), report.versions, names),
        traffic_table(Text("By time (UTC)", "按时间（UTC）"), report.windows, names),
    ]
    if not names:
        blocks.append(warning(Text("No trace here carries a signal.", "这里没有带信号的轨迹。")))
    if n := report.undated:
        text = Text(f"Traces with no time, and so in no window or period: {n}", f"{n} 条轨迹没有时间，不属于任何时段")
        blocks.append(line(muted(text)))
    if report.test:
        blocks += [change_table(report.test), BLANK, line(strong(report.test.conclusion))]
    return Page(blocks=blocks)


def traffic_table(title: Text, traffic: list[Traffic], names: list[str]) -> Table:
    rows: list[list[Words]] = [
        [
            f"{each.start[:16].replace('T', ' ')}  {each.version}" if each.start else each.version,
            f"{each.traces:,}",
            *(_cell(name, each.metrics.get(name, UNKNOWN)) for name in names),
        ]
        for each in traffic
    ]
    headers: list[Words] = [Text("Version", "版本"), Text("Traces", "轨迹数"), *map(figures.title, names)]
    return Table(title, headers, rows, tuple(range(1, len(headers))))


def change_table(test: VersionTest) -> Table:
    rows: list[list[Words]] = [
        [
            figures.title(name),
            _cell(name, change.baseline),
            _cell(name, change.candidate),
            _STATUSES[change.status],
            "" if change.p_value is None else figures.p_value(change.p_value),
        ]
        for name, change in test.signals.items()
    ]
    title = Text(f"{test.candidate} against {test.baseline}", f"{test.candidate} 对比 {test.baseline}")
    return Table(
        title, [Text("Signal", "信号"), test.baseline, test.candidate, Text("Change", "变化"), ""], rows, (1, 2)
    )


def _cell(name: str, metric: Metric) -> Words:
    value = figures.figure(name, metric).value
    return words.chain(value, f" (n={metric.n:,})") if metric.n else value
