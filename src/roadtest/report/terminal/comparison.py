"""Runs side by side in the terminal: a comparison, a ranking and the history."""

from collections.abc import Sequence

from rich.console import Console

from roadtest.analysis.results import UNKNOWN, Comparison, Ranking, Report
from roadtest.core.run import Run
from roadtest.core.text import Lang, Text
from roadtest.report import changes, figures, summary, words
from roadtest.report.tables import Table
from roadtest.report.terminal.decision import print_decision
from roadtest.report.terminal.pen import Pen
from roadtest.report.words import Badge, Words


def print_comparison(console: Console, comparison: Comparison, lang: Lang = "en", *, run: Run | None = None) -> None:
    """With the candidate `run`, the command that settles suspected breaks names its suite, agent and baseline."""
    pen = Pen(console, lang)
    pen.line((changes.title(comparison), "bold"))
    print_changes(pen, comparison, run, full=True)
    print_decision(pen, comparison.gate, full=True)


def print_changes(pen: Pen, comparison: Comparison, run: Run | None, *, full: bool) -> None:
    broke, fixed = changes.task_tables(comparison, 50 if full else 5)
    for table in (
        [changes.slice_table(comparison), broke, fixed, *changes.detail_tables(comparison)] if full else [broke]
    ):
        pen.table(table)
    if notes := changes.notes(comparison):
        pen.line()
    for note in notes:
        pen.line(note)
    if comparison.settle_command:
        pen.line(Text("To settle the suspected breaks with fresh trials:", "用新的试验复测疑似退步的任务："))
        pen.command(comparison.settle_command, 2)


def print_ranking(console: Console, ranking: Ranking, lang: Lang = "en") -> None:
    pen = Pen(console, lang)
    for table in changes.ranking_tables(ranking):
        pen.table(table)
    pen.line()
    for note in changes.ranking_notes(ranking):
        pen.line(note)
    pen.line((ranking.conclusion, "bold"))


def print_runs(console: Console, rows: Sequence[Report], lang: Lang = "en") -> None:
    """The pass rate over time, oldest first."""
    pen = Pen(console, lang)
    if not rows:
        pen.line(Text("No runs yet. `roadtest run` makes one.", "还没有运行记录。执行 `roadtest run` 即可开始。"))
        return
    headers: list[Words] = [Text("Run", "运行"), Text("What", "内容"), figures.title("pass_rate"), ""]
    headers += [Text("Scored", "已评分"), Text("Gate", "门禁")]
    ordered = sorted(rows, key=lambda report: report.run.created_at)
    pen.table(Table(Text("Runs", "运行记录"), headers, [_run_row(report) for report in ordered], (2, 4)))


def _run_row(report: Report) -> list[Words]:
    run, rate = report.run, report.metrics.get("pass_rate", UNKNOWN).value
    gate = words.DECISIONS[report.gate.status]
    if run.status != "complete" and run.kind != "live":
        gate = Badge(words.series([gate, words.RUN_STATUSES[run.status]]), gate.tone)
    bar = "" if rate is None else ("█" * int(rate * 10)).ljust(10, "░")
    return [run.id, summary.run_title(run), figures.share(rate), bar, f"{report.scored:,}/{report.planned:,}", gate]
