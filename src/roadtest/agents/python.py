"""The `python` agent: a function that is called once for each user turn."""

import inspect
import os
import re
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from copy import deepcopy
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any

from roadtest.agents.base import Agent, AgentSetup, Respond, file_digest
from roadtest.agents.context import Source, TrialContext
from roadtest.agents.instrumentation.agents_sdk import watch_tool_guardrails
from roadtest.agents.instrumentation.attribution import CallAttribution
from roadtest.agents.instrumentation.background import BackgroundWork
from roadtest.agents.instrumentation.calls import GatewayRouter, report_marked_tools
from roadtest.agents.instrumentation.children import ChildCallServer
from roadtest.agents.instrumentation.decorator import ActiveRouter
from roadtest.agents.instrumentation.marking import SuiteMarks, expected_files
from roadtest.agents.instrumentation.namesakes import Namesakes
from roadtest.agents.proxy.in_process import InProcessProxy
from roadtest.agents.replies import Reply, read_reply
from roadtest.agents.session import Session
from roadtest.agents.trial_mark import marking_variables
from roadtest.core.errors import InputError, require, suggest_text
from roadtest.core.modules import load_object, own_code_digest
from roadtest.core.text import Text
from roadtest.core.threads import in_thread
from roadtest.suite.spec.agents import NamedFunctionSpec, PythonAgentSpec
from roadtest.traces.outcomes import Options

if TYPE_CHECKING:
    from roadtest.agents.instrumentation.otel import SpanListener


class PythonAgent(Agent):
    """Runs an async function on the worker's event loop, and any other function on a thread."""

    def __init__(self, spec: PythonAgentSpec, setup: AgentSetup) -> None:
        self._spec = spec
        os.environ.update(marking_variables(os.environ, None))  # also for a provider that nothing listens to
        if spec.spans is not False:
            _raise_span_attribute_limit()
        self._attribution = CallAttribution()
        self._children = ChildCallServer(self._attribution, expected_files(setup.suite.tools, setup.folder))
        self._function = load_object(spec.python, _folder_of(spec, setup.folder))
        self._is_async = inspect.iscoroutinefunction(self._function)
        self._parameters = _Parameters(self._function, spec)
        self._marks = SuiteMarks(setup.suite.tools, setup.folder)
        self._versions = {"agent": own_code_digest()}
        if spec.prompt_file:
            self._versions["prompt"] = file_digest(setup.folder / spec.prompt_file)
        self._background = BackgroundWork()
        self._children.start(self._background, self._marks.files)
        self._namesakes = self._marks.targets and Namesakes(self._marks.targets, self._function, self._attribution)
        ActiveRouter.router = GatewayRouter(self._attribution)
        self._spans = self._listen_to_spans(setup)
        self._proxy = spec.model_proxy and InProcessProxy(self._attribution, setup, steer=spec.model_proxy.steer)
        if self._proxy:
            self._children.on_model_request = self._proxy.note_request_in_child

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
        session = Session(
            context.gateway, context.clock, context.approvals, context.conversation_id, context.repeat, context.seed
        )
        session.vars = deepcopy(context.task.vars) if context.task.vars else {}
        with self._background.tracking(context), self._attribution.running(context):
            yield partial(self._run_turn, context, session)

    async def close(self) -> None:
        self._children.close()

    async def _run_turn(self, context: TrialContext, session: Session) -> Reply:
        """Calls the agent, waits briefly for the work that it left running, and has each source report."""
        reply = None
        watch_tool_guardrails()
        if self._spans:
            self._spans.start_turn(context)
        try:
            with self._attribution.turn(context):
                reply = await self._call_agent(context, session)
                context.turns[-1].answered_at = context.elapsed()
                if self._spans or self._background.has_work(context) or self._attribution.has_doubts(context):
                    await self._wait_for_late_calls(context)
        finally:
            if self._proxy:
                self._proxy.finish_turn(context)
            report_marked_tools(context)
            if self._namesakes:
                used_child = bool(self._children.loaders) or self._background.may_have_used_new_python(context)
                for reason in (*self._marks.gaps(used_child=used_child), *self._namesakes.gaps(context)):
                    context.report_turn_gap(reason, unless={Source.SPANS, Source.RETURNED_STEPS})
            if self._spans:
                self._spans.finish_turn(context, answered=reply is not None)
        return reply

    async def _wait_for_late_calls(self, context: TrialContext) -> None:
        with context.paused():
            await self._background.wait(context)
            if self._spans:
                await self._spans.wait_for_open_spans(context)
            await self._attribution.resolve(context)

    async def _call_agent(self, context: TrialContext, session: Session) -> Reply:
        session.input, session.messages = context.input, [dict(message) for message in context.messages]
        call = partial(self._function, session)
        if self._parameters.input_only:
            call = partial(self._function, context.input, **self._parameters.keywords(context, session.vars))
        if self._is_async:
            return read_reply(await call())
        answer = await in_thread(partial(self._call_on_thread, context, call))
        if inspect.isasyncgen(answer):
            return Reply("".join([str(part) async for part in answer]))
        return read_reply(await answer if inspect.isawaitable(answer) else answer)

    def _call_on_thread(self, context: TrialContext, call: Callable[[], Any]) -> Any:
        context.thread_busy = True
        try:
            answer = call()
            return "".join(map(str, answer)) if inspect.isgenerator(answer) else answer
        finally:
            context.thread_busy = False


