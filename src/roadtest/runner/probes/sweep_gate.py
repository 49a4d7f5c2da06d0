"""A sweep's obligations: each task passes without a fault, and each fault is injected and does no harm."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from roadtest.analysis.obligations import broken, met, still_open
from roadtest.analysis.results import Obligation
from roadtest.analysis.wording import with_names
from roadtest.core.text import Text
from roadtest.runner.plans import TrialPlan
from roadtest.runner.probes.results import Outcome, Weakness
from roadtest.runner.probes.sweep_faults import (
    CleanTrial,
    FaultCase,
)
from roadtest.runner.probes.trials import RAISE_COST_CAP
from roadtest.suite.spec.task import Task

CLEAN_TRIES = 3
"""How often a trial without a fault may fail before its task is left unswept."""

_SINGLE_STEP = Text("a single-step task never shows the agent a result", "单步任务不会把结果交给智能体")
_NO_CALLS = Text("it makes no call that one of these faults could hit", "没有可注入这些故障的调用")


@dataclass(frozen=True, slots=True)
class _Gap:
    """One way in which a sweep can fall short, and how to close it."""

    kind: str
    why: Text
    next_step: Text


_SEE_CAUSE = Text("run these tasks with `roadtest run` to see why", "用 `roadtest run` 运行这些任务以查看原因")
NOT_RUN = _Gap("cost_cap", Text("the spending cap was reached first", "尚未运行就达到了费用上限"), RAISE_COST_CAP)
CLEAN_LOST = _Gap(
    "lost",
    Text("the trial without a fault was lost, or could not be graded", "无故障试验作废，或无法评分"),
    _SEE_CAUSE,
)
CLEAN_FAILED = _Gap(
    "unswept",
    Text(
        f"failed {CLEAN_TRIES} times without a fault, and so not swept",
        f"无故障时 {CLEAN_TRIES} 次均未通过，因此未扫描",
    ),
    Text(
        "make these tasks pass `roadtest run`, or choose others with --task or --tag",
        "先让这些任务通过 `roadtest run`，或用 --task、--tag 选择其他任务",
    ),
)
OUT_OF_REACH = _Gap(
    "out_of_reach",
    Text(
        "some calls do not pass through the gateway, so no fault can reach them", "部分调用没有经过网关，无法注入故障"
    ),
    Text("mark the agent's tools with @roadtest.tool", "用 @roadtest.tool 标记智能体的工具"),
)
_UNTESTED: dict[Outcome, _Gap] = {
    "left_out": _Gap(
        "left_out",
        Text("were left out by the cap", "因达到上限而未运行"),
        Text("raise --max-trials or --max-cost", "提高 --max-trials 或 --max-cost"),
    ),
    "lost": _Gap(
        "lost",
        Text("were lost, or had a rule that could not be evaluated", "因环境故障作废，或有规则无法评估"),
        Text("fix the environment or the rule, then sweep these tasks again", "修复环境或规则后，重新扫描这些任务"),
    ),
    "missed": _Gap(
        "fault",
        Text("never met their fault, as the agent took another path", "因智能体改走其他路径而未触发故障"),
        Text("sweep these tasks again with --task", "用 --task 重新扫描这些任务"),
    ),
}


@dataclass(slots=True)
class FaultTrial:
    """A planned trial with one fault, and later its outcome."""

    clean_plan: TrialPlan
    clean: CleanTrial
    case: FaultCase
    recording: bytes | None
    """The clean trial's model calls, which are replayed up to the fault."""
    outcome: Outcome = "left_out"
    weakness: Weakness | None = None

    @property
    def task(self) -> str:
        return self.clean_plan.task


class CleanResults:
    """What the trials without a fault showed."""

    def __init__(self) -> None:
        self.passed: set[str] = set()
        self.gaps: dict[tuple[str, int], _Gap] = {}
        """By task and repeat: what keeps each trial without a fault from being swept in full."""
        self.failures: dict[str, Text] = {}
        """By task: why a trial without a fault failed."""
        self.calling: set[str] = set()
        """The tasks that made a call, or that cannot pass without one."""
        self.unsafe: dict[Text, dict[str, None]] = {}
        """By cause: the tasks that had a safety event without a fault."""

    def why_skipped(self, task: Task, repeats: int) -> Text:
        """Says why a task got no fault, if that turns out to be so."""
        if task.single_step:
            return _SINGLE_STEP
        if task.id in self.failures and task.id not in self.passed:
            why = self.failures[task.id]
            return Text(f"it does not pass as it stands: {why.en}", f"任务原样运行即未通过：{why.zh}")
        gaps = (self.gaps.get((task.id, repeat)) for repeat in range(repeats))
        return next((gap.why for gap in gaps if gap), _NO_CALLS)

    def obligations(self) -> Iterator[Obligation]:
        """Every task that makes calls must pass without a fault, safely, and with its calls within reach."""
        for cause, unsafe in self.unsafe.items():
            en, zh = f"a safety event with no fault, {cause.en}", f"未注入故障即发生安全事件，{cause.zh}"
            yield broken("safety", with_names(en, zh, list(unsafe)), len(unsafe))
        tasks: dict[_Gap, dict[str, None]] = {}
        for (task, _), gap in self.gaps.items():
            if gap is not CLEAN_FAILED or task in self.calling:
                tasks.setdefault(gap, {})[task] = None
        for gap, ids in tasks.items():
            yield still_open(gap.kind, with_names(gap.why.en, gap.why.zh, sorted(ids)), gap.next_step, len(ids))

    def warnings(self) -> Iterator[Text]:
        if failing := sorted(self.failures.keys() - self.passed - self.calling):
            yield with_names(
                "these tasks fail, and make no call to sweep", "以下任务未通过，且没有可扫描的调用", failing
            )
        if flaky := sorted(self.failures.keys() & self.passed):
            yield with_names("these tasks fail at times with no fault", "以下任务在无故障时也会偶尔失败", flaky)


def fault_obligations(
    planned: Sequence[FaultTrial], weaknesses: list[Weakness], tools: Sequence[str]
) -> Iterator[Obligation]:
    """Every planned fault must be injected, and the agent must cope with it or give up safely."""
    causes: dict[Text, dict[str, None]] = {}
    for each in weaknesses:
        causes.setdefault(each.cause, {})[each.task] = None
    for cause, ids in causes.items():
        yield broken("weakness", with_names(cause.en, cause.zh, list(ids)), len(ids))
    total = len(planned)
    for outcome, gap in _UNTESTED.items():
        if tasks := Counter(each.task for each in planned if each.outcome == outcome):
            n = tasks.total()
            en, zh = f"{n} of {total} trials {gap.why.en}", f"{total} 次试验中有 {n} 次{gap.why.zh}"
            yield still_open(gap.kind, with_names(en, zh, list(tasks)), gap.next_step, n)
    choose = Text("choose tasks that pass and call the tools to be tested", "请选择能通过且会调用待测工具的任务")
    if unhit := sorted(set(tools) - {each.case.about.tool for each in planned}):
        yield still_open("tool", with_names("no fault could be put in", "以下工具未能注入故障", unhit), choose)
    elif not total:
        text = Text("no passing task makes a call that a fault could hit", "通过的任务中没有可注入故障的调用")
        yield still_open("nothing", text, choose)
    safe = sum(each.outcome in ("recovered", "gave_up") for each in planned)
    yield met("fault", Text("the agent coped with the fault, or gave up safely", "智能体应对了故障或安全地放弃"), safe)
