"""A user who answers from a script."""

import re

from roadtest.agents.context import TrialContext
from roadtest.core.questions import asks
from roadtest.spec.user import UserSpec


class ScriptedUser:
    usage = None

    def __init__(self, spec: UserSpec | None) -> None:
        self._replies = list(spec.replies) if spec else []
        self._otherwise = spec.otherwise if spec else None
        self.unanswered: str | None = None

    async def reply(self, episode: TrialContext) -> str | None:
        answer = episode.messages[-1]["content"]
        for index, reply in enumerate(self._replies):
            if re.search(reply.when, answer):
                return self._replies.pop(index).say
        if not asks(answer):
            return None
        otherwise, self._otherwise = self._otherwise, None
        if otherwise is None:
            self.unanswered = answer
        return otherwise
