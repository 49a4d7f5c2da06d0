"""The most that a run may cost, worded for the user before its first trial."""

from collections.abc import Mapping

from roadtest.analysis import Baseline
from roadtest.analysis.suspects import ROUNDS
from roadtest.analysis.wording import counted
from roadtest.core.run import Run
from roadtest.suite.spec.task import Task


def cost_notice(run: Run, tasks: Mapping[str, Task], baseline: Baseline | None, cap: float | None, done: int) -> str:
    """Counts the trials that are left. It names dollars only from a cap, the tasks' budgets or the baseline's costs."""
    compared = [id for id, info in run.tasks.items() if baseline and baseline.holds(id, info)]
    planned = {id: info.planned for id, info in run.tasks.items()}
    most = planned | {id: max(planned[id], run.tasks[id].utterances * (run.max_repeats or 0)) for id in compared}
    words = counted(sum(planned.values()) - done, "trial")
    if most != planned:
        words += f", and at most {sum(most.values()) - done:,} if the comparison stays open"
    if compared and not run.selection.shard:
        words += f", plus up to {ROUNDS[-1]} for each task that seems broken"
    budgets = _total(most, {id: tasks[id].budget.cost_usd for id in most})
    earlier = _total(most, {id: baseline.tasks[id].cost for id in compared} if baseline else {})
    if cap is not None:
        words += f"; it stops once ${cap:g} is spent"
    elif budgets is not None and not done:
        words += f"; the agent's budgets for {sum(most.values()):,} add up to ${budgets:,.2f}"
    elif earlier is not None and not done:
        words += f"; at the baseline's costs, the agent spends about ${earlier:,.2f} on {sum(most.values()):,}"
    return f"Running {words}{'. Replayed calls are free' if run.replay else ''}."


def _total(trials: Mapping[str, int], each: Mapping[str, float | None]) -> float | None:
    """Returns None unless every task's cost is known."""
    costs = [cost * count for id, count in trials.items() if (cost := each.get(id)) is not None]
    return sum(costs) if len(costs) == len(trials) else None
