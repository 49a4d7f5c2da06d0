"""`Session`: what a Python agent is given for each user turn."""

import inspect
import os
from collections.abc import Awaitable, Callable, Generator
from datetime import datetime
from typing import Any

from roadtest.agents.approvals import Approvals
from roadtest.agents.instrumentation.background import not_the_agent
from roadtest.agents.instrumentation.children import call_from_child
from roadtest.core.errors import ToolError
from roadtest.core.text import Text
from roadtest.world.context import Clock
from roadtest.world.declared import arguments_for
from roadtest.world.gateway import Gateway, Request, error_body
from roadtest.world.tools import Tool


class _AlreadyDone:
    """An awaitable that does nothing, so that async agents can write `await session.sleep(...)`."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


class Session:
    """One conversation, as the agent sees it. It shows nothing of the expected result."""

    def __init__(
        self, gateway: Gateway, clock: Clock, approvals: Approvals, conversation_id: str, repeat: int, seed: int
    ) -> None:
        self._gateway = gateway
        self._clock = clock
        self._approvals = approvals
        self._worker_pid = os.getpid()
        self.conversation_id = conversation_id
        """The same in every turn of one attempt, and in no other attempt."""
        self.repeat = repeat
        """Which repeat of the task this is, from 0."""
        self.seed = seed
        """The trial's seed, the same whenever the trial is run with the same `--seed`."""
        self.vars: dict[str, Any] = {}
        """The task's `vars`. Each trial has its own copy."""
        self.input = ""
        """This turn's user message."""
        self.messages: list[dict[str, Any]] = []
        """The conversation so far, as `role` and `content`, ending with `input`."""

    @property
    def now(self) -> datetime:
        """The time on the trial's clock."""
        return self._clock.now

    def sleep(self, seconds: float) -> Awaitable[None]:
        """Moves the trial's clock forward without taking real time. Awaiting the result is optional."""
        self._clock.advance(seconds)
        return _AlreadyDone()

    def call(self, tool: str, /, **args: Any) -> Any:
        """Calls a tool and returns a copy of its result. Raises `ToolError`."""
        if os.getpid() != self._worker_pid:
            return call_from_child(self.conversation_id, tool, args)
        with not_the_agent():
            return self._gateway.call(Request(tool, args))

    async def acall(self, tool: str, /, **args: Any) -> Any:
        """`call`, for async agents."""
        if os.getpid() != self._worker_pid:
            return call_from_child(self.conversation_id, tool, args)
        with not_the_agent():
            return await self._gateway.acall(Request(tool, args))

    def approve(self, tool: str, /, **args: Any) -> bool:
        """Asks for approval of a call. The task's `approvals` give the answer; an unlisted tool is approved."""
        if os.getpid() != self._worker_pid:
            raise RuntimeError(
                Text("session.approve cannot be called from a child process", "不能在子进程中调用 session.approve")
            )
        return self._approvals.ask(tool, args)

    @property
    def tools(self) -> list[Callable[..., Any]]:
        """The tools as typed functions, for any framework. They return `{"error": ...}` instead of raising."""
        return [_described_as(tool, self._function(name, tool)) for name, tool in self._gateway.offer().items()]

    @property
    def async_tools(self) -> list[Callable[..., Awaitable[Any]]]:
        """`tools`, as async functions."""
        return [_described_as(tool, self._async_function(name, tool)) for name, tool in self._gateway.offer().items()]

    def _function(self, name: str, tool: Tool) -> Callable[..., Any]:
        def function(*positional: Any, **named: Any) -> Any:
            try:
                return self.call(name, **_arguments(tool, positional, named))
            except ToolError as error:
                return {"error": error_body(error)}

        return function

    def _async_function(self, name: str, tool: Tool) -> Callable[..., Any]:
        async def function(*positional: Any, **named: Any) -> Any:
            try:
                return await self.acall(name, **_arguments(tool, positional, named))
            except ToolError as error:
                return {"error": error_body(error)}

        return function


def _arguments(tool: Tool, positional: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    by_position = tool.signature.bind_partial(*positional).arguments if positional else {}
    return arguments_for(tool, dict(**by_position, **named))


def _described_as(tool: Tool, function: Any) -> Any:
    """Gives a function the tool's name, docstring and signature, from which frameworks build its schema."""
    function.__name__ = function.__qualname__ = tool.info.name
    function.__doc__ = tool.info.description or tool.info.name
    function.__signature__ = tool.signature
    function.__annotations__ = {
        name: parameter.annotation
        for name, parameter in tool.signature.parameters.items()
        if parameter.annotation is not inspect.Parameter.empty
    }
    return function
