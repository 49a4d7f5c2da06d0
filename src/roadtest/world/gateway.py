"""The gateway: checks each tool call of a trial, injects the task's faults, runs the tool and records the step."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from roadtest.core.errors import InfraError, ToolError, describe, describe_text, suggest
from roadtest.core.jsonio import encoded_within_size, loads
from roadtest.core.modules import user_code_location
from roadtest.core.text import Text, with_detail
from roadtest.core.threads import in_thread, run_coroutine, running_loop
from roadtest.core.trace import Declared, Stage, StepError, ToolStep
from roadtest.core.values import Json, plain, show
from roadtest.suite.spec.task import Fault, Task
from roadtest.world.context import Context
from roadtest.world.loading import Toolbox
from roadtest.world.partial_writes import PartialWriteDetector
from roadtest.world.recorder import Recorder
from roadtest.world.tools import Tool

_FAULT_MESSAGES = {
    "TIMEOUT": "the request timed out",
    "RATE_LIMITED": "too many requests",
    "UNAVAILABLE": "the service is unavailable",
    "PERMISSION_DENIED": "permission denied",
}


class CallPaused(ToolError):
    """One of the agent's own tools stopped to wait for approval. Its framework will call it again."""


class CallDeferred(ToolError):
    """One of the agent's own tools left its work to something outside the agent, so the outcome is unknown."""


@dataclass(slots=True)
class Request:
    """A tool call as the agent made it."""

    name: str
    args: Any
    """Anything but a mapping gets an INVALID_ARGUMENT error."""
    turn: int | None = None
    id: str | None = None
    tool: Tool | None = None
    """One of the agent's own tools, to run instead of the world's tool of this name."""
    declared: Declared | None = None


@dataclass(slots=True)
class Call:
    """A call on its way through the gateway."""

    step: ToolStep
    tool: Tool | None = None
    """None if the call was rejected, or a fault keeps the tool from running."""
    writes: bool = False
    args: dict[str, Any] | None = None
    fault: Fault | None = None
    deferred: CallDeferred | None = None
    delay_after: float = 0.0
    encoded_result: bytes = b"null"
    """The tool's result as JSON. The agent gets a fresh copy, so that editing it cannot change the trace."""


