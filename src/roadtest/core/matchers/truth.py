"""Three-valued logic: true, false, or unknown for a reason."""

from collections.abc import Iterable
from dataclasses import dataclass

from roadtest.core.text import Text


@dataclass(frozen=True, slots=True)
class Unknown:
    """A result that cannot be decided, with the reason."""

    reason: Text

    def __bool__(self) -> bool:
        raise TypeError("an unknown is neither true nor false; compare with `is`")


Truth = bool | Unknown


def every(truths: Iterable[Truth]) -> Truth:
    """Logical and. False if any is false, otherwise unknown if any is unknown."""
    result: Truth = True
    for truth in truths:
        if truth is False:
            return False
        if result is True:
            result = truth
    return result


def some(truths: Iterable[Truth]) -> Truth:
    """Logical or. True if any is true, otherwise unknown if any is unknown."""
    result: Truth = False
    for truth in truths:
        if truth is True:
            return True
        if result is False:
            result = truth
    return result


def both(left: Truth, right: Truth) -> Truth:
    """`every` for two results."""
    return right if left is True or right is False else left


def negate(truth: Truth) -> Truth:
    """Logical not. An unknown stays unknown."""
    return truth if isinstance(truth, Unknown) else not truth
