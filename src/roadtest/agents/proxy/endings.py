"""Ends a trial whose turn ended on an unfinished reply or a failed request, as the proxy saw them."""

from roadtest.agents.context import TrialContext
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

    def note_reply(self, text: str, unfinished: str | None, *, offered_tools: bool) -> None:
        self._failure, self._without_tools = None, None
        if offered_tools:
            self._with_tools = unfinished
        elif unfinished:
            self._without_tools = (unfinished, text.strip())

    def note_failure(self, error: ModelError) -> None:
        self._failure = error

    def check_answer(self, answer: str) -> None:
        """Stops the trial if the agent's answer rests on a reply that did not finish."""
        reason = self._with_tools
        if self._without_tools is not None and self._is_source(self._without_tools[1], answer.strip()):
            reason = self._without_tools[0]
        self._with_tools, self._without_tools, self._failure = None, None, None
        if reason is not None:
            ending = f"the model's {unfinished_text(reason)}"
            self._context.stop("outage" if is_providers_stop(reason) else "crashed", ending)

    def outage(self) -> ModelError | None:
        """Returns the provider's error, if the last request failed through no fault of the agent's."""
        error = self._failure
        # An agent can ask for something that does not exist, such as an earlier response.
        return error if error and error.code != "NOT_FOUND" and culprit_of(error.code) != "agent" else None

    def _is_source(self, text: str, answer: str) -> bool:
        """Tells the call that wrote the answer from a side call, such as a classifier with a limit of one token."""
        if not text:
            return not answer or not self._context.offered_tools
        return not answer or answer in text or (text in answer and 2 * len(text) >= len(answer))
