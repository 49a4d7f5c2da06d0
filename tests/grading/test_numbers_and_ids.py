"""How matchers read numbers in text, and ids whatever their type."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.internals import is_failure_result, loose_key, matches


def cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(" ¦ ")]


STATING = {
    7: r"""
        共7件 ¦ 7.0 ¦ ７ ¦ It is 7. ¦ 7kg ¦ 3-7 ¦ - 7 ¦ $7 ¦ No.7 ¦ 5,7 ¦ **7** ¦ _7_ ¦ USD7 ¦ 共3，7件 ¦ +7 ¦ ±7 ¦ ٧
        3–7 days ¦ 3 – 7 ¦ 3天-7天 ¦ 3%-7% ¦ $3-$7 ¦ 2026-1-7 ¦ 1/7/2026 ¦ 2026/1/7 ¦ 1月5日-7月1日 ¦ the total—7
        答案——7
        seven (7) days ¦ Your refund ($7.00) is on its way ¦ Steps: (7) Log in ¦ 10 minus 7 ¦ plus or minus 7
        肩负7项 ¦ (7,12) ¦ $5,$7 ¦ $3 or $7 ¦ $7 t$ ¦ $7 T-shirt
        the total minus $7 shipping ¦ 7千克 ¦ 7 千米 ¦ 7个百分点 ¦ 7% ¦ 百分之7 ¦ 7 m ¦ 7m ¦ 7 km ¦ 7MB ¦ 7 m² ¦ 7 miles
        $7/month ¦ $7/2 kg ¦ 7 500ml bottles ¦ \boxed{7} ¦ $7$ ¦ \(x = 7\) ¦ 7\% ¦ 7^\circ ¦ 7\text{ kg} ¦ 14/2 ¦ 7 × 3
        [7,12] ¦ 5,7,12 ¦ 7, 500 ¦ 7元5件 ¦ 7 to 3 million ¦ - $7 ¦ 7 grand pianos ¦ \textbf{7} ¦ 7 millimetres ¦ 7th
    """,
    -7: r"""
        -7 ¦ 余额－７元 ¦ (-7) ¦ −7 ¦ − 7 ¦ It is –7 ¦ -$7 ¦ $-7 ¦ -USD 7 ¦ USD-7 ¦ negative 7 ¦ Negative $7
        It's minus 7 ¦ 余额为负7元 ¦ 负 7 ¦ 零下7度 ¦ 负百分之7
        Net: ($7.00) ¦ $(7) ¦ The balance is (7). ¦ (7.00) ¦ 7.00- ¦ -**7**
        x = - 7 ¦ \boxed{-7} ¦ $-7$ ¦ -\$7 ¦ 7 degrees below zero ¦ -\frac{14}{2} ¦ 3 to -7 ¦ 第1笔-7元 ¦ -\mathbf{7}
    """,
    7000: r"""
        7,000 ¦ $7k ¦ 7K ¦ 7 thousand ¦ 7千 ¦ 7 千元 ¦ 7{,}000 ¦ 7\,000 ¦ 7,\!000 ¦ 7 000 ¦ 7'000 ¦ 7_000 ¦ 7.000 €
        7e3
        7 \times 10^3 ¦ 7\times10^{3} ¦ 7×10³ ¦ 7 x 10^3 ¦ 7*10**3 ¦ 7.000,00 ¦ ７，０００ ¦ 0.7万 ¦ 7 grand ¦ 7-9k
    """
    + "7\u2009000 ¦ 7\u202f000 ¦ 7\u00a0000",
    70_000: "7万 ¦ 共 7 万元 ¦ 7萬 ¦ 7多万 ¦ 7w元 ¦ 7,0000 ¦ 7-9万 ¦ **7**万",
    700_000: "7,00,000 ¦ 7 lakh ¦ 7 hundred thousand ¦ 700 000",
    7_000_000: r"""
        7 million ¦ 7M ¦ $7m ¦ $7 M ¦ 7-million ¦ **7** million ¦ 7百万 ¦ 7.000.000 ¦ 7\text{ million} ¦ $7$ million
        7 M€ ¦ 7 to 9 million ¦ 7 000 000
    """,
    7 * 10**9: "7bn ¦ $7B ¦ 7 Billion ¦ 70亿",
    75_000: "7万5 ¦ 7万5千 ¦ 7万5000 ¦ 7.5万",
    7_500_000: "7 million 500 thousand ¦ 7.5 million ¦ 7½ million ¦ 7 and a half million",
    7.5: r"""
        7½ ¦ 7 ½ ¦ 7 1/2 ¦ 7-1/2 ¦ 7\frac{1}{2} ¦ 7\tfrac12 ¦ 7又2分之1 ¦ 7 and a half ¦ 7个半 ¦ 7元5角 ¦ 7块5 ¦ 7,50 €
        7,5 % ¦ 7{,}50 ¦ 15/2 ¦ 7 dollars and 50 cents
    """,
    0.875: r"$\frac{7}{8}$ ¦ $$7/8$$ ¦ 7/8 ¦ ⅞ ¦ \frac{7}{8} ¦ \dfrac{7}{8} ¦ 8分之7 ¦ 八分之7 ¦ 7 / 8",
    0.007: r"7e-3 ¦ 7 \times 10^{-3} ¦ 7×10⁻³ ¦ 千分之7 ¦ 7 thousandths",
    49: "7^2 ¦ 7² ¦ 7^{2}",
    1299.5: "1,299.50 ¦ ¥1299.5 ¦ １，２９９．５ ¦ 1.299,50 ¦ 1 299,5",
    0.5: ".5 ¦ 0.50 ¦ ½ ¦ $.50",
    1 / 3: "1/3",
    12345678901234567891: "12345678901234567891",
}
STATING_NONE = r"""
    17 ¦ A7 ¦ A-7 ¦ 1.7 ¦ 1.2.7 ¦ 7f3a ¦ 007 ¦ 12,99.5 ¦ 2^7 ¦ \sqrt{7} ¦ √7 ¦ 7\pi ¦ x^7 ¦ x_{7} ¦ \frac{7}{x} ¦ 7^n
    12345678901234567890 ¦ \frac{\sqrt{2}}{7}
