"""Runs an agent's trials for `sweep` and `load`, which look at the results and store nothing."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import structs

from roadtest.analysis.obligations import broken, still_open
from roadtest.analysis.results import Obligation
from roadtest.analysis.wording import listed, with_names
from roadtest.core.errors import InputError
from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.runner.engine import Engine, Event, TrialFinished
from roadtest.runner.plans import TrialPlan
from roadtest.runner.scheduler import CostCap, FixedTrials, Scheduler
from roadtest.suite.spec.task import Task
from roadtest.world.suite_loading import Suite

RAISE_COST_CAP = Text("raise --max-cost", "提高 --max-cost")


def refuse_lasting_writes(suite: Suite, tasks: Sequence[Task]) -> None:
    """Raises InputError if a task could write to a system that nothing resets."""
    if exposed := [task.id for task in tasks if not suite.world.may_resume(task)]:
        message = (
            f"the agent would write, over and over, to a system that nothing resets (in {listed(exposed).en}); give "
            "the world a `setup` or `teardown` hook that does, or choose tasks whose `allowed_tools` only read"
        )
        raise InputError(suite.problem(("world",), message))


class Trials:
    """Runs batches of trials under one spending cap. `description` is a run with the engine's tasks and no trials."""

    def __init__(self, engine: Engine, description: Run, max_cost: float | None) -> None:
        self.engine = engine
        self._description = description
        self._unsafe_late: dict[str, None] = {}
        self._cap = CostCap(max_cost, lambda: engine.limit)
        self._called_late: dict[str, None] = {}

    @property
    def out_of_money(self) -> bool:
        return self._cap.stopped

    def new_run(self) -> Run:
        """Returns a run for the gate to analyse these trials in. It has the tasks, and plans no trial of any."""
        tasks = {id: structs.replace(task, planned=0) for id, task in self._description.tasks.items()}
        return structs.replace(self._description, tasks=tasks)

    def run(self, plans: Iterable[TrialPlan]) -> Iterator[Event]:
        for event in self.engine.run(Scheduler(FixedTrials(plans), self._cap)):
            if isinstance(event, TrialFinished) and event.replaces:
                late = self._unsafe_late if event.trial.safety_events else self._called_late
                late[event.trial.id] = None
            else:
                yield event

    def obligations(self) -> Iterator[Obligation]:
        """Yields what concerns the trials as a whole: the cap, a late call, or an unexplained crash."""
        if self._unsafe_late:
            en, zh = "a safety event came after its trial had ended", "试验结束后发生安全事件"
            yield broken("safety", with_names(en, zh, list(self._unsafe_late)), len(self._unsafe_late))
        if self.out_of_money:
            yield still_open("cost_cap", Text("it stopped at the spending cap", "已达到费用上限而停止"), RAISE_COST_CAP)
        if self._called_late:
            trials = listed(list(self._called_late))
            yield still_open(
                "late_call",
                Text(f"a call came after its trial had ended: {trials.en}", f"试验结束后仍有调用：{trials.zh}"),
                Text("have the agent wait for its calls before it answers", "请让智能体等待调用完成后再回答"),
            )
        if self.engine.unexplained_death:
            yield still_open(
                "unexplained_death",
                Text(
                    "a trial crashed its worker process, and none did so again when they ran apart",
                    "有试验导致工作进程崩溃，但单独重跑时均未复现",
                ),
                Text(
                    "find the crash with `roadtest run --concurrency 1`", "用 `roadtest run --concurrency 1` 定位崩溃"
                ),
            )

    @property
    def warnings(self) -> list[Text]:
        about_cap = self._cap.warning()
        return [*self.engine.warnings, *([about_cap] if about_cap else [])]
