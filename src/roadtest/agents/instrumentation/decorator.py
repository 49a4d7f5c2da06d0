"""`roadtest.tool`. Production code imports this module, so it needs nothing but the standard library."""

import functools
import inspect
import os
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol, TypeVar, overload

F = TypeVar("F", bound=Callable[..., Any])

UNSEEN_CALLS = "ROADTEST_UNSEEN_CALLS"
"""Names the file in which a process that an agent started in a trial notes its calls, which no gateway can see."""


class Declaration(NamedTuple):
    function: Callable[..., Any]
    signature: inspect.Signature
    name: str
    writes: bool
    idempotent: bool
    idempotency_key: str | None
    handoff: bool
    cost_usd: float | None


class Router(Protocol):
    def call(self, tool: Declaration, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...

    def acall(self, tool: Declaration, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Awaitable[Any]: ...


class ChildRouter:
    """Runs each call as it is, and leaves word for the trials that they have missed one."""

    def __init__(self, path: str) -> None:
        self._path = path

    def call(self, tool: Declaration, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with open(self._path, "ab") as file:  # noqa: PTH123
            file.write(b".")
        return tool.function(*args, **kwargs)

    acall = call


class Switch:
    router: Router | None = None
    """Set only in a process that runs trials, and in its children."""
    names: set[str] = set()
    """The tools that have been declared in this process."""


@overload
def tool(function: F, /) -> F: ...


@overload
def tool(
    *,
    name: str | None = None,
    writes: bool = False,
    idempotent: bool = False,
    idempotency_key: str | None = None,
    handoff: bool = False,
    cost_usd: float | None = None,
) -> Callable[[F], F]: ...


def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    writes: bool = False,
    idempotent: bool = False,
    idempotency_key: str | None = None,
    handoff: bool = False,
    cost_usd: float | None = None,
) -> F | Callable[[F], F]:
    """Marks one of the agent's own functions or methods, sync or async, as a tool. The options are `World.tool`'s.

    In a trial, its calls are recorded and meet the task's faults and bounds. Anywhere else it is a plain call.
    """

    def mark(function: F) -> F:
        if not (inspect.isfunction(function) or inspect.ismethod(function)):
            raise TypeError(f"put @roadtest.tool directly on a function, not on a {type(function).__name__}")
        signature, called = inspect.signature(function), name or function.__name__
        takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
        if idempotency_key is not None and idempotency_key not in signature.parameters and not takes_any:
            raise TypeError(f"tool {called} has no argument {idempotency_key!r} for its idempotency_key")
        Switch.names.add(called)
        if Switch.router is None and (path := os.environ.get(UNSEEN_CALLS)):
            Switch.router = ChildRouter(path)
        declared = Declaration(function, signature, called, writes, idempotent, idempotency_key, handoff, cost_usd)
        return functools.wraps(function)(_wrapper(declared))  # type: ignore[return-value]

    return mark if function is None else mark(function)


def _wrapper(tool: Declaration) -> Callable[..., Any]:
    function = tool.function

    def call(*args: Any, **kwargs: Any) -> Any:
        router = Switch.router
        return function(*args, **kwargs) if router is None else router.call(tool, args, kwargs)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        router = Switch.router
        return await (function(*args, **kwargs) if router is None else router.acall(tool, args, kwargs))

    return acall if inspect.iscoroutinefunction(function) else call
