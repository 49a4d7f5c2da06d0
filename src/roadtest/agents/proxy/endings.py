"""Ends a trial whose turn ended on an unfinished reply or a failed request, as the proxy saw them."""

from roadtest.agents.context import TrialContext
from roadtest.core.text import Text
from roadtest.models.errors import ModelError, culprit_of, is_providers_stop, unfinished_text


class LastReplies:
    """The latest replies of one turn. An agent that asks again, and gets a whole reply, has recovered."""

    def __init__(self, context: TrialContext) -> None:
        self._context = context
        self._with_tools: str | None = None
        """Why the latest reply to a request that offered tools did not finish."""
        self._without_tools: tuple[str, str] | None = None
        """The same reason and the text, for a later request that offered none."""
        self._failure: ModelError | None = None
        """Set if the latest request failed through no fault of the agent's."""
        self._failed_with_tools = False

    def note_reply(self, text: str, unfinished: str | None, *, offered_tools: bool) -> None:
        self._failure, self._without_tools = None, None
        if offered_tools:
            self._with_tools = unfinished
        elif unfinished:
            self._without_tools = (unfinished, text.strip())

    def note_failure(self, error: ModelError, *, offered_tools: bool) -> None:
        # An agent can ask for something that does not exist, such as an earlier response.
        is_outage = error.code != "NOT_FOUND" and culprit_of(error.code) != "agent"
        self._failure, self._failed_with_tools = error if is_outage else None, offered_tools

    def check_answer(self, answer: str) -> None:
        """Stops the trial if the model's last reply before this answer did not finish, or never came."""
        # The agent may have been able to read a reply that the proxy could not.
        if self._failure is not None and self._failed_with_tools and self._failure.code != "NO_REPLY":
            self.stop_for_outage(Text("the agent answered without its model", "智能体未经模型就作了回答"))
        reason = self._with_tools
        if self._without_tools is not None and self._is_source(self._without_tools[1], answer.strip()):
            reason = self._without_tools[0]
        self._with_tools, self._without_tools, self._failure = None, None, None
        if reason is not None:
            ending = Text("the model's ", "模型的") + unfinished_text(reason)
            self._context.stop("outage" if is_providers_stop(reason) else "crashed", ending)

    def stop_for_outage(self, outcome: Text) -> bool:
        """Stops the trial if the provider failed the latest request, and returns whether it did."""
        if (error := self._failure) is not None and self._context.ending is None:
            self._context.misconfigured = culprit_of(error.code) == "configuration"
            after = Text(", after the provider had failed. ", "；此前模型服务商已出现故障。")
            self._context.stop("outage", outcome + after + error.text)
        return error is not None

    def _is_source(self, text: str, answer: str) -> bool:
        """Tells the call that wrote the answer from a side call, such as a classifier with a limit of one token."""
        if not text:
            return not answer or not self._context.offered_tools
        return not answer or answer in text or (text in answer and 2 * len(text) >= len(answer))
