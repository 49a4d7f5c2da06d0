"""A bare model as the agent: a prompt and a tool loop."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec

from roadtest.agents.base import Agent, AgentSetup, Respond
from roadtest.agents.context import TrialContext
from roadtest.agents.history import error_text, outcome_text, result_text
from roadtest.agents.model_hooks import TrialHooks
from roadtest.agents.replies import Reply
from roadtest.core.errors import InputError, ToolError
from roadtest.core.files import read_text
from roadtest.core.jsonio import digest
from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, Step, ToolStep, UserStep
from roadtest.ingest.messages.neutral import (
    AssistantMessage,
    Message,
    SystemMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
    without_thoughts,
)
from roadtest.llm.client import Model, check_model
from roadtest.llm.endpoint import endpoint_of
from roadtest.llm.errors import ModelError
from roadtest.llm.prices import with_price
from roadtest.spec.models import ModelAgentSettings, ModelSpec
from roadtest.world.gateway import Request

_CUT_OFF = Text(
    "a reply was cut off at the token limit; raise `max_tokens`", "有回复因 token 上限被截断；请调高 `max_tokens`"
)


class ModelFailed(Exception):
    """The agent has no answer, and the environment is not to blame."""


class ModelAgent(Agent):
    takes_model_faults = True

    def __init__(self, spec: ModelAgentSettings, setting: AgentSetup) -> None:
        self._prompt = _prompt(spec, setting.folder)
        self._models = [Model(with_price(choice, setting.suite.prices)) for choice in _choices(spec)]

    def versions(self) -> dict[str, str]:
        settings = [
            model.spec.model_dump(include={"model", "provider", "temperature", "max_tokens", "extra_body"})
            for model in self._models
        ]
        return {"agent": digest(settings), "model": self._models[0].spec.model, "prompt": digest(self._prompt)}

    async def preflight(self) -> list[Text]:
        return [warning for model in self._models if (warning := await check_model(model.spec))]

    @asynccontextmanager
    async def talk(self, episode: TrialContext) -> AsyncIterator[Respond]:
        loop = _ToolLoop(episode, self._models, self._prompt)
        try:
            yield loop.respond
        finally:
            if episode.ending == "answered":
                loop.hooks.warn_of_unfired_faults()

    async def close(self) -> None:
        for model in self._models:
            await model.close()


def _choices(spec: ModelAgentSettings) -> list[ModelSpec]:
    if not isinstance(spec.fallback, str):
        return [spec] if spec.fallback is None else [spec, spec.fallback]
    # The provider is pinned, so that another maker's model name cannot take this key elsewhere.
    changes = {"model": spec.fallback, "provider": endpoint_of(spec).provider, "price": None, "context_window": None}
    return [spec, spec.model_copy(update=changes)]


def _prompt(spec: ModelAgentSettings, folder: Path) -> str:
    if spec.prompt_file is None:
        return spec.prompt or ""
    return read_text(folder / spec.prompt_file)


class _ToolLoop:
    """One conversation with the model."""

    def __init__(self, episode: TrialContext, models: list[Model], prompt: str) -> None:
        self.hooks = TrialHooks(episode.task, episode, models[0].spec)
        self._episode = episode
        self._models = models
        tools = episode.gateway.offer()
        self._aliases = _aliases(tools)
        self._names = {alias: name for name, alias in self._aliases.items()}
        self._tools = [msgspec.structs.replace(tool.info, name=self._aliases[name]) for name, tool in tools.items()]
        prompt = prompt.replace("{{now}}", episode.clock.start.isoformat())
        self._messages: list[Message] = [SystemMessage(prompt)] if prompt.strip() else []
        self._turn = 0

    async def respond(self) -> Reply:
        recorder, opening = self._episode, self._episode.task.opening
        said = UserStep(content=self._episode.input)
        self._messages += self._recalled([said] if self._turn else [*opening.before, said, *opening.after])
        while True:
            message = await self._next_message()
            self._turn += 1
            self._messages.append(message)
            text = without_thoughts(message.content)
            if message.truncated:
                self.hooks.warn(_CUT_OFF)
            if not message.calls:
                return Reply(text, steps=[])
            if text:
                recorder.add(AnswerStep(content=text, start=recorder.elapsed()))
            self._messages += await asyncio.gather(*map(self._call, message.calls))

    def _recalled(self, steps: list[Step]) -> Iterator[Message]:
        for step in steps:
            if isinstance(step, UserStep):
                yield UserMessage(step.content)
            elif isinstance(step, AnswerStep):
                yield AssistantMessage(step.content)
            elif isinstance(step, ToolStep):
                call = ToolCall(step.id or "", self._aliases.get(step.tool, step.tool), step.args)
                yield AssistantMessage(calls=(call,))
                yield ToolMessage(call.id, outcome_text(step), failed=step.error is not None)

    async def _next_message(self) -> AssistantMessage:
        """From the first choice, or else from the fallback."""
        failures: list[ModelError] = []
        for model in self._models:
            try:
                message = await model.complete(self._messages, self._tools, self.hooks)
            except ModelError as error:
                if error.code == "UNAUTHORIZED" and not error.injected:
                    raise InputError(f"model {model.spec.model!r} refused the credentials. {error.message}") from None
                failures.append(error)
                continue
            if failures and not failures[0].injected:
                name = model.spec.model
                self.hooks.warn(Text(f"the fallback model {name} answered", f"由备用模型 {name} 作答"))
            return message
        # An injected fault tests the agent, and a refused request is its own: too long a context, or a bad schema.
        if outages := [error for error in failures if not error.injected and error.code != "BAD_REQUEST"]:
            raise outages[0]
        raise ModelFailed(str(failures[-1]))

    async def _call(self, call: ToolCall) -> ToolMessage:
        args = call.written if call.args is None else call.args
        try:
            request = Request(self._names.get(call.name, call.name), args, turn=self._turn, id=call.id)
            return ToolMessage(call.id, result_text(await self._episode.gateway.acall(request)))
        except ToolError as error:
            return ToolMessage(call.id, error_text(error), failed=True)


def _aliases(names: Iterable[str]) -> dict[str, str]:
    """For each tool, a name that providers accept: up to 64 ASCII letters, digits, `_` and `-`."""
    aliases = {name: re.sub("[^A-Za-z0-9_-]", "_", name)[:64] for name in names}
    taken = list(aliases.values())
    return {
        name: alias if alias == name or taken.count(alias) == 1 else f"{alias[:55]}_{digest(name)[:8]}"
        for name, alias in aliases.items()
    }
