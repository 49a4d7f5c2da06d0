"""The tables and sentences of a comparison and of a ranking, which every format shares."""

from roadtest.analysis.results import UNKNOWN, WHOLE, Comparison, Growth, Ranking, Report, SliceChange, TaskChange
from roadtest.core.text import Text
from roadtest.ui.report import figures, words
from roadtest.ui.report.tables import TASK
from roadtest.ui.report.view import Table
from roadtest.ui.report.words import Badge, Words

BASELINE = Text("Baseline", "基线")
CANDIDATE = Text("Candidate", "候选版本")
CHANGE = Text("Change", "变化")
BROKE = Text("Tasks that broke", "变差的任务")
FIXED = Text("Tasks that were fixed", "已修复的任务")
_SHARED_TASKS = Text(
    "The rates below differ from each run's own: they count only the scored trials of the unedited tasks that both "
    "runs have, with the candidate's weights.",
    "下面的通过率与各次运行自己的不同：只统计两次运行共有且未经修改的任务中已评分的试验，并采用候选版本的权重。",
)


def title(comparison: Comparison) -> Text:
    old, new = _baseline_name(comparison), comparison.candidate
    return Text(f"{new} against baseline {old.en}", f"{new} 与基线 {old.zh} 的对比")


def _baseline_name(comparison: Comparison) -> Text:
    return words.chain(comparison.baseline, Text(" (partial)", "（部分运行）") if comparison.partial_baseline else "")


def summary(comparison: Comparison) -> Text | None:
    """The change in the whole run's pass rate, in one line."""
    whole = comparison.slices.get(WHOLE)
    if whole is None or whole.baseline is None or whole.candidate is None:
        return None
    old = _baseline_name(comparison)
    moved = f"{figures.percent(whole.baseline)} → {figures.percent(whole.candidate)}"
    tasks, status = words.count(whole.tasks, "shared task", "个共同任务"), status_text(whole)
    return Text(
        f"Against baseline {old.en}: {moved} on {tasks.en}, {status.en}",
        f"对比基线 {old.zh}：{tasks.zh}的通过率 {moved}，{status.zh}",
    )


def shared_tasks_note(before: Report, after: Report) -> Text | None:
    """Explains the compared pass rates, if they do not read the same as those of the two whole runs."""
    whole = after.comparison.slices.get(WHOLE) if after.comparison else None
    if whole is None or not whole.tasks:
        return None
    own = [figures.share(each.metrics.get("pass_rate", UNKNOWN).value) for each in (before, after)]
    return None if own == [figures.share(whole.baseline), figures.share(whole.candidate)] else _SHARED_TASKS


def other_decision_note(own: Report) -> Text:
    """Explains why a comparison's decision is not the one in the candidate's own report."""
    decision = words.DECISIONS[own.gate.status].text
    return Text(
        f"This decision holds only against the baseline chosen here. The candidate's own report says {decision.en}.",
        f"此结论只针对这里选择的基线。候选版本自己的报告结论为“{decision.zh}”。",
    )


def status_text(change: SliceChange) -> Text:
    return words.chain(words.CHANGES[change.status], Text(" (", "（"), evidence(change), Text(")", "）"))


def evidence(change: SliceChange) -> Text:
    """Gives a change's p-value, or else the smallest drop that the data could have shown."""
    if change.status != "inconclusive" and change.p_value is not None:
        return words.chain(figures.p_value(change.p_value))
    if change.detectable_drop is None:
        return Text("too few trials to show any drop", "样本太少，无法检出任何下降")
    points = f"{change.detectable_drop * 100:.0f}"
    return Text(f"a drop of {points} points would show", f"可检出 {points} 个百分点以上的下降")


def slice_name(name: str) -> Words:
    return Text("all", "全部") if name == WHOLE else name


def slice_table(comparison: Comparison) -> Table:
    rows: list[list[Words]] = [
        [
            slice_name(name),
            words.chain(figures.share(change.baseline), f" (n={change.baseline_n:,})"),
            words.chain(figures.share(change.candidate), f" (n={change.candidate_n:,})"),
            words.CHANGES[change.status],
            evidence(change),
        ]
        for name, change in comparison.slices.items()
    ]
    headers: list[Words] = [Text("Slice", "切片"), BASELINE, CANDIDATE, CHANGE, Text("Evidence", "依据")]
    return Table(Text("Pass rate against the baseline", "通过率与基线对比"), headers, rows, (1, 2))


def passes(change: TaskChange) -> str:
    return f"{change.baseline_passes}/{change.baseline_n} → {change.candidate_passes}/{change.candidate_n}"


def task_tables(comparison: Comparison, limit: int) -> list[Table]:
    passed = Text("Passed", "通过")
    broke: list[list[Words]] = [[each.task, passes(each), _divergence(each)] for each in comparison.broke[:limit]]
    fixed: list[list[Words]] = [[each.task, passes(each)] for each in comparison.fixed[:limit]]
    where = Text("Where it leaves a passing trace", "与通过轨迹的首个分歧")
    return [
        Table(BROKE, [TASK, passed, where], broke, (1,), _rest(comparison.broke, limit)),
        Table(FIXED, [TASK, passed], fixed, (1,), _rest(comparison.fixed, limit)),
    ]


