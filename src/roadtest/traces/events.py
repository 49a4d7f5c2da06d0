"""Pair tool calls with their results. Every message format is first read as these events."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from roadtest.core.questions import asks
from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, ModelStep, Stage, Step, StepError, ToolStep, UserStep
from roadtest.core.values import Json, same, show
from roadtest.traces.fields import arguments, name
from roadtest.traces.outcomes import Options, error_in, error_of, result_of
from roadtest.traces.stages import stage_in, with_structured_answers


@dataclass(slots=True)
class Result:
    """A tool's result, before it has been paired with its call."""

    id: str | None
    tool: str | None
    value: Json
    error: StepError | None = None
    end: float | None = None
    captured: bool = True
    """False if the log shows only that the call was answered, as when content capture is off."""
    stage: Stage = "executed"
    """Set if the log says that the tool did not run."""
    approval_id: str | None = None
    """Set if this is no result, but a request for the call's approval or the reply to that request."""
    approved: bool = False


Event = Step | Result


def call(tool: Json, args: Json, id: Json = None) -> ToolStep:
    """Build a call that a model asked for. Its outcome is not yet known."""
    if not isinstance(tool, str) or not tool:
        raise ValueError(
            Text(
                f"a tool call needs the tool's name, not {show(tool, 60)}",
                f"工具调用需要工具名，而不是 {show(tool, 60)}",
            )
        )
    return ToolStep(tool=tool, args={} if args == "" else arguments(args), id=name(id), captured="attempt")


def result(id: Json, tool: Json, value: Json, *, failed: bool = False) -> Result:
    """Build a result from a log's raw values."""
    value = result_of(value)
    return Result(name(id), name(tool), value, error_of(value) if failed else None)


def approval(approval_id: Json, call_id: Json = None, approved: Json = None) -> Result:
    """Build a request for a call's approval or, with `approved`, the reply to it."""
    stage: Stage = "denied" if approved is False else "proposed"
    event = Result(name(call_id), None, None, captured=False, stage=stage, approved=approved is True)
    event.approval_id = str(approval_id)
    return event


def settle(step: ToolStep, outcome: Result, options: Options) -> None:
    """Record a result as the outcome of its call."""
    if not outcome.captured and outcome.error is None and outcome.stage == "executed":
        return
    stage = stage_in(outcome.value) if outcome.stage == "executed" else outcome.stage
    if step.stage == "denied" and outcome.error is not None:  # Vercel sends the reason for a denial as an error
        stage = "denied"
    step.stage = stage
    step.result, step.captured = outcome.value, "result" if outcome.captured else "status"
    step.error = (outcome.error or error_in(outcome.value, options)) if step.executed else None
    if outcome.end is not None and step.start is not None:
        step.end = max(outcome.end, step.start)


def paired(events: Iterable[Event], options: Options) -> tuple[list[Step], list[Result]]:
    """Pair each call with its result. Return the steps, and the results whose call is unknown.

    The call of an output tool becomes the answer that it carries.
    """
    steps, strays = paired_calls(events, options)
    return with_structured_answers(steps), strays


def paired_calls(events: Iterable[Event], options: Options) -> tuple[list[Step], list[Result]]:
    """Like `paired`, but keep the calls of output tools.

    Calls with no result between them were made without knowing each other's outcome, so they share a turn.
    """
    steps: list[Step] = []
    waiting: list[ToolStep] = []
    strays: list[Result] = []
    approvals: dict[str, ToolStep | None] = {}
    turn = 0
    for event in events:
        if isinstance(event, Result) and event.approval_id is not None:
            if event.id is not None:
                approvals[event.approval_id] = next((each for each in waiting[::-1] if each.id == event.id), None)
            if step := approvals.get(event.approval_id):
                step.stage, step.approved = event.stage, event.approved
            continue
        if isinstance(event, Result):
            if (step := _take(waiting, event)) is None and event.tool:
                steps.append(step := ToolStep(tool=event.tool, id=event.id))
            if step is None:
                strays.append(event)
            else:
                settle(step, event, options)
                if step.approved or (step.executed and _waited_for_reply(step, steps)):  # it ran only now
                    steps[:] = [*(each for each in steps if each is not step), step]
            turn += 1
            continue
        if isinstance(event, ToolStep) and (asked := _request_for(event, waiting)):
            event.turn, event.id = asked.turn, asked.id
            event.approved = event.approved or asked.approved
            event.args = asked.args if event.args is None else event.args
            steps[:] = [step for step in steps if step is not asked]
        steps.append(event)
        if isinstance(event, ToolStep) and event.captured == "attempt":
            event.turn = turn
            waiting.append(event)
        elif isinstance(event, UserStep | ModelStep | ToolStep):
            turn += 1
    _number_turns(steps)
    return steps, strays


def _waited_for_reply(call: ToolStep, steps: list[Step]) -> bool:
    """Whether the agent asked the user something, and got a reply, between issuing a call and getting its result."""
    since = list(takewhile(lambda step: step is not call, reversed(steps)))
    has_reply = any(isinstance(step, UserStep) for step in since)
    return has_reply and any(isinstance(step, AnswerStep) and asks(step.content) for step in since)


def _request_for(done: ToolStep, waiting: list[ToolStep]) -> ToolStep | None:
    """Remove and return the model's earlier request for a call that the log shows again with its outcome."""
    for at, step in enumerate(waiting if done.captured != "attempt" else ()):
        alike = done.id == step.id or (done.id is None and same(done.args, step.args))
        if step.id is not None and step.tool == done.tool and alike:
            return waiting.pop(at)
    return None


def _take(waiting: list[ToolStep], outcome: Result) -> ToolStep | None:
    """Remove and return the call that a result answers. Ids get reused, so the latest turn that fits is used."""
    fitting = [at for at, step in enumerate(waiting) if outcome.id is not None and step.id == outcome.id] or [
        at for at, step in enumerate(waiting) if None in (outcome.id, step.id) and outcome.tool in (None, step.tool)
    ]
    fitting = [at for at in fitting if waiting[at].tool == outcome.tool] or fitting
    if not fitting:
        return None
    return waiting.pop(next(at for at in fitting if waiting[at].turn == waiting[fitting[-1]].turn))


def _number_turns(steps: list[Step]) -> None:
    numbers: dict[int, int] = {}
    for step in steps:
        if isinstance(step, ToolStep) and step.turn is not None:
            step.turn = numbers.setdefault(step.turn, len(numbers))
