"""The `roadtest.tool` decorator. Production code imports this module, so it uses only the standard library."""

import functools
import inspect
import os
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol, TypeVar, overload

from roadtest.agents.instrumentation.framework_context import is_context, resolved_signature

F = TypeVar("F", bound=Callable[..., Any])

WORKER_ADDRESS = "ROADTEST_WORKER_ADDRESS"
"""The environment variable that tells an agent's child process how to reach the worker that runs its trial."""


class MarkedTool(NamedTuple):
    """A function marked with `roadtest.tool`, and the decorator's options."""

    function: Callable[..., Any]
    signature: inspect.Signature
    name: str
    writes: bool | None
    idempotent: bool
    idempotency_key: str | None
    handoff: bool
    cost_usd: float | None
    fails_when: Any

    @property
    def traits(self) -> dict[str, Any]:
        """The options that grading needs, which are the fields of `core.trace.Declared`."""
        names = ("writes", "idempotent", "idempotency_key", "handoff", "fails_when")
        return {name: getattr(self, name) for name in names}


class Router(Protocol):
    """Takes over the calls of marked functions while trials run."""

    def call(self, tool: MarkedTool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...

    def acall(self, tool: MarkedTool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Awaitable[Any]: ...


class ActiveRouter:
    """The state that all marked functions in a process share."""

    router: Router | None = None
    """Set only in a process that runs trials, and in its children."""
    marked: dict[str, MarkedTool] = {}


class ChildRouter:
    """The router in an agent's child process. It tells the worker of each call, and then runs the function."""

    def call(self, tool: MarkedTool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        message = {"tool": tool.name, "declared": tool.traits}
        try:
            ask_worker({**message, "args": bind_arguments(tool.signature, args, kwargs)})
        except (TypeError, ValueError):  # the arguments do not fit the function, or are not JSON
            ask_worker({**message, "args": None})
        return tool.function(*args, **kwargs)

    acall = call


def ask_worker(message: dict[str, Any]) -> Any:
    """Sends a message from a child process to `children.ChildCallServer`, and returns the answer."""
    import json
    import socket

    port, token = os.environ[WORKER_ADDRESS].split()
    line = json.dumps({**message, "pids": [os.getpid(), os.getppid()]})
    with socket.create_connection(("127.0.0.1", int(port))) as connection, connection.makefile("rb") as answers:
        connection.sendall(f"{token}\n{line}\n".encode())
        return json.loads(answers.readline() or "{}")


def bind_arguments(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Returns a call's arguments by name, with defaults, and without `self` or a framework's context.

    Raises TypeError if they do not fit the signature.
    """
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    named: dict[str, Any] = {}
    for index, (name, value) in enumerate(bound.arguments.items()):
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_KEYWORD:
            named |= {key: item for key, item in value.items() if not is_context(None, item)}
        elif parameter.kind is parameter.VAR_POSITIONAL:
            named[name] = tuple(item for item in value if not is_context(None, item))
        elif not (index == 0 and name in ("self", "cls")) and not is_context(parameter, value):
            named[name] = value
    return named


@overload
def tool(function: F, /) -> F: ...


@overload
def tool(
    *,
    name: str | None = None,
    writes: bool | None = None,
    idempotent: bool = False,
    idempotency_key: str | None = None,
    handoff: bool = False,
    cost_usd: float | None = None,
    fails_when: Any = None,
) -> Callable[[F], F]: ...


def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    writes: bool | None = None,
    idempotent: bool = False,
    idempotency_key: str | None = None,
    handoff: bool = False,
    cost_usd: float | None = None,
    fails_when: Any = None,
) -> F | Callable[[F], F]:
    """Marks one of the agent's own functions or methods, sync or async, as a tool. The options are `World.tool`'s.

    In a trial, its calls are recorded, and the task's faults and bounds apply. Anywhere else it is a plain call.
    `fails_when` is a matcher for the results that report a failure, such as `{"contains": "Sorry"}`.
    """

    if callable(fails_when):
        raise TypeError('fails_when takes a matcher, such as {"contains": "Sorry"}, and not a function')

    def mark(function: F) -> F:
        if not (inspect.isfunction(function) or inspect.ismethod(function)):
            raise TypeError(f"put @roadtest.tool directly on a function, not on a {type(function).__name__}")
        signature, tool_name = resolved_signature(function), name or function.__name__
        takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
        if idempotency_key is not None and idempotency_key not in signature.parameters and not takes_any:
            raise TypeError(f"tool {tool_name} has no argument {idempotency_key!r} for its idempotency_key")
        if ActiveRouter.router is None and WORKER_ADDRESS in os.environ:
            ActiveRouter.router = ChildRouter()
        marked = MarkedTool(
            function, signature, tool_name, writes, idempotent, idempotency_key, handoff, cost_usd, fails_when
        )
        ActiveRouter.marked[tool_name] = marked
        return functools.wraps(function)(_wrapper(marked))  # type: ignore[return-value]

    return mark if function is None else mark(function)


def _wrapper(tool: MarkedTool) -> Callable[..., Any]:
    function = tool.function

    def call(*args: Any, **kwargs: Any) -> Any:
        router = ActiveRouter.router
        return function(*args, **kwargs) if router is None else router.call(tool, args, kwargs)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        router = ActiveRouter.router
        return await (function(*args, **kwargs) if router is None else router.acall(tool, args, kwargs))

    return acall if inspect.iscoroutinefunction(function) else call
