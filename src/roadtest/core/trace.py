"""A trace: what one agent did in one conversation, whether run here, imported or received.

These structs are also the stored and exported format. A field may be added with a default; none may be renamed
or removed. `None` always means unknown.
"""

from itertools import repeat
from typing import Any, Literal, TypeVar

from msgspec import Struct, field

from roadtest.core.diff import Change
from roadtest.core.text import Text

T = TypeVar("T")

Label = Literal["ok", "wrong_tool", "wrong_args", "missing_info", "redundant"]

Ending = Literal["answered", "crashed", "over_steps", "over_time", "over_tokens", "over_cost", "outage", "user_failed"]
"""Why a trace ends. `outage` is the environment's failure and `user_failed` the simulated user's, not the agent's."""

Stage = Literal["proposed", "denied", "executed"]
"""How far a call got. `proposed`: it awaits approval, or the framework skipped it. `denied`: approval was refused."""

SpanStatus = Literal["pending", "incomplete"]
"""`pending`: more spans may still arrive. `incomplete`: the wait is over, and some never came."""

LOSSES: frozenset[Ending] = frozenset({"outage", "user_failed"})
"""The endings for which the agent is not to blame."""


def always(default: T) -> T:
    """Declares a default that is always written to JSON, although the struct omits its other defaults."""
    return field(default_factory=repeat(default).__next__)


class Record(Struct, kw_only=True, omit_defaults=True, gc=False):
    """Base of the stored structs. They are trees of JSON values, so the garbage collector need not look for cycles."""


class StepError(Record, kw_only=True):
    code: str
    message: str = ""
    retry_after: float | None = None
    message_zh: str | None = None
    """Set where roadtest itself says why a request to a model failed."""


class Declared(Record, kw_only=True):
    """The options that `roadtest.tool` gave one of the agent's own tools. See `ToolInfo` for their meaning."""

    writes: bool | None = None
    idempotent: bool = False
    idempotency_key: str | None = None
    handoff: bool = False
    fails_when: Any = None


class _Step(Record, kw_only=True, tag_field="kind"):
    start: float | None = None
    """Real seconds from the start of the trace."""
    end: float | None = None
    agent: str | None = None
    """The name of the agent that made this step, in an application that has several."""


class UserStep(_Step, kw_only=True, tag="user"):
    """A message from the user."""

    content: str


class AnswerStep(_Step, kw_only=True, tag="answer"):
    """Text that the agent addressed to the user."""

    content: str


class ModelStep(_Step, kw_only=True, tag="model"):
    """One request to a model, with its usage and cost."""

    model: str | None = None
    input_tokens: int | None = None
    """Cached tokens included."""
    output_tokens: int | None = None
    """Thinking included."""
    cached_tokens: int | None = None
    """The part of the input that was read from the provider's cache."""
    cache_write_tokens: int | None = None
    """The part of the input that was written to the provider's cache."""
    cache_write_1h_tokens: int | None = None
    """The part of `cache_write_tokens` that is kept for an hour, at a higher price."""
    thinking_tokens: int | None = None
    stop_reason: str | None = None
    """Why the reply ended. Set if it is unfinished, or if it stopped for calls that its own record does not show."""
    cost_usd: float | None = None
    context_window: int | None = None
    error: StepError | None = None
    injected: bool = False
    """The task injected the error; the provider did not return it."""
    id: str | None = None
    """The provider's response id."""
    cancelled: bool = False
    """A tripped guardrail cut the request short, so it reported no usage."""
    replayed: bool = False
    """A recording gave the reply, so its cost was not paid."""


class ToolStep(_Step, kw_only=True, tag="tool"):
    """One tool call, with its arguments and outcome."""

    tool: str
    args: dict[str, Any] | None = always(None)
    """None if the arguments were not captured."""
    result: Any = always(None)
    """What the agent saw."""
    error: StepError | None = always(None)
    label: Label | None = always(None)
    stage: Stage = "executed"
    """A call is one step however often it is paused and resumed. The step stands where the call was executed."""
    approved: bool = False
    """The call was put up for approval and got it, before it was executed."""
    captured: Literal["result", "status", "attempt"] = "result"
    """How much is known: the result or error; only whether the call failed; or only that it was made."""
    committed: bool | None = None
    """Whether the tool ran to success, whatever the agent saw. Only the gateway can tell."""
    changed_nothing: bool = False
    """A writing tool of the world returned a result that reports a failure, and left the state as it was."""
    reported_failure: bool = False
    """What the tool returned fits its `fails_when`. Set by grading."""
    real_result: Any = None
    """What the tool returned, where a fault hid it from the agent."""
    injected: bool = False
    """The task injected the error or the result."""
    refused: bool = False
    """The call was out of bounds, and the gateway or the guard stopped it."""
    declared: Declared | None = None
    """Set if the tool is the agent's own, marked with `roadtest.tool`."""
    schema_ok: bool | None = None
    turn: int | None = None
    """Calls with the same number were issued in one model turn, and so are simultaneous."""
    slept: float = 0.0
    """Seconds by which the trial's clock had been moved when the call began."""
    delay: float = 0.0
    """Seconds by which a fault moved the trial's clock during the call."""
    cost_usd: float | None = None
    is_correct: bool | None = None
    """The agent's own judgement of the call, which overrides `label`."""
    id: str | None = None

    @property
    def executed(self) -> bool:
        return self.stage == "executed"

    @property
    def succeeded(self) -> bool | None:
        """Whether the agent saw a success; None if the outcome was not captured."""
        if self.error is not None or self.stage != "executed":
            return False
        return None if self.captured == "attempt" else True


Step = UserStep | AnswerStep | ModelStep | ToolStep


