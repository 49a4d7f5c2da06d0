"""Asking the judge. Safe to call from many threads."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from msgspec.structs import replace

from roadtest.core.jsonio import dumps
from roadtest.core.text import Text
from roadtest.core.trace import Usage, usage_of
from roadtest.core.values import show
from roadtest.grading.evidence import Evidence, Judgement
from roadtest.host.secrets import Scrubber
from roadtest.ingest.messages.neutral import Message, SystemMessage, UserMessage
from roadtest.judge import prompts
from roadtest.judge.cache import Cache
from roadtest.judge.judge_input import JudgeInput, build_judge_input
from roadtest.judge.replies import JudgePreference, JudgeVerdict, read_preference, read_verdict
from roadtest.llm.client import Model, ModelCallHooks, blocking, check_model
from roadtest.llm.endpoint import endpoint_of
from roadtest.llm.errors import ModelError
from roadtest.spec.judge import JudgeCheck, JudgeSpec

A = TypeVar("A", JudgeVerdict, JudgePreference)


@dataclass(frozen=True, slots=True)
class Reply(Generic[A]):
    answer: A | None
    usage: Usage | None = None
    """None if no tokens were spent."""
    failure: Text | None = None
    """Why there is no answer."""


@dataclass(frozen=True, slots=True)
class _Question(Generic[A]):
    system: str
    text: str
    kind: type[A]
    read: Callable[[str], A]


class ModelJudge:
    def __init__(self, spec: JudgeSpec, suite_folder: Path, scrubber: Scrubber) -> None:
        """`spec` has `${VAR}` filled in."""
        self._spec, self._scrubber = spec, scrubber
        self._cache = Cache(suite_folder) if spec.cache else None

    async def preflight(self) -> list[Text]:
        """Raises InputError for a fault of configuration, and returns any other failure as a warning."""
        if (failure := await check_model(self._spec)) is None:
            return []
        return [Text(f"the judge's {self._hide(failure.en)}", f"评审{self._hide(failure.zh)}")]

    def __call__(self, check: JudgeCheck, evidence: Evidence) -> Judgement:
        judge_input = self.judge_input(evidence)
        question = _Question(
            prompts.system_prompt(prompts.VERDICT, self._spec),
            prompts.verdict_question(check, judge_input),
            JudgeVerdict,
            lambda reply: read_verdict(reply, check, judge_input.text),
        )
        reply = self._answer(question)
        if (verdict := reply.answer) is None:
            return Judgement(None, usage=reply.usage, failure=reply.failure)
        note = (
            f" [results or state values shortened for the judge: {judge_input.shortened}]"
            if judge_input.shortened
            else ""
        )
        return Judgement(verdict.passed, (verdict.reason + note).strip(), verdict.score, reply.usage)

    def judge_input(self, evidence: Evidence) -> JudgeInput:
        """Raises Unevaluable if the evidence cannot be shown."""
        return build_judge_input(evidence, self._spec.max_evidence, self._scrubber)

    def pick(self, criterion: str, first: JudgeInput, second: JudgeInput) -> Reply[JudgePreference]:
        """Which of two conversations is better, asked in this order only."""
        question = _Question(
            prompts.system_prompt(prompts.PREFERENCE, self._spec),
            prompts.preference_question(criterion, first, second),
            JudgePreference,
            lambda reply: read_preference(reply, first.text + second.text),
        )
        return self._answer(question)

    def _answer(self, question: _Question[A]) -> Reply[A]:
        if self._cache is None:
            return blocking(self._ask(question))
        spec = self._spec
        model = [endpoint_of(spec).identity, spec.temperature, spec.max_tokens, spec.extra_body]
        key = hashlib.sha256(dumps([model, question.system, question.text])).hexdigest()
        with self._cache.turn(key):
            if (known := self._cache.get(key, question.kind)) is not None:
                return Reply(known)
            reply = blocking(self._ask(question))
            return reply if reply.answer is None else Reply(self._cache.put(key, reply.answer), reply.usage)

    async def _ask(self, question: _Question[A]) -> Reply[A]:
        """`Model` repeats a failed request. A reply that is no answer is asked for again here."""
        hooks, text = ModelCallHooks(), question.text
        async with Model(self._spec) as model:
            for _ in range(self._spec.max_retries + 1):
                messages: list[Message] = [SystemMessage(question.system), UserMessage(text)]
                try:
                    message = await model.complete(messages, hooks=hooks)
                except ModelError as error:
                    failure = Text(f"the judge did not answer: {error}", f"评审模型没有响应：{error}")
                    break
                content = self._hide(message.content)
                try:
                    if message.truncated:
                        raise ValueError("it was cut off; raise the judge's `max_tokens`")
                    answer = question.read(message.content)
                    return Reply(replace(answer, reason=self._hide(answer.reason)), _spent(hooks))
                except ValueError as error:
                    failure = Text(
                        f"the judge's reply is no verdict, as {error}: {show(content)}",
                        f"评审模型的回复不是有效结论（{error}）：{show(content)}",
                    )
                    text = f"{question.text}\n\n{prompts.REMINDER}"
        return Reply(None, _spent(hooks), failure)

    def _hide(self, text: str) -> str:
        return endpoint_of(self._spec).hide(self._scrubber.text(text))


def _spent(hooks: ModelCallHooks) -> Usage | None:
    return usage_of([*hooks.steps]) if any(step.error is None for step in hooks.steps) else None
