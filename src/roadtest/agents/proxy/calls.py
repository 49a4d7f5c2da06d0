"""Reads tool calls from a model's replies, and their results from the requests that follow."""

import itertools
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from roadtest.agents.context import Source, TrialContext
from roadtest.agents.instrumentation.decorator import ActiveRouter
from roadtest.agents.proxy.records import CallRecords, WaitingCall, reaches_gateway
from roadtest.core.text import Text
from roadtest.core.tools import is_output_tool
from roadtest.core.trace import StepError, ToolStep
from roadtest.core.values import same
from roadtest.models.codecs import Body, ModelRequest
from roadtest.models.exchange import Outcome
from roadtest.traces.events import Result, paired
from roadtest.traces.messages import read_messages
from roadtest.traces.messages.neutral import AssistantMessage
from roadtest.traces.messages.openai_chat import read_tool_calls
from roadtest.traces.outcomes import Options, error_in

_SCHEMA_NAME = re.compile(r"[A-Z][A-Za-z0-9]*|json")
"""How LangChain, Instructor and the Vercel AI SDK name a tool that they force in order to get structured output."""
_NO_ANSWER = Text(
    "a call that looked like structured output got a result, so calls may be missing; declare its tool under `tools`",
    "某个看似结构化输出的调用得到了结果，可能缺少调用；请在 `tools` 中声明该工具",
)


@dataclass(slots=True)
class ReplyCalls:
    """A model's reply, and the calls in it that the agent is asked to make."""

    request: ModelRequest
    response: Body
    message: AssistantMessage
    steps: list[ToolStep]
    sent_at: float
    """When the request was sent. No call can have run before that."""
    renamed: bool = False
    """A call's id has been replaced in `response`."""

    @property
    def count(self) -> int:
        """How many calls the agent would have to answer, a structured answer included."""
        return max(len(self.message.calls), len(self.steps))


