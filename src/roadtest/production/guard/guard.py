"""`roadtest.Guard`, which wraps an agent's tools and refuses the calls that would break a rule."""

import functools
import inspect
import os
import uuid
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Final, Literal, TypeVar, overload
from weakref import WeakValueDictionary

from cachetools import LRUCache
from msgspec.structs import asdict

from roadtest.agents.instrumentation.framework_context import resolved_signature
from roadtest.core.errors import InputError, suggest
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import Declared
from roadtest.production.guard.calls import Approver, Call, GuardedTool
from roadtest.production.guard.conversation import ENTERED, MEMORY_LOCK, Conversation, GuardParts, Refusal
from roadtest.production.guard.decisions import refusal_reason
from roadtest.production.guard.log import RefusalLog
from roadtest.production.guard.rules import Rulebook
from roadtest.production.guard.state import GuardStore
from roadtest.suite.spec.world import ToolSpec
from roadtest.world.gateway import error_body

F = TypeVar("F", bound=Callable[..., Any])

MAX_CONVERSATIONS: Final = 10_000
"""How many conversations keep their steps in memory, for the log. Decisions need only the store."""
_OUTSIDE: Final = Text("it was made outside `guard.conversation(...)`", "调用发生在 `guard.conversation(...)` 之外")


class Guard:
    """Enforces a suite's `rules` around an agent's own tools, refusing a call before it runs.

    `approver(tool, args, conversation_id)` is asked before each call of a tool marked `approval=True`. A refusal is
    raised as a `ToolError`, or with `on_refusal="return"` becomes the call's result. It is also added to `log`, a file
    that `roadtest import` reads. Only the suite file is read: no world, task or agent is loaded.

    Counts are shared by all processes with the same `store`: a SQLite file or a PostgreSQL URL. The default is
    `ROADTEST_GUARD_STORE`, or else `.roadtest/guard.db` beside the suite. A conversation's calls are deleted from it
    after `keep_days` without use.
    """

    def __init__(
        self,
        suite: str | os.PathLike[str] = ".",
        *,
        approver: Approver | None = None,
        on_refusal: Literal["raise", "return"] = "raise",
        log: str | os.PathLike[str] | None = ".roadtest/refusals.jsonl",
        store: str | os.PathLike[str] | None = None,
        keep_days: float = 30,
    ) -> None:
        if not keep_days > 0:
            raise InputError(f"keep_days should be above 0, not {keep_days!r}")
        if on_refusal not in ("raise", "return"):
            raise InputError(f"on_refusal should be 'raise' or 'return', not {on_refusal!r}")
        self._approver, self._raises = approver, on_refusal == "raise"
        self._rulebook = Rulebook(suite)
        self._tools: dict[str, ToolInfo] = {}
        location = store or os.environ.get("ROADTEST_GUARD_STORE") or self._rulebook.folder / ".roadtest" / "guard.db"
        shared = GuardStore(os.fspath(location), keep_days)
        self._parts = GuardParts(self._rulebook, self._tools, [], shared, None if log is None else RefusalLog(log))
        self._recent = LRUCache[str, Conversation](MAX_CONVERSATIONS)
        self._in_use = WeakValueDictionary[str, Conversation]()
        self._has_warned = False
        for line in self._rulebook.unenforced:
            warnings.warn(line, stacklevel=2)

    @property
    def unenforced(self) -> list[str]:
        """A line for each rule that cannot be decided before a call, or names a tool that is not guarded so far."""
        return [*self._rulebook.unenforced, *self._rulebook.unguarded(self._tools)]

    @overload
    def tool(self, function: F, /) -> F: ...

    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        approval: bool = False,
        writes: bool | None = None,
        idempotent: bool | None = None,
        idempotency_key: str | None = None,
    ) -> Callable[[F], F]: ...

    def tool(
        self,
        function: F | None = None,
        /,
        *,
        name: str | None = None,
        approval: bool = False,
        writes: bool | None = None,
        idempotent: bool | None = None,
        idempotency_key: str | None = None,
    ) -> F | Callable[[F], F]:
        """Guards a function or method, sync or async. What is not said here is taken from the suite's `tools`.

        A tool is taken to write unless it is said not to.
        """

        def mark(function: F) -> F:
            if not (inspect.isfunction(function) or inspect.ismethod(function)):
                raise TypeError(f"put @guard.tool directly on a function, not on a {type(function).__name__}")
            called = name or function.__name__
            spec = self._rulebook.declared.get(called, ToolSpec())
            declared = Declared(
                writes=spec.writes if writes is None else writes,
                idempotent=bool(spec.idempotent if idempotent is None else idempotent),
                idempotency_key=idempotency_key or spec.idempotency_key,
                fails_when=spec.fails_when,
            )
            tool = GuardedTool(
                function, resolved_signature(function), called, declared, self._approver if approval else None
            )
            if approval:
                _check_approver(tool)
            self._register(tool)
            return functools.wraps(function)(self._wrapper(tool))  # type: ignore[return-value]

        return mark if function is None else mark(function)

    def conversation(
        self, id: str, *, user: str | None = None, allowed_tools: Iterable[str] | None = None
    ) -> Conversation:
        """The conversation with this id, to enter with `with` for each turn. `user` is what the user has just said.

        `allowed_tools` limits it to those tools, from now until it is given again.
        """
        if id is None or id == "":
            raise InputError("a conversation needs an id")
        allowed = None if allowed_tools is None else self._known(allowed_tools)
        conversation = self._find(str(id))
        if allowed is not None:
            conversation.limit_tools(allowed)
        if user is not None:
            conversation.user(user)
        if not self._has_warned:
            self._has_warned = True
            for line in self._rulebook.unguarded(self._tools):
                warnings.warn(line, stacklevel=2)
        return conversation

    def _find(self, id: str) -> Conversation:
        with MEMORY_LOCK:
            if (conversation := self._in_use.get(id)) is None:
                conversation = self._in_use[id] = Conversation(id, self._parts)
            self._recent[id] = conversation
        return conversation

    def _known(self, names: Iterable[str]) -> list[str]:
        listed = [names] if isinstance(names, str) else list(names)
        if unknown := [name for name in listed if name not in self._tools]:
            raise InputError(*(f"there is no guarded tool {name!r}{suggest(name, self._tools)}" for name in unknown))
        return listed

    def _register(self, tool: GuardedTool) -> None:
        parameters, key = tool.signature.parameters, tool.declared.idempotency_key
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            self._rulebook.check_arguments(tool.name, parameters)
            if key is not None and key not in parameters:
                raise TypeError(f"tool {tool.name} has no argument {key!r} for its idempotency_key")
        info = ToolInfo(name=tool.name, **asdict(tool.declared))
        if self._tools.setdefault(tool.name, info) != info:
            raise TypeError(f"two guarded tools are named {tool.name}, and are declared differently")
        self._parts.terms.extend([tool.name, *parameters])

    def _wrapper(self, tool: GuardedTool) -> Callable[..., Any]:
        def guarded(*args: Any, **kwargs: Any) -> Any:
            try:
                call = self._begin(tool, args, kwargs)
                event = call.admit()
            except Refusal as refusal:
                return self._refused(refusal)
            return call.run(event)

        async def guarded_async(*args: Any, **kwargs: Any) -> Any:
            try:
                call = self._begin(tool, args, kwargs)
                event = await call.admit_async()
            except Refusal as refusal:
                return self._refused(refusal)
            return await call.run_async(event)

        return guarded_async if inspect.iscoroutinefunction(tool.function) else guarded

    def _begin(self, tool: GuardedTool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """Starts a call in the current conversation. Raises `Refusal` if there is none."""
        conversation = next((each for each in reversed(ENTERED.get()) if each.parts is self._parts), None)
        if conversation is None:
            outside = Conversation(f"outside-{uuid.uuid4().hex}", self._parts)
            raise outside.refuse(Call(tool, outside, args, kwargs).step, [refusal_reason(_OUTSIDE)], share=False)
        return Call(tool, conversation, args, kwargs)

    def _refused(self, refusal: Refusal) -> dict[str, Any]:
        if self._raises:
            raise refusal
        return {"error": error_body(refusal)}


def _check_approver(tool: GuardedTool) -> None:
    if tool.approver is None:
        raise TypeError(f"tool {tool.name} needs approval, but the Guard has no approver")
    if inspect.iscoroutinefunction(tool.approver) and not inspect.iscoroutinefunction(tool.function):
        raise TypeError(f"tool {tool.name} is not async, so it cannot wait for an async approver")
