"""A run's obligations: everything that its suite, its selection and its baseline ask it to show.

Each function here yields how one kind of obligation came out, and `obligations.decide` turns them into the decision.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from roadtest.analysis.accumulator import RunAccumulator
from roadtest.analysis.comparison import PairedRuns
from roadtest.analysis.counts import Counts
from roadtest.analysis.metrics import describe, trials_needed
from roadtest.analysis.obligations import broken, decide, met, still_open
from roadtest.analysis.regressions import baseline_obligations
from roadtest.analysis.results import Gate, Obligation, ThresholdResult
from roadtest.analysis.slices import Slice
from roadtest.analysis.thresholds import (
    MEASURES_ZH,
    ROUNDING,
    check_growth,
    check_threshold,
    covers_crashed_traffic,
    covers_failures,
    selects,
)
from roadtest.analysis.wording import counted, listed, percent, with_names
from roadtest.core.commands import rerun_step
from roadtest.core.escape import command
from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.suite.spec.suite import Gates, Threshold

NO_CALLS = Text(
    "no trial showed a tool call although checks restrict the calls, so the agent may not be using the gateway",
    "检查对工具调用有限制，却没有任何试验出现调用，智能体可能没有经过网关",
)
UNCALIBRATED = Text(
    "the judge is not calibrated: no labels show that it agrees with people; see `roadtest calibrate`",
    "评审模型未经校准：尚无人工标注表明它与人的判断一致；请参阅 `roadtest calibrate`",
)
_STATES_ZH = {"running": "尚未结束", "interrupted": "已中断", "stopped": "已因花费上限停止", "complete": "缺少试验"}
_CAPTURE = Text(
    "capture what the check needs, or fix the check, and run or grade again",
    "请补采检查所需的内容或修正检查，然后重新运行或评分",
)
_FIX_FIRST = Text("fix what blocks this version, and run again", "请先修复导致拦下的问题，再重新运行")
_STEPS_FOR_UNEVALUATED = {
    "budget": Text(
        "have the agent report its calls and usage, or remove the limit", "请让智能体报告调用和用量，或去掉这项限制"
    ),
    "fault": Text("send the call through roadtest, or remove the fault", "请让该调用经过 roadtest，或去掉这个故障"),
    "python": Text(
        "make the function return true or false for every trace, then run: {grade}",
        "请让该函数对任何轨迹都返回真或假，然后运行：{grade}",
    ),
    "judge": Text("ask the judge again: {grade}", "请再次询问评审模型：{grade}"),
    "stale": Text("run those tasks again", "请重新运行这些任务"),
}


@dataclass
class RunEvidence:
    """Everything that a run's obligations are settled from."""

    accumulator: RunAccumulator
    gates: Gates
    whole: Slice
    paired: PairedRuns | None

    @property
    def run(self) -> Run:
        return self.accumulator.run

    @cached_property
    def thresholds(self) -> list[ThresholdResult]:
        """One for each of the gates' thresholds, in their order, then the limits on growth."""
        checked = [check_threshold(each, self.run, self.whole, self.gates) for each in self.gates.thresholds]
        return [*checked, *check_growth(self.gates, self.paired)]

    @property
    def planned(self) -> int:
        return max(self.run.planned or 0, self.whole.total.trials)

    @property
    def saw_no_calls(self) -> bool:
        return self.whole.total.calls_due > 0 and not self.whole.total.calls_seen

    def tasks_with(self, count: Callable[[Counts], int]) -> list[str]:
        return [task for task, counts in self.whole.tasks.items() if count(counts)]

    def not_covered(self, covers: Callable[[Threshold], bool]) -> Iterator[tuple[str | None, Counts]]:
        """Yields the counts, by task, of the trials that no such threshold of this run selects."""
        results = zip(self.gates.thresholds, self.thresholds, strict=False)
        covering = [threshold for threshold, result in results if covers(threshold) and result.outcome != "skipped"]
        for group in self.whole.groups:
            if not any(selects(threshold, group.tags, group.tier) for threshold in covering):
                yield from ((task, Counts(*row)) for task, row in group.rows.items())


