"""Finding out whether a tool that failed had already changed the world's state."""

import marshal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from roadtest.core.diff import diff
from roadtest.core.text import Text
from roadtest.core.trace import ToolStep
from roadtest.core.values import Json, is_failure_result, plain
from roadtest.world.context import ExternalHandles
from roadtest.world.recorder import Recorder


@dataclass(slots=True, eq=False)
class _RunningCall:
    overlapped: bool = False
    """Another call that may write was running at the same time, so a change could be either's."""


class PartialWriteDetector:
    """Reads the state before a call that may write, and again if the call raises."""

    def __init__(self, recorder: Recorder, state: Any, peek: Callable[[], Json] | None, external: bool) -> None:
        """`peek` reads the current state. It is None if the world has no state that roadtest can see."""
        self._recorder, self._state, self._peek, self._external = recorder, state, peek, external
        self._checked_tools = recorder.task.checked_tools
        self._running: dict[_RunningCall, bool] = {}
        """The calls under way, and whether each is of a tool that writes."""
        has_database = isinstance(state, ExternalHandles) and state.database is not None
        self._database_turn = threading.Lock() if has_database else None

    def needs_watching(self, step: ToolStep, writes: bool) -> bool:
        """Whether a call needs `watch`: its tool writes, or a check is about it."""
        return writes or step.tool in self._checked_tools

    @contextmanager
    def watch(self, step: ToolStep, writes: bool) -> Iterator[Callable[[Any], Any]]:
        """Wraps the run of a tool. If it raises, sets `step.committed` to whether the state has changed.

        Pass the tool's result through the function that this yields. If the result reports a failure and the state
        has not changed, that sets `step.changed_nothing`.
        """
        is_checked = step.tool in self._checked_tools
        if self._peek is None:
            yield partial(_note_failure, step, writes, lambda: not self._external)
            return
        with self._take_turn(step), self._track(writes) as call:
            # Reading a database or calling a `snapshot` hook is slow, so that is done only where a check may need it.
            before = self._remember_state() if is_checked or not self._external else None
            try:
                yield partial(_note_failure, step, writes, lambda: self._has_changed(before) is False)
            except (Exception, SystemExit):
                changed = self._has_changed(before)
                is_uncertain = changed is None or (changed and call.overlapped)
                step.committed = bool(changed) and not is_uncertain
                if is_uncertain and is_checked:
                    self._recorder.report_gap(_unknown_effect(step.tool))
                raise

    def _take_turn(self, step: ToolStep) -> AbstractContextManager[Any]:
        """Calls on a database run one at a time anyway, so reading the state within that turn loses nothing."""
        return self._database_turn if self._database_turn and step.declared is None else nullcontext()

    @contextmanager
    def _track(self, writes: bool) -> Iterator[_RunningCall]:
        call = _RunningCall()
        others = list(self._running.items())
        call.overlapped = any(other_writes for _, other_writes in others)
        for other, _ in others:
            other.overlapped |= writes
        self._running[call] = writes
        try:
            yield call
        finally:
            del self._running[call]

    def _remember_state(self) -> Callable[[], Json] | None:
        """Returns a function that gives the state as it is now, or None if the state cannot be read."""
        assert self._peek is not None
        with suppress(ValueError):  # plain data, the usual case: this is some twenty times faster than `peek`
            return partial(_from_bytes, marshal.dumps(self._state))
        with suppress(Exception):
            state = self._peek()
            return lambda: state
        return None

    def _has_changed(self, before: Callable[[], Json] | None) -> bool | None:
        assert self._peek is not None
        with suppress(Exception):
            return None if before is None else bool(diff(before(), self._peek()))
        return None


def _note_failure(step: ToolStep, writes: bool, is_unchanged: Callable[[], bool], result: Any) -> Any:
    """Marks a world tool's call that reported a failure and changed nothing. Returns the result as it is."""
    if writes and step.declared is None and is_failure_result(result) and is_unchanged():
        step.changed_nothing = True
    return result


def _from_bytes(data: bytes) -> Json:
    return plain(marshal.loads(data))


def _unknown_effect(tool: str) -> Text:
    return Text(
        f"a call of {tool} failed, and it is not known whether it changed the state first",
        f"{tool} 的一次调用失败了，无法确定它此前是否已修改状态",
    )
