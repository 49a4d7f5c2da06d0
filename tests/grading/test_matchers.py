from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.internals import (
    MISSING,
    OPERATORS,
    Answer,
    Unevaluable,
    args_matcher,
    asks,
    compare,
    explain,
    matcher_problems,
    matches,
    pair,
    same,
)

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
atoms = st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from([0.0, 1.5, "", "a", "1", "a 1"])


def nested(keys):
    return st.recursive(
        atoms,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(keys), inner, max_size=2),
        max_leaves=6,
    )


values = nested(["a", "b"])


@pytest.mark.parametrize(
    ("matcher", "fitting", "unfitting"),
    [
        (199, [199, 199.0], ["199", None, [199]]),
        (True, [True], [1, "true"]),
        (0, [0], [False, None]),
        (None, [None], [0, ""]),
        ({}, [{}], [{"a": 1}, []]),
        ({"a": 1}, [{"a": 1, "b": 2}, Answer('{"a": 1}')], [{"a": True}, {}, '{"a": 1}', Answer("a: 1")]),
        ([[1], {"a": {"gt": 1}}], [[[1], {"a": 2, "b": 0}]], [[[1]], [[True], {"a": 2}]]),
        ({"eq": {"a": 1}}, [{"a": 1.0}], [{"a": 1, "b": 2}]),
        ({"ne": "paid"}, ["open", None], ["paid"]),
        ({"gt": 1, "lte": 3}, [2, 3.0], [1, 4]),
        ({"gte": "2026-01-05"}, ["2026-02-01"], ["2025-12-31"]),
        ({"approx": 0.3}, [0.1 + 0.2], [0.301, "0.3", 10**400]),
        ({"approx": {"value": 1, "tolerance": 0.1}}, [1.1, 0.9], [1.11, True]),
        ({"one_of": ["a", 1]}, ["a", 1.0], [True, "1"]),
        ({"contains": ["已付", 199]}, ["已付 199 元", [199, "已付"]], ["已付", ["已付", "199"], 199, None]),
        ({"contains": {"id": 1}}, [[{"id": 1, "x": 2}], Answer('[{"id": 1}]')], [[{"id": 2}]]),
        ({"not_contains": ["x", "y"]}, ["abc", [], {"a": "b"}], ["ay", ["x"], {"x": 1}, {"a": "y"}, None]),
        ({"matches": "^A[0-9]+"}, ["A12 ok"], ["a12", 12]),
        ({"like": "New York"}, ["ｎｅｗ　ＹＯＲＫ！", "new-york"], ["not New York", 1]),
        ({"length": {"gte": 2}}, ["ab", [1, 2], {"a": 1, "b": 2}], ["a", 22]),
        ({"unordered": ["a", "b"]}, [["b", "a"]], [["a", "a", "b"], ["a", "a"], "ab"]),
        ({"unordered": [{"gt": 0}, 1]}, [[1, 2], [2, 1]], [[2, 2]]),
        ({"schema": {"required": ["a"]}}, [{"a": 1}, Answer('{"a": 1}')], [{}, Answer("prose")]),
        ({"fields": {"number": 3}}, [{"number": 3}], [3, {"number": 4}]),
        ({"a": {"absent": True}}, [{}], [{"a": None}]),
        ({"a": {"absent": False}}, [{"a": None}], [{}]),
        ({"a": {"optional": 1}}, [{}, {"a": 1}], [{"a": 2}]),
        ({"a": {"optional": True, "gt": 1}}, [{}, {"a": 2}], [{"a": 1}]),
    ],
    ids=str,
)
def test_matching(matcher, fitting, unfitting):
    assert list(matcher_problems(matcher)) == []
    assert [value for value in fitting if not matches(matcher, value)] == []
    assert [value for value in [*unfitting, MISSING] if matches(matcher, value)] == []


@pytest.mark.parametrize(
    ("matcher", "value"),
    [
        ({"gt": 1}, "2"),
        ({"lt": 2}, True),
        ({"gte": 0}, None),
        ({"contians": "x"}, "x"),
        ({"number": 3}, {"number": 3}),
        ({"schema": {"$ref": "#/$defs/gone"}}, 1),
    ],
)
def test_no_telling(matcher, value):
    with pytest.raises(Unevaluable):
        matches(matcher, value)


