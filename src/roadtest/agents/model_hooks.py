"""Ties a model agent's requests to its trial: steps, budgets, the clock and injected faults."""

import asyncio
import json
from collections import Counter

from roadtest.core.text import Text
from roadtest.core.trace import ModelStep
from roadtest.core.values import Json
from roadtest.ingest.messages.neutral import AssistantMessage, Completion, Tokens
from roadtest.llm.client import ModelCallHooks
from roadtest.llm.errors import ModelError
from roadtest.llm.rate_limit import RateLimiter
from roadtest.spec.models import ModelSpec
from roadtest.spec.task import Task
from roadtest.world.recorder import Recorder


class TrialHooks(ModelCallHooks):
    """Time lost to a rate limit or to the provider's failures is not the agent's, and is left out of its budget."""

    def __init__(self, task: Task, recorder: Recorder, first_choice: ModelSpec) -> None:
        super().__init__()
        self._recorder = recorder
        self._first_choice = first_choice
        self._faults = [fault for fault in task.setup.faults if fault.model]
        self._fired: set[int] = set()
        self._attempts: Counter[bool] = Counter()

    def now(self) -> float:
        return self._recorder.elapsed()

    def record(self, step: ModelStep) -> None:
        if step.error is not None:
            self._recorder.excused += (step.end or 0) - (step.start or 0)
        self._recorder.add(step)

    async def queue(self, limiter: RateLimiter) -> None:
        with self._recorder.paused():
            await limiter.wait()

    async def back_off(self, seconds: float, error: ModelError) -> None:
        if error.injected:
            self._recorder.clock.advance(seconds if error.retry_after is not None else 1)
            return
        with self._recorder.paused():
            await asyncio.sleep(seconds)

    def intercept(self, spec: ModelSpec) -> Completion | None:
        """Every delay that hits the attempt applies, and then the first error or replaced reply."""
        self._recorder.raise_if_stopped()
        is_first = spec is self._first_choice
        self._attempts[is_first] += 1
        hitting = [
            (index, fault)
            for index, fault in enumerate(self._faults)
            if (is_first if fault.model is True else fault.model == spec.model) and fault.hits(self._attempts[is_first])
        ]
        for index, fault in sorted(hitting, key=lambda pair: pair[1].delay is None):
            self._fired.add(index)
            if fault.delay is not None:
                self._recorder.clock.advance(fault.delay)
            elif fault.error is not None or fault.returns is None:
                raise ModelError(fault.error or "NO_REPLY", "injected by the task", fault.retry_after, injected=True)
            else:
                return Completion(AssistantMessage(_as_reply(fault.returns)), Tokens(0, 0))
        return None

    def warn(self, warning: Text) -> None:
        if warning not in self._recorder.warnings:
            self._recorder.warnings.append(warning)

    def warn_of_unfired_faults(self) -> None:
        for index, fault in enumerate(self._faults):
            if index not in self._fired:
                name = self._first_choice.model if fault.model is True else fault.model
                self.warn(Text(f"the fault on model {name} never fired", f"模型 {name} 上的故障没有触发"))


def _as_reply(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
