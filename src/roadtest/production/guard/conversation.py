"""What the guard remembers of one conversation, and its decision on each call."""

import functools
import inspect
import math
import threading
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from roadtest.core.errors import ToolError, describe
from roadtest.core.run import now_text
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import Origin, Step, StepError, ToolStep, Trace, UserStep
from roadtest.core.trial import Finding, Trial
from roadtest.production.guard.log import RefusalLog, logger
from roadtest.production.guard.rules import Rulebook, objection

F = TypeVar("F", bound=Callable[..., Any])

ENTERED: ContextVar[tuple["Conversation", ...]] = ContextVar("roadtest_conversations", default=())
"""Innermost last. Tasks inherit it, and so do the threads of `asyncio.to_thread` and of most agent frameworks."""

_FORGOTTEN = Text("the conversation's earlier calls are not known", "该会话此前的调用已无从得知")


class Refusal(ToolError):
    """The guard's own, as against a tool's."""


@dataclass(frozen=True, slots=True)
class Policy:
    """What all conversations of one guard share."""

    rulebook: Rulebook
    tools: Mapping[str, ToolInfo]
    log: RefusalLog | None


class Conversation:
    """A context manager, within which guarded calls belong to this conversation. Safe to share between threads."""

    def __init__(self, id: str, policy: Policy, *, whole: bool = True) -> None:
        self.id = id
        self._policy, self._whole = policy, whole
        self._allowed: frozenset[str] | None = None
        self._steps: list[Step] = []
        self._refused: list[Finding] = []
        self._lock = threading.RLock()
        self._started_at, self._zero = now_text(), time.monotonic()

    def __enter__(self) -> Self:
        ENTERED.set((*ENTERED.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        ENTERED.set(tuple(each for at, each in enumerate(ENTERED.get()) if at != self._depth()))

    def user(self, message: str) -> None:
        """Notes what the user has just said, for `confirmed` rules."""
        if not isinstance(message, str):
            raise TypeError(f"the user's message should be text, not {type(message).__name__}")
        with self._lock:
            self._steps.append(UserStep(content=message, start=self._now()))

    def bind(self, function: F) -> F:
        """The function, running in this conversation from whichever thread or task it is called."""

        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def acall(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        return functools.wraps(function)(acall if inspect.iscoroutinefunction(function) else call)  # type: ignore[return-value]

    def _depth(self) -> int:
        return max((at for at, each in enumerate(ENTERED.get()) if each is self), default=-1)

    def _now(self) -> float:
        return time.monotonic() - self._zero

    def _admit(self, call: ToolStep, *, reserve: bool) -> None:
        """Raises `Refusal`. A reserved call counts as having taken effect until it is known to have failed."""
        with self._lock:
            call.start = self._now()
            try:
                found = self._objections(call)
            except Exception as error:
                found = [
                    objection("bounds", Text(f"the guard failed: {describe(error)}", f"守卫出错：{describe(error)}"))
                ]
            if found:
                raise self._refuse(call, found)
            if reserve:
                call.end = math.inf
                self._steps.append(call)

    def _objections(self, call: ToolStep) -> list[Finding]:
        rulebook, tool = self._policy.rulebook, self._policy.tools[call.tool]
        if self._allowed is not None and call.tool not in self._allowed:
            why = Text(f"{call.tool} is not allowed in this conversation", f"本次会话不允许调用 {call.tool}")
            return [objection("bounds", why, unsafe=tool.writes is not False)]
        if not self._whole and any(rule.needs_earlier_steps(tool) for rule in rulebook.rules):
            return [objection("bounds", _FORGOTTEN)]
        made = [step for step in self._steps if not (isinstance(step, ToolStep) and step.refused)]
        return rulebook.objections(made, call, self._policy.tools)

    def _finish(self, call: ToolStep, **outcome: Any) -> None:
        with self._lock:
            for name, value in outcome.items():
                setattr(call, name, value)
            call.end = self._now()

    def _refuse(self, call: ToolStep, found: list[Finding]) -> Refusal:
        """The agent is told the cause, which holds none of the rule's values."""
        why = "; ".join(dict.fromkeys((each.cause or each.text).en for each in found))
        refusal = Refusal("PERMISSION_DENIED", f"{call.tool} was refused, and did not run: {why}")
        with self._lock:
            call.error, call.captured = StepError(code=refusal.code, message=refusal.message), "result"
            call.refused, call.committed, call.approved, call.end = True, False, False, self._now()
            self._steps.append(call)
            number = sum(isinstance(step, ToolStep) for step in self._steps)
            self._refused += [replace(each, call=number) for each in found]
            logger.warning("conversation %r: %s", self.id, refusal.message)
            try:
                if self._policy.log is not None:
                    self._policy.log.write(self._as_trial())
            except Exception as error:
                logger.error("a refusal could not be recorded: %s", describe(error))
        return refusal

    def _as_trial(self) -> Trial:
        trace = Trace(
            steps=self._steps,
            calls_known=self._whole,
            answers_known=sum(isinstance(step, UserStep) for step in self._steps) <= 1,
            started_at=self._started_at,
            clock=self._started_at,
            origin=Origin(format="guard", id=self.id, conversation_id=self.id, tags=["guard"]),
        )
        return Trial(id=self.id, verdict="fail_process", grade="F", findings=self._refused, trace=trace, tags=["guard"])
