"""Single-step tasks: the trial ends with the agent's first move, be it an answer or a set of calls."""

import asyncio
import time
from contextlib import suppress
from typing import NoReturn

from roadtest.agents.context import TrialContext
from roadtest.core.errors import ToolError
from roadtest.host.threads import running_loop
from roadtest.world.gateway import Gateway, Request
from roadtest.world.recorder import TrialStopped

GATHER_SECONDS = 0.25
"""How long to wait for further calls that the agent sent along with the first."""


class FirstMoveGateway(Gateway):
    """Runs calls, but lets the agent see no result. Every call that it gets is therefore part of one move."""

    def call(self, request: Request) -> NoReturn:
        with suppress(ToolError):
            super().call(request)
        if running_loop() is None:  # a call that blocks the event loop has no company
            time.sleep(GATHER_SECONDS)
            while self._is_busy():
                time.sleep(0.01)
        self._end()

    async def acall(self, request: Request) -> NoReturn:
        with suppress(ToolError):
            await super().acall(request)
        await asyncio.sleep(GATHER_SECONDS if request.turn is None else 0)  # a model's turn comes all at once
        while self._is_busy():
            await asyncio.sleep(0.01)
        self._end()

    def _is_busy(self) -> bool:
        running = any(getattr(step, "captured", None) == "attempt" for step in list(self._recorder.steps))
        return running and self._recorder.ending is None

    def _end(self) -> NoReturn:
        self._recorder.stop("answered")
        raise TrialStopped("a single-step task ends with the first move")


class SilentUser:
    """Never replies. A question is a move like any other, so it is not reported as left unanswered."""

    usage = None
    unanswered = None

    async def reply(self, episode: TrialContext) -> None:
        return None
