"""Takes the calls of functions marked with `roadtest.tool` through their trial's gateway."""

import inspect
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NoReturn

from roadtest.agents.context import Source, TrialContext
from roadtest.agents.instrumentation.attribution import Owners
from roadtest.agents.instrumentation.decorator import UNSEEN_CALLS, ChildRouter, Declaration, Switch
from roadtest.agents.instrumentation.origins import origin
from roadtest.core.errors import InfraError, ToolError, describe
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import Declared
from roadtest.core.values import MISSING, Json, plain, same
from roadtest.host.modules import blame
from roadtest.world.context import Context
from roadtest.world.gateway import Request

_CONTEXTS = frozenset({"RunContext", "RunContextWrapper", "ToolContext", "ToolRuntime"})
"""What frameworks hand to a tool beside its arguments."""
_IN_CHILD = Text(
    "a tool was called in another process, where roadtest.tool cannot see it",
    "有工具在另一个进程中被调用，roadtest.tool 无法看到",
)
_ENCLOSING: ContextVar[Request | None] = ContextVar("roadtest_enclosing_call", default=None)


class _OwnCall:
    """One call as a tool for the gateway. It keeps the real result or exception, to hand back to the agent."""

    def __init__(self, tool: Declaration, args: tuple[Any, ...], kwargs: dict[str, Any], is_async: bool) -> None:
        self.info, self.signature, self.is_async = (
            ToolInfo(name=tool.name, cost_usd=tool.cost_usd),
            tool.signature,
            is_async,
        )
        declared = Declared(
            writes=tool.writes, idempotent=tool.idempotent, idempotency_key=tool.idempotency_key, handoff=tool.handoff
        )
        self._function, self._args, self._kwargs = tool.function, args, kwargs
        self._misfit: TypeError | None = None
        self._result: Any = MISSING
        self._raised: Exception | None = None
        self._recorded: Json = MISSING
        self._reported: ToolError | None = None
        self.request = Request(tool.name, self._arguments(), tool=self, declared=declared)

    def _arguments(self) -> dict[str, Json]:
        try:
            return named_arguments(self.signature, self._args, self._kwargs)
        except TypeError as error:
            self._misfit = error
            return {name: _as_json(value) for name, value in self._kwargs.items()}

    def check(self, args: dict[str, Json]) -> dict[str, Any]:
        if self._misfit is not None:
            self._report(self._misfit, ToolError("INVALID_ARGUMENT", str(self._misfit)))
        return {}

    def run(self, ctx: Context, args: dict[str, Any]) -> Any:
        if self.is_async:
            return self._arun()
        with self._running():
            self._result = self._function(*self._args, **self._kwargs)
        return self._outcome()

    async def _arun(self) -> Json:
        with self._running():
            self._result = await self._function(*self._args, **self._kwargs)
        return self._outcome()

    @contextmanager
    def _running(self) -> Iterator[None]:
        token = _ENCLOSING.set(self.request)
        try:
            yield
        except InfraError:
            raise
        except Exception as error:
            self._report(error, coded(error))
        finally:
            _ENCLOSING.reset(token)

    def _outcome(self) -> Json:
        from roadtest.ingest.outcomes import DEFAULTS, error_in

        self._recorded = _as_json(self._result)
        if error := error_in(self._recorded, DEFAULTS):
            self._report(None, ToolError(error.code, error.message, error.retry_after))
        return self._recorded

    def _report(self, raised: Exception | None, error: ToolError) -> NoReturn:
        self._raised, self._reported = raised, error
        raise error

    def returned(self, answer: Json) -> Any:
        """The agent's own object, unless a fault replaced it."""
        return self._result if self._reported is None and same(answer, self._recorded) else answer

    def failed(self, error: ToolError) -> Any:
        """The function's own exception or error result, unless the gateway made the error."""
        own = self._reported
        if own is None or (error.code, error.message) != (str(plain(own.code)), str(own.message)):
            raise error
        if self._raised is not None:
            raise self._raised
        return self._result


def named_arguments(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Json]:
    """A call's arguments as checks see them, defaults included. Raises TypeError if they do not fit."""
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    named: dict[str, Any] = {}
    for index, (name, value) in enumerate(bound.arguments.items()):
        if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            named |= value
        elif not (index == 0 and name in ("self", "cls")) and type(value).__name__ not in _CONTEXTS:
            named[name] = value
    return {name: _as_json(value) for name, value in named.items()}


def coded(error: Exception) -> ToolError:
    if isinstance(error, ToolError):
        return error
    names = " ".join(kind.__name__ for kind in type(error).__mro__).lower()
    status = getattr(getattr(error, "response", error), "status_code", None)
    if "timeout" in names or "deadlineexceeded" in names or status in (408, 504) or "timed out" in describe(error):
        code = "TIMEOUT"
    else:
        code = "RATE_LIMITED" if "ratelimit" in names or status == 429 else "INTERNAL"
    return ToolError(code, describe(error) + blame(error))


def _as_json(value: Any) -> Json:
    try:
        return plain(value)
    except Exception:  # an object that contains itself, say, must not fail the agent's call
        return f"<{type(value).__name__}>"


class GatewayRouter:
    def __init__(self, owners: Owners) -> None:
        self._owners = owners
        self._unseen = Path(tempfile.gettempdir(), f"roadtest-{os.urandom(8).hex()}.calls")

    def install(self) -> None:
        Switch.router, os.environ[UNSEEN_CALLS] = self, str(self._unseen)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(Switch, "router", ChildRouter(str(self._unseen))))

    def close(self) -> None:
        self._unseen.unlink(missing_ok=True)

    @contextmanager
    def watching(self, episode: TrialContext) -> Iterator[None]:
        """Around one turn. Nobody can tell which trial a child process worked for, so each may have missed a call."""
        before = self._unseen_calls()
        try:
            yield
        finally:
            if Switch.names:
                episode.report_complete(Source.DECORATOR)
            if self._unseen_calls() > before:
                episode.report_gap(_IN_CHILD)

    def _unseen_calls(self) -> int:
        """Asked twice a turn, and `access` is far cheaper than an exception."""
        return self._unseen.stat().st_size if os.access(self._unseen, os.F_OK) else 0

    def call(self, tool: Declaration, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = _OwnCall(tool, args, kwargs, is_async=False)
        if (episode := self._episode(call.request)) is None:
            return tool.function(*args, **kwargs)
        try:
            return call.returned(episode.gateway.call(call.request))
        except ToolError as error:
            failure = error
        return call.failed(failure)  # outside the handler, so that the agent's exception keeps its own context

    async def acall(self, tool: Declaration, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = _OwnCall(tool, args, kwargs, is_async=True)
        if (episode := self._episode(call.request)) is None:
            return await tool.function(*args, **kwargs)
        try:
            return call.returned(await episode.gateway.acall(call.request))
        except ToolError as error:
            failure = error
        return call.failed(failure)

    def _episode(self, request: Request) -> TrialContext | None:
        """None for a call that is not the agent's, and for one that is already recorded, as through `super()`."""
        outer, source = _ENCLOSING.get(), origin()
        if source is None or (outer and outer.tool is not None and _passes_on(outer, request)):
            return None
        return self._owners.claim(source, request.name)


def _passes_on(outer: Request, inner: Request) -> bool:
    """A function that calls itself again is retrying, which is a second call."""
    assert isinstance(outer.tool, _OwnCall) and isinstance(inner.tool, _OwnCall)
    is_other_function = outer.tool._function is not inner.tool._function
    return is_other_function and outer.name == inner.name and same(outer.args, inner.args)