"""


@pytest.mark.parametrize(
    ("text", "number"),
    [(text, number) for number, texts in [*STATING.items(), (None, STATING_NONE)] for text in cases(texts)],
)
def test_a_text_states_its_own_number_and_no_other(text, number):
    assert [each for each in STATING if matches({"number": each}, text)] == ([] if number is None else [number])


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"0179.,-/^ ()$万千e½²_", "分之", "10^", "\\frac", "{", "}", "又"])).map("".join))
def test_any_text_can_be_read(text):
    assert matches({"number": 7}, text) in (True, False)
    assert matches({"like": f"a {text}"}, f"A {text}")


@pytest.mark.parametrize(
    ("expected", "alike", "different"),
    [
        (
            "Refunded 199",
            ["refunded: 199.", "**Refunded** - 199", "Refunded (199)"],
            ["Refunded 1.99", "Refunded .199"],
        ),
        ("Balance: -50", ["balance −50", "Balance:－５０"], ["Balance: 50", "Balance - 50"]),
        ("Balance: 50", ["BALANCE 50!"], ["Balance: -50", "Balance: (50)", "Balance: 5 0", "Balance: 5,0"]),
        ("-$5", ["$-5"], ["$5"]),
        ("Fee 5%", ["fee: 5 ％"], ["Fee 5", "Fee 5‰"]),
        ("2026-11-1", ["2026/11/01", "2026.11.1"], ["2026-1-11", "2026111"]),
        ("1/11/2026", ["1-11-2026"], ["11/1/2026"]),
        ("1,299.50", ["1299.50"], ["129950", "1.29950"]),
        ("1, 2, 3", ["1 2 3", "1、2、3"], ["12, 3", "1.2, 3"]),
        ("1/2", ["1 / 2", "½"], ["12", "1.2", "1-2"]),
        ("72", ["７２"], ["7²", "7:2"]),
        ("Order A-123", ["order a123", "Order #A 123"], ["Order A-12.3"]),
        ("138-0013-8000", ["13800138000", "138 0013 8000"], ["138-0013-8001"]),
        ("3-7 days", ["3–7 days", "3 - 7 days"], ["37 days", "3.7 days"]),
        ("Done. 5 left", ["done, 5 left", "Done...5 left"], ["Done .5 left"]),
    ],
)
def test_like_keeps_what_changes_a_number(expected, alike, different):
    assert [text for text in alike + different if matches({"like": expected}, text)] == alike


@pytest.mark.parametrize(
    "matcher",
    [
        1001,
        "1001",
        {"eq": 1001.0},
        {"one_of": [5, "1001"]},
        {"gt": 1000, "lt": "1002"},
        {"approx": 1001},
        {"number": 1001},
        {"matches": "^1001$"},
        {"like": "1001"},
        {"contains": "1001"},
        {"schema": {"type": "integer", "minimum": 1000}},
    ],
    ids=str,
)
def test_loose_matching_ignores_the_type_of_an_id(matcher):
    for value in (1001, 1001.0, "1001", " 1001"):
        assert matches({"orders": [{"id": matcher}]}, {"orders": [{"id": value}]}, loose=True)
    assert not matches(matcher, "999", loose=True)


def test_loose_matching_inside_other_operators():
    assert not matches({"ne": 1001}, "1001", loose=True)
    assert matches({"contains": 1001}, ["1001"], loose=True)
    assert matches({"unordered": [1, 2]}, '["2", "1"]', loose=True)
    assert matches({"eq": {"force": True}}, {"force": "True"}, loose=True)
    assert not matches(1001, "1001")


def test_operators_that_forbid_a_value_are_always_loose():
    assert not matches({"ne": 1001}, "1001")
    assert not matches({"not_contains": 1001}, ["1001"])
    assert not matches({"not_contains": 1001}, {"1001": "refunded"})
    assert matches({"not_contains": 1001}, ["1002"])


def test_loose_keys():
    assert len({loose_key({"ids": [each]}) for each in (1001, 1001.0, "1001", " 1001", "１００１")}) == 1
    distinct = ["007", "7", True, 1, None, "", "12345678901234567890", "12345678901234567891", "1e3", 1000]
    assert len(set(map(loose_key, distinct))) == len(distinct)


def test_failure_results():
    failures = [False, "false", {"success": False}, {"ok": "false"}, {"status": "FAILED"}, {"isError": True}]
    failures += [{"error": "no"}, {"error": {"code": 5}}, {"errors": ["x"]}, '{"success": false}', {"errcode": 40001}]
    others = [True, None, 0, "", [], "failed to find a cheaper one", {"verified": False}, {"status": "refunded"}]
    others += [{"error": None}, {"error": ""}, {"errors": []}, {"errcode": 0}, {"order": {"status": "failed"}}]
    assert [each for each in failures + others if is_failure_result(each)] == failures


def test_a_thin_space_or_a_missing_zero_does_not_change_a_number():
    assert [matches({"number": number}, r"x = -\,5") for number in (5, -5)] == [False, True]
    assert [matches({"like": text}, ".5") for text in ("0.5", "5")] == [True, False]
