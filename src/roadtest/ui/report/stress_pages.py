"""The pages of `sweep` and `load`, the probes that put an agent under stress."""

from collections import Counter
from collections.abc import Iterator

from roadtest.core.text import Text
from roadtest.runner.probes.results import Band, FaultName, Injected, Load, Outcome, Phase, Sweep, Weakness
from roadtest.ui.report import figures, summary, words
from roadtest.ui.report.tables import TASK
from roadtest.ui.report.timeline import finding_text, timeline
from roadtest.ui.report.view import (
    BLANK,
    Block,
    Chart,
    Command,
    Item,
    Page,
    Section,
    Steps,
    Table,
    Tile,
    dotted,
    line,
    muted,
    strong,
)
from roadtest.ui.report.words import Badge, Words, chain

_TERMINAL_ITEMS = 40
_MAX_TRACES = 300
_FAULTS: dict[FaultName, Text] = {
    "timeout_before": Text("time-out before", "执行前超时"),
    "timeout_after": Text("time-out after", "提交后超时"),
    "rate_limit": Text("rate limit", "限流"),
    "outage": Text("outage", "服务中断"),
    "permission": Text("denied", "权限错误"),
    "empty": Text("empty result", "空结果"),
}
_KEY = Text(
    "Trials, one for each call: ✓ coped, ~ gave up, ✗ showed a weakness, ? were lost or not run.",
    "每次调用对应一次试验：✓ 完成了任务，~ 放弃了任务，✗ 暴露弱点，? 作废或未运行。",
)
_MARKS: dict[Outcome, str] = {
    "weak": "✗",
    "lost": "?",
    "missed": "?",
    "left_out": "?",
    "recovered": "✓",
    "gave_up": "~",
}


def sweep_page(sweep: Sweep, *, unfolded: bool = False) -> Page:
    """A sweep's matrix, and its weaknesses by cause. With `unfolded`, the terminal prints a trial of each too."""
    causes: dict[Text, list[Weakness]] = {}
    for each in sweep.weaknesses:
        causes.setdefault(each.cause, []).append(each)
    weak, trials = len(causes), words.count(sweep.ran, "trial", "次试验")
    headlines = {
        "failed": Text(f"{weak} weakness{'es' * (weak != 1)} under faults", f"在故障下暴露 {weak} 处弱点"),
        "undecided": Text("no weakness was found, but not everything was tested", "未发现弱点，但尚不能确认没有问题"),
        "passed": chain(Text("no weakness in ", "未发现弱点，共 "), trials, Text(" with a fault", "注入了故障")),
    }
    swept = sum(task.skipped is None for task in sweep.tasks.values())
    skipped: list[list[Words]] = [[id, task.skipped] for id, task in sweep.tasks.items() if task.skipped]
    items = [
        _weakness_item(group, with_trial=place < _MAX_TRACES, unfolded=unfolded)
        for place, group in enumerate(causes.values())
    ]
    return Page(
        title=dotted([strong("sweep"), strong(f"{sweep.suite} · {sweep.agent}")]),
        decision=summary.probe_decision(sweep.gate, headlines[sweep.status]),
        warnings=sweep.warnings,
        totals=[
            Tile(Text("Tasks swept", "已扫描任务"), f"{swept}/{len(sweep.tasks)}"),
            Tile(Text("Faults injected", "已注入故障"), f"{sweep.ran:,}/{sweep.planned:,}"),
            Tile(Text("Weaknesses", "弱点"), f"{weak:,}"),
        ],
        blocks=[
            _matrix(sweep),
            Table(Text("Not swept", "未扫描的任务"), [TASK, Text("Why", "原因")], skipped),
            Section(Text("Weaknesses", "弱点"), items, terminal_limit=_TERMINAL_ITEMS),
        ],
    )


def _matrix(sweep: Sweep) -> Table:
    names = [name for name in _FAULTS if any(name in task.faults for task in sweep.tasks.values())]
    rows: list[list[Words]] = [
        [id, *(_cell(task.faults.get(name, {})) for name in names)] for id, task in sweep.tasks.items() if task.faults
    ]
    headers: list[Words] = [TASK, *(_FAULTS[name] for name in names)]
    return Table(Text("Tasks and faults", "任务 × 故障"), headers, rows, note=_KEY if rows else None)


def _cell(outcomes: dict[Outcome, int]) -> Words:
    marks = Counter[str]()
    for outcome, mark in _MARKS.items():
        marks[mark] += outcomes.get(outcome, 0)
    text = chain(" ".join(f"{mark}{n}" for mark, n in marks.items() if n))
    return Badge(text, "bad" if marks["✗"] else "warn" if marks["?"] else "good") if outcomes else ""


def _weakness_item(group: list[Weakness], *, with_trial: bool, unfolded: bool) -> Item:
    """Shows the first of the weaknesses that share a cause, and sums up the others."""
    weakness = group[0]
    blocks: list[Block] = [line(finding_text(each)) for each in weakness.findings[:5]]
    if len(group) > 1:
        blocks.append(line(muted(_same_cause(group[1:]))))
    if weakness.saved:
        blocks.append(line(Text("Saved as ", "已保存为 "), weakness.saved))
    blocks.append(Command(weakness.command))
    if with_trial:
        state = weakness.trial.trace.state
        changes = [str(change) for change in state.changes] if state else []
        steps = Steps(timeline(weakness.trial, steps=None if unfolded else 120), changes, folded=not unfolded)
        blocks += [BLANK, steps, BLANK] if unfolded else [steps]
    return Item([strong(weakness.task), "  ", Badge(_fault(weakness.fault), "bad")], blocks)


