"""Validating a matcher: finding the mistakes that show without a value to match."""

import re
from collections.abc import Iterator
from typing import Any

from roadtest.core.diff import Key
from roadtest.core.errors import suggest
from roadtest.core.matchers.compare import as_text, parts_of
from roadtest.core.matchers.notation import like_form
from roadtest.core.matchers.schemas import schema_problems
from roadtest.core.matchers.syntax import OPERATORS, ORDERINGS, args_matcher, near_operator
from roadtest.core.values import is_number, show

Place = tuple[Key, ...]
Problems = Iterator[tuple[Place, str]]


def matcher_problems(matcher: Any, *, text: bool = False, args: bool = False) -> Problems:
    """Yields each mistake in a matcher, with its path inside the matcher.

    Set `text` for the matcher of an answer, and `args` for a call's `args`, whose keys are argument names.
    """
    if args and isinstance(matcher, dict) and args_matcher(matcher) is not matcher:
        return _each(matcher, ())
    return _problems(matcher, (), text)


def _each(matchers: dict[str, Any] | list[Any], at: Place, text: bool = False) -> Problems:
    for key, inner in matchers.items() if isinstance(matchers, dict) else enumerate(matchers):
        yield from _problems(inner, (*at, key), text)


def _problems(matcher: Any, at: Place, text: bool = False) -> Problems:
    if isinstance(matcher, list):
        yield from _each(matcher, at)
    elif not isinstance(matcher, dict):
        if text and not isinstance(matcher, str):
            yield at, _not_text(matcher)
    elif OPERATORS.issuperset(matcher):
        if matcher.get("absent") is True and len(matcher) > 1:
            yield (
                at,
                "`absent: true` cannot hold together with another operator; for 'missing, or else', use `optional`",
            )
        for name, operand in matcher.items():
            if not (name == "optional" and operand is True and len(matcher) > 1):
                yield from _operator(name, operand, (*at, name), text)
    else:
        yield from _field_names(matcher, at, text)
        yield from _each(matcher, at)


def _not_text(value: Any) -> str:
    advice = f"write {{number: {show(value)}}}" if is_number(value) else f'put it in quotes: "{show(value)}"'
    return f"an answer is text, so it never equals {show(value)}; {advice}"


def _field_names(fields: dict[str, Any], at: Place, text: bool) -> Problems:
    """Finds field names that are misspelt operators, or that are mixed with operators."""
    operators = [name for name in fields if name in OPERATORS]
    advice = "to match fields of these names, put them under `fields`"
    others = [str(name) for name in fields if name not in OPERATORS]
    misspelt = [name for name in others if name.startswith("$") or ((text or operators) and near_operator(name))]
    for name in misspelt:
        yield (*at, name), f"{name!r} is not an operator{_nearest(name)} ({advice})"
    if operators and not misspelt:
        yield (*at, others[0]), f"the operator {operators[0]!r} is mixed with the field {others[0]!r}; {advice}"


def _nearest(name: str) -> str:
    meant = near_operator(name)
    return f"; did you mean {meant!r}?" if meant else suggest(name, OPERATORS)


def _operator(name: str, operand: Any, at: Place, text: bool) -> Problems:
    if wanted := _wanted(name, operand):
        yield at, f"`{name}` takes {wanted}, not {show(operand)}"
    elif name in ("eq", "ne") and text and not isinstance(operand, str | dict | list):
        yield at, _not_text(operand)
    elif name in ("one_of", "unordered", "fields"):
        yield from _each(operand, at, text and name == "one_of")
    elif name in ("optional", "length"):
        yield from _problems(operand, at)
    elif name in ("contains", "not_contains"):
        if operand == [] or "" in parts_of(operand):
            yield at, f"`{name}` has nothing to look for, so it checks nothing"
        yield from _problems(operand, at)
    elif name == "matches":
        yield from ((at, message) for message in _regex_problems(as_text(operand)))
    elif name == "schema":
        yield from ((at, message) for message in schema_problems(operand))


def _wanted(name: str, operand: Any) -> str | None:
    """Describes what the operator takes if `operand` is something else. None if the operand is valid."""
    if name in ORDERINGS:
        return None if is_number(operand) or isinstance(operand, str) else "a number or text"
    match name:
        case "number" if not is_number(operand):
            return "a number"
        case "approx" if not (is_number(operand) or _has_tolerance(operand)):
            return "a number, or {value: 199, tolerance: 0.01}"
        case "one_of" if not (isinstance(operand, list) and operand):
            return "a list of one or more values"
        case "unordered" if not isinstance(operand, list):
            return "a list"
        case "matches" if not (is_number(operand) or (isinstance(operand, str) and operand)):
            return "a regular expression"
        case "like" if not (is_number(operand) or (isinstance(operand, str) and like_form(operand))):
            return "text with more than spaces and punctuation"
        case "word_overlap" if not _is_overlap(operand):
            return "{text: ..., at_least: 0.8}, with a share above 0 and at most 1"
        case "length" if not _is_length(operand):
            return "a whole number, or operators such as {gte: 1}"
        case "absent" if not isinstance(operand, bool):
            return "true or false"
        case "schema" | "fields" if not isinstance(operand, dict):
            return "a mapping"
    return None


def _has_tolerance(operand: Any) -> bool:
    if not isinstance(operand, dict) or operand.keys() != {"value", "tolerance"}:
        return False
    return all(map(is_number, operand.values())) and bool(operand["tolerance"] >= 0)


def _is_overlap(operand: Any) -> bool:
    if not isinstance(operand, dict) or operand.keys() != {"text", "at_least"}:
        return False
    return isinstance(operand["text"], str) and is_number(operand["at_least"]) and 0 < operand["at_least"] <= 1


def _is_length(operand: Any) -> bool:
    if isinstance(operand, dict):
        return bool(operand) and OPERATORS.issuperset(operand)
    return is_number(operand) and isinstance(operand, int) and operand >= 0


def _regex_problems(pattern: str) -> Iterator[str]:
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        yield f"{pattern!r} is not a regular expression: {error}"
