"""Loads a suite with its gates validated, and implements the further checks of `roadtest validate`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from roadtest.analysis import gate_problems
from roadtest.core.errors import InputError, Problem
from roadtest.core.modules import load_object
from roadtest.suite.spec.suite import SuiteSpec
from roadtest.suite.spec.task import Task
from roadtest.world.replay import reference_failure, replay
from roadtest.world.suite_loading import Suite, load_suite

SuitePath = str | os.PathLike[str]


@contextmanager
def open_suite(path: SuitePath, agent: str | None = None) -> Iterator[Suite]:
    """Load a suite and check its gates. Its world is closed when the block ends."""
    suite = load_suite(os.fspath(path), also=_gate_problems, agent=agent)
    try:
        yield suite
    finally:
        suite.world.close()


def _gate_problems(spec: SuiteSpec) -> list[tuple[tuple[str | int, ...], str]]:
    return [(("gates", *loc), message) for loc, message in gate_problems(spec.gates)]


def validate(suite: SuitePath = ".") -> list[str]:
    """Check a suite without running an agent, and return its warnings.

    `suite` is a suite file or its folder. Raises `InputError`, whose `problems` lists every mistake.
    """
    with open_suite(suite) as loaded:
        return [str(warning) for warning in check_suite(loaded)]


def check_suite(suite: Suite) -> list[Problem]:
    """Check that the agents' code and prompts exist, and that the reference calls work. Returns the warnings."""
    if problems := list(_missing_agents(suite)):
        raise InputError(*problems)
    broken = [Problem(why, suite.places[task.id]) for task in suite.tasks if (why := reference_error(suite, task))]
    return [*suite.warnings, *broken]


def reference_error(suite: Suite, task: Task) -> str | None:
    """Return why a task's reference calls fail, or None. They are run only on JSON state, where that is harmless."""
    source = suite.world.source
    if task.reference is None or not source.has_state or source.external:
        return None
    failure = reference_failure(replay(suite.world, task, task.reference).trace)
    return failure.en if failure else None


def _missing_agents(suite: Suite) -> Iterator[Problem]:
    for name, tool in suite.spec.tools.items():
        if tool.function:
            try:
                load_object(tool.function, suite.folder)
            except InputError as error:
                yield suite.problem(("tools", name, "function"), str(error))
    for name, spec in suite.spec.agents.items():
        target, prompt = getattr(spec, "python", None), getattr(spec, "prompt_file", None)
        if prompt and "${" not in prompt and not (suite.folder / prompt).is_file():
            yield suite.problem(("agents", name, "prompt_file"), f"there is no file {prompt!r} in {suite.folder}")
        if target and "${" not in target:
            try:
                load_object(target, suite.folder)
            except InputError as error:
                yield suite.problem(("agents", name, "python"), str(error))
