"""Markdown for a pull-request comment: the decision on the first screen, the rest folded, and never too long."""

from collections.abc import Iterator

from roadtest.analysis.results import Comparison, FailureGroup, Report
from roadtest.core.commands import trial_command
from roadtest.core.escape import code_block, code_span, command, cut, prose
from roadtest.core.run import Run
from roadtest.core.text import Lang, Text, joined
from roadtest.report import changes, figures, summary, tables, words
from roadtest.report.tables import Table
from roadtest.report.words import Words, say

LIMIT = 60_000
"""In UTF-8 bytes. GitHub takes 65,536 characters, and the workflow may want to add a link."""

_ICONS = {"passed": "✅", "blocked": "⛔", "undecided": "⚠️"}
_REASONS = 5
_OPEN_GROUPS = 3
_GROUPS = 15
_ROWS = 40


def render_markdown(report: Report, lang: Lang) -> str:
    page = _Page(lang)
    whole = code_span(command("report", report.run.id, "--format", "html"))
    footer = Text(f"Every trace and figure: {whole}", f"完整的轨迹与数据：{whole}").say(lang)
    dropped = Text("Some parts were left out to fit a comment.", "为适应评论的长度限制，部分内容已省略。").say(lang)
    room = LIMIT - len(f"{dropped}\n\n{footer}\n".encode())
    kept, whole_fits = [], True
    for block in filter(None, page.blocks(report)):
        if (size := len(block.encode()) + 2) <= room:
            kept.append(block)
            room -= size
        else:
            whole_fits = False
    return "\n\n".join([*kept, *([] if whole_fits else [dropped]), footer]) + "\n"


class _Page:
    """Makes blocks that each stand alone, so that any can be left out."""

    def __init__(self, lang: Lang) -> None:
        self.lang = lang

    def blocks(self, report: Report) -> Iterator[str]:
        yield from self.first_screen(report)
        if report.failures:
            yield f"### {self.text(words.FAILURES)}"
        yield from (self.group(report.run, group) for group in report.failures[:_OPEN_GROUPS])
        if rest := report.failures[_OPEN_GROUPS:]:
            groups = [self.group(report.run, group) for group in rest[:_GROUPS]]
            more = self.text(words.more(len(rest) - _GROUPS)) if len(rest) > _GROUPS else ""
            yield self.folded(summary.more_causes(len(rest)), *groups, more)
        if report.comparison:
            yield self.comparison(report.comparison, report.run)
        yield self.folded(words.ADVICE, self.items([each.text for each in report.advice], _ROWS))
        yield self.folded(Text("Every metric", "全部指标"), *map(self.table, tables.metric_tables(report)))
        slices = [tables.threshold_table(report.gate), *tables.slice_tables(report)]
        yield self.folded(Text("Thresholds and slices", "阈值与切片"), *map(self.table, slices))
        rest_tables = [tables.task_table(report, _ROWS), tables.usage_table(report), tables.version_table(report)]
        yield self.folded(Text("Tasks, spending and versions", "任务、花费与版本"), *map(self.table, rest_tables))

    def first_screen(self, report: Report) -> Iterator[str]:
        yield f"## {_ICONS[report.gate.status]} {self.text(summary.decision(report.gate))}"
        yield self.items([reason.text for reason in report.gate.reasons], _REASONS)
        if fix := summary.first_fix(report):
            yield f"> {self.text(fix, 600)}"
        counts = words.chain(summary.scored(report), words.COLON, words.series(summary.verdict_counts(report)))
        yield f"{code_span(summary.run_title(report.run))} · {self.text(counts)}"
        headline = figures.headline(report)
        cells = [f"**{self.text(each.value)}** ({self.text(each.basis)})" for each in headline]
        yield "\n".join(map(_row, ([self.text(each.title) for each in headline], ["---"] * len(cells), cells)))
        if report.comparison and (moved := changes.summary(report.comparison)):
            yield self.text(moved)
        yield self.items([words.chain("⚠️ ", warning) for warning in summary.warnings(report)], _REASONS)

    def group(self, run: Run, group: FailureGroup) -> str:
        about = " · ".join([self.text(summary.group_badge(group)), self.text(summary.group_size(group))])
        lines = [f"#### {self.text(group.cause)}", f"{about} · {self.text(summary.group_fix(group))}"]
        for example in group.examples[:1]:
            place = words.chain(cut(example.trial, 200), summary.example_call(example))
            detail = [f"# {say(place, self.lang)}", cut(example.message.say(self.lang), 400)]
            detail += [cut(line, 200) for line in example.diff[:5]]
            lines.append(code_block("\n".join([*detail, "", cut(trial_command(run, example.trial), 1000)])))
        if group.evidence:
            lines.append(self.text(joined(group.evidence)))
        return "\n\n".join(lines)

    def comparison(self, comparison: Comparison, run: Run) -> str:
        parts = [
            changes.slice_table(comparison),
            *changes.task_tables(comparison, 20),
            *changes.detail_tables(comparison),
        ]
        settle = code_block(cut(comparison.settle_command, 2000), "sh") if comparison.settle_command else ""
        notes = self.items(changes.notes(comparison), _ROWS)
        return self.folded(Text("Against the baseline", "与基线对比"), *map(self.table, parts), notes, settle)

    def table(self, table: Table) -> str:
        if not table.rows:
            return f"#### {self.text(table.title)}\n\n{self.text(table.note, 1000)}" if table.note else ""
        rule = ["--:" if place in table.numeric else "---" for place in range(len(table.headers))]
        header, *rows = ([self.text(each, 200) for each in row] for row in (table.headers, *table.rows[:_ROWS]))
        parts = [f"#### {self.text(table.title)}", "\n".join(map(_row, (header, rule, *rows)))]
        if len(table.rows) > _ROWS:
            parts.append(self.text(words.more(len(table.rows) - _ROWS)))
        return "\n\n".join([*parts, self.text(table.note, 1000)] if table.note else parts)

    def items(self, texts: list[Text], most: int) -> str:
        shown = [*texts[:most], words.more(len(texts) - most)] if len(texts) > most else texts
        return "\n".join(f"- {self.text(text, 500)}" for text in shown)

    def folded(self, title: Text, *blocks: str) -> str:
        """`title` goes into HTML as it is, so it must be our own words."""
        body = "\n\n".join(filter(None, blocks))
        return body and f"<details><summary>{title.say(self.lang)}</summary>\n\n{body}\n\n</details>"

    def text(self, text: Words, limit: int = 300) -> str:
        return prose(say(text, self.lang), limit)


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"