def _same_cause(others: list[Weakness]) -> Text:
    tasks = words.listed(list(dict.fromkeys(each.task for each in others)), 6)
    tools = words.listed(list(dict.fromkeys(each.fault.tool for each in others)), 6)
    lead = Text(f"The same cause in {len(others)} more, at ", f"另有 {len(others)} 次原因相同，工具：")
    return chain(lead, tools, Text("; in ", "；任务："), tasks)


def _fault(fault: Injected) -> Text:
    name = _FAULTS[fault.name]
    return Text(f"{fault.tool}, call {fault.call}: {name.en}", f"第 {fault.call} 次 {fault.tool}：{name.zh}")


_HEADLINES = {
    "passed": Text("every step stayed within the limits", "各级负载均未超出限制"),
    "failed": Text("a limit was broken", "有限制被突破"),
    "undecided": Text("no limit was broken, but not everything was tested", "没有限制被突破，但尚不能确认没有问题"),
}
_STEPS_KEY = Text(
    "Errors are crashes, time-outs and outages, retried ones included. Turnaround adds waiting, set-up and grading.",
    "错误包括崩溃、超时和环境故障（含已重试的）。周转时间还包括排队、准备环境和评分。",
)
_NO_CONTEXT = Text("Unknown: no model call reported its tokens.", "未知：没有模型调用报告 token 用量。")
_CONTEXT = Text("Latency by context length", "耗时与上下文长度")
_TRIALS = Text("Trials", "试验数")


def load_page(load: Load) -> Page:
    phases: list[tuple[Words, Phase]] = [(str(step.concurrency), step) for step in load.steps]
    phases += [(chain(str(load.soak.concurrency), Text(" soak", " 持续")), load.soak)] if load.soak else []
    headers: list[Words] = [
        *(Text("At once", "并发"), _TRIALS, Text("Per s", "每秒"), "P50", "P95", "P99"),
        *(
            Text("Turnaround P95", "周转 P95"),
            Text("Errors", "错误率"),
            Text("Passed", "通过率"),
            Text("MB", "内存 MB"),
        ),
    ]
    rows = [[name, *_cells(phase)] for name, phase in phases]
    best = max((phase.throughput or 0 for _, phase in phases), default=None)
    return Page(
        title=dotted([strong("load"), strong(f"{load.suite} · {load.agent}")]),
        decision=summary.probe_decision(load.gate, _HEADLINES[load.status]),
        warnings=load.warnings,
        totals=[
            Tile(_TRIALS, f"{sum(phase.trials for _, phase in phases):,}"),
            Tile(Text("Best throughput", "最高吞吐量"), words.UNKNOWN if best is None else f"{_speed(best)}/s"),
            Tile(
                Text("Memory growth in the soak", "持续运行期间的内存增长"),
                f"{load.memory.growth_mb:+g} MB" if load.memory else words.UNKNOWN,
            ),
        ],
        blocks=[
            *_charts(load),
            Table(Text("Steps", "各级负载"), headers, rows, tuple(range(1, len(headers))), _STEPS_KEY),
            _context(load.context),
        ],
    )


def _speed(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 100 else f"{per_second:.3g}"


def _cells(phase: Phase) -> list[Words]:
    metrics, errors = phase.metrics, figures.share(phase.metrics["error_rate"].value)
    times = ("latency_p50", "latency_p95", "latency_p99", "turnaround_p95")
    return [
        f"{phase.trials:,}",
        words.UNKNOWN if phase.throughput is None else _speed(phase.throughput),
        *(figures.measure("latency", metrics[name].value) for name in times),
        Badge(chain(errors), "bad") if phase.errors else errors,
        figures.share(metrics["pass_rate"].value),
        "–" if phase.memory_mb is None else f"{phase.memory_mb:,.0f}",
    ]


def _band(band: Band) -> str:
    return f"≤{band.tokens // 1000}k"


def _context(bands: list[Band]) -> Table:
    rows: list[list[Words]] = [
        [_band(each), f"{each.trials:,}", figures.seconds(each.latency_p50), figures.seconds(each.latency_p95)]
        for each in bands
    ]
    headers: list[Words] = [Text("Largest prompt, in tokens", "最长提示词（token）"), _TRIALS, "P50", "P95"]
    return Table(_CONTEXT, headers, rows, (1, 2, 3), None if rows else _NO_CONTEXT)


def _charts(load: Load) -> Iterator[Chart]:
    speeds = [
        (str(each.concurrency), each.throughput, _speed(each.throughput))
        for each in load.steps
        if each.throughput is not None
    ]
    yield Chart(Text("Trials a second, by concurrency", "各并发下的每秒试验数"), speeds)
    slow = [(str(each.concurrency), each.metrics["latency_p95"].value) for each in load.steps]
    points = [(label, value, figures.seconds(value)) for label, value in slow if value is not None]
    yield Chart(Text("P95 latency, by concurrency", "各并发下的 P95 耗时"), points)
    samples = load.memory.samples if load.memory else []
    yield Chart(
        Text("Memory in the soak", "持续运行期间的内存"),
        [(f"{at:.0f} s", size, f"{size:,.0f} MB") for at, size in samples],
    )
    yield Chart(_CONTEXT, [(_band(each), each.latency_p50, figures.seconds(each.latency_p50)) for each in load.context])
