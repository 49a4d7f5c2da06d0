"""A Python function as the agent."""

import inspect
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from roadtest.agents.base import Agent, AgentSetup, Respond
from roadtest.agents.context import TrialContext
from roadtest.agents.instrumentation.watch import Watch, raise_span_limit
from roadtest.agents.replies import Reply, read_reply
from roadtest.agents.session import Session
from roadtest.core.errors import InputError
from roadtest.core.jsonio import digest
from roadtest.host.modules import load_object, own_code_digest
from roadtest.host.threads import in_thread
from roadtest.spec.agents import PythonAgentSpec


class PythonAgent(Agent):
    """An async function runs on the worker's event loop, and any other on a thread."""

    def __init__(self, spec: PythonAgentSpec, setting: AgentSetup) -> None:
        self._spec = spec
        if spec.spans is not False:
            raise_span_limit()
        self._function = load_object(spec.python, setting.folder)
        _check_signature(self._function, spec)
        self._is_async = inspect.iscoroutinefunction(self._function)
        self._versions = {"agent": own_code_digest()}
        if spec.prompt_file:
            self._versions["prompt"] = file_digest(setting.folder / spec.prompt_file)
        self._watch = Watch(spec.spans, setting.suite.importing)

    def versions(self) -> dict[str, str]:
        return self._versions

    @asynccontextmanager
    async def talk(self, episode: TrialContext) -> AsyncIterator[Respond]:
        session = Session(episode.gateway, episode.clock, episode.conversation_id, episode.repeat, episode.seed)
        yield self._watch.around(episode, partial(self._respond, episode, session))

    async def close(self) -> None:
        self._watch.close()

    async def _respond(self, episode: TrialContext, session: Session) -> Reply:
        session.input, session.messages = episode.input, [dict(message) for message in episode.messages]
        argument = episode.input if self._spec.input_only else session
        if self._is_async:
            return read_reply(await self._function(argument))
        answer = await in_thread(partial(self._call_on_thread, episode, argument))
        if inspect.isasyncgen(answer):
            return Reply("".join([str(part) async for part in answer]))
        return read_reply(await answer if inspect.isawaitable(answer) else answer)

    def _call_on_thread(self, episode: TrialContext, argument: Session | str) -> Any:
        episode.thread_busy = True
        try:
            answer = self._function(argument)
            return "".join(map(str, answer)) if inspect.isgenerator(answer) else answer
        finally:
            episode.thread_busy = False


def _check_signature(function: Any, spec: PythonAgentSpec) -> None:
    if not callable(function):
        raise InputError(f"{spec.python} is a {type(function).__name__}, not a function")
    try:
        signature = inspect.signature(function)
    except ValueError:
        return
    try:
        first = next(iter(signature.bind(None).arguments))
    except TypeError:
        raise InputError(f"{spec.python} must take one argument, but takes {signature}") from None
    if not spec.input_only and signature.parameters[first].annotation in (str, "str"):
        raise InputError(f"{spec.python} takes a str; add `input_only: true` to call it with the user's message")


def file_digest(path: Path) -> str:
    """The same for Windows and Unix line endings."""
    try:
        return digest(path.read_bytes().replace(b"\r\n", b"\n"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
