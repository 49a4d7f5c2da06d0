"""Single-step tasks, in which the trial ends with the agent's first move: an answer, or one set of calls."""

import asyncio
import time
from contextlib import suppress
from typing import NoReturn

from roadtest.core.errors import ToolError
from roadtest.core.threads import running_loop
from roadtest.core.trace import ToolStep
from roadtest.world.gateway import Gateway, Request
from roadtest.world.recorder import TrialStopped

_GATHER_SECONDS = 0.25
"""How long to wait for other calls that the agent issued together with the first."""


class FirstMoveGateway(Gateway):
    """Runs calls but never returns a result, so every call that it receives belongs to the agent's first move."""

    def call(self, request: Request) -> NoReturn:
        with suppress(ToolError):
            super().call(request)
        if running_loop() is None:  # on the event loop, no other call could arrive while this one waits
            time.sleep(_GATHER_SECONDS)
            while self._has_running_calls():
                time.sleep(0.01)
        self._end_trial()

    async def acall(self, request: Request) -> NoReturn:
        with suppress(ToolError):
            await super().acall(request)
        await asyncio.sleep(_GATHER_SECONDS if request.turn is None else 0)  # a `model` agent's calls arrive at once
        while self._has_running_calls():
            await asyncio.sleep(0.01)
        self._end_trial()

    def _has_running_calls(self) -> bool:
        steps = list(self._recorder.steps)
        is_running = any(isinstance(step, ToolStep) and step.succeeded is None and not step.end for step in steps)
        return is_running and self._recorder.ending is None

    def _end_trial(self) -> NoReturn:
        self._recorder.stop("answered")
        raise TrialStopped("a single-step task ends with the first move")
