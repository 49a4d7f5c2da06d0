"""The `model` agent: a prompt and a model, run in roadtest's own tool loop."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec

from roadtest.agents.base import Agent, AgentSetup, Respond
from roadtest.agents.context import TrialContext
from roadtest.agents.history import error_text, outcome_text, result_text
from roadtest.agents.model_faults import ModelFaults
from roadtest.agents.replies import Reply
from roadtest.core.errors import ToolError
from roadtest.core.files import read_text
from roadtest.core.jsonio import digest
from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, ModelStep, Step, ToolStep, UserStep
from roadtest.models.client import Model, ModelCallHooks, check_model, set_up_error
from roadtest.models.endpoint import endpoint_of
from roadtest.models.errors import ModelError, culprit_of, unfinished_text
from roadtest.models.prices import with_price
from roadtest.models.rate_limit import RateLimiter
from roadtest.suite.spec.models import ModelAgentSettings, ModelSpec
from roadtest.suite.spec.task import Fault
from roadtest.suite.templates import fill_text
from roadtest.traces.messages.neutral import (
    AssistantMessage,
    Completion,
    Message,
    SystemMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
    without_thoughts,
)
from roadtest.world.gateway import Request


class ModelFailed(Exception):
    """The model gave no answer, and that counts as the agent's failure, not as an outage."""


class ModelAgent(Agent):
    """Asks the model, makes the calls that it requests, and repeats until it answers."""

    def __init__(self, spec: ModelAgentSettings, setup: AgentSetup) -> None:
        self._prompt = _prompt(spec, setup.folder)
        self._models = [Model(with_price(choice, setup.suite.prices)) for choice in _model_specs(spec)]

    def versions(self) -> dict[str, str]:
        settings = [
            model.spec.model_dump(include={"model", "provider", "temperature", "max_tokens", "extra_body"})
            | model.spec.model_dump(include={"api"}, exclude_none=True)
            for model in self._models
        ]
        return {"agent": digest(settings), "model": self._models[0].spec.model, "prompt": digest(self._prompt)}

    def can_inject(self, fault: Fault) -> bool:
        return fault.model is True or any(fault.model == model.spec.model for model in self._models)

    async def preflight(self) -> list[Text]:
        return [warning for model in self._models if (warning := await check_model(model.spec))]

    @asynccontextmanager
    async def talk(self, context: TrialContext) -> AsyncIterator[Respond]:
        yield _ToolLoop(context, self._models, self._prompt).respond

    async def close(self) -> None:
        for model in self._models:
            await model.close()


def _model_specs(spec: ModelAgentSettings) -> list[ModelSpec]:
    """Returns the agent's model, followed by its fallback if it has one."""
    if not isinstance(spec.fallback, str):
        return [spec] if spec.fallback is None else [spec, spec.fallback]
    # Keep the provider fixed. Otherwise a fallback from another maker would send this API key to that maker.
    changes = {"model": spec.fallback, "provider": endpoint_of(spec).provider, "price": None, "context_window": None}
    return [spec, spec.model_copy(update=changes)]


def _prompt(spec: ModelAgentSettings, folder: Path) -> str:
    if spec.prompt_file is None:
        return spec.prompt or ""
    return read_text(folder / spec.prompt_file)


