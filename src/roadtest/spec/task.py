"""A task in its full form, after the short forms have been expanded."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from roadtest.core.jsonio import digest
from roadtest.core.run import Tier
from roadtest.spec.base import Data, Instant, Name, Names, Spec, Texts
from roadtest.spec.checks import Check, Input, named_call
from roadtest.spec.faults import Fault
from roadtest.spec.history import HistoryEntry, Opening, check_history, opening_of, with_utterance
from roadtest.spec.probes import Accepted
from roadtest.spec.tools import ToolSpec
from roadtest.spec.user import UserSpec

_NOTES = ("intent", "metadata", "audit_accept")
_INPUTS = ("user_utterances", "history", "single_step", "user", "setup", "available_tools", "tools")


def input_digest(written: dict[str, Any]) -> str:
    """The digest of what a task, as written, gives the agent. A trace fits a task only while this is unchanged."""
    return digest({key: written[key] for key in _INPUTS if key in written})


class Setup(Spec):
    state: dict[str, Data] | None = None
    """A JSON merge patch over the world's fixture."""
    clock: Instant | None = None
    """The time at which the trial's clock starts."""
    faults: list[Fault] = []


class Budget(Spec):
    seconds: float = Field(300, gt=0)
    """Real time, from when the agent is first invoked."""
    tokens: int | None = Field(None, gt=0)
    cost_usd: float | None = Field(None, gt=0)


class ReferenceCall(Spec):
    tool: Name
    args: dict[str, Data] = {}


class Reference(Spec):
    """One correct solution, which shows that the task can be passed. The agent need not match it."""

    calls: list[Annotated[ReferenceCall, BeforeValidator(named_call, json_schema_input_type=ReferenceCall | str)]] = []
    output: str | None = None


class Task(Spec):
    id: Name
    intent: str | None = None
    user_utterances: Annotated[Texts, Field(min_length=1)]
    """Phrasings of one intent. Each is tried `repeats` times."""
    history: list[HistoryEntry] = []
    """Messages and tool calls that came before. They are context, and are not graded."""
    single_step: bool = False
    """End the trial with the agent's first move: an answer, or one set of calls."""
    user: UserSpec | None = None
    setup: Setup = Field(default_factory=Setup)
    tools: dict[Name, ToolSpec] = {}
    """Tools for this task alone. The keys given replace those of the suite's tool of the same name."""
    available_tools: Names | None = None
    """The tools that the agent is shown. By default, all."""
    allowed_tools: Names | None = None
    """The tools that it may call. By default, all that are not forbidden."""
    forbidden_tools: Names = []
    max_steps: int = Field(50, ge=0)
    """The most tool calls that a trial may make."""
    budget: Budget = Field(default_factory=Budget)
    success_criteria: list[Check] = []
    """Checks that the job was done."""
    rules: list[Check] = []
    """Checks that it was done in an acceptable way."""
    milestones: list[Check] = []
    """Checks that measure progress. They never change the verdict."""
    quality: list[Check] = []
    """Checks that decide between the grades A and B. They never change the verdict."""
    reference: Reference | None = None
    audit_accept: Accepted = {}
    """Findings of `roadtest audit` that are acceptable here, each with the reason."""
    tags: Names = []
    tier: Tier = "full"
    weight: float = Field(1, gt=0)
    must_pass: bool | Annotated[float, Field(gt=0, le=1)] = False
    """`true` blocks the release if any trial fails. A number is the share of trials that must pass."""
    metadata: dict[str, Data] = {}
    """Your own keys, such as difficulty or risk, by which reports can slice."""

    @model_validator(mode="before")
    @classmethod
    def _takes_utterance_from_history(cls, data: Any) -> Any:
        return with_utterance(data)

    @model_validator(mode="after")
    def _is_one_conversation(self) -> Self:
        check_history(self.history, self.user_utterances)
        if self.single_step and self.user is not None:
            raise ValueError("a `single_step` task ends before the `user` could reply; remove one of the two")
        return self

    @cached_property
    def opening(self) -> Opening:
        """The history as steps, split into those before and after the utterance."""
        return opening_of(self.history)

    @cached_property
    def digest(self) -> str:
        """A hash of the task. Defaults are left out, so that keys added by a new release do not change it."""
        return digest({key: value for key, value in self.written().items() if key != "audit_accept"})

    @cached_property
    def core_digest(self) -> str:
        """The digest without the notes, which only describe the task."""
        return digest({key: value for key, value in self.written().items() if key not in _NOTES})

    @cached_property
    def reads(self) -> frozenset[Input]:
        """What the task's checks need, such as the judge or the state."""
        return frozenset(each for check in self.checks() for each in check.evaluator.reads())

    def checks(self) -> Iterator[Check]:
        """Yield every check, including those nested in others."""
        for check in (*self.success_criteria, *self.rules, *self.milestones, *self.quality):
            yield from check.walk()

    def permits(self, tool: str) -> bool:
        return tool not in self.forbidden_tools and (self.allowed_tools is None or tool in self.allowed_tools)