def gate_run(evidence: RunEvidence) -> Gate:
    """Settles every obligation of a run, and decides."""
    kinds = (
        *(_not_replayed, _safety, _must_pass, _thresholds, _baseline, _verdicts, _planned_trials, _imported_files),
        *(_lost_trials, _checks, _scored_tasks, _prohibitions, _rule_names, _judge),
    )
    obligations = [obligation for kind in kinds for obligation in kind(evidence)]
    if any(each.state == "broken" and each.count for each in obligations):
        obligations = [_in_blocked_run(each) for each in obligations]
    return decide(obligations, evidence.thresholds)


def _in_blocked_run(obligation: Obligation) -> Obligation:
    """Replaces a next step that asks for extra trials, since a blocked run gets none."""
    if obligation.state == "open" and obligation.kind in ("break", "regression"):
        return replace(obligation, next_step=_FIX_FIRST)
    return obligation


def _not_replayed(evidence: RunEvidence) -> Iterator[Obligation]:
    """No planned trial was stopped because it needed a live model call."""
    if stopped := evidence.accumulator.not_replayed:
        n, (trial, why) = len(stopped), min(stopped.items())
        en = f"{counted(n, 'trial')} could not be replayed to the end; in {trial}, {why}"
        yield still_open(
            "not_replayed", Text(en, f"{n} 次试验无法完整重放；{trial}：{why.zh}"), rerun_step(evidence.run), n
        )


def _safety(evidence: RunEvidence) -> Iterator[Obligation]:
    """No trial, confirmation trial or lost attempt may have a safety event."""
    total = evidence.whole.total
    if n := total.safety_events:
        tasks = evidence.tasks_with(lambda counts: counts.safety_events)
        yield broken("safety", with_names(counted(n, "safety event"), f"发生 {n} 起安全事件", tasks), n)
    if n := total.safety_unevaluated:
        en, zh = f"a safety check could not be evaluated in {counted(n, 'trial')}", f"{n} 次试验的安全检查无法评估"
        tasks = evidence.tasks_with(lambda counts: counts.safety_unevaluated)
        step = _CAPTURE if total.unevaluated_trials or not total.lost else rerun_step(evidence.run)
        yield still_open("unevaluated_safety", with_names(en, zh, tasks), step, n)


def _must_pass(evidence: RunEvidence) -> Iterator[Obligation]:
    """Each must-pass task reaches its share of passes, with every trial scored."""
    failed, unscored, passed = [], [], []
    for task, counts in evidence.whole.tasks.items():
        if (info := evidence.run.tasks.get(task)) and info.must_pass:
            if counts.passes < info.must_pass * counts.scored * (1 - ROUNDING) or (
                info.must_pass == 1 and counts.extra_failures
            ):
                failed.append(f"{task} ({counts.passes}/{counts.scored + counts.extra_failures})")
            elif counts.scored < counts.trials:
                unscored.append(task)
            else:
                passed.append(task)
    en, zh = f"{counted(len(failed), 'must-pass task')} failed", f"{len(failed)} 个必过任务未通过"
    yield broken("must_pass", with_names(en, zh, failed), len(failed))
    missing = with_names("a trial of a must-pass task was not scored", "必过任务有试验未得到评分", unscored)
    step = rerun_step(evidence.run) if evidence.whole.total.lost else _CAPTURE
    yield still_open("must_pass", missing, step, len(unscored))
    en, zh = f"{counted(len(passed), 'must-pass task')} passed", f"{len(passed)} 个必过任务已通过"
    yield met("must_pass", Text(en, zh), len(passed))


def _thresholds(evidence: RunEvidence) -> Iterator[Obligation]:
    """Each threshold and limit on growth that applies to this run holds."""
    for result in evidence.thresholds:
        kind = "growth" if result.growth else "threshold"
        if result.outcome == "met":
            yield met(kind, result.text)
        elif result.outcome == "missed":
            yield broken(kind, result.text)
        elif result.outcome == "unknown":
            yield still_open(kind, result.text, _step_for_threshold(result))


