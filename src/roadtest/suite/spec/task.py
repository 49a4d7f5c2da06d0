"""A task in its full form: its history, its user, its faults and its checks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Self, TypeVar, cast

from pydantic import BeforeValidator, Field, PositiveInt, model_serializer, model_validator

from roadtest.core.jsonio import digest
from roadtest.core.run import Tier
from roadtest.core.trace import AnswerStep, Step, StepError, ToolStep, UserStep
from roadtest.suite.spec.base import Data, Instant, Name, Names, Regex, Spec, Texts
from roadtest.suite.spec.checks import Check, Input, named_call, tools_named_in
from roadtest.suite.spec.probes import Accepted
from roadtest.suite.spec.world import ToolSpec

T = TypeVar("T")


class HistoryEntry(Spec):
    """One message or one tool call."""

    user: str | None = None
    """What the user said."""
    agent: str | None = None
    """What the agent said."""
    tool: Name | None = None
    """A tool that the agent called. The call is not replayed: put its effects in `setup.state`."""
    args: dict[str, Data] = {}
    result: Data = None
    error: Name | None = None
    """In place of `result`: the code of the error that the agent saw."""

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if [self.user, self.agent, self.tool].count(None) != 2:
            raise ValueError("an entry of `history` has one of `user`, `agent` and `tool`; start each with its own '-'")
        if self.tool is None and (self.args or self.result is not None or self.error):
            raise ValueError("`args`, `result` and `error` go with `tool`")
        if self.result is not None and self.error:
            raise ValueError("a call has either a `result` or an `error`")
        return self

    def step(self, number: int) -> Step:
        if self.user is not None:
            return UserStep(content=self.user)
        if self.tool is None:
            return AnswerStep(content=self.agent or "")
        error = StepError(code=self.error) if self.error else None
        return ToolStep(tool=self.tool, args=self.args, result=self.result, error=error, id=f"history_{number}")


@dataclass(frozen=True, slots=True)
class Opening:
    """A history, split into the steps before and after the task's utterance."""

    before: list[Step]
    after: list[Step]
    """What the agent has done so far in answer to the utterance."""

    @property
    def steps(self) -> list[Step]:
        return [*self.before, *self.after]

    @property
    def calls(self) -> list[ToolStep]:
        return [step for step in self.steps if isinstance(step, ToolStep)]


def opening_of(history: list[HistoryEntry]) -> Opening:
    """Split a history at the utterance.

    If the history ends with the agent's words, the utterance follows it. Otherwise it is the last user message.
    """
    steps = [entry.step(number) for number, entry in enumerate(history, 1)]
    if not history or history[-1].agent is not None:
        return Opening(steps, [])
    place = max(index for index, entry in enumerate(history) if entry.user is not None)
    return Opening(steps[:place], steps[place + 1 :])


def with_utterance(task: Any) -> Any:
    """Give a task that has no `user_utterances` the user message that its history leaves unanswered."""
    if isinstance(task, dict) and "user_utterances" not in task and (said := _unanswered(task.get("history"))):
        return {**task, "user_utterances": [said]}
    return task


def check_history(history: list[HistoryEntry], utterances: list[str]) -> None:
    """Raise ValueError if the history leaves a user message unanswered that is not one of `utterances`."""
    if not history or history[-1].agent is not None:
        return
    said = _unanswered(history)
    if said is None:
        raise ValueError("`history` ends with a tool call, so it needs the `user` message that led to it")
    if said not in utterances:
        raise ValueError(
            f"`history` leaves {said!r} unanswered, so that is the task's utterance; list it in `user_utterances` "
            "with any other phrasings, or end `history` with what the `agent` said"
        )


def _unanswered(history: Any) -> str | None:
    if not isinstance(history, list) or not history:
        return None
    entries = [vars(entry) if isinstance(entry, HistoryEntry) else entry for entry in history]
    if not all(isinstance(entry, dict) for entry in entries) or entries[-1].get("agent") is not None:
        return None
    return next((entry["user"] for entry in reversed(entries) if isinstance(entry.get("user"), str)), None)


class Reply(Spec):
    when: Regex
    """Searched for in the agent's last answer."""
    say: str


