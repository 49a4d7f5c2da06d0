"""The tables of a run's report, which every format shares."""

from collections.abc import Mapping

from roadtest.analysis.results import UNKNOWN, Gate, Metric, Report, TaskResult
from roadtest.core.text import Text
from roadtest.ui.report import figures, words
from roadtest.ui.report.view import Table
from roadtest.ui.report.words import Badge, Words

INTERVAL = Text("95% interval", "95% 区间")
TASK = Text("Task", "任务")
_SLICE_METRICS = ("completion_rate", "rule_compliance_rate", "safety_events", "steps_mean", "latency_p95")


def metric_tables(report: Report) -> list[Table]:
    """Returns a table for each layer of metrics, and then the latency table."""
    headers: list[Words] = [Text("Metric", "指标"), Text("Name", "名称"), Text("Value", "数值"), INTERVAL, "n"]
    layers = [
        Table(
            layer.title,
            headers,
            [[each.title, each.name, each.value, each.interval, f"{each.metric.n:,}"] for each in layer.known],
            (2, 3, 4),
            layer.note,
        )
        for layer in figures.layers(report.metrics)
    ]
    return [*layers, latency_table(report.metrics)]


def latency_table(metrics: Mapping[str, Metric]) -> Table:
    rows: list[list[Words]] = []
    order = {"latency_p50.model": 0, "latency_p50.tools": 1, "latency_p50.rest": 3}
    for name, median in sorted(metrics.items(), key=lambda item: order.get(item[0], 2)):
        if name.startswith("latency_p50.") and median.value is not None:
            title = figures.title(name)
            part = Text(title.en.partition(": ")[2], title.zh.partition("：")[2])
            times = [metrics.get(name.replace("p50", p, 1), UNKNOWN).value for p in ("p50", "p95", "p99")]
            rows.append([part, *(figures.measure("latency", each) for each in times), f"{median.n:,}"])
    headers: list[Words] = [Text("Part", "环节"), "P50", "P95", "P99", "n"]
    return Table(Text("Where the time goes", "耗时分布"), headers, rows, (1, 2, 3, 4))


def slice_tables(report: Report) -> list[Table]:
    """Returns a table by tag, and one for each key that `--by` named."""
    return [slice_table(title, key, slices) for title, key, slices in slicings(report)]


def slicings(report: Report) -> list[tuple[Text, Words, Mapping[str, Mapping[str, Metric]]]]:
    """Lists each way in which the report is sliced, as a title, a column header and the slices."""
    found: list[tuple[Text, Words, Mapping[str, Mapping[str, Metric]]]] = []
    if report.slices:
        found.append((Text("By tag", "按标签"), Text("Tag", "标签"), report.slices))
    found += [(*_slicing_names(key), slices) for key, slices in report.breakdowns.items()]
    return found


def _slicing_names(key: str) -> tuple[Text, Text]:
    zh = {"turns": "对话轮数", "context": "上下文长度", "version": "版本"}.get(key)
    return Text(f"By {key}", f"按{zh}" if zh else f"按 {key}"), Text(key, zh or key)


def slice_table(title: Text, key: Words, slices: Mapping[str, Mapping[str, Metric]]) -> Table:
    names = [
        name for name in _SLICE_METRICS if any(each.get(name, UNKNOWN).value is not None for each in slices.values())
    ]
    rows: list[list[Words]] = []
    for label, metrics in slices.items():
        rate, *rest = (figures.figure(name, metrics.get(name, UNKNOWN)) for name in ("pass_rate", *names))
        values = (each.value for each in rest)
        rows.append([words.slice_label(label), rate.value, rate.interval, f"{rate.metric.n:,}", *values])
    headers = [key, figures.title("pass_rate"), INTERVAL, "n", *map(figures.title, names)]
    return Table(title, headers, rows, tuple(range(1, len(headers))))


def threshold_table(gate: Gate) -> Table:
    rows: list[list[Words]] = [[words.OUTCOMES[each.outcome], each.text] for each in gate.thresholds]
    return Table(Text("Thresholds", "阈值"), [Text("Outcome", "结果"), Text("Threshold", "阈值")], rows)