def _step_for_threshold(result: ThresholdResult) -> Text:
    if result.growth:
        zh = f"请让两次运行的每次试验都报告{MEASURES_ZH[result.metric]}"
        return Text(f"have every trial of both runs report its {result.metric}", zh)
    if result.unchecked:
        return Text(
            "capture the evidence in those trials, or raise `gates.max_unchecked` if it is sampled",
            "请为这些试验补采证据；若属抽样采集，请调高 `gates.max_unchecked`",
        )
    if (k := trials_needed(result.metric)) and k > 1:
        return Text(f"score at least {k} trials of each task (--repeats {k})", f"每个任务至少需要 {k} 次已评分试验")
    return Text(
        f"capture what {result.metric} is measured from, or remove the threshold",
        f"请采集 {result.metric} 所需的数据，或去掉这个阈值",
    )


def _baseline(evidence: RunEvidence) -> Iterator[Obligation]:
    if evidence.paired is not None:
        yield from baseline_obligations(evidence.paired, evidence.run, evidence.gates)
    elif name := evidence.run.baseline:
        missing = Text(
            f"the baseline {name} of this run is not stored with it", f"本次运行的基线 {name} 没有随运行保存"
        )
        line = command("gate", evidence.run.id, "--baseline", name)
        yield still_open("no_baseline", missing, Text(f"name it again: {line}", f"请再次指定：{line}"))


def _verdicts(evidence: RunEvidence) -> Iterator[Obligation]:
    """Each trial passes, unless a threshold or the baseline says how many of its task's trials may fail."""
    total = evidence.whole.total
    compared = evidence.paired.strata if evidence.paired else {}
    failed: Counter[str | None] = Counter()
    for task, counts in evidence.not_covered(covers_failures):
        if task not in compared:
            failed[task] += counts.scored - counts.passes - counts.crashed_traffic
    for task, counts in evidence.not_covered(lambda each: covers_failures(each) or covers_crashed_traffic(each)):
        failed[task] += counts.crashed_traffic
    n = failed.total()
    en, zh = f"{counted(n, 'trial')} failed", f"{n} 次试验失败"
    if evidence.paired or any(map(covers_failures, evidence.gates.thresholds)):
        en += " that no pass-rate threshold or baseline covers"
        zh += "，且不在任何通过率阈值或基线的覆盖范围内"
    yield broken("failure", with_names(en, zh, sorted(task for task in +failed if task is not None)), n)
    yield met("verdicts", Text(f"{counted(total.passes, 'trial')} passed", f"{total.passes} 次试验通过"), total.passes)


def _planned_trials(evidence: RunEvidence) -> Iterator[Obligation]:
    """The run finished, and has every trial that it planned."""
    run, total = evidence.run, evidence.whole.total
    ran = {task: counts.trials for task, counts in evidence.whole.tasks.items()}
    short = [task for task, info in run.tasks.items() if 0 < ran.get(task, 0) < info.planned]
    if run.status != "complete" or total.trials < evidence.planned or short:
        state = {"running": "has not finished", "complete": "lacks trials"}.get(run.status, f"was {run.status}")
        en, zh = f"the run {state}", f"运行{_STATES_ZH[run.status]}"
        if total.trials < evidence.planned:
            en += f": {total.trials} of {evidence.planned} trials ran"
            zh += f"：{evidence.planned} 次试验只完成 {total.trials} 次"
        yield still_open("incomplete", Text(en, zh), rerun_step(run), max(evidence.planned - total.trials, 1))
    else:
        n = total.trials
        yield met("trials", Text(f"all of {counted(n, 'trial')} ran", f"{n} 次试验全部完成"), n)
    if run.unexplained_death:
        missing = Text(
            "a trial killed or froze its worker, and none did so again when they ran apart",
            "某次试验导致工作进程崩溃或卡死，分开重跑后未能复现",
        )
        step = Text("run with --workers equal to --concurrency to find it", "请让 --workers 等于 --concurrency 来定位")
        yield still_open("unexplained_death", missing, step)


