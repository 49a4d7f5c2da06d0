import pytest

from tests.support.internals import MISSING, Unevaluable, parse_path, parse_scope

STATE = {
    "orders": {"1001": {"items": [1, 2, 3], "note": None}},
    "订单": {"A-1": {"状态": "已付"}},
    "users": {"li@example.com": {"full name": "Li"}, "li@example": {"org": 1}},
    "refunds": [{"amount": 5, "to": "a"}, {"amount": 200, "to": "b"}],
    "price (USD)": 3,
}


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("orders.1001.items[0]", 1),
        ("orders.1001.items[-1]", 3),
        ("orders.1001.items.1", 2),
        ("orders.1001.note", None),
        ("订单.A-1.状态", "已付"),
        ("users.li@example.com.full name", "Li"),
        ('users."li@example.com".full name', "Li"),
        ("price (USD)", 3),
        ("length(订单)", 1),
        ("length(orders.1001.items)", 3),
        ("订单.*.状态", ["已付"]),
        ("refunds[?amount > 99.5].to", ["b"]),
        ("refunds[?to == 'a'].amount | [0]", 5),
        ("sum(refunds[*].amount)", 205),
        ("orders.1001.items[3]", MISSING),
        ("orders.1001.items[-4]", MISSING),
        ("orders.100", MISSING),
        ("订单.A-1.状态.x", MISSING),
        ("length(nothing)", MISSING),
        ("nothing[*].amount", MISSING),
    ],
)
def test_reading(path, value):
    assert parse_path(path).get(STATE) == value


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("lenght(refunds)", "did you mean 'length'"),
        ("length(a, b)", "takes 1"),
        ("length(refunds", "Incomplete"),
        ('refunds[?to=="a"]', "single quotes"),
        ("a..b", "empty"),
        ("a.", "empty"),
        ("", "empty"),
    ],
)
def test_mistakes(path, cause):
    with pytest.raises(ValueError, match=cause):
        parse_path(path)


def test_a_function_on_the_wrong_type_cannot_be_evaluated():
    with pytest.raises(Unevaluable):
        parse_path("sum(refunds)").get(STATE)


def test_a_scope_takes_no_filter():
    with pytest.raises(ValueError, match="no functions or filters"):
        parse_scope(["refunds[?amount > 1]"])


@pytest.mark.parametrize("path", ["length(refunds[?to == a])", "refunds[?to != 已付]", "refunds[*].to | [?@ == a]"])
def test_unquoted_text_in_a_filter_cannot_be_evaluated(path):
    with pytest.raises(Unevaluable, match="single quotes"):
        parse_path(path).get(STATE)


def test_a_filter_may_compare_two_fields():
    moves = [{"from": "a", "to": "a"}, {"from": "a", "to": "b"}, {"from": "c"}]
    path = parse_path("length(moves[?from == to])")
    assert (path.get({"moves": moves}), path.get({"moves": []})) == (1, 0)