def worst_first(report: Report) -> list[tuple[str, TaskResult]]:
    """Sorts the tasks: those with safety events first, then by pass rate. An unscored one precedes a perfect one."""

    def order(item: tuple[str, TaskResult]) -> tuple[bool, float]:
        task = item[1]
        return not task.safety_events, 0.999 if task.pass_rate is None else task.pass_rate

    return sorted(report.tasks.items(), key=order)


def task_marks(report: Report, name: str) -> list[Badge]:
    """Returns the badges shown beside a task's passes, such as safety events and `flaky`."""
    task = report.tasks[name]
    marks = [Badge(words.count(task.safety_events, "safety event", "起安全事件"), "bad")] if task.safety_events else []
    for verdict, number in task.verdicts.items():
        if verdict != "pass":
            marks.append(Badge(words.chain(words.VERDICTS[verdict], f" ×{number}"), words.VERDICTS[verdict].tone))
    if not task.trials:
        marks.append(Badge(Text("not run", "未运行"), "warn"))
    if name in report.flaky:
        marks.append(Badge(Text("flaky", "不稳定"), "warn"))
    if task.must_pass is not None:
        marks.append(Badge(Text("must pass", "必须通过"), "plain"))
    return marks


def task_table(report: Report, limit: int) -> Table:
    rows: list[list[Words]] = [
        [name, f"{task.passes}/{task.scored}", words.series(task_marks(report, name))]
        for name, task in worst_first(report)[:limit]
    ]
    note = words.more(len(report.tasks) - limit) if len(report.tasks) > limit else None
    return Table(Text("Tasks", "任务"), [TASK, Text("Passed", "通过"), Text("Notes", "备注")], rows, (1,), note)


def usage_table(report: Report) -> Table:
    spenders = [
        (words.AGENT, report.agent_usage),
        (words.VERSIONS["judge"], report.judge_usage),
        (words.SIMULATED_USER, report.user_usage),
    ]
    rows: list[list[Words]] = [
        [who, figures.measure("tokens", usage.total_tokens), figures.measure("cost", usage.cost_usd)]
        for who, usage in spenders
        if usage and (usage.total_tokens is not None or usage.cost_usd is not None)
    ]
    headers: list[Words] = [Text("Spent by", "来源"), words.MEASURES["tokens"], words.MEASURES["cost"]]
    note = None
    if report.run.kind == "grade":
        note = Text("Grading again paid only for the judge.", "重新评分只需支付评审模型的费用。")
    elif report.replayed_usd:
        saved = figures.dollars(report.replayed_usd)
        note = Text(
            f"{saved} of this was replayed from a recording, and not paid.", f"其中 {saved} 来自录制的重放，无需付费。"
        )
    return Table(Text("Spending", "花费"), headers, rows, (1, 2), note)


def amount_paid(report: Report) -> Words | None:
    """What the agent, the judge and the simulated user cost together, less what was replayed. None if unknown.

    Grading a run again pays only for the judge.
    """
    if report.run.kind == "grade":
        cost = report.judge_usage.cost_usd if report.judge_usage else 0
        return None if cost is None else figures.dollars(cost)
    usages = [each for each in (report.agent_usage, report.judge_usage, report.user_usage) if each]
    costs = [each.cost_usd for each in usages if each.cost_usd is not None]
    if not costs:
        return None
    paid = figures.dollars(max(round(sum(costs) - report.replayed_usd, 6), 0))
    return paid if len(costs) == len(usages) else Text(f"at least {paid}", f"至少 {paid}")


def version_table(report: Report) -> Table:
    rows: list[list[Words]] = [[words.VERSIONS.get(key, key), value] for key, value in report.run.versions.items()]
    if (calibrated := report.run.judge_calibrated) is not None:
        no = Text("no: measured and failed", "否：经测量未达标") if report.run.judge_failed else Text("no", "否")
        rows.append([Text("Judge calibrated", "评审模型已校准"), Text("yes", "是") if calibrated else no])
    return Table(Text("Versions", "版本"), [Text("Part", "组成部分"), Text("Version", "版本")], rows)
