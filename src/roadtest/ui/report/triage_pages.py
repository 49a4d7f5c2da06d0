"""The pages of triage: clusters of bad cases, a sample of traffic, and a promoted task."""

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from roadtest.analysis.slices import NO_VALUE
from roadtest.analysis.wording import listed
from roadtest.core.commands import promote_command
from roadtest.core.escape import one_line
from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.production.triage.promotion import REVIEW, Promotion
from roadtest.ui.report import words
from roadtest.ui.report.view import (
    BLANK,
    Block,
    Command,
    Inline,
    Item,
    Page,
    Section,
    Span,
    dotted,
    line,
    muted,
    strong,
    warning,
)

if TYPE_CHECKING:
    from roadtest.production.triage.clusters import Cluster
    from roadtest.production.triage.commands import Promoted, Triage
    from roadtest.production.triage.sampling import Draw

_STRATA = {
    "short": Text("short", "短"),
    "medium": Text("medium", "中等"),
    "long": Text("long", "长"),
    "writes": Text("writes", "有写操作"),
    "reads": Text("reads only", "只读"),
    "none": Text("no call", "未调用工具"),
    "unknown": Text("calls unknown", "调用未知"),
}


def triage_page(triage: "Triage", limit: int = 10) -> Page:
    """The first `limit` clusters, and every cluster of safety events however small it is."""
    run, bad, count = triage.run, triage.bad, len(triage.clusters)
    name = run.name or run.id
    clusters = f", in {count} cluster{'s' * (count > 1)}" if bad else ""
    title = Text(
        f"{name}: {bad:,} of {triage.traces:,} traces went wrong{clusters}",
        f"{name}：{triage.traces:,} 条轨迹中有 {bad:,} 条出了问题，共 {count} 类",
    )
    blocks: list[Block] = [warning(each) for each in coverage_warnings(triage)]
    shown = [(number, each) for number, each in enumerate(triage.clusters, 1) if number <= limit or each.safety]
    blocks += [_cluster_item(number, cluster, run) for number, cluster in shown]
    if more := count - len(shown):
        text = Text(f"and {more} smaller; see them with --limit", f"另有 {more} 类较小，可用 --limit 查看")
        blocks += [BLANK, line(muted(text))]
    if triage.sample is not None:
        blocks += _sample_blocks(triage.sample, triage)
    return Page(title=[strong(title)], blocks=blocks)


def coverage_warnings(triage: "Triage") -> list[Text]:
    """Says what could not be checked, so that few bad cases are not taken for an all-clear."""
    found, total = [], triage.traces
    if triage.run.suite is None:
        found.append(Text("No rules were applied, since the run has no suite.", "该运行没有套件，因此未应用任何规则。"))
    for rule, n in triage.rules.unchecked_by_rule.most_common():
        en = f"The rule {rule} could not be checked in {n:,} of {total:,} traces."
        found.append(Text(en, f"{total:,} 条轨迹中有 {n:,} 条无法检查规则 {rule}。"))
    if n := triage.unchecked:
        en, zh = f"Not fully checked, so there may be more: {n:,}.", f"另有 {n:,} 条未能完整检查，其中可能还有坏例。"
        if triage.rules.unchecked:
            en += " Rules need content capture, and apply to traces that arrive after they were added."
            zh += "规则需要开启内容采集，且只适用于添加之后收到的轨迹。"
        if triage.rules.pending:
            en += " A trace that has just arrived waits for late spans."
            zh += "刚收到的轨迹会先等待迟到的 span。"
        found.append(Text(en, zh))
    return found


def where_seen(cluster: "Cluster") -> Text | None:
    """Names a cluster's versions and the time of its newest trace, as far as the traces give them."""
    parts = []
    if any(name != NO_VALUE for name, _ in cluster.versions):
        counts = [words.chain(words.slice_label(one_line(name, 60)), f" ({n:,})") for name, n in cluster.versions[::-1]]
        parts.append(Text(listed([each.en for each in counts]).en, listed([each.zh for each in counts]).zh))
    if cluster.last_seen:
        last = f"{cluster.last_seen:%Y-%m-%d %H:%M} UTC"
        parts.append(Text(f"last on {last}", f"最近一次 {last}"))
    return Text(" · ".join(each.en for each in parts), " · ".join(each.zh for each in parts)) if parts else None


