"""Puts questions to the judge model. It is safe to call from many threads."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from msgspec.structs import replace

from roadtest.core.errors import message_of
from roadtest.core.jsonio import digest, dumps, loads
from roadtest.core.secrets import Scrubber
from roadtest.core.text import Text
from roadtest.core.threads import run_coroutine
from roadtest.core.trace import Usage, usage_of
from roadtest.core.values import show
from roadtest.grading.evidence import Evidence, Judgement
from roadtest.grading.judge import prompts
from roadtest.grading.judge.cache import JudgeCache
from roadtest.grading.judge.judge_input import JudgeInput, build_judge_input
from roadtest.grading.judge.replies import JudgePreference, JudgeVerdict, read_preference, read_verdict
from roadtest.models.client import Model, ModelCallHooks, check_model
from roadtest.models.endpoint import endpoint_of
from roadtest.models.errors import ModelError, unfinished_text
from roadtest.models.replay import TrialRecording
from roadtest.suite.spec.models import JudgeCheck, JudgeSpec
from roadtest.traces.messages.neutral import Message, SystemMessage, UserMessage

A = TypeVar("A", JudgeVerdict, JudgePreference)


@dataclass(frozen=True, slots=True)
class JudgeReply(Generic[A]):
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
    """Answers `judge` checks, and compares pairs of conversations."""

    def __init__(self, spec: JudgeSpec, suite_folder: Path, scrubber: Scrubber) -> None:
        """`${VAR}` in `spec` must already be expanded."""
        self._spec, self._scrubber = spec, scrubber
        self._cache = JudgeCache(suite_folder) if spec.cache else None

    async def preflight(self) -> list[Text]:
        """Sends a test request. Raises InputError for a bad configuration, and returns other failures as warnings."""
        if (failure := await check_model(self._spec)) is None:
            return []
        return [Text(f"the judge's {self._hide(failure.en)}", f"评审{self._hide(failure.zh)}")]

    def __call__(self, check: JudgeCheck, evidence: Evidence, recording: TrialRecording | None = None) -> Judgement:
        judge_input = self.judge_input(evidence)
        question = _Question(
            prompts.system_prompt(prompts.VERDICT, self._spec),
            prompts.verdict_question(check, judge_input),
            JudgeVerdict,
            lambda reply: read_verdict(reply, check, judge_input.text),
        )
        reply = self._answer(question) if recording is None else self._answer_in_trial(question, recording)
        if (verdict := reply.answer) is None:
            return Judgement(None, usage=reply.usage, failure=reply.failure)
        shortened = judge_input.shortened
        en = f"[results or state values shortened for the judge: {shortened}]"
        note = Text(en, f"［有 {shortened} 处结果或状态值在交给评审模型时被缩短］") if shortened else None
        return Judgement(verdict.passed, verdict.reason, verdict.score, reply.usage, note=note)

    def judge_input(self, evidence: Evidence) -> JudgeInput:
        """Formats a trial's evidence for the judge. Raises Unevaluable if it is missing or too long."""
        return build_judge_input(evidence, self._spec.max_evidence, self._scrubber.for_trace(evidence.trace))

    def pick(self, criterion: str, first: JudgeInput, second: JudgeInput) -> JudgeReply[JudgePreference]:
        """Asks which of two conversations is better. The caller swaps them to cancel out position bias."""
        question = _Question(
            prompts.system_prompt(prompts.PREFERENCE, self._spec),
            prompts.preference_question(criterion, first, second),
            JudgePreference,
            lambda reply: read_preference(reply, first.text + second.text),
        )
        return self._answer(question)

    def _answer_in_trial(self, question: _Question[A], recording: TrialRecording) -> JudgeReply[A]:
        """Prefers the recording to the cache. An answer from the cache is recorded too, for a machine that lacks it."""
        spec = self._spec
        key = digest([spec.model, spec.temperature, spec.max_tokens, spec.extra_body, question.system, question.text])
        if key not in recording.judge_answers:
            reply = self._answer(question, recording)
        elif (known := recording.judge_answers[key]) is None:
            reply = run_coroutine(self._ask(question, recording))
        else:
            reply = JudgeReply(loads(known, question.kind))
        was_cached = reply.answer is not None and reply.usage is None
        recording.keep_judge_answer(key, dumps(reply.answer).decode() if was_cached else None)
        return reply

    def _answer(self, question: _Question[A], recording: TrialRecording | None = None) -> JudgeReply[A]:
        """Returns the cached answer, or asks the model and caches what it says."""
        if self._cache is None:
            return run_coroutine(self._ask(question, recording))
        spec = self._spec
        model = [endpoint_of(spec).identity, spec.temperature, spec.max_tokens, spec.extra_body]
        key = hashlib.sha256(dumps([model, question.system, question.text])).hexdigest()
        with self._cache.locked(key):
            if (known := self._cache.get(key, question.kind)) is not None:
                return JudgeReply(known)
            reply = run_coroutine(self._ask(question, recording))
            return reply if reply.answer is None else JudgeReply(self._cache.put(key, reply.answer), reply.usage)

    async def _ask(self, question: _Question[A], recording: TrialRecording | None) -> JudgeReply[A]:
        """Asks the model, and asks again while its reply cannot be read. `Model` itself retries failed requests."""
        hooks, text = ModelCallHooks(), question.text
        hooks.recording = recording.of("judge") if recording else None
        async with Model(self._spec) as model:
            for _ in range(self._spec.max_retries + 1):
                messages: list[Message] = [SystemMessage(question.system), UserMessage(text)]
                try:
                    message = await model.complete(messages, hooks=hooks)
                except ModelError as error:
                    failure = Text(f"the judge did not answer: {error}", f"评审模型没有响应：{error.text.zh}")
                    break
                content = self._hide(message.content)
                try:
                    if message.unfinished:
                        raise ValueError(Text("the ", "") + unfinished_text(message.unfinished))
                    answer = question.read(message.content)
                    return JudgeReply(replace(answer, reason=self._hide(answer.reason)), _usage(hooks))
                except ValueError as error:
                    failure = Text(
                        f"the judge's reply is no verdict, as {error}: {show(content)}",
                        f"评审模型的回复不是有效结论（{message_of(error).zh}）：{show(content)}",
                    )
                    text = f"{question.text}\n\n{prompts.REMINDER}"
        return JudgeReply(None, _usage(hooks), failure)

    def _hide(self, text: str) -> str:
        return endpoint_of(self._spec).hide(self._scrubber.text(text))


def _usage(hooks: ModelCallHooks) -> Usage | None:
    """Sums the usage of all attempts. Returns None if none succeeded."""
    return usage_of([*hooks.steps]) if any(step.error is None for step in hooks.steps) else None
