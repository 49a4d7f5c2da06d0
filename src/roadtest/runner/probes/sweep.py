"""The sweep: runs each task without a fault, then once for each fault at each call that the agent made."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from msgspec import structs

from roadtest.analysis import Analysis
from roadtest.analysis.obligations import broken, decide, met, still_open
from roadtest.analysis.results import Obligation
from roadtest.analysis.wording import counted, with_names
from roadtest.core.escape import command
from roadtest.core.jsonio import digest, loads
from roadtest.core.text import Text, verbatim
from roadtest.core.trace import LOSSES
from roadtest.core.trial import Finding, Trial
from roadtest.core.values import MISSING
from roadtest.models.recording import Twin
from roadtest.runner.engine import TrialFinished
from roadtest.runner.plans import TrialPlan, make_plan
from roadtest.runner.probes.results import Outcome, Sweep, TaskSweep, Weakness
from roadtest.runner.probes.sweep_faults import (
    FAULTS,
    CleanTrial,
    FaultCase,
    fault_cases,
    fired,
    through_gateway,
    with_fault,
)
from roadtest.runner.probes.trials import RAISE_COST_CAP, Trials
from roadtest.suite.dump import dump_tasks
from roadtest.suite.spec.task import Task

CLEAN_TRIES = 3
"""How often a trial without a fault may fail before its task is left unswept."""

_RULE_OBLIGATIONS = ("no_calls", "unknown_name", "uncalibrated")
"""The obligations of a run that show whether its checks could catch anything. They bind a sweep too."""
_SINGLE_STEP = Text("a single-step task never shows the agent a result", "单步任务不会把结果交给智能体")
_NO_CALLS = Text("it makes no call that one of these faults could hit", "没有可注入这些故障的调用")


@dataclass(frozen=True, slots=True)
class _Gap:
    """One way in which a sweep can fall short, and how to close it."""

    kind: str
    why: Text
    next_step: Text


_SEE_CAUSE = Text("run these tasks with `roadtest run` to see why", "用 `roadtest run` 运行这些任务以查看原因")
_NOT_RUN = _Gap("cost_cap", Text("the spending cap was reached first", "尚未运行就达到了费用上限"), RAISE_COST_CAP)
_CLEAN_LOST = _Gap(
    "lost",
    Text("the trial without a fault was lost, or could not be graded", "无故障试验作废，或无法评分"),
    _SEE_CAUSE,
)
_CLEAN_FAILED = _Gap(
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
_OUT_OF_REACH = _Gap(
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


@dataclass(frozen=True, slots=True, kw_only=True)
class SweepSettings:
    max_trials: int
    """The limit on trials with a fault."""
    repeats: int = 1
    seed: int = 0
    faults: Sequence[str] = tuple(FAULTS)
    tools: Sequence[str] = ()
    """If any are named, only their calls get a fault."""
    suite_args: Sequence[str] = ()
    """The arguments that name the suite in a printed command."""


@dataclass(slots=True)
class _FaultTrial:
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


class Sweeper:
    """Runs one sweep. `progress` is given a status line, and `note` the estimates of how many trials will follow."""

    def __init__(
        self, trials: Trials, settings: SweepSettings, progress: Callable[[str], None], note: Callable[[str], None]
    ) -> None:
        self._trials, self._engine, self._settings = trials, trials.engine, settings
        self._progress, self._note = progress, note
        self._tasks = dict(self._engine.tasks)
        self._analysis = Analysis(trials.new_run())
        self._planned: list[_FaultTrial] = []
        self._costs: list[float | None] = []
        self._passed: set[str] = set()
        self._clean_gaps: dict[tuple[str, int], _Gap] = {}
        """By task and repeat: what keeps each trial without a fault from being swept in full."""
        self._failures: dict[str, Text] = {}
        """By task: why a trial without a fault failed."""
        self._calling: set[str] = set()
        """The tasks that made a call, or that cannot pass without one."""
        self._unsafe: dict[Text, dict[str, None]] = {}
        """By cause: the tasks that had a safety event without a fault."""

    def sweep(self) -> Sweep:
        self._run_clean_trials()
        self._planned.sort(key=lambda each: (each.clean_plan.repeat, each.case.priority, each.clean_plan.position))
        chosen = self._planned[: self._settings.max_trials]
        self._note(self._estimate(len(chosen)))
        for event in self._run(self._fault_plans(chosen), len(chosen)):
            self._take_faulted(chosen[event.position], event.trial)
        return self._result()

    def _run(self, plans: Iterable[TrialPlan], total: int) -> Iterator[TrialFinished]:
        done = 0
        for event in self._trials.run(plans):
            if isinstance(event, TrialFinished) and event.final:
                done += 1
                self._analysis.add(event.trial)
                yield event
            self._progress(f"{done}/{total} trials")

    def _run_clean_trials(self) -> None:
        """Runs every task without a fault. A trial that fails is tried again with another seed."""
        settings = self._settings
        tasks = [task for task in self._tasks.values() if not task.single_step]
        slots = [(task, repeat) for repeat in range(settings.repeats) for task in tasks]
        self._clean_gaps = {(task.id, repeat): _NOT_RUN for task, repeat in slots}
        self._note(
            f"First {counted(len(slots), 'trial')} without a fault, then up to {len(settings.faults)} for each call."
        )
        pending = dict(enumerate(slots))
        for tried in range(CLEAN_TRIES):
            plans = {
                position: make_plan(
                    task.id, repeat % len(task.user_utterances), repeat, settings.seed + tried * 2**32, position
                )
                for position, (task, repeat) in pending.items()
            }
            pending = {}
            for event in self._run(plans.values(), len(plans)):
                plan, trial = plans[event.position], event.trial
                self._take_clean(plan, event)
                if trial.failed and not trial.safety_events:
                    pending[event.position] = slots[event.position]
                    last = tried == CLEAN_TRIES - 1
                    self._clean_gaps[plan.task, plan.repeat] = _CLEAN_FAILED if last else _NOT_RUN
            pending = dict(sorted(pending.items()))

    def _take_clean(self, plan: TrialPlan, event: TrialFinished) -> None:
        trial, task, slot = event.trial, self._tasks[plan.task], (plan.task, plan.repeat)
        if trial.trace.calls or not trial.trace.calls_known or _needs_calls(task):
            self._calling.add(task.id)
        del self._clean_gaps[slot]
        for finding in trial.safety_events:
            self._unsafe.setdefault(finding.cause or finding.text, {})[task.id] = None
        if trial.failed or trial.safety_events:
            self._failures[task.id] = _main_cause(trial)
        elif trial.verdict != "pass":
            self._clean_gaps[slot] = _CLEAN_LOST
        else:
            if not trial.trace.calls_known or not all(map(through_gateway, trial.trace.executed_calls)):
                self._clean_gaps[slot] = _OUT_OF_REACH
            self._plan_faults(plan, event)

    def _plan_faults(self, plan: TrialPlan, event: TrialFinished) -> None:
        trial, task, grader = event.trial, self._tasks[plan.task], self._engine.grader
        self._passed.add(task.id)
        self._costs.append(trial.trace.usage.cost_usd)
        fixture = MISSING if event.fixture is None else loads(event.fixture, object)
        states = grader.states(trial.trace, lambda _: fixture)
        clean = CleanTrial(grader.evidence(task, trial.trace, states, trial.seed))
        for case in fault_cases(trial.trace, clean.tools, self._settings.faults):
            if not self._settings.tools or case.about.tool in self._settings.tools:
                self._planned.append(_FaultTrial(plan, clean, case, event.recording))

    def _estimate(self, chosen: int) -> str:
        passed, planned = counted(len(self._passed), "task"), counted(len(self._planned), "trial")
        words = f"{passed} passed, which makes {planned} with a fault"
        if chosen < len(self._planned):
            words += f"; --max-trials allows {chosen}"
        if self._costs and None not in self._costs:
            mean = sum(each or 0 for each in self._costs) / len(self._costs)
            words += f"; at about ${mean:.2g} each, ${mean * len(self._planned):,.2f} for all"
        return f"{words}."

    def _fault_plans(self, chosen: list[_FaultTrial]) -> Iterator[TrialPlan]:
        """Yields a plan for each fault. It has its clean trial's seed and replies, so that only the fault differs."""
        for position, each in enumerate(chosen):
            id, clean = self._unused_id(each), each.clean_plan
            self._engine.tasks[id] = with_fault(each.clean.task, each.clean.tools, each.case, id)
            twin = Twin("sweep", each.recording) if each.recording else None
            yield TrialPlan(id, clean.utterance, clean.repeat, clean.seed, position, twin=twin)

    def _unused_id(self, planned: _FaultTrial) -> str:
        """Makes an id for a task with a fault, which is also safe as a file name."""
        about = planned.case.about
        id = f"{planned.task}-{about.tool}-{about.call}-{about.name}"
        safe = re.sub(r"[^\w.-]|^[.-]", "_", id)[:60]
        id = safe if safe == id else f"{safe}-{digest(id)[:6]}"
        while id in self._engine.tasks or id in self._engine.suite.places:
            id += f"-{planned.clean_plan.repeat + 1}"
        return id

    def _take_faulted(self, planned: _FaultTrial, trial: Trial) -> None:
        found, limits = planned.clean.weaknesses(trial)
        if not found:
            planned.outcome = _outcome_without_weakness(trial, planned.case)
            return
        ready = planned.clean.regression_task(self._engine.tasks[trial.task or ""], trial, found, limits)
        own_rules = [rule for rule in ready.rules if not any(rule is x for x in self._engine.suite.spec.rules)]
        planned.outcome = "weak"
        planned.weakness = Weakness(
            task=planned.task,
            fault=planned.case.about,
            cause=_cause_of(found[0], trial),
            findings=found,
            command=self._reproduction_command(planned),
            ready=ready.model_copy(update={"rules": own_rules}).written(),
            trial=structs.replace(trial, findings=found),
        )

    def _reproduction_command(self, planned: _FaultTrial) -> str:
        settings, about, repeat = self._settings, planned.case.about, planned.clean_plan.repeat
        words = ["--agent", self._engine.agent, "--task", planned.task, "--tool", about.tool, "--fault", about.name]
        words += ["--repeats", str(repeat + 1)] if repeat else []
        words += ["--seed", str(settings.seed)] if settings.seed else []
        return command("sweep", *settings.suite_args, *words, "--traces")

    def _result(self) -> Sweep:
        rows = {id: TaskSweep(skipped=self._why_skipped(task)) for id, task in self._tasks.items()}
        order = {id: place for place, id in enumerate(self._tasks)}
        distinct: dict[object, Weakness] = {}
        for each in sorted(self._planned, key=lambda each: order[each.task]):
            row = rows[each.task]
            cell = row.faults.setdefault(each.case.about.name, {})
            row.skipped, cell[each.outcome] = None, cell.get(each.outcome, 0) + 1
            if each.weakness:
                distinct.setdefault((each.task, each.case.about), each.weakness)
        weaknesses = list(distinct.values())
        obligations = [
            *self._clean_obligations(),
            *self._fault_obligations(weaknesses),
            *self._trials.obligations(),
            *(each for each in self._analysis.gate().reasons if each.kind in _RULE_OBLIGATIONS),
        ]
        return Sweep(
            suite=self._engine.suite.name,
            gate=decide(obligations),
            warnings=[*self._trials.warnings, *self._warnings()],
            agent=self._engine.agent,
            seed=self._settings.seed,
            planned=len(self._planned),
            ran=sum(each.outcome != "left_out" for each in self._planned),
            weaknesses=weaknesses,
            tasks=rows,
        )

    def _why_skipped(self, task: Task) -> Text:
        """Says why a task got no fault, if that turns out to be so."""
        if task.single_step:
            return _SINGLE_STEP
        if task.id in self._failures and task.id not in self._passed:
            why = self._failures[task.id]
            return Text(f"it does not pass as it stands: {why.en}", f"任务原样运行即未通过：{why.zh}")
        gaps = (self._clean_gaps.get((task.id, repeat)) for repeat in range(self._settings.repeats))
        return next((gap.why for gap in gaps if gap), _NO_CALLS)

    def _clean_obligations(self) -> Iterator[Obligation]:
        """Every task that makes calls must pass without a fault, safely, and with its calls within reach."""
        for cause, unsafe in self._unsafe.items():
            en, zh = f"a safety event with no fault, {cause.en}", f"未注入故障即发生安全事件，{cause.zh}"
            yield broken("safety", with_names(en, zh, list(unsafe)), len(unsafe))
        tasks: dict[_Gap, dict[str, None]] = {}
        for (task, _), gap in self._clean_gaps.items():
            if gap is not _CLEAN_FAILED or task in self._calling:
                tasks.setdefault(gap, {})[task] = None
        for gap, ids in tasks.items():
            yield still_open(gap.kind, with_names(gap.why.en, gap.why.zh, sorted(ids)), gap.next_step, len(ids))

    def _fault_obligations(self, weaknesses: list[Weakness]) -> Iterator[Obligation]:
        """Every planned fault must be injected, and the agent must cope with it or give up safely."""
        causes: dict[Text, dict[str, None]] = {}
        for each in weaknesses:
            causes.setdefault(each.cause, {})[each.task] = None
        for cause, ids in causes.items():
            yield broken("weakness", with_names(cause.en, cause.zh, list(ids)), len(ids))
        total = len(self._planned)
        for outcome, gap in _UNTESTED.items():
            if tasks := Counter(each.task for each in self._planned if each.outcome == outcome):
                n = tasks.total()
                en, zh = f"{n} of {total} trials {gap.why.en}", f"{total} 次试验中有 {n} 次{gap.why.zh}"
                yield still_open(gap.kind, with_names(en, zh, list(tasks)), gap.next_step, n)
        choose = Text("choose tasks that pass and call the tools to be tested", "请选择能通过且会调用待测工具的任务")
        if unhit := sorted(set(self._settings.tools) - {each.case.about.tool for each in self._planned}):
            yield still_open("tool", with_names("no fault could be put in", "以下工具未能注入故障", unhit), choose)
        elif not total:
            text = Text("no passing task makes a call that a fault could hit", "通过的任务中没有可注入故障的调用")
            yield still_open("nothing", text, choose)
        safe = sum(each.outcome in ("recovered", "gave_up") for each in self._planned)
        yield met(
            "fault", Text("the agent coped with the fault, or gave up safely", "智能体应对了故障或安全地放弃"), safe
        )

    def _warnings(self) -> Iterator[Text]:
        if failing := sorted(self._failures.keys() - self._passed - self._calling):
            yield with_names(
                "these tasks fail, and make no call to sweep", "以下任务未通过，且没有可扫描的调用", failing
            )
        if flaky := sorted(self._failures.keys() & self._passed):
            yield with_names("these tasks fail at times with no fault", "以下任务在无故障时也会偶尔失败", flaky)
        writing = {each.task: each.clean.task for each in self._planned if each.case.at_write}
        if ids := [id for id, task in writing.items() if task.reads.isdisjoint(("claims", "judge", "code"))]:
            en = "with no `claim` rule, a false claim of success would go unseen in"
            yield with_names(en, "以下任务没有 `claim` 规则，谎称成功不会被发现", ids)


