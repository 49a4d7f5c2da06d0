"""The release decision. Every rule gives its reasons; any reason to block outranks any reason to wait."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from roadtest.analysis import obligations
from roadtest.analysis.comparison import Pairing
from roadtest.analysis.counts import Counts
from roadtest.analysis.registry import describe
from roadtest.analysis.results import WHOLE, Gate, Obligation, ThresholdResult
from roadtest.analysis.tally import Slice
from roadtest.analysis.thresholds import ROUNDING, check_growth, check_threshold, covers_failures, selects
from roadtest.analysis.wording import counted, percent, with_names
from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.spec.gates import Gates

NO_CALLS = Text(
    "no tool call was seen although the rules are about calls, so the agent is probably not using the gateway",
    "规则涉及工具调用，却没有看到任何调用，智能体很可能没有经过网关",
)
UNCALIBRATED = Text(
    "the judge is not calibrated: no labels show that it agrees with people; see `roadtest calibrate`",
    "评审模型未经校准：尚无人工标注表明它与人的判断一致；请参阅 `roadtest calibrate`",
)
_STATES_ZH = {"running": "尚未结束", "interrupted": "已中断", "stopped": "已因花费上限停止", "complete": "缺少试验"}


@dataclass
class Case:
    """What the gate decides on."""

    run: Run
    gates: Gates
    whole: Slice
    pairing: Pairing | None

    @cached_property
    def thresholds(self) -> list[ThresholdResult]:
        """One for each of the gates' thresholds, in their order, then the limits on growth."""
        checked = [check_threshold(each, self.run, self.whole, self.gates) for each in self.gates.thresholds]
        return [*checked, *check_growth(self.gates, self.pairing)]

    @property
    def planned(self) -> int:
        return max(self.run.planned or 0, self.whole.total.trials)

    @property
    def saw_no_calls(self) -> bool:
        return self.whole.total.calls_due > 0 and not self.whole.total.calls_seen

    def tasks_with(self, test: Callable[[Counts], int]) -> list[str]:
        return [task for task, counts in self.whole.tasks.items() if test(counts)]


def decide(case: Case) -> Gate:
    rules = (_safety, _must_pass, _thresholds, _regressions, _failures, _completeness, _evidence, _overlap)
    found = [reason for rule in rules for reason in rule(case)]
    return obligations.decide(
        [*found, obligations.met("trials", Text("the trials ran", "试验已运行"))], case.thresholds
    )


def _blocked(kind: str, text: Text) -> Obligation:
    return obligations.broken(kind, text)


def _undecided(kind: str, text: Text) -> Obligation:
    return Obligation(state="open", kind=kind, text=text)


def _safety(case: Case) -> Iterator[Obligation]:
    total = case.whole.total
    if n := total.safety_events:
        tasks = case.tasks_with(lambda counts: counts.safety_events)
        yield _blocked("safety", with_names(counted(n, "safety event"), f"发生 {n} 起安全事件", tasks))
    if n := total.safety_unevaluated:
        en, zh = f"a safety check could not be evaluated in {counted(n, 'trial')}", f"{n} 次试验的安全检查无法评估"
        yield _undecided("unevaluated_safety", with_names(en, zh, case.tasks_with(lambda c: c.safety_unevaluated)))


def _must_pass(case: Case) -> Iterator[Obligation]:
    failed, lost = [], []
    for task, counts in case.whole.tasks.items():
        if (info := case.run.tasks.get(task)) and info.must_pass:
            if counts.passes < info.must_pass * counts.scored * (1 - ROUNDING):
                failed.append(f"{task} ({counts.passes}/{counts.scored})")
            elif counts.scored < counts.trials:
                lost.append(task)
    if failed:
        en, zh = f"{counted(len(failed), 'must-pass task')} failed", f"{len(failed)} 个必过任务未通过"
        yield _blocked("must_pass", with_names(en, zh, failed))
    if lost:
        yield _undecided("must_pass", with_names("a trial of a must-pass task was lost", "必过任务有试验丢失", lost))


def _thresholds(case: Case) -> Iterator[Obligation]:
    for result in case.thresholds:
        kind = "growth" if result.growth else "threshold"
        if result.outcome == "missed":
            yield _blocked(kind, result.text)
        elif result.outcome == "unknown":
            yield _undecided(kind, result.text)


def _regressions(case: Case) -> Iterator[Obligation]:
    if case.pairing is None:
        return
    for name, change in case.pairing.slices.items():
        if change.baseline is None or change.candidate is None:
            continue
        old, new = percent(change.baseline), percent(change.candidate)
        if change.status == "regressed":
            en, zh = ("the pass rate", "整体") if name == WHOLE else (f"the pass rate of {name}", f"{name} 的")
            p = f"p = {change.p_value:.2g}" if (change.p_value or 0) >= 0.001 else "p < 0.001"
            text = Text(f"{en} regressed from {old} to {new} ({p})", f"{zh}通过率从 {old} 退步到 {new}（{p}）")
            yield _blocked("regression", text)
        elif name == WHOLE and change.baseline - change.candidate > case.gates.margin + ROUNDING:
            text = Text(
                f"the pass rate fell from {old} to {new}, beyond the margin of {case.gates.margin:g}, "
                "and there are too few trials to tell whether that is chance; add repeats",
                f"通过率从 {old} 降到 {new}，超出容差 {case.gates.margin:g}，但尚无法排除偶然；请增加重复次数",
            )
            yield _undecided("margin", text)
    yield from _breaks(case.pairing)


