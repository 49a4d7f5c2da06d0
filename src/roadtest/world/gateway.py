"""The gateway: every tool call of a trial is checked, faulted, run and recorded here."""

import types
from collections.abc import Callable, Generator, Mapping
from functools import partial
from typing import Any

from msgspec import Struct

from roadtest.core.errors import InfraError, ToolError, describe, suggest
from roadtest.core.jsonio import encoded_within_size, loads
from roadtest.core.text import Text
from roadtest.core.trace import Declared, StepError, ToolStep
from roadtest.core.values import Json, plain, show
from roadtest.host.modules import blame
from roadtest.host.threads import in_thread, run_coroutine, running_loop
from roadtest.spec.faults import Fault
from roadtest.spec.task import Task
from roadtest.world.context import Context
from roadtest.world.recorder import Recorder
from roadtest.world.stage import Toolbox
from roadtest.world.tools import Tool

_FAULT_MESSAGES = {
    "TIMEOUT": "the request timed out",
    "RATE_LIMITED": "too many requests",
    "UNAVAILABLE": "the service is unavailable",
    "PERMISSION_DENIED": "permission denied",
}


class Request(Struct, frozen=True):
    """A call as the agent made it."""

    name: str
    args: Any
    """Anything but a mapping is an INVALID_ARGUMENT error."""
    turn: int | None = None
    id: str | None = None
    tool: Tool | None = None
    """The agent's own tool, to run in place of one of the world's."""
    declared: Declared | None = None


class _Call(Struct):
    step: ToolStep
    tool: Tool | None = None
    """None if nothing is to run."""
    args: dict[str, Any] | None = None
    fault: Fault | None = None
    delay_after: float = 0.0
    encoded: bytes = b"null"
    """The tool's result, from which the agent's copy is made."""


@types.coroutine
def _next_turn_of_the_loop() -> Generator[None, None, None]:
    """`asyncio.sleep(0)`, without its two frames."""
    yield