class _ToolLoop:
    """One conversation with the model."""

    def __init__(self, context: TrialContext, models: list[Model], prompt: str) -> None:
        self._hooks = _TrialHooks(context, models[0].spec)
        self._context = context
        self._models = models
        tools = context.gateway.offer()
        self._aliases = _aliases(tools)
        self._names = {alias: name for name, alias in self._aliases.items()}
        self._tools = [msgspec.structs.replace(tool.info, name=self._aliases[name]) for name, tool in tools.items()]
        prompt = fill_text(prompt, {"now": context.clock.start.isoformat(), "vars": context.task.vars})
        self._messages: list[Message] = [SystemMessage(prompt)] if prompt.strip() else []
        self._turn = 0

    async def respond(self) -> Reply:
        context, opening = self._context, self._context.task.opening
        said = UserStep(content=self._context.input)
        self._messages += self._as_messages([said] if self._turn else [*opening.before, said, *opening.after])
        while True:
            message = await self._next_message()
            context.raise_if_stopped()  # the reply may have passed a budget
            self._turn += 1
            self._messages.append(message)
            text = without_thoughts(message.content)
            if not message.calls and not message.unfinished:
                return Reply(text, steps=[])
            if text:
                context.add(AnswerStep(content=text, start=context.elapsed()))
            if message.unfinished:
                raise ModelFailed(Text("the model's ", "模型的") + unfinished_text(message.unfinished))
            self._messages += await asyncio.gather(*map(self._call, message.calls))

    def _as_messages(self, steps: list[Step]) -> Iterator[Message]:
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
        """Asks the model, and then the fallback if that fails."""
        failures: list[ModelError] = []
        for model in self._models:
            try:
                message = await model.complete(self._messages, self._tools, self._hooks)
            except ModelError as error:
                if culprit_of(error.code) == "configuration" and not error.injected:
                    raise set_up_error(model.spec, error) from None
                failures.append(error)
                continue
            if failures and not failures[0].injected:
                name = model.spec.model
                self._context.warn(Text(f"the fallback model {name} answered", f"由备用模型 {name} 作答"))
            return message
        # An injected fault is no outage, and neither is a malformed call or a rejected request, as for its length.
        if outages := [error for error in failures if not error.injected and culprit_of(error.code) != "agent"]:
            raise outages[0]
        raise ModelFailed(failures[-1].text)

    async def _call(self, call: ToolCall) -> ToolMessage:
        args = call.written if call.args is None else call.args
        try:
            request = Request(self._names.get(call.name, call.name), args, turn=self._turn, id=call.id)
            return ToolMessage(call.id, result_text(await self._context.gateway.acall(request)))
        except ToolError as error:
            return ToolMessage(call.id, error_text(error), failed=True)


def _aliases(names: Iterable[str]) -> dict[str, str]:
    """Maps each tool to a name that providers accept: up to 64 ASCII letters, digits, `_` and `-`."""
    aliases = {name: re.sub("[^A-Za-z0-9_-]", "_", name)[:64] for name in names}
    taken = list(aliases.values())
    return {
        name: alias if alias == name or taken.count(alias) == 1 else f"{alias[:55]}_{digest(name)[:8]}"
        for name, alias in aliases.items()
    }


class _TrialHooks(ModelCallHooks):
    """Records the model requests in the trial, and injects the task's model faults.

    Time lost to a rate limit or to the provider's failures does not count against the agent's time budget.
    """

    def __init__(self, context: TrialContext, first_choice: ModelSpec) -> None:
        super().__init__()
        self._context = context
        self._first_choice = first_choice
        self._faults = context.model_faults = ModelFaults(context.task, context.clock, first_choice.model)
        self.recording = context.recording

    def now(self) -> float:
        return self._context.elapsed()

    def record(self, step: ModelStep) -> None:
        if step.error is not None:
            self._context.excused += (step.end or 0) - (step.start or 0)
        self._context.add(step)

    async def queue(self, limiter: RateLimiter) -> None:
        with self._context.paused():
            await limiter.wait()

    async def back_off(self, seconds: float, error: ModelError) -> None:
        if error.injected:
            self._context.clock.advance(seconds if error.retry_after is not None else 1)
            return
        with self._context.paused():
            await asyncio.sleep(seconds)

    def intercept(self, spec: ModelSpec) -> Completion | None:
        self._context.raise_if_stopped()
        text = self._faults.apply(spec.model, is_first_choice=spec is self._first_choice)
        return None if text is None else Completion(AssistantMessage(text), ModelStep(input_tokens=0, output_tokens=0))
