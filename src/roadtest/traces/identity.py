"""Decide whether two traces with the same id are the same trace."""

from typing import Literal

from msgspec import structs

from roadtest.core.jsonio import digest, dumps
from roadtest.core.trace import AnswerStep, ModelStep, Step, ToolStep, Trace, UserStep
from roadtest.core.values import same

Relation = Literal["known", "later", "other"]
"""`known`: it adds nothing. `later`: the same trace with more steps or signals. `other`: only the id is shared."""


def fingerprint(trace: Trace, task: str | None = None) -> str:
    """Hash what the log said about a trace, ignoring where the file was and how the trace was graded."""
    steps = [structs.replace(step, label=None) if type(step) is ToolStep else step for step in trace.steps]
    success = trace.origin.success if trace.origin else None
    return digest(dumps([structs.replace(trace, steps=steps, origin=None), success, task]))


def relation(stored: Trace, new: Trace) -> Relation:
    """Compare a new trace with a stored one. In doubt they differ, since a duplicate would never be graded."""
    old_steps, new_steps = ([step for step in each.steps if type(step) is not ModelStep] for each in (stored, new))
    outcomes = [
        each.origin.success if each.origin and each.origin.format != "roadtest" else None for each in (stored, new)
    ]
    starts = [None if each.root_missing else each.started_at for each in (stored, new)]
    pairs = (outcomes, starts, [stored.final_state, new.final_state])
    if any(None not in pair and not same(*pair) for pair in pairs) or not all(map(_alike, old_steps, new_steps)):
        return "other"
    if len(old_steps) != len(new_steps):
        return "known" if len(old_steps) > len(new_steps) else "later"
    additions = (
        outcomes[0] is None and outcomes[1] is not None,
        not same(stored.signals, stored.signals | new.signals),
        _detail(new) > _detail(stored),
    )
    return "later" if any(additions) else "known"


def _alike(old: Step, new: Step) -> bool:
    """Whether two steps agree in everything that both of them captured."""
    if isinstance(old, ToolStep) and isinstance(new, ToolStep):
        if old.tool != new.tool or (None not in (old.args, new.args) and not same(old.args, new.args)):
            return False
        if None not in (old.succeeded, new.succeeded) and old.succeeded != new.succeeded:
            return False
        return not old.captured == new.captured == "result" or same(old.result, new.result)
    spoken = UserStep | AnswerStep
    return type(old) is type(new) and isinstance(old, spoken) and isinstance(new, spoken) and old.content == new.content


def _detail(trace: Trace) -> tuple[int, ...]:
    """Rank two versions of a trace by how much they show."""
    return (-len(trace.warnings), len(trace.steps), trace.final_state is not None, trace.ending != "answered")
