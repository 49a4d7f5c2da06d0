"""A run in the terminal. The decision comes last, where the eye lands when a command ends."""

from rich.console import Console

from roadtest.analysis.results import FailureGroup, Report
from roadtest.core.commands import trial_command
from roadtest.core.escape import command, one_line
from roadtest.core.run import Run
from roadtest.core.text import Lang, Text, joined
from roadtest.report import changes, figures, summary, tables, words
from roadtest.report.terminal.comparison import print_changes
from roadtest.report.terminal.decision import print_decision
from roadtest.report.terminal.pen import Part, Pen, dotted

_GROUPS = 4
_ADVICE = 2


def print_report(
    console: Console, report: Report, lang: Lang = "en", *, full: bool = False, decision: bool = True
) -> None:
    """About one screen, or with `full` every failure group, metric, slice and task."""
    pen = Pen(console, lang)
    _print_headline(pen, report)
    if full:
        for table in (*tables.metric_tables(report), *tables.slice_tables(report), tables.task_table(report, 500)):
            pen.table(table)
        pen.table(tables.usage_table(report))
        pen.table(tables.version_table(report))
    if report.comparison and (full or report.comparison.broke or report.comparison.suspects):
        print_changes(pen, report.comparison, report.run, full=full)
    groups = report.failures if full else report.failures[:_GROUPS]
    for group in groups:
        _print_group(pen, report.run, group, full)
    if rest := len(report.failures) - len(groups):
        pen.line()
        pen.line((words.chain(summary.more_causes(rest), Text(" in the full report:", "见完整报告：")), "dim"))
        pen.command(command("report", report.run.id), 2)
    _print_notes(pen, report, full)
    if decision:
        print_decision(pen, report.gate, full=full)
    if fix := summary.first_fix(report):
        pen.line((fix, "bold"), indent=1, lead=("→ ", "bold"))


def _print_headline(pen: Pen, report: Report) -> None:
    run = report.run
    about: list[Part] = [(summary.run_title(run), "bold")]
    if summary.run_title(run) != run.id:
        about.append((run.id, "dim"))
    if run.status != "complete" and run.kind != "live":
        about.append((words.RUN_STATUSES[run.status], "yellow"))
    if run.judge_calibrated:
        about.append((Text("judge calibrated", "评审模型已校准"), "green"))
    pen.line(*dotted(about))
    pen.line(summary.scored(report), words.COLON, *dotted([*summary.verdict_counts(report)]))
    row: list[Part] = []
    for each in figures.headline(report):
        parts: list[Part] = [each.title, " ", (each.badge, "bold"), (words.chain(" (", each.basis, ")"), "dim")]
        if row and pen.styled(*row, *parts).cell_len + 3 > pen.console.width:
            pen.line(*row)
            row = []
        row += [(" · ", "dim"), *parts] if row else parts
    pen.line(*row)
    if report.comparison and (moved := changes.summary(report.comparison)):
        pen.line(moved)


def _print_group(pen: Pen, run: Run, group: FailureGroup, full: bool) -> None:
    badge = summary.group_badge(group)
    mark = words.Badge(words.chain("? " if group.layer is None else "✗ "), badge.tone)
    pen.line()
    pen.line(*dotted([(group.cause, "bold"), badge, (summary.group_size(group), "dim")]), lead=mark)
    for example in group.examples if full else group.examples[:1]:
        message = example.message.say(pen.lang)
        place = words.chain(example.trial, summary.example_call(example), words.COLON)
        pen.line((place, "dim"), message if full else one_line(message, 400), indent=2)
        pen.diff(example.diff if full else example.diff[:4], 4)
        pen.command(trial_command(run, example.trial), 2)
    if full:
        if group.tasks:
            tasks = words.listed(group.tasks, 20, group.task_count)
            pen.line((words.chain(Text("Tasks", "任务"), words.COLON, tasks), "dim"), indent=2)
        pen.line(
            summary.group_fix(group), *([Text(". ", "。"), joined(group.evidence)] if group.evidence else []), indent=2
        )


def _print_notes(pen: Pen, report: Report, full: bool) -> None:
    advice = [each.text for each in (report.advice if full else report.advice[:_ADVICE])]
    warnings = summary.warnings(report)
    if advice or warnings:
        pen.line()
    for text in advice:
        pen.line(text, lead=("→ ", "dim"))
    for text in warnings:
        pen.line(text, lead=("! ", "yellow"))
