"""Deciding whether a value fits a matcher."""

import json
import math
import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NoReturn

from roadtest.core.errors import Unevaluable
from roadtest.core.matchers.notation import like_form
from roadtest.core.matchers.numbers import states_number
from roadtest.core.matchers.pairing import all_paired
from roadtest.core.matchers.schemas import violation
from roadtest.core.matchers.syntax import OPERATORS, near_operator
from roadtest.core.matchers.truth import Truth, Unknown, every, negate, some
from roadtest.core.text import Text
from roadtest.core.values import MISSING, Json, as_number, as_written, is_number, loose_key, show

_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}
_OBJECT_OPERATORS = frozenset({"eq", "ne", "one_of", "schema", "fields"})


def matches(matcher: Any, value: Json, *, loose: bool = False) -> bool:
    """Whether `value` fits `matcher`. Like `compare`, but raises `Unevaluable` if that cannot be decided."""
    truth = compare(matcher, value, loose=loose)
    if isinstance(truth, Unknown):
        raise Unevaluable(truth.reason)
    return truth


def compare(matcher: Any, value: Json, *, loose: bool = False) -> Truth:
    """Whether `value` fits `matcher`: true, false or unknown. `value` may be MISSING.

    `loose` is for prohibitions and counts. It ignores how a value is typed, so that "1001" fits 1001.
    """
    return (LOOSE if loose else STRICT).fits(matcher, value)


