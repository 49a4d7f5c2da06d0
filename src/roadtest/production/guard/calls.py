"""One guarded call, from its arguments to its outcome."""

import asyncio
import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from roadtest.agents.instrumentation.calls import as_tool_error, is_deferral, is_pause, named_arguments
from roadtest.core.errors import classify_exception, describe
from roadtest.core.text import Text
from roadtest.core.trace import Declared, StepError, ToolStep
from roadtest.core.values import plain
from roadtest.production.guard.conversation import Conversation
from roadtest.production.guard.decisions import refusal_reason
from roadtest.production.guard.state import Event
from roadtest.traces.outcomes import error_in

Approver = Callable[[str, dict[str, Any], str], Any]
"""Given a tool's name, the arguments and the conversation's id. Only `True` approves. It may be async."""

_DECLINED = Text("it was not approved", "调用未获批准")


@dataclass(frozen=True, slots=True)
class GuardedTool:
    """A function that the guard wraps."""

    function: Callable[..., Any]
    signature: inspect.Signature
    name: str
    declared: Declared
    approver: Approver | None


class Call:
    """One call. The rules are applied before the approver is asked, and again after, since the wait may be long."""

    def __init__(
        self, tool: GuardedTool, conversation: Conversation, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._tool, self._conversation = tool, conversation
        self._function = partial(tool.function, *args, **kwargs)
        named = named_arguments(tool.signature, args, kwargs)
        self.step = ToolStep(tool=tool.name, args=named, captured="attempt", declared=tool.declared)
        # An `approved` rule has to let the approver be asked. A refusal sets this back.
        self.step.approved = tool.approver is not None

    def admit(self) -> Event:
        """Raises `Refusal` unless the call may run."""
        if self._tool.approver is not None:
            self._conversation.admit(self.step, count=False)
            try:
                answer = self._ask_approver()
            except Exception as error:
                answer = error
            self._require_approval(answer)
        return self._conversation.admit(self.step, count=True)

    async def admit_async(self) -> Event:
        """Like `admit`, but waits for the store and the approver without blocking the event loop."""
        if self._tool.approver is not None:
            await asyncio.to_thread(self._conversation.admit, self.step, count=False)
            try:
                answer = await asyncio.to_thread(self._ask_approver)
                answer = await answer if inspect.isawaitable(answer) else answer
            except Exception as error:
                answer = error
            await asyncio.to_thread(self._require_approval, answer)
        return await asyncio.to_thread(self._conversation.admit, self.step, count=True)

    def run(self, event: Event) -> Any:
        """Runs an admitted call. If it is interrupted, it stays counted as made, and never counts as a success."""
        try:
            with self._recording_errors():
                return self._record_result(self._function())
        finally:
            self._conversation.finish(event, self.step)

    async def run_async(self, event: Event) -> Any:
        try:
            with self._recording_errors():
                return self._record_result(await self._function())
        finally:
            # The store already has the call as one whose outcome is unknown.
            if self.step.captured != "attempt" or not self.step.executed:
                await asyncio.to_thread(self._conversation.finish, event, self.step)

    def _ask_approver(self) -> Any:
        assert self._tool.approver is not None
        return self._tool.approver(self.step.tool, copy.deepcopy(self.step.args or {}), self._conversation.id)

    def _require_approval(self, answer: Any) -> None:
        if isinstance(answer, Exception):
            kind = type(answer).__name__
            why = Text(f"the approver failed with {kind}", f"审批出错（{kind}）")
            raise self._conversation.refuse(self.step, [refusal_reason(why)]) from answer
        if answer is not True:
            self.step.stage = "denied"
            raise self._conversation.refuse(self.step, [refusal_reason(_DECLINED)])

    @contextmanager
    def _recording_errors(self) -> Iterator[None]:
        """Records the tool's error. After a lost connection the outcome stays unknown."""
        try:
            yield
        except BaseException as error:
            if is_pause(error):
                self.step.stage = "proposed"
            elif isinstance(error, Exception) and not is_deferral(error) and classify_exception(error) != "connection":
                failure = as_tool_error(error)
                message = failure.message if failure is error else describe(error)
                self.step.captured, self.step.error = "result", StepError(code=str(failure.code), message=message)
            raise

    def _record_result(self, result: Any) -> Any:
        """Records the tool's result. If it is still to be run, or cannot be read, the outcome stays unknown."""
        if not (inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result)):
            with suppress(Exception):
                value = plain(result)
                self.step.error = error_in(value, self._conversation.parts.rulebook.options)
                self.step.captured, self.step.result = "result", value
        return result