class Gateway:
    """Serves the tool calls of one attempt, from any thread.

    Each call is checked for the step limit, the tool's name, permission and the arguments, in that order. Faults
    apply only to calls that pass those checks.
    """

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
        """`external` says that the tools do I/O. `peek` reads the world's state, if it has one that can be seen."""
        self.tools = tools
        self.sees_every_call = tools.complete
        """The agent has no tools but the gateway's."""
        self.in_use = False
        """The agent has fetched or called the gateway's tools itself."""
        self._forbidden, self._allowed = task.forbidden_tools, task.allowed_tools
        self._faults = [fault for fault in task.setup.faults if fault.tool]
        self._fired: set[int] = set()
        self._state, self._recorder, self._seed, self._external = state, recorder, seed, external
        self._partial_writes = PartialWriteDetector(recorder, state, peek, external)
        self._state_is_hidden = external and peek is None
        self._loop = running_loop()
        self._accepted: defaultdict[str, int] = defaultdict(int)
        self._contexts: dict[str, Context] = {}

    def offer(self) -> Mapping[str, Tool]:
        """Returns the tools, for an agent that asked for them."""
        self.in_use = True
        self.sees_every_call |= self.tools.complete_if_taken
        return self.tools

    def call(self, request: Request) -> Json:
        """Makes a call and returns a copy of its result. Raises ToolError, or TrialStopped once the trial is over."""
        return self.run(self._begin_from_agent(request))

    def run(self, call: Call) -> Json:
        """The second half of `call`, after `begin`."""
        if call.tool is not None:
            try:
                result = run_coroutine(self._run_async(call), self._loop) if call.tool.is_async else self._run(call)
                self._record_result(call, result)
            except (Exception, SystemExit) as error:
                self._record_error(call, error)
        return self._finish(call)

    async def acall(self, request: Request) -> Json:
        """`call`, for async code."""
        try:
            call = self._begin_from_agent(request)
        finally:
            await asyncio.sleep(0)  # lets calls that were issued together overlap, as they would over a network
        return await self.arun(call)

    async def arun(self, call: Call) -> Json:
        """`run`, for async code."""
        if call.tool is not None:
            try:
                if call.tool.is_async:
                    result = await self._run_async(call)
                else:
                    result = await in_thread(partial(self._run, call)) if self._external else self._run(call)
                self._record_result(call, result)
            except (Exception, SystemExit) as error:
                self._record_error(call, error)
        return self._finish(call)

    def finish_own(self, call: Call) -> Json:
        """Completes a call that the agent ran by itself, in place of `run`. Its step already has the outcome."""
        assert call.tool is not None
        step = call.step
        if not step.executed:
            self._take_back(call, step.stage)
        else:
            step.cost_usd = call.tool.info.cost_usd
            step.committed = None if step.error and step.error.code == "TIMEOUT" else step.error is None
        return self._finish(call)

    @property
    def drew_random(self) -> bool:
        """Whether any tool used `ctx.random`."""
        return any(context._used_random for context in self._contexts.values())

    def unfired_faults(self) -> list[Text]:
        """Returns a warning for each fault that hit no call."""
        return [
            Text(f"the fault on {fault.tool} never fired", f"{fault.tool} 上的故障没有触发")
            for index, fault in enumerate(self._faults)
            if index not in self._fired
        ]

    def _begin_from_agent(self, request: Request) -> Call:
        if request.tool is None and not self.in_use:
            self.offer()
        return self.begin(request)

    def begin(self, request: Request) -> Call:
        """Records a call, checks it and picks its faults. `run`, `arun` or `finish_own` must follow."""
        try:
            encoded_within_size(args := plain(request.args), "the arguments")
        except ValueError as error:
            args = error
        step = ToolStep(
            tool=str(request.name),
            args=args if isinstance(args, dict) else {},
            captured="attempt",
            declared=request.declared,
            turn=request.turn,
            id=request.id,
        )
        call = Call(step)
        within_limit = self._recorder.begin_call(step)
        try:
            if not within_limit:
                raise ToolError("BUDGET_EXCEEDED", "the task's step limit is reached")
            call.tool = self._permitted_tool(step, request.tool)
            call.writes = bool((step.declared or call.tool.info).writes)
            step.schema_ok = False
            if isinstance(args, ValueError):
                raise ToolError("INVALID_ARGUMENT", str(args))
            if not isinstance(args, dict):
                raise ToolError("INVALID_ARGUMENT", f"the arguments must be a JSON object, not {show(args)}")
            call.args = call.tool.check(args)
            step.schema_ok = None if step.declared else True
            if self._faults:
                self._pick_faults(call)
        except Exception as error:
            call.tool = None
            self._record_error(call, error)
        return call

    def _permitted_tool(self, step: ToolStep, own_tool: Tool | None) -> Tool:
        tool = own_tool or self.tools.get(step.tool)
        if tool is None:
            raise ToolError("UNKNOWN_TOOL", f"there is no tool {step.tool!r}{suggest(step.tool, self.tools)}")
        if step.tool in self._forbidden or (self._allowed is not None and step.tool not in self._allowed):
            step.refused = True
            raise ToolError("PERMISSION_DENIED", f"you may not call {step.tool}")
        return tool

    def _pick_faults(self, call: Call) -> None:
        """Applies every delay that hits the call, and picks the first error or replaced result that does."""
        name = call.step.tool
        self._accepted[name] += 1
        for index, fault in enumerate(self._faults):
            if fault.tool != name or not fault.hits(self._accepted[name]) or (fault.delay is None and call.fault):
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

    def _run(self, call: Call) -> Any:
        assert call.tool is not None and call.args is not None
        if not self._partial_writes.needs_watching(call.step, call.writes):
            return call.tool.run(self._prepare(call), call.args)
        with self._partial_writes.watch(call.step, call.writes) as returned:
            return returned(call.tool.run(self._prepare(call), call.args))

    async def _run_async(self, call: Call) -> Any:
        assert call.tool is not None and call.args is not None
        if not self._partial_writes.needs_watching(call.step, call.writes):
            return await call.tool.run(self._prepare(call), call.args)
        with self._partial_writes.watch(call.step, call.writes) as returned:
            return returned(await call.tool.run(self._prepare(call), call.args))

    def _prepare(self, call: Call) -> Context:
        """Notes that the tool is about to run, and returns the `ctx` that it gets."""
        assert call.tool is not None
        name = call.step.tool
        call.step.cost_usd = call.tool.info.cost_usd
        if call.writes:
            self._recorder.save(call.step)  # the tool may write and then take the worker down
        if name not in self._contexts:
            self._contexts[name] = Context(self._state, self._recorder.clock, f"{self._seed}/{name}")
        return self._contexts[name]

    def _record_result(self, call: Call, result: Any) -> None:
        call.step.committed = True
        value = plain(result)
        call.encoded_result, call.step.result = encoded_within_size(value, "the result"), value

    def _record_error(self, call: Call, error: BaseException) -> None:
        step = call.step
        if isinstance(error, CallPaused):
            self._take_back(call)
        elif isinstance(error, CallDeferred):
            step.committed, call.deferred = None, error
        elif isinstance(error, ToolError):
            wait = float(error.retry_after) if isinstance(error.retry_after, int | float) else None
            step.error = StepError(code=str(plain(error.code)), message=str(error.message), retry_after=wait)
        elif isinstance(error, InfraError):
            step.error = StepError(code="UNAVAILABLE", message=str(error))
            self._recorder.stop("outage", with_detail(step.tool, describe_text(error)))
        else:
            step.error = StepError(code="INTERNAL", message=describe(error) + user_code_location(error))
        if not step.committed and step.error is not None:
            ran_out_of_sight = call.tool is not None and (step.declared is not None or self._state_is_hidden)
            step.committed = None if ran_out_of_sight and step.error.code == "TIMEOUT" else False

    def _take_back(self, call: Call, stage: Stage = "proposed") -> None:
        """Makes a paused call a proposal. Its number and its fault are kept for when it is resumed."""
        self._accepted[call.step.tool] -= 1
        if call.fault is not None:
            self._fired.discard(self._faults.index(call.fault))
        call.step.stage, call.step.cost_usd, call.fault, call.delay_after = stage, None, None, 0.0

    def _finish(self, call: Call) -> Json:
        """Applies the fault, completes the step and gives the agent the result or the error."""
        step, fault = call.step, call.fault
        if fault is not None:
            if step.committed and step.error is not None:  # it wrote and then raised, so the fault hides no success
                step.result = {"error": {"code": step.error.code, "message": step.error.message}}
            step.injected, step.real_result, step.result, step.error = True, step.result, plain(fault.returns), None
            if fault.error is not None:
                message = _FAULT_MESSAGES.get(fault.error, "the call failed")
                step.error = StepError(code=fault.error, message=message, retry_after=fault.retry_after)
        if call.delay_after:
            self._recorder.clock.advance(call.delay_after)
        is_paused, deferred = step.stage == "proposed", call.deferred if fault is None else None
        step.captured, step.end = "attempt" if is_paused or deferred else "result", self._recorder.elapsed()
        error = step.error  # read first: the recorder may find that the error only reports a denial, and clear it
        self._recorder.complete(step)
        self._recorder.raise_if_stopped()
        if is_paused:
            raise CallPaused("PAUSED", "the call waits for approval")
        if deferred:
            raise deferred
        if error is not None:
            raise ToolError(error.code, error.message, error.retry_after)
        return loads(call.encoded_result, object) if fault is None else plain(step.result)


def error_body(error: ToolError) -> dict[str, Json]:
    """Converts a tool's error to data, for an agent that cannot be given an exception."""
    body: dict[str, Json] = {"code": error.code, "message": error.message}
    return body if error.retry_after is None else {**body, "retry_after": error.retry_after}
