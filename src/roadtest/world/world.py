"""`World`: the public class with which users declare their state, tools and hooks in Python."""

import inspect
import os
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from roadtest.core.errors import InputError
from roadtest.core.tools import ToolInfo
from roadtest.world.context import Context
from roadtest.world.tools import FunctionTool, Tool

F = TypeVar("F", bound=Callable[..., Any])


class World:
    """The state that each trial starts from, and the tools that act on it.

    `state` is a dict, or the path of a JSON file relative to the suite. In a world with hooks, it is only the initial
    value of `ctx.state`, from which `setup` can seed your system. Checks then see what `snapshot` returns.
    """

    def __init__(self, state: Mapping[str, Any] | str | os.PathLike[str] | None = None) -> None:
        self._state = state
        self._tools: dict[str, Tool] = {}
        self._hooks = Hooks()

    def setup(self, function: F, /) -> F:
        """Registers a function that puts your system into its starting state before each trial.

        Like every hook, it is sync or async, and takes `ctx` or no argument.
        """
        self._hooks.add("setup", function)
        return function

    def snapshot(self, function: F, /) -> F:
        """Registers a function that returns your system's state as a dict. It runs before and after the agent."""
        self._hooks.add("snapshot", function)
        return function

    def teardown(self, function: F, /) -> F:
        """Registers a function that runs after each trial, however it ended, and after a failed `setup`."""
        self._hooks.add("teardown", function)
        return function

    @overload
    def tool(self, function: F, /) -> F: ...

    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        writes: bool | None = None,
        idempotent: bool = False,
        idempotency_key: str | None = None,
        handoff: bool = False,
        cost_usd: float | None = None,
    ) -> Callable[[F], F]: ...

    def tool(
        self,
        function: F | None = None,
        /,
        *,
        name: str | None = None,
        writes: bool | None = None,
        idempotent: bool = False,
        idempotency_key: str | None = None,
        handoff: bool = False,
        cost_usd: float | None = None,
    ) -> F | Callable[[F], F]:
        """Makes a function, sync or async, one of this world's tools. Its schema comes from its annotations.

        `writes`: it changes something. `idempotent`: equal calls take effect once. `idempotency_key`: calls that
        repeat this argument take effect once. `handoff`: it passes the user to a person. `cost_usd`: its price.
        """

        def add(function: F) -> F:
            declared = ToolInfo(
                name=name or function.__name__,
                writes=writes,
                idempotent=idempotent,
                idempotency_key=idempotency_key,
                handoff=handoff,
                cost_usd=cost_usd,
            )
            if declared.name in self._tools:
                raise ValueError(f"duplicate tool {declared.name!r}")
            self._tools[declared.name] = FunctionTool(function, declared)
            return function

        return add if function is None else add(function)


Hook = Callable[[Context], Any]


@dataclass(slots=True)
class Hooks:
    """A world's `setup`, `snapshot` and `teardown` functions. False if it has none."""

    setup: Hook | None = None
    snapshot: Hook | None = None
    teardown: Hook | None = None

    def __bool__(self) -> bool:
        return bool(self.setup or self.snapshot or self.teardown)

    def add(self, name: str, function: Callable[..., Any]) -> None:
        """Registers a hook after checking its signature."""
        if getattr(self, name) is not None:
            raise ValueError(f"duplicate `{name}` hook; a world has one")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"a `{name}` hook must not yield; put what follows the yield in a `teardown` hook")
        signature = inspect.signature(function)
        if signature.parameters:
            try:
                signature.bind(None)
            except TypeError:
                raise TypeError(f"a `{name}` hook takes `ctx` or nothing, not {signature}") from None
        setattr(self, name, function if signature.parameters else lambda _: function())


def is_misconfigured(error: BaseException) -> bool:
    """Whether an error would recur on a retry: a failed import, a missing program or variable, a 401 or 403."""
    if isinstance(error, InputError | ImportError | FileNotFoundError | NameError):
        return True
    if isinstance(error, KeyError):
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        return frame.f_locals.get("self") is os.environ
    holders = (error, getattr(error, "response", None))
    return any(getattr(each, name, None) in (401, 403) for each in holders for name in ("status_code", "status"))