def detail_tables(comparison: Comparison) -> list[Table]:
    """Returns the tables of confirmation trials, of growth, and of the versions that differ."""
    confirmations: list[list[Words]] = [
        [each.task, f"{each.passes}/{each.n}", words.OUTCOMES[each.outcome]] for each in comparison.confirmations
    ]
    growth = [_growth_row(each) for each in comparison.growth if (each.baseline, each.candidate) != (None, None)]
    versions: list[list[Words]] = [
        [words.VERSIONS.get(key, key), old or words.UNKNOWN, new or words.UNKNOWN]
        for key, (old, new) in comparison.versions.items()
    ]
    return [
        Table(
            Text("Suspected breaks, tried again", "疑似退步的复测"),
            [TASK, Text("Fresh trials passed", "复测通过"), Text("Outcome", "结论")],
            confirmations,
            (1,),
        ),
        Table(
            Text("Mean for a trial", "每次试验的平均开销"),
            [Text("Measure", "项目"), BASELINE, CANDIDATE, CHANGE, Text("Grew most in", "增长最多的任务")],
            growth,
            (1, 2, 3),
        ),
        Table(Text("Versions that differ", "版本差异"), [Text("Part", "组成部分"), BASELINE, CANDIDATE], versions),
    ]


def notes(comparison: Comparison) -> list[Text]:
    """Lists the tasks that are not yet settled, and those that the comparison leaves out."""
    return _lists(
        (Text("Suspected breaks, not yet settled", "疑似退步，尚待复测"), comparison.suspects),
        (Text("Added, so not compared", "新增的任务（未参与对比）"), comparison.added),
        (Text("Edited, so not compared", "修改过的任务（未参与对比）"), comparison.edited),
        (Text("Only in the baseline", "仅基线中有的任务"), comparison.removed),
    )


def ranking_tables(ranking: Ranking) -> list[Table]:
    """Returns the standings, and then the other metrics with a column for each run."""
    standings = ranking.standings
    rows: list[list[Words]] = []
    for each in standings:
        rate = figures.figure("pass_rate", each.pass_rate)
        name = each.name if each.agent in (None, each.name) else f"{each.name} ({each.agent})"
        events = Badge(words.chain(f"{each.safety_events:,}"), "bad" if each.safety_events else "plain")
        rows.append(
            [
                str(each.rank),
                name,
                words.decision_badge(each.gate, partial=each.partial),
                rate.value,
                rate.basis,
                events,
            ]
        )
    headers: list[Words] = ["#", Text("Run", "运行"), Text("Gate", "门禁"), figures.title("pass_rate"), ""]
    tasks = words.count(ranking.tasks, "shared task", "个共同任务")
    heading = Text(f"Ranking on {tasks.en}", f"基于 {tasks.zh}的排名")
    note = Text("Runs share a rank when the data cannot tell them apart.", "数据不足以区分高下的运行，名次并列。")
    names = dict.fromkeys(name for each in standings for name, it in each.metrics.items() if it.value is not None)
    details: list[list[Words]] = [
        [figures.title(name), *(figures.figure(name, each.metrics.get(name, UNKNOWN)).value for each in standings)]
        for name in names
        if name not in ("pass_rate", "safety_events")
    ]
    columns: list[Words] = [Text("Metric", "指标"), *(each.name for each in standings)]
    return [
        Table(heading, [*headers, figures.title("safety_events")], rows, (0, 3, 5), note),
        Table(Text("Side by side", "逐项对比"), columns, details, tuple(range(1, len(columns)))),
    ]


def ranking_notes(ranking: Ranking) -> list[Text]:
    return _lists(
        (Text("Passed by no run, so check the task itself", "所有运行都未通过，请检查任务本身"), ranking.never_passed),
        (Text("Left out, as not every run scored them unedited", "未参与排名（并非每次运行都有）"), ranking.left_out),
    )


def _divergence(change: TaskChange) -> Words:
    text = change.divergence.text if change.divergence else change.no_divergence or ""
    return text if change.utterance is None else words.chain(words.phrasing(change.utterance), words.COLON, text)


def _growth_row(growth: Growth) -> list[Words]:
    return [
        words.MEASURES[growth.measure],
        figures.measure(growth.measure, growth.baseline),
        figures.measure(growth.measure, growth.candidate),
        "–" if growth.change is None else f"{growth.change:+.0%}",
        words.series(
            [words.chain(task, " +", figures.measure(growth.measure, by)) for task, by in growth.tasks.items()][:3]
        ),
    ]


def _rest(changes: list[TaskChange], limit: int) -> Text | None:
    return words.more(len(changes) - limit) if len(changes) > limit else None


def _lists(*named: tuple[Text, list[str]]) -> list[Text]:
    return [words.chain(label, words.COLON, words.listed(names, 10)) for label, names in named if names]
