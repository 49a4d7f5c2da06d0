"""Listening to the OpenTelemetry SDK in the agent's own process. Its providers and exporters go on as they were."""

import asyncio
import functools
import gc
import threading
from contextlib import suppress
from typing import Any

from opentelemetry import trace as api
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

from roadtest.agents.context import TrialContext
from roadtest.agents.instrumentation.attribution import Owners, UnownedCall
from roadtest.agents.instrumentation.origins import Origin, origin
from roadtest.agents.replies import Reply
from roadtest.agents.spans import SpanInbox, is_deed
from roadtest.core.text import Text
from roadtest.core.values import plain
from roadtest.ingest.outcomes import Options
from roadtest.ingest.spans import Span
from roadtest.ingest.spans.conventions import role_of
from roadtest.ingest.spans.span import SpanEvent
from roadtest.world.recorder import TrialStopped

_CLOSING_SECONDS = 1.0
_UNREADABLE = Text("one of the agent's spans could not be read", "智能体的某个 span 无法读取")


class SpanTap(SpanProcessor):
    """Files each span under the trial whose code began it."""

    def __init__(self, owners: Owners, options: Options, *, required: bool) -> None:
        self._owners, self._options, self._required = owners, options, required
        self._inboxes: dict[TrialContext, SpanInbox] = {}
        """Of the trials that are in a turn."""
        self._open: dict[int, tuple[Origin, ReadableSpan]] = {}

    def install(self) -> None:
        """Joins every provider, global or not, that exists or is made later."""
        tap, create = self, TracerProvider.__init__
        for provider in [each for each in gc.get_objects() if issubclass(type(each), TracerProvider)]:
            TracerProvider.add_span_processor(provider, self)

        @functools.wraps(create)
        def create_and_join(provider: TracerProvider, *args: Any, **kwargs: Any) -> None:
            create(provider, *args, **kwargs)
            TracerProvider.add_span_processor(provider, tap)

        TracerProvider.__init__ = create_and_join  # type: ignore[method-assign,assignment]
        if self._required and isinstance(api.get_tracer_provider(), api.ProxyTracerProvider):
            api.set_tracer_provider(TracerProvider())

    def inbox(self, episode: TrialContext) -> SpanInbox:
        return SpanInbox(episode, self._options, required=self._required)

    def begin_turn(self, inbox: SpanInbox) -> None:
        inbox.begin_turn()
        self._inboxes[inbox.episode] = inbox

    async def drain(self, episode: TrialContext) -> None:
        """Some frameworks end a span just after they return."""
        if not any(map(is_deed, self._unfinished(episode))):
            return
        with episode.paused(), suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                while any(map(is_deed, self._unfinished(episode))):
                    await asyncio.sleep(0.005)

    def finish_turn(self, inbox: SpanInbox, reply: Reply | None) -> Reply | None:
        """A span that is still open shows that its call was attempted. After an answer, more may yet follow it."""
        unfinished = self._unfinished(inbox.episode)
        inbox.add(unfinished)
        del self._inboxes[inbox.episode]
        return inbox.finish_turn(reply, whole=reply is None or not any(map(is_deed, unfinished)))

    def _unfinished(self, episode: TrialContext) -> list[Span]:
        return [_convert(span) for source, span in list(self._open.values()) if source.episode is episode]

    def on_start(self, span: Any, parent_context: Any = None) -> None:
        if (source := origin()) is None:
            return
        if _has_overstayed(source):
            raise TrialStopped("the trial is over")  # its thread cannot be cancelled, and would go on calling tools
        if source.episode not in self._inboxes and span.parent and (parent := self._open.get(span.parent.span_id)):
            source = parent[0]  # the agent passed its trace context to a thread of its own
        if source.episode is None or source.episode in self._inboxes or source.episode.ending:
            self._open[span.context.span_id] = (source, span)  # and not between turns, when the user is speaking

    def on_end(self, span: ReadableSpan) -> None:
        if (found := self._open.pop(span.context.span_id, None)) is None:
            return
        try:
            self._file(found[0], _convert(span))
        except (UnownedCall, TrialStopped):
            pass  # the trials that it might belong to have been stopped
        except Exception:
            for episode in self._owners.live:
                episode.report_gap(_UNREADABLE)

    def _file(self, source: Origin, span: Span) -> None:
        episode = source.episode
        if role_of(span) == "tool" or (self._required and is_deed(span)):
            episode = self._owners.claim(source, span.name)
        if episode is not None and (inbox := self._inboxes.get(episode)) is not None:
            inbox.add([span])


def _has_overstayed(source: Origin) -> bool:
    """Whether this is a sync agent whose trial has been stopped. A thread that it started may serve other trials."""
    episode = source.episode
    if episode is None or not episode.thread_busy or episode.ending in (None, "answered"):
        return False
    return not any(isinstance(carrier, threading.Thread) for carrier in source.carriers)


def _convert(span: ReadableSpan) -> Span:
    failed = span.status.status_code is api.StatusCode.ERROR
    return Span(
        trace_id=f"{span.context.trace_id:032x}",
        span_id=f"{span.context.span_id:016x}",
        parent_id=f"{span.parent.span_id:016x}" if span.parent else None,
        remote_parent=bool(span.parent and span.parent.is_remote),
        name=span.name,
        start=span.start_time,
        end=span.end_time,
        attributes=plain(dict(span.attributes or {})),
        events=[SpanEvent(name=event.name, attributes=plain(dict(event.attributes or {}))) for event in span.events],
        error=span.status.description or "" if failed else None,
        dropped=span.dropped_attributes,
        scope=span.instrumentation_scope.name if span.instrumentation_scope else "",
    )
