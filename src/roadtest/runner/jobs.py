"""From a suite to the job that workers are given. This is where `${VAR}` is read."""

from collections.abc import Sequence

from roadtest.core.errors import InputError
from roadtest.host.secrets import Scrubber
from roadtest.host.threads import run_coroutine
from roadtest.llm.prices import with_price
from roadtest.runner.grader import Grader
from roadtest.runner.protocol import Job
from roadtest.spec.agents import ModelAgentSpec
from roadtest.spec.task import Task
from roadtest.suite import Suite, expand_env


def make_job(suite: Suite, agent: str, tasks: Sequence[Task], workers: int) -> Job:
    """A variable is needed only if these tasks use the part of the suite that names it."""
    spec = suite.spec
    played = next((task for task in tasks if task.user and task.user.is_played), None)
    judged = _needs_judge(suite, tasks)
    used = {"judge": judged or (played is not None and spec.user_model is None), "user_model": played is not None}
    if isinstance(spec.agents[agent], ModelAgentSpec):
        _refuse_unserved(suite, tasks)
    filled, secrets = expand_env(spec.agents[agent], suite, ("agents", agent))
    parts: dict[str, object] = {"agents": {agent: filled}}
    for key, is_used in used.items():
        model, values = expand_env(getattr(spec, key) if is_used else None, suite, (key,))
        parts[key] = model and with_price(model, spec.prices)
        secrets += values
    fixture = suite.stage.source.fixture
    return Job(
        folder=suite.folder,
        suite=spec.model_copy(update=parts),
        agent=agent,
        secrets=(*secrets, *suite.stage.source.secrets()),
        fixture=fixture.digest if fixture else None,
        workers=workers,
        played=played,
        world_down=suite.stage.source.down,
    )


def _refuse_unserved(suite: Suite, tasks: Sequence[Task]) -> None:
    for task in tasks:
        for name in suite.stage.toolbox(task).unserved:
            cause = f"a `model` agent has no tools of its own, and {name!r} has no result in the task {task.id!r}"
            raise InputError(suite.problem(("tools", name), f"{cause}; give it `returns` or `results`"))


def suite_grader(suite: Suite, tasks: Sequence[Task], *, with_judge: bool = False) -> Grader:
    """A grader for traces that exist already, which needs no agent. Its judge has had the preflight."""
    needed = with_judge or _needs_judge(suite, tasks)
    judge, secrets = expand_env(suite.spec.judge if needed else None, suite, ("judge",))
    judge = with_price(judge, suite.spec.prices) if judge else None
    secrets += suite.stage.source.secrets()
    grader = Grader(suite.spec.model_copy(update={"judge": judge}), suite.folder, suite.stage, Scrubber(secrets))
    if grader.judge is not None:
        try:
            grader.warnings = run_coroutine(grader.judge.preflight())
        except InputError as error:
            raise InputError(suite.problem(("judge",), Scrubber(secrets).text(str(error)))) from None
    return grader


def _needs_judge(suite: Suite, tasks: Sequence[Task]) -> bool:
    in_rules = any(check.kind == "judge" for rule in suite.spec.rules for check in rule.walk())
    return in_rules or any("judge" in task.check_kinds for task in tasks)
