"""One attempt's sandbox in an external world: its connections, its running calls and its state."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING, Any

from roadtest.core.diff import apply, diff
from roadtest.core.errors import InfraError, InputError
from roadtest.core.text import Text
from roadtest.core.values import MISSING, Json, plain, show
from roadtest.suite.spec.base import instant
from roadtest.suite.spec.task import Task
from roadtest.world.context import Clock, Context, ExternalHandles
from roadtest.world.declared import AmendedTool
from roadtest.world.loop import WorldLoop
from roadtest.world.state import Fixture
from roadtest.world.tools import Tool
from roadtest.world.world import Hook

if TYPE_CHECKING:
    from roadtest.world.sql.copy import Copy

_LAST_CALL_SECONDS = 5.0


class CallRunner(ExternalHandles):
    """An attempt's handles, which also run its tools and track the calls in progress."""

    __slots__ = ("_ended", "_futures", "_idle", "_loop", "_running")

    def __init__(self, state: Any, key: str, loop: WorldLoop) -> None:
        super().__init__(state, key)
        self._loop = loop
        self._futures: set[Future[Any]] = set()
        self._idle = threading.Condition()
        self._running = 0
        self._ended = False

    def run(self, work: Callable[[], Any]) -> Any:
        """Calls a tool or hook, sync or async, in a transaction of its own."""
        with self._idle:
            self._running += 1
        try:
            with self.database.transaction() if self.database else nullcontext():
                if self._ended:
                    raise InfraError(Text("the trial is over", "试验已结束"))
                return self._loop.finish(work(), self._futures)
        finally:
            with self._idle:
                self._running -= 1
                self._idle.notify_all()

    def end(self) -> None:
        """Refuses new calls and waits briefly for running ones, so that their writes are seen and torn down."""
        if self._ended:
            return
        self._ended = True
        with self._idle:
            self._idle.wait_for(lambda: not self._running, _LAST_CALL_SECONDS)
        for future in list(self._futures):
            future.cancel()


class ExternalTool(AmendedTool):
    """Wraps a tool of an external world so that it runs in a transaction. It blocks, so it is run on a thread."""

    def __init__(self, inner: Tool) -> None:
        super().__init__(inner.info, inner)
        self.is_async = False

    def run(self, ctx: Context, args: dict[str, Any]) -> Any:
        assert isinstance(ctx._handles, CallRunner)
        return ctx._handles.run(lambda: self.inner.run(ctx, args))


class ExternalSandbox:
    """The `Sandbox` of an external world. `cleanup` holds what must be undone when it closes."""

    patch = None

    def __init__(self, state: Any, key: str, clock: str | None, loop: WorldLoop) -> None:
        self.state = CallRunner(state, key, loop)
        self.fixture: Fixture | None = None
        self.before: Json = MISSING
        self.cleanup = ExitStack()
        self._hook_handles = CallRunner(state, key, loop)  # separate, since a tool may hang
        self._context = Context(self._hook_handles, Clock(instant(clock)), key)
        self._copy: Copy | None = None
        self._snapshot: Hook | None = None
        self._own_start: Json = MISSING

    def use_database(self, copy: "Copy") -> None:
        self._copy = self.cleanup.enter_context(copy)
        self.state.database, self._hook_handles.database = copy.handle(), copy.handle()

    def call(self, hook: Hook) -> Any:
        try:
            return self._hook_handles.run(lambda: hook(self._context))
        finally:
            self.state.state = self._context.state

    def begin(self, snapshot: Hook | None, known: Fixture | None, start: Json) -> None:
        """Reads the starting state, unless it is already `known`.

        For a replay, `start` is the state that the original trial started in, and changes are reported on top of it.
        """
        self._snapshot = snapshot
        if snapshot is None and self._copy is None:
            return
        self.fixture = known or Fixture(self._read())
        self.before = self.fixture.value
        if start is not MISSING and start is not self.before:
            self._own_start, self.before, self.fixture = self.before, start, Fixture(start)

    def snapshot(self) -> Json:
        self.state.end()
        return self.peek()

    def peek(self) -> Json:
        now = self._read()
        if self._own_start is MISSING:
            return now
        try:
            return apply(self.before, diff(self._own_start, now))
        except (LookupError, TypeError, AttributeError):
            raise InfraError(
                Text(
                    "the reference was replayed from another starting state than the trial had",
                    "重放参考解时的初始状态与试验的不同",
                )
            ) from None

    def _read(self) -> Json:
        tables = self._copy.read(self.before if self._own_start is MISSING else self._own_start) if self._copy else {}
        if self._snapshot is None:
            return tables
        seen = plain(self.call(self._snapshot))
        if not isinstance(seen, dict):
            raise InputError(
                Text(
                    f"the `snapshot` hook must return a dict, not {show(seen, 60)}",
                    f"`snapshot` 钩子必须返回 dict，而不是 {show(seen, 60)}",
                )
            )
        if both := sorted(seen.keys() & tables.keys()):
            raise InputError(
                Text(
                    f"the `snapshot` hook returns the key {both[0]!r}, which is also the name of a table",
                    f"`snapshot` 钩子返回的键 {both[0]!r} 与一张表同名",
                )
            )
        return tables | seen

    def queries(self, task: Task) -> dict[str, Json]:
        return self._copy.queries(task) if self._copy else {}

    def close(self) -> None:
        with self.cleanup:
            self.state.end()