@dataclass(frozen=True)
class Comparison:
    """The rules for each form of matcher and each operator, applied strictly or loosely.

    `ne` and `not_contains` forbid a value, so they always compare loosely.
    """

    loose: bool = False

    def fits(self, matcher: Any, value: Json) -> Truth:
        if isinstance(matcher, dict) and matcher:
            if OPERATORS.issuperset(matcher):
                return self._all_operators(matcher, value)
            truth = self._fields(matcher, value)
            return _unless_misspelt(matcher, self._data(value)) if truth is False else truth
        if isinstance(matcher, list):
            items = self._data(value)
            return isinstance(items, list) and len(items) == len(matcher) and every(map(self.fits, matcher, items))
        return self._equal(matcher, value)

    def has_part(self, part: Any, value: str | list[Json] | dict[str, Json]) -> Truth:
        """Whether text has `part` in it, a list has such an item, or an object has such a key or value."""
        if isinstance(value, list):
            return some(self.fits(part, item) for item in value)
        if isinstance(value, dict):
            key = as_text(part) if is_number(part) else part  # an object's keys are always text
            return any(self._equal(key, each) for each in value) or self.has_part(part, list(value.values()))
        if not isinstance(part, dict | list):
            return as_text(part) in value or (self.loose and self._equal(part, value))
        if isinstance(data := self._data(value), dict | list):
            return self.has_part(part, data)
        return self.fits(part, value)

    def _all_operators(self, operators: dict[str, Any], value: Json) -> Truth:
        is_optional = operators.get("optional") is True and len(operators) > 1
        if value is MISSING:
            return is_optional or all(name == "optional" or (name == "absent" and on) for name, on in operators.items())
        if isinstance(value, dict):
            for name in operators:
                if name in value and name not in _OBJECT_OPERATORS:
                    return _ambiguous(name)
        names = [name for name in operators if not (is_optional and name == "optional")]
        return every(self._operator(name, operators[name], value) for name in names)

    def _operator(self, name: str, operand: Any, value: Json) -> Truth:
        match name:
            case "eq":
                return self._equal(operand, value)
            case "ne":
                return not LOOSE._equal(operand, value)
            case "gt" | "gte" | "lt" | "lte":
                return self._ordered(_ORDERINGS[name], operand, value)
            case "approx":
                return _is_close(operand, self._number(value))
            case "one_of":
                return some(self.fits(choice, value) for choice in operand)
            case "number":
                return self._states_number(operand, value)
            case "unordered":
                return self._unordered(operand, value)
            case "schema":
                return self._schema(operand, value)
            case "optional":
                return self.fits(operand, value)
            case "absent":
                return not operand
            case "fields":
                return self._fields(operand, value)
        return some(self._text_operator(name, operand, form) for form in self._text_forms(value))

    def _text_operator(self, name: str, operand: Any, value: Json) -> Truth:
        """Applies one of the operators that take text. Some of them also take lists and objects."""
        if not isinstance(value, str | list | dict):
            return False
        match name:
            case "contains":
                return every(self.has_part(part, value) for part in parts_of(operand))
            case "not_contains":
                return negate(some(LOOSE.has_part(part, value) for part in parts_of(operand)))
            case "length":
                return compare(operand, len(value))
            case "word_overlap":
                return isinstance(value, str) and _word_overlap(operand["text"], value) >= operand["at_least"]
            case "matches":
                return isinstance(value, str) and re.search(as_text(operand), value) is not None
        return isinstance(value, str) and like_form(as_text(operand)) == like_form(value)

    def _equal(self, expected: Json, value: Json) -> bool:
        if isinstance(expected, dict | list):
            value = self._data(value)
        if isinstance(expected, dict):
            has_keys = isinstance(value, dict) and value.keys() == expected.keys()
            return has_keys and all(self._equal(item, value[key]) for key, item in expected.items())
        if isinstance(expected, list):
            return isinstance(value, list) and len(value) == len(expected) and all(map(self._equal, expected, value))
        if not self.loose:
            return bool(expected == value) and isinstance(expected, bool) == isinstance(value, bool)
        if (is_number(expected) or is_number(value)) and (number := as_number(expected)) is not None:
            return number == as_number(value)
        return bool(loose_key(expected) == loose_key(value))

    def _fields(self, fields: dict[str, Any], value: Json) -> Truth:
        data = self._data(value)
        return isinstance(data, dict) and every(
            self.fits(each, data.get(name, MISSING)) for name, each in fields.items()
        )

    def _ordered(self, holds: Callable[[Any, Any], bool], bound: Json, value: Json) -> Truth:
        if self.loose and (left := as_number(value)) is not None and (right := as_number(bound)) is not None:
            return holds(left, right)
        if (is_number(bound) and is_number(value)) or (isinstance(bound, str) and isinstance(value, str)):
            return holds(value, bound)
        return Unknown(
            Text(
                f"{show(value)} and {show(bound)} are of different types, so neither is the greater",
                f"{show(value)} 与 {show(bound)} 类型不同，无法比较大小",
            )
        )

    def _states_number(self, number: float, value: Json) -> bool:
        return self._equal(number, value) or (isinstance(value, str) and states_number(value, number))

    def _unordered(self, matchers: list[Any], value: Json) -> Truth:
        items = self._data(value)
        if not isinstance(items, list) or len(items) != len(matchers):
            return False
        return all_paired([[self.fits(matcher, item) for item in items] for matcher in matchers])

    def _schema(self, schema: dict[str, Any], value: Json) -> Truth:
        subject = schema_subject(schema, value)
        if subject is MISSING:
            return False
        forms = (
            [subject, _retyped(subject, self._number), _retyped(subject, _number_as_text)] if self.loose else [subject]
        )
        try:
            return any(violation(schema, form) is None for form in forms)
        except Unevaluable as error:
            return Unknown(error.reason)

    def _data(self, value: Json) -> Json:
        """The value where an object or a list is expected. Loosely, any text may hold one as JSON."""
        return structured(Answer(value) if self.loose and isinstance(value, str) else value)

    def _number(self, value: Json) -> Json:
        """The value where a number is expected. Loosely, text that is only a number is that number."""
        if self.loose and isinstance(value, str) and (number := as_number(value)) is not None:
            return int(number) if number == number.to_integral_value() else float(number)
        return value

    def _text_forms(self, value: Json) -> list[Json]:
        """The value where text is expected. Loosely, a number is its digits and spaces around text do not count."""
        if not self.loose:
            return [value]
        if isinstance(value, str):
            return [value, value.strip()]
        return [_number_as_text(value)]


