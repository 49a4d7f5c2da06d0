"""The conversation: the user speaks, the agent answers, until the user has no more to say."""

from roadtest.agents.base import Agent, Respond, User, UserFailed
from roadtest.agents.context import Source, TrialContext
from roadtest.agents.history import chat_messages
from roadtest.agents.merge import merge_reported
from roadtest.agents.outages import blame_for
from roadtest.core.errors import InputError, describe
from roadtest.core.trace import AnswerStep, Trace, UserStep
from roadtest.host.modules import blame


class Conversation:
    def __init__(self, episode: TrialContext, agent: Agent, user: User) -> None:
        self.episode = episode
        self.turns_ended = False
        """The turns have ended, and only the agent's clean-up is left."""
        self._agent = agent
        self._user = user
        self._reported_seconds = 0.0

    async def run(self) -> None:
        """Returns with the episode's recorder stopped, whatever the agent did."""
        recorder = self.episode
        try:
            async with self._agent.talk(self.episode) as respond:
                recorder.start()
                try:
                    await self._turns(respond)
                except BaseException as error:  # blame is fixed before the agent's clean-up can fail in its turn
                    self._end_on(error)
                self.turns_ended = True
                recorder.stop("answered")
        except BaseException as error:
            self._end_on(error)

    async def _turns(self, respond: Respond) -> None:
        episode, recorder = self.episode, self.episode
        message: str | None = episode.task.user_utterances[episode.utterance]
        opening = episode.task.opening
        episode.messages += chat_messages(opening.before)
        done_so_far = chat_messages(opening.after)  # an iterator, so only the first turn gets these
        while message is not None:
            episode.messages += [{"role": "user", "content": message}, *done_so_far]
            recorder.add(UserStep(content=message, start=recorder.elapsed()))
            output = await self._agent_turn(respond)
            episode.messages.append({"role": "assistant", "content": output})
            recorder.raise_if_stopped()
            with recorder.paused():
                message = await self._user.reply(episode)

    async def _agent_turn(self, respond: Respond) -> str:
        recorder = self.episode
        since = len(recorder.steps)
        recorder.start_turn()
        reply = await respond()
        if reply.steps is not None:
            recorder.report_complete(Source.RETURNED_STEPS)
            merge_reported(recorder, reply.steps, since, reply.output, self.episode.task.opening.steps)
        recorder.add(AnswerStep(content=reply.output, start=recorder.elapsed()))
        if reply.total_tokens is not None or reply.cost_usd is not None:
            recorder.report_spending(reply.total_tokens, reply.cost_usd)
        self._reported_seconds += (reply.latency_ms or 0) / 1000
        return reply.output

    def _end_on(self, error: BaseException) -> None:
        recorder = self.episode
        if recorder.ending is not None:
            return
        if isinstance(error, UserFailed):
            recorder.stop("user_failed", str(error))
        elif isinstance(error, SystemExit):
            recorder.stop("crashed", f"the agent exited with status {error.code or 0}{blame(error)}")
        elif (fault := "credentials" if isinstance(error, InputError) else blame_for(error)) == "agent":
            recorder.stop("crashed", describe(error) + blame(error))
        else:
            self.episode.misconfigured = fault == "credentials"
            recorder.stop("outage", describe(error))

    def trace(self) -> Trace:
        """The trace, without its state, once the recorder has stopped."""
        trace = self.episode.trace()
        trace.seconds = max(trace.seconds or 0, self._reported_seconds)
        trace.user_usage, trace.unanswered = self._user.usage, self._user.unanswered
        if trace.ending == "answered":
            trace.warnings += self.episode.gateway.unfired_faults()
            if not self._agent.takes_model_faults and any(fault.model for fault in self.episode.task.setup.faults):
                trace.model_faults_skipped = True
        return trace
