"""The `python` agent: a function that is called once for each user turn."""

import inspect
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from roadtest.agents.base import Agent, AgentSetup, Respond, file_digest
from roadtest.agents.context import TrialContext
from roadtest.agents.instrumentation.attribution import CallAttribution
from roadtest.agents.instrumentation.background import BackgroundWork
from roadtest.agents.instrumentation.calls import GatewayRouter, report_marked_tools
from roadtest.agents.instrumentation.children import ChildCallServer
from roadtest.agents.instrumentation.decorator import ActiveRouter
from roadtest.agents.replies import Reply, read_reply
from roadtest.agents.session import Session
from roadtest.core.errors import InputError, require
from roadtest.core.modules import load_object, own_code_digest
from roadtest.core.threads import in_thread
from roadtest.suite.spec.agents import PythonAgentSpec
from roadtest.traces.outcomes import Options

if TYPE_CHECKING:
    from roadtest.agents.instrumentation.otel import SpanListener


class PythonAgent(Agent):
    """Runs an async function on the worker's event loop, and any other function on a thread."""

    def __init__(self, spec: PythonAgentSpec, setup: AgentSetup) -> None:
        self._spec = spec
        if spec.spans is not False:
            _raise_span_attribute_limit()
        self._function = load_object(spec.python, setup.folder)
        _check_signature(self._function, spec)
        self._versions = {"agent": own_code_digest()}
        if spec.prompt_file:
            self._versions["prompt"] = file_digest(setup.folder / spec.prompt_file)
        self._background = BackgroundWork()
        self._attribution = CallAttribution()
        self._children = ChildCallServer(self._attribution, self._background)
        ActiveRouter.router = GatewayRouter(self._attribution)
        self._spans = self._listen_to_spans(setup)

    def _listen_to_spans(self, setup: AgentSetup) -> "SpanListener | None":
        """Listens if the suite says so, or if it is silent and importing the agent loaded the OpenTelemetry SDK."""
        wanted = self._spec.spans
        if not (wanted or (wanted is None and "opentelemetry.sdk.trace" in sys.modules)):
            return None
        require("opentelemetry.sdk.trace", extra="otel")
        from roadtest.agents.instrumentation.otel import SpanListener

        return SpanListener(self._attribution, Options.of(setup.suite.importing), required=bool(wanted))

    def versions(self) -> dict[str, str]:
        return self._versions

    @asynccontextmanager
    async def talk(self, context: TrialContext) -> AsyncIterator[Respond]:
        session = Session(context.gateway, context.clock, context.conversation_id, context.repeat, context.seed)
        with self._background.tracking(context), self._attribution.running(context):
            yield partial(self._run_turn, context, session)

    async def close(self) -> None:
        self._children.close()

    async def _run_turn(self, context: TrialContext, session: Session) -> Reply:
        """Calls the agent, waits briefly for the work that it left running, and has each source report."""
        reply = None
        if self._spans:
            self._spans.start_turn(context)
        try:
            with self._attribution.turn(context):
                reply = await self._call_agent(context, session)
                context.turns[-1].answered_at = context.elapsed()
                with context.paused():
                    await self._background.wait(context)
                    if self._spans:
                        await self._spans.wait_for_open_spans(context)
                    await self._attribution.resolve(context)
        finally:
            report_marked_tools(context)
            if self._spans:
                self._spans.finish_turn(context, answered=reply is not None)
        return reply

    async def _call_agent(self, context: TrialContext, session: Session) -> Reply:
        session.input, session.messages = context.input, [dict(message) for message in context.messages]
        argument = context.input if self._spec.input_only else session
        if inspect.iscoroutinefunction(self._function):
            return read_reply(await self._function(argument))
        answer = await in_thread(partial(self._call_on_thread, context, argument))
        if inspect.isasyncgen(answer):
            return Reply("".join([str(part) async for part in answer]))
        return read_reply(await answer if inspect.isawaitable(answer) else answer)

    def _call_on_thread(self, context: TrialContext, argument: Session | str) -> Any:
        context.thread_busy = True
        try:
            answer = self._function(argument)
            return "".join(map(str, answer)) if inspect.isgenerator(answer) else answer
        finally:
            context.thread_busy = False


def _raise_span_attribute_limit() -> None:
    """Must run before the agent makes its tracer provider. By default, a long history pushes out a span's calls."""
    if "OTEL_ATTRIBUTE_COUNT_LIMIT" not in os.environ:
        os.environ.setdefault("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "10000")


def _check_signature(function: Any, spec: PythonAgentSpec) -> None:
    if not callable(function):
        raise InputError(f"{spec.python} is a {type(function).__name__}, not a function")
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in callables have none
        return
    try:
        first = next(iter(signature.bind(None).arguments))
    except TypeError:
        raise InputError(f"{spec.python} must take one argument, but takes {signature}") from None
    if not spec.input_only and signature.parameters[first].annotation in (str, "str"):
        raise InputError(f"{spec.python} takes a str; add `input_only: true` to call it with the user's message")
