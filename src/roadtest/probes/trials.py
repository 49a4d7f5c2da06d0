"""Runs an agent's trials for `sweep` and `load`, which look at the results and store nothing."""

from collections.abc import Iterable, Iterator, Sequence

from roadtest.analysis.obligations import still_open
from roadtest.analysis.results import Obligation
from roadtest.analysis.wording import listed
from roadtest.core.errors import InputError
from roadtest.core.text import Text
from roadtest.host.interrupts import deferred_interrupts
from roadtest.runner.engine import Engine, Event, TrialEnded
from roadtest.runner.plans import Plan
from roadtest.runner.spending import Spending
from roadtest.spec.task import Task
from roadtest.suite import Suite

RAISE_COST_CAP = Text("raise --max-cost", "提高 --max-cost")


def refuse_lasting_writes(suite: Suite, tasks: Sequence[Task]) -> None:
    """Raises InputError if a task could write to a system that nothing resets."""
    if exposed := [task.id for task in tasks if not suite.stage.may_resume(task)]:
        message = (
            f"the agent would write, over and over, to a system that nothing resets (in {listed(exposed).en}); give "
            "the world a `setup` or `teardown` hook that does, or choose tasks whose `allowed_tools` only read"
        )
        raise InputError(suite.problem(("world",), message))


class Trials:
    """Runs batches of trials under one spending cap."""

    def __init__(self, engine: Engine, max_cost: float | None) -> None:
        self.engine = engine
        self.out_of_money = False
        self._spending = Spending(max_cost)

    def run(self, plans: Iterable[Plan]) -> Iterator[Event]:
        with deferred_interrupts() as check_interrupt:
            for event in self.engine.play(self._affordable(plans)):
                if type(event) is TrialEnded:
                    self._spending.add(event.trial)
                else:
                    check_interrupt()
                yield event

    def obligations(self) -> Iterator[Obligation]:
        """Yields what is open about the trials as a whole: the cap stopped them, or a worker crashed unexplained."""
        if self.out_of_money:
            yield still_open("cost_cap", Text("it stopped at the spending cap", "已达到费用上限而停止"), RAISE_COST_CAP)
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
        about_cap = self._spending.warning(stopped=False)
        return [*self.engine.warnings, *([about_cap] if about_cap else [])]

    def _affordable(self, plans: Iterable[Plan]) -> Iterator[Plan]:
        for plan in plans:
            if self._spending.exhausted:
                self.out_of_money = True
                return
            yield plan
