"""The input of grading: a trace, its task, the states around it, and the services that some checks need."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from roadtest.core.text import Text, verbatim
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import Trace, Usage
from roadtest.core.values import MISSING, Json
from roadtest.suite.spec.checks import Check
from roadtest.suite.spec.models import JudgeCheck
from roadtest.suite.spec.task import Task


@dataclass(frozen=True, slots=True)
class Judgement:
    """The model judge's answer to one `judge` check."""

    passed: bool | None
    """None if the judge was unsure."""
    reason: str = ""
    score: float | None = None
    usage: Usage | None = None
    failure: Text | None = None
    """Why the model gave no usable answer, although it was asked."""
    note: Text | None = None
    """What roadtest has to add to the model's reason."""

    @property
    def explanation(self) -> Text:
        """The model's reason with the note. It may be empty."""
        return (verbatim(self.reason) + " " + (self.note or "")).map(str.strip)


class Judge(Protocol):
    def __call__(self, check: JudgeCheck, evidence: "Evidence") -> Judgement:
        """Asks the model. Raises `Unevaluable` if the evidence cannot be put to the model."""


@dataclass(frozen=True, slots=True)
class CheckDependencies:
    """The services that some checks need. A check whose service is None cannot be evaluated."""

    reference_state: Callable[[Task, Json], Json] | None = None
    """Returns the state after a task's reference calls. Raises `Unevaluable` if one fails."""
    function: Callable[[str], Callable[..., Any]] | None = None
    """Finds the function that a `python` check names."""
    judge: Judge | None = None


@dataclass(slots=True)
class Evidence:
    """Everything that grading may read about one trial."""

    trace: Trace
    task: Task | None = None
    """The task, whose rules include the suite's."""
    rules: Sequence[Check] = ()
    """The suite's rules, for a trace with no task."""
    tools: Mapping[str, ToolInfo] = field(default_factory=dict)
    """Empty if the tools are not known."""
    before: Json = MISSING
    """The state at the start. Both states share parts with the fixture, so nothing may edit them."""
    after: Json = MISSING
    dependencies: CheckDependencies = CheckDependencies()
    masked: bool = False
    """Whether secrets may have been masked in the trace or the states, as they are in a stored trial."""
