"""The checks that a user gives on the command line, to say what should have happened."""

from collections.abc import Sequence
from pathlib import Path

from roadtest.core.errors import InputError
from roadtest.suite.check_review import Setting, review_checks
from roadtest.suite.documents import parse
from roadtest.suite.places import ProblemLog
from roadtest.suite.short_forms import expand_task
from roadtest.suite.spec.checks import Check
from roadtest.suite.spec.task import Task
from roadtest.suite.tool_names import ToolNames
from roadtest.suite.validation import validate_spec
from roadtest.world.suite_loading import Suite


def read_expectations(texts: Sequence[str], suite: Suite | None) -> list[Check]:
    """Each is read as an entry of `success_criteria`."""
    if not texts:
        return []
    log = ProblemLog()
    entries = "".join(f"- {' '.join(text.splitlines())}\n" for text in texts)
    value, place = parse(f"success_criteria:\n{entries}id: x\nuser_utterances: x\n", "--expect", log)[0]
    built = validate_spec(Task, value, place, expand_task)
    setting = Setting(
        folder=suite.folder if suite else Path(),
        names=ToolNames(dict(suite.world.tools) if suite else {}),
        has_judge=suite is not None and suite.spec.judge is not None,
        has_user_model=False,
        has_state=suite is not None and suite.world.has_state,
        state_keys=None,
    )
    review_checks(built.spec.success_criteria, built.place.at("success_criteria"), setting)
    if log.errors:
        raise InputError(*(f"--expect: {each.message}" for each in log.errors))
    return built.spec.success_criteria
