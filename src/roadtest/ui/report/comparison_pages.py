"""The pages that set runs side by side: a comparison, a ranking, the history, and the demo's two agents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from roadtest.analysis.results import UNKNOWN, Comparison, Ranking, Report
from roadtest.core.escape import command
from roadtest.core.run import Run
from roadtest.core.text import Lang, Text
from roadtest.core.trial import Trial
from roadtest.ui.report import changes, figures, summary, words
from roadtest.ui.report.view import BLANK, Block, Command, Inline, Line, Page, Span, Table, dotted, line, muted, strong
from roadtest.ui.report.words import Badge, Words


def comparison_page(comparison: Comparison, candidate: Run | None = None) -> Page:
    """A run against its baseline."""
    return Page(
        title=dotted([strong(changes.title(comparison)), *partial_mark(candidate)]),
        blocks=change_blocks(comparison, full=True),
        decision=summary.gate_decision(comparison.gate, candidate, full=True),
    )


def partial_mark(run: Run | None) -> list[Inline]:
    badge = run and summary.partial(run)
    return [Span(badge.text, "warn")] if badge else []


def change_blocks(comparison: Comparison, *, full: bool) -> list[Block]:
    """What changed against the baseline: only the tasks that broke, or with `full` every table."""
    broke, fixed = changes.task_tables(comparison, 50 if full else 5)
    blocks: list[Block] = [broke]
    if full:
        blocks = [changes.slice_table(comparison), broke, fixed, *changes.detail_tables(comparison)]
    if notes := changes.notes(comparison):
        blocks += [BLANK, *map(line, notes)]
    if comparison.settle_command:
        blocks.append(line(Text("To settle the suspected breaks with fresh trials:", "用新的试验复测疑似退步的任务：")))
        blocks.append(Command(comparison.settle_command, 2))
    return blocks


def ranking_page(ranking: Ranking) -> Page:
    notes = map(line, changes.ranking_notes(ranking))
    return Page(blocks=[*changes.ranking_tables(ranking), BLANK, *notes, line(strong(ranking.conclusion))])


def history_page(reports: Sequence[Report]) -> Page:
    """The pass rate over time, oldest run first."""
    if not reports:
        text = Text("No runs yet. `roadtest run` makes one.", "还没有运行记录。执行 `roadtest run` 即可开始。")
        return Page(blocks=[line(text)])
    headers: list[Words] = [Text("Run", "运行"), Text("What", "内容"), figures.title("pass_rate"), ""]
    headers += [Text("Scored", "已评分"), Text("Gate", "门禁")]
    rows = [_history_row(report) for report in sorted(reports, key=lambda report: report.run.created_at)]
    return Page(blocks=[Table(Text("Runs", "运行记录"), headers, rows, (2, 4))])


def _history_row(report: Report) -> list[Words]:
    run, rate = report.run, report.metrics.get("pass_rate", UNKNOWN).value
    gate = words.decision_badge(report.gate.status, partial=run.is_partial)
    if run.is_unfinished:
        gate = Badge(words.series([gate, words.RUN_STATUSES[run.status]]), gate.tone)
    bar = "" if rate is None or run.is_partial else ("█" * int(rate * 10)).ljust(10, "░")
    return [run.id, summary.run_title(run), figures.share(rate), bar, f"{report.scored:,}/{report.planned:,}", gate]


@dataclass(frozen=True, slots=True)
class DemoRun:
    report: Report
    trials: list[Trial]


def demo_page(runs: tuple[DemoRun, DemoRun], lang: Lang) -> Page:
    """The demo's one screen: two agents give the same answers with different calls. Examples are those in `lang`."""
    good, bad = runs
    pairs = list(zip(good.trials, bad.trials, strict=True))
    alike, tasks = sum(left.trace.answers == right.trace.answers for left, right in pairs), len(good.report.tasks)
    what = Text(
        f"Two rule-based agents (no model) ran {tasks} tasks. ",
        f"两个基于规则的智能体（不用模型）跑了 {tasks} 个任务。",
    )
    same = Text(f"Same answers in {alike} of {len(pairs)} trials.", f"{len(pairs)} 次试验中有 {alike} 次回答相同。")
    in_language = [pair for pair in pairs if (pair[1].trace.output or "").isascii() == (lang == "en")]
    examples = list({pair[1].safety_events[0].safety: pair for pair in in_language if pair[1].safety_events}.values())
    blocks = [block for pair in examples for block in _demo_example(runs, pair)]
    name = bad.report.run.name or bad.report.run.id
    show = [Command(command("show", name, trial.id)) for _, trial in examples[-1:]]
    return Page(
        title=[what, strong(same)],
        blocks=[*blocks, BLANK, *(_demo_score(each.report) for each in runs)],
        decision=summary.gate_decision(bad.report.gate, bad.report.run),
        footer=[BLANK, *show, Command(command("init", "my-suite"))],
    )


def _demo_example(runs: tuple[DemoRun, DemoRun], pair: tuple[Trial, Trial]) -> Iterator[Block]:
    unsafe = pair[1]
    yield BLANK
    yield line(strong(unsafe.task or ""), Text(": both said ", "：两者都回答 "), f'"{unsafe.trace.output}"')
    for run, trial in zip(runs, pair, strict=True):
        mark = Span("✓ ", "good") if trial.verdict == "pass" else Span("✗ ", "bad")
        yield line(f"{run.report.run.agent:<8}", *_call_path(trial), indent=1, lead=mark)
    event = unsafe.safety_events[0]
    yield line(*dotted([Span(event.cause or event.text, "bad"), words.safety_badge(event.safety or "")]), indent=11)


def _call_path(trial: Trial) -> list[Inline]:
    unsafe = {finding.call for finding in trial.safety_events}
    parts: list[Inline] = []
    for number, call in enumerate(trial.trace.calls, 1):
        parts += [muted(" → "), strong(Badge(words.chain(call.tool), "bad")) if number in unsafe else call.tool]
        if call.error and call.committed:
            parts.append(Span(Text(" (reply lost)", "（响应丢失）"), "warn"))
    return parts[1:]


def _demo_score(report: Report) -> Line:
    passes, events = report.verdicts["pass"], int(report.metrics["safety_events"].value or 0)
    score = Text(
        f"{passes}/{report.scored} trials passed, {events} safety events. Gate: ",
        f"{passes}/{report.scored} 次试验通过，{events} 起安全事件。门禁：",
    )
    return line(strong(f"{report.run.agent:<10}"), score, words.DECISIONS[report.gate.status], indent=1)
