"""Listening to the OpenTelemetry SDK in the agent's own process. Its providers and exporters keep working."""

import functools
import gc
import os
import threading
from typing import Any

from opentelemetry import trace as api
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

from roadtest.agents.context import CURRENT, Source, TrialContext
from roadtest.agents.instrumentation import agents_sdk
from roadtest.agents.instrumentation.attribution import CallAttribution, UnownedCall
from roadtest.agents.instrumentation.background import Caller, current_caller, wait_while
from roadtest.agents.instrumentation.decorator import ask_worker
from roadtest.agents.spans import SpanCollector, is_call_span
from roadtest.agents.trial_mark import TRIAL_ATTRIBUTE, trial_mark
from roadtest.core.text import Text
from roadtest.core.values import plain
from roadtest.traces.outcomes import Options
from roadtest.traces.spans import Span, trace_of
from roadtest.traces.spans.conventions import role_of
from roadtest.traces.spans.span import SpanEvent
from roadtest.world.recorder import TrialStopped

_UNREADABLE = Text("one of the agent's spans could not be read", "智能体的某个 span 无法读取")


class SpanListener(SpanProcessor):
    """Hands each span to the `SpanCollector` of the trial whose code started it. Make one in a worker."""

    def __init__(self, attribution: CallAttribution, options: Options, *, required: bool) -> None:
        self._attribution, self._options, self._required = attribution, options, required
        self._open: dict[int, tuple[Caller, ReadableSpan]] = {}
        self._worker_pid = os.getpid()
        self._join_providers()

    def _join_providers(self) -> None:
        """Adds this processor to every tracer provider, global or not, that exists or is made later."""
        listener, create = self, TracerProvider.__init__
        gc.unfreeze()  # `get_objects` leaves out what was frozen at start-up, such as a provider from `sitecustomize`
        for provider in [each for each in gc.get_objects() if issubclass(type(each), TracerProvider)]:
            TracerProvider.add_span_processor(provider, self)

        @functools.wraps(create)
        def create_and_join(provider: TracerProvider, *args: Any, **kwargs: Any) -> None:
            create(provider, *args, **kwargs)
            TracerProvider.add_span_processor(provider, listener)

        TracerProvider.__init__ = create_and_join  # type: ignore[method-assign,assignment]
        if self._required and isinstance(api.get_tracer_provider(), api.ProxyTracerProvider):
            api.set_tracer_provider(TracerProvider())

    def start_turn(self, context: TrialContext) -> None:
        agents_sdk.trace_resumed_runs()
        if Source.SPANS not in context.collectors:
            context.collectors[Source.SPANS] = SpanCollector(context, self._options, required=self._required)
        context.collectors[Source.SPANS].start_turn()

    async def wait_for_open_spans(self, context: TrialContext) -> None:
        """Waits briefly for the trial's model and tool spans to end. Some frameworks end them just after returning."""
        await wait_while(lambda: any(map(is_call_span, self._open_spans(context))))

    def finish_turn(self, context: TrialContext, *, answered: bool) -> None:
        """Merges the turn's spans. One that is still open shows an attempted call, and that more may follow."""
        collector, still_open = context.collectors[Source.SPANS], self._open_spans(context)
        collector.add(still_open)
        collector.finish_turn(complete=not (answered and any(map(is_call_span, still_open))))

    def _open_spans(self, context: TrialContext) -> list[Span]:
        return [_convert(span) for caller, span in list(self._open.values()) if caller.trial is context]

    def on_start(self, span: Any, parent_context: Any = None) -> None:
        if (caller := current_caller()) is None:  # a span of one of the world's tools is test traffic too
            span.set_attribute(TRIAL_ATTRIBUTE, trial_mark(CURRENT.get()))
            return
        if _is_stopped_sync_agent(caller):
            raise TrialStopped("the trial is over")  # its thread cannot be cancelled, and would go on calling tools
        is_adrift = caller.trial is None or caller.trial.ending is not None
        if is_adrift and span.parent and (parent := self._open.get(span.parent.span_id)):
            caller = parent[0]  # the agent passed its trace context to a long-lived thread of its own
        span.set_attribute(TRIAL_ATTRIBUTE, trial_mark(caller.trial))
        self._open[span.context.span_id] = (caller, span)

    def on_end(self, span: ReadableSpan) -> None:
        if (started := self._open.pop(span.context.span_id, None)) is None:
            return
        try:
            if os.getpid() == self._worker_pid:
                self._collect(started[0], _convert(span))
            else:
                self._report_from_child(_convert(span))
        except UnownedCall:
            pass  # the trials that it might belong to have been stopped
        except Exception:
            for trial in self._attribution.running_trials():
                trial.report_gap(_UNREADABLE)

    def _collect(self, caller: Caller, span: Span) -> None:
        trial = caller.trial
        has_ended = trial is not None and trial.ending is not None
        if role_of(span) == "tool" or (self._required and is_call_span(span) and not has_ended):
            trial = self._attribution.trial_of(caller, span.name)
        if trial is not None and (collector := trial.collectors.get(Source.SPANS)) is not None:
            collector.add([span])

    def _report_from_child(self, span: Span) -> None:
        """Tells the worker of a tool span in a forked child, whose copy of the trial nobody reads."""
        if role_of(span) == "tool" and (trace := trace_of([span], self._options)) is not None:
            for call in trace.executed_calls:
                ask_worker({"tool": call.tool, "args": call.args})


def _is_stopped_sync_agent(caller: Caller) -> bool:
    """Whether this is a sync agent's own thread, in a trial that was cut short."""
    trial = caller.trial
    if trial is None or not trial.thread_busy or trial.ending in (None, "answered"):
        return False
    return not any(isinstance(each, threading.Thread) for each in caller.via)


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