class Usage(Record, kw_only=True):
    input_tokens: int | None = always(None)
    output_tokens: int | None = always(None)
    total_tokens: int | None = None
    cost_usd: float | None = None


class StateRecord(Record, kw_only=True):
    """The world's state, stored compactly. It starts as `merge_patch(fixture, patch)`; `changes` lead to its end."""

    fixture: str
    """The digest under which the store keeps the fixture."""
    patch: dict[str, Any] | None = None
    changes: list[Change] = []
    queries: dict[str, Any] = {}
    """The rows that each `sql` check's query gave at the end."""


class Origin(Record, kw_only=True):
    """What a log said about a trace that was recorded elsewhere."""

    format: str
    id: str | None = None
    place: str | None = None
    """The file and record that it came from."""
    task_id: str | None = None
    success: bool | None = None
    tags: list[str] = []
    version: str | None = None
    conversation_id: str | None = None
    metadata: dict[str, Any] = {}


class Replay(Record, kw_only=True):
    """How a trial went beside its twin: the trial with the same id in the recording that it replayed."""

    run: str
    """The id of the recorded run."""
    twin_passed: bool | None = None
    """None if the twin was not scored."""
    replayed: int = 0
    """How many of the agent's model calls got their recorded reply."""
    live: int = 0
    """How many of the agent's or the simulated user's model calls were sent."""
    stopped: bool = False
    """It needed a live call where none was allowed, and was cut short there."""


class ModelCalls(Record, kw_only=True):
    """How many model calls passed through roadtest: the agent's, the simulated user's and the judge's."""

    live: int = 0
    replayed: int = 0
    replayed_usd: float = 0.0
    """The part of the trial's cost that was not paid, since a recording gave the reply."""
    at_cap: bool = False
    """The trial was cut short before a live call, since it had spent its share of the run's spending cap."""


class Trace(Record, kw_only=True):
    """Everything that happened in one conversation, as a list of steps."""

    steps: list[Step]
    output: str | None = always(None)
    """The final answer; None if there was none or it was not captured."""
    usage: Usage = field(default_factory=Usage)
    """The agent's spending, priced tools included."""
    ending: Ending = "answered"
    error: str | None = None
    """What crashed, overran or was down."""
    error_zh: str | None = None
    """The same in Chinese, where roadtest wrote it."""
    calls_known: bool = True
    """False if there may have been tool calls that `steps` does not hold."""
    offered_tools: list[str] | None = None
    """The tools that the agent offered to its model, if the model proxy is the only source of its calls."""
    answers_known: bool = True
    """False if the agent may have said things that `steps` does not hold, as when content capture was off."""
    model_faults_skipped: bool = False
    """The task has model faults, and roadtest had no way to inject them into this agent."""
    span_status: SpanStatus | None = None
    """Set if the trace was graded only in part, because its spans were not all there."""
    root_missing: bool = False
    """The trace was built from spans, and its root span was not among them."""
    seconds: float | None = None
    started_at: str | None = None
    """Real time, ISO 8601 with an offset."""
    clock: str | None = None
    """The time on the trial's own clock at the start."""
    state: StateRecord | None = None
    final_state: Any = None
    """The end state that a log gave, where there is no `state`."""
    user_usage: Usage | None = None
    """The simulated user's spending."""
    unanswered: str | None = None
    """The question on which the conversation ended because no scripted reply matched it."""
    guardrails: list[str] = []
    """The names of the application's own guardrails that tripped."""
    unsent_replies: list[str] = []
    """The scripted replies whose `when` matched none of the agent's answers."""
    masked_outcomes: dict[str, Any] | None = None
    """Set if a secret was masked: the outcome of each check before that, for grading the trace again."""
    signals: dict[str, Any] = {}
    origin: Origin | None = None
    replay: Replay | None = None
    model_calls: ModelCalls | None = None
    warnings: list[Text] = []

    @property
    def error_text(self) -> Text | None:
        return Text(self.error, self.error_zh or self.error) if self.error else None

    def end(self, ending: Ending, error: Text) -> None:
        """Sets the ending, with what caused it."""
        self.ending, self.error, self.error_zh = ending, error.en, error.translation

    @property
    def needs_live_call(self) -> bool:
        """Whether it was a replay that stopped at its first live call."""
        return self.replay is not None and self.replay.stopped

    @property
    def stopped_at_cap(self) -> bool:
        """Whether the run's spending cap cut it short."""
        return self.model_calls is not None and self.model_calls.at_cap and self.ending in LOSSES

    @property
    def calls(self) -> list[ToolStep]:
        """The tool calls, in the order in which they began, whatever their stage. Findings number them from 1."""
        return [step for step in self.steps if type(step) is ToolStep]

    @property
    def executed_calls(self) -> list[ToolStep]:
        return [step for step in self.steps if type(step) is ToolStep and step.stage == "executed"]

    @property
    def answers(self) -> list[str]:
        return [step.content for step in self.steps if type(step) is AnswerStep]


def usage_of(steps: list[Step]) -> Usage:
    """Adds up model calls and priced tools. A sum is unknown if any successful model call lacks its part."""
    requests = [step for step in steps if type(step) is ModelStep]
    prices = [step.cost_usd for step in steps if type(step) is ToolStep and step.cost_usd is not None]
    if not requests:
        return Usage(cost_usd=_total(prices))
    models = [step for step in requests if step.input_tokens or (step.error is None and not step.cancelled)]
    tokens_in = _total([step.input_tokens for step in models])
    tokens_out = _total([step.output_tokens for step in models])
    return Usage(
        input_tokens=tokens_in,
        output_tokens=tokens_out,
        total_tokens=_total([tokens_in, tokens_out]),
        cost_usd=_total([step.cost_usd for step in models] + prices),
    )


def _total(parts: list[Any]) -> Any:
    return sum(parts) if parts and None not in parts else None
