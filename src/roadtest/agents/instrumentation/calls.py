"""Sends the calls of functions marked with `roadtest.tool` through their trial's gateway."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

from roadtest.agents.context import Source, TrialContext
from roadtest.agents.instrumentation.attribution import CallAttribution, UnownedCall
from roadtest.agents.instrumentation.background import current_caller
from roadtest.agents.instrumentation.decorator import ActiveRouter, MarkedTool, bind_arguments
from roadtest.agents.instrumentation.framework_context import is_context
from roadtest.core.errors import InfraError, ToolError, classify_exception, describe, message_of, suggest
from roadtest.core.modules import user_code_location
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import Declared
from roadtest.core.values import MISSING, Json, plain, same
from roadtest.suite.spec.checks import tools_named_in
from roadtest.suite.spec.task import Task
from roadtest.traces.outcomes import DEFAULTS, error_in
from roadtest.world.context import Context
from roadtest.world.gateway import CallDeferred, CallPaused, Request
from roadtest.world.recorder import TrialStopped

_ENCLOSING_CALL: ContextVar["_MarkedCall | None"] = ContextVar("roadtest_enclosing_call", default=None)


class GatewayRouter:
    """The router of marked functions in a worker process."""

    def __init__(self, attribution: CallAttribution) -> None:
        self._attribution = attribution

    def call(self, tool: MarkedTool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = _MarkedCall(tool, args, kwargs, is_async=False)
        if (trial := self._trial_of(call)) is None:
            return tool.function(*args, **kwargs)
        try:
            with _late_call_as_error(trial):
                return call.result_for_agent(trial.gateway.call(call.request))
        except ToolError as error:
            failure = error
        return call.failure_for_agent(failure)  # outside the handler, so that the exception keeps its own __context__

    async def acall(self, tool: MarkedTool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = _MarkedCall(tool, args, kwargs, is_async=True)
        if (trial := self._trial_of(call)) is None:
            return await tool.function(*args, **kwargs)
        try:
            with _late_call_as_error(trial):
                return call.result_for_agent(await trial.gateway.acall(call.request))
        except ToolError as error:
            failure = error
        return call.failure_for_agent(failure)

    def _trial_of(self, call: "_MarkedCall") -> TrialContext | None:
        """Returns None for a call that is not to be recorded: one that is not the agent's, or is recorded already."""
        enclosing, caller = _ENCLOSING_CALL.get(), current_caller()
        if caller is None or (enclosing is not None and enclosing.delegates_to(call)):
            return None
        return self._attribution.trial_of(caller, call.request.name)


@contextmanager
def _late_call_as_error(trial: TrialContext) -> Iterator[None]:
    """Raises an ordinary exception for a late call. TrialStopped would end a thread that later trials may need."""
    try:
        yield
    except TrialStopped as stopped:
        if trial.answered:
            raise UnownedCall(message_of(stopped)) from None
        raise


def is_inside_call(tool: str | None = None) -> bool:
    """Whether the current code runs inside a recorded call of this tool, or of any."""
    enclosing = _ENCLOSING_CALL.get()
    return enclosing is not None and tool in (None, enclosing.request.name)


def tools_named_by(task: Task) -> set[str]:
    """Returns the tools that a task's checks, bounds and faults are about."""
    faulted = (fault.tool for fault in task.setup.faults if fault.tool)
    return {*task.forbidden_tools, *faulted, *tools_named_in([*task.success_criteria, *task.rules])}


def report_marked_tools(context: TrialContext) -> None:
    """Tells the context, after a turn, whether the marked functions account for all the agent's calls.

    They do if there are any, unless the task names a tool that is neither marked nor served by the gateway.
    """
    marked, served, task = ActiveRouter.marked.keys(), context.gateway.tools, context.task
    if not marked or served.complete:
        return
    context.report_complete(Source.DECORATOR)
    unmarked = tools_named_by(task) - marked
    unmarked.difference_update(served, served.hidden)
    for name in sorted(unmarked):
        reason = Text(
            f"the task names {name}, which no @roadtest.tool marks, so its calls are unknown{suggest(name, marked)}",
            f"任务提到了 {name}，但没有函数用 @roadtest.tool 标记为该工具，因此对它的调用未知",
        )
        proxy = {Source.PROXY} if name in context.offered_tools else set()
        context.report_turn_gap(reason, unless={Source.SPANS, Source.RETURNED_STEPS, *proxy})


