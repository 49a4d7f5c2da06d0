"""The result of evaluating one check."""

from collections.abc import Sequence
from typing import Final

from msgspec import Struct

from roadtest.core.matchers.truth import Truth, Unknown
from roadtest.core.text import Text
from roadtest.core.trial import Grade


class Violation(Struct, frozen=True):
    """One way in which a check failed."""

    message: Text
    cause: Text
    """A short phrase without this trial's own values, by which failures are grouped."""
    call: int | None = None
    """The 1-based position of the call at fault."""
    diff: Sequence[str] = ()


class Outcome(Struct, frozen=True):
    """Whether a check held, and why not."""

    held: bool | None
    """None if the check could not be evaluated, or was skipped."""
    violations: Sequence[Violation] = ()
    """At least one if the check failed."""
    reason: Text | None = None
    """Why it could not be evaluated, or what a judge or function said about a check that held."""
    score: float | None = None
    unsure: bool = False
    skipped: bool = False
    judged: bool = False
    grade: Grade | None = None
    """The best grade that the trial can get after this check."""
    calls_made: int = 0
    """How many of the calls that the check expects were made."""


HELD: Final = Outcome(True)


def failed(message: Text, cause: Text, call: int | None = None) -> Outcome:
    """The outcome of a check with one violation."""
    return Outcome(False, (Violation(message, cause, call),))


def unevaluated(unknown: Unknown) -> Outcome:
    """The outcome of a check whose evidence is missing."""
    return Outcome(None, reason=unknown.reason)


def conclude(violations: Sequence[Violation], rest: Truth = True) -> Outcome:
    """Fails if there are violations. Otherwise holds, unless `rest` says that some evidence is missing."""
    if violations:
        return Outcome(False, violations)
    return unevaluated(rest) if isinstance(rest, Unknown) else HELD
