"""A task's `history`: the messages and tool calls before the task begins. They are context, and are not graded."""

from dataclasses import dataclass
from typing import Any, Self

from pydantic import model_validator

from roadtest.core.trace import AnswerStep, Step, StepError, ToolStep, UserStep
from roadtest.spec.base import Data, Name, Spec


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