def _raise_span_attribute_limit() -> None:
    """Must run before the agent makes its tracer provider. By default, a long history pushes out a span's calls."""
    if "OTEL_ATTRIBUTE_COUNT_LIMIT" not in os.environ:
        os.environ.setdefault("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "10000")


class _Parameters:
    """How the agent's function is called: with a `Session`, or with the message and the `vars` that it names."""

    def __init__(self, function: Any, spec: PythonAgentSpec) -> None:
        if not callable(function):
            raise InputError(f"{spec.python} is a {type(function).__name__}, not a function")
        self._name, self.input_only = spec.python, spec.input_only
        self._first: str | None = None
        self._required: dict[str, bool] = {}
        """The other parameters that can be given by name, and whether each must be."""
        self._takes_any = False
        try:
            signature = inspect.signature(function)
        except ValueError:  # some built-in callables have none
            return
        wrong = InputError(f"{spec.python} must take one argument, but takes {signature}")
        try:
            self._first = next(iter(signature.bind_partial(None).arguments))
        except TypeError:
            raise wrong from None
        first, *others = signature.parameters.values()
        if isinstance(spec, NamedFunctionSpec):
            self.input_only = first.name != "session" and "Session" not in str(first.annotation)
        named = (each for each in others if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY))
        self._required = {each.name: each.default is each.empty for each in named}
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in others)
        try:
            signature.bind(None, **dict.fromkeys(self._required if self.input_only else ()))
        except TypeError:
            raise wrong from None
        if not self.input_only and first.annotation in (str, "str"):
            raise InputError(f"{spec.python} takes a str; add `input_only: true` to call it with the user's message")

    def keywords(self, context: TrialContext, given: dict[str, Any]) -> dict[str, Any]:
        """Returns the `vars` that the function takes. Raises InputError if the task lacks one that it needs."""
        for name in (name for name, required in self._required.items() if required and name not in given):
            cause = Text(
                f"{self._name} takes {name!r}, which the task {context.task.id!r} does not set in `vars`",
                f"{self._name} 需要参数 {name!r}，但任务 {context.task.id!r} 的 `vars` 中没有设置",
            )
            raise InputError(cause + suggest_text(name, given))
        taken = {name: given[name] for name in given if name in self._required or self._takes_any}
        taken.pop(self._first or "", None)
        for name in sorted(given.keys() - taken.keys()):
            en = f"`vars.{name}` did not reach the agent: {self._name} has no parameter of that name"
            context.warn(Text(en, f"`vars.{name}` 没有传给智能体：{self._name} 没有同名参数"))
        return taken


def _folder_of(spec: PythonAgentSpec, suite_folder: Path) -> Path:
    """Returns the folder from which the agent's module is imported."""
    package = re.split(r"[.:/]", spec.python)[0]
    if isinstance(spec, NamedFunctionSpec) and PathFinder.find_spec(package, [str(suite_folder)]) is None:
        return Path(spec.started_in)
    return suite_folder
