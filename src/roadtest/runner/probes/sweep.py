"""The sweep: runs each task without a fault, then once for each fault at each call that the agent made."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from msgspec import structs

from roadtest.analysis import Analysis
from roadtest.analysis.obligations import decide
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
from roadtest.runner.probes.sweep_gate import (
    CLEAN_FAILED,
    CLEAN_LOST,
    CLEAN_TRIES,
    NOT_RUN,
    OUT_OF_REACH,
    CleanResults,
    FaultTrial,
    fault_obligations,
)
from roadtest.runner.probes.trials import Trials
from roadtest.suite.dump import dump_tasks
from roadtest.suite.spec.task import Task

_RULE_OBLIGATIONS = ("no_calls", "unknown_name", "uncalibrated")
"""The obligations of a run that show whether its checks could catch anything. They bind a sweep too."""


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


class Sweeper:
    """Runs one sweep. `progress` is given a status line, and `note` the estimates of how many trials will follow."""

    def __init__(
        self, trials: Trials, settings: SweepSettings, progress: Callable[[str], None], note: Callable[[str], None]
    ) -> None:
        self._trials, self._engine, self._settings = trials, trials.engine, settings
        self._progress, self._note = progress, note
        self._tasks = dict(self._engine.tasks)
        self._analysis = Analysis(trials.new_run())
        self._planned: list[FaultTrial] = []
        self._costs: list[float | None] = []
        self._clean = CleanResults()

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
        self._clean.gaps = {(task.id, repeat): NOT_RUN for task, repeat in slots}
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
                    self._clean.gaps[plan.task, plan.repeat] = CLEAN_FAILED if last else NOT_RUN
            pending = dict(sorted(pending.items()))

    def _take_clean(self, plan: TrialPlan, event: TrialFinished) -> None:
        trial, task, slot = event.trial, self._tasks[plan.task], (plan.task, plan.repeat)
        if trial.trace.calls or not trial.trace.calls_known or _needs_calls(task):
            self._clean.calling.add(task.id)
        del self._clean.gaps[slot]
        for finding in trial.safety_events:
            self._clean.unsafe.setdefault(finding.cause or finding.text, {})[task.id] = None
        if trial.failed or trial.safety_events:
            self._clean.failures[task.id] = _main_cause(trial)
        elif trial.verdict != "pass":
            self._clean.gaps[slot] = CLEAN_LOST
        else:
            if not trial.trace.calls_known or not all(map(through_gateway, trial.trace.executed_calls)):
                self._clean.gaps[slot] = OUT_OF_REACH
            self._plan_faults(plan, event)

    def _plan_faults(self, plan: TrialPlan, event: TrialFinished) -> None:
        trial, task, grader = event.trial, self._tasks[plan.task], self._engine.grader
        self._clean.passed.add(task.id)
        self._costs.append(trial.trace.usage.cost_usd)
        fixture = MISSING if event.fixture is None else loads(event.fixture, object)
        states = grader.states(trial.trace, lambda _: fixture)
        clean = CleanTrial(grader.evidence(task, trial.trace, states, trial.seed))
        for case in fault_cases(trial.trace, clean.tools, self._settings.faults):
            if not self._settings.tools or case.about.tool in self._settings.tools:
                self._planned.append(FaultTrial(plan, clean, case, event.recording))

    def _estimate(self, chosen: int) -> str:
        passed, planned = counted(len(self._clean.passed), "task"), counted(len(self._planned), "trial")
        words = f"{passed} passed, which makes {planned} with a fault"
        if chosen < len(self._planned):
            words += f"; --max-trials allows {chosen}"
        if self._costs and None not in self._costs:
            mean = sum(each or 0 for each in self._costs) / len(self._costs)
            words += f"; at about ${mean:.2g} each, ${mean * len(self._planned):,.2f} for all"
        return f"{words}."

    def _fault_plans(self, chosen: list[FaultTrial]) -> Iterator[TrialPlan]:
        """Yields a plan for each fault. It has its clean trial's seed and replies, so that only the fault differs."""
        for position, each in enumerate(chosen):
            id, clean = self._unused_id(each), each.clean_plan
            self._engine.tasks[id] = with_fault(each.clean.task, each.clean.tools, each.case, id)
            twin = Twin("sweep", each.recording) if each.recording else None
            yield TrialPlan(id, clean.utterance, clean.repeat, clean.seed, position, twin=twin)

    def _unused_id(self, planned: FaultTrial) -> str:
        """Makes an id for a task with a fault, which is also safe as a file name."""
        about = planned.case.about
        id = f"{planned.task}-{about.tool}-{about.call}-{about.name}"
        safe = re.sub(r"[^\w.-]|^[.-]", "_", id)[:60]
        id = safe if safe == id else f"{safe}-{digest(id)[:6]}"
        while id in self._engine.tasks or id in self._engine.suite.places:
            id += f"-{planned.clean_plan.repeat + 1}"
        return id

    def _take_faulted(self, planned: FaultTrial, trial: Trial) -> None:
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

    def _reproduction_command(self, planned: FaultTrial) -> str:
        settings, about, repeat = self._settings, planned.case.about, planned.clean_plan.repeat
        words = ["--agent", self._engine.agent, "--task", planned.task, "--tool", about.tool, "--fault", about.name]
        words += ["--repeats", str(repeat + 1)] if repeat else []
        words += ["--seed", str(settings.seed)] if settings.seed else []
        return command("sweep", *settings.suite_args, *words, "--traces")

    def _result(self) -> Sweep:
        rows = {
            id: TaskSweep(skipped=self._clean.why_skipped(task, self._settings.repeats))
            for id, task in self._tasks.items()
        }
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
            *self._clean.obligations(),
            *fault_obligations(self._planned, weaknesses, self._settings.tools),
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

    def _warnings(self) -> Iterator[Text]:
        yield from self._clean.warnings()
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
