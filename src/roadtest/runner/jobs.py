"""Turns a suite into the job that workers are given. This is where the agent's `${VAR}` values are read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from roadtest.core.errors import InputError, Problem, suggest
from roadtest.core.files import read_text
from roadtest.core.log import is_verbose
from roadtest.core.text import Text
from roadtest.core.values import MISSING
from roadtest.grading.grader import Grader, needs_judge
from roadtest.models.prices import with_price
from roadtest.suite.spec.agents import HttpAgentSpec, ModelAgentSpec
from roadtest.suite.spec.suite import SuiteSpec
from roadtest.suite.spec.task import Task
from roadtest.suite.templates import look_up, vars_named_in
from roadtest.world.loading import LoadedWorld
from roadtest.world.suite_loading import Suite, expand_env


@dataclass(frozen=True, slots=True)
class Job:
    """All that a worker needs to load the world and the agent."""

    folder: Path
    suite: SuiteSpec = field(repr=False)
    """With `${VAR}` filled in, in the parts that the run uses."""
    agent: str
    secrets: tuple[str, ...] = field(repr=False)
    fixture: str | None
    """The digest of the fixture that the parent already has."""
    workers: int
    simulated_user_task: Task | None
    """A task whose user is played by a model, if there is one, for the preflight."""
    world_down: Text | None
    """Why the world cannot be reached, if its preflight found that."""
    verbose: bool
    checks_models: bool = True
    """Whether the preflight sends each model a test request."""

    def grader(self, world: LoadedWorld) -> Grader:
        return Grader(self.suite, self.folder, world, self.secrets)


def make_job(suite: Suite, agent: str, tasks: Sequence[Task], workers: int) -> Job:
    """Builds the job. A variable must be set only if these tasks use the part of the suite that names it."""
    spec = suite.spec
    simulated = next((task for task in tasks if task.user and task.user.is_played), None)
    used = {
        "judge": needs_judge(suite, tasks) or (simulated is not None and spec.user_model is None),
        "user_model": simulated is not None,
    }
    if isinstance(spec.agents[agent], ModelAgentSpec):
        _require_tool_results(suite, tasks)
    _require_vars(suite, agent, tasks)
    filled, secrets = expand_env(spec.agents[agent], suite, ("agents", agent))
    parts: dict[str, object] = {"agents": {agent: filled}}
    for key, is_used in used.items():
        model, values = expand_env(getattr(spec, key) if is_used else None, suite, (key,))
        parts[key] = model and with_price(model, spec.prices)
        secrets += values
    fixture = suite.world.source.fixture
    return Job(
        folder=suite.folder,
        suite=spec.model_copy(update=parts),
        agent=agent,
        secrets=(*secrets, *suite.world.source.secrets()),
        fixture=fixture.digest if fixture else None,
        workers=workers,
        simulated_user_task=simulated,
        world_down=suite.world.source.down,
        verbose=is_verbose(),
    )


def _require_tool_results(suite: Suite, tasks: Sequence[Task]) -> None:
    for task in tasks:
        for name in suite.world.toolbox(task).unserved:
            cause = f"a `model` agent has no tools of its own, and {name!r} has no result in the task {task.id!r}"
            raise InputError(suite.problem(("tools", name), f"{cause}; give it `returns` or `results`"))


def _require_vars(suite: Suite, agent: str, tasks: Sequence[Task]) -> None:
    """Raises InputError if the agent's request or prompt names a value that one of the tasks lacks."""
    spec, templates = suite.spec.agents[agent], list[object]()
    if isinstance(spec, HttpAgentSpec):
        templates = [spec.http, spec.headers, spec.body]
    elif isinstance(spec, ModelAgentSpec):
        file = suite.folder / (spec.prompt_file or "")
        templates = [read_text(file) if file.is_file() else spec.prompt]
    problems = [
        Problem(
            f"the agent {agent!r} uses {{{{{name}}}}}, which the task {task.id!r} does not set"
            + suggest(name.removeprefix("vars."), task.vars),
            suite.places.get(task.id),
        )
        for name in vars_named_in(templates)
        for task in tasks
        if look_up(name, {"vars": task.vars}) is MISSING
    ]
    if problems:
        raise InputError(*problems)
