"""What `--repeats auto` and replay cost, and how often they are wrong, on seeded, simulated suites.

    python -m benchmarks.auto_repeats [--suites N] [--seed S]

The trials go through the product's own scheduler and gate. Only the agent is simulated: each task has a pass chance
from a Beta distribution and one of six tags, and the baseline has five repeats. Exits 1 if any target is missed.
"""

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import NamedTuple

from benchmarks.gate_simulation import CUT, MAX_FALSE_BLOCKS, SHAPES, SIZES, TAGS, Figure, Shape, main
from roadtest.analysis import Analysis, Baseline
from roadtest.analysis.baseline import BaselineTask
from roadtest.core.run import Run, TaskInfo
from roadtest.core.trace import Replay, Trace
from roadtest.core.trial import Trial
from roadtest.runner.config import DEFAULT_MAX_REPEATS
from roadtest.runner.plans import TrialPlan, plan_trials
from roadtest.runner.scheduler import AutoRepeats, Confirmations, FixedTrials, Scheduler
from roadtest.suite.spec.suite import Gates
from roadtest.suite.spec.task import Task

REPEATS = 5
CALLS = 6
"""The model calls of one trial."""
_TASKS = [Task.model_validate({"id": f"t{index}", "user_utterances": "go"}) for index in range(max(SIZES))]


class Recorded(NamedTuple):
    """One trial of the baseline."""

    chance_halfway: float
    """Its chance of passing once half of its model calls were made."""
    passed: bool


@dataclass(frozen=True)
class Change:
    """What differs in the candidate."""

    first_live_call: Callable[[int, Recorded], int] | None = None
    """For a task's index and its recorded trial, how many calls replay. None runs without a recording."""
    cut: float = 1.0
    """What is left of the pass chances of the first tag."""