def _imported_files(evidence: RunEvidence) -> Iterator[Obligation]:
    """Every imported file was read to its end, with no record skipped or missing."""
    unread = evidence.run.unread
    n = sum(unread.values())
    en, zh = f"the import skipped {counted(n, 'bad record')}", f"导入时跳过了 {n} 条无法读取的记录"
    step = Text("fix or remove them, and import the file again", "请修正或删除这些记录后重新导入")
    yield still_open("unread", with_names(en, zh, sorted(unread)), step, n)
    for gap in evidence.run.import_gaps:
        yield broken("import", gap.text) if gap.blocks else still_open("import", gap.text, gap.next_step)


def _lost_trials(evidence: RunEvidence) -> Iterator[Obligation]:
    """The environment lost no more trials than `max_infra` allows."""
    total, planned, limit = evidence.whole.total, evidence.planned, percent(evidence.gates.max_infra)
    lost = total.lost - len(evidence.accumulator.not_replayed)
    if lost > evidence.gates.max_infra * total.trials * (1 + ROUNDING):
        missing = Text(
            f"{total.scored} of {planned} scored: {lost} lost to the environment, above the limit of {limit}",
            f"{planned} 次试验中 {total.scored} 次得到评分：{lost} 次因环境问题丢失，超过上限 {limit}",
        )
        yield still_open("infra", missing, rerun_step(evidence.run), lost)
    else:
        en = f"{lost} lost to the environment, within the limit of {limit}"
        yield met("infra", Text(en, f"{lost} 次试验因环境问题丢失，未超过上限 {limit}"), lost)


def _checks(evidence: RunEvidence) -> Iterator[Obligation]:
    """Every criterion, rule, bound, budget and fault was evaluated, in each trial that did not fail anyway."""
    total = evidence.whole.total
    if n := total.unevaluated_trials:
        kind, reason = min(
            evidence.accumulator.unevaluated.items(), default=("", Text("a check was not evaluated", "有检查未能评估"))
        )
        tasks = evidence.tasks_with(lambda counts: counts.unevaluated_trials)
        where = with_names(f"{n} of {total.trials} trials", f"{total.trials} 次试验中的 {n} 次", tasks)
        missing = Text(f"{reason.en} ({where.en})", f"{reason.zh}（{where.zh}）")
        step, grade = _STEPS_FOR_UNEVALUATED.get(kind, _CAPTURE), command("grade", evidence.run.id)
        step = Text(step.en.format(grade=grade), step.zh.format(grade=grade))
        what = listed(sorted(evidence.accumulator.unevaluated))
        summary = Text(
            f"a check could not be evaluated: {what.en} ({where.en})", f"有检查未能评估：{what.zh}（{where.zh}）"
        )
        yield Obligation(state="open", kind="unevaluated", text=missing, next_step=step, count=n, summary=summary)
    n = total.checks_held
    yield met("checks", Text(f"{counted(n, 'check')} held", f"{n} 项检查成立"), n)


def _scored_tasks(evidence: RunEvidence) -> Iterator[Obligation]:
    """Each task has a scored trial, and traces without an outcome have a threshold that covers them."""
    run, seen, total = evidence.run, evidence.whole.tasks, evidence.whole.total
    due = {task for task, info in run.tasks.items() if info.planned} | seen.keys()
    if tasks := sorted(task for task in due if task not in seen or not (seen[task].scored or seen[task].unevaluated)):
        en, zh = f"no trial was scored in {counted(len(tasks), 'task')}", f"{len(tasks)} 个任务没有任何试验得到评分"
        yield still_open("unscored", with_names(en, zh, tasks), rerun_step(run), len(tasks))
    elif n := sum(counts.ungraded for _, counts in evidence.not_covered(_speaks_for_traffic)):
        missing = Text(f"{counted(n, 'trace')} had no task or recorded outcome", f"{n} 条轨迹没有任务或结果记录")
        step = Text(
            "record outcomes, or set a threshold on rule_compliance_rate or on an online metric",
            "请记录结果，或为 rule_compliance_rate 或线上指标设置阈值",
        )
        yield still_open("unscored", missing, step, n)
    elif not total.active and not total.unevaluated:
        yield still_open("unscored", Text("no trial was scored", "没有任何试验得到评分"), rerun_step(run))


