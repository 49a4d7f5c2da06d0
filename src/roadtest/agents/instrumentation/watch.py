"""Watches a Python agent's turns for calls to tools of its own."""

import os
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, cast

from roadtest.agents.base import Respond
from roadtest.agents.context import TrialContext
from roadtest.agents.instrumentation.attribution import Owners
from roadtest.agents.instrumentation.calls import GatewayRouter
from roadtest.agents.instrumentation.decorator import Switch
from roadtest.agents.instrumentation.origins import RUNNER, follow_threads
from roadtest.agents.instrumentation.unmarked import doubt_unmarked_tools
from roadtest.agents.replies import Reply
from roadtest.core.errors import require
from roadtest.spec.ingest import ImportSpec

if TYPE_CHECKING:
    from roadtest.agents.instrumentation.otel import SpanTap
    from roadtest.agents.spans import SpanInbox


def raise_span_limit() -> None:
    """Before the agent makes its provider. At the SDK's default, a long history pushes a span's tool calls out."""
    if "OTEL_ATTRIBUTE_COUNT_LIMIT" not in os.environ:
        os.environ.setdefault("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "10000")


class Watch:
    """Made once in a worker, after the agent has been imported."""

    def __init__(self, spans: bool | None, importing: ImportSpec) -> None:
        self._owners = Owners()
        self._router = GatewayRouter(self._owners)
        self._router.install()
        RUNNER.set(True)
        follow_threads(self._owners.note_start)
        self._tap: SpanTap | None = None
        if spans or (spans is None and "opentelemetry.sdk.trace" in sys.modules):
            require("opentelemetry.sdk.trace", extra="otel")
            from roadtest.agents.instrumentation import otel
            from roadtest.ingest.outcomes import Options

            self._tap = otel.SpanTap(self._owners, Options.of(importing), required=bool(spans))
            self._tap.install()

    def close(self) -> None:
        self._router.close()

    def around(self, episode: TrialContext, answer: Callable[[], Awaitable[Reply]]) -> Respond:
        if self._tap is None:
            return partial(_vouched, episode, partial(self._turn, episode, answer))
        return partial(_vouched, episode, partial(self._traced_turn, self._tap, self._tap.inbox(episode), answer))

    async def _turn(self, episode: TrialContext, answer: Callable[[], Awaitable[Reply]]) -> Reply:
        self._owners.enter(episode)
        try:
            with self._router.watching(episode):
                reply = await answer()
                if self._tap is not None:
                    await self._tap.drain(episode)
                await self._owners.settle(episode, linger=bool(Switch.names))
        finally:
            self._owners.leave(episode)
        return reply

    async def _traced_turn(self, tap: "SpanTap", inbox: "SpanInbox", answer: Callable[[], Awaitable[Reply]]) -> Reply:
        tap.begin_turn(inbox)
        try:
            reply = await self._turn(inbox.episode, answer)
        except BaseException:
            tap.finish_turn(inbox, None)
            raise
        return cast(Reply, tap.finish_turn(inbox, reply))


async def _vouched(episode: TrialContext, respond: Respond) -> Reply:
    reply = await respond()
    if reply.steps is None:
        doubt_unmarked_tools(episode)
    return reply
