"""`TrialProxy`: what happens to each of one trial's requests to a model, however the request arrived."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from roadtest.agents.base import AgentSetup
from roadtest.agents.context import Source, TrialContext
from roadtest.agents.model_faults import ModelFaults
from roadtest.agents.proxy.calls import ObservedCalls, ReplyCalls
from roadtest.agents.proxy.endings import LastReplies
from roadtest.agents.proxy.history import HiddenRound
from roadtest.agents.proxy.steering import Steering
from roadtest.core.errors import describe
from roadtest.core.text import Text, cut
from roadtest.core.trace import ModelStep
from roadtest.models.codecs import CODECS, ModelRequest
from roadtest.models.endpoint import without_credentials
from roadtest.models.errors import BROKE_OFF, ModelError, completion_of, status_of
from roadtest.models.exchange import Exchange, HttpReply, Outcome
from roadtest.models.transport import ProxiedRequest
from roadtest.traces.fields import name
from roadtest.traces.messages.neutral import AssistantMessage
from roadtest.traces.outcomes import Options
from roadtest.traces.usage import model_step
from roadtest.world.recorder import TrialStopped

_MAX_ERROR_CHARS = 400
_OFFERS_TOOLS = re.compile(rb'"(?:tools|functions|toolConfig)"')
_UNREADABLE = Text(
    "a request to a model, or its reply, could not be read, so the agent's calls are unknown",
    "发给模型的某个请求或其回复无法读取，智能体的调用未知",
)
_OTHER_FORMAT = Text(
    "the agent called a model in a format or over a connection that the proxy does not read, so calls may be missing",
    "智能体使用了代理无法读取的模型接口格式或连接方式，可能缺少调用",
)
_IN_CHILD = Text(
    "the agent called a model from a child process, which the proxy does not read, so calls may be missing",
    "智能体在子进程中调用了模型，代理无法读取，可能缺少调用",
)
_LATE = Text(
    "the agent offered tools to a model after it had answered, so it may have had more calls to make",
    "智能体在回答之后仍向模型提供工具，可能还有调用尚未发出",
)


class TrialProxy:
    """Records one trial's model calls and the tool calls in them, and applies its limits and faults."""

    def __init__(self, context: TrialContext, setup: AgentSetup, *, steer: bool) -> None:
        self.last_replies = LastReplies(context)
        self._context = context
        self._calls = ObservedCalls(context, Options.of(setup.suite.importing))
        self._steering = Steering(context, self._calls, setup.world.tools_for(context.task)) if steer else None
        self._open: set[Exchange] = set()
        self._first_model: str | None = None
        self._saw_turn = False
        self._has_unread = False
        """This turn has a model call whose reply was not read."""

    @classmethod
    def of(cls, context: TrialContext, setup: AgentSetup, *, steer: bool) -> "TrialProxy":
        """Returns a trial's proxy. It is made at the first request, so an agent that makes none pays nothing."""
        if Source.PROXY not in context.collectors:
            context.collectors.setdefault(Source.PROXY, cls(context, setup, steer=steer))
        proxy: TrialProxy = context.collectors[Source.PROXY]
        return proxy

    async def handle(self, incoming: ProxiedRequest) -> HttpReply:
        """Returns the reply for the agent. Raises TrialStopped if the trial is cut short, and what `send` raises."""
        context = self._context
        if context.answered:
            if _OFFERS_TOOLS.search(incoming.body):
                context.report_gap(_LATE)
            return await self._pass_through(incoming)
        context.raise_if_stopped()
        if incoming.api not in CODECS:
            self._note_unread(incoming.body, _OTHER_FORMAT, unless=set(Source) - {Source.PROXY})
            return await self._pass_through(incoming)
        try:
            request = ModelRequest.read(CODECS[incoming.api], incoming.body)
            self._calls.read_request(request, keep_unknown_results=bool(self._open))
            steered = request if self._steering is None else self._steering.prepare(request)
        except Exception:  # whatever the request holds, the agent must get its reply
            context.report_gap(_UNREADABLE)
            return await self._pass_through(incoming)
        self._saw_turn = True
        context.raise_if_stopped()
        if self._steering is not None and self._steering.may_change_reply(request):
            return await self._ask_until_visible(self._steering, request, steered, incoming)
        return await self._ask(steered, incoming, self._steering.pass_on if self._steering else self._calls.observe)

    def note_request_in_child(self) -> None:
        """Takes note of a request that a child process is about to send. Raises TrialStopped to prevent it."""
        context = self._context
        if context.answered:
            context.report_gap(_IN_CHILD)
        else:
            context.raise_if_stopped()
            self._note_unread(b"", _IN_CHILD, unless={Source.GATEWAY, Source.DECORATOR, Source.RETURNED_STEPS})
        if context.recording is not None:
            context.recording.pass_through()

    def _note_unread(self, body: bytes, reason: Text, unless: set[Source]) -> None:
        """Notes a model call that cannot be read. An empty body is one that is not known, and so may offer tools."""
        self._has_unread = True
        self._context.report_turn_gap(reason, unless)
        if self._steering is not None and (not body or _OFFERS_TOOLS.search(body)):
            self._steering.refuse_unread()
            self._context.raise_if_stopped()

    async def _pass_through(self, incoming: ProxiedRequest) -> HttpReply:
        if self._context.recording is not None:
            self._context.recording.pass_through()
        return await incoming.send(incoming.body)

    def finish_turn(self) -> None:
        """Records the calls that are still waiting for a result, and reports whether the turn's calls were all seen.

        An agent that offers no tools may parse calls from the model's text, so its requests prove nothing.
        """
        for exchange in list(self._open):
            with suppress(TrialStopped):
                exchange.abandon()
        self._calls.finish_turn()
        if self._saw_turn and self._context.offered_tools:
            self._context.report_complete(Source.PROXY)
        self._saw_turn = False

    def record_held_calls(self) -> None:
        """Follows `finish_turn`, once the other sources have reported."""
        context = self._context
        self._calls.record_held_calls()
        if self._has_unread and context.turns[-1].complete_sources.isdisjoint({Source.SPANS, Source.RETURNED_STEPS}):
            context.steps.append(ModelStep())  # its tokens are unknown, and so are the trial's
        self._has_unread = False

    async def _ask_until_visible(
        self, steering: Steering, original: ModelRequest, request: ModelRequest, incoming: ProxiedRequest
    ) -> HttpReply:
        """Asks the model, and asks it again for as long as roadtest answers all its calls in the agent's place."""
        history = steering.history
        rounds = history.take_undelivered(original)
        try:
            while True:
                replies: list[ReplyCalls] = []
                reply = await self._ask(steering.continued(request, rounds), incoming, replies.append)
                body = await reply.read_all()
                self._context.raise_if_stopped()
                if not replies:
                    return HttpReply(reply.status, reply.headers, body)
                calls = replies[0]
                results = await steering.answer(calls, blocking=incoming.blocking)
                if results and len(results) == calls.count and not calls.message.unfinished:
                    rounds.append(HiddenRound.of(calls, results))
                    continue
                history.remember(original, rounds, calls, results)
                rounds = []
                if not (results or calls.renamed):
                    return HttpReply(reply.status, reply.headers, body)
                shown = request.codec.without_calls(calls.response, [result.call_id for result in results])
                return Outcome(reply.status, shown, headers=reply.headers).as_reply(original)
        finally:
            history.keep_undelivered(original, rounds)

    async def _ask(
        self, request: ModelRequest, incoming: ProxiedRequest, take_calls: Callable[[ReplyCalls], None]
    ) -> HttpReply:
        """Makes one model call. `take_calls` gets its reply, if that can be read and the trial goes on."""
        context = self._context
        step = ModelStep(model=request.model, start=context.elapsed())
        record = partial(self._record, request, incoming, step, take_calls)
        if (injected := self._inject_fault(request, step)) is not None:
            record(injected)
            return injected.as_reply(request)

        def on_end(outcome: Outcome) -> None:
            self._open.discard(exchange)
            record(outcome)

        request = ModelRequest(request.codec, request.body, request.original, incoming.url)
        exchange = Exchange(request, context.recording, on_end, partial(without_credentials, headers=incoming.headers))
        try:
            reply = await exchange.send(incoming.send)
        except Exception as error:
            code = "TIMEOUT" if "Timeout" in type(error).__name__ else "UNAVAILABLE"
            self._add_failure(step, request, ModelError(code, describe(error)), incoming)
            raise
        except BaseException:
            if exchange.outcome is None and context.ending is None:
                context.add(replace(step, end=context.elapsed(), cancelled=True))
            raise
        if exchange.outcome is None:
            self._open.add(exchange)
        context.raise_if_stopped()
        return reply

    def _inject_fault(self, request: ModelRequest, step: ModelStep) -> Outcome | None:
        """Returns what the provider would have sent, had the task's fault been real."""
        context, model = self._context, request.model or ""
        if context.model_faults is None:
            self._first_model, context.model_faults = model, ModelFaults(context.task, context.clock, model)
        try:
            text = context.model_faults.apply(model, is_first_choice=model == self._first_model)
        except ModelError as error:
            step.injected, status = True, status_of(error.code)
            step.error = error.as_step_error()
            wait = [] if error.retry_after is None else [("retry-after", f"{error.retry_after:g}")]
            return Outcome(status, request.codec.write_error(status, f"{error.code}: {error.message}"), headers=wait)
        step.injected = text is not None
        return None if text is None else Outcome(200, request.codec.write_response(text, model))

    def _record(
        self,
        request: ModelRequest,
        incoming: ProxiedRequest,
        step: ModelStep,
        take_calls: Callable[[ReplyCalls], None],
        outcome: Outcome,
    ) -> None:
        context = self._context
        if context.ending is not None or 300 <= outcome.status < 400:  # a redirected request comes again
            return
        step.end = context.elapsed()
        if step.error is not None:
            context.add(step)
            return
        try:
            completion = completion_of(request.codec, outcome, author="")
        except ModelError as error:
            is_unexplained = error.code == "NO_REPLY" and not (outcome.response or {}).get("error")
            if is_unexplained and outcome.response is not None and not outcome.complete:
                self._add_success(step, request, outcome, AssistantMessage())  # the stream ended before any reply
                return
            if is_unexplained or (outcome.status == 200 and _holds_calls(request, outcome)):
                context.report_gap(_UNREADABLE)
            self._add_failure(step, request, error, incoming)
            return
        self._add_success(step, request, outcome, completion.message)
        context.raise_if_stopped()
        try:
            if self._steering is not None:
                self._steering.refuse_unsteerable(request, outcome.response or {})
                context.raise_if_stopped()
            calls = self._calls.read_reply(request, outcome, completion.message, step.start or 0.0)
        except Exception:
            context.report_gap(_UNREADABLE)
            return
        take_calls(calls)
        context.raise_if_stopped()

    def _add_success(self, step: ModelStep, request: ModelRequest, outcome: Outcome, message: AssistantMessage) -> None:
        """If the request's model has no price, as with a deployment at Azure, the reply's model may have one."""
        context, response = self._context, outcome.response or {}
        used = model_step(response.get("usage"), step.model or response.get("model"), response.get("id"))
        used = replace(used, start=step.start, end=step.end, injected=step.injected, cancelled=not outcome.complete)
        used.replayed = outcome.replayed
        used.stop_reason = message.unfinished if outcome.complete else BROKE_OFF if outcome.broke_off else None
        self.last_replies.note_reply(message.content, used.stop_reason, offered_tools=bool(request.tools))
        context.check_usage(used)
        if used.cost_usd is None and (served := name(response.get("model"))) not in (None, used.model):
            context.check_usage(other := replace(used, model=served))
            used.cost_usd = other.cost_usd
        if context.recording is not None:
            context.recording.count_cost(used.cost_usd, replayed=outcome.replayed)
        context.add(used)

    def _add_failure(self, step: ModelStep, request: ModelRequest, error: ModelError, incoming: ProxiedRequest) -> None:
        """Time lost to the provider's failures does not count against the agent's budget."""
        context = self._context
        if context.ending is None:
            masked = error.message.map(partial(without_credentials, headers=incoming.headers))
            message = masked.map(lambda text: cut(" ".join(text.split()), _MAX_ERROR_CHARS))
            failure = ModelError(error.code, message, error.retry_after)
            step.end, step.error = context.elapsed(), failure.as_step_error()
            self.last_replies.note_failure(failure, offered_tools=bool(request.tools))
            context.excused += step.end - (step.start or 0)
            context.add(step)


def _holds_calls(request: ModelRequest, outcome: Outcome) -> bool:
    """Whether a stream that ended in an error had calls before it. Some agents run a call as soon as it arrives."""
    with suppress(LookupError, TypeError, ValueError):
        return bool(request.codec.call_entries(request.codec.reply_items(outcome.response or {}, {})))
    return False
