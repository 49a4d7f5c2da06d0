"""`Session`: what a Python agent is given for each user turn."""

import inspect
from collections.abc import Awaitable, Callable, Generator
from datetime import datetime
from typing import Any

from roadtest.agents.instrumentation.origins import IN_WORLD
from roadtest.core.errors import ToolError
from roadtest.world.context import Clock
from roadtest.world.declared import arguments_for
from roadtest.world.gateway import Gateway, Request, error_body
from roadtest.world.tools import Tool


class _Done:
    """Lets async agents write `await session.sleep(...)`."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


class Session:
    """One conversation, as the agent sees it. It shows nothing of the expected result."""

    def __init__(self, gateway: Gateway, clock: Clock, conversation_id: str, repeat: int, seed: int) -> None:
        self._gateway = gateway
        self._clock = clock
        self.conversation_id = conversation_id
        self.repeat = repeat
        """Which repeat of the task this is, from 0."""
        self.seed = seed
        """The trial's seed, the same whenever the trial is run with the same `--seed`."""
        self.input = ""
        """This turn's user message."""
        self.messages: list[dict[str, Any]] = []
        """The talk so far, as `role` and `content`, ending with `input`."""

    @property
    def now(self) -> datetime:
        """The time on the trial's clock."""
        return self._clock.now

    def sleep(self, seconds: float) -> Awaitable[None]:
        """Moves the trial's clock, and costs no real time. Awaiting it is optional."""
        self._clock.advance(seconds)
        return _Done()

    def call(self, tool: str, /, **args: Any) -> Any:
        """Calls a tool and returns a copy of its result. Raises `ToolError`."""
        token = IN_WORLD.set(True)
        try:
            return self._gateway.call(Request(tool, args))
        finally:
            IN_WORLD.reset(token)

    async def acall(self, tool: str, /, **args: Any) -> Any:
        """`call`, for async agents."""
        token = IN_WORLD.set(True)
        try:
            return await self._gateway.acall(Request(tool, args))
        finally:
            IN_WORLD.reset(token)

    @property
    def tools(self) -> list[Callable[..., Any]]:
        """The tools as plain typed functions, for any framework. They return `{"error": ...}` and do not raise."""
        return [_dressed(self._function(name, tool), tool) for name, tool in self._gateway.offer().items()]

    @property
    def async_tools(self) -> list[Callable[..., Awaitable[Any]]]:
        """`tools`, as async functions."""
        return [_dressed(self._async_function(name, tool), tool) for name, tool in self._gateway.offer().items()]

    def _function(self, name: str, tool: Tool) -> Callable[..., Any]:
        def function(*positional: Any, **named: Any) -> Any:
            try:
                return self.call(name, **arguments_for(tool, dict(**_by_name(tool, positional), **named)))
            except ToolError as error:
                return {"error": error_body(error)}

        return function

    def _async_function(self, name: str, tool: Tool) -> Callable[..., Any]:
        async def function(*positional: Any, **named: Any) -> Any:
            try:
                return await self.acall(name, **arguments_for(tool, dict(**_by_name(tool, positional), **named)))
            except ToolError as error:
                return {"error": error_body(error)}

        return function


def _by_name(tool: Tool, positional: tuple[Any, ...]) -> dict[str, Any]:
    return dict(tool.signature.bind_partial(*positional).arguments) if positional else {}


def _dressed(function: Any, tool: Tool) -> Any:
    """Gives a function the name, docstring and signature from which frameworks make a tool's schema."""
    function.__name__ = function.__qualname__ = tool.info.name
    function.__doc__ = tool.info.description or tool.info.name
    function.__signature__ = tool.signature
    function.__annotations__ = {
        name: each.annotation
        for name, each in tool.signature.parameters.items()
        if each.annotation is not inspect.Parameter.empty
    }
    return function
