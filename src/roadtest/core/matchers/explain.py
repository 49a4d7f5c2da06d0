"""Explaining why a value does not fit a matcher."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from roadtest.core.diff import Key, dotted
from roadtest.core.matchers.compare import LOOSE, STRICT, compare, parts_of, schema_subject, structured
from roadtest.core.matchers.schemas import violation
from roadtest.core.matchers.syntax import OPERATORS
from roadtest.core.text import Text, joined, with_detail
from roadtest.core.values import MISSING, Json, show

_MAX_MISMATCHES = 5
_WANTED = {
    "eq": Text("{}", " {}"),
    "ne": Text("a value other than {}", " {} 以外的值"),
    "gt": Text("more than {}", "大于 {}"),
    "gte": Text("at least {}", "不小于 {}"),
    "lt": Text("less than {}", "小于 {}"),
    "lte": Text("at most {}", "不大于 {}"),
    "approx": Text("about {}", "约等于 {}"),
    "one_of": Text("one of {}", "是 {} 之一"),
    "contains": Text("it to contain {}", "包含 {}"),
    "not_contains": Text("it not to contain {}", "不包含 {}"),
    "matches": Text("a match for the pattern {}", "匹配正则 {}"),
    "like": Text("text like {}", "与 {} 文字相同"),
    "word_overlap": Text("words that overlap as in {}", "用词重合度满足 {}"),
    "number": Text("it to state the number {}", "提到数字 {}"),
    "length": Text("a length of {}", "长度为 {}"),
    "unordered": Text("{} in any order", " {}（顺序不限）"),
    "schema": Text("JSON that fits the schema", "是符合 schema 的 JSON"),
    "absent": Text("nothing", "不存在"),
    "fields": Text("an object with {}", "是含有 {} 的对象"),
}


class Mismatch(NamedTuple):
    """One part of a value that does not fit, with its path and the reason."""

    at: tuple[Key, ...]
    why: Text
    matcher: Any
    value: Json


def explain(matcher: Any, value: Json, place: str = "") -> Text:
    """Describes each part that does not fit, as expected against actual. `place` names the value: `orders.A1`."""
    found = list(islice(_mismatches(matcher, value, (place,) if place else ()), _MAX_MISMATCHES + 1))
    parts = [
        Text(f"{dotted(at)}: {why.en}", f"{dotted(at)}：{why.zh}") if at else why
        for at, why, *_ in found[:_MAX_MISMATCHES]
    ]
    return joined(parts + [Text("…", "……")] * (len(found) > _MAX_MISMATCHES))


def diff_lines(matcher: Any, value: Json, place: str) -> Iterator[str]:
    """The parts that do not fit, as diff lines: `-` for what was expected and `+` for what is there."""
    for mismatch in _mismatches(matcher, value, (place,)):
        yield f"- {dotted(mismatch.at)}: {show(mismatch.matcher)}"
        if mismatch.value is not MISSING:
            yield f"+ {dotted(mismatch.at)}: {show(mismatch.value)}"


def _mismatches(matcher: Any, value: Json, at: tuple[Key, ...]) -> Iterator[Mismatch]:
    if compare(matcher, value) is not False:
        return
    if isinstance(matcher, dict) and matcher:
        operators = matcher if OPERATORS.issuperset(matcher) else {"fields": matcher}
        for name, operand in operators.items():
            is_flag = name == "optional" and operand is True and len(operators) > 1
            if not is_flag and compare({name: operand}, value) is False:
                yield from _operator(name, operand, value, at)
    elif isinstance(matcher, list) and isinstance(items := structured(value), list) and len(items) == len(matcher):
        for index, (inner, item) in enumerate(zip(matcher, items, strict=True)):
            yield from _mismatches(inner, item, (*at, index))
    else:
        yield Mismatch(at, _expected(_WANTED["eq"], matcher, value), matcher, value)


def _operator(name: str, operand: Any, value: Json, at: tuple[Key, ...]) -> Iterator[Mismatch]:
    if name == "optional":
        yield from _mismatches(operand, value, at)
    elif name == "fields" and isinstance(data := structured(value), dict):
        for key, inner in operand.items():
            yield from _mismatches(inner, data.get(key, MISSING), (*at, key))
    else:
        yield Mismatch(at, _why(name, operand, value), {name: operand}, value)


def _why(name: str, operand: Any, value: Json) -> Text:
    sized = isinstance(value, str | list | dict)
    if name in ("contains", "not_contains") and sized:
        comparison, unwanted = (LOOSE, True) if name == "not_contains" else (STRICT, False)
        wrong = [part for part in parts_of(operand) if comparison.has_part(part, value) is unwanted]
        return _expected(_WANTED[name], wrong[0] if len(wrong) == 1 else wrong, value)
    if name == "length" and sized:
        return _expected(_WANTED[name], operand, len(value))
    if name == "schema" and (subject := schema_subject(operand, value)) is not MISSING:
        return with_detail(Text("does not fit the schema", "不符合 schema"), violation(operand, subject) or "")
    return _expected(Text("a value", "存在") if name == "absent" and not operand else _WANTED[name], operand, value)


def _expected(wanted: Text, operand: Any, value: Json) -> Text:
    shown, actual = show(operand), show(value)
    got = "实际不存在" if value is MISSING else f"实际为 {actual}"
    return Text(f"expected {wanted.en.format(shown)}, got {actual}", f"期望{wanted.zh.format(shown)}，{got}")
