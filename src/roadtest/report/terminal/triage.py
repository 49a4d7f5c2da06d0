"""Clusters of bad cases, a sample of traffic and a promoted task, in the terminal."""

from itertools import groupby
from typing import TYPE_CHECKING

from rich.console import Console

from roadtest.core.commands import promote_command
from roadtest.core.escape import one_line
from roadtest.core.run import Run
from roadtest.core.text import Lang, Text
from roadtest.report import words
from roadtest.report.terminal.pen import Part, Pen, dotted

if TYPE_CHECKING:
    from roadtest.api.triaging import Promoted, Triage
    from roadtest.triage.clusters import Cluster
    from roadtest.triage.sampling import Draw

_WARNING: Part = ("! ", "yellow")
_STRATA = {
    "short": Text("short", "短"),
    "medium": Text("medium", "中等"),
    "long": Text("long", "长"),
    "writes": Text("writes", "有写操作"),
    "reads": Text("reads only", "只读"),
    "none": Text("no call", "未调用工具"),
    "unknown": Text("calls unknown", "调用未知"),
}


def print_triage(console: Console, triage: "Triage", lang: Lang = "en", limit: int = 10) -> None:
    """A cluster of safety events is shown however small it is."""
    pen, bad, count, name = Pen(console, lang), triage.bad, len(triage.clusters), triage.run.name or triage.run.id
    en = f"{name}: {bad:,} of {triage.traces:,} traces went wrong" + f", in {count} cluster{'s' * (count > 1)}" * bool(
        bad
    )
    pen.line((Text(en, f"{name}：{triage.traces:,} 条轨迹中有 {bad:,} 条出了问题，共 {count} 类"), "bold"))
    if triage.run.suite is None:
        text = Text("No rules were applied, since the run has no suite.", "该运行没有套件，因此未应用任何规则。")
        pen.line(text, lead=_WARNING)
    if n := triage.unchecked:
        text = Text(
            f"Not fully checked, so there may be more: {n:,}.", f"另有 {n:,} 条未能完整检查，其中可能还有坏例。"
        )
        wait = Text(" A trace that has just arrived waits for late spans.", "刚收到的轨迹会先等待迟到的 span。")
        pen.line(text, wait if triage.run.kind == "live" else "", lead=_WARNING)
    shown = [(number, each) for number, each in enumerate(triage.clusters, 1) if number <= limit or each.safety]
    for number, cluster in shown:
        _cluster(pen, number, cluster, triage.run)
    if more := count - len(shown):
        pen.line()
        pen.line((Text(f"and {more} smaller; see them with --limit", f"另有 {more} 类较小，可用 --limit 查看"), "dim"))
    if triage.sample is not None:
        _sample(pen, triage.sample, triage)


def _cluster(pen: Pen, number: int, cluster: "Cluster", run: Run) -> None:
    size, distinct, lead = cluster.size, cluster.distinct, f"{number}. "
    parts: list[Part] = [(cluster.summary, "bold"), Text(f"{size:,} trace{'s' * (size > 1)}", f"{size:,} 条")]
    if distinct < size:
        parts.append(Text(f"{distinct:,} distinct", f"去重后 {distinct:,} 条"))
    if cluster.safety:
        parts.append((Text(f"safety: {cluster.safety}", f"安全事件：{cluster.safety}"), "red"))
    pen.line()
    pen.line(*dotted(parts), lead=lead)
    if cluster.opening:
        pen.line(one_line(cluster.opening, 140), lead=(Text("user   ", "用户  "), "dim"), indent=len(lead))
    if cluster.path:
        runs = ((tool, len(list(calls))) for tool, calls in groupby(cluster.path))
        path = " → ".join(tool + f" x{times}" * (times > 1) for tool, times in runs)
        pen.line(one_line(path, 240), lead=(Text("calls  ", "调用  "), "dim"), indent=len(lead))
    for cause, count in cluster.also:
        pen.line(words.chain(cause, f" ({count:,})"), lead=(Text("also   ", "伴有  "), "dim"), indent=len(lead))
    pen.command(promote_command(run, cluster.representative), len(lead))


def _sample(pen: Pen, draws: list["Draw"], triage: "Triage") -> None:
    drawn, ordinary, strata = (
        sum(len(each.trials) for each in draws),
        triage.traces - triage.bad - triage.unchecked,
        triage.strata,
    )
    pen.heading(
        Text(
            f"Sample: {drawn:,} of {ordinary:,} ordinary traces, from {len(draws):,} of {strata:,} strata",
            f"抽样：{ordinary:,} 条正常轨迹中的 {drawn:,} 条，覆盖 {strata:,} 层中的 {len(draws):,} 层",
        )
    )
    for draw in draws:
        each = draw.stratum
        parts = [each.intent, ", ".join(each.tools), _STRATA[each.length], _STRATA.get(each.risk, each.risk)]
        pen.line(*dotted([*filter(None, parts), (f"{len(draw.trials):,}/{draw.size:,}", "dim")]))
        pen.line(("  ".join(draw.trials), "cyan"), indent=2)


def print_promoted(console: Console, promoted: "Promoted", lang: Lang = "en") -> None:
    pen, promotion = Pen(console, lang), promoted.promotion
    if promoted.file is None:
        _nothing_fails(pen, promotion.notes)
        return
    file, folder = promoted.file.as_posix(), promoted.file.parent.as_posix()
    done = Text(f"Wrote {file}", f"已写入 {file}") if promoted.new else Text(f"Already in {file}", f"已存在于 {file}")
    pen.line((done, "bold"))
    pen.line(Text("The recorded behaviour fails it:", "记录的行为无法通过该任务："))
    for failure in promotion.failures[:5]:
        pen.line(failure.text, lead=("✗ ", "red"), indent=2)
    if promotion.tools == "world":
        pen.line(Text("It uses the suite's own tools.", "该任务使用套件自带的工具。"))
    for note in promotion.notes:
        pen.line(note, lead=_WARNING)
    if not promoted.in_suite:
        text = Text(f"Add {folder} to `tasks` in your suite.", f"请把 {folder} 加入套件的 `tasks`。")
        pen.line(text, lead=_WARNING)
    pen.heading(Text("Run the bad cases and, once they pass, the full set", "先运行坏例，通过后再运行全量"))
    for each in promoted.commands:
        pen.command(each, 2)


def _nothing_fails(pen: Pen, doubts: tuple[Text, ...]) -> None:
    if doubts:
        text = Text(
            "No task was written: the trace shows too little to fail it.", "未写入任务：轨迹信息不足，无法判定失败。"
        )
        pen.line((text, "bold"))
        for doubt in doubts:
            pen.line(doubt, lead=_WARNING)
        return
    pen.line(
        (Text("No task was written: the recorded behaviour would pass it.", "未写入任务：记录的行为会通过它。"), "bold")
    )
    pen.line(
        Text(
            "It breaks no rule, and the trace does not tell what should have happened. Add a rule to the suite, or "
            "promote it again with a check of your own, such as:",
            "它没有违反任何规则，从轨迹也看不出本应如何。请给套件添加规则，或带上自己的检查重新执行，例如：",
        )
    )
    for example in ("called: refund", "said: {contains: 3 days}"):
        pen.line((f'--expect "{example}"', "cyan"), indent=2)