class UserSpec(Spec):
    turns: Texts = []
    """Messages that are always sent, in order, one after each answer that no reply matches."""
    replies: list[Reply] = []
    """Scripted replies. Each is sent at most once."""
    otherwise: str | None = None
    """Answers one question that no reply matches. Then the conversation ends."""
    persona: Name | None = None
    """Who the user is and how they talk. A model then plays them."""
    goal: Name | None = None
    """What the model-played user wants. By default, what the utterance asks for."""
    facts: dict[str, Data] | list[str] = {}
    """What the model-played user knows, and says only when asked."""
    max_turns: Annotated[int, Field(ge=1)] = 10
    """The most messages that the model-played user sends, the utterance included."""

    @property
    def is_played(self) -> bool:
        """Whether a model plays this user."""
        return bool(self.persona or self.goal or self.facts)

    @model_validator(mode="after")
    def _is_scripted_or_played(self) -> Self:
        if self.is_played and (self.turns or self.replies or self.otherwise is not None):
            raise ValueError(
                "a user has either scripted `replies`, `turns` and `otherwise`, or a `persona`, `goal` and `facts`"
            )
        if not self.is_played and self.max_turns != UserSpec.model_fields["max_turns"].default:
            raise ValueError("`max_turns` limits a user that a model plays; give that user a `persona`")
        return self


def _numbers(value: Any) -> Any:
    return [value] if isinstance(value, int) else value


CallNumbers = Annotated[
    list[PositiveInt], Field(min_length=1), BeforeValidator(_numbers, json_schema_input_type=list[int] | int)
]


class Fault(Spec):
    tool: Name | None = None
    model: Name | Literal[True] | None = None
    """In place of `tool`: the model whose requests fail, or `true` for the agent's first choice."""
    call: CallNumbers | None = None
    """Which of that tool's calls, counted from 1 among those with valid arguments. By default, all."""
    error: Name | None = None
    """The error code that the agent sees."""
    retry_after: float | None = Field(None, ge=0)
    returns: Data = None
    """Replaces the result."""
    delay: float | None = Field(None, ge=0)
    """Seconds on the trial's clock."""
    when: Literal["before", "after"] = "before"
    """`before`: the tool does not run. `after`: it runs and commits first."""

    @property
    def replaces_result(self) -> bool:
        """True if `returns` was given, even as null."""
        return "returns" in self.model_fields_set

    def hits(self, number: int) -> bool:
        return self.call is None or number in self.call

    @model_validator(mode="after")
    def _is_one_fault(self) -> Self:
        if (self.tool is None) == (self.model is None):
            raise ValueError("a fault needs either `tool` or `model`")
        if (self.error is not None) + self.replaces_result + (self.delay is not None) != 1:
            raise ValueError("a fault needs exactly one of `error`, `returns` and `delay`")
        if self.retry_after is not None and self.error is None:
            raise ValueError("`retry_after` goes with `error`")
        return self

    @model_serializer(mode="wrap")
    def _keep_null_result(self, dump: Any) -> Any:
        data = {key: value for key, value in dump(self).items() if key != "returns"}
        return {**data, "returns": self.returns} if self.replaces_result else data


_NOTES = ("intent", "metadata", "audit_accept")
_INPUTS = (
    "user_utterances",
    "history",
    "single_step",
    "user",
    "approvals",
    "vars",
    "setup",
    "available_tools",
    "tools",
)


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
    vars: dict[Name, Data] = {}
    """Inputs for the agent besides the user's words, such as who is signed in."""
    approvals: dict[Name, bool] = {}
    """The answer to a request to approve a call of each tool. A tool that is not listed is approved."""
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

    @cached_property
    def checked_tools(self) -> frozenset[str]:
        """The names of the tools that the task's checks are about."""
        return frozenset(tools_named_in(self.checks()))

    def derived(self, compute: Callable[["Task"], T]) -> T:
        """Return `compute(self)`, which is computed only once for all of the task's trials."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        return cast(T, self._derived[compute])

    @cached_property
    def _derived(self) -> dict[object, object]:
        return {}

    def checks(self) -> Iterator[Check]:
        """Yield every check, including those nested in others."""
        for check in (*self.success_criteria, *self.rules, *self.milestones, *self.quality):
            yield from check.walk()

    def approves(self, tool: str) -> bool:
        return self.approvals.get(tool, True)

    def permits(self, tool: str) -> bool:
        return tool not in self.forbidden_tools and (self.allowed_tools is None or tool in self.allowed_tools)
