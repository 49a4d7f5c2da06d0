"""One guarded call, from its arguments to its outcome."""

import asyncio
import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from roadtest.agents.instrumentation.calls import as_tool_error, is_pause, named_arguments
from roadtest.core.errors import ToolError, classify_exception, describe
from roadtest.core.text import Text
from roadtest.core.trace import Declared, StepError, ToolStep
from roadtest.core.values import plain
from roadtest.production.guard.conversation import Conversation
from roadtest.production.guard.rules import objection
from roadtest.traces.outcomes import error_in

Approver = Callable[[str, dict[str, Any], str], Any]
"""Given a tool's name, the arguments and the conversation's id. Only `True` approves. It may be async."""

_DECLINED = Text("it was not approved", "调用未获批准")


@dataclass(frozen=True, slots=True)
class Guarded:
    function: Callable[..., Any]
    signature: inspect.Signature
    name: str
    declared: Declared
    approver: Approver | None


class Call:
    """The rules are asked before the approver, to spare a person, and again after, since the wait may be long."""

    def __init__(self, tool: Guarded, talk: Conversation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._tool, self._talk = tool, talk
        named = named_arguments(tool.signature, args, kwargs)
        self._step = ToolStep(tool=tool.name, args=named, captured="attempt", declared=tool.declared)

    def refuse(self, why: Text) -> ToolError:
        self._step.start = self._talk._now()
        return self._talk._refuse(self._step, [objection("bounds", why)])

    def admit(self) -> None:
        if self._tool.approver is not None:
            with self._approving() as answers:
                answers.append(self._ask())
        self._talk._admit(self._step, reserve=True)

    async def admit_async(self) -> None:
        if self._tool.approver is not None:
            with self._approving() as answers:
                answer = await asyncio.to_thread(self._ask)
                answers.append(await answer if inspect.isawaitable(answer) else answer)
        self._talk._admit(self._step, reserve=True)

    def _ask(self) -> Any:
        assert self._tool.approver is not None
        return self._tool.approver(self._step.tool, copy.deepcopy(self._step.args or {}), self._talk.id)

    @contextmanager
    def _approving(self) -> Iterator[list[Any]]:
        self._step.approved = True  # so that an `approved` rule lets the question be asked; a refusal undoes it
        self._talk._admit(self._step, reserve=False)
        answers: list[Any] = []
        try:
            yield answers
        except Exception as error:
            kind = type(error).__name__
            raise self.refuse(Text(f"the approver failed with {kind}", f"审批出错（{kind}）")) from error
        if answers[0] is not True:
            self._step.stage = "denied"
            raise self.refuse(_DECLINED)

    @contextmanager
    def running(self) -> Iterator[None]:
        """A call that is cancelled or cut off keeps an unknown outcome: it counts as made, and never as a success."""
        try:
            yield
        except BaseException as error:
            if is_pause(error):
                self._talk._finish(self._step, stage="proposed")
            elif not isinstance(error, Exception) or classify_exception(error) == "connection":
                self._talk._finish(self._step)
            else:
                failure = as_tool_error(error)
                message = failure.message if failure is error else describe(error)
                self._talk._finish(
                    self._step, captured="result", error=StepError(code=str(failure.code), message=message)
                )
            raise

    def returned(self, result: Any) -> Any:
        """What is still to be run, or cannot be read, is an unknown outcome too."""
        outcome = {}
        if not (inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result)):
            try:
                value = plain(result)
                outcome = {
                    "captured": "result",
                    "result": value,
                    "error": error_in(value, self._talk._policy.rulebook.options),
                }
            except Exception:
                outcome = {}
        self._talk._finish(self._step, **outcome)
        return result
