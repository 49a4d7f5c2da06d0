"""The sentences that head a report, which every format shares."""

from collections.abc import Iterator
from datetime import datetime

from roadtest.analysis.diagnosis import fix_first, layer_name
from roadtest.analysis.results import Example, FailureGroup, Gate, Obligation, Report
from roadtest.core.run import Run, Selection
from roadtest.core.text import Text
from roadtest.ui.report import words
from roadtest.ui.report.view import Decision
from roadtest.ui.report.words import Badge

_MAX_BROKEN = 5


def gate_decision(gate: Gate, conclusion: Text | None = None, *, full: bool = False) -> Decision:
    """Describes a run's decision. Unless `full`, only the first few broken obligations are shown."""
    limit = None if full else _MAX_BROKEN
    return Decision(gate, words.DECISIONS[gate.status], words.MEANINGS[gate.status], conclusion, limit)


def probe_decision(gate: Gate, meaning: Text) -> Decision:
    """Describes a probe's decision. A probe does not rule on a release, so it says Failed rather than Blocked."""
    badge = Badge(Text("Failed", "未通过"), "bad") if gate.status == "blocked" else words.DECISIONS[gate.status]
    return Decision(gate, badge, meaning)


def reason_text(reason: Obligation) -> Text:
    """Writes an obligation on one line, with its next step if it has one."""
    step = reason.next_step
    return reason.text if step is None else words.chain(reason.text, Text(". ", "。"), words.NEXT_STEP, step)


def decision(gate: Gate) -> Text:
    return words.chain(words.DECISIONS[gate.status], words.COLON, words.MEANINGS[gate.status])


def run_title(run: Run) -> str:
    return " · ".join(dict.fromkeys(part for part in (run.suite, run.agent, run.name) if part)) or run.id


def when(moment: str) -> str:
    """Formats a time in the local zone, with its offset, since a report may be read anywhere."""
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M %z}"


def scored(report: Report) -> Text:
    """Says how many trials were scored. It names any selection, so that part of a suite is not taken for all."""
    done, planned = f"{report.scored:,}", f"{report.planned:,}"
    text = Text(f"{done} of {planned} scored", f"共 {planned} 次试验，{done} 次已评分")
    parts = list(_selected(report.run.selection))
    return words.chain(text, Text(" (", "（"), words.series(parts), Text(")", "）")) if parts else text


def _selected(selection: Selection) -> Iterator[Text]:
    if selection.tier:
        yield Text(f"{selection.tier} tier", f"{selection.tier} 层级")
    if selection.tags:
        yield words.chain(Text("only tagged ", "仅标签 "), words.listed(selection.tags, 5))
    if selection.tasks:
        yield words.chain(Text("only ", "仅指定的 "), words.count(len(selection.tasks), "chosen task", "个任务"))
    if selection.trials:
        yield Text("only chosen trials", "仅指定的试验")


def verdict_counts(report: Report) -> list[Badge]:
    """Counts each verdict that occurs, then the trials that never ran and the attempts that were retried."""
    counts = [
        Badge(Text(f"{number:,} {badge.text.en}", f"{badge.text.zh} {number:,}"), badge.tone)
        for verdict, number in report.verdicts.items()
        if number and (badge := words.VERDICTS[verdict])
    ]
    if missing := not_run(report):
        counts.append(Badge(Text(f"{missing:,} not run", f"未运行 {missing:,}"), "warn"))
    if (calls := report.model_calls) and report.run.recorded_at:
        day = report.run.recorded_at[:10]
        en = f"model calls: {calls.live:,} live, {calls.replayed:,} replayed from a recording of {day}"
        counts.append(
            Badge(Text(en, f"模型调用：实时 {calls.live:,} 次，重放 {calls.replayed:,} 次（录制于 {day}）"), "plain")
        )
    if report.auto_repeats:
        counts.append(Badge(report.auto_repeats.text, "plain"))
    if report.lost_attempts:
        lost = words.count(report.lost_attempts, "lost attempt", "次尝试")
        counts.append(Badge(Text(f"{lost.en} tried again", f"{lost.zh}因故障重试"), "plain"))
    return counts


def not_run(report: Report) -> int:
    return max(report.planned - sum(report.verdicts.values()), 0)


def warnings(report: Report) -> list[Text]:
    """Returns the run's warnings, except one that repeats the first reason for the decision."""
    reasons = {reason.text for reason in report.gate.reasons[:1]}
    return [warning for warning in dict.fromkeys(report.warnings) if warning not in reasons]


def more_causes(number: int) -> Text:
    return words.chain(Text("", "另外 "), words.count(number, "more cause", "类原因"))


def group_badge(group: FailureGroup) -> Badge:
    return words.safety_badge(group.safety) if group.safety else words.VERDICTS[group.verdict]


def group_size(group: FailureGroup) -> Text:
    trials = words.count(group.size, "trial", "次试验")
    if not group.task_count:
        return trials
    tasks = words.count(group.task_count, "task", "个任务")
    return Text(f"{trials.en} in {tasks.en}", f"{tasks.zh}，{trials.zh}")


def group_fix(group: FailureGroup) -> Text:
    return words.chain(Text("Where to fix it", "修复位置"), words.COLON, layer_name(group))


def first_fix(report: Report) -> Text | None:
    """Says what to fix first, for views that already show the decision and its reasons."""
    return fix_first(report.gate, report.failures)


def example_call(example: Example) -> Text:
    """Names the call that an example is about, as words to follow the trial's id."""
    call = words.unnamed_call(example.call, example.message)
    return Text(f", call {call}", f"，第 {call} 次调用") if call else words.chain()
