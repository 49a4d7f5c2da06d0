"""One guarded conversation: it admits or refuses each call, and keeps the shared history up to date."""

import functools
import inspect
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Final, Self, TypeVar

from msgspec.structs import replace

from roadtest.core.errors import ToolError
from roadtest.core.secrets import is_opaque_id
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import Step, StepError, ToolStep, UserStep
from roadtest.core.trial import Finding
from roadtest.production.guard.decisions import Decider, refusal_reason
from roadtest.production.guard.log import LogEntryBuilder, RefusalLog, logger
from roadtest.production.guard.rules import Rulebook
from roadtest.production.guard.state import Event, GuardStore, History, StoreUnavailable, fork_safe_lock

F = TypeVar("F", bound=Callable[..., Any])

ENTERED: ContextVar[tuple["Conversation", ...]] = ContextVar("roadtest_conversations", default=())
"""Innermost last. Tasks inherit it, and so do the threads of `asyncio.to_thread` and of most agent frameworks."""
MEMORY_LOCK: Final = fork_safe_lock()
"""Protects what guards keep in memory. It is never held while waiting for a store."""

_STORE_DOWN: Final = Text("the guard's store cannot be reached", "无法访问守卫的存储")


class Refusal(ToolError):
    """The error for a call that the guard refused, as opposed to one that a tool raised."""


@dataclass(frozen=True, slots=True)
class GuardParts:
    """What all conversations of one guard share."""

    rulebook: Rulebook
    tools: Mapping[str, ToolInfo]
    terms: list[str]
    """The names of the tools and their arguments."""
    store: GuardStore
    log: RefusalLog | None


class Conversation:
    """A context manager, within which guarded calls belong to this conversation. Safe to share between threads."""

    def __init__(self, id: str, parts: GuardParts) -> None:
        self.id, self.parts = id, parts
        self._logged_id = id if is_opaque_id(id) else f"conversation-{parts.store.hash(id)[:16]}"
        self._steps: dict[str, Step] = {}
        """The steps that this process saw, by their events' ids. They never leave memory as they are."""
        self._reasons: dict[str, list[Finding]] = {}
        self._unsaved: list[Event | list[str]] = []
        """Events and lists of allowed tools that the store has yet to take, oldest first."""
        self._decider = Decider(parts.rulebook, parts.tools, self._steps, functools.partial(parts.store.hash, id))
        self._entries: LogEntryBuilder | None = None
        self._started = time.monotonic()

    def __enter__(self) -> Self:
        ENTERED.set((*ENTERED.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        entered = ENTERED.get()
        innermost = max((at for at, each in enumerate(entered) if each is self), default=-1)
        ENTERED.set(tuple(each for at, each in enumerate(entered) if at != innermost))

    def user(self, message: str) -> None:
        """Notes what the user has just said, for `confirmed` rules."""
        if not isinstance(message, str):
            raise TypeError(f"the user's message should be text, not {type(message).__name__}")
        event = self._decider.message_event(message)
        self._steps[event.id] = UserStep(content=message, start=self._now())
        self._save(event)

    def bind(self, function: F) -> F:
        """The function, running in this conversation from whichever thread or task it is called."""

        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def acall(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        return functools.wraps(function)(acall if inspect.iscoroutinefunction(function) else call)  # type: ignore[return-value]

    def limit_tools(self, names: list[str]) -> None:
        """Allows only these tools from now on."""
        self._save(names)

    def admit(self, call: ToolStep, *, count: bool) -> Event:
        """Raises `Refusal` unless the call may run. With `count`, it is counted in the same transaction."""
        try:
            event = self._decider.call_event(call)
            with self._history() as history:
                call.start, call.end = self._now(), math.inf
                reasons = self._decider.reasons_to_refuse(history, call, event)
                if count and not reasons:
                    self._steps[event.id] = call
                    history.put(event)
        except StoreUnavailable as error:
            logger.error("%s: %s", _STORE_DOWN.en, error)
            raise self.refuse(call, [refusal_reason(_STORE_DOWN)], share=False) from None
        except Exception as error:
            kind = type(error).__name__
            reasons = [refusal_reason(Text(f"the guard failed with {kind}", f"守卫出错（{kind}）"))]
        if reasons:
            raise self.refuse(call, reasons)
        return event

    def finish(self, event: Event, call: ToolStep) -> None:
        """Shares the outcome of a call that has ended."""
        call.end = self._now()
        self._save(self._decider.finished_event(event, call))

    def refuse(self, call: ToolStep, reasons: list[Finding], *, share: bool = True) -> Refusal:
        """Logs a refusal, and returns its error. The error gives the causes, which hold none of the call's values."""
        why = "; ".join(dict.fromkeys((each.cause or each.text).en for each in reasons))
        refusal = Refusal("PERMISSION_DENIED", f"{call.tool} was refused, and did not run: {why}")
        call.error, call.captured = StepError(code=refusal.code, message=refusal.message), "result"
        call.refused, call.committed, call.approved = True, False, False
        call.start = call.end = self._now()
        logger.warning("conversation %r: %s", self._logged_id, refusal.message)
        try:
            self._log_refusal(call, reasons, share)
        except Exception as error:
            logger.error("a refusal could not be recorded: %s", getattr(error, "strerror", type(error).__name__))
        return refusal

    def _log_refusal(self, call: ToolStep, reasons: list[Finding], share: bool) -> None:
        if self.parts.log is None:
            return
        event = replace(self._decider.call_event(call), refused=True, finished=True, error="PERMISSION_DENIED")
        self._steps[event.id], self._reasons[event.id] = call, reasons
        history = (self._save(event) if share else None) or History([event], expired=True)
        with MEMORY_LOCK:
            self._entries = self._entries or LogEntryBuilder(self._logged_id, self.parts.rulebook, self.parts.terms)
            entry = self._entries.build(history, [*map(self._decider.step_of, history.events)], self._reasons)
            self.parts.log.write(entry)

    def _save(self, change: Event | list[str]) -> History | None:
        """Writes a change to the store. If the store is down, the change is written before the next decision."""
        self._unsaved.append(change)
        try:
            with self._history() as history:
                return history
        except StoreUnavailable as error:
            logger.error("%s: %s", _STORE_DOWN.en, error)
            return None

    @contextmanager
    def _history(self) -> Iterator[History]:
        """Locks the shared history, and brings it up to date with this process's changes."""
        changes: list[Event | list[str]] = []
        try:
            with self.parts.store.locked(self.id) as history:
                while self._unsaved:
                    changes.append(self._unsaved.pop(0))
                for change in changes:
                    if isinstance(change, Event):
                        history.put(change)
                    else:
                        history.allowed_tools = change
                yield history
        except BaseException:
            self._unsaved[:0] = changes
            raise

    def _now(self) -> float:
        return time.monotonic() - self._started