class ObservedCalls:
    """The tool calls that one trial's proxy has seen.

    A call is recorded when its result is seen or its turn ends. Only then is it clear whether the gateway saw it too.
    """

    def __init__(self, context: TrialContext, options: Options) -> None:
        self._context, self._options = context, options
        self._records = CallRecords(context, options)
        self._waiting: list[WaitingCall] = []
        self._taken_as_answers: set[str] = set()
        """The ids of this turn's calls that only their name and `tool_choice` showed to be structured output."""
        self._ids: Counter[str] = Counter()
        self._asked: list[ToolStep] = list(context.task.opening.calls)
        """Every call in the task's history, and in a reply so far."""
        self._explained: set[str] = set()
        """The ids of those calls, and of any others whose results have been looked at."""
        self._early: dict[str, Result] = {}
        """Results that came while a stream was open, and so may belong to a call that has not been read yet."""
        self._turns = itertools.count(1)
        self._lock = threading.RLock()

    def is_known_id(self, call_id: str) -> bool:
        return call_id in self._ids

    def is_answer(self, tool: str, request: ModelRequest) -> bool:
        """Whether a tool is only a framework's way to get structured output."""
        if is_output_tool(tool):
            return True
        if not (request.forces_a_call and _SCHEMA_NAME.fullmatch(tool)):
            return False
        task, tools = self._context.task, self._context.gateway.tools
        if task.allowed_tools is not None and len(request.tools) > 1:
            return False  # the name is only a hint, and a real tool must not get past the bounds
        named = (*tools, *tools.unserved, *task.forbidden_tools, *(task.allowed_tools or ()), *ActiveRouter.marked)
        return tool not in named and tool not in task.checked_tools

    def read_request(self, request: ModelRequest, *, keep_unknown_results: bool) -> None:
        """Notes the tools on offer, and gives each waiting call its result. Raises ValueError if it cannot be read."""
        self._context.offered_tools.update(
            self.own_name(tool) for tool in request.tools if not self.is_answer(tool, request)
        )
        with self._lock:
            if self._taken_as_answers:
                self._check_answers(request)
            if self._waiting or keep_unknown_results:
                self._take_results(request, keep_unknown_results)
            if not keep_unknown_results:
                self._take_unasked_calls(request)

    def read_reply(
        self, request: ModelRequest, outcome: Outcome, message: AssistantMessage, sent_at: float
    ) -> ReplyCalls:
        """Reads a reply's calls, and records those that the provider ran itself. Raises ValueError if it cannot."""
        response, context = outcome.response or {}, self._context
        if any(read_tool_calls(choice.get("message", {})) for choice in response.get("choices", [])[1:]):
            raise ValueError("the agent may run the calls of any choice")
        steps, _ = paired(read_messages(request.codec.reply_items(response, {})), self._options)
        calls = [step for step in steps if isinstance(step, ToolStep) and not self.is_answer(step.tool, request)]
        self._taken_as_answers |= {
            call.id for call in message.calls if self.is_answer(call.name, request) and not is_output_tool(call.name)
        }
        if calls and not outcome.complete and not calls[-1].args:
            calls.pop()  # the stream broke off within this call
        self._asked += calls
        self._explained.update(step.id for step in calls if step.id)
        self._explained.update(call.id for call in message.calls if self.is_answer(call.name, request))
        turn, now = next(self._turns), context.elapsed()
        for step in calls:
            step.tool, step.turn, step.start = self.own_name(step.tool), turn, now
            if step.captured != "attempt":
                self._records.add(step)
        return ReplyCalls(request, response, message, [each for each in calls if each.captured == "attempt"], sent_at)

    def read_again(self, reply: ReplyCalls) -> None:
        """Gives a reply's calls the ids that its response now has."""
        reply.message = reply.request.codec.read_response(reply.response, "").message
        unmatched = list(reply.steps)
        for call in reply.message.calls:
            if step := next((each for each in unmatched if each.tool == self.own_name(call.name)), None):
                unmatched = [each for each in unmatched if each is not step]
                step.id = call.id

    def own_name(self, tool: str) -> str:
        """Returns the name under which the gateway knows a tool that the model was offered.

        Frameworks replace the characters that providers refuse, and MCP clients put the server's name in front.
        """
        served = self._context.gateway.tools
        if tool in served or tool in served.unserved or tool in ActiveRouter.marked:
            return tool
        if renamed := [name for name, each in ActiveRouter.marked.items() if each.function.__name__ == tool]:
            return renamed[0]
        bare = tool.rpartition("__")[2]
        names = (*served, *ActiveRouter.marked)
        return next((each for each in names if re.sub(r"[^A-Za-z0-9_-]", "_", each) in (tool, bare)), tool)

    def observe(self, reply: ReplyCalls, steps: list[ToolStep] | None = None) -> None:
        """Waits for the results of a reply's calls, or of some. Ends the trial if they would pass `max_steps`."""
        steps = reply.steps if steps is None else steps
        context = self._context
        with self._lock:
            direct = [step for step in steps if not reaches_gateway(self._context, step.tool)]
            if direct and self._call_count() + len(direct) > context.task.max_steps:
                self._stop_over_limit(direct)
                return
            for step in direct:
                context.save(step)  # the tool may take the worker down
            self._wait_for(WaitingCall(step, reply.sent_at) for step in steps)

    def expect(self, step: ToolStep, on_result: Callable[[], None]) -> None:
        """Waits for the result of a call that the gateway has recorded. `on_result` is called once the step has it."""
        with self._lock:
            self._wait_for([WaitingCall(step, on_result=on_result)])

    def account_for(self, step: ToolStep) -> None:
        """Notes a step that the gateway made on the proxy's behalf, so that no other call is taken to be the same."""
        with self._lock:
            self._records.account_for(step)
            self._ids.update([step.id] if step.id else [])

    def record_held_calls(self) -> None:
        """Records the calls that had waited for approval, once the other sources have reported."""
        with self._lock:
            held = self._records.take_held()
        self._records.add_held(held)

    def finish_turn(self) -> None:
        """Records the calls whose result never came. One of a marked tool that its decorator missed did not run."""
        with self._lock:
            self._taken_as_answers.clear()
            open_calls = self._unrecorded()
            missed = self._records.not_seen_by_gateway(open_calls)
            for waiting in open_calls:
                if waiting not in missed:
                    self._waiting.remove(waiting)
                    continue
                waiting.carried_over, waiting.step.end = True, None
                self._records.add_without_result(waiting)

    def _check_answers(self, request: ModelRequest) -> None:
        """Marks the turn's calls as incomplete if what was taken for a structured answer got a successful result."""
        items = [item for item in _last_round(request) if not self._taken_as_answers.isdisjoint(result_ids(item))]
        for result in read_messages(items):
            if isinstance(result, Result) and not (result.error or error_in(result.value, self._options)):
                self._context.report_turn_gap(_NO_ANSWER, unless={Source.SPANS, Source.RETURNED_STEPS})

    def _take_unasked_calls(self, request: ModelRequest) -> None:
        """Records the calls since the user last spoke that no reply had, such as those that came from a cache."""
        items = _since_user_spoke(request)
        new = {each for item in items for each in result_ids(item) if each not in self._explained}
        new = {each for each in new if each not in self._ids}
        if not new:
            return
        self._explained |= new - {""}
        steps, _ = paired(read_messages(items), self._options)
        for step in steps:
            if not isinstance(step, ToolStep) or (step.id or "") not in new or self.is_answer(step.tool, request):
                continue
            step.tool = self.own_name(step.tool)
            if any(each.tool == step.tool and same(each.args, step.args) for each in self._asked):
                continue  # the framework has given the call another id
            self._asked.append(step)
            step.turn, step.start = next(self._turns), self._context.elapsed()
            if self._records.not_seen_by_gateway([WaitingCall(step, self._context.turns[-1].start)]):
                self._records.add(step)

    def _unrecorded(self) -> list[WaitingCall]:
        return [each for each in self._waiting if each.on_result is None and not each.carried_over]

    def _call_count(self) -> int:
        direct = sum(not reaches_gateway(self._context, each.step.tool) for each in self._unrecorded())
        return self._context.call_count + direct

    def _stop_over_limit(self, steps: list[ToolStep]) -> None:
        self.finish_turn()
        for step in steps:
            step.error = StepError(code="BUDGET_EXCEEDED", message="the task's step limit is reached")
            step.captured, step.committed, step.end = "result", False, step.start
            self._records.add(step)

    def _wait_for(self, calls: Iterable[WaitingCall]) -> None:
        for waiting in calls:
            self._waiting.append(waiting)
            if waiting.step.id and waiting.on_result is None:
                self._ids[waiting.step.id] += 1
            if (early := self._early.pop(waiting.step.id or "", None)) is not None:
                self._finish([(waiting, early)])

    def _take_results(self, request: ModelRequest, keep_unknown: bool) -> None:
        """Finds results by their call's id, or by the call itself where ids are missing, reused or rewritten."""
        history = request.history
        by_id = {each.step.id: each for each in self._waiting if each.step.id and self._ids[each.step.id] == 1}
        items = [item for item in history if not by_id.keys().isdisjoint(result_ids(item))]
        latest = {event.id: event for event in read_messages(items) if isinstance(event, Result)}
        found = [(waiting, latest[call_id]) for call_id, waiting in by_id.items() if call_id in latest]
        last_round = _last_round(request)
        if any(self._ids[call_id] != 1 for item in last_round for call_id in result_ids(item)):
            others = [each for each in self._waiting if not any(each is taken for taken, _ in found)]
            found += self._match_by_call(last_round, others, keep_unknown)
        self._finish(found, resumed=bool(history and result_ids(history[-1])))

    def _match_by_call(
        self, items: list[Body], waiting: list[WaitingCall], keep_unknown: bool
    ) -> list[tuple[WaitingCall, Result]]:
        steps, _ = paired(read_messages(items), self._options)
        found = []
        for done in steps:
            if not isinstance(done, ToolStep) or done.captured == "attempt" or self._ids[done.id or ""] == 1:
                continue
            result, tool = Result(done.id, done.tool, done.result, done.error), self.own_name(done.tool)
            fitting = [each for each in waiting if each.step.tool == tool and same(each.step.args, done.args)]
            if fitting:
                waiting.remove(fitting[0])
                found.append((fitting[0], result))
            elif keep_unknown and done.id:
                self._early[done.id] = result
        return found

    def _finish(self, found: list[tuple[WaitingCall, Result]], *, resumed: bool = False) -> None:
        for waiting, _ in found:
            self._waiting.remove(waiting)
        self._records.add_with_results(found, resumed=resumed)


def result_ids(item: Body) -> list[str]:
    """Returns the ids of the calls whose results are in an item of a conversation, without reading the results."""
    if item.get("role") in ("tool", "function"):
        return [str(item.get("tool_call_id") or "")]
    if str(item.get("type")).endswith("_call_output"):
        return [str(item.get("call_id") or item.get("id") or "")]
    blocks = item["content"] if item.get("role") == "user" and isinstance(item.get("content"), list) else []
    return [str(block["tool_use_id"]) for block in blocks if isinstance(block, dict) and "tool_use_id" in block]


def _since_user_spoke(request: ModelRequest) -> list[Body]:
    """Returns the end of a conversation. What comes before may be examples, or the memory of other conversations."""
    history = request.history
    start = len(history)
    while start and (history[start - 1].get("role") != "user" or result_ids(history[start - 1])):
        start -= 1
    return history[start:] if start else []


def _last_round(request: ModelRequest) -> list[Body]:
    """Returns the model's last reply in a conversation, and what follows it."""
    history, is_reply = request.history, request.codec.is_reply
    start = len(history)
    while start and not is_reply(history[start - 1]):
        start -= 1
    while start and is_reply(history[start - 1]):
        start -= 1
    return history[start:]
