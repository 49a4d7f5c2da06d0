"""The pages of one run: for the terminal, for a pull-request comment, and for a single trial."""

from collections.abc import Iterator

from roadtest.analysis.results import Comparison, FailureGroup, Report
from roadtest.core.commands import can_rerun, trial_command
from roadtest.core.escape import command, one_line
from roadtest.core.run import Run
from roadtest.core.text import Text, cut, joined
from roadtest.core.trial import Trial
from roadtest.ui.report import changes, figures, summary, tables, words
from roadtest.ui.report.comparison_pages import change_blocks, partial_mark
from roadtest.ui.report.timeline import attempt_title, spending, timeline, trial_facts
from roadtest.ui.report.view import (
    BLANK,
    Block,
    Bullets,
    Code,
    Command,
    Diff,
    Inline,
    Item,
    Page,
    Section,
    Span,
    Steps,
    Tile,
    Tiles,
    dotted,
    line,
    muted,
    strong,
    warning,
)
from roadtest.ui.report.words import Badge, chain

_SCREEN_GROUPS = 4
_SCREEN_ADVICE = 2
_COMMENT_OPEN_GROUPS = 3
_COMMENT_FOLDED_GROUPS = 15
_MAX_STATE_CHANGES = 200


def run_page(report: Report, *, full: bool = False, decision: bool = True) -> Page:
    """A run on about one screen, or with `full` every failure group, metric, slice and task."""
    run, comparison = report.run, report.comparison
    blocks: list[Block] = [
        line(summary.scored(report), words.COLON, *dotted(summary.verdict_counts(report))),
        Tiles(_headline(report)),
        *_rate_notes(report),
    ]
    if full:
        blocks += [*tables.metric_tables(report), *tables.slice_tables(report), tables.task_table(report, 500)]
        blocks += [tables.usage_table(report), tables.version_table(report)]
    if comparison and (full or comparison.broke or comparison.suspects):
        blocks += change_blocks(comparison, full=full)
    groups = report.failures if full else report.failures[:_SCREEN_GROUPS]
    blocks += [_failure_item(run, group, full=full) for group in groups]
    if rest := len(report.failures) - len(groups):
        more = chain(summary.more_causes(rest), Text(" in the full report:", "见完整报告："))
        blocks += [BLANK, line(muted(more)), Command(command("report", run.id), 2)]
    advice = [each.text for each in (report.advice if full else report.advice[:_SCREEN_ADVICE])]
    warnings = summary.warnings(report)
    if advice or warnings:
        blocks += [BLANK, Bullets(advice), *map(warning, warnings)]
    fix = summary.first_fix(report)
    if not decision and fix:
        blocks.append(line(strong(fix), indent=1, lead=strong("→ ")))
    return Page(
        title=_title(run),
        blocks=blocks,
        decision=summary.gate_decision(report.gate, run, fix, full=full) if decision else None,
    )


def _title(run: Run) -> list[Inline]:
    parts: list[Inline] = [strong(summary.run_title(run))]
    if summary.run_title(run) != run.id:
        parts.append(muted(run.id))
    parts += partial_mark(run)
    if run.judge_calibrated:
        parts.append(Span(Text("judge calibrated", "评审模型已校准"), "good"))
    return dotted(parts)


def _headline(report: Report) -> list[Tile]:
    return [Tile(each.title, each.badge, each.basis) for each in figures.headline(report)]


def _rate_notes(report: Report) -> Iterator[Block]:
    if note := summary.pass_rate_note(report):
        yield line(muted(note))
    if report.comparison and (moved := changes.summary(report.comparison)):
        yield line(moved)


def _failure_item(run: Run, group: FailureGroup, *, full: bool) -> Item:
    blocks: list[Block] = []
    for example in group.examples if full else group.examples[:1]:
        text = example.message
        message = text if full else Text(one_line(text.en, 400), one_line(text.zh, 400))
        blocks += [
            line(muted(chain(example.trial, summary.example_call(example), words.COLON)), message),
            Diff(example.diff if full else example.diff[:4], of_check=True),
            Command(trial_command(run, example.trial)),
        ]
    if full and group.tasks:
        tasks = words.listed(group.tasks, 20, group.task_count)
        blocks.append(line(muted(chain(Text("Tasks", "任务"), words.COLON, tasks))))
    if full:
        evidence = [Text(". ", "。"), joined(group.evidence)] if group.evidence else []
        blocks.append(line(summary.group_fix(group), *evidence))
    badge = summary.group_badge(group)
    mark = Badge(chain("? " if group.layer is None else "✗ "), badge.tone)
    return Item(dotted([strong(group.cause), badge, muted(summary.group_size(group))]), blocks, mark)