class Gateway:
    """Serves one attempt, from any thread. It checks name, permission, schema, then faults."""

    def __init__(
        self,
        task: Task,
        tools: Toolbox,
        state: Any,
        recorder: Recorder,
        seed: int,
        external: bool = False,
        peek: Callable[[], Json] | None = None,
    ) -> None:
        self.tools = tools
        self._forbidden, self._allowed = task.forbidden_tools, task.allowed_tools
        self._faults = [fault for fault in task.setup.faults if fault.tool]
        self._fired: set[int] = set()
        self._state, self._recorder, self._seed, self._external = state, recorder, seed, external
        self._loop = running_loop()
        self._counts: dict[str, int] = {}
        self._contexts: dict[str, Context] = {}
        self.sees_every_call = tools.complete

    def offer(self) -> Mapping[str, Tool]:
        """The tools, for an agent that has asked for them."""
        self.sees_every_call |= self.tools.complete_if_taken
        return self.tools

    def call(self, request: Request) -> Json:
        """The result, as a copy. Raises ToolError, or TrialStopped once the trial is over."""
        call = self._admit(request)
        if call.tool is not None:
            try:
                result = self._run(call)
                self._succeed(call, run_coroutine(result, self._loop) if call.tool.is_async else result)
            except (Exception, SystemExit) as error:
                self._fail(call, error)
        return self._answer(call)

    async def acall(self, request: Request) -> Json:
        try:
            call = self._admit(request)
        finally:
            await _next_turn_of_the_loop()  # so that calls made together overlap, as they would over a network
        if call.tool is not None:
            try:
                if call.tool.is_async:
                    self._succeed(call, await self._run(call))
                else:
                    self._succeed(
                        call, await in_thread(partial(self._run, call)) if self._external else self._run(call)
                    )
            except (Exception, SystemExit) as error:
                self._fail(call, error)
        return self._answer(call)

    @property
    def drew_random(self) -> bool:
        return any(context._drew for context in self._contexts.values())

    def unfired_faults(self) -> list[Text]:
        """A warning for each fault that no call met, since the trial then shows nothing about it."""
        return [
            Text(f"the fault on {fault.tool} never fired", f"{fault.tool} 上的故障没有触发")
            for index, fault in enumerate(self._faults)
            if index not in self._fired
        ]

    def _admit(self, request: Request) -> _Call:
        try:
            encoded_within_size(args := plain(request.args), "the arguments")
        except ValueError as error:
            args = error
        step = ToolStep(
            tool=str(request.name),
            args=args if isinstance(args, dict) else {},
            result=None,
            error=None,
            label=None,
            captured="attempt",
            declared=request.declared,
            turn=request.turn,
            id=request.id,
        )
        call = _Call(step)
        within_budget = self._recorder.begin_call(step)
        try:
            if not within_budget:
                raise ToolError("BUDGET_EXCEEDED", "the task's step limit is reached")
            call.tool = self._permitted(step, request.tool)
            step.schema_ok = False
            if isinstance(args, ValueError):
                raise ToolError("INVALID_ARGUMENT", str(args))
            if not isinstance(args, dict):
                raise ToolError("INVALID_ARGUMENT", f"the arguments must be a JSON object, not {show(args)}")
            call.args = call.tool.check(args)
            step.schema_ok = None if step.declared else True
            if self._faults:
                self._counts[step.tool] = self._counts.get(step.tool, 0) + 1
                self._arm(call, self._counts[step.tool])
        except Exception as error:
            self._fail(call, error)
            call.tool = None
        return call

    def _permitted(self, step: ToolStep, own: Tool | None) -> Tool:
        tool = own or self.offer().get(step.tool)
        if tool is None:
            raise ToolError("UNKNOWN_TOOL", f"there is no tool {step.tool!r}{suggest(step.tool, self.tools)}")
        if step.tool in self._forbidden or (self._allowed is not None and step.tool not in self._allowed):
            step.refused = True
            raise ToolError("PERMISSION_DENIED", f"you may not call {step.tool}")
        return tool

    def _arm(self, call: _Call, number: int) -> None:
        """Every delay that hits the call applies, and the first error or replaced result."""
        for index, fault in enumerate(self._faults):
            if fault.tool != call.step.tool or not fault.hits(number) or (fault.delay is None and call.fault):
                continue
            self._fired.add(index)
            if fault.delay is None:
                call.fault = fault
                continue
            call.step.delay += fault.delay
            if fault.when == "before":
                self._recorder.clock.advance(fault.delay)
            else:
                call.delay_after += fault.delay
        if call.fault and call.fault.when == "before":
            call.tool, call.step.committed = None, False

    def _run(self, call: _Call) -> Any:
        assert call.tool is not None and call.args is not None
        name = call.step.tool
        context = self._contexts.get(name)
        if context is None:
            context = self._contexts[name] = Context(self._state, self._recorder.clock, f"{self._seed}/{name}")
        call.step.cost_usd = call.tool.info.cost_usd
        if call.tool.info.writes:
            self._recorder.save(call.step)
        return call.tool.run(context, call.args)

    def _succeed(self, call: _Call, result: Any) -> None:
        call.step.committed = True
        value = plain(result)
        call.encoded, call.step.result = encoded_within_size(value, "the result"), value

    def _fail(self, call: _Call, error: BaseException) -> None:
        call.step.committed = bool(call.step.committed)
        if isinstance(error, ToolError):
            wait = float(error.retry_after) if isinstance(error.retry_after, int | float) else None
            call.step.error = StepError(code=str(plain(error.code)), message=str(error.message), retry_after=wait)
            if call.step.declared and call.step.error.code == "TIMEOUT":
                call.step.committed = None  # it ran outside the world, where nobody can tell
        elif isinstance(error, InfraError):
            call.step.error = StepError(code="UNAVAILABLE", message=str(error))
            self._recorder.stop("outage", f"{call.step.tool}: {describe(error)}")
        else:
            call.step.error = StepError(code="INTERNAL", message=describe(error) + blame(error))

    def _answer(self, call: _Call) -> Json:
        step, fault = call.step, call.fault
        if fault is not None:
            step.injected, step.real_result, step.result, step.error = True, step.result, plain(fault.returns), None
            if fault.error is not None:
                message = _FAULT_MESSAGES.get(fault.error, "the call failed")
                step.error = StepError(code=fault.error, message=message, retry_after=fault.retry_after)
        if call.delay_after:
            self._recorder.clock.advance(call.delay_after)
        step.captured, step.end = "result", self._recorder.elapsed()
        self._recorder.complete(step)
        self._recorder.raise_if_stopped()
        if step.error is not None:
            raise ToolError(step.error.code, step.error.message, step.error.retry_after)
        return loads(call.encoded, object) if fault is None else plain(step.result)


def error_body(error: ToolError) -> dict[str, Json]:
    """A tool's error as data, for an agent that cannot be given an exception."""
    body: dict[str, Json] = {"code": error.code, "message": error.message}
    return body if error.retry_after is None else {**body, "retry_after": error.retry_after}
