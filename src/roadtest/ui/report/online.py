"""The page and tables of production traffic: by version, by time, and one version against another."""

from roadtest.analysis.canary import Status, VersionTest
from roadtest.analysis.online import OnlineReport, Traffic
from roadtest.analysis.results import UNKNOWN, Metric
from roadtest.analysis.traffic import AMOUNTS, PERCENTS, RATES, title_of
from roadtest.core.text import Text
from roadtest.ui.report import figures, words
from roadtest.ui.report.view import BLANK, Block, Page, Table, line, muted, strong, warning
from roadtest.ui.report.words import Badge, Words

_STATUSES: dict[Status, Badge] = {
    "regressed": Badge(Text("worse", "变差"), "bad"),
    "improved": Badge(Text("better", "变好"), "good"),
    "not_worse": Badge(Text("not worse", "未变差"), "good"),
    "changed": Badge(Text("differs", "有变化"), "warn"),
    "inconclusive": Badge(Text("cannot tell yet", "尚无法判定"), "plain"),
}
_AMOUNTS = {f"{amount}_p{percent}": amount for amount in AMOUNTS for percent in PERCENTS}
_COLUMNS = 4
"""The most versions or windows side by side in a terminal."""


def online_page(report: OnlineReport) -> Page:
    blocks: list[Block] = [*traffic_tables(Text("By version", "按版本"), report.versions, _COLUMNS)]
    blocks += traffic_tables(Text("By time (UTC)", "按时间（UTC）"), report.windows, _COLUMNS)
    blocks += map(warning, coverage_warnings(report))
    if n := report.undated:
        text = Text(f"Traces with no time, and so in no window or period: {n}", f"{n} 条轨迹没有时间，不属于任何时段")
        blocks.append(line(muted(text)))
    if test := report.test:
        blocks += [change_table(test), BLANK, line(strong(test.conclusion))]
        blocks += [line(each, lead="- ", indent=2) for each in open_questions(test)]
    return Page(blocks=blocks)


def coverage_warnings(report: OnlineReport) -> list[Text]:
    """Says what the figures leave out."""
    total = sum(each.traces for each in report.versions)
    if not total:
        return [Text("No trace is from this period.", "该时间范围内没有轨迹。")]
    found = []
    if not report.has_suite:
        found.append(Text("No rules were applied, since the run has no suite.", "该运行没有套件，因此未应用任何规则。"))
    if n := sum(each.unchecked for each in report.versions):
        en = f"A rule could not be checked in {n:,} of {total:,} traces."
        found.append(Text(en, f"{total:,} 条轨迹中有 {n:,} 条无法检查规则。"))
    if n := sum(each.pending for each in report.versions):
        en = f"{n:,} of {total:,} traces wait for late spans, and are not fully graded yet."
        found.append(Text(en, f"{total:,} 条轨迹中有 {n:,} 条仍在等待迟到的 span，尚未完整评分。"))
    return found


def open_questions(test: VersionTest) -> list[Text]:
    """Says what an undecided comparison lacks, and what would supply it."""
    if test.gate.status != "undecided":
        return []
    steps = ((each.text, each.next_step) for each in test.gate.reasons if each.next_step)
    return [Text(f"{text.en}; {step.en}", f"{text.zh}；{step.zh}") for text, step in steps]


def measures_in(traffic: list[Traffic]) -> list[str]:
    """Names the measures that any of the entries has, safety first and signals last."""
    present = dict.fromkeys(name for each in traffic for name in each.metrics)
    return list(dict.fromkeys([*(name for name in (*RATES, *_AMOUNTS) if name in present), *present]))


def traffic_tables(title: Text, traffic: list[Traffic], columns: int) -> list[Table]:
    """Returns tables with a row for each measure, and a column for each version or window."""
    names = measures_in(traffic)
    return [_traffic_table(title, traffic[at : at + columns], names) for at in range(0, len(traffic), columns)]


def _traffic_table(title: Text, traffic: list[Traffic], names: list[str]) -> Table:
    heads = [_column_title(each.start, each.version) for each in traffic]
    rows: list[list[Words]] = [[Text("Traces", "轨迹数"), *(f"{each.traces:,}" for each in traffic)]]
    if any(each.unchecked for each in traffic):
        rows.append([Text("Rules not checked", "规则未能检查"), *(f"{each.unchecked:,}" for each in traffic)])
    rows += [[title_of(name), *(_cell(name, each.metrics.get(name, UNKNOWN)) for each in traffic)] for name in names]
    return Table(title, ["", *heads], rows, tuple(range(1, len(heads) + 1)))


def change_table(test: VersionTest) -> Table:
    rows: list[list[Words]] = [
        [
            title_of(name),
            _cell(name, change.baseline),
            _cell(name, change.candidate),
            _STATUSES[change.status],
            figures.p_value(change.p_value or 0) if change.status in ("regressed", "changed") else "",
        ]
        for name, change in (test.measures | test.signals).items()
    ]
    title = Text(f"{test.candidate} against {test.baseline}", f"{test.candidate} 对比 {test.baseline}")
    return Table(title, ["", test.baseline, test.candidate, Text("Change", "变化"), ""], rows, (1, 2))


def _cell(name: str, metric: Metric) -> Words:
    value = figures.measure(_AMOUNTS[name], metric.value) if name in _AMOUNTS else figures.figure(name, metric).value
    return words.chain(value, f" (n={metric.n:,})") if metric.n else value


def _column_title(start: str | None, version: str) -> Text:
    return words.chain(f"{start[:16].replace('T', ' ')} " if start else "", words.slice_label(version))