def comment_page(report: Report) -> Page:
    """A run as a pull-request comment: the decision and the main failures are open, and the rest is folded."""
    run, failures = report.run, report.failures
    counts = chain(summary.scored(report), words.COLON, words.series(summary.verdict_counts(report)))
    blocks: list[Block] = [
        *_rate_notes(report),
        Section(words.FAILURES, [_comment_item(run, group) for group in failures[:_COMMENT_OPEN_GROUPS]]),
    ]
    if rest := failures[_COMMENT_OPEN_GROUPS:]:
        items: list[Block] = [_comment_item(run, group) for group in rest[:_COMMENT_FOLDED_GROUPS]]
        if len(rest) > len(items):
            items.append(line(words.more(len(rest) - len(items))))
        blocks.append(Section(summary.more_causes(len(rest)), items, folded=True))
    if report.comparison:
        blocks.append(_comment_comparison(report.comparison))
    slices = [tables.threshold_table(report.gate), *tables.slice_tables(report)]
    details = [tables.task_table(report, 40), tables.usage_table(report), tables.version_table(report)]
    blocks += [
        Section(words.ADVICE, [Bullets([each.text for each in report.advice])], folded=True),
        Section(Text("Every metric", "全部指标"), tables.metric_tables(report), folded=True),
        Section(Text("Thresholds and slices", "阈值与切片"), slices, folded=True),
        Section(Text("Tasks, spending and versions", "任务、花费与版本"), details, folded=True),
    ]
    whole = Span(command("report", run.id, "--format", "html"), "code")
    return Page(
        title=dotted([Span(summary.run_title(run), "code"), *partial_mark(run), counts]),
        totals=_headline(report),
        warnings=summary.warnings(report),
        blocks=blocks,
        decision=summary.gate_decision(report.gate, run, summary.first_fix(report)),
        footer=[line(Text("Every trace and figure: ", "完整的轨迹与数据："), whole)],
    )


def _comment_item(run: Run, group: FailureGroup) -> Item:
    blocks: list[Block] = [
        line(*dotted([summary.group_badge(group), summary.group_size(group), summary.group_fix(group)]))
    ]
    for example in group.examples[:1]:
        place = chain("# ", cut(example.trial, 200), summary.example_call(example))
        message = Text(cut(example.message.en, 400), cut(example.message.zh, 400))
        diff = [cut(each, 200) for each in example.diff[:5]]
        blocks.append(Code([place, message, *diff, "", trial_command(run, example.trial)]))
    if group.evidence:
        blocks.append(line(joined(group.evidence)))
    return Item([group.cause], blocks)


def _comment_comparison(comparison: Comparison) -> Section:
    blocks: list[Block] = [
        changes.slice_table(comparison),
        *changes.task_tables(comparison, 20),
        *changes.detail_tables(comparison),
        Bullets(changes.notes(comparison)),
    ]
    if comparison.settle_command:
        blocks.append(Command(comparison.settle_command))
    return Section(Text("Against the baseline", "与基线对比"), blocks, folded=True)


def trial_page(run: Run, trial: Trial) -> Page:
    """One trial: the conversation and calls in order, each finding at its call, and what changed in the world."""
    blocks: list[Block] = []
    if (task := run.tasks.get(trial.task or "")) and task.intent:
        blocks.append(line(task.intent))
    facts = [muted(fact) for fact in (*trial_facts(run, trial), *spending(trial.trace))]
    blocks += [line(*dotted(facts)), BLANK, Steps(timeline(trial, chars=20_000))]
    if state := trial.trace.state:
        changed: list[Block] = [Diff([str(each) for each in state.changes[:_MAX_STATE_CHANGES]], of_check=False)]
        if not state.changes:
            changed.append(line(muted(words.NO_CHANGE), indent=2))
        if len(state.changes) > _MAX_STATE_CHANGES:
            changed.append(line(muted(words.more(len(state.changes) - _MAX_STATE_CHANGES)), indent=2))
        blocks.append(Section(words.STATE, changed))
    for number in range(1, len(trial.attempts) + 1):
        blocks.append(Section(attempt_title(trial, number), [Steps(timeline(trial, number))]))
    if can_rerun(run):
        blocks.append(Section(words.REPRODUCE, [Command(trial_command(run, trial.id), 2)]))
    title: list[Inline] = [strong(trial.id), "  ", strong(words.VERDICTS[trial.verdict]), muted(f" ({trial.verdict})")]
    return Page(title=title, blocks=blocks)
