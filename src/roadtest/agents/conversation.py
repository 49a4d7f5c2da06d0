"""The conversation of one trial: the user speaks and the agent answers, until the user has no more to say."""

from roadtest.agents.base import Agent, Respond, User, UserFailed
from roadtest.agents.context import CURRENT, Source, TrialContext
from roadtest.agents.history import chat_messages
from roadtest.agents.instrumentation.decorator import ActiveRouter
from roadtest.agents.merge import merge_returned_steps
from roadtest.agents.replies import Reply
from roadtest.core.errors import InfraError, InputError, describe_text, message_of
from roadtest.core.modules import describe_with_location, user_code_location
from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, Trace, UserStep
from roadtest.models.errors import Culprit, culprit_of_exception

_PROVIDER_PACKAGES = (
    *("openai", "anthropic", "google", "litellm", "groq", "mistralai", "cohere", "ollama", "dashscope"),
    *("zhipuai", "together", "botocore", "azure", "pydantic_ai"),
)
_MAX_CAUSE_DEPTH = 20


class Conversation:
    """Takes the agent and the user through their turns, and records how the trial ended."""

    def __init__(self, context: TrialContext, agent: Agent, user: User) -> None:
        self.turns_ended = False
        """Only the agent's clean-up is left."""
        self._context = context
        self._agent = agent
        self._user = user
        self._reported_seconds = 0.0

    async def run(self) -> None:
        """Runs the whole conversation. It never raises, and the context is stopped when it returns."""
        try:
            async with self._agent.talk(self._context) as respond:
                self._context.start()
                try:
                    await self._run_turns(respond)
                except BaseException as error:  # recorded now, so that a failing clean-up cannot hide the cause
                    self._stop_for(error)
                self.turns_ended = True
                self._context.stop("answered")
        except BaseException as error:
            self._stop_for(error)

    async def _run_turns(self, respond: Respond) -> None:
        context, opening = self._context, self._context.task.opening
        message: str | None = context.task.user_utterances[context.utterance]
        context.messages += chat_messages(opening.before)
        calls_already_made = list(chat_messages(opening.after))
        while message is not None:
            context.messages += [{"role": "user", "content": message}, *calls_already_made]
            calls_already_made = []
            context.add(UserStep(content=message, start=context.elapsed()))
            answer = await self._run_agent_turn(respond)
            context.messages.append({"role": "assistant", "content": answer})
            context.raise_if_stopped()
            message = await self._run_user_turn()

    async def _run_agent_turn(self, respond: Respond) -> str:
        context = self._context
        context.start_turn()
        try:
            reply = await respond()
        except Exception as error:
            if (guardrail := _tripped_guardrail(error)) is None:
                raise
            context.report_guardrail(guardrail)
            reply = Reply("")
        later_calls = context.calls_after_answer()
        if reply.steps is not None:
            merge_returned_steps(context, reply.steps, context.turns[-1].first_step, reply.output, ActiveRouter.marked)
            context.report_agents(reply.steps)
            context.report_complete(Source.RETURNED_STEPS)
        self._record_held_calls()
        if reply.agent is not None:
            context.report_agents([AnswerStep(content=reply.output, agent=reply.agent)])
        context.add_answer(reply.output, later_calls)
        context.report_spending(reply.total_tokens, reply.cost_usd)
        self._reported_seconds += (reply.latency_ms or 0) / 1000
        if Source.PROXY in context.collectors and not context.guardrails:
            context.collectors[Source.PROXY].last_replies.check_answer(reply.output)
        return reply.output

    def _record_held_calls(self) -> None:
        if (proxy := self._context.collectors.get(Source.PROXY)) is not None:
            proxy.record_held_calls()

    async def _run_user_turn(self) -> str | None:
        """Gets the user's reply. Its time, and the spans of the model that plays it, are not the agent's."""
        token = CURRENT.set(None)
        try:
            with self._context.paused():
                return await self._user.reply(self._context)
        finally:
            CURRENT.reset(token)

    def _stop_for(self, error: BaseException) -> None:
        """Ends the trial on an exception, as a failure of the user, the agent or the environment."""
        context = self._context
        if context.ending is not None:
            return
        proxy = context.collectors.get(Source.PROXY)
        if isinstance(error, UserFailed):
            context.stop("user_failed", message_of(error))
        elif isinstance(error, SystemExit):
            status = error.code or 0
            exited = Text(f"the agent exited with status {status}", f"智能体以状态码 {status} 退出")
            context.stop("crashed", exited + user_code_location(error))
        elif context.model_faults is not None and context.model_faults.last_request_failed:
            context.stop("crashed", describe_with_location(error))  # the task's fault is no outage
        elif (culprit := "configuration" if isinstance(error, InputError) else _culprit(error)) != "agent":
            context.misconfigured = culprit == "configuration"
            context.stop("outage", describe_text(error))
        elif not (proxy and proxy.last_replies.stop_for_outage(describe_text(error))):
            context.stop("crashed", describe_with_location(error))

    def trace(self) -> Trace:
        """Builds the trace of the stopped trial. The caller adds the world's state."""
        context = self._context
        self._record_held_calls()  # of a turn that did not end in an answer
        trace = context.trace()
        trace.seconds = max(trace.seconds or 0, self._reported_seconds)
        trace.user_usage, trace.unanswered = self._user.usage, self._user.unanswered
        trace.unsent_replies = list(self._user.unsent_replies)
        if trace.ending == "answered":
            trace.warnings += context.gateway.unfired_faults()
            faults = [fault for fault in context.task.setup.faults if fault.model]
            if context.model_faults is not None:
                trace.warnings += context.model_faults.unfired()
                faults = [fault for fault in faults if not context.model_faults.reaches(fault)]
            trace.model_faults_skipped = not all(map(self._agent.can_inject, faults))
        return trace


def _tripped_guardrail(error: Exception) -> str | None:
    """Returns the guardrail's name, if this is how the Agents SDK reports that one has stopped a run."""
    if not type(error).__name__.endswith("GuardrailTripwireTriggered"):
        return None
    guardrail = getattr(getattr(error, "guardrail_result", error), "guardrail", None)
    return str(guardrail.get_name()) if guardrail is not None else "guardrail"


def _culprit(error: BaseException, depth: int = 0) -> Culprit:
    """Says who is to blame for an exception that escaped the agent.

    It follows `raise ... from` and exception groups, since frameworks wrap what the providers' SDKs raise.
    """
    if isinstance(error, InfraError):
        return "environment"
    from_provider = any(cls.__module__.partition(".")[0] in _PROVIDER_PACKAGES for cls in type(error).__mro__)
    if from_provider and (culprit := culprit_of_exception(error)):
        return culprit
    causes = error.exceptions if isinstance(error, BaseExceptionGroup) else filter(None, [error.__cause__])
    culprits = {_culprit(cause, depth + 1) for cause in causes} if depth < _MAX_CAUSE_DEPTH else set()
    if not culprits or "agent" in culprits:
        return "agent"
    return "configuration" if "configuration" in culprits else "environment"
