"""Finding the first call at which a failing trace differs from a passing one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from roadtest.analysis.results import Divergence
from roadtest.analysis.wording import listed
from roadtest.core.jsonio import digest
from roadtest.core.text import Text
from roadtest.core.trace import Record, ToolStep, Trace
from roadtest.core.values import MISSING, same, show

_MAX_VALUE = 80


class PathCall(Record, kw_only=True):
    """A short form of a call, as baselines store it."""

    tool: str
    args: dict[str, Any] | None = None
    """A long value is replaced by its start and its hash."""
    error: str | None = None

    def __str__(self) -> str:
        args = "…" if self.args is None else ", ".join(f"{key}={show(value)}" for key, value in self.args.items())
        return f"{self.tool}({args})" + (f" → {self.error}" if self.error else "")


def call_path(calls: Iterable[ToolStep]) -> list[PathCall]:
    return [
        PathCall(
            tool=call.tool,
            args=None if call.args is None else {key: _short(call.args[key]) for key in sorted(call.args)},
            error=call.error.code if call.error else None,
        )
        for call in calls
    ]


def _short(value: Any) -> Any:
    text = show(value, _MAX_VALUE + 1)
    if len(text) <= _MAX_VALUE:
        return value
    return f"{value[:40]}… #{digest(value)}" if isinstance(value, str) else f"… #{digest(value)}"


def first_divergence(passing: Trace, failing: Trace) -> Divergence | None:
    """Finds the first call that differs. None if none does, or if the calls of either trace are unknown."""
    if not (passing.calls_known and failing.calls_known):
        return None
    return diverge(call_path(passing.calls), call_path(failing.calls))


def diverge(passing: Sequence[PathCall], failing: Sequence[PathCall]) -> Divergence | None:
    for number, (good, bad) in enumerate(zip_longest(passing, failing), 1):
        if found := _difference(number, good, bad):
            return found
    return None


def _difference(number: int, good: PathCall | None, bad: PathCall | None) -> Divergence | None:
    def at(kind: Any, en: str, zh: str) -> Divergence:
        text = Text(f"at call {number}, {en}", f"第 {number} 次调用处，{zh}")
        return Divergence(
            call=number, kind=kind, passing=str(good) if good else None, failing=str(bad) if bad else None, text=text
        )

    if good is None or bad is None:
        if bad is None:
            return at(
                "missing", f"it stops where the passing trial called {good}", f"通过的试验调用了 {good}，它却停下了"
            )
        return at(
            "extra", f"it calls {bad} where the passing trial had finished", f"通过的试验已结束，它又调用了 {bad}"
        )
    if good.tool != bad.tool:
        return at("tool", f"it calls {bad} in place of {good}", f"它调用了 {bad}，而不是 {good}")
    if good.args is not None and bad.args is not None and not same(good.args, bad.args):
        keys = sorted(good.args.keys() | bad.args.keys())
        names = listed([key for key in keys if not same(good.args.get(key, MISSING), bad.args.get(key, MISSING))])
        return at(
            "args", f"it passes another {names.en}: {bad}, not {good}", f"参数 {names.zh} 不同：{bad}，而不是 {good}"
        )
    if good.error != bad.error:
        got, had = bad.error or "success", good.error or "success"
        zh = f"{bad.tool} 的结果是 {bad.error or '成功'}，而通过的试验是 {good.error or '成功'}"
        return at("outcome", f"{bad.tool} ends in {got}, where the passing trial had {had}", zh)
    return None


@dataclass(slots=True)
class SampleTrial:
    """One trial of a task and its calls. The lowest `rank` is kept, so the order of arrival does not matter."""

    rank: tuple[bool, int, int, str]
    path: list[PathCall] | None

    @property
    def trial(self) -> str:
        return self.rank[-1]