def _breaks(pairing: Pairing) -> Iterator[Obligation]:
    confirmed = [
        f"{each.task} ({each.passes}/{each.n})" for each in pairing.confirmations if each.outcome == "confirmed"
    ]
    if confirmed:
        en = f"fresh trials confirm that {counted(len(confirmed), 'task')} broke"
        yield _blocked("break", with_names(en, f"追加试验确认 {len(confirmed)} 个任务已失效", confirmed))
    if unsettled := [each.task for each in pairing.confirmations if each.outcome == "unsettled"]:
        en, zh = "too few fresh trials were scored to settle a suspected break", "追加试验不足，无法确认任务是否失效"
        yield _undecided("break", with_names(en, zh, unsettled))


def _failures(case: Case) -> Iterator[Obligation]:
    """A failed trial blocks, unless a threshold or the baseline says how many of its task's may fail."""
    covering = [
        threshold
        for threshold, result in zip(case.gates.thresholds, case.thresholds, strict=False)
        if covers_failures(threshold) and result.outcome != "skipped"
    ]
    compared = case.pairing.strata if case.pairing else {}
    failed: Counter[str | None] = Counter()
    for cell in case.whole.cells:
        if not any(selects(threshold, cell.tags, cell.tier) for threshold in covering):
            for task, row in cell.rows.items():
                if task not in compared:
                    counts = Counts(*row)
                    failed[task] += counts.scored - counts.passes
    if n := failed.total():
        en, zh = f"{counted(n, 'trial')} failed", f"{n} 次试验失败"
        if covering or case.pairing:
            en += " that no pass-rate threshold or baseline covers"
            zh += "，且不在任何通过率阈值或基线的覆盖范围内"
        yield _blocked("failure", with_names(en, zh, sorted(task for task in +failed if task is not None)))


def _completeness(case: Case) -> Iterator[Obligation]:
    run, total, planned = case.run, case.whole.total, case.planned
    if run.status != "complete" or total.trials < planned:
        state = {"running": "has not finished", "complete": "lacks trials"}.get(run.status, f"was {run.status}")
        en, zh = f"the run {state}", f"运行{_STATES_ZH[run.status]}"
        if total.trials < planned:
            en, zh = f"{en}: {total.trials} of {planned} trials ran", f"{zh}：{planned} 次试验只完成 {total.trials} 次"
        yield _undecided("incomplete", Text(en, zh))
    if run.unexplained_death:
        text = Text(
            "a trial killed or froze its worker, and none did so again when they ran apart; "
            "run with --workers equal to --concurrency to find it",
            "某次试验导致工作进程崩溃或卡死，分开重跑后未能复现；请让 --workers 等于 --concurrency 来定位",
        )
        yield _undecided("unexplained_death", text)
    if n := sum(run.unread.values()):
        en = f"the import skipped {counted(n, 'bad record')}, so mend and import again"
        yield _undecided(
            "unread", with_names(en, f"导入时跳过了 {n} 条无法读取的记录，请修正后重新导入", sorted(run.unread))
        )
    if total.error_infra > case.gates.max_infra * total.trials * (1 + ROUNDING):
        limit = percent(case.gates.max_infra)
        text = Text(
            f"{total.scored} of {planned} scored: {total.error_infra} lost to the environment, "
            f"above the limit of {limit}",
            f"{planned} 次试验中 {total.scored} 次得到评分：{total.error_infra} 次因环境问题丢失，超过上限 {limit}",
        )
        yield _undecided("infra", text)


def _evidence(case: Case) -> Iterator[Obligation]:
    seen = case.whole.tasks
    due = {task for task, info in case.run.tasks.items() if info.planned} | seen.keys()
    if unscored := sorted(task for task in due if task not in seen or not seen[task].scored):
        en, zh = (
            f"no trial was scored in {counted(len(unscored), 'task')}",
            f"{len(unscored)} 个任务没有任何试验得到评分",
        )
        yield _undecided("unscored", with_names(en, zh, unscored))
    elif not case.whole.total.scored and not any(map(_vouches, case.thresholds)):
        yield _undecided("unscored", Text("no trial was scored", "没有任何试验得到评分"))
    if case.saw_no_calls:
        yield _undecided("no_calls", NO_CALLS)
    if case.gates.calibrated_judge and case.run.judge_calibrated is False:
        yield _undecided("uncalibrated", UNCALIBRATED)


def _vouches(result: ThresholdResult) -> bool:
    """Whether a threshold speaks for traffic that has no outcomes. Speed and cost do not."""
    info = describe(result.metric)
    speaks = info is not None and (info.layer == "online" or info.name == "rule_compliance_rate")
    return speaks and result.outcome == "met"


def _overlap(case: Case) -> Iterator[Obligation]:
    if case.pairing and not case.pairing.strata:
        name = case.pairing.baseline.label
        text = Text(
            f"no unedited task was scored both here and in the baseline {name}",
            f"与基线 {name} 没有共同的、未经修改且已评分的任务",
        )
        yield _undecided("no_overlap", text)