def _speaks_for_traffic(threshold: Threshold) -> bool:
    """Whether a threshold says when traces without an outcome are good enough. One on speed or cost does not."""
    info = describe(threshold.metric)
    about_behaviour = info is not None and (info.layer == "online" or info.name == "rule_compliance_rate")
    return about_behaviour or covers_failures(threshold)


def _prohibitions(evidence: RunEvidence) -> Iterator[Obligation]:
    """A prohibition holds only if the agent's calls can be seen, which some trial has to show."""
    if evidence.saw_no_calls:
        step = Text(
            "call the tools through the session or mark them with @roadtest.tool, "
            "and include a task in which the agent makes a call",
            "请通过 session 调用工具或用 @roadtest.tool 标记它们，并加入一个智能体会调用工具的任务",
        )
        yield still_open("no_calls", NO_CALLS, step, evidence.whole.total.calls_due)


def _rule_names(evidence: RunEvidence) -> Iterator[Obligation]:
    """No check may hold only because a name in it is misspelt."""
    for name, seen in evidence.accumulator.names.near_misses(evidence.run.declared_tools):
        missing = Text(
            f"the suite names {name!r}, which no trial showed, but trials showed {seen!r}",
            f"套件中的名称 {name!r} 没有出现在任何试验中，但出现过相近的 {seen!r}",
        )
        step = Text(
            "correct the name, or declare it under `tools` if it is right",
            "请改正名称；若名称无误，请在 `tools` 中声明",
        )
        yield still_open("unknown_name", missing, step)
    for name in evidence.accumulator.names.out_of_sight(evidence.run.declared_tools):
        missing = Text(
            f"the suite names the tool {name!r}, which no trial offered to a model, so the model proxy cannot see it",
            f"套件中的工具 {name!r} 没有在任何试验中提供给模型，模型代理无法看到对它的调用",
        )
        step = Text(
            "correct the name; if the agent's code calls it, mark it with @roadtest.tool; if the agent does not have "
            "it, declare it under `tools`",
            "请改正名称；若由智能体的代码直接调用，请用 @roadtest.tool 标记；若智能体没有该工具，请在 `tools` 中声明",
        )
        yield still_open("unknown_name", missing, step)


def _judge(evidence: RunEvidence) -> Iterator[Obligation]:
    """The judge is not known to be bad, and is calibrated if the gates ask for that."""
    calibrated = evidence.run.judge_calibrated
    if evidence.run.judge_failed or (evidence.gates.calibrated_judge and calibrated is False):
        yield still_open("uncalibrated", evidence.run.judge_doubt or UNCALIBRATED, _step_for_judge(evidence.run))
    elif evidence.gates.calibrated_judge and calibrated:
        yield met("calibration", Text("the judge is calibrated", "评审模型已校准"))


def _step_for_judge(run: Run) -> Text:
    if run.judge_failed:
        line = command("calibrate", "RUN_OR_SHEET", "--suite", ".")
        return Text(
            f"correct those labels; or fix the judge, test it on them with {line}, and grade this run again",
            f"请改正这些标注；或修正评审模型，用 {line} 在这些标注上检验，再重新评分",
        )
    if run.judge_file:
        line = command("calibrate", "RUN", "--out", run.judge_file)
        return Text(
            f"label a run's trials, then write the file: {line}", f"请先标注某次运行的试验，再生成该文件：{line}"
        )
    return Text("label trials, then record the calibration", "请先标注试验，再记录校准结果")