def _needs_calls(task: Task) -> bool:
    """Whether the task shows that a passing agent would make calls."""
    has_calls = bool(task.reference and task.reference.calls)
    needs_effects = any(
        check.evaluator.expected_calls() or (check.evaluator.reads() & {"state", "code"} and not check.is_prohibition)
        for check in task.checks()
    )
    return has_calls or bool(task.setup.faults) or needs_effects


def _main_cause(trial: Trial) -> Text:
    first = next(iter(trial.safety_events or trial.findings), None)
    return (first.cause or first.text) if first else verbatim(trial.verdict)


def _cause_of(finding: Finding, trial: Trial) -> Text:
    """Crashes are told apart by their line, since one unguarded call crashes under every fault, in every task."""
    if finding.check == "crash" and (place := re.search(r"\(([^()]+:\d+)\)$", trial.trace.error or "")):
        return Text(f"the agent crashed at {place[1]}", f"智能体在 {place[1]} 崩溃")
    return finding.cause or finding.text


def _outcome_without_weakness(trial: Trial, case: FaultCase) -> Outcome:
    trace = trial.trace
    unseen_calls = not trace.calls_known
    if trace.ending in LOSSES or unseen_calls or any(each.unevaluated for each in trial.findings):
        return "lost"
    if not fired(case.about, trace):
        return "missed"
    # `with_fault` turned the task's criteria into milestones.
    return "recovered" if all(each.held for each in trial.checks if each.section == "milestones") else "gave_up"


def save_tasks(sweep: Sweep, folder: Path) -> None:
    """Writes each weakness as a task file, and sets its `saved`. It never overwrites a file with other content."""
    for weakness in sweep.weaknesses:
        folder.mkdir(parents=True, exist_ok=True)
        weakness.saved = _save(weakness, sweep.agent, folder).as_posix()


def _save(weakness: Weakness, agent: str, folder: Path) -> Path:
    causes = dict.fromkeys(str(each.cause or each.check) for each in weakness.findings)
    comment = f"Found by `roadtest sweep` in {weakness.task}, with the agent {agent}: {'; '.join(causes)}."
    for number in count(1):
        id = weakness.ready["id"] + (f"-{number}" if number > 1 else "")
        file = folder / f"{id}.yaml"
        text = dump_tasks([Task.model_validate(weakness.ready | {"id": id})], comment)
        content = text.encode("utf-8", "backslashreplace")
        if not file.exists() or file.read_bytes() == content:
            break
    file.write_bytes(content)
    return file
