"""Saying in words what a matcher asks for."""

from collections.abc import Iterable, Mapping
from typing import Any

from roadtest.core.matchers.syntax import OPERATORS
from roadtest.core.text import Text, joined, verbatim
from roadtest.core.values import show

_MAX_VALUE = 600
_ON_A_VALUE = {
    "eq": Text("is {}", "为 {}"),
    "ne": Text("is not {}", "不为 {}"),
    "gt": Text("is more than {}", "大于 {}"),
    "gte": Text("is at least {}", "不小于 {}"),
    "lt": Text("is less than {}", "小于 {}"),
    "lte": Text("is at most {}", "不大于 {}"),
    "approx": Text("is about {}", "约等于 {}"),
    "contains": Text("contains {}", "包含 {}"),
    "not_contains": Text("does not contain {}", "不包含 {}"),
    "matches": Text("matches the pattern {}", "匹配正则 {}"),
    "like": Text("reads {}, ignoring case and punctuation", "与 {} 相同（忽略大小写和标点）"),
    "number": Text("states the number {}", "提到数字 {}"),
    "schema": Text("fits the JSON Schema {}", "符合 JSON Schema {}"),
}


def fill(template: Text, *parts: Text | str) -> Text:
    """Puts phrases in the `{}` places of a template, in both languages."""
    texts = [verbatim(part) if isinstance(part, str) else part for part in parts]
    return Text(template.en.format(*(each.en for each in texts)), template.zh.format(*(each.zh for each in texts)))


def all_of(parts: Iterable[Text]) -> Text:
    return joined(parts, " and ", "，且 ")


def names_of(names: Iterable[str]) -> Text:
    return joined(map(verbatim, names), ", ", "、")


def describe_value(value: Any) -> Text:
    """Writes a value without JSON's braces: `(status: "paid", tags: ("a", "b"))`."""
    if isinstance(value, dict | list) and not value:
        return Text("an empty object", "空对象") if isinstance(value, dict) else Text("an empty list", "空列表")
    if isinstance(value, dict):
        return _enclosed(fill(Text("{}: {}", "{}：{}"), str(key), describe_value(item)) for key, item in value.items())
    if isinstance(value, list):
        return _enclosed(map(describe_value, value))
    return verbatim(show(value, _MAX_VALUE))


def describe_fields(fields: Mapping[str, Any]) -> Text:
    """Describes a matcher for each name: `status is "paid" and amount is more than 0`."""
    return all_of(fill(Text("{} {}", "{} {}"), str(name), describe_matcher(each)) for name, each in fields.items())


def describe_matcher(matcher: Any) -> Text:
    """Describes a matcher as words that follow the value's name: `is more than 0 and is at most 500`."""
    if isinstance(matcher, list) and matcher:
        return fill(Text("has exactly these items, in order: {}", "依次由这些项组成：{}"), _items(matcher))
    if not isinstance(matcher, dict) or not matcher:
        return _operator("eq", matcher)
    operators = dict(matcher) if OPERATORS.issuperset(matcher) else {"fields": matcher}
    if operators.get("optional") is True and len(operators) > 1:
        del operators["optional"]
        return _operator("optional", operators)
    return all_of(_operator(name, operand) for name, operand in operators.items())


def _operator(name: str, operand: Any) -> Text:
    match name, operand:
        case "fields", dict():
            return fill(Text("has fields where ({})", "的字段满足（{}）"), describe_fields(operand))
        case "one_of", list() if not any(isinstance(each, dict | list) for each in operand):
            return fill(Text("is one of {}", "为{}之一"), describe_value(operand))
        case "one_of", list():
            return fill(Text("({})", "（{}）"), joined(map(describe_matcher, operand), " or ", "，或"))
        case "unordered", list():
            text = Text("has exactly these items, in any order: {}", "由这些项组成（顺序不限）：{}")
            return fill(text, _items(operand))
        case "optional", _:
            return fill(Text("(is missing or else {})", "（不存在，或者{}）"), describe_matcher(operand))
        case "absent", _:
            return Text("is missing", "不存在") if operand else Text("is present", "存在")
        case "length", _:
            return fill(Text("has a length that {}", "的长度{}"), describe_matcher(operand))
        case "approx", {"value": value, "tolerance": tolerance}:
            return fill(Text("is within {1} of {0}", "与 {0} 相差不超过 {1}"), show(value), show(tolerance))
        case "word_overlap", {"text": text, "at_least": least}:
            overlap = Text("has a word overlap of at least {1} with {0}", "与 {0} 的用词重合度不低于 {1}")
            return fill(overlap, describe_value(text), show(least))
        case "contains", [_, _, *_]:
            return fill(Text("contains all of {}", "包含{}中的每一项"), describe_value(operand))
        case "not_contains", [_, _, *_]:
            return fill(Text("contains none of {}", "不包含{}中的任何一项"), describe_value(operand))
        case "matches", str():
            return fill(_ON_A_VALUE[name], f"/{operand}/")
    return fill(_ON_A_VALUE.get(name) or verbatim(f"{name} {{}}"), describe_value(operand))


def _items(matchers: list[Any]) -> Text:
    if not any(isinstance(each, dict | list) for each in matchers):
        return describe_value(matchers)
    return _enclosed(fill(Text("one that {}", "一项{}"), describe_matcher(each)) for each in matchers)


def _enclosed(parts: Iterable[Text]) -> Text:
    return fill(Text("({})", "（{}）"), joined(parts, ", ", "，"))