def test_a_definite_answer_beats_an_unknown():
    assert not matches({"a": {"gt": 1}, "b": 1}, {"a": "x", "b": 2})
    assert matches({"one_of": [{"gt": 1}, "x"]}, "x")


def test_the_keys_of_args_are_argument_names():
    for args in ({"number": 3}, {"order_id": "A", "number": 3}, {"fields": {"number": 3}}):
        assert list(matcher_problems(args, args=True)) == []
        assert matches(args_matcher(args), {"order_id": "A", "number": 3})
    assert not matches(args_matcher({"eq": {}}), {"number": 3})


@pytest.mark.parametrize(
    ("matcher", "place", "hint"),
    [
        ({"a": [{"matches": "("}]}, ("a", 0, "matches"), "not a regular expression"),
        ({"schema": {"type": "thing"}}, ("schema",), "not a JSON Schema"),
        ({"schema": {"$ref": "other.json"}}, ("schema",), "not fetched"),
        ({"schema": {"requierd": ["a"]}}, ("schema",), "cannot fail"),
        ({"number": "199"}, ("number",), "takes a number"),
        ({"gt": 1, "status": "paid"}, ("status",), "`fields`"),
        ({"$new": 1}, ("$new",), "not an operator"),
        ({"contains": []}, ("contains",), "checks nothing"),
        ({"not_contains": [""]}, ("not_contains",), "checks nothing"),
        ({"contians": "x"}, ("contians",), "did you mean 'contains'"),
        ({"regex": "x"}, ("regex",), "did you mean 'matches'"),
        (199, (), "{number: 199}"),
    ],
)
def test_problems(matcher, place, hint):
    ((found, message),) = matcher_problems(matcher, text=True)
    assert found == place and hint in message


def test_an_explanation_names_each_part():
    text = explain({"status": "done", "items": {"length": 2}, "ok": 1}, {"items": [1], "ok": 1}, "order")
    assert text.en == 'order.status: expected "done", got nothing; order.items: expected a length of 2, got 1'
    assert "实际不存在" in text.zh


@quick
@given(values, values)
def test_eq_is_sameness_and_ne_the_opposite_of_loose_eq(one, other):
    assert matches(one, one)
    assert matches({"eq": one}, other) == same(one, other)
    assert matches({"eq": one}, other, loose=True) != matches({"ne": one}, other)


@quick
@given(nested(["a", *sorted(OPERATORS - {"schema"})]), values | st.just(MISSING))
def test_a_matcher_that_loads_never_raises_and_explains_each_failure(matcher, value):
    if not list(matcher_problems(matcher)):
        assert bool(explain(matcher, value).en) == (compare(matcher, value) is False)


@quick
@given(st.lists(st.lists(st.booleans(), min_size=4, max_size=4), max_size=4))
def test_pairing_is_as_large_as_any(table):
    pairs = pair(table)
    best = max(sum(row[column] for row, column in zip(table, order, strict=False)) for order in permutations(range(4)))
    assert len(set(pairs.values())) == len(pairs) == best
    assert all(table[row][column] for row, column in pairs.items())


@pytest.mark.parametrize(
    "text",
    [
        "Which order is it?",
        "请提供订单号。",
        "如需退款，请先提供您的邮箱",
        "要继续吗",
        "请问是哪一单",
        "麻烦告诉我订单号。",
        "Please provide your order number.",
        "I'll need your email address first.",
        "Let me know which one you mean.",
        "Shall I pass you to a colleague for further assistance?",
        "Do you want a refund, or something else?",
        "I need the order number to go on.",
        "Shall I go ahead, or is there anything else you need?",
        "是质量问题还是其他问题？",
        "Is it the one at https://shop.example/a?",
        "Done. Anything else? Also, what is your email?",
    ],
)
def test_questions(text):
    assert asks(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Refunded. See https://shop.example/o?id=1 for more.",
        "Please let me know if you need anything else.",
        "Refunded. Is there anything else I can help with?",
        "已退款，如有其他问题请告诉我。",
        "已退款。请问还有什么可以帮您的吗？",
        "退款申请提交成功，请耐心等待。",
        "The pattern is `colou?r`.",
    ],
)
def test_not_questions(text):
    assert not asks(text)
