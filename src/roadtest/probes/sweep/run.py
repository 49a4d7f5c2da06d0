"""The sweep: clean trials first, then one trial for each fault at each of their calls."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from roadtest.analysis.wording import counted, with_names
from roadtest.core.escape import command
from roadtest.core.jsonio import digest, loads
from roadtest.core.text import Text
from roadtest.core.trace import LOSSES
from roadtest.core.trial import Trial
from roadtest.core.values import MISSING
from roadtest.probes.result import status_of
from roadtest.probes.sweep.faults import FAULTS, Shot, fired, numbered_calls, shots
from roadtest.probes.sweep.results import Outcome, Sweep, TaskSweep, Weakness
from roadtest.probes.sweep.weakness import Yardstick, did_the_job, faulted
from roadtest.probes.trials import Trials
from roadtest.report import figures
from roadtest.report.timeline import gist
from roadtest.runner.engine import Event, TrialEnded
from roadtest.runner.plans import Plan, make_plan

_SINGLE_STEP = Text("a single-step task never shows the agent a result", "单步任务不会把结果交给智能体")
_NO_CALLS = Text("it makes no call that one of these faults could hit", "没有可注入这些故障的调用")
_NOT_RUN = Text("the spending cap was reached first", "尚未运行就达到了费用上限")
_OUT_OF_REACH = Text(
    "some of its calls do not pass through the gateway, so no fault can reach them",
    "部分调用没有经过网关，无法注入故障",
)
_UNTESTED: dict[Outcome, Text] = {
    "left_out": Text("were left out by the cap", "因达到上限而未运行"),
    "lost": Text("were lost, or had a rule that could not be evaluated", "因环境故障作废，或有规则无法评估"),
    "missed": Text("never met their fault, as the agent took another path", "因智能体改走其他路径而未触发故障"),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class SweepSettings:
    max_trials: int
    """Of those with a fault."""
    repeats: int = 1
    seed: int = 0
    faults: Sequence[str] = tuple(FAULTS)
    tools: Sequence[str] = ()
    """If there are any, only their calls get a fault."""
    where: Sequence[str] = ()
    """The words that name the suite in a command."""


@dataclass(slots=True)
class _Planned:
    clean: Plan
    yardstick: Yardstick
    shot: Shot
    outcome: Outcome = "left_out"
    weakness: Weakness | None = None


class Sweeper:
    def __init__(
        self, trials: Trials, settings: SweepSettings, tell: Callable[[str], None], note: Callable[[str], None]
    ) -> None:
        """`tell` is given the progress, and `note` the estimates."""
        self._trials, self._engine, self._settings = trials, trials.engine, settings
        self._tell, self._note = tell, note
        self._tasks = dict(self._engine.tasks)
        self._rows = {
            id: TaskSweep(skipped=_SINGLE_STEP if x.single_step else _NOT_RUN) for id, x in self._tasks.items()
        }
        self._planned: list[_Planned] = []
        self._costs: list[float | None] = []
        self._passed: set[str] = set()
        self._failing: set[str] = set()
        self._doubtful: dict[str, Text] = {}

    def sweep(self) -> Sweep:
        settings = self._settings
        plans = [
            make_plan(task.id, repeat % len(task.user_utterances), repeat, settings.seed)
            for repeat in range(settings.repeats)
            for task in self._tasks.values()
            if not task.single_step
        ]
        plans = [replace(plan, position=position) for position, plan in enumerate(plans)]
        self._note(
            f"First {counted(len(plans), 'trial')} without a fault, then up to {len(settings.faults)} for each call."
        )
        self._play(plans, len(plans), lambda event: self._take_clean(plans[event.position], event))
        self._planned.sort(key=lambda each: (each.clean.repeat, each.shot.rank, each.clean.position))
        chosen = self._planned[: settings.max_trials]
        self._note(self._estimate(len(chosen)))
        self._play(
            self._faulted_plans(chosen), len(chosen), lambda event: self._take_faulted(chosen[event.position], event)
        )
        return self._result()

    def _play(self, plans: Iterable[Plan], total: int, take: Callable[[TrialEnded], None]) -> None:
        done = 0

        def hear(event: Event) -> None:
            nonlocal done
            if isinstance(event, TrialEnded) and event.final:
                done += 1
                take(event)
            self._tell(f"{done}/{total} trials")

        self._trials.play(plans, hear)

    def _take_clean(self, plan: Plan, event: TrialEnded) -> None:
        trial, task, grader = event.trial, self._tasks[plan.task], self._engine.grader
        if trial.verdict != "pass" or trial.safety_events:
            why = next((each.cause for each in trial.findings if each.cause), None) or gist(trial)
            self._rows[task.id].skipped = Text(
                f"it does not pass as it stands: {why.en}", f"任务原样运行即未通过：{why.zh}"
            )
            if trial.failed or trial.safety_events:
                self._failing.add(task.id)
            else:
                self._doubtful[task.id] = Text("its trial without a fault was lost", "无故障试验因环境问题作废")
            return
        self._passed.add(task.id)
        self._costs.append(trial.trace.usage.cost_usd)
        states = grader.states(
            trial.trace, lambda _: MISSING if event.fixture is None else loads(event.fixture, object)
        )
        yardstick = Yardstick(grader.evidence(task, trial.trace, states, trial.seed))
        if not trial.trace.calls_known or len(list(numbered_calls(trial.trace))) < len(trial.trace.calls):
            self._doubtful[task.id] = _OUT_OF_REACH
        for shot in shots(trial.trace, yardstick.tools, self._settings.faults):
            if not self._settings.tools or shot.about.tool in self._settings.tools:
                self._planned.append(_Planned(plan, yardstick, shot))
        if self._rows[task.id].skipped is _NOT_RUN:
            self._rows[task.id].skipped = self._doubtful.get(task.id, _NO_CALLS)

    def _estimate(self, chosen: int) -> str:
        passed, planned = counted(len(self._passed), "task"), counted(len(self._planned), "trial")
        words = f"{passed} passed, which makes {planned} with a fault"
        if chosen < len(self._planned):
            words += f"; --max-trials allows {chosen}"
        if self._costs and None not in self._costs:
            mean = sum(each or 0 for each in self._costs) / len(self._costs)
            words += f"; at about {figures.dollars(mean)} each, {figures.dollars(mean * len(self._planned))} for all"
        return f"{words}."

    def _faulted_plans(self, chosen: list[_Planned]) -> Iterator[Plan]:
        """Each keeps its clean trial's seed, so that only the fault differs."""
        for position, each in enumerate(chosen):
            id = self._fresh_id(each)
            self._engine.tasks[id] = faulted(each.yardstick.task, each.yardstick.tools, each.shot, id)
            yield Plan(id, each.clean.utterance, each.clean.repeat, each.clean.seed, position)

    def _fresh_id(self, planned: _Planned) -> str:
        """It serves as a file's name too."""
        about = planned.shot.about
        id = f"{planned.clean.task}-{about.tool}-{about.call}-{about.name}"
        safe = re.sub(r"[^\w.-]|^[.-]", "_", id)[:60]
        id = safe if safe == id else f"{safe}-{digest(id)[:6]}"
        while id in self._engine.tasks or id in self._engine.suite.places:
            id += f"-{planned.clean.repeat + 1}"
        return id

    def _take_faulted(self, planned: _Planned, event: TrialEnded) -> None:
        trial, about = event.trial, planned.shot.about
        found, limits = planned.yardstick.weaknesses(trial)
        if not found:
            planned.outcome = _harmless(trial, fired(about, trial.trace))
            return
        ready = planned.yardstick.ready_task(self._engine.tasks[trial.task or ""], trial, found, limits)
        own_rules = [rule for rule in ready.rules if not any(rule is x for x in self._engine.suite.spec.rules)]
        planned.outcome = "weak"
        planned.weakness = Weakness(
            task=planned.clean.task,
            fault=about,
            findings=found,
            command=self._command(planned),
            ready=ready.model_copy(update={"rules": own_rules}).written(),
            trial=structs.replace(trial, findings=found),
        )

    def _command(self, planned: _Planned) -> str:
        settings, about = self._settings, planned.shot.about
        words = [
            "--agent",
            self._engine.agent,
            "--task",
            planned.clean.task,
            "--tool",
            about.tool,
            "--fault",
            about.name,
        ]
        words += ["--repeats", str(planned.clean.repeat + 1)] if planned.clean.repeat else []
        words += ["--seed", str(settings.seed)] if settings.seed else []
        return command("sweep", *settings.where, *words, "--traces")

    def _result(self) -> Sweep:
        weaknesses: dict[object, Weakness] = {}
        order = {id: place for place, id in enumerate(self._tasks)}
        for each in sorted(self._planned, key=lambda each: order[each.clean.task]):
            row = self._rows[each.clean.task]
            cell = row.faults.setdefault(each.shot.about.name, {})
            row.skipped, cell[each.outcome] = None, cell.get(each.outcome, 0) + 1
            if each.weakness:
                weaknesses.setdefault((each.clean.task, each.shot.about), each.weakness)
        gaps = list(self._gaps())
        return Sweep(
            suite=self._engine.suite.name,
            status=status_of(failed=bool(weaknesses), gaps=gaps),
            gaps=gaps,
            warnings=[*self._trials.warnings, *self._warnings()],
            agent=self._engine.agent,
            seed=self._settings.seed,
            planned=len(self._planned),
            ran=sum(each.outcome != "left_out" for each in self._planned),
            weaknesses=list(weaknesses.values()),
            tasks=self._rows,
        )

    def _warnings(self) -> Iterator[Text]:
        if self._failing:
            en, zh = (
                "these tasks fail as they stand, and a failing trial is not swept",
                "以下任务原样运行即未通过，相应试验未注入故障",
            )
            yield with_names(en, zh, sorted(self._failing))
        writing = {each.clean.task: each.yardstick.task for each in self._planned if each.shot.at_write}
        if ids := [id for id, task in writing.items() if task.check_kinds.isdisjoint(("claim", "judge", "python"))]:
            en = "with no `claim` rule, a false claim of success would go unseen in"
            yield with_names(en, "以下任务没有 `claim` 规则，谎称成功不会被发现", ids)

    def _gaps(self) -> Iterator[Text]:
        if self._trials.out_of_money:
            yield Text("it stopped at the spending cap", "已达到费用上限而停止")
        elif not self._passed:
            yield Text(
                "no task passes without a fault, so none was swept", "没有任务能在无故障时通过，因此未注入任何故障"
            )
        elif not self._planned:
            yield Text("no passing task makes a call that a fault could hit", "通过的任务中没有可注入故障的调用")
        for why in dict.fromkeys(self._doubtful.values()):
            yield with_names(why.en, why.zh, [id for id, each in self._doubtful.items() if each == why])
        for outcome, why in _UNTESTED.items():
            if tasks := Counter(each.clean.task for each in self._planned if each.outcome == outcome):
                n, total = tasks.total(), len(self._planned)
                yield with_names(f"{n} of {total} trials {why.en}", f"{total} 次试验中有 {n} 次{why.zh}", list(tasks))


def _harmless(trial: Trial, met_fault: bool) -> Outcome:
    if trial.trace.ending in LOSSES or any(each.unevaluated for each in trial.findings):
        return "lost"
    return "missed" if not met_fault else "recovered" if did_the_job(trial) else "gave_up"
