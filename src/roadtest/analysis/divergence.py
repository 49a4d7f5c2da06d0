"""Finding the first call at which a failing trace differs from a passing one."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from msgspec.structs import replace

from roadtest.analysis.results import Divergence
from roadtest.analysis.wording import listed
from roadtest.core.jsonio import digest
from roadtest.core.secrets import ProductionScrubber, is_label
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
    checksums: dict[str, str] | None = None
    """What a baseline file has in place of `args`: one byte for each, which shows a change and reveals no value."""

    def without_values(self) -> "PathCall":
        """The call as a baseline file holds it."""
        checksums = self.checksums if self.args is None else _checksums(self.args)
        return PathCall(tool=_name(self.tool), error=self.error and _name(self.error), checksums=checksums)

    def __str__(self) -> str:
        if self.args is None and self.checksums is not None:
            return str(replace(self, args=dict.fromkeys(self.checksums, "…"))).replace('"…"', "…")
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


def _name(text: str) -> str:
    return text if is_label(text) else "…"


def _checksums(args: dict[str, Any]) -> dict[str, str]:
    """Returns a one-byte checksum of each argument.

    Credentials are masked first, or the byte would help to guess a PIN.
    """
    masked = ProductionScrubber().record(args)
    return {_name(key): digest(_whole_numbers(value))[:2] for key, value in masked.items()}


def _whole_numbers(value: Any) -> Any:
    """The value with 199.0 written as 199, so that values which are the `same` have one checksum."""
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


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
    # A call from a baseline file has only checksums, so the other is compared in that form too.
    old, new = (good, bad) if good.args is not None else (good.without_values(), bad.without_values())
    if old.tool != new.tool:
        return at("tool", f"it calls {bad} in place of {good}", f"它调用了 {bad}，而不是 {good}")
    before, after = (each.checksums if each.args is None else each.args for each in (old, new))
    if before is not None and after is not None and not same(before, after):
        keys = sorted(before.keys() | after.keys())
        names = listed([key for key in keys if not same(before.get(key, MISSING), after.get(key, MISSING))])
        return at(
            "args", f"it passes another {names.en}: {bad}, not {good}", f"参数 {names.zh} 不同：{bad}，而不是 {good}"
        )
    if old.error != new.error:
        got, had = bad.error or "success", good.error or "success"
        zh = f"{bad.tool} 的结果是 {bad.error or '成功'}，而通过的试验是 {good.error or '成功'}"
        return at("outcome", f"{bad.tool} ends in {got}, where the passing trial had {had}", zh)
    return None


@dataclass(slots=True)
class SampleTrial:
    """One trial of a phrasing and its calls. The lowest `rank` is kept, so the order of arrival does not matter."""

    rank: tuple[bool, int, str]
    path: list[PathCall] | None

    @property
    def trial(self) -> str:
        return self.rank[-1]


Samples = dict[int, SampleTrial]
"""A trial of each of a task's phrasings."""


def phrasing_to_compare(passing: Collection[int], failure_shares: Mapping[int, float]) -> int:
    """Chooses among the phrasings that failed: one that also has a passing trial, and then the one that fails most."""
    return min(failure_shares, key=lambda number: (number not in passing, -failure_shares[number], number))
