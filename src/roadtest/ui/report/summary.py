"""The sentences that head a report, which every format shares."""

from collections.abc import Iterator
from datetime import datetime

from roadtest.analysis.diagnosis import fix_first, layer_name
from roadtest.analysis.results import UNKNOWN, Example, FailureGroup, Gate, Obligation, Report
from roadtest.analysis.wording import percent
from roadtest.core.run import Run, Selection
from roadtest.core.text import Text, joined
from roadtest.ui.report import words
from roadtest.ui.report.view import Decision
from roadtest.ui.report.words import Badge

_MAX_BROKEN = 5


def gate_decision(gate: Gate, run: Run | None, conclusion: Text | None = None, *, full: bool = False) -> Decision:
    """Describes a run's decision. Unless `full`, only the first few broken obligations are shown."""
    limit = None if full else _MAX_BROKEN
    return Decision(gate, words.DECISIONS[gate.status], _meaning(gate, run), conclusion, limit)


def _meaning(gate: Gate, run: Run | None) -> Text:
    if gate.status == "passed" and run is not None and run.is_partial:
        return Text("but only a part of the suite was run", "但只运行了套件的一部分")
    return words.MEANINGS[gate.status]


def probe_decision(gate: Gate, meaning: Text) -> Decision:
    """Describes a probe's decision. A probe does not rule on a release, so it says Failed rather than Blocked."""
    badge = Badge(Text("Failed", "未通过"), "bad") if gate.status == "blocked" else words.DECISIONS[gate.status]
    return Decision(gate, badge, meaning)


def reason_text(reason: Obligation) -> Text:
    """Writes an obligation on one line, with its next step if it has one."""
    step = reason.next_step
    return reason.text if step is None else words.chain(reason.text, Text(". ", "。"), words.NEXT_STEP, step)


def decision(gate: Gate, run: Run) -> Text:
    return words.chain(words.DECISIONS[gate.status], words.COLON, _meaning(gate, run))


def partial(run: Run) -> Badge | None:
    """Marks a partial run, and says why it is one."""
    reasons = list(_selected(run.selection)) if run.is_narrowed else []
    if run.is_unfinished:
        reasons.append(words.RUN_STATUSES[run.status])
    if run.is_partly_imported:
        reasons.append(Text("only some trials were imported", "仅导入了部分试验"))
    return Badge(words.chain(words.PARTIAL, words.COLON, words.series(reasons)), "warn") if reasons else None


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
    if selection.shard:
        number, count = selection.shard
        yield Text(f"shard {number} of {count}", f"第 {number} 个分片，共 {count} 个")


def pass_rate_note(report: Report) -> Text | None:
    """Explains the pass rate, if it does not read the same as passes divided by scored trials."""
    rate, passes, scored = report.metrics.get("pass_rate", UNKNOWN), report.verdicts["pass"], report.scored
    if rate.value is None or not scored or percent(rate.value) == (counted := percent(passes / scored)):
        return None
    tasks = [task for task in report.tasks.values() if task.scored]
    causes = []
    if len({task.weight for task in tasks}) > 1:
        causes.append(Text("some tasks have more weight", "各任务的权重不同"))
    if len({task.scored for task in tasks}) > 1 or sum(task.scored for task in tasks) < scored:
        causes.append(Text("tasks have different numbers of scored trials", "各任务已评分的试验数不同"))
    if rate.n > scored:
        causes.append(
            Text("a trial whose checks could not be evaluated counts as not passed", "检查无法评估的试验按未通过计")
        )
    why, shown = joined(causes, " and ", "，且"), percent(rate.value)
    return Text(
        f"{passes:,} of {scored:,} trials is {counted}, but the pass rate is {shown}: "
        f"it is a mean over tasks, and {why.en}.",
        f"按试验计为 {passes:,}/{scored:,}（{counted}），而通过率为 {shown}：通过率是各任务的平均值，{why.zh}。",
    )


def verdict_counts(report: Report) -> list[Badge]:
    """Counts each verdict that occurs, then the trials that never ran, and adds the `run_notes`."""
    counts = [
        Badge(Text(f"{number:,} {badge.text.en}", f"{badge.text.zh} {number:,}"), badge.tone)
        for verdict, number in report.verdicts.items()
        if number and (badge := words.VERDICTS[verdict])
    ]
    if missing := not_run(report):
        counts.append(Badge(Text(f"{missing:,} not run", f"未运行 {missing:,}"), "warn"))
    return counts + [Badge(note, "plain") for note in run_notes(report)]


def run_notes(report: Report) -> list[Text]:
    """Says what was replayed, how many repeats were chosen, and how many attempts were retried."""
    notes = []
    if (calls := report.model_calls) and report.run.recorded_at:
        day, both = report.run.recorded_at[:10], words.live_and_replayed(calls.live, calls.replayed)
        notes.append(Text(f"model calls: {both.en} from a recording of {day}", f"模型调用：{both.zh}（录制于 {day}）"))
    if report.auto_repeats:
        notes.append(report.auto_repeats.text)
    if report.lost_attempts:
        lost = words.count(report.lost_attempts, "lost attempt", "次尝试")
        notes.append(Text(f"{lost.en} tried again", f"{lost.zh}因故障重试"))
    return notes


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