class _MarkedCall:
    """One call of a marked function, in the form of a `Tool` that the gateway can run.

    The gateway deals in JSON and `ToolError`. This keeps the function's real result or exception for the agent.
    """

    def __init__(self, tool: MarkedTool, args: tuple[Any, ...], kwargs: dict[str, Any], is_async: bool) -> None:
        self.info = ToolInfo(name=tool.name, cost_usd=tool.cost_usd)
        self.signature = tool.signature
        self.is_async = is_async
        self._function, self._args, self._kwargs = tool.function, args, kwargs
        self._binding_error: TypeError | None = None
        self._result: Any = MISSING
        self._result_as_json: Json = MISSING
        self._exception: Exception | None = None
        self._tool_error: ToolError | None = None
        self.request = Request(tool.name, self._arguments(), tool=self, declared=Declared(**tool.traits))

    def _arguments(self) -> dict[str, Json]:
        try:
            return named_arguments(self.signature, self._args, self._kwargs)
        except TypeError as error:
            self._binding_error = error
            return {
                name: _as_json(value)
                for name, value in self._kwargs.items()
                if not is_context(self.signature.parameters.get(name), value)
            }

    def delegates_to(self, inner: "_MarkedCall") -> bool:
        """Whether `inner` is this call passed on, as through `super()`. A function that calls itself is retrying."""
        is_same_call = self.request.name == inner.request.name and same(self.request.args, inner.request.args)
        return is_same_call and self._function is not inner._function

    def check(self, args: dict[str, Json]) -> dict[str, Any]:
        if self._binding_error is not None:
            self._fail(ToolError("INVALID_ARGUMENT", str(self._binding_error)), self._binding_error)
        return {}

    def run(self, ctx: Context, args: dict[str, Any]) -> Any:
        if self.is_async:
            return self._run_async()
        with self._running():
            self._result = self._function(*self._args, **self._kwargs)
        return self._checked_result()

    async def _run_async(self) -> Json:
        with self._running():
            self._result = await self._function(*self._args, **self._kwargs)
        return self._checked_result()

    @contextmanager
    def _running(self) -> Iterator[None]:
        token = _ENCLOSING_CALL.set(self)
        try:
            yield
        except InfraError:
            raise
        except Exception as error:
            if is_pause(error):
                self._fail(CallPaused("PAUSED", "the call waits for approval"), error)
            if is_deferral(error):
                self._fail(CallDeferred("DEFERRED", "the call is run outside the agent"), error)
            if not _is_framework_signal(error, "ParentCommand"):
                self._fail(as_tool_error(error), error)
            self._result, self._exception = None, error  # LangGraph's way to hand off; the call has succeeded
        finally:
            _ENCLOSING_CALL.reset(token)

    def _checked_result(self) -> Json:
        """Returns the result as JSON. Raises ToolError if it reports a failure, as `{"status": "error"}` does."""
        self._result_as_json = _as_json(self._result)
        if error := error_in(self._result_as_json, DEFAULTS):
            self._fail(ToolError(error.code, error.message, error.retry_after), None)
        return self._result_as_json

    def _fail(self, error: ToolError, exception: Exception | None) -> NoReturn:
        self._tool_error, self._exception = error, exception
        raise error

    def result_for_agent(self, answer: Json) -> Any:
        """Returns the function's own object, unless a fault replaced the result."""
        if self._exception is not None and self._tool_error is None:
            raise self._exception
        return self._result if self._tool_error is None and same(answer, self._result_as_json) else answer

    def failure_for_agent(self, error: ToolError) -> Any:
        """Raises the function's own exception or returns its error result, unless the error is the gateway's."""
        own = self._tool_error
        if own is None or (error.code, error.message) != (str(plain(own.code)), str(own.message)):
            raise error
        if self._exception is not None:
            raise self._exception
        return self._result


def named_arguments(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Json]:
    """Returns a call's arguments as checks see them: by name, as JSON. Raises TypeError if they do not fit."""
    return {name: _as_json(value) for name, value in bind_arguments(signature, args, kwargs).items()}


def is_pause(error: BaseException) -> bool:
    """Whether a tool raised this to wait for a person, as LangGraph's `interrupt` and pydantic-ai's tools do."""
    return _is_framework_signal(error, "GraphInterrupt", "ApprovalRequired")


def is_deferral(error: BaseException) -> bool:
    """Whether a tool raised this to say that its result will come from elsewhere, as pydantic-ai's tools do."""
    return _is_framework_signal(error, "CallDeferred")


def _is_framework_signal(error: BaseException, *names: str) -> bool:
    kinds = type(error).__mro__
    return any(kind.__name__ in names and kind.__module__.startswith(("langgraph", "pydantic_ai")) for kind in kinds)


def as_tool_error(error: Exception) -> ToolError:
    """Gives an exception from one of the agent's own tools the error code that describes it."""
    if isinstance(error, ToolError):
        return error
    kind = "timeout" if "timed out" in describe(error) else classify_exception(error)
    code = {"timeout": "TIMEOUT", "rate_limit": "RATE_LIMITED"}.get(kind, "INTERNAL")
    return ToolError(code, describe(error) + user_code_location(error))


def _as_json(value: Any) -> Json:
    try:
        return plain(value)
    except Exception:  # a value that cannot be recorded, such as one that contains itself, must not fail the call
        return f"<{type(value).__name__}>"