STRICT, LOOSE = Comparison(loose=False), Comparison(loose=True)


def as_text(operand: Json) -> str:
    """An operand that is used as text. A number keeps the spelling that the user typed, such as 19.90."""
    if isinstance(operand, str):
        return operand
    return as_written(operand) if is_number(operand) else show(operand)


def _number_as_text(value: Json) -> Json:
    """1001 and 1001.0 become "1001". Anything but a number is returned as it is."""
    return show(value).removesuffix(".0") if is_number(value) else value


def _retyped(value: Json, convert: Callable[[Json], Json]) -> Json:
    """A copy of `value` with `convert` applied to each scalar in it."""
    if isinstance(value, dict):
        return {key: _retyped(item, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [_retyped(item, convert) for item in value]
    return convert(value)


def _is_close(operand: Any, value: Json) -> bool:
    if not is_number(value):
        return False
    if isinstance(operand, dict):  # in decimal, so that 1.1 is within 0.1 of 1
        gap = abs(Decimal(str(value)) - Decimal(str(operand["value"])))
        return gap.is_finite() and gap <= Decimal(str(operand["tolerance"]))
    try:
        return math.isclose(value, operand, rel_tol=1e-6, abs_tol=1e-9)
    except OverflowError:
        return bool(value == operand)


def parts_of(operand: Any) -> list[Any]:
    """The things that `contains` or `not_contains` looks for."""
    return operand if isinstance(operand, list) else [operand]


def schema_subject(schema: dict[str, Any], value: Json) -> Json:
    """The value that a schema is applied to. MISSING for an answer that should be JSON and is not."""
    return read_json(value) if isinstance(value, Answer) and schema.get("type") != "string" else value


def _ambiguous(name: str) -> Unknown:
    return Unknown(
        Text(
            f"{name!r} is both an operator and a field of this object; for the field, write fields: {{{name}: …}}",
            f"{name!r} 既是运算符又是该对象的字段；若指字段，请写 fields: {{{name}: …}}",
        )
    )


def _unless_misspelt(fields: dict[str, Any], value: Json) -> Truth:
    """The result of a field matcher that did not fit: false, or unknown if a field looks like a misspelt operator.

    A misspelt operator is read as a field, which no text or number has, so a `never` with it would always pass.
    """
    if isinstance(value, dict):
        return False
    for name in fields:
        meant = None if name in OPERATORS else near_operator(str(name))
        if meant and (value is not MISSING or meant in ("absent", "optional")):
            return Unknown(
                Text(
                    f"{name!r} is not an operator, and {show(value)} has no fields; did you mean {meant!r}?",
                    f"{name!r} 不是运算符，而 {show(value)} 也没有字段；是否想写 {meant!r}？",
                )
            )
    return False


class Answer(str):
    """Text that is read as JSON where a matcher asks for an object or a list."""

    __slots__ = ()


def read_json(text: str) -> Json:
    """Parses text as strict JSON. Returns MISSING if it is not."""
    try:
        return json.loads(text, parse_constant=_refuse)
    except (ValueError, RecursionError):
        return MISSING


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


def structured(value: Json) -> Json:
    """The JSON value in an `Answer`, if it holds one. Any other value is returned as it is."""
    if isinstance(value, Answer) and (data := read_json(value)) is not MISSING:
        return data
    return value


def _word_overlap(reference: str, text: str) -> float:
    """The F-measure of the words that two texts share (ROUGE-1). In Chinese and Japanese, a character is a word."""
    word = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+"
    one, other = (
        Counter(re.findall(word, unicodedata.normalize("NFKC", each).casefold())) for each in (reference, text)
    )
    return 2 * (one & other).total() / (one + other).total() if one or other else float(reference == text)