LIVE = Change()
UNSEEN = Change(lambda index, twin: CALLS)
ONE_TAG = Change(lambda index, twin: CALLS if index % TAGS else 0)
SCATTERED = Change(lambda index, twin: CALLS if index % (TAGS + 1) else 0)
EVERY_TASK = Change(lambda index, twin: 0)
HALFWAY = Change(lambda index, twin: CALLS // 2)
WHEN_GOING_BADLY = Change(lambda index, twin: CALLS // 2 if twin.chance_halfway < 0.6 else CALLS)


class Result(NamedTuple):
    status: str
    live_share: float
    """Live calls, as a share of those of five full repeats."""
    error: float
    """`pass_rate` minus the true mean of the pass chances."""


class Simulation:
    """One baseline, and one run against it."""

    def __init__(self, shape: Shape, size: int, change: Change, rng: random.Random) -> None:
        self._change, self._rng, self._live_calls = change, rng, 0
        self._tasks = {task.id: task for task in _TASKS[:size]}
        self._chances = {task: rng.betavariate(*shape) for task in self._tasks}
        self._recorded = {
            task: [self._record(chance) for _ in range(REPEATS)] for task, chance in self._chances.items()
        }
        tags = {task: [f"s{index % TAGS}"] for index, task in enumerate(self._tasks)}
        counts = {
            task: BaselineTask(digest="-", tags=tags[task], passes=sum(each.passed for each in trials), scored=REPEATS)
            for task, trials in self._recorded.items()
        }
        self._baseline = Baseline(schema_version=1, run="base", tasks=counts)
        infos = {task: TaskInfo(digest="-", planned=1, tags=tags[task]) for task in self._tasks}
        self._run = Run(kind="run", status="complete", tasks=infos, max_repeats=DEFAULT_MAX_REPEATS)
        self._trials: dict[str, Trial] = {}
        self._current: Analysis | None = None

    def _record(self, chance: float) -> Recorded:
        halfway = self._rng.betavariate(2 * chance + 1e-9, 2 * (1 - chance) + 1e-9)
        return Recorded(halfway, self._rng.random() < halfway)

    def _cut(self, task: str) -> float:
        return 1 if int(task[1:]) % TAGS else self._change.cut

    def _analysis(self) -> Analysis:
        if self._current is None:
            self._current = Analysis(self._run, gates=Gates(), baseline=self._baseline).extend(self._trials.values())
        return self._current

    def run(self) -> Result:
        planned = dict.fromkeys(self._tasks, 1)
        replayable = [(task, 0, repeat) for task in self._tasks for repeat in range(REPEATS)]
        scheduler = Scheduler(
            FixedTrials(plan_trials(list(self._tasks.values()), planned, 0)),
            AutoRepeats(
                lambda: self._analysis().repeat_targets(),
                self._tasks,
                planned,
                0,
                replayable if self._change.first_live_call else (),
            ),
            Confirmations(lambda: self._analysis().confirmation_targets(), self._tasks, DEFAULT_MAX_REPEATS, 0),
        )
        while plan := scheduler.next_trial():
            if plan.id in self._trials:  # it finishes a trial that had stopped at its first live call
                self._current = None
            trial = self._trials[plan.id] = self._play(plan)
            if self._current is not None:
                self._current.add(trial)
            scheduler.record(trial)
        analysis = self._analysis()
        truth = fmean(chance * self._cut(task) for task, chance in self._chances.items())
        share = self._live_calls / (len(self._tasks) * REPEATS * CALLS)
        return Result(analysis.gate().status, share, (analysis.metric("pass_rate").value or 0) - truth)

    def _play(self, plan: TrialPlan) -> Trial:
        chance, replayed, trace = self._chances[plan.task], 0, Trace(steps=[], calls_known=False)
        if self._change.first_live_call and plan.replay != "never" and plan.repeat < REPEATS:
            twin = self._recorded[plan.task][plan.repeat]
            replayed = self._change.first_live_call(int(plan.task[1:]), twin)
            chance = twin.chance_halfway if replayed else chance
            stopped = replayed < CALLS and plan.replay == "only"
            live = 0 if stopped else CALLS - replayed
            trace.replay = Replay(run="base", twin_passed=twin.passed, replayed=replayed, live=live, stopped=stopped)
        if trace.replay and trace.replay.stopped:
            verdict, trace.ending = "error_infra", "outage"
        else:
            self._live_calls += CALLS - replayed
            passed = twin.passed if replayed == CALLS else self._rng.random() < chance * self._cut(plan.task)
            verdict = "pass" if passed else "fail_result"
        fields = {"id": plan.id, "task": plan.task, "repeat": plan.repeat, "confirmation": plan.confirmation}
        return Trial(verdict=verdict, findings=[], trace=trace, **fields)


def simulate(suites: int, seed: int, sizes: Sequence[int] = SIZES) -> Iterator[Figure]:
    def results(name: str, shape: Shape, size: int, change: Change, count: int = suites) -> list[Result]:
        rng = random.Random(f"{seed} {name} {shape} {size}")
        return [Simulation(shape, size, change, rng).run() for _ in range(count)]

    def share(found: list[Result], status: str) -> float:
        return fmean(each.status == status for each in found)

    usual = (SHAPES[0], 30, REPEATS)
    for name, change, most in (
        ("no request changed", UNSEEN, 0.0),
        ("one tag reached", ONE_TAG, 0.1),
        ("a task a tag reached", SCATTERED, 0.1),
        ("every task reached", EVERY_TASK, 0.5),
        ("all reached halfway", HALFWAY, 0.5),
    ):
        found = results(name, *usual[:2], change)
        yield Figure(f"live calls: {name}", *usual, fmean(each.live_share for each in found), most=most)
    for name, change in (("live", Change(cut=CUT)), ("replay", Change(ONE_TAG.first_live_call, CUT))):
        found = results(f"cut {name}", *usual[:2], change)
        yield Figure(f"cut tag blocked, {name}", *usual, share(found, "blocked"), least=0.93)
    for name, change in (("live", LIVE), ("replay", WHEN_GOING_BADLY)):
        for size in sizes:
            for shape in SHAPES:
                count = max(suites * 9 // size, suites // 40, 2)
                found, where = results(name, shape, size, change, count), (shape, size, REPEATS)
                yield Figure(f"unchanged blocked, {name}", *where, share(found, "blocked"), most=MAX_FALSE_BLOCKS)
                yield Figure(f"unchanged passed, {name}", *where, share(found, "passed"))
                errors = [each.error for each in found]
                limit = 3.5 * stdev(errors) / len(errors) ** 0.5
                yield Figure(f"bias of pass_rate, {name}", *where, abs(fmean(errors)), most=limit)


if __name__ == "__main__":
    sys.exit(main(__doc__, simulate))
