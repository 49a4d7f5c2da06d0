"""The one function that decides a release, and helpers that state the obligations it decides on.

An obligation is something that has to be shown before a release may go. It ends as met, broken or open.
"""

from collections.abc import Iterable, Sequence

from roadtest.analysis.results import Gate, GateStatus, Obligation, ThresholdResult
from roadtest.core.text import Text

_ORDER = ("broken", "open", "met")


def met(kind: str, evidence: Text, count: int = 1) -> Obligation:
    """An obligation that the evidence shows to hold."""
    return Obligation(state="met", kind=kind, text=evidence, count=count)


def broken(kind: str, evidence: Text, count: int = 1) -> Obligation:
    """An obligation that the evidence shows not to hold."""
    return Obligation(state="broken", kind=kind, text=evidence, count=count)


def still_open(kind: str, missing: Text, next_step: Text, count: int = 1) -> Obligation:
    """An obligation that lacks evidence either way, with the step that would supply it."""
    return Obligation(state="open", kind=kind, text=missing, next_step=next_step, count=count)


def decide(obligations: Iterable[Obligation], thresholds: Sequence[ThresholdResult] = ()) -> Gate:
    """Blocks if any obligation is broken, is undecided if any is open, and otherwise passes.

    An empty list shows nothing, so it is undecided too. `thresholds` are only carried along for the report.
    """
    listed = sorted((each for each in obligations if each.count), key=lambda each: _ORDER.index(each.state))
    if not listed:
        nothing = Text("nothing was checked", "没有检查任何内容")
        listed = [still_open("nothing", nothing, Text("add a task with a check", "请添加带有检查的任务"))]
    status: GateStatus = listed[0].status
    return Gate(status=status, obligations=listed, thresholds=list(thresholds))
