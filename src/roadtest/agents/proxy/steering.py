"""Takes the calls in a model's replies through the gateway, before the agent's own tools can run."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from roadtest.agents.context import TrialContext
from roadtest.agents.history import error_text, result_text
from roadtest.agents.instrumentation.background import not_the_agent
from roadtest.agents.instrumentation.decorator import ActiveRouter
from roadtest.agents.proxy.calls import ObservedCalls, ReplyCalls
from roadtest.agents.proxy.history import HiddenHistory, HiddenRound
from roadtest.agents.proxy.records import reaches_gateway, tools_needing_consent
from roadtest.core.errors import ToolError
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import Declared, StepError, ToolStep
from roadtest.core.values import Json
from roadtest.models.codecs import Body, ModelRequest
from roadtest.traces.fields import mapping, objects
from roadtest.traces.messages.neutral import ToolCall, ToolMessage
from roadtest.traces.messages.openai_chat import read_tool_calls
from roadtest.world.declared import DescribedTool
from roadtest.world.gateway import Call, Request
from roadtest.world.recorder import TrialStopped

_AS_A_CHOICE = Text("one of several choices (`n` > 1)", "多个候选回复（`n` > 1）中")
_AS_FUNCTION_CALL = Text("a legacy `function_call`", "旧式 `function_call` 形式")
_BYPASSED = Text(
    "the model proxy cannot steer a request from a child process, over a WebSocket, or in another client or format; "
    "mark the agent's tools with @roadtest.tool, or set `model_proxy: observe`",
    "模型代理无法接管来自子进程、经由 WebSocket 或使用其他客户端和格式的请求；"
    "请用 @roadtest.tool 标记智能体的工具，或设置 `model_proxy: observe`",
)
_MARK_OR_OBSERVE = Text(
    "; mark the agent's tool with @roadtest.tool, or set `model_proxy: observe`",
    "；请用 @roadtest.tool 标记智能体的工具，或设置 `model_proxy: observe`",
)


class _OwnTool(DescribedTool):
    """A tool that the agent runs itself. Its arguments are validated only if the suite gives it a schema."""


class Steering:
    """Decides, for one trial, which calls the agent gets to see, and answers the others."""

    def __init__(self, context: TrialContext, calls: ObservedCalls, declared: Mapping[str, ToolInfo]) -> None:
        self.history = HiddenHistory()
        self._context, self._task, self._gateway = context, context.task, context.gateway
        self._calls, self._declared = calls, declared
        self._new_ids = count(1)

    def prepare(self, request: ModelRequest) -> ModelRequest:
        """Returns the request to send: with what was hidden, and without the tools that the task does not show."""
        self._refuse_to_skip_consent(request)
        hidden = [tool for tool in request.tools if self._is_unavailable(tool, request)]
        restored = self.history.restore(request)
        return restored.without_tools(hidden) if hidden else restored

    def continued(self, request: ModelRequest, rounds: list[HiddenRound]) -> ModelRequest:
        """Returns the request that follows these rounds. A forced call has been made, and is not forced again."""
        if not rounds:
            return request
        codec, body = request.codec, request.body
        if body.get("conversation"):  # the provider has kept everything else
            items = codec.write_history(rounds[-1].results)
        else:
            items = [*request.history, *(item for hidden in rounds for item in hidden.written_in(codec))]
        if request.forces_a_call and not any(self._calls.is_answer(tool, request) for tool in request.tools):
            body = {key: value for key, value in body.items() if key != "tool_choice"}
        return ModelRequest(codec, codec.with_history(body, items))

    def may_change_reply(self, request: ModelRequest) -> bool:
        """Whether a call in the reply could be withheld or hit by a fault. If not, a stream need not be held back."""
        task, tools = self._task, [self._calls.own_name(tool) for tool in request.tools]
        is_bounded = task.forbidden_tools or task.allowed_tools is not None or task.available_tools is not None
        has_tools = tools or request.body.get("prompt")  # a prompt that the provider stores may bring its own
        if has_tools and (is_bounded or task.single_step):
            return True
        affected = {*self._declared, *(fault.tool for fault in task.setup.faults)}
        return any(tool in affected and not reaches_gateway(self._context, tool) for tool in tools)

    def refuse_unsteerable(self, request: ModelRequest, response: Body) -> None:
        """Ends the trial if a call that has to be steered comes in a form in which it cannot be answered."""
        messages = [mapping(choice.get("message")) for choice in objects(response.get("choices"), "choices")]
        has_choices = any(message.get("tool_calls") or message.get("function_call") for message in messages[1:])
        if not has_choices and not any(each.get("function_call") and not each.get("tool_calls") for each in messages):
            return
        form = _AS_A_CHOICE if has_choices else _AS_FUNCTION_CALL
        faulty = {fault.tool for fault in self._task.setup.faults}
        for call in (call for message in messages for call in read_tool_calls(message)):
            tool = self._calls.own_name(call.name)
            if reaches_gateway(self._context, tool) or self._calls.is_answer(call.name, request):
                continue
            is_answered = tool in self._gateway.tools or tool in faulty or self._is_unavailable(call.name, request)
            # A forbidden `function_call` is the agent's failure, and ends its trial in `_begin`.
            if (is_answered or self._task.single_step) if self._task.permits(tool) else has_choices:
                self._context.misconfigured = True
                cause = Text(
                    f"the model proxy cannot steer {tool} as {form.en}", f"模型代理无法接管{form.zh}的 {tool} 调用"
                )
                self._context.stop("outage", cause + _MARK_OR_OBSERVE)

    def refuse_unread(self) -> None:
        """Ends the trial before a request that the proxy cannot read, if its reply could run a tool that must not."""
        task = self._task
        withheld = (*task.forbidden_tools, *self._gateway.tools)
        is_bounded = task.single_step or task.allowed_tools is not None or task.available_tools is not None
        has_other_guard = ActiveRouter.marked or self._gateway.sees_every_call
        if (is_bounded and not has_other_guard) or not all(reaches_gateway(self._context, tool) for tool in withheld):
            self._context.misconfigured = True
            self._context.stop("outage", _BYPASSED)

    def pass_on(self, reply: ReplyCalls) -> None:
        """Records the calls of a reply that the agent gets unchanged."""
        self._begin(reply, can_withhold=False)

    async def answer(self, reply: ReplyCalls, *, blocking: bool) -> list[ToolMessage]:
        """Takes a reply's calls through the gateway, and returns the results of those that the agent is not to see."""
        self._make_ids_unique(reply)
        results = []
        for call in self._begin(reply, can_withhold=True):
            if reply.message.unfinished and call.step.error is None:
                _refuse_unfinished(call, reply.message.unfinished)
            try:
                with not_the_agent():
                    outcome = self._gateway.run(call) if blocking else await self._gateway.arun(call)
            except ToolError as error:
                outcome = error
            results.append(_as_message(call, outcome))
        if self._task.single_step and results and not reply.message.unfinished:
            self._context.stop("answered")
        self._context.raise_if_stopped()
        return results

    def _begin(self, reply: ReplyCalls, *, can_withhold: bool) -> list[Call]:
        """Records a reply's calls, and returns those that the gateway is to answer."""
        context = self._context
        observed: list[ToolStep] = []
        withheld: list[Call] = []
        passed: list[Call] = []
        unanswerable: list[str] = []
        for step, function in self._with_functions(reply):
            if function is None and not self._task.permits(step.tool) and step.tool not in ActiveRouter.marked:
                function = ToolCall(step.id or "", step.tool, step.args or {})
                unanswerable += [step.tool] if can_withhold else []
            request = function and self._gateway_request(step.tool, function, reply, can_withhold)
            if not request:
                observed.append(step)
                continue
            call = self._gateway.begin(request)
            self._calls.account_for(call.step)
            (passed if isinstance(call.tool, _OwnTool) and not self._task.single_step else withheld).append(call)
        if unanswerable or context.call_count > self._task.max_steps:
            self._stop_before_running(withheld, passed, unanswerable)
        for call in passed:
            context.save(call.step)  # the tool may take the worker down
            self._calls.expect(call.step, partial(self._finish, call))
        self._calls.observe(reply, observed)
        return withheld

    def _with_functions(self, reply: ReplyCalls) -> Iterator[tuple[ToolStep, ToolCall | None]]:
        """Pairs each step with its call as the model wrote it. A built-in tool's has none, and takes no error."""
        codec = reply.request.codec
        functions = list(reply.message.calls) if codec.call_entries(codec.reply_items(reply.response, {})) else []
        for step in reply.steps:
            names = [self._calls.own_name(call.name) for call in functions]
            yield step, functions.pop(names.index(step.tool)) if step.tool in names else None

    def _gateway_request(self, tool: str, call: ToolCall, reply: ReplyCalls, can_withhold: bool) -> Request | None:
        """Returns None for a call that is only observed: the gateway will see it anyway, or the agent cannot run it."""
        if tool in ActiveRouter.marked:
            return None
        request = partial(Request, tool, call.written if call.args is None else call.args, reply.steps[0].turn, call.id)
        if self._is_unavailable(call.name, reply.request):
            return request() if can_withhold else None
        is_offered = call.name in reply.request.tools and not reaches_gateway(self._context, tool)
        is_refused = can_withhold and not self._task.permits(tool)
        if tool in self._gateway.tools and (is_offered or is_refused):
            return request()
        if is_refused or (is_offered and (call.args is not None or tool in self._declared)):
            info = self._declared.get(tool) or ToolInfo(name=tool)
            traits = {key: getattr(info, key) for key in ("writes", "idempotent", "idempotency_key", "handoff")}
            return request(_OwnTool(info), Declared(**traits))
        return None

    def _stop_before_running(self, withheld: list[Call], passed: list[Call], unanswerable: list[str]) -> None:
        """Ends the trial, because the reply passes `max_steps` or has a forbidden call that takes no error."""
        for call in (*passed, *withheld):
            if call.step.error is None:
                call.step.stage = "proposed"
        if unanswerable:
            self._context.stop(
                "crashed",
                Text(
                    f"it called {unanswerable[0]}, which is not allowed and cannot be refused",
                    f"调用了 {unanswerable[0]}，该工具不允许使用，且无法拒绝这次调用",
                ),
            )
        for call in withheld:
            if call.step.error is not None:
                with suppress(ToolError, TrialStopped):
                    self._gateway.run(call)
        self._context.raise_if_stopped()

    def _finish(self, call: Call) -> None:
        """Applies the task's faults to a call that the agent has run."""
        try:
            outcome = self._gateway.finish_own(call)
        except ToolError as error:
            outcome = error
        if call.step.injected:
            self.history.replaced[call.step.id or ""] = _as_message(call, outcome)

    def _is_unavailable(self, offered: str, request: ModelRequest) -> bool:
        available, tool = self._task.available_tools, self._calls.own_name(offered)
        if available is None or tool in available or tool in ActiveRouter.marked:
            return False
        return not self._calls.is_answer(offered, request)

    def _make_ids_unique(self, reply: ReplyCalls) -> None:
        """Some servers send no ids, or the same ones in every reply. A result could then not be told from another."""
        codec, seen = reply.request.codec, set[Any]()
        for entry in codec.call_entries(codec.reply_items(reply.response, {})):
            call_id = entry.get(codec.CALL_ID)
            if not call_id or not isinstance(call_id, str) or call_id in seen or self._calls.is_known_id(call_id):
                entry[codec.CALL_ID], reply.renamed = f"call_r{next(self._new_ids):06}", True
            seen.add(entry[codec.CALL_ID])
        if reply.renamed:
            self._calls.read_again(reply)

    def _refuse_to_skip_consent(self, request: ModelRequest) -> None:
        """Standing in for a tool skips the agent's own code that asks for approval, so the rule would test nothing."""
        offered = {self._calls.own_name(tool) for tool in request.tools}
        served = {tool for tool in offered & self._gateway.tools.keys() if not reaches_gateway(self._context, tool)}
        if served and not self._task.single_step and (guarded := served & tools_needing_consent(self._context)):
            self._context.misconfigured = True
            self._context.stop(
                "outage",
                Text(
                    f"the model proxy would run the suite's {min(guarded)} in place of the agent's, and so skip the "
                    "step that an `approved` or `confirmed` rule checks; mark the agent's tool with @roadtest.tool",
                    f"模型代理会用套件的 {min(guarded)} 代替智能体自己的工具，从而跳过 `approved` 或 `confirmed` "
                    "规则要检查的步骤；请用 @roadtest.tool 标记智能体的工具",
                ),
            )


def _refuse_unfinished(call: Call, reason: str) -> None:
    call.tool, call.fault, call.step.committed = None, None, False
    call.step.error = StepError(code="INVALID_ARGUMENT", message=f"not run, since the reply did not finish ({reason})")


def _as_message(call: Call, outcome: Json | ToolError) -> ToolMessage:
    if isinstance(outcome, ToolError):
        return ToolMessage(call.step.id or "", error_text(outcome), failed=True)
    return ToolMessage(call.step.id or "", result_text(outcome))
