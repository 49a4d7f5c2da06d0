"""Whether two traces with one id are the same trace."""

from typing import Literal

from msgspec import structs

from roadtest.core.jsonio import digest, dumps
from roadtest.core.trace import AnswerStep, ModelStep, Step, ToolStep, Trace, UserStep
from roadtest.core.values import same

Relation = Literal["known", "later", "other"]
"""`known` adds nothing; `later` is the same trace with more of it, or with new signals; `other` only shares the id."""


def fingerprint(trace: Trace, task: str | None = None) -> str:
    """A hash of what the log said, wherever its file lay and however the trace has been graded since."""
    steps = [structs.replace(step, label=None) if type(step) is ToolStep else step for step in trace.steps]
    success = trace.origin.success if trace.origin else None
    return digest(dumps([structs.replace(trace, steps=steps, origin=None), success, task]))


def relation(held: Trace, new: Trace) -> Relation:
    """In doubt they are different, since a trace that is taken for a duplicate is never graded."""
    old_steps, new_steps = ([step for step in each.steps if type(step) is not ModelStep] for each in (held, new))
    outcomes = [
        each.origin.success if each.origin and each.origin.format != "roadtest" else None for each in (held, new)
    ]
    starts = [None if each.root_missing else each.started_at for each in (held, new)]
    pairs = (outcomes, starts, [held.final_state, new.final_state])
    if any(None not in pair and not same(*pair) for pair in pairs) or not all(map(_alike, old_steps, new_steps)):
        return "other"
    if len(old_steps) != len(new_steps):
        return "known" if len(old_steps) > len(new_steps) else "later"
    news = (
        outcomes[0] is None and outcomes[1] is not None,
        not same(held.signals, held.signals | new.signals),
        _knowledge(new) > _knowledge(held),
    )
    return "later" if any(news) else "known"


def _alike(old: Step, new: Step) -> bool:
    if isinstance(old, ToolStep) and isinstance(new, ToolStep):
        if old.tool != new.tool or (None not in (old.args, new.args) and not same(old.args, new.args)):
            return False
        if None not in (old.succeeded, new.succeeded) and old.succeeded != new.succeeded:
            return False
        return not old.captured == new.captured == "result" or same(old.result, new.result)
    spoken = UserStep | AnswerStep
    return type(old) is type(new) and isinstance(old, spoken) and isinstance(new, spoken) and old.content == new.content


def _knowledge(trace: Trace) -> tuple[int, ...]:
    return (-len(trace.warnings), len(trace.steps), trace.final_state is not None, trace.ending != "answered")