def _cluster_item(number: int, cluster: "Cluster", run: Run) -> Item:
    size, distinct = cluster.size, cluster.distinct
    title: list[Inline] = [strong(cluster.summary), words.count(size, "trace", "条")]
    if distinct < size:
        title.append(Text(f"{distinct:,} distinct", f"去重后 {distinct:,} 条"))
    if cluster.safety:
        title.append(Span(Text(f"safety: {cluster.safety}", f"安全事件：{words.SAFETY[cluster.safety].zh}"), "bad"))
    if cluster.confirmed:
        title.append(Text("confirmed", "已确认"))
    blocks: list[Block] = []
    if seen := where_seen(cluster):
        blocks.append(line(seen, lead=muted(Text("seen   ", "见于  "))))
    if cluster.opening:
        blocks.append(line(one_line(cluster.opening, 140), lead=muted(Text("user   ", "用户  "))))
    if cluster.path:
        repeats = ((tool, len(list(calls))) for tool, calls in groupby(cluster.path))
        path = " → ".join(f"{tool} x{times}" if times > 1 else tool for tool, times in repeats)
        blocks.append(line(one_line(path, 240), lead=muted(Text("calls  ", "调用  "))))
    blocks += [line(cause, f" ({n:,})", lead=muted(Text("also   ", "伴有  "))) for cause, n in cluster.also]
    blocks.append(Command(promote_command(run, cluster.representative)))
    return Item(dotted(title), blocks, f"{number}. ")


def _sample_blocks(draws: list["Draw"], triage: "Triage") -> Iterator[Block]:
    drawn = sum(len(each.trials) for each in draws)
    ordinary, strata = triage.traces - triage.bad - triage.unchecked, triage.strata
    title = Text(
        f"Sample: {drawn:,} of {ordinary:,} ordinary traces, from {len(draws):,} of {strata:,} strata",
        f"抽样：{ordinary:,} 条正常轨迹中的 {drawn:,} 条，覆盖 {strata:,} 层中的 {len(draws):,} 层",
    )
    yield from (BLANK, line(strong(title)))
    for draw in draws:
        each = draw.stratum
        parts = [each.intent, ", ".join(each.tools), _STRATA[each.length], _STRATA.get(each.risk, each.risk)]
        yield line(*dotted([*filter(None, parts), muted(f"{len(draw.trials):,}/{draw.size:,}")]))
        yield line(Span("  ".join(draw.trials), "code"), indent=2)


def promotion_page(promoted: "Promoted") -> Page:
    promotion = promoted.promotion
    if promoted.file is None:
        return _no_task_page(promotion)
    file, folder = promoted.file.as_posix(), promoted.file.parent.as_posix()
    done = Text(f"Wrote {file}", f"已写入 {file}") if promoted.new else Text(f"Already in {file}", f"已存在于 {file}")
    blocks: list[Block] = [line(Text("The recorded behaviour fails it:", "记录的行为无法通过该任务："))]
    blocks += [line(failure.text, lead=Span("✗ ", "bad"), indent=2) for failure in promotion.failures[:5]]
    if promotion.tools == "world":
        blocks.append(line(Text("It uses the suite's own tools.", "该任务使用套件自带的工具。")))
    blocks += map(warning, promotion.notes)
    if not promoted.in_suite:
        blocks.append(warning(Text(f"Add {folder} to `tasks` in your suite.", f"请把 {folder} 加入套件的 `tasks`。")))
    blocks += [BLANK, line(strong(REVIEW))]
    blocks += [line(" ".join(text.split()), lead=muted("> "), indent=2) for text in promotion.review]
    next_steps = Text("Run the bad cases and, once they pass, the full set", "先运行坏例，通过后再运行全量")
    blocks.append(Section(next_steps, [Command(each, 2) for each in promoted.commands]))
    return Page(title=[strong(done)], blocks=blocks)


def _no_task_page(promotion: Promotion) -> Page:
    title = Text("No task was written: the recorded behaviour would pass it.", "未写入任务：记录的行为会通过它。")
    if promotion.notes:
        title = Text("No task was written: its failure could not be shown.", "未写入任务：无法证明记录的行为会失败。")
    question = Text(
        "What should have happened? Run the command again with one or more of these:",
        "本应如何？请加上以下一个或多个选项，重新执行该命令：",
    )
    width = max(len(each.example) for each in promotion.choices) + 2
    choices = [line(each.label, lead=Span(each.example.ljust(width), "code"), indent=2) for each in promotion.choices]
    other = Text("Any other check, as a suite writes it", "其他任意检查，写法与套件中相同")
    choices.append(line(other, lead=Span('--expect "CHECK"'.ljust(width), "code"), indent=2))
    return Page(title=[strong(title)], blocks=[*map(warning, promotion.notes), line(question), *choices])
